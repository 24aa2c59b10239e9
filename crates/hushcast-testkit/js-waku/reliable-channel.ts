// One end of a ReliableChannel, for the benchmark of faults.
// The writer sends each line of its input and prints its id. The reader prints each message it is handed.
//
// Usage: node reliable-channel.ts writer|reader MULTIADDR CLUSTER SHARD_COUNT [tuned]

import { createInterface } from "node:readline";
import { createLightNode, ReliableChannel } from "@waku/sdk";

const CONTENT_TOPIC = "/faults/1/ops/proto";

const [role, address, cluster, shardCount, tuned] = process.argv.slice(2);
if ((role !== "writer" && role !== "reader") || address === undefined) {
  throw new Error("usage: reliable-channel.ts writer|reader MULTIADDR CLUSTER SHARD_COUNT [tuned]");
}

// js-waku is written for browsers, where a rejection that nobody handles does not end the program.
process.on("unhandledRejection", (reason) => console.error(`${role}: ${reason}`));

const node = await createLightNode({
  networkConfig: { clusterId: Number(cluster), numShardsInCluster: Number(shardCount) },
  bootstrapPeers: [address],
  discovery: { dns: false, peerCache: false, peerExchange: false },
  libp2p: { filterMultiaddrs: false, hideWebSocketInfo: true },
  numPeersToUse: 1,
  connectionManager: tuned ? { dialCooldown: 1, failedDialCooldown: 1 } : {},
});

const encoder = node.createEncoder({ contentTopic: CONTENT_TOPIC });
const decoder = node.createDecoder({ contentTopic: CONTENT_TOPIC });
if (tuned) {
  // The channel encodes a message three times: to hash, measure and send it. Unless all get one timestamp,
  // readers ask the store for a hash that it never had.
  // A retry needs a new one: nwaku refuses a repeat, and js-waku then shuns it for ten seconds.
  const encode = encoder.toProtoObj.bind(encoder);
  const timestamps = new WeakMap<object, Date[]>();
  encoder.toProtoObj = (message) => {
    const now = new Date();
    const unused = timestamps.get(message) ?? [now, now, now];
    timestamps.set(message, unused);
    return encode({ ...message, timestamp: unused.pop() ?? now });
  };
}

// No waiting for peers first: the channel queries the store only when it sees one connect.
const channel = await ReliableChannel.create(node, "ops", role, encoder, decoder, { autoStart: false });
if (role === "reader") {
  channel.addEventListener("message-received", ({ detail }) => console.log(new TextDecoder().decode(detail.payload)));
}
await channel.start();

if (role === "writer") {
  for await (const line of createInterface({ input: process.stdin })) {
    console.log(channel.send(new TextEncoder().encode(line)));
  }
}

// js-waku as a light client of one node. Each step that works prints a line of JSON.
//
// Usage: node client.ts MULTIADDR CLUSTER SHARD_COUNT

import { createLightNode, Protocols } from "@waku/sdk";

const CONTENT_TOPIC = "/interop/1/light/bytes";
const LARGE = 140_000;

const [address, cluster, shardCount] = process.argv.slice(2);
if (address === undefined) {
  throw new Error("usage: client.ts MULTIADDR CLUSTER SHARD_COUNT");
}

function report(step: string, result: unknown): void {
  console.log(JSON.stringify({ step, result }));
}

async function until(condition: () => boolean): Promise<void> {
  while (!condition()) {
    await new Promise((resolve) => setTimeout(resolve, 20));
  }
}

const node = await createLightNode({
  networkConfig: { clusterId: Number(cluster), numShardsInCluster: Number(shardCount) },
  bootstrapPeers: [address],
  discovery: { dns: false, peerCache: false, peerExchange: true },
  libp2p: { filterMultiaddrs: false, hideWebSocketInfo: true },
  numPeersToUse: 1,
});
await node.waitForPeers([Protocols.Filter, Protocols.LightPush, Protocols.Store]);
const [connection] = node.libp2p.getConnections();
report("connect", connection?.multiplexer);

const decoder = node.createDecoder({ contentTopic: CONTENT_TOPIC });
const encoder = node.createEncoder({ contentTopic: CONTENT_TOPIC });
const pushed: number[] = [];
report("subscribe", await node.filter.subscribe(decoder, (message) => void pushed.push(message.payload.length)));

for (const [step, size, useLegacy] of [
  ["lightpush", 1, false],
  ["legacy lightpush", 2, true],
  ["large lightpush", LARGE, false],
] as const) {
  const { successes } = await node.lightPush.send(encoder, { payload: new Uint8Array(size) }, { useLegacy });
  report(step, successes.length);
}
await until(() => pushed.length >= 3);
report("filter", pushed);

const stored: number[] = [];
const pageByPage = { paginationForward: true, paginationLimit: 2 };
await node.store.queryWithOrderedCallback([decoder], (message) => void stored.push(message.payload.length), pageByPage);
report("store", stored);
report("unsubscribe", await node.filter.unsubscribe(decoder));

const strangers = () => node.libp2p.getPeers().filter((peer) => !address.endsWith(peer.toString()));
await until(() => strangers().length > 0);
report("peer exchange", strangers().map(String));

await node.stop();
process.exit();

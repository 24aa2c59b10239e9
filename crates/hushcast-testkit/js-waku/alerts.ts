// An app that publishes alerts on a plain topic, badly: twice, out of order, and some invalid or forged.
//
// Usage: node alerts.ts MULTIADDR CLUSTER SHARD_COUNT STATE_FILE
// Each run publishes its next six alerts, of which the third has no host, and all earlier ones once more.

import { createPrivateKey, generateKeyPairSync, type KeyObject, randomUUID, sign } from "node:crypto";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { createLightNode, Protocols } from "@waku/sdk";

const contentTopic = "/myapp/1/alerts/critical";

function letter(privateKey: KeyObject, seq: number, text: string): string {
  const key = Buffer.from(privateKey.export({ format: "jwk" }).x ?? "", "base64url").toString("hex");
  const body = JSON.stringify({ seq, time: Date.now(), nonce: randomUUID(), text });
  const signature = sign(null, Buffer.from(`hushcast/1\n${contentTopic}\n${body}`), privateKey).toString("hex");
  return JSON.stringify({ hushcast: 1, key, body, signature });
}

const [address, cluster, shardCount, file] = process.argv.slice(2);
if (address === undefined || file === undefined) {
  throw new Error("usage: alerts.ts MULTIADDR CLUSTER SHARD_COUNT STATE_FILE");
}
const fresh = () => ({ key: generateKeyPairSync("ed25519").privateKey.export({ format: "jwk" }), sent: [] });
const state: { key: object; sent: string[] } = existsSync(file) ? JSON.parse(readFileSync(file, "utf8")) : fresh();
const privateKey = createPrivateKey({ key: { ...state.key }, format: "jwk" });

const node = await createLightNode({
  networkConfig: { clusterId: Number(cluster), numShardsInCluster: Number(shardCount) },
  bootstrapPeers: [address],
  discovery: { dns: false, peerCache: false, peerExchange: false },
  libp2p: { filterMultiaddrs: false, hideWebSocketInfo: true },
  numPeersToUse: 1,
});
await node.waitForPeers([Protocols.LightPush]);
const encoder = node.createEncoder({ contentTopic });

const letters = [1, 2, 3, 4, 5, 6].map((place) => {
  const seq = state.sent.length + place;
  return letter(privateKey, seq, JSON.stringify(place === 3 ? { seq } : { host: `db${seq}` }));
});
const disordered = [3, 1, 1, 5, 0, 2, 3, 4, 0].map((place) => letters[place] ?? "");
const forged = (letters[1] ?? "").replace("db", "evil");
for (const payload of [forged, ...state.sent, ...disordered, "not JSON", '{"host":"unsigned"}']) {
  const { successes } = await node.lightPush.send(encoder, { payload: Buffer.from(payload) });
  if (successes.length === 0) {
    throw new Error("the node did not take a message");
  }
}
writeFileSync(file, JSON.stringify({ ...state, sent: [...state.sent, ...letters] }));
await node.stop();
process.exit();

// Uses the web inbox as a person would, and as a page from another origin would like to.
//
// Usage: node inbox.ts HUSHCAST LINK HOME WRITER_HOME [FOLDER]
// The two homes share `ops`. With a folder, it also takes screenshots.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { chromium, type Page } from "playwright-core";

const [binary, link, home, writer, pictures] = process.argv.slice(2);
if (binary === undefined || link === undefined || home === undefined || writer === undefined) {
  throw new Error("usage: inbox.ts HUSHCAST LINK HOME WRITER_HOME [FOLDER]");
}
const origin = new URL(link).origin;
const hushcast = (on: string, ...args: string[]): string =>
  execFileSync(binary, ["--home", on, ...args], { encoding: "utf8" }).trim();
const token = hushcast(home, "token", "new", "--read", "--write");

async function alert(status: string, name: string, severity: string, summary: string, url: string): Promise<void> {
  const labels = { alertname: name, instance: "db1:9100", severity };
  const alerts = [{ status, labels, annotations: { summary }, startsAt: started, generatorURL: url }];
  const request = { method: "POST", headers: { Authorization: `Bearer ${token}` }, body: JSON.stringify({ alerts }) };
  assert.equal((await fetch(`${origin}/hooks/alertmanager/ops`, request)).status, 200);
}

const started = new Date().toISOString();
const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim(),
});
const complaints: string[] = [];

async function open(url: string): Promise<Page> {
  const page = await (await browser.newContext({ viewport: { width: 1240, height: 900 } })).newPage();
  page.setDefaultTimeout(60_000);
  page.on("pageerror", (error) => complaints.push(error.message));
  page.on("dialog", (dialog) => complaints.push(`a script ran: ${dialog.message()}`));
  page.on("console", (line) => line.text().includes("Content Security") && complaints.push(line.text()));
  page.on("request", (request) => request.url().startsWith(origin) || complaints.push(request.url()));
  await page.goto(url);
  return page;
}

const page = await open(link);
const [log, firing] = [page.getByRole("log"), page.getByRole("region", { name: "Firing" })];
await page.getByText("live", { exact: true }).waitFor();
assert(!page.url().includes("login"));
await page.getByRole("link", { name: "ops", exact: true }).click();

hushcast(writer, "send", "ops", "41 GB copied, 0 errors", "--title", "Nightly backup", "--tag", "cron");
await log.getByText("41 GB copied").waitFor();
await alert("firing", "HighLatency", "warning", "p99 is over 800 ms", "https://prometheus.example.org/graph");
await alert("firing", "DiskAlmostFull", "critical", "/srv is 94% full", "https://prometheus.example.org/graph");
await firing.getByText("HighLatency on db1:9100").waitFor();
await alert("resolved", "HighLatency", "warning", "p99 is over 800 ms", "https://prometheus.example.org/graph");
await log.getByText("[RESOLVED] HighLatency").waitFor();
await firing.getByText("HighLatency").waitFor({ state: "detached" });
await firing.getByText("DiskAlmostFull").waitFor();

// By keyboard alone.
while (!(await page.evaluate(() => document.activeElement?.id === "text"))) {
  await page.keyboard.press("Tab");
}
await page.keyboard.type("I am clearing old snapshots from /srv");
await page.getByRole("link", { name: "backups" }).click();
await page.getByRole("heading", { name: "backups" }).waitFor();
assert.equal(await page.getByLabel("Message", { exact: true }).inputValue(), "");
await page.goBack();
await page.getByRole("heading", { name: "ops" }).waitFor();
await page.getByLabel("Message", { exact: true }).press("Control+Enter");
await log.getByText("clearing old snapshots").waitFor();
assert.equal(hushcast(writer, "listen", "ops", "--count", "5").match(/clearing old snapshots/g)?.length, 1);

await page.getByText(/One of 16 topics/).waitFor();
await page.locator("#trees li", { hasText: "news" }).getByText("root").waitFor();
await page.locator("#stores").getByText(/back/).first().waitFor();
for (const [name, colorScheme, width, height] of [
  ["phone", "dark", 375, 812],
  ["inbox", "light", 1240, 900],
] as const) {
  await page.emulateMedia({ colorScheme });
  await page.setViewportSize({ width, height });
  await page.reload();
  await log.getByText("clearing old snapshots").waitFor();
  await page.getByText("Measuring…").filter({ visible: true }).first().waitFor({ state: "hidden" });
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width);
  await (pictures === undefined ? null : page.screenshot({ path: `${pictures}/${name}.png` }));
}

const markup = "<img src=x onerror=alert(1)><script>alert(2)</script>";
hushcast(
  writer,
  "send",
  "ops",
  `${markup}\nsecond line`,
  "--title",
  markup,
  "--tag",
  markup,
  "--link",
  "data:text/html,x",
);
await alert("firing", markup, "critical", markup, " JavaScript:alert(3)");
hushcast(home, "set", "ops", "--expect-every", "1s");
await log.getByText("JavaScript:alert(3)").waitFor();
await log.getByText(`${markup}\nsecond line`).waitFor();
await page.getByText("is silent.").waitFor();
assert.equal(await page.locator("body img, body script, body a:not([href^='https://'], [href^='#'])").count(), 0);

const second = await open(link);
await second.getByText("this link has been used").waitFor();
await second.getByLabel("Token").fill(token);
await second.keyboard.press("Enter");
await second.getByRole("link", { name: /^ops( |$)/ }).click();
await second.getByRole("log").getByText("clearing old snapshots").waitFor();

// Another port of the same host, and it even knows a token.
const elsewhere = createServer((_, response) => response.end()).listen(0, "127.0.0.1");
await once(elsewhere, "listening");
const stranger = await page.context().newPage();
await stranger.goto(`http://127.0.0.1:${(elsewhere.address() as AddressInfo).port}`);
const attempts = await stranger.evaluate(
  async ([origin, auth]) => {
    await fetch(`${origin}/ops?auth=${auth}`, { method: "POST", body: "forged", mode: "no-cors" }).catch(() => {});
    await fetch(`${origin}/ops/trigger?m=forged&auth=${auth}`, { mode: "no-cors" }).catch(() => {});
    const socket = new WebSocket(`${origin?.replace("http", "ws")}/ops/ws?auth=${auth}`);
    const opened = new Promise((resolve) =>
      Object.assign(socket, { onopen: () => resolve(true), onerror: () => resolve(false) }),
    );
    return [await fetch(`${origin}/ops/json?poll=1&auth=${auth}`).then(Boolean, () => false), await opened];
  },
  [origin, Buffer.from(`Bearer ${token}`).toString("base64url")],
);
assert.deepEqual(attempts, [false, false]);
assert(!hushcast(home, "listen", "ops", "--once").includes("forged"));

hushcast(home, "token", "revoke", token);
await second.getByText("revoked or expired").waitFor();
await page.getByRole("button", { name: "Log out" }).click();
await page.getByLabel("Token").waitFor();
assert.equal(hushcast(home, "token", "list"), "");

assert.deepEqual(complaints, []);
await browser.close();
elsewhere.close();

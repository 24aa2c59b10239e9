// The web inbox. Others' text reaches the document only as text nodes; the page's policy refuses any other way.

/**
 * @typedef {object} InboxEvent
 * @property {string} event
 * @property {string} channel
 * @property {number} position
 * @property {string} received
 * @property {string} [words] What an event of trouble means.
 * @property {string} [from]
 * @property {string} [time]
 * @property {string} [severity]
 * @property {string} [title]
 * @property {string[]} [tags]
 * @property {string} [text]
 * @property {string} [base64]
 * @property {string} [link]
 * @property {string} [status]
 * @property {string} [starts]
 * @property {boolean} [late]
 * @property {boolean} [verified]
 *
 * @typedef {{member: string, role: string, me: boolean, silent: boolean, last_heard: string?}} Member
 * @typedef {{channel: string, kind: string, member: string, role: string, removed: boolean, members: Member[]}} Details
 * @typedef {{details: Details, events: InboxEvent[], depth: number, unread: number, alerts: InboxEvent[]}} Channel
 * @typedef {{stream: string, channel: string?, place: string, depth: number?, parent: string?, dependants: number}} Place
 * @typedef {{id: string, text: string, title: string, severity: string}} Draft
 * @typedef {{token: string, fromLink: boolean}} Login
 * @typedef {{channels: string[], read: boolean, write: boolean}} Grant
 */

const PAGE = 100;
const REFRESH_MS = 10_000;
const RETRY_MS = 2000;
/** The server speaks every 45 s. A phone's connection can die without a word. */
const STALL_MS = 60_000;
const LONGEST_TEXT = 20_000;

/** @type {Map<string, Channel>} */
const channels = new Map();
/** @type {Login?} */
let login = JSON.parse(localStorage.getItem("login") ?? "null");
/** @type {Grant} */
let grant = { channels: [], read: false, write: false };
let stream = new AbortController();
let live = false;
let obstacle = "";
/**
 * By channel, so that nothing written for a private one can go to a public one.
 * @type {Map<Channel | undefined, Draft>}
 */
const drafts = new Map();

/** @param {string} id */
const $ = (id) => /** @type {HTMLElement & {value: string}} */ (document.getElementById(id));

/**
 * @param {string} tag
 * @param {string} className
 * @param {(Node | string | false | undefined)[]} children
 */
function el(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children.filter((child) => child !== false && child !== undefined));
  return element;
}

/**
 * Leaves what has not changed alone, so that focus and selection stay.
 * @param {string} id
 * @param {Node[]} children
 */
function show(id, children) {
  const old = [...$(id).childNodes];
  if (old.length !== children.length || children.some((child, place) => !child.isEqualNode(old[place] ?? null))) {
    const focused = old.indexOf(/** @type {ChildNode} */ (document.activeElement));
    $(id).replaceChildren(...children);
    /** @type {HTMLElement | undefined} */ (children[focused])?.focus();
  }
}

function randomId() {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}

/** @param {unknown} error */
function reason(error) {
  return error instanceof TypeError ? "hushcast cannot be reached." : /** @type {Error} */ (error).message;
}

/**
 * @param {string} path
 * @param {RequestInit} [options]
 */
async function call(path, options = {}) {
  const response = await fetch(`v1/${path}`, { ...options, headers: { Authorization: `Bearer ${login?.token}` } });
  if (response.ok) {
    return response;
  }
  const problem = await response.json().catch(() => ({ error: `The server answered ${response.status}.` }));
  if (response.status === 401 && options.method !== "POST") {
    askToLogIn("This token is unknown, revoked or expired.");
  }
  throw new Error(problem.error);
}

/** @param {string} path */
const get = async (path) => (await call(path)).json();
/** @param {Channel} channel */
const pathOf = (channel) => `channels/${encodeURIComponent(channel.details.channel)}`;
const current = () => channels.get(location.hash.slice(1)) ?? channels.values().next().value;

/** @param {string} time */
function timeOf(time) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  const words = date.toLocaleString([], { timeStyle: "medium", dateStyle: isToday ? undefined : "medium" });
  return Object.assign(el("time", "muted", words), { dateTime: time });
}

/** @param {string} link */
function linkTo(link) {
  const url = URL.canParse(link) ? new URL(link) : null;
  if (url?.protocol !== "https:" && url?.protocol !== "http:") {
    return el("div", "muted", link);
  }
  return Object.assign(el("a", "muted", `Open ${url.host}`), { href: url.href, target: "_blank", rel: "noreferrer" });
}

/** @param {InboxEvent} event */
function entryOf(event) {
  if (event.words !== undefined) {
    const tone = ["back", "online"].includes(event.event) ? "resolved" : "warning";
    const byline = el("div", "byline", el("bdi", "", event.words), timeOf(event.received));
    return el("li", `card trouble ${tone}`, byline);
  }
  const tone = event.status === "resolved" ? "resolved" : (event.severity ?? "info");
  const marks = [...(event.tags ?? []), event.late && "late", event.verified === false && "anyone may have sent this"];
  const byline = el(
    "div",
    "byline",
    event.title !== undefined && el("strong", "", el("bdi", "", event.title)),
    tone !== "info" && el("span", "badge", tone),
    el("bdi", "muted", event.from),
    ...marks.map((mark) => !!mark && el("bdi", "badge", mark)),
    timeOf(event.time ?? event.received),
  );
  const text = event.text ?? `(${atob(event.base64 ?? "").length} bytes that are not text)`;
  const rest = text.length > LONGEST_TEXT && `… (${text.length - LONGEST_TEXT} more characters)`;
  const body = el("div", "text", text.slice(0, LONGEST_TEXT), rest);
  return el("li", `card entry ${tone}`, byline, body, event.link !== undefined && linkTo(event.link));
}

/** @param {InboxEvent} alert */
function firingOf(alert) {
  const name = el("strong", "", el("bdi", "", alert.title?.replace(/^\[FIRING\] /, "")));
  const since = timeOf(alert.starts ?? "");
  since.prepend("since ");
  const byline = el("div", "byline", name, el("span", "badge", alert.severity), since);
  return el("li", `card entry ${alert.severity}`, byline, el("div", "text", alert.text?.split("\n")[0]));
}

function drawState() {
  const chosen = current();
  const links = [...channels].map(([name, channel]) => {
    const firing = channel.alerts.length > 0 && el("span", "badge critical", `${channel.alerts.length} firing`);
    const link = el("a", "", name, firing, channel.unread > 0 && el("span", "badge", `${channel.unread} new`));
    return Object.assign(link, { href: `#${name}`, ariaCurrent: channel === chosen ? "page" : null });
  });
  show("channels", links);
  const unread = [...channels.values()].reduce((sum, channel) => sum + channel.unread, 0);
  document.title = unread > 0 ? `(${unread}) hushcast` : "hushcast";
  show("connection", [el("span", live ? "badge resolved" : "badge warning", live ? "live" : "connecting…")]);
  $("nothing").hidden = chosen !== undefined;
  $("channel").hidden = chosen === undefined;
  if (chosen === undefined) {
    return;
  }

  const { channel: name, kind, member, role, removed, members } = chosen.details;
  const isPrivate = ["group", "pair"].includes(kind);
  show("name", [new Text(name)]);
  show("kind", [new Text(`${isPrivate ? "encrypted" : "public"} ${kind}, as ${member}`)]);
  $("compose").hidden = !grant.write || role === "reader" || removed;
  $("no-events").hidden = chosen.events.length > 0;
  $("older").hidden = chosen.events.length < chosen.depth;

  const warnings = members.filter((it) => it.silent).map((it) => `${it.member} is silent.`);
  warnings.push(...(removed ? ["This home was removed from the group."] : []), ...(obstacle ? [obstacle] : []));
  show(
    "warnings",
    warnings.map((words) => el("li", "card trouble warning", el("bdi", "", words))),
  );
  const more = chosen.alerts.length > PAGE ? [el("li", "muted", `and ${chosen.alerts.length - PAGE} more`)] : [];
  $("firing").hidden = chosen.alerts.length === 0;
  show("alerts", [...chosen.alerts.slice(0, PAGE).map(firingOf), ...more]);
  const rows = members.map((it) => {
    const heard = it.me ? el("span", "muted", "this home") : it.last_heard !== null && timeOf(it.last_heard);
    return el("li", "byline", el("bdi", "", it.member), it.silent && el("span", "badge warning", "silent"), heard);
  });
  show("members", rows);
}

/** @param {Place[]} places This node's place in each subscription tree, those of its own channels first. */
function drawTrees(places) {
  const rows = places.slice(0, PAGE).map(({ stream, channel, place, depth, parent, dependants }) => {
    const below = parent !== null && `depth ${depth}, under …${parent.slice(-8)}`;
    const above = dependants > 0 && `${dependants} ${dependants === 1 ? "dependant" : "dependants"}`;
    const facts = [stream.slice(0, 8), below, above].filter(Boolean).join(", ");
    const tone = place === "subscribing" ? "badge warning" : "badge";
    return el("li", "byline", channel ?? "carried", el("span", tone, place), el("span", "muted", facts));
  });
  const more = places.length > PAGE ? [el("li", "muted", `and ${places.length - PAGE} more`)] : [];
  $("trees-card").hidden = places.length === 0;
  show("trees", [...rows, ...more]);
}

async function drawPrivacy() {
  const chosen = current();
  const privacy = chosen && (await get(`${pathOf(chosen)}/privacy`).catch((error) => ({ summary: reason(error) })));
  if (chosen !== undefined && chosen === current()) {
    const how = privacy.buckets && `One of ${privacy.buckets} topics, rotated by ${privacy.rotate}.`;
    const traffic = typeof privacy.ours === "number" && ` Envelopes: ${privacy.ours} ours, ${privacy.others} others'.`;
    show("privacy", [el("p", "", privacy.summary), el("p", "muted", how ?? privacy.topic, traffic)]);
  }
}

async function drawStores() {
  show("stores", [el("li", "muted", "Measuring…")]);
  /** @type {{check: string, status: string, detail: string}[]} */
  const findings = await get("doctor").catch((error) => [{ check: "store", status: "problem", detail: reason(error) }]);
  const stores = findings.filter((finding) => ["store", "agreement", "history"].includes(finding.check));
  const rows = stores.map((finding) => el("li", finding.status === "problem" ? "problem" : "", finding.detail));
  show("stores", rows.length > 0 ? rows : [el("li", "problem", "No store is within reach.")]);
}

function drawEvents() {
  $("events").replaceChildren(...(current()?.events.map(entryOf).reverse() ?? []));
}

function drawDraft() {
  const draft = drafts.get(current()) ?? { text: "", title: "", severity: "info" };
  [$("text").value, $("title").value, $("severity").value] = [draft.text, draft.title, draft.severity];
}

function enterChannel() {
  const chosen = current();
  if (chosen !== undefined) {
    chosen.unread = 0;
  }
  $("send-problem").textContent = "";
  show("privacy", [el("p", "muted", "Measuring…")]);
  drawState();
  drawEvents();
  drawDraft();
  drawPrivacy();
}

/** @type {Map<Channel, Promise<void>>} */
const alertReads = new Map();
/** @type {Set<Channel>} */
const alertsChanged = new Set();

/**
 * One read at a time, and one more if anything came meanwhile.
 * @param {Channel} channel
 */
function refreshAlerts(channel) {
  const read = async () => {
    while (alertsChanged.delete(channel)) {
      channel.alerts = await get(`${pathOf(channel)}/alerts`).catch(() => channel.alerts);
      drawState();
    }
    alertReads.delete(channel);
  };
  alertsChanged.add(channel);
  alertReads.set(channel, alertReads.get(channel) ?? read());
}

/** Returns whether the set of channels has changed. */
async function refreshChannels() {
  /** @type {Details[]} */
  const listed = await get("channels");
  const fresh = listed.filter((details) => !channels.has(details.channel));
  for (const details of listed) {
    const channel = channels.get(details.channel) ?? { details, events: [], depth: PAGE, unread: 0, alerts: [] };
    channels.set(details.channel, Object.assign(channel, { details }));
  }
  const status = grant.channels.length === 0 ? await get("status") : null;
  obstacle = status?.obstacle ? `This node has trouble: ${status.obstacle}.` : "";
  drawTrees(status?.trees.streams ?? []);
  if (fresh.length > 0 && fresh.length === listed.length) {
    enterChannel();
  }
  drawState();
  return fresh.length > 0;
}

/**
 * @param {InboxEvent[]} events
 * @param {number} opened When the page began to listen, by the server's clock.
 */
function takeIn(events, opened) {
  const chosen = current();
  for (const event of events) {
    const channel = channels.get(event.channel);
    if (channel === undefined || event.position <= (channel.events.at(-1)?.position ?? 0)) {
      continue;
    }
    if (event.position > (channel.events.at(-1)?.position ?? event.position) + 1) {
      // More came while the page was away than it has just been sent.
      channel.events = [];
      drawEvents();
    }
    channel.events.push(event);
    const isFull = channel.events.length > channel.depth && channel.events.shift();
    if (channel === chosen) {
      $("events").prepend(entryOf(event));
      (isFull ? $("events").lastChild : null)?.remove();
    }
    if ((channel !== chosen || document.hidden) && Date.parse(event.received) >= opened) {
      channel.unread += 1;
    }
    if (event.status !== undefined) {
      refreshAlerts(channel);
    }
    const writer = channel.details.members.find((member) => member.member === event.from);
    if (writer !== undefined && ["silent", "back"].includes(event.event)) {
      writer.silent = event.event === "silent";
    }
  }
  drawState();
}

/** @param {Response} response */
async function* batchesOf(response) {
  const reader = /** @type {ReadableStream} */ (response.body).pipeThrough(new TextDecoderStream()).getReader();
  for (let unfinished = ""; ; ) {
    const stall = setTimeout(() => reader.cancel(), STALL_MS);
    const { value, done } = await reader.read().finally(() => clearTimeout(stall));
    if (done) {
      return;
    }
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop() ?? "";
    yield lines.filter((line) => line !== "").map((line) => /** @type {InboxEvent} */ (JSON.parse(line)));
  }
}

async function listen() {
  let opened = 0;
  while (login !== null) {
    stream = new AbortController();
    try {
      await refreshChannels();
      const response = await call(`events?last=${PAGE}&follow=true`, { signal: stream.signal });
      opened ||= Date.parse(response.headers.get("Date") ?? "") + 1000;
      live = true;
      $("send-problem").textContent = "";
      channels.forEach(refreshAlerts);
      drawState();
      for await (const events of batchesOf(response)) {
        takeIn(events, opened);
      }
    } catch {
      // The badge says so, and the next round tries again.
    }
    live = false;
    drawState();
    await new Promise((resolve) => setTimeout(resolve, stream.signal.aborted ? 0 : RETRY_MS));
  }
}

/** @param {string} problem */
function askToLogIn(problem) {
  login = null;
  localStorage.removeItem("login");
  stream.abort();
  channels.clear();
  drafts.clear();
  drawEvents();
  $("inbox").hidden = true;
  $("login").hidden = false;
  $("login-problem").textContent = problem;
  $("token").focus();
}

async function enter() {
  try {
    grant = await get("session");
  } catch (error) {
    $("login").hidden = false;
    $("login-problem").textContent ||= reason(error);
    return;
  }
  if (!grant.read) {
    return askToLogIn("This token may not read.");
  }
  localStorage.setItem("login", JSON.stringify(login));
  $("login").hidden = true;
  $("inbox").hidden = false;
  $("stores-card").hidden = grant.channels.length > 0;
  for (const details of document.querySelectorAll("details")) {
    details.open = matchMedia("(min-width: 62rem)").matches && !(details.id === "stores-card" && details.hidden);
  }
  await listen();
}

/** @param {string} code */
async function redeem(code) {
  history.replaceState(null, "", location.pathname);
  try {
    const session = await (await call("session", { method: "POST", body: JSON.stringify({ code }) })).json();
    login = { token: session.token, fromLink: true };
  } catch (error) {
    $("login-problem").textContent = reason(error);
  }
}

$("login").addEventListener("submit", (event) => {
  event.preventDefault();
  login = { token: $("token").value.replace(/[^\w-]/g, ""), fromLink: false };
  $("token").value = $("login-problem").textContent = "";
  enter();
});

$("logout").addEventListener("click", async () => {
  // A token that was pasted may be in use elsewhere.
  await (login?.fromLink ? call("session", { method: "DELETE" }) : Promise.resolve()).catch(() => {});
  askToLogIn("");
});

$("compose").addEventListener("input", () => {
  drafts.set(current(), {
    id: randomId(),
    text: $("text").value,
    title: $("title").value,
    severity: $("severity").value,
  });
});

$("compose").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    $("send").click();
  }
});

$("compose").addEventListener("submit", async (event) => {
  event.preventDefault();
  // Under the draft's id, a second press or a retry sends nothing twice.
  const [chosen, draft] = [current(), drafts.get(current())];
  const message = { ...draft, title: draft?.title || null };
  try {
    await call(`${chosen && pathOf(chosen)}/messages`, { method: "POST", body: JSON.stringify(message) });
    $("send-problem").textContent = "";
    if (draft === drafts.get(chosen)) {
      drafts.delete(chosen);
      drawDraft();
    }
  } catch (error) {
    $("send-problem").textContent = reason(error);
  }
});

$("older").addEventListener("click", async () => {
  const chosen = current();
  if (chosen === undefined) {
    return;
  }
  const older = [];
  for await (const events of batchesOf(await call(`${pathOf(chosen)}/events?last=${chosen.depth + PAGE}`))) {
    older.push(...events.filter((event) => event.position < (chosen.events[0]?.position ?? 0)));
  }
  chosen.depth += PAGE;
  chosen.events.unshift(...older);
  drawEvents();
  drawState();
});

// Measuring the stores publishes probes, so it is done only for someone who looks.
$("stores-card").addEventListener("toggle", () => $("stores-card").hasAttribute("open") && drawStores());
addEventListener("hashchange", () => (location.hash.startsWith("#login=") ? location.reload() : enterChannel()));
document.addEventListener("visibilitychange", () => {
  const chosen = current();
  if (chosen !== undefined && !document.hidden) {
    chosen.unread = 0;
    drawState();
  }
});
setInterval(async () => {
  if (live && (await refreshChannels().catch(() => false))) {
    stream.abort();
  }
}, REFRESH_MS);
// A repeat changes an alert's text without an event.
setInterval(() => live && channels.forEach(refreshAlerts), 6 * REFRESH_MS);

if (location.hash.startsWith("#login=")) {
  await redeem(location.hash.slice("#login=".length));
}
if (login === null) {
  askToLogIn($("login-problem").textContent ?? "");
} else {
  enter();
}

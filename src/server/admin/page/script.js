// Polls `status` and `activity`, builds the page afresh from them, and patches the differences in.
// Paths and reasons come from traffic, so nothing here parses markup: a string only ever becomes a text node.
"use strict";

/**
 * The shapes of server/status.rs and telemetry/journal.rs.
 *
 * @typedef {"ready" | "waiting" | "blocked" | "paused"} State
 * @typedef {{url: string, state: State, reason: string, recent_probes: boolean[]}} Endpoint
 * @typedef {{name: string, listen: ?string, state: State, reason: string, waiting: number,
 *   endpoints: Endpoint[]}} Upstream
 * @typedef {{version: string, shutting_down: boolean, upstreams: Upstream[]}} Status
 * @typedef {{kind: "attempt" | "backoff" | "held" | "confirm", at_ms: number, note: string}} Step
 * @typedef {{outcome: "direct" | "recovered" | "gave_up" | "cancelled", status: ?number, reason: ?string,
 *   cause: ?string, attempts: number, took_ms: number, waited_ms: number}} End
 * @typedef {{id: number, upstream: string, method: string, path: string, age_ms: number, steps: Step[],
 *   omitted_steps: number, end: ?End, unlisted?: boolean}} Entry
 * @typedef {{upstream: string, rule: string, counts: number[]}} RetrySeries
 * @typedef {{id: string, state: string, saved_at: ?string, upstream: ?string, method: ?string, path: ?string,
 *   bytes: number, problem: ?string}} SavedWrite
 * @typedef {{waiting: Entry[], waiting_total: number, recent: Entry[], retry_slot_seconds: number,
 *   retries: RetrySeries[], saved_writes: SavedWrite[], saved_writes_total: number}} Activity
 */

const POLL_MS = 1000;
const PATIENCE_MS = 5000;
const PROBE_SLOTS = 60;
const TOKEN_KEY = "abide-token";
const STEP_NAMES = { attempt: "Attempt", backoff: "Backoff", held: "Held", confirm: "Confirming", omitted: "…" };

// Building and patching

/** @typedef {Node | string | false | null} Child */

/**
 * @param {string} name A tag with its classes, as in `li.row.endpoint`.
 * @param {Record<string, string>} attributes
 * @param {Child[]} children
 */
function element(name, attributes = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ");
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  for (const child of children) {
    if (child) node.append(typeof child === "string" ? text(child) : child);
  }
  return node;
}

/** Control and direction characters could make one path read as another. @param {string} content */
function text(content) {
  const node = new Text();
  node.textContent = content.replace(/[\p{Cc}\p{Bidi_Control}]/gu, "\ufffd");
  return node;
}

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {Node} node */
const keyOf = (node) => (node instanceof HTMLElement && node.dataset.key) || node.nodeName;

/**
 * Makes the children of `parent` look like `wanted`, keeping each node whose key is still there.
 * Focus, selection and open rows live in those nodes, so they survive.
 *
 * @param {Element} parent
 * @param {Node[]} wanted
 */
function patch(parent, wanted) {
  const spare = [...parent.childNodes];
  const nodes = wanted.map((model) => {
    const index = spare.findIndex((node) => keyOf(node) === keyOf(model));
    return index < 0 ? model : update(spare.splice(index, 1)[0], model);
  });
  spare.forEach((node) => node.remove());
  nodes.forEach((node, index) => {
    if (parent.childNodes[index] === node) return;
    if (!node.contains(document.activeElement)) return void parent.insertBefore(node, parent.childNodes[index] ?? null);
    // A node that is moved loses the focus, so those in its way move instead.
    while (parent.childNodes[index] !== node) parent.append(parent.childNodes[index]);
  });
}

/** @param {Node} node @param {Node} model */
function update(node, model) {
  if (node.isEqualNode(model)) return node;
  if (node instanceof Element && model instanceof Element) {
    for (const name of new Set([...node.getAttributeNames(), ...model.getAttributeNames()])) {
      const value = model.getAttribute(name);
      if (name === "open" || value === node.getAttribute(name)) continue;
      if (value === null) node.removeAttribute(name);
      else node.setAttribute(name, value);
    }
    patch(node, [...model.childNodes]);
  } else {
    node.textContent = model.textContent;
  }
  return node;
}

/** @param {string} id @param {string} content */
const say = (id, content) => patch(byId(id), [text(content)]);

// Words

/** @param {number} ms */
function duration(ms) {
  const seconds = Math.floor(ms / 1000);
  if (ms < 1000) return `${Math.max(ms, 0)} ms`;
  if (seconds < 60) return `${(Math.floor(ms / 100) / 10).toFixed(1)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${seconds % 60} s`;
  return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
}

/** @param {number} ms */
function ago(ms) {
  const minutes = Math.floor(ms / 60_000);
  if (minutes < 1) return `${Math.floor(ms / 1000)} s ago`;
  return minutes < 120 ? `${minutes} min ago` : `${Math.floor(minutes / 60)} h ago`;
}

/** @param {number} bytes */
function size(bytes) {
  if (bytes < 1024) return `${bytes} B`;
  return bytes < 2 ** 20 ? `${(bytes / 1024).toFixed(1)} KiB` : `${(bytes / 2 ** 20).toFixed(1)} MiB`;
}

/** @param {number} n @param {string} one @param {string} many */
const count = (n, one, many = `${one}s`) => `${n.toLocaleString("en")} ${n === 1 ? one : many}`;

/** @param {(string | false | null | undefined)[]} parts */
const dotted = (...parts) => parts.filter(Boolean).join(" · ");

/** @param {number[]} numbers */
const sum = (numbers) => numbers.reduce((total, n) => total + n, 0);

/** @param {Upstream[]} upstreams */
const named = (upstreams) =>
  upstreams.length > 2 ? count(upstreams.length, "upstream") : upstreams.map(({ name }) => name).join(" and ");

/** @param {string} state */
const mark = (state) => element(`i.mark.${state}`);

/** @param {string} state */
const badge = (state) => element(`span.badge.${state}`, {}, mark(state), state.replace("_", " "));

/** @param {string} name @param {string} label @param {Node[]} shapes */
const picture = (name, label, shapes) =>
  element(`span.picture.${name}`, { role: "img", "aria-label": label, title: label }, ...shapes);

// The verdict

/** @param {string} state @param {string} headline @param {string} detail */
function showVerdict(state, headline, detail) {
  patch(byId("verdict"), [element("h1", {}, mark(state), headline), element("p", {}, detail)]);
  document.title = `${headline} · abide`;
  const colour = getComputedStyle(/** @type {Element} */ (document.querySelector("h1 .mark"))).getPropertyValue(
    "--tone",
  );
  const icon = `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 8 8"><circle cx="4" cy="4" r="3" fill="${colour}"/></svg>`;
  const href = `data:image/svg+xml,${encodeURIComponent(icon)}`;
  if (byId("icon").getAttribute("href") !== href) byId("icon").setAttribute("href", href);
}

/**
 * The one thing most worth knowing: what needs a person comes before what will pass by itself.
 *
 * @param {Status} status
 * @param {Activity} activity
 * @returns {[state: string, headline: string, detail: string]}
 */
function verdict({ upstreams, shutting_down }, { saved_writes }) {
  const busy = upstreams.filter(({ waiting }) => waiting > 0);
  const waiting = sum(busy.map(({ waiting }) => waiting));
  const undelivered = saved_writes.filter(({ state }) => state === "undelivered" || state === "damaged").length;
  /** @param {State} state @param {string} words */
  const gates = (state, words) => {
    const those = upstreams.filter((upstream) => upstream.state === state);
    return those.length > 0 && `${named(those)} ${those.length > 1 ? "are" : "is"} ${words}`;
  };
  /** @param {State} state */
  const why = (state) => {
    const those = upstreams.filter((upstream) => upstream.state === state);
    return those.length === 1 ? those[0].reason : "";
  };
  /** @type {[state: string, words: string | false, reason?: string][]} */
  const ranked = [
    ["unknown", shutting_down && "abide is shutting down"],
    ["blocked", gates("blocked", "blocked"), why("blocked")],
    ["waiting", waiting > 0 && `${count(waiting, "request is", "requests are")} waiting for ${named(busy)}`],
    ["undelivered", undelivered > 0 && `${count(undelivered, "saved write was", "saved writes were")} not delivered`],
    ["paused", gates("paused", "paused"), why("paused")],
    ["waiting", gates("waiting", "not ready"), why("waiting")],
  ];
  const [first, ...rest] = ranked.filter(([, words]) => words);
  const others = rest.map(([, words, reason]) => (reason ? `${words}: ${reason}` : words));
  if (first) return [first[0], String(first[1]), dotted(first[2], ...others)];
  const all = upstreams.length > 2 ? `All ${upstreams.length} upstreams are ready` : gates("ready", "ready");
  return ["ready", all || "Ready", "Nothing is waiting."];
}

// Upstreams, retries and saved writes

/** @param {Upstream} upstream */
function upstreamRow({ name, listen, state, reason, waiting, endpoints }) {
  return element(
    "li.upstream",
    { "data-key": name },
    element(
      "div.row",
      {},
      badge(state),
      element("div.wide", {}, element("h3", {}, name), listen && element("code.listen.quiet", {}, listen), reason),
      waiting > 0 && element("span.number", {}, `${waiting.toLocaleString("en")} waiting`),
    ),
    ...endpoints.map((endpoint) => endpointRow(endpoint, state, reason)),
  );
}

/** Leaves out what the upstream's own row has said. @param {Endpoint} endpoint @param {State} gate @param {string} said */
function endpointRow({ url, state, reason, recent_probes: probes }, gate, said) {
  const passed = probes.filter(Boolean).length;
  const slots = [
    ...Array(Math.max(PROBE_SLOTS - probes.length, 0)).fill("i"),
    ...probes.map((ok) => (ok ? "i.pass" : "i.fail")),
  ];
  const label = `${passed} of the last ${count(probes.length, "round")} of probes passed; the tall marks failed`;
  const news = reason !== said && (state !== "ready" || probes.at(-1) === false);
  return element(
    "div.row.endpoint",
    { "data-key": url },
    element(
      "div.quiet",
      {},
      element("code", {}, url),
      state !== gate && badge(state),
      news && element("p", {}, reason),
    ),
    probes.length > 0 &&
      picture(
        "probes",
        label,
        slots.map((name) => element(name)),
      ),
    element("span.number.quiet", {}, probes.length > 0 && `${passed}/${probes.length} pass`),
  );
}

/** @param {RetrySeries} series @param {number} peak Of all series, so that they share a scale. @param {number} slot */
function retryRow({ upstream, rule, counts }, peak, slot) {
  const bars = counts.map((n) => (n ? element("i.some", { style: `height: ${(100 * n) / peak}%` }) : element("i")));
  return element(
    "li.row",
    { "data-key": `${upstream} ${rule}` },
    element("span.clip", { title: upstream }, upstream),
    element("code", {}, rule),
    picture("bars", `At most ${count(Math.max(...counts), "retry", "retries")} in ${slot} s`, bars),
    element("span.number", {}, count(sum(counts), "retry", "retries")),
  );
}

/** @param {SavedWrite} write */
function savedRow({ id, state, saved_at, upstream, method, path, bytes, problem }) {
  const saved =
    saved_at && `saved ${new Date(saved_at).toLocaleString([], { dateStyle: "medium", timeStyle: "short" })}`;
  return element(
    "li.row",
    { "data-key": id },
    badge(state),
    element(
      "div.wide",
      {},
      method && element("code", {}, `${method} ${path}`),
      element("small.quiet", {}, dotted(upstream, saved, problem)),
      state !== "in_flight" && element("code.command", {}, `abide undelivered show ${id}`),
    ),
    element("span.number", {}, size(bytes)),
  );
}

// Requests

/**
 * The steps with their lengths. The journal keeps the first six and the latest of a long story, so the length of
 * the sixth is not known.
 *
 * @param {Entry} entry
 * @returns {{kind: keyof typeof STEP_NAMES, at_ms: number, note: string, ms: ?number}[]}
 */
function spans({ steps, omitted_steps, end, age_ms }) {
  const all = steps.map((step, n) => ({ ...step, ms: (steps[n + 1]?.at_ms ?? end?.took_ms ?? age_ms) - step.at_ms }));
  if (!omitted_steps) return all;
  const note = count(omitted_steps, "more step");
  return [...all.slice(0, 5), { ...all[5], ms: null }, { ...all[5], kind: "omitted", note }, ...all.slice(6)];
}

/** What came of a request, or what it is waiting for. @param {Entry} entry */
function gist({ end, steps, unlisted }) {
  if (end)
    return dotted(end.reason, end.status ? String(end.status) : "the client left", count(end.attempts, "attempt"));
  if (unlisted) return "no longer listed";
  const [before, last] = [steps.at(-2), steps.at(-1)];
  return last?.kind === "backoff" ? dotted(last.note, before?.kind === "attempt" && before.note) : last?.note;
}

/** @param {Entry} entry */
const entryKey = ({ id, upstream, method, path }) => `${id} ${upstream} ${method} ${path}`;

/** @param {Entry} entry */
function requestRow(entry) {
  const { upstream, method, path, age_ms, end } = entry;
  const steps = spans(entry);
  const state = end?.outcome ?? (entry.unlisted ? "unknown" : "waiting");
  const shapes = steps.map(({ kind, ms }, n) =>
    element(`i.step.${kind}${end && n === steps.length - 1 ? `.${state}` : ""}`, { style: `flex-grow: ${ms ?? 0}` }),
  );
  /** @param {string} at @param {string} name @param {string} note @param {?number} ms */
  const line = (at, name, note, ms) =>
    element(
      "li.row",
      {},
      element("span", {}, at),
      element("span.wide", {}, element("b", {}, name), element("span", {}, note)),
      element("span.number.quiet", {}, ms !== null && duration(ms)),
    );
  const summary = element(
    "summary.row",
    {},
    badge(state),
    element(
      "span",
      {},
      element("code.clip", {}, `${method} ${path}`),
      element("small.clip.quiet", {}, dotted(upstream, gist(entry), end && ago(age_ms - end.took_ms))),
    ),
    picture("timeline", count(entry.steps.length + entry.omitted_steps, "step"), shapes),
    element("span.number", {}, duration(end?.took_ms ?? age_ms)),
  );
  const story = element(
    "ol.story",
    {},
    ...steps.map(({ kind, at_ms, note, ms }) =>
      line(kind === "omitted" ? "" : `+${duration(at_ms)}`, STEP_NAMES[kind], note, ms),
    ),
    end &&
      line(`+${duration(end.took_ms)}`, "Ended", dotted(end.cause, `waited ${duration(end.waited_ms)} in all`), null),
  );
  return element("li", { "data-key": entryKey(entry) }, element("details", {}, summary, story));
}

/** The entries on the page, by key. @type {Map<string, Entry>} */
let shown = new Map();

/** A row that is open or has the focus stays in its list, even when its request ends or is forgotten. @param {Activity} activity */
function showRequests(activity) {
  const fresh = new Map([...activity.waiting, ...activity.recent].map((entry) => [entryKey(entry), entry]));
  /** @param {string} id */
  const inUse = (id) =>
    [...byId(id).children]
      .filter((row) => row.querySelector("[open]") || row.contains(document.activeElement))
      .map((row) => fresh.get(keyOf(row)) ?? { .../** @type {Entry} */ (shown.get(keyOf(row))), unlisted: true });
  /** @param {Entry[]} entries @param {Entry[]} others */
  const without = (entries, others) => entries.filter((a) => !others.some((b) => entryKey(a) === entryKey(b)));

  const kept = inUse("waiting");
  const waiting = [...kept, ...without(activity.waiting, kept)].sort((a, b) => a.id - b.id);
  const recent = [...without(activity.recent, waiting), ...without(inUse("recent"), activity.recent)];
  shown = new Map([...waiting, ...recent].map((entry) => [entryKey(entry), entry]));
  patch(byId("waiting"), waiting.map(requestRow));
  patch(byId("recent"), recent.map(requestRow));
}

// The whole page

/** @param {Status} status @param {Activity} activity */
function show(status, activity) {
  const { waiting, waiting_total, retries, retry_slot_seconds: slot, saved_writes, saved_writes_total } = activity;
  const peak = Math.max(...retries.flatMap(({ counts }) => counts));
  /** @param {string} which @param {number} listed @param {number} total */
  const part = (which, listed, total) =>
    listed < total ? `the ${which} ${listed} of ${total.toLocaleString("en")}` : "";

  // The gauge leaves out a request for the moment of each attempt, which would make the headline flicker.
  for (const upstream of status.upstreams) {
    upstream.waiting = Math.max(upstream.waiting, waiting.filter((entry) => entry.upstream === upstream.name).length);
  }
  showVerdict(...verdict(status, activity));
  say("version", status.version);
  patch(byId("upstreams"), status.upstreams.map(upstreamRow));
  patch(
    byId("retries"),
    retries.map((series) => retryRow(series, peak, slot)),
  );
  say("retries-note", `last ${((retries[0]?.counts.length ?? 60) * slot) / 60} minutes`);
  patch(byId("saved"), saved_writes.map(savedRow));
  say("saved-note", part("newest", saved_writes.length, saved_writes_total));
  byId("saved-section").hidden = saved_writes.length === 0;
  showRequests(activity);
  say("waiting-note", part("oldest", waiting.length, waiting_total));
  byId("board").classList.remove("stale");
  byId("board").hidden = false;
  byId("sign-in").hidden = true;
}

// Polling

class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

const tokenInput = /** @type {HTMLInputElement} */ (byId("token"));
/** When abide last answered. @type {?Date} */
let heard = null;
let frozen = false;

/** Storage may be switched off, and then the token lasts until a reload. @param {() => string | null | void} use */
function withStorage(use) {
  try {
    return use() ?? "";
  } catch {
    return "";
  }
}
let token = withStorage(() => sessionStorage.getItem(TOKEN_KEY));

/** @param {string} url */
async function get(url) {
  const headers = new Headers(token ? { Authorization: `Bearer ${token}` } : {});
  const response = await fetch(url, { headers, signal: AbortSignal.timeout(PATIENCE_MS) });
  if (response.ok) return response.json();
  const problem = await response.json().catch(() => null);
  throw new Refusal(response.status, problem?.message ?? `The answer was ${response.status}`);
}

function askForToken() {
  const detail = token
    ? "That token was refused."
    : "It is admin.token in the configuration, and is kept only in this tab.";
  showVerdict(token ? "blocked" : "unknown", "This page needs the admin token", detail);
  withStorage(() => sessionStorage.removeItem(TOKEN_KEY));
  byId("board").hidden = true;
  byId("sign-in").hidden = false;
  tokenInput.focus();
  return new Promise((resolve) => {
    byId("sign-in").onsubmit = (event) => {
      event.preventDefault();
      [token, tokenInput.value] = [tokenInput.value.trim(), ""];
      withStorage(() => sessionStorage.setItem(TOKEN_KEY, token));
      resolve(null);
    };
  });
}

/** @param {unknown} error */
function showTrouble(error) {
  const cause = error instanceof Refusal && `${error.message}.`;
  const age = heard && `This is how things stood at ${heard.toLocaleTimeString()}.`;
  const refused = error instanceof Refusal && error.status === 403;
  showVerdict(
    "unknown",
    refused ? "abide refuses this page" : "abide is unreachable",
    [cause, age, "Still trying."].filter(Boolean).join(" "),
  );
  byId("board").classList.add("stale");
}

async function poll() {
  for (;;) {
    const answers = frozen ? null : await Promise.all([get("status"), get("activity")]).catch((error) => error);
    if (answers instanceof Refusal && answers.status === 401) {
      await askForToken();
      continue;
    }
    if (answers && !frozen) {
      if (Array.isArray(answers)) {
        heard = new Date();
        show(answers[0], answers[1]);
      } else {
        showTrouble(answers);
      }
    }
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
}

byId("freeze").onclick = () => {
  frozen = !frozen;
  byId("freeze").setAttribute("aria-pressed", String(frozen));
  say("freeze", frozen ? `Frozen at ${new Date().toLocaleTimeString()}` : "Freeze page");
};

poll();

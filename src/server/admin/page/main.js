// Polls `status` and `activity`, and builds the page afresh from them.

/**
 * The shapes of server/status.rs, server/admin/activity.rs and telemetry/history/.
 *
 * @typedef {"ready" | "waiting" | "blocked" | "paused"} State
 * @typedef {{url: string, state: State, reason: string, recent_probes: boolean[]}} Endpoint
 * @typedef {{name: string, listen: ?string, state: State, reason: string, waiting: number,
 *   endpoints: Endpoint[]}} Upstream
 * @typedef {{upstream: string, host: string, method: string, path: string, status: number, grpc_status?: number,
 *   message: string, count: number, last_seen: string, rule: ?string, suggestion: string, idempotent: boolean}} ErrorRow
 * @typedef {{version: string, shutting_down: boolean, upstreams: Upstream[], errors: ErrorRow[]}} Status
 * @typedef {{kind: keyof typeof STEPS, at_ms: number, note: string, number: number,
 *   quote: ?{words: string, pattern: ?string}}} Step
 * @typedef {{outcome: string, status: ?number, reason: ?string, cause: ?string, advice: ?string, took_ms: number,
 *   waited_ms: number}} End
 * @typedef {{id: number, upstream: string, host: ?string, method: string, path: string, age_ms: number,
 *   attempts: number, steps: Step[], omitted_steps: number, end: ?End, unlisted?: boolean}} Entry
 * @typedef {{upstream: string, rule: string, counts: number[]}} RetrySeries
 * @typedef {{id: string, state: string, saved_at: ?string, upstream: ?string, method: ?string, path: ?string,
 *   bytes: number, problem: ?string, cause: ?string, commands: {caption: string, line: string}[]}} SavedWrite
 * @typedef {{now: string, waiting: Entry[], waiting_total: number, waiting_by_upstream: Record<string, number>,
 *   recent: Entry[], recent_total: number, recent_failures: number, destinations: string[], retry_slot_seconds: number,
 *   retries: RetrySeries[], saved_writes: {listed: SavedWrite[], counts: Record<string, number>},
 *   intercepting: string[], hosts: {host: string, state: State, reason: string}[], reload_error: ?string,
 *   needs_restart: string[], keeps_errors: boolean}} Activity
 */

const POLL_MS = 1000;
const PATIENCE_MS = 5000;
const TOKEN_KEY = "abide-token";

// The filter

/** @param {string} id */
const field = (id) => /** @type {HTMLInputElement} */ (byId(id));

const filter = () => ({ outcome: field("outcome").value, host: field("host").value, text: field("text").value.trim() });

/** The chosen host stays on offer even when abide has forgotten it. @param {string[]} hosts */
function offerHosts(hosts) {
  const chosen = field("host").value;
  const offered = [...new Set(["", chosen, ...hosts])].sort();
  const options = offered.map((host) => element("option", { "data-key": `host ${host}`, value: host }, host || "Any"));
  patch(byId("host"), options);
  field("host").value = chosen;
}

// The whole page

/** @param {Status} status @param {Activity} activity */
function show(status, activity) {
  const { waiting, waiting_total, retries, retry_slot_seconds: slot, saved_writes: saved } = activity;
  const { outcome, host, text } = filter();
  const peak = Math.max(...retries.flatMap(({ counts }) => counts));
  /** @param {string} which @param {number} listed @param {number} total */
  const part = (which, listed, total) =>
    listed < total ? `the ${which} ${listed} of ${total.toLocaleString("en")}` : "";

  // The gauge leaves out a request for the time of each attempt, which would make the headline flicker.
  for (const upstream of status.upstreams) {
    upstream.waiting = new Map(Object.entries(activity.waiting_by_upstream)).get(upstream.name) ?? 0;
  }
  showVerdict(...verdict(status, activity));
  say("version", status.version);
  patch(byId("upstreams"), status.upstreams.map(upstreamRow));
  patch(
    byId("retries"),
    retries.map((series) => retryRow(series, peak, slot)),
  );
  say("retries-note", `last ${((retries[0]?.counts.length ?? 60) * slot) / 60} minutes`);
  patch(byId("saved"), saved.listed.map(savedRow));
  say("saved-note", part("first", saved.listed.length, sum(Object.values(saved.counts))));
  byId("saved-section").hidden = saved.listed.length === 0;

  const unlisted = status.errors.filter((error) => !activity.destinations.some((name) => isFrom(error, name)));
  offerHosts([
    ...activity.destinations,
    ...unlisted.map((error) => (activity.intercepting.includes(error.upstream) ? error.host : error.upstream)),
  ]);
  showErrors(status.errors, activity);
  showRequests(activity);
  say("waiting-note", part("oldest", waiting.length, waiting_total));
  say("recent-note", part("newest", activity.recent.length, activity.recent_total) || "newest first");
  byId("waiting-section").hidden = outcome !== "" && outcome !== "waiting";
  byId("errors-section").hidden = outcome !== "" && outcome !== "unmatched";
  byId("recent-section").hidden = outcome === "waiting" || outcome === "unmatched";
  byId("board").classList.toggle("filtered", Boolean(outcome || host || text));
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

const tokenInput = field("token");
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

/** Ends the wait for the next poll. */
let hurry = () => {};

async function poll() {
  for (;;) {
    const query = new URLSearchParams(filter()).toString();
    const asked = frozen ? null : Promise.all([get("status"), get(`activity?${query}`)]);
    const answers = await asked?.catch((error) => error);
    if (answers instanceof Refusal && answers.status === 401) {
      await askForToken();
      continue;
    }
    if (answers && query !== new URLSearchParams(filter()).toString()) continue;
    if (answers && !frozen) {
      if (Array.isArray(answers)) {
        heard = new Date();
        show(answers[0], answers[1]);
      } else {
        showTrouble(answers);
      }
    }
    await new Promise((resolve) => {
      hurry = () => resolve(null);
      setTimeout(hurry, POLL_MS);
    });
  }
}

/** @param {boolean} state */
function freeze(state) {
  frozen = state;
  byId("freeze").setAttribute("aria-pressed", String(frozen));
  say("freeze", frozen ? `Frozen at ${new Date().toLocaleTimeString()}` : "Freeze page");
}

byId("freeze").onclick = () => freeze(!frozen);
byId("filter").onsubmit = (event) => event.preventDefault();
byId("filter").oninput = () => {
  // An open row would stay, though the filter leaves it out.
  byId("board")
    .querySelectorAll("details")
    .forEach((row) => (row.open = false));
  freeze(false);
  hurry();
};

poll();

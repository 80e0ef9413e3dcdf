// Polls `status` and `activity`, and builds the page afresh from them.

/**
 * The shapes of server/status.rs, server/admin/activity.rs and telemetry/history/.
 *
 * @typedef {"ready" | "waiting" | "blocked" | "paused"} State
 * @typedef {{url: string, state: State, reason: string, recent_probes: boolean[], set_aside: ?string,
 *   fallback: boolean, address: ?string}} Endpoint
 * @typedef {{name: string, listen: ?string, state: State, reason: string, waiting: number, paced_rate: ?number,
 *   endpoints: Endpoint[]}} Upstream
 * @typedef {{upstream: string, host: string, method: string, path: string, status: number, grpc_status?: number,
 *   message: string, count: number, last_seen: string, rule: ?string, destination: string, suggested_rule: string,
 *   suggested_flag: string, suggested_for_write: ?string, grpc_name?: string, created?: boolean}} ErrorRow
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
const ANSWER_TIMEOUT_MS = 5000;
const TOKEN_KEY = "abide-token";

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
  /** An intercepted host is not an upstream's name, and leaves the upstreams that intercept. @param {?string} name */
  const isChosen = (name) =>
    host === "" ||
    (status.upstreams.some((own) => own.name === host) ? name === host : activity.intercepting.includes(name ?? ""));
  const upstreams = status.upstreams.filter((own) => isChosen(own.name) && hasTerms(upstreamRow(own)));
  patch(byId("upstreams"), upstreamRows(upstreams));
  const series = retries.filter(({ upstream }) => isChosen(upstream));
  patch(byId("retries"), series.map((own) => retryRow(own, peak, slot)).filter(hasTerms));
  say("retries-note", `last ${((retries[0]?.counts.length ?? 60) * slot) / 60} minutes`);
  patch(byId("saved"), saved.listed.filter(({ upstream }) => isChosen(upstream)).map(savedRow).filter(hasTerms));
  say("saved-note", part("first", saved.listed.length, sum(Object.values(saved.counts))));
  const isFiltered = Boolean(outcome || host || text);
  // What the filter has found should be right below it. Only requests have an outcome.
  for (const id of ["upstreams", "saved", "retries"]) {
    const isEmpty = byId(id).children.length === 0;
    byId(`${id}-section`).hidden = outcome !== "" || (isEmpty && (isFiltered || id === "saved"));
  }

  offerHosts([...activity.destinations, ...status.errors.map(({ destination }) => destination)]);
  showErrors(status.errors, activity);
  showRequests(activity);
  document.querySelectorAll(".filterable").forEach(setTabStop);
  say("waiting-note", part("oldest", waiting.length, waiting_total));
  say("recent-note", part("newest", activity.recent.length, activity.recent_total) || "newest first");
  byId("waiting-section").hidden = outcome !== "" && outcome !== "waiting";
  byId("errors-section").hidden = !["", "unmatched", "failed", "gave_up"].includes(outcome);
  byId("recent-section").hidden = outcome === "waiting" || outcome === "unmatched";
  byId("board").classList.toggle("filtered", isFiltered);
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
  const response = await fetch(url, { headers, signal: AbortSignal.timeout(ANSWER_TIMEOUT_MS) });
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
        keepingPlace(() => show(answers[0], answers[1]));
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

function applyFilter() {
  // An open row would stay, though the filter leaves it out.
  byId("board")
    .querySelectorAll("details")
    .forEach((row) => (row.open = false));
  freeze(false);
  hurry();
}

byId("filter").oninput = () => {
  saveFilter();
  applyFilter();
};
addEventListener("hashchange", () => {
  restoreFilter();
  applyFilter();
});

restoreFilter();
poll();

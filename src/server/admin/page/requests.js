// The rows of requests, each of which opens to its attempts and waits.

/** Each kind's name, and the badge of a request that is at such a step now. */
const STEPS = {
  attempt: { name: "Attempt", now: "sending" },
  connect: { name: "Connecting", now: "waiting" },
  backoff: { name: "Backoff", now: "retrying" },
  held: { name: "Held", now: "held" },
  held_ungated: { name: "Held", now: "held" },
  queued: { name: "Queued", now: "queued" },
  confirm: { name: "Confirming", now: "confirming" },
  resuming: { name: "Resuming", now: "resuming" },
  resumed: { name: "Resumed", now: "resumed" },
  broke_off: { name: "Broke off", now: "broke off" },
  omitted: { name: "…", now: "waiting" },
};

const OF_THE_BODY = ["resuming", "resumed", "broke_off"];

/**
 * The steps with their lengths. Of many steps, the first six and the latest are kept, so the length of the sixth is
 * not known. Nor is that of the last, if it came after the answer.
 *
 * @param {Entry} entry
 * @returns {(Step & {ms: ?number})[]}
 */
function spans({ steps, omitted_steps, end, age_ms }) {
  const all = steps.map((step, n) => {
    const until = steps[n + 1]?.at_ms ?? end?.took_ms ?? age_ms;
    return { ...step, ms: until < step.at_ms ? null : until - step.at_ms };
  });
  if (!omitted_steps) return all;
  const gap = { ...all[5], number: 0, quote: null, note: count(omitted_steps, "more step") };
  return [...all.slice(0, 5), { ...all[5], ms: null }, { ...gap, kind: "omitted" }, ...all.slice(6)];
}

/** What came of a request, or what it is waiting for. @param {Entry} entry */
function gist({ end, steps, attempts, unlisted }) {
  const tries = count(attempts, "attempt");
  if (end) return dotted(end.reason, end.status ? String(end.status) : "the client left", tries);
  if (unlisted) return "no longer listed";
  const [before, last] = [steps.at(-2), steps.at(-1)];
  const after = last?.kind === "backoff" && before?.note;
  return dotted(last?.note, after, attempts > 0 && tries);
}

/** @param {Entry} entry */
const entryKey = ({ id, upstream, method, path }) => `${id} ${upstream} ${method} ${path}`;

/** @param {{upstream: string, host: ?string}} request */
const destination = ({ upstream, host }) => dotted(upstream, host);

/** @param {string} at @param {string} name @param {?number} ms @param {Child[]} content */
const storyLine = (at, name, ms, ...content) =>
  element(
    "li.row",
    {},
    element("span", {}, at),
    element("div.wide", {}, element("b", {}, name), element("div", {}, ...content)),
    element("span.number.quiet", {}, ms !== null && duration(ms)),
  );

/** @param {Entry} entry */
function story(entry) {
  const { end } = entry;
  const steps = spans(entry);
  const lines = steps.map(({ kind, at_ms, note, number, quote, ms }) =>
    storyLine(
      kind === "omitted" ? "" : `+${duration(at_ms)}`,
      number ? `Attempt ${number}` : STEPS[kind].name,
      ms,
      note,
      quote?.words ? element("q", {}, quote.words) : null,
      quote?.pattern ? element("p.quiet", {}, "matched ", element("code", {}, quote.pattern)) : null,
    ),
  );
  if (end) {
    const waited = `waited ${duration(end.waited_ms)} in all`;
    const later = steps.findIndex(({ kind, at_ms }) => at_ms > end.took_ms || OF_THE_BODY.includes(kind));
    const line = storyLine(`+${duration(end.took_ms)}`, later < 0 ? "Ended" : "Answered", null, dotted(end.cause, waited));
    lines.splice(later < 0 ? lines.length : later, 0, line);
  }
  if (end?.advice) lines.push(storyLine("", "What to do", null, ...prose(end.advice)));
  return element("ol.story", {}, ...lines);
}

/** @param {Entry} entry */
function requestRow(entry) {
  const { method, path, age_ms, end } = entry;
  const steps = spans(entry);
  const doing = STEPS[entry.steps.at(-1)?.kind ?? "connect"].now;
  const state = end?.outcome ?? (entry.unlisted ? "unknown" : "waiting");
  const shapes = steps.map(({ kind, ms }, n) =>
    element(`i.step.${kind}${end && n === steps.length - 1 ? `.${state}` : ""}`, { style: `flex-grow: ${ms ?? 0}` }),
  );
  const summary = element(
    "summary.row",
    {},
    badge(state, state === "waiting" ? doing : state),
    element(
      "span",
      {},
      element("code.clip", {}, `${method} ${path}`),
      element("small.clip.quiet", {}, dotted(destination(entry), gist(entry), end && ago(age_ms - end.took_ms))),
    ),
    picture("timeline", count(entry.attempts, "attempt"), shapes),
    element("span.number", {}, duration(end?.took_ms ?? age_ms)),
  );
  return element("li", { "data-key": entryKey(entry) }, element("details", {}, summary, story(entry)));
}

/** The entries on the page, by key. @type {Map<string, Entry>} */
let shown = new Map();

/**
 * A row that is in use stays in its list, even when its request ends or is forgotten. So do its neighbours on the side
 * where rows leave: above it among the waiting, and below it among the recent. New rows still come on the other side.
 *
 * @param {Activity} activity
 */
function showRequests(activity) {
  const fresh = new Map([...activity.waiting, ...activity.recent].map((entry) => [entryKey(entry), entry]));
  /** @param {Element} row */
  const entryOf = (row) => fresh.get(keyOf(row)) ?? { .../** @type {Entry} */ (shown.get(keyOf(row))), unlisted: true };
  /** The first of these rows that is in use, and all after it. @param {Element[]} rows */
  const fromInUse = (rows) => (rows.some(isInUse) ? rows.slice(rows.findIndex(isInUse)).map(entryOf) : []);
  /** @param {Entry[]} entries @param {Entry[]} others */
  const without = (entries, others) => entries.filter((a) => !others.some((b) => entryKey(a) === entryKey(b)));

  const above = fromInUse([...byId("waiting").children].reverse()).reverse();
  const below = fromInUse([...byId("recent").children]);
  const waiting = [...above, ...without(activity.waiting, above)];
  const recent = [...without(activity.recent, [...waiting, ...below]), ...below];
  shown = new Map([...waiting, ...recent].map((entry) => [entryKey(entry), entry]));
  patch(byId("waiting"), waiting.map(requestRow));
  patch(byId("recent"), recent.map(requestRow));
}

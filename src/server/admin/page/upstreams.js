// The rows of upstreams, retries and saved writes.

const PROBE_SLOTS = 60;

/** With more upstreams than this, those about which there is nothing to say are folded away. */
const MAX_UNFOLDED = 8;

/** @param {Endpoint} endpoint */
const isOut = ({ state, set_aside }) => state !== "ready" || Boolean(set_aside);

/** Lower for what needs a person more. It ignores the requests that wait, so busy rows do not jump. @param {Upstream} upstream */
function urgency({ state, endpoints, paced_rate }) {
  return [state === "blocked", state !== "ready", endpoints.some(isOut) || Boolean(paced_rate), true].indexOf(true);
}

/** Those in trouble come first. @param {Upstream[]} upstreams */
function upstreamRows(upstreams) {
  const sorted = [...upstreams].sort((a, b) => urgency(a) - urgency(b));
  const calm = sorted.length > MAX_UNFOLDED ? sorted.filter((upstream) => urgency(upstream) === 3) : [];
  const rows = sorted.filter((upstream) => !calm.includes(upstream)).map(upstreamRow);
  if (calm.length === 0) return rows;
  const waiting = sum(calm.map(({ waiting }) => waiting));
  const summary = element(
    "summary.row",
    {},
    badge("ready"),
    element("span.wide", {}, count(calm.length, rows.length ? "other upstream" : "upstream")),
    element("span.number", {}, waiting > 0 && `${waiting.toLocaleString("en")} waiting`),
  );
  const fold = element("details.fold", {}, summary, element("ul", {}, ...calm.map(upstreamRow)));
  return [...rows, element("li", { "data-key": "the calm ones" }, fold)];
}

/** @param {Upstream} upstream */
function upstreamRow({ name, listen, state, reason, waiting, paced_rate, endpoints }) {
  const pace = paced_rate && `paced at ${paced_rate.toLocaleString("en", { maximumSignificantDigits: 2 })} a second`;
  const isAlone = endpoints.length === 1;
  return element(
    "li.upstream",
    { "data-key": name },
    element(
      "div.row",
      {},
      badge(state),
      element(
        "div.wide",
        {},
        element("h3", {}, name),
        listen && element("code.listen.quiet", {}, listen),
        dotted(reason, pace || null),
      ),
      waiting > 0 && element("span.number", {}, `${waiting.toLocaleString("en")} waiting`),
    ),
    ...endpoints.map((endpoint) => endpointRow(endpoint, isAlone ? state : "ready", state, reason)),
  );
}

/**
 * Leaves out what the upstream's own row has said.
 *
 * @param {Endpoint} endpoint
 * @param {State} usual The state that goes without saying.
 * @param {State} gate
 * @param {string} said
 */
function endpointRow(endpoint, usual, gate, said) {
  const { url, address, state, reason, set_aside, fallback, recent_probes: probes } = endpoint;
  const passed = probes.filter(Boolean).length;
  const slots = [
    ...Array(Math.max(PROBE_SLOTS - probes.length, 0)).fill("i"),
    ...probes.map((ok) => (ok ? "i.pass" : "i.fail")),
  ];
  const label = `${passed} of the last ${count(probes.length, "round")} of probes passed; the tall marks failed`;
  const news = reason !== said && (state !== "ready" || probes.at(-1) === false);
  return element(
    `div.row.endpoint${set_aside || (state !== "ready" && state !== usual) ? ".down" : ""}`,
    { "data-key": `${url} ${address}` },
    element(
      "div.quiet",
      {},
      element("code", {}, url),
      address && ` at ${address}`,
      fallback && " · fallback",
      (state !== usual || state !== gate) && badge(state),
      set_aside && badge("waiting", "set aside"),
      news && element("p", {}, reason),
      set_aside && element("p", {}, set_aside),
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
function savedRow({ id, state, saved_at, upstream, method, path, bytes, problem, cause, commands }) {
  const saved =
    saved_at && `saved ${new Date(saved_at).toLocaleString([], { dateStyle: "medium", timeStyle: "short" })}`;
  return element(
    "li.row",
    { "data-key": id },
    badge(state),
    element(
      "div.wide",
      {},
      element("code", {}, method ? `${method} ${path}` : id),
      element("small.quiet", {}, dotted(upstream, saved)),
      element("p", {}, problem ?? cause ?? (state === "undelivered" && "abide stopped before it knew what came of it")),
      ...commands.map(({ caption, line }) => copyable(caption, line)),
    ),
    element("span.number", {}, size(bytes)),
  );
}

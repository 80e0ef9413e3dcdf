// The rows of upstreams, retries and saved writes.

const PROBE_SLOTS = 60;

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
      ...commands.map(({ caption, line }) => copyable(caption, [line])),
    ),
    element("span.number", {}, size(bytes)),
  );
}

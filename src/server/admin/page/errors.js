// The errors that clients were given, each of which opens to a rule to copy.

/** The suggestion holds no quote, so it is safe between two. @param {ErrorRow} error */
function ruleFor({ status, grpc_status, method, message, suggestion, idempotent }) {
  const isPlainMethod = /^[A-Z]+$/.test(method);
  return [
    "retry:",
    "  rules:",
    `    - name: transient-${grpc_status ?? status}`,
    ...(isPlainMethod ? [`      request: {method: ${method}}`] : []),
    "      response:",
    grpc_status ? `        grpc_status: [${grpc_status}]` : `        status: ${status}`,
    ...(message && !grpc_status ? [`        body: '${suggestion}'`] : []),
    ...(idempotent ? [] : ["      safe_to_resend: false # true if this answer means that nothing ran"]),
  ];
}

/** @param {ErrorRow} error */
function remedies(error) {
  const { rule, method, grpc_status, message, suggestion, idempotent } = error;
  if (rule !== null) return [element("p", {}, "The rule ", element("code", {}, rule), " matched it.")];
  const risk = idempotent
    ? "Or use this flag. It resends a request of any method, so a write that gets this error may run twice."
    : `Or use this flag, but only if the error means that nothing ran. It resends the ${method}, which could run twice.`;
  return [
    copyable("If this error is transient, put this under the upstream.", ruleFor(error)),
    message !== "" && !grpc_status && copyable(risk, [`--retry-on '${suggestion}'`]),
  ];
}

/** The path is the latest one's, so its ids are left out. @param {ErrorRow} error */
const errorKey = ({ upstream, host, method, path, status, rule, suggestion }) =>
  JSON.stringify([upstream, host, method, path.replace(/[^/]*\d[^/]*/g, ""), status, rule, suggestion]);

/** @param {ErrorRow} error @param {string} now By abide's clock, which may not be the browser's. */
function errorRow(error, now) {
  const { method, path, grpc_status, message, rule, last_seen } = error;
  const status = grpc_status ? `gRPC ${grpc_status}` : error.status;
  const age = ago(Math.max(Date.parse(now) - Date.parse(last_seen), 0));
  const summary = element(
    "summary.row",
    {},
    rule === null ? badge("unmatched", "no rule") : badge("unknown", "has a rule"),
    element(
      "span.wide",
      {},
      element("span.clip", {}, element("b", {}, `${status} `), message.replace(RegExp(`^${status} `), "") || "(no words)"),
      element("small.clip.quiet", {}, dotted(`${method} ${path}`, destination(error), rule, age)),
    ),
    element("span.number", {}, error.count === 1 ? "once" : count(error.count, "time")),
  );
  const detail = element("div.row.remedies", {}, element("div.wide", {}, ...remedies(error)));
  return element("li", { "data-key": errorKey(error) }, element("details", {}, summary, detail));
}

/** @param {ErrorRow} error @param {string} name An upstream's, or a host's, perhaps with a port. */
const isFrom = ({ upstream, host }, name) => name === upstream || name.replace(/:\d+$|[[\]]/g, "") === host;

/** @param {ErrorRow[]} errors @param {Activity} activity */
function showErrors(errors, { now, keeps_errors }) {
  const { outcome, host, text } = filter();
  const terms = text.toLowerCase().split(/\s+/);
  const wanted = errors.filter((error) => {
    const { upstream, method, path, status, message, rule } = error;
    const said = [upstream, error.host, method, path, status, message, rule].join(" ").toLowerCase();
    const isChosen = (host === "" || isFrom(error, host)) && (outcome !== "unmatched" || rule === null);
    return isChosen && terms.every((term) => said.includes(term));
  });
  // While a row is open, the rows keep their order, so that it does not move away from its reader.
  const keys = byId("errors").querySelector("[open]") ? [...byId("errors").children].map(keyOf) : [];
  /** @param {ErrorRow} error */
  const place = (error) => (keys.includes(errorKey(error)) ? keys.indexOf(errorKey(error)) : keys.length);
  wanted.sort((a, b) => place(a) - place(b) || Number(a.rule !== null) - Number(b.rule !== null));
  patch(
    byId("errors"),
    wanted.map((error) => errorRow(error, now)),
  );
  byId("errors").dataset.empty = keeps_errors ? "No client was given an error." : "log.errors is false.";
}

// The errors that clients were given, each of which opens to a rule to copy.

/** @param {ErrorRow} error */
const isUnmatched = ({ rule, created }) => rule === null && !created;

/** @param {ErrorRow} error */
function remedies({ rule, created, suggested_rule, suggested_flag, suggested_for_write }) {
  if (rule !== null) return [element("p", {}, "The rule ", element("code", {}, rule), " matches it.")];
  if (created) return [element("p", {}, "The client then created it, so this needs no rule.")];
  return [
    copyable("If this error is transient, add this flag:", suggested_flag),
    copyable("Or in the file, add this item to the upstream's `retry.rules`:", `- ${suggested_rule}`),
    suggested_for_write && element("p.sentence", {}, ...prose(`${suggested_for_write}.`)),
  ];
}

/** The path is the latest one's, so its ids are left out. @param {ErrorRow} error */
const errorKey = ({ destination, method, path, suggested_rule }) =>
  JSON.stringify([destination, method, path.replace(/[^/]*\d[^/]*/g, ""), suggested_rule]);

/** @param {ErrorRow} error @param {string} now By abide's clock, which may not be the browser's. */
function errorRow(error, now) {
  const { method, path, grpc_status, grpc_name, message, rule, last_seen } = error;
  const status = grpc_status ? `gRPC ${grpc_name ?? grpc_status}` : error.status;
  const source = dotted(error.upstream, error.destination === error.upstream ? error.host : error.destination);
  const age = ago(Math.max(Date.parse(now) - Date.parse(last_seen), 0));
  const summary = element(
    "summary.row",
    {},
    isUnmatched(error) ? badge("unmatched", "no rule") : badge("unknown", rule ? "has a rule" : "expected"),
    element(
      "span.wide",
      {},
      element("span.clip", {}, element("b", {}, `${status} `), message.replace(RegExp(`^${status} `), "") || "(no words)"),
      element("small.clip.quiet", {}, dotted(`${method} ${path}`, source, rule, age)),
    ),
    element("span.number", {}, error.count === 1 ? "once" : count(error.count, "time")),
  );
  const detail = element("div.row.remedies", {}, element("div.wide", {}, ...remedies(error)));
  return element("li", { "data-key": errorKey(error) }, element("details", {}, summary, detail));
}

/** @param {ErrorRow[]} errors @param {Activity} activity */
function showErrors(errors, { now, keeps_errors }) {
  const { outcome, host } = filter();
  // abide gives up only on an error that a rule matches. Any error is a failure to its client.
  /** @param {ErrorRow} error */
  const hasOutcome = ({ rule }) => outcome !== (rule === null ? "gave_up" : "unmatched");
  const wanted = errors.filter((error) => (host === "" || error.destination === host) && hasOutcome(error));
  // While a row is in use, the rows keep their order, so that it does not move away from its reader.
  const rows = [...byId("errors").children];
  const keys = rows.some(isInUse) ? rows.map(keyOf) : [];
  /** @param {ErrorRow} error */
  const place = (error) => (keys.includes(errorKey(error)) ? keys.indexOf(errorKey(error)) : keys.length);
  wanted.sort((a, b) => place(a) - place(b) || Number(isUnmatched(b)) - Number(isUnmatched(a)));
  const found = wanted.map((error) => errorRow(error, now)).filter((row) => hasTerms(row.querySelector("summary")));
  patch(byId("errors"), found);
  byId("errors").dataset.empty = keeps_errors ? "No client was given an error." : "log.errors is false.";
}

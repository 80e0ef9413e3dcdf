// The filter. It is also kept in the URL's fragment, so that it outlasts a reload and can be shared.

/** @param {string} id */
const field = (id) => /** @type {HTMLInputElement} */ (byId(id));

const filter = () => ({ outcome: field("outcome").value, host: field("host").value, text: field("text").value.trim() });

/** Whether every word of the filter is in this part of the page. @param {?Node} part */
function hasTerms(part) {
  const said = (part?.textContent ?? "").toLowerCase();
  const terms = filter().text.toLowerCase().split(/\s+/);
  return terms.every((term) => said.includes(term));
}

/** The chosen host stays on offer even when abide has forgotten it. @param {string[]} hosts */
function offerHosts(hosts, chosen = field("host").value) {
  const offered = [...new Set(["", chosen, ...hosts])].sort();
  const options = offered.map((host) => element("option", { "data-key": `host ${host}`, value: host }, host || "Any"));
  patch(byId("host"), options);
  field("host").value = chosen;
}

function saveFilter() {
  const given = Object.entries(filter()).filter(([, value]) => value);
  const url = new URL(location.href);
  url.hash = new URLSearchParams(given).toString();
  history.replaceState(null, "", url);
}

function restoreFilter() {
  const saved = new URLSearchParams(location.hash.slice(1));
  field("outcome").value = saved.get("outcome") ?? "";
  field("text").value = saved.get("text") ?? "";
  offerHosts([], saved.get("host") ?? "");
}

// Numbers and states as a person reads them, and the small parts that rows are made of.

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

const MAX_NAMED = 5;

/** As in "a, b and c". @param {string[]} names */
function listed(names) {
  const rest = names.length - MAX_NAMED;
  const parts = rest > 0 ? [...names.slice(0, MAX_NAMED), `${rest} more`] : names;
  return new Intl.ListFormat("en-GB").format(parts);
}

/** @param {Upstream[]} upstreams */
const named = (upstreams) => listed(upstreams.map(({ name }) => name));

/** @param {string} state */
const mark = (state) => element(`i.mark.${state}`);

/** @param {string} state @param {string} label */
const badge = (state, label = state) => element(`span.badge.${state}`, {}, mark(state), label.replace("_", " "));

/** @param {string} name @param {string} label @param {Node[]} shapes */
const picture = (name, label, shapes) =>
  element(`span.picture.${name}`, { role: "img", "aria-label": label, title: label }, ...shapes);

/** abide's own text, in which backticks mark what a person would type. @param {string} sentence */
const prose = (sentence) => sentence.split("`").map((piece, n) => (n % 2 ? element("code", {}, piece) : piece));

const CONFIRMATION_MS = 3000;

/** The line that was copied last, and what its button says for a moment. */
let copied = { line: "", label: "", until: 0 };

/** @param {string} caption @param {string} line */
const copyable = (caption, line) =>
  element(
    "div.copyable",
    {},
    element("p.quiet", {}, ...prose(caption)),
    element("pre", {}, line),
    element(
      "button",
      { type: "button", "aria-live": "polite" },
      copied.line === line && Date.now() < copied.until ? copied.label : "Copy",
    ),
  );

// A page that came over plain HTTP from another machine has no clipboard, but the text is then selected.
document.addEventListener("click", async ({ target }) => {
  if (!(target instanceof HTMLButtonElement)) return;
  const block = target.closest(".copyable")?.querySelector("pre");
  if (!block) return;
  getSelection()?.selectAllChildren(block);
  const line = block.textContent ?? "";
  let label = "Copied";
  try {
    await navigator.clipboard.writeText(line);
  } catch {
    if (!document.execCommand("copy")) label = "Selected";
  }
  copied = { line, label, until: Date.now() + CONFIRMATION_MS };
  target.textContent = label;
});

// Keeps the reader's place while traffic changes the lists, and makes each list one stop for the Tab key.

/** Whether someone is reading this row. @param {Element} row */
const isInUse = (row) => row.querySelector("[open]") !== null || row.contains(document.activeElement);

/** The row that must not move: the one with the keyboard's focus, or else the first open one on the screen. */
function anchor() {
  const rows = [...document.querySelectorAll(".filterable > li")].filter((row) => {
    const { top, bottom } = row.getBoundingClientRect();
    return bottom > 0 && top < innerHeight;
  });
  return rows.find((row) => row.querySelector(":focus-visible")) ?? rows.find((row) => row.querySelector("[open]"));
}

/**
 * Changes the page so that the anchor stays where it is on the screen. What is added above it is scrolled away. Nothing
 * may shrink meanwhile, since the page cannot be scrolled above its top.
 *
 * @param {() => void} change
 */
function keepingPlace(change) {
  const row = anchor();
  const before = row?.getBoundingClientRect().top ?? 0;
  for (const part of /** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll("#verdict, section"))) {
    part.style.minHeight = row ? `${part.getBoundingClientRect().height}px` : "";
  }
  if (!row) document.body.style.minHeight = "";
  change();
  const moved = row?.isConnected ? Math.round(row.getBoundingClientRect().top - before) : 0;
  if (moved === 0) return;
  document.body.style.minHeight = `${scrollY + moved + innerHeight}px`;
  scrollBy(0, moved);
}

/** @param {Element} list */
const headsOf = (list) => [...list.querySelectorAll("summary")];

/** Tab stops at one row of a list, or it would never get past one that keeps growing. @param {Element} list */
function setTabStop(list) {
  const heads = headsOf(list);
  const current = heads.find((head) => head.parentElement?.contains(document.activeElement)) ?? heads[0];
  for (const head of heads) head.tabIndex = head === current ? 0 : -1;
}

for (const list of /** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll(".filterable"))) {
  list.addEventListener("focusin", () => setTabStop(list));
  list.addEventListener("keydown", (event) => {
    const heads = headsOf(list);
    const at = heads.findIndex((head) => head === event.target);
    const next = { ArrowUp: at - 1, ArrowDown: at + 1, Home: 0, End: heads.length - 1 }[event.key];
    if (at < 0 || next === undefined || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    heads[next]?.focus();
  });
}

// Builds nodes, and patches their differences into the page. The page's scripts are joined into one, and this is the first.
// Paths and messages come from traffic, so nothing here parses markup: a string only ever becomes a text node.
"use strict";

/** @typedef {Node | string | false | null} Child */

/**
 * @param {string} name A tag with its classes, as in `li.row.endpoint`.
 * @param {Record<string, string>} attributes
 * @param {Child[]} children
 */
function element(name, attributes = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ");
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  for (const child of children) {
    if (child) node.append(typeof child === "string" ? text(child) : child);
  }
  return node;
}

/** Control and direction characters could make one path read as another. @param {string} content */
function text(content) {
  const node = new Text();
  node.textContent = content.replace(/[\p{Cc}\p{Bidi_Control}]/gu, "\ufffd");
  return node;
}

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {Node} node */
const keyOf = (node) => (node instanceof HTMLElement && node.dataset.key) || node.nodeName;

/**
 * Makes the children of `parent` look like `wanted`, keeping each node whose key is still there.
 * Focus, selection and open rows live in those nodes, so they survive.
 *
 * @param {Element} parent
 * @param {Node[]} wanted
 */
function patch(parent, wanted) {
  const spare = [...parent.childNodes];
  const nodes = wanted.map((model) => {
    const index = spare.findIndex((node) => keyOf(node) === keyOf(model));
    return index < 0 ? model : update(spare.splice(index, 1)[0], model);
  });
  spare.forEach((node) => node.remove());
  nodes.forEach((node, index) => {
    if (parent.childNodes[index] === node) return;
    if (!node.contains(document.activeElement)) return void parent.insertBefore(node, parent.childNodes[index] ?? null);
    // A node that is moved loses the focus, so those in its way move instead.
    while (parent.childNodes[index] !== node) parent.append(parent.childNodes[index]);
  });
}

/** @param {Node} node @param {Node} model */
function update(node, model) {
  if (node.isEqualNode(model)) return node;
  if (node instanceof Element && model instanceof Element) {
    for (const name of new Set([...node.getAttributeNames(), ...model.getAttributeNames()])) {
      const value = model.getAttribute(name);
      if (name === "open" || name === "tabindex" || value === node.getAttribute(name)) continue;
      if (value === null) node.removeAttribute(name);
      else node.setAttribute(name, value);
    }
    patch(node, [...model.childNodes]);
  } else {
    node.textContent = model.textContent;
  }
  return node;
}

/** @param {string} id @param {string} content */
const say = (id, content) => patch(byId(id), [text(content)]);

// Every element is made here, and a string only ever becomes a text node.

const ROWS_AT_FIRST = 16;
const MORE_ROWS = 100;

const byId = (id) => document.getElementById(id);
const asNodes = (children) => children.flat(2).map((child) => (typeof child === "string" ? new Text(visible(child)) : child));

function furnish(made, { style, onclick = null, onchange = null, ...attributes }, children) {
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  Object.assign(made, { onclick, onchange });
  Object.assign(made.style, style);
  made.append(...asNodes(children));
  return made;
}

const element = (tag, attributes = {}, ...children) => furnish(document.createElement(tag), attributes, children);
const shape = (tag, attributes = {}, ...children) =>
  furnish(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const hint = (text) => element("span", { class: "hint" }, text);
const swatch = (colour) => element("i", { class: "swatch", style: { background: `var(${colour})` } });

/**
 * Makes an element hold these children. Whatever is there already is changed in place, so the focus, selected text and
 * scroll positions stay. A child with a `data-key` is matched by that, and any other by its place.
 */
const fill = (id, ...children) => updateChildren(byId(id), asNodes(children));

const keyOf = (node) => node.dataset?.key;

/** New data leaves what the reader has selected as it is. */
const isSelected = (node) => state.isRefreshing && !getSelection().isCollapsed && getSelection().containsNode(node, true);

function updateChildren(parent, wanted) {
  const keyed = new Map([...parent.childNodes].map((child) => [keyOf(child), child]));
  let next = parent.firstChild;
  const dropUntil = (last) => {
    while (next !== last) {
      const passed = next;
      next = next.nextSibling;
      if (!isSelected(passed)) passed.remove();
    }
  };
  for (const node of wanted) {
    const key = keyOf(node);
    const found = key === undefined ? next : keyed.get(key);
    const old = found?.nodeName === node.nodeName && keyOf(found) === key ? found : null;
    keyed.delete(key);
    if (old) update(old, node);
    if (!old?.isConnected) parent.insertBefore(old ?? node, next);
    else if (old === next || next?.compareDocumentPosition(old) & Node.DOCUMENT_POSITION_FOLLOWING) {
      dropUntil(old);
      next = old.nextSibling;
    }
  }
  dropUntil(null);
}

function update(old, wanted) {
  if (old instanceof Text) {
    if (old.data !== wanted.data && !isSelected(old)) old.data = wanted.data;
    return;
  }
  for (const name of old.getAttributeNames()) if (!wanted.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of wanted.attributes) {
    if (old.getAttribute(name) === value) continue;
    if (name === "style") old.style.cssText = value; // the page's policy forbids setting the attribute
    else old.setAttribute(name, value);
  }
  Object.assign(old, { onclick: wanted.onclick, onchange: wanted.onchange });
  if (old instanceof HTMLOptionElement) old.selected = wanted.selected;
  updateChildren(old, [...wanted.childNodes]);
}

/** The first of some items, as many as the reader has asked for under `key`, and a button for more if there are any. */
function someOf(key, items, atFirst) {
  const count = state.shown.get(key) ?? atFirst;
  const onclick = () => choose({ shown: state.shown.set(key, count + MORE_ROWS) });
  const more = element("button", { type: "button", class: "more", "data-key": "more", onclick }, `and ${number(items.length - count)} more`);
  return [items.slice(0, count), count < items.length ? [more] : []];
}

/**
 * A header that starts with `>` aligns its column to the right. Only the rows that are shown are made. A table with
 * `keys` for its items is one of long texts, and on a narrow screen has each cell on a line of its own.
 */
function table(title, headers, items, cellsOf, { keys } = {}) {
  const names = headers.map((text) => text.replace(/^>/, ""));
  const align = (index) => (headers[index].startsWith(">") ? { class: "right" } : {});
  const head = names.map((text, index) => element("th", { scope: "col", ...align(index) }, text));
  const cell = (content, index) => element("td", { "data-header": names[index], ...align(index) }, content);
  const [shown, more] = someOf(title, items, ROWS_AT_FIRST);
  const rows = shown.map((item) => element("tr", keys ? { "data-key": keys(item) } : {}, cellsOf(item).map(cell)));
  const made = element("table", { "aria-label": title }, element("thead", {}, element("tr", {}, head)), element("tbody", {}, rows));
  const frame = element("div", { class: keys ? "scrolls stacks" : "scrolls" }, made);
  return element("div", { "data-key": title }, keys ? [] : element("h3", {}, title), frame, more);
}

/** Where a key takes a choice among `count` things in `columns`; undefined for a key that does not move it. */
function moved(key, index, count, columns, page) {
  const sideways = columns > 1 ? { ArrowLeft: -1, ArrowRight: 1 } : {};
  const steps = { ArrowUp: -columns, ArrowDown: columns, PageUp: -page, PageDown: page, Home: -count, End: count };
  const step = { ...steps, ...sideways }[key];
  return step === undefined || !count ? undefined : Math.max(0, Math.min(count - 1, index + step));
}

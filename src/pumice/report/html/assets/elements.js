// Every element is made here, and a string only ever becomes a text node.

const ROWS_AT_FIRST = 12;
const MORE_ROWS = 100;

const byId = (id) => document.getElementById(id);
const asNodes = (children) => children.flat().map((child) => (typeof child === "string" ? visible(child) : child));

function furnish(made, { style, on, ...attributes }, children) {
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  for (const [type, listener] of Object.entries(on ?? {})) made.addEventListener(type, listener);
  Object.assign(made.style, style);
  made.append(...asNodes(children));
  return made;
}

const element = (tag, attributes = {}, ...children) => furnish(document.createElement(tag), attributes, children);
const shape = (tag, attributes = {}, ...children) =>
  furnish(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const hint = (text) => element("span", { class: "hint" }, text);
const swatch = (colour) => element("i", { class: "swatch", style: { background: `var(${colour})` } });

/** Replaces what is in an element. The focus stays with whatever has the same `data-key`. */
function fill(id, ...children) {
  const parent = byId(id);
  const key = parent.contains(document.activeElement) ? document.activeElement.dataset.key : undefined;
  parent.replaceChildren(...asNodes(children));
  if (key !== undefined) {
    [...parent.querySelectorAll("[data-key]")].find((each) => each.dataset.key === key)?.focus({ preventScroll: true });
  }
}

const rowsShown = new Map();

/** A header that starts with `>` aligns its column to the right. Only the rows that are shown are made. */
function table(title, headers, items, cellsOf, { titled = true } = {}) {
  const align = (index) => (headers[index].startsWith(">") ? { class: "right" } : {});
  const head = headers.map((text, index) => element("th", { scope: "col", ...align(index) }, text.replace(/^>/, "")));
  const body = element("tbody");
  const more = element("button", { type: "button", class: "more", "data-key": title });
  const show = (count) => {
    const row = (item) => element("tr", {}, cellsOf(item).map((cell, index) => element("td", align(index), cell)));
    body.append(...items.slice(body.children.length, count).map(row));
    more.hidden = count >= items.length;
    more.textContent = `Show more of the ${number(items.length)}`;
    rowsShown.set(title, count);
  };
  more.addEventListener("click", () => show(body.children.length + MORE_ROWS));
  show(rowsShown.get(title) ?? ROWS_AT_FIRST);
  const made = element("table", { "aria-label": title }, element("thead", {}, element("tr", {}, head)), body);
  return element("div", {}, titled ? element("h3", {}, title) : [], element("div", { class: "scrolls" }, made), more);
}

/** Where a key takes a choice among `count` things in `columns`; undefined for a key that does not move it. */
function moved(key, index, count, columns, page) {
  const sideways = columns > 1 ? { ArrowLeft: -1, ArrowRight: 1 } : {};
  const steps = { ArrowUp: -columns, ArrowDown: columns, PageUp: -page, PageDown: page, Home: -count, End: count };
  const step = { ...steps, ...sideways }[key];
  return step === undefined || !count ? undefined : Math.max(0, Math.min(count - 1, index + step));
}

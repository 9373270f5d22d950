"use strict";
// Builds DOM nodes. No script of the page parses HTML: every string becomes a text node.
const MAX_ROW_COUNT = 200;
const getElement = (id) => document.getElementById(id);

function populateNode(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat(2)) if (child) node.append(child);
  return node;
}
const html = (tag, attributes = {}, ...children) => populateNode(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  populateNode(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Renders the first `limit` items, and a button that renders the next page.
function renderPaginated(items, limit, renderItem, wrap = (button) => button) {
  const visible = items.slice(0, limit).map(renderItem);
  if (items.length <= limit) return visible;
  const button = html("button", { class: "chip" }, `${items.length - limit} more`);
  const buttonContainer = wrap(button);
  button.onclick = () =>
    buttonContainer.replaceWith(...renderPaginated(items.slice(limit), MAX_ROW_COUNT, renderItem, wrap));
  return [...visible, buttonContainer];
}

// Allows a line break at the punctuation in `name`, so that the browser need not break a word.
const renderName = (name) =>
  html(
    "span",
    { class: "name" },
    name.split(/(?<=[_/])|(?=[[@])/).map((part, index) => [index > 0 && html("wbr"), part]),
  );

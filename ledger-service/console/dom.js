// Builds elements. A string only ever becomes a text node or an attribute's value, never markup.

/** `el("a.button", { href, onclick }, "Text", child)`. The attributes may be left out. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length > 0) element.className = classes.join(" ");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (isShown(value)) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

/** Replaces an element's children. Lists are flattened, and `false`, `null` and `undefined` left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(isShown));
  return element;
}

/** Like `fill`, for content that may change under the keyboard: the same link or box keeps the focus. */
export function refill(element, ...children) {
  const focused = element.contains(document.activeElement) ? document.activeElement : null;
  fill(element, children);
  const href = focused?.getAttribute("href");
  const twin = [...element.querySelectorAll("a")].find(
    (link) => link.getAttribute("href") === href,
  );
  (focused?.isConnected ? focused : twin)?.focus({ preventScroll: true });
}

export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return fill(element, children);
}

function isShown(value) {
  return value !== false && value !== null && value !== undefined;
}

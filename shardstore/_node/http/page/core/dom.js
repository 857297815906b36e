// Builds elements, and patches the document to match them. Text only ever becomes text nodes.

const SVG = "http://www.w3.org/2000/svg";

/** `html("td.number", {title}, ...children)`. The properties may be left out. */
export const html = (name, ...rest) => build((tag) => document.createElement(tag), name, rest);
export const svg = (name, ...rest) => build((tag) => document.createElementNS(SVG, tag), name, rest);

function build(create, name, rest) {
  const [tag, ...classes] = name.split(".");
  const element = create(tag);
  const properties = rest[0]?.constructor === Object ? rest.shift() : {};
  element.listeners = {};
  for (const [key, value] of Object.entries(properties)) {
    if (value === undefined || value === null || value === false) continue;
    if (key.startsWith("on")) element[key] = element.listeners[key] = value;
    else if (key === "class") classes.push(value);
    else if (key === "style")
      element.style.cssText = value; // the policy forbids the attribute
    else element.setAttribute(key, value === true ? "" : value);
  }
  if (classes.length) element.setAttribute("class", classes.join(" "));
  element.append(...nodes(rest));
  return element;
}

// What is absent leaves a comment, so that its siblings keep their places in a patch.
function nodes(children) {
  return children.flat(Infinity).map((child) => {
    if (child instanceof Node) return child;
    return child === null || child === undefined || child === false ? new Comment() : new Text(child);
  });
}

/** Elements are kept where they can be, and with them focus, scrolling and selected text. */
export function patch(parent, children) {
  const wanted = nodes(children);
  const present = [...parent.childNodes];
  wanted.forEach((node, at) => {
    const old = present[at];
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName || old.dataset?.identity !== node.dataset?.identity)
      old.replaceWith(node);
    else if (old instanceof Element) patchElement(old, node);
    else if (old.data !== node.data) old.data = node.data;
  });
  for (const old of present.slice(wanted.length)) old.remove();
}

function patchElement(old, wanted) {
  for (const name of old.getAttributeNames()) if (!wanted.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of wanted.attributes) {
    if (old.getAttribute(name) === value) continue;
    if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  for (const name of Object.keys({ ...old.listeners, ...wanted.listeners })) old[name] = wanted[name];
  old.listeners = wanted.listeners;
  const { value } = wanted;
  patch(old, [...wanted.childNodes]);
  const isControlled = old.matches("select, input[value]") && old !== document.activeElement;
  if (isControlled && old.value !== value) old.value = value;
}

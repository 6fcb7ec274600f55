// Building elements and wording figures. Text is only ever set as text.

export const byId = (id) => document.getElementById(id);

/** An element such as h("button.primary", {onclick}, "Save"). Empty children are left out. */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "class") element.classList.add(value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

/** Fill an element unless it shows this already, and keep the focus on its like. */
export function refill(element, shown, make) {
  const mark = JSON.stringify(shown);
  if (element.shownMark === mark) return;
  const focused = element.contains(document.activeElement) && document.activeElement.dataset.focus;
  element.shownMark = mark;
  fill(element, make());
  if (focused) element.querySelector(`[data-focus="${CSS.escape(focused)}"]`)?.focus();
}

export const button = (text, onclick, attributes = {}) =>
  h("button", { type: "button", "data-focus": text, onclick, ...attributes }, text);

export const key = (name) => h("kbd", { "aria-hidden": "true" }, name);

/** A name that a line may break after each underscore. */
export const breakable = (name) => name.split(/(?<=_)/).map((part) => [part, h("wbr")]);

export const count = (n) => n.toLocaleString("en-US");

export const several = (n, noun, plural = `${noun}s`) => `${count(n)} ${n === 1 ? noun : plural}`;

export const percent = (share) => `${Math.round(100 * share)} %`;

export function when(time) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString([], { timeStyle: "short", ...(isToday ? {} : { dateStyle: "medium" }) });
}

export function labelText(label) {
  if (!label) return "no label";
  return [...label.present, ...label.unknown.map((name) => `${name}?`)].join(", ") || "No Finding";
}

export const hasKeyboard = () => matchMedia("(pointer: fine)").matches;

export const isPlain = (event) => !(event.ctrlKey || event.metaKey || event.altKey);

/** Whether a key writes a character. AltGr counts as Ctrl and Alt on Windows. */
export const isCharacter = (event) =>
  [...event.key].length === 1 && (isPlain(event) || event.getModifierState("AltGraph"));

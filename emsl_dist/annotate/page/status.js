// What the page tells the person: a quiet line at the foot, and a bar for what needs attention.

import { button, byId, fill, h } from "./dom.js";

let topic = null;

export function say(text) {
  byId("status").textContent = text;
}

/** Show a bar until it is closed, or until `calm` is called for its topic. */
export function warn(text, about = "problem", ...actions) {
  topic = about;
  byId("alert").className = about === "notice" ? "notice" : "problem";
  fill(byId("alert"), h("span", {}, text), actions, button("Close", () => calm(about)));
}

export function calm(about = "problem") {
  if (topic !== about) return;
  topic = null;
  fill(byId("alert"));
}

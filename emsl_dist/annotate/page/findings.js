// Marking a sample's findings as present, absent or unknown. What is typed counts as marked.

import { state } from "./api.js";
import { Combo } from "./combo.js";
import { breakable, fill, h, key, labelText, refill } from "./dom.js";
import { beginsLongerKey, keyed, named } from "./matching.js";
import { keysActAtOnce } from "./picker.js";

const [PRESENT, UNKNOWN] = ["present", "unknown"];
const isNoFinding = (text) => /^(0|no[ _]findings?)$/i.test(text.trim());

export class FindingsPicker {
  constructor(onSave, between) {
    Object.assign(this, { onSave, marks: new Map() });
    this.button = h("button.primary.accept", { type: "button", onclick: (event) => event.detail < 2 && this.enter() });
    this.description = h("p.description");
    this.board = h("div.findings", { role: "group", "aria-label": "Findings", onmousedown: (event) => event.preventDefault() });
    this.combo = new Combo({ noun: "finding", onChange: () => this.render(), onPick: (name) => this.keep(name) });
    this.input = this.combo.input;
    this.input.addEventListener("input", () => this.onInput());
    this.element = h("div.picker", {}, this.button, this.description, between, this.input, this.combo.list, this.board);
  }

  show(label) {
    const marked = (mark) => (label?.[mark] ?? []).map((name) => [name, mark]);
    this.marks = new Map([...marked(PRESENT), ...marked(UNKNOWN)]);
    this.combo.reset(this.input.value);
  }

  update() {
    this.combo.render();
  }

  enter(isExact = false) {
    const { combo } = this;
    if (isExact && combo.isTyping) this.keep(named(combo.text)?.name ?? combo.text.trim());
    if (this.isUndecided) combo.move(1);
    else this.onSave(asLabel(this.pending()));
  }

  get isUndecided() {
    return this.combo.isTyping && !this.combo.choice && !isNoFinding(this.combo.text);
  }

  /** The marks with what is typed. A key turns its finding on or off, and a name turns it on. */
  pending(name = this.combo.isTyping && this.combo.choice?.name) {
    if (isNoFinding(this.combo.text)) return new Map();
    const marks = new Map(this.marks);
    const mark = this.input.value.trim().endsWith("?") ? UNKNOWN : PRESENT;
    if (name && keyed(this.combo.text)?.name === name && marks.get(name) === mark) marks.delete(name);
    else if (name) marks.set(name, mark);
    return marks;
  }

  /** Take what is typed into the marks, and empty the box for the next finding. */
  keep(name) {
    this.marks = this.pending(name);
    this.combo.reset();
  }

  onInput() {
    const typed = this.input.value;
    const isKey = (text) => text === "0" || keyed(text.replace(/\?$/, ""));
    const [before, last] = [typed.slice(0, -1), typed.at(-1)];
    const startsNextKey = /\d/.test(last) && isKey(before) && !keyed(typed) && !beginsLongerKey(typed);
    if (last === "," || (last === " " && isKey(before)) || startsNextKey) {
      this.combo.reset(before);
      if (this.isUndecided) return this.combo.move(1);
      this.keep();
      if (startsNextKey) this.combo.reset(last);
    }
    const text = this.input.value;
    if (keysActAtOnce() && isKey(text) && !beginsLongerKey(text)) this.keep();
  }

  toggle(name, mark) {
    if (!this.isUndecided) this.keep();
    if (!name) this.marks.clear();
    else if (this.marks.get(name) === mark) this.marks.delete(name);
    else this.marks.set(name, mark);
    this.render();
  }

  render() {
    const marks = this.pending();
    const { choice, options, text } = this.combo;
    const asks = () => (options[0].isNew ? `No finding has the key ${text}` : `Do you mean ${options[0].name}?`);
    this.combo.list.hidden ||= Boolean(keyed(text)) || isNoFinding(text);
    this.button.classList.toggle("undecided", this.isUndecided);
    fill(this.button, h("span", {}, this.isUndecided ? asks() : labelText(asLabel(marks))), key("Enter"));
    fill(this.description, this.isUndecided
      ? `Shift+Enter takes exactly “${text.trim()}”, as a new finding.`
      : (choice ?? named([...marks.keys()].at(-1) ?? ""))?.description);
    const added = [...marks.keys()].filter((name) => !named(name)).map((name) => ({ name }));
    const findings = [...state.classes, ...added].map(({ name, key, description }) => ({ name, key, description }));
    refill(this.board, [findings, [...marks]], () => [
      h("div.finding", {}, this.mark(null, PRESENT, !marks.size, {}, key("0"), h("span.name", {}, "No Finding"))),
      findings.map((finding) => h("div.finding", { title: finding.description || null },
        this.mark(finding.name, PRESENT, marks.get(finding.name) === PRESENT, {}, key(finding.key ?? "new"), h("span.name", {}, breakable(finding.name))),
        this.mark(finding.name, UNKNOWN, marks.get(finding.name) === UNKNOWN, { "aria-label": `${finding.name}: unknown` }, "?"),
      )),
    ]);
  }

  mark(name, mark, isOn, attributes, ...children) {
    const onclick = () => this.toggle(name, mark);
    return h(`button.${mark}`, { type: "button", "aria-pressed": `${isOn}`, "data-focus": `${mark} ${name}`, onclick, ...attributes }, children);
  }
}

function asLabel(marks) {
  const withMark = (mark) => [...marks.keys()].filter((name) => marks.get(name) === mark);
  return { present: withMark(PRESENT), unknown: withMark(UNKNOWN) };
}

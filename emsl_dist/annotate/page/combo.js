// A box to type in, with the list of the classes that fit. Typing never saves anything by itself.

import { state } from "./api.js";
import { breakable, fill, h, isPlain, key, percent } from "./dom.js";
import { matches, named } from "./matching.js";

const MOST_LISTED = 200;
const FEW_CLASSES = 12; // up to which the list keeps one order
let nMade = 0;

export class Combo {
  /** `onChange` follows every change of the text or the choice, and `onPick` a click on a class. */
  constructor({ noun, onChange, onPick, listsAll }) {
    Object.assign(this, { noun, onChange, listsAll, likeliest: [], preset: null, chosen: null });
    const id = (this.id = `classes-${++nMade}`);
    this.input = h("input.typed", {
      role: "combobox", "aria-controls": id, "aria-autocomplete": "list", "aria-label": `The ${noun}`,
      placeholder: `Type a key or a ${noun}`, autocomplete: "off", autocapitalize: "off", spellcheck: "false",
      oninput: () => this.reset(this.input.value),
      onkeydown: (event) => this.onKey(event),
    });
    this.list = h("ul.options", {
      id, role: "listbox", "aria-label": "Choices", tabindex: "-1",
      onmousedown: (event) => event.preventDefault(), // the box keeps the focus
      onclick: (event) => {
        const at = event.target.closest("li")?.dataset.at;
        if (at && event.detail < 2) onPick(this.options[at].name);
      },
    });
  }

  /** The text, without the mark of an unknown finding. */
  get text() {
    return state.multilabel ? this.input.value.replace(/\?\s*$/, "") : this.input.value;
  }

  get isTyping() {
    return this.text.trim() !== "";
  }

  /** The highlighted option: a class, or `{name, isNew}`. */
  get choice() {
    return this.options.find(({ name }) => name === this.chosen);
  }

  reset(text = "") {
    if (this.input.value !== text) this.input.value = text;
    this.isMoved = false;
    this.list.scrollTop = 0;
    this.render();
  }

  move(by) {
    const at = this.options.indexOf(this.choice);
    const next = this.options.at(at < 0 ? Math.min(by, 0) : (at + by) % this.options.length);
    this.chosen = next?.name;
    this.isMoved = true;
    this.render();
    this.list.querySelector("[aria-selected=true]")?.scrollIntoView({ block: "nearest" });
  }

  onKey(event) {
    if (!isPlain(event) || event.isComposing) return;
    if (event.key === "ArrowDown" || event.key === "ArrowUp") this.move(event.key === "ArrowDown" ? 1 : -1);
    else if (event.key === "Escape" && this.input.value) this.reset();
    else return;
    event.preventDefault();
  }

  render() {
    const likeliest = this.likeliest.map(([name]) => name);
    const [options, usual] = this.isTyping ? this.fitting(likeliest) : [this.all(likeliest), this.preset];
    this.options = options.slice(0, MOST_LISTED);
    if (!this.isMoved) this.chosen = usual;
    const scores = new Map(this.likeliest);
    fill(this.list, this.options.map((option, at) => h("li",
      { id: `${this.id}-${at}`, role: "option", "data-at": at, "aria-selected": `${option.name === this.chosen}`, title: option.description || null },
      key(option.isNew ? "⇧ Enter" : (option.key ?? "")),
      h("span.name", {}, option.isNew ? `New ${this.noun} “${option.name}”` : breakable(option.name)),
      scores.get(option.name) >= 0.005 && h("span.score", {}, percent(scores.get(option.name))),
    )));
    const at = this.options.indexOf(this.choice);
    this.list.hidden = !this.options.length;
    this.input.setAttribute("aria-expanded", this.options.length > 0);
    if (at < 0) this.input.removeAttribute("aria-activedescendant");
    else this.input.setAttribute("aria-activedescendant", `${this.id}-${at}`);
    this.onChange();
  }

  all(likeliest) {
    if (!this.listsAll) return [];
    const isUnlisted = this.preset && !named(this.preset); // as where its only answer was undone
    const classes = [...(isUnlisted ? [{ name: this.preset, isNew: true }] : []), ...state.classes];
    if (classes.length <= FEW_CLASSES) return classes;
    const first = [...new Set([this.preset, ...likeliest])];
    const place = ({ name }) => first.indexOf(name) + 1 || first.length + 1;
    return classes.sort((a, b) => place(a) - place(b) || a.name.localeCompare(b.name, "en", { numeric: true }));
  }

  /** The options for the text, and the one that it surely means. A mere likeness is never that. */
  fitting(likeliest) {
    const name = this.text.trim().replace(/\s+/g, " ");
    const { sure, similar } = matches(this.text, likeliest);
    const made = named(name) ? [] : [{ name, isNew: true }];
    const mayBeKey = /^\d+$/.test(name) && state.classes.some((entry) => !/^\d+$/.test(entry.name));
    const options = [...(sure ? [sure] : []), ...similar.slice(0, 8), ...made];
    return [options, sure?.name ?? (similar.length || mayBeKey ? null : name)];
  }
}

// Choosing a sample's one class. The blue button always says what Enter will do.

import { state } from "./api.js";
import { Combo } from "./combo.js";
import { breakable, fill, h, key } from "./dom.js";
import { beginsLongerKey, keyed, named } from "./matching.js";

export const keysActAtOnce = () => localStorage["emsl.atOnce"] === "true";

export class ClassPicker {
  /** `onSave` gets the label. `between` lies under the blue button. */
  constructor(onSave, between) {
    this.onSave = onSave;
    this.button = h("button.primary.accept", { type: "button", onclick: (event) => event.detail < 2 && this.enter() });
    this.description = h("p.description");
    this.combo = new Combo({ noun: "class", listsAll: true, onChange: () => this.render(), onPick: (name) => this.save(name) });
    this.input = this.combo.input;
    this.input.addEventListener("input", () => this.actAtOnce());
    this.element = h("div.picker", {}, this.button, this.description, between, this.input, this.combo.list);
  }

  /** Offer a label. What is being typed stays. */
  show(label, likeliest = []) {
    Object.assign(this.combo, { preset: label?.present[0] ?? null, likeliest });
    this.combo.reset(this.input.value);
  }

  update() {
    this.combo.render();
  }

  enter(isExact = false) {
    const { combo } = this;
    if (isExact && combo.isTyping) this.save(named(combo.text)?.name ?? combo.text.trim());
    else if (combo.choice) this.save(combo.choice.name);
    else if (combo.isTyping) combo.move(1);
    else this.input.focus();
  }

  save(name) {
    this.onSave({ present: [name], unknown: [] });
  }

  actAtOnce() {
    const text = this.input.value;
    if (keysActAtOnce() && keyed(text) && !beginsLongerKey(text)) {
      const { name } = named(text) ?? keyed(text);
      this.combo.reset();
      this.save(name);
    }
  }

  render() {
    const { choice, isTyping, text, options } = this.combo;
    let says = state.classes.length ? "Choose a class" : "Type the first class";
    let about = choice?.description;
    if (choice) says = choice.isNew ? `New class “${choice.name}”` : choice.name;
    else if (isTyping) says = options[0].isNew ? `No class has the key ${text}` : `Do you mean ${options[0].name}?`;
    if (isTyping && !choice?.isNew && !named(text) && !keyed(text)) {
      about = `Shift+Enter takes exactly “${text.trim()}”, as a new class.`;
    }
    this.button.classList.toggle("undecided", !choice);
    fill(this.button, h("span", {}, breakable(says)), key("Enter"));
    fill(this.description, about);
  }
}

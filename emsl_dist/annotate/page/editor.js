// One sample beside its picker. It takes no answer until the sample has been on the screen a moment.

import { address, state } from "./api.js";
import { breakable, fill, h, hasKeyboard, isCharacter, isPlain, labelText } from "./dom.js";
import { FindingsPicker } from "./findings.js";
import { ClassPicker } from "./picker.js";
import { Viewer } from "./viewer.js";

// Longer than the two presses of a double click lie apart, and shorter than anyone needs to read.
const LOOK_MS = 250;
const LONG_TEXT = 240;

/** A sample in small: its thumbnail or its text. */
export const glimpse = (sample) => sample.image
  ? h("img", { src: address(`thumbnail/${sample.row}`), alt: sample.id, draggable: "false" })
  : h("span.words", {}, sample.text || sample.id);

export class Editor {
  /** `onSave` gets the label, and gives a promise of whether it was taken. */
  constructor(onSave) {
    Object.assign(this, { onSave, viewer: new Viewer(), isReady: false, multilabel: state.multilabel });
    this.heading = h("div.heading");
    this.stage = h("div.stage", { tabindex: "0", role: "group", "aria-label": "The sample" });
    this.context = h("dl.context", { tabindex: "0", "aria-label": "Its other columns" });
    this.neighbours = h("section.neighbours", { "aria-label": "Nearest labelled samples" });
    this.votes = h("div.votes");
    this.actions = h("div.actions");
    this.picker = this.makePicker();
    this.element = h("div.editor", {},
      h("div.sample", {}, this.heading, this.stage, this.context),
      h("div.side", {}, this.votes, this.picker.element),
      this.neighbours);
  }

  makePicker() {
    const Picker = this.multilabel ? FindingsPicker : ClassPicker;
    return new Picker((label) => this.submit(() => this.onSave(label)), this.actions);
  }

  /** Show a sample, with `label` on the blue button and `heading` above it. */
  async show(sample, label, heading = []) {
    this.setReady(false);
    this.sample = sample;
    this.element.dataset.row = sample.row ?? "";
    this.element.classList.toggle("pictured", Boolean(sample.image));
    const title = sample.id != null && h("span.id", {}, sample.id);
    fill(this.heading, title, heading, sample.image && this.viewer.tools);
    fill(this.context, sample.columns?.map(([name, cell]) => h("div", {}, h("dt", {}, name), h("dd", {}, cell))));
    const suggested = sample.suggestion ? [{ person: "Suggested", label: sample.suggestion }] : [];
    fill(this.votes, [...(sample.votes ?? []), ...suggested].map((vote) => h("button.vote",
      { type: "button", title: "Take this answer", onclick: () => this.offer(vote.label) },
      h("span.who", {}, vote.person ?? "Given"), h("strong", {}, breakable(labelText(vote.label))))));
    fill(this.neighbours, sample.neighbours?.length && [
      h("h2", {}, "Nearest labelled samples"),
      h("ul", {}, sample.neighbours.map((near) => h("li", {}, glimpse(near), h("strong", {}, labelText(near.votes.at(-1).label))))),
    ]);
    this.picker.show(label, sample.likeliest);
    const text = sample.text || `Sample ${sample.id}`;
    fill(this.stage, sample.image ? this.viewer.frame : h(text.length > LONG_TEXT ? "p.text.long" : "p.text", { dir: "auto" }, text));
    for (const scrolled of [this.stage, this.element.closest("main, dialog")]) scrolled?.scrollTo(0, 0);
    this.focus();
    this.isUnseen = false;
    if (sample.image) await this.viewer.show(sample.row).catch(() => this.showFailure(sample));
    clearTimeout(this.timer);
    if (sample === this.sample) this.timer = setTimeout(() => this.setReady(true), LOOK_MS);
  }

  offer(label) {
    this.picker.show(label, this.sample.likeliest);
    this.focus();
  }

  showFailure(sample) {
    if (sample !== this.sample) return;
    this.isUnseen = true;
    fill(this.stage, h("p.text.long", {}, `The picture of ${sample.id} cannot be shown, so it takes no answer. It may be missing or changed.`));
  }

  setReady(isReady) {
    clearTimeout(this.timer);
    this.isReady = isReady;
    this.element.setAttribute("aria-busy", !isReady);
  }

  /** Run an answer or a skip, at most one for each sample. Letters typed meanwhile are kept. */
  async submit(act, isSkip = false) {
    if (!this.isReady || (this.isUnseen && !isSkip)) return;
    const { sample, picker } = this;
    const typed = picker.input.value;
    this.setReady(false);
    picker.input.value = "";
    if (await act() || sample !== this.sample) return;
    picker.input.value ||= typed;
    picker.update();
    this.setReady(true);
  }

  update() {
    if (this.multilabel !== state.multilabel) location.reload(); // an import has changed the kind of job
    const mark = JSON.stringify(state.classes.map(({ name, key, description }) => [name, key, description]));
    if (mark !== this.classesMark && this.sample) this.picker.update();
    this.classesMark = mark;
  }

  focus() {
    if (hasKeyboard()) this.picker.input.focus({ preventScroll: true });
  }

  /** Returns whether the key was dealt with. Any other character goes into the box. */
  onKey(event) {
    const { input } = this.picker;
    const isOnControl = event.target !== input && event.target.closest("button, a, input, select");
    if (event.key === "Enter" && isPlain(event) && !event.isComposing && !isOnControl) {
      if (!event.repeat) this.picker.enter(event.shiftKey);
      return true;
    }
    if (this.sample?.image && !input.value && !event.metaKey && (isCharacter(event) || event.altKey) && this.viewer.onKey(event)) return true;
    if (isCharacter(event) && !(isOnControl && (event.key === " " || event.target.matches("input, select")))) input.focus();
    return false;
  }
}

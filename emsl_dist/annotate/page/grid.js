// The screen of grids: samples that the model gives one class, or that lie in one new group.

import { call, latestOnly, state } from "./api.js";
import { Board } from "./board.js";
import { button, count, h, refill, several } from "./dom.js";
import { named } from "./matching.js";

const SIZES = [0, 12, 24, 48]; // with 0, the server chooses by how many guesses are wrong

export class GridScreen {
  title = "Grid";

  constructor() {
    Object.assign(this, { names: [], latest: latestOnly(), choice: {} });
    this.board = new Board(() => this.open(this.stay.checked ? this.choice : {}));
    this.setSize(Number(localStorage["emsl.tiles"] ?? 0));
    this.select = h("select.subject", { "aria-label": "What the grid shows", onchange: () => this.open(JSON.parse(this.select.value)) });
    this.stay = h("input", { type: "checkbox" });
    const onchange = (event) => {
      this.setSize((localStorage["emsl.tiles"] = Number(event.target.value)));
      this.open(this.choice);
    };
    const size = h("select", { "aria-label": "Samples on a screen", onchange },
      SIZES.map((n) => h("option", { value: n, selected: n === this.size }, n ? `Up to ${n}` : "Suitable size")));
    const following = () => this.open({ name: this.names[(this.names.indexOf(this.choice.name) + 1) % this.names.length] });
    this.line = h("p.line");
    const bar = h("div.bar", {}, this.select, button("Next class", following), h("label.check", {}, this.stay, "Stay on it"), size);
    this.element = h("section.grid", {}, bar, this.line, this.board.element);
  }

  setSize(size) {
    this.size = size;
    this.board.keepsRoom = !size;
    this.board.most = size || SIZES.at(-1);
  }

  /** Open the class `name`, a `group`, or the `samples` of an undone step; or else the next class. */
  async open({ samples, ...choice } = {}) {
    if (samples) return this.showUndone(samples);
    this.board.setReady(false);
    const reply = await this.latest(call("grid", { ...choice, n: this.board.capacity, adapts: !this.size }));
    if (!reply) return;
    const { name, fit } = reply;
    Object.assign(this, { choice: fit ? { name } : choice, names: reply.names ?? this.names });
    this.update();
    if (!fit) {
      this.line.textContent = "These are far from every label. Untick those that do not belong, and give the rest a class.";
      return this.board.show(reply.tiles.map((sample) => ({ sample, label: null, isTicked: true })), { how: "grid", empty: "This group is done." });
    }
    const isNone = state.multilabel && name === "No Finding";
    const proposal = { present: isNone ? [] : [name], unknown: [], only: state.multilabel && !isNone };
    const isGuessed = ({ guess }) => !state.multilabel || (isNone ? !guess?.present.length : Boolean(guess?.present.includes(name)));
    const source = `Guesses of the fit on ${several(fit.n_labels, "label")}${fit.n_since ? `, ${several(fit.n_since, "change")} ago` : ""}.`;
    const task = proposal.only ? "Tick those that have this finding." : "Correct or untick the wrong ones.";
    this.line.textContent = name ? `${named(name)?.description ?? ""} ${task} The least sure come last. ${source}` : "";
    const empty = state.has_guesses ? "No sample is left for this grid." : "A grid needs guesses. Label a few samples of two classes first.";
    const tiles = reply.tiles.map((sample) => ({ sample, label: proposal, isTicked: isGuessed(sample) }));
    return this.board.show(tiles, { how: "grid", proposal, empty });
  }

  showUndone(samples) {
    this.latest(null);
    this.line.textContent = "Undone. Change it, or confirm it again.";
    const tiles = samples.map((sample) => ({ sample, label: sample.draft, isTicked: !sample.is_skip, isChanged: true }));
    return this.board.show(tiles, { how: samples[0].how });
  }

  update() {
    const option = (choice, text) => {
      const value = JSON.stringify(choice);
      return h("option", { value, selected: value === JSON.stringify(this.choice) }, text);
    };
    const names = [...new Set([...this.names, this.choice.name].filter(Boolean))].sort();
    refill(this.select, [names, state.groups, this.choice], () => [
      names.map((name) => option({ name }, name)),
      state.groups.map((size, group) => option({ group }, `New group ${group + 1}, of ${count(size)}`)),
    ]);
  }

  tick() {
    if (!this.board.tiles.length && !this.names.length && state.has_guesses) this.open();
  }

  onKey(event) {
    return this.board.onKey(event);
  }
}

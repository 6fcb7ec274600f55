// The screen that finds samples by their words, by meaning, or as being like another.

import { call, latestOnly, state } from "./api.js";
import { Board } from "./board.js";
import { button, count, h, hasKeyboard, several } from "./dom.js";

export class SearchScreen {
  title = "Search";

  constructor() {
    Object.assign(this, { latest: latestOnly(), request: null, start: 0 });
    this.board = new Board(() => this.load(this.start));
    this.input = h("input", { type: "search", "aria-label": "What to look for", placeholder: "Words, an id or a description" });
    this.by = h("select", { "aria-label": "How to search", onchange: () => this.search() },
      h("option", { value: "words" }, "By words"), state.reads_text && h("option", { value: "meaning" }, "By meaning"));
    this.unlabelled = h("input", { type: "checkbox", onchange: () => this.load(0) });
    const onsubmit = (event) => {
      event.preventDefault();
      this.search();
    };
    this.previous = button("Previous", () => this.load(Math.max(this.start - this.board.capacity, 0)), { disabled: true });
    this.next = button("Next", () => this.load(this.start + this.board.tiles.length), { disabled: true });
    this.like = button("Like this one", () => this.open({ by: "like", row: this.board.tiles[this.board.at].sample.row }), { disabled: true });
    this.line = h("p.line");
    const form = h("form.bar", { role: "search", onsubmit }, this.input, this.by, h("button", {}, "Search"),
      h("label.check", {}, this.unlabelled, "Unlabelled only"), this.like, this.previous, this.next);
    this.element = h("section.search", {}, form, this.line, this.board.element);
  }

  open(request = {}) {
    if (request.by) this.request = request;
    else if (hasKeyboard()) this.input.focus();
    return this.load(request.by ? 0 : this.start);
  }

  search() {
    const query = this.input.value.trim();
    this.request = query ? { by: this.by.value, query } : null;
    return this.load(0).then(() => this.board.focus());
  }

  async load(start) {
    if (!this.request) return this.board.show([], { empty: "Search the samples, tick those that you want, and label them together." });
    this.line.textContent = this.request.by === "meaning" ? "Searching… The first search by meaning loads the model." : "Searching…";
    this.board.setReady(false);
    const fields = { ...this.request, start, n: this.board.capacity, unlabelled: this.unlabelled.checked };
    const reply = await this.latest(call("search", fields)).catch((error) => ({ tiles: [], problem: error.message }));
    if (!reply) return;
    const { tiles, n_found } = reply;
    this.start = start;
    this.previous.disabled = !start;
    this.next.disabled = !reply.more;
    this.like.disabled = !tiles.length;
    const range = `${count(start + 1)} to ${count(start + tiles.length)}`;
    const found = n_found == null ? `The nearest unlabelled samples, ${range}.` : `${range} of ${several(n_found, "sample")}.`;
    this.line.textContent = tiles.length ? `${found} Under each is the label that it has, or else the guess.` : "";
    const tile = (sample) => ({ sample, label: sample.votes.at(-1)?.label ?? sample.guess, isTicked: false });
    return this.board.show(tiles.map(tile), { how: "searched", empty: reply.problem ?? "Nothing was found." });
  }

  onKey(event) {
    return this.board.onKey(event);
  }
}

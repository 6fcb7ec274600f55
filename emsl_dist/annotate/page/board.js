// A screen of tiles that are saved together. It holds only as many as fit, so none is saved unseen.

import { call, change, item, state } from "./api.js";
import { edit } from "./dialog.js";
import { glimpse } from "./editor.js";
import { button, count, fill, h, hasKeyboard, isCharacter, isPlain, key, labelText, several } from "./dom.js";

const LOOK_MS = 400;
const GAP = 6;
const CAPTION = 26;
const FEWEST_PLACES = 12; // so that two tiles do not fill the window
const LEAST_PICTURE = 76;
const [TEXT_WIDTH, TEXT_HEIGHT] = [250, 92];

/** A tile is `{sample, label, isTicked}`. With a `proposal`, an unticked tile is noted as not that. */
export class Board {
  constructor(onSaved) {
    Object.assign(this, { onSaved, tiles: [], at: 0, most: 48, isReady: false });
    this.area = h("div.tiles", { role: "group", "aria-label": "Samples" });
    this.preview = h("p.preview");
    this.button = h("button.primary.accept", { type: "button", onclick: (event) => event.detail < 2 && this.save() });
    this.all = button("Tick all", () => this.tick(0, !this.ticked().length || this.ticked().length < this.shown().length));
    this.relabel = button("Label the ticked…", () => this.labelTicked());
    this.element = h("div.board", {}, this.area, h("div.board-foot", {}, this.preview, this.all, this.relabel, this.button));
    new ResizeObserver(() => this.layOut()).observe(this.area);
  }

  /** The columns and rows for `most` tiles, as large as can be. With `keepsRoom`, a tile also shows other classes. */
  shape(most = this.most) {
    const { clientWidth: width, clientHeight: height } = this.area;
    const fitting = (length, side) => Math.max(1, Math.floor((length + GAP) / (side + GAP)));
    if (!state.has_pictures) {
      const columns = Math.min(fitting(width, TEXT_WIDTH), most > FEWEST_PLACES ? Infinity : 4);
      return [columns, Math.min(fitting(height, TEXT_HEIGHT + (this.keepsRoom && columns > 1 ? CAPTION : 0)), Math.ceil(most / columns))];
    }
    let side = Math.min(width, 420);
    while (side > LEAST_PICTURE && fitting(width, side) * fitting(height, side + CAPTION) < most) side--;
    const columns = fitting(width, side);
    return [columns, Math.min(fitting(height, side + CAPTION), Math.ceil(most / columns))];
  }

  get capacity() {
    const [columns, rows] = this.shape();
    return Math.min(columns * rows, this.most);
  }

  async show(tiles, { how, proposal = null, empty = "" }) {
    Object.assign(this, { tiles, how, proposal, at: 0 });
    this.setReady(false);
    for (const [at, tile] of tiles.entries()) this.makeTile(tile, at);
    const hadFocus = this.element.contains(document.activeElement) || document.activeElement === document.body;
    fill(this.area, tiles.length ? tiles.map((tile) => tile.element) : h("p.nothing", {}, empty));
    this.layOut();
    if (hadFocus) this.focus();
    await Promise.all(tiles.map((tile) => tile.element.querySelector("img")?.decode().catch(() => (tile.isUnseen = true))));
    if (tiles !== this.tiles) return;
    this.render();
    this.element.dataset.shown = tiles.length;
    this.timer = setTimeout(() => this.setReady(true), LOOK_MS);
  }

  setReady(isReady) {
    clearTimeout(this.timer);
    this.isReady = isReady;
    this.element.setAttribute("aria-busy", !isReady);
    if (!isReady) delete this.element.dataset.shown;
  }

  makeTile(tile, at) {
    const onclick = (event) => {
      this.at = at;
      this.tick(at, !tile.isTicked, event.shiftKey ? Infinity : 1);
    };
    const onfocus = () => {
      this.at = at;
      this.render();
    };
    tile.wasTicked ??= tile.isTicked;
    tile.box = h("button.tick", { type: "button", role: "checkbox", title: tile.sample.text || tile.sample.id, onclick, onfocus }, glimpse(tile.sample));
    tile.caption = h("button.caption", { type: "button", tabindex: "-1", title: "Open, and give another label", onclick: () => this.open(tile) });
    tile.first ??= tile.label;
    const others = state.multilabel ? [] : tile.sample.likeliest.map(([name]) => name).filter((name) => name !== tile.first?.present[0]);
    tile.others = others.slice(0, 4).map((name) => h("button", { type: "button", tabindex: "-1", title: name, onclick: () => this.correct(tile, name) }, name));
    tile.element = h("div.tile", { "data-row": tile.sample.row }, tile.box, tile.caption, tile.others.length && h("div.others", {}, tile.others));
  }

  /** Give a tile one of its other likely classes, or take that back. */
  correct(tile, name) {
    const isChanged = Boolean(name) && name !== tile.label?.present[0];
    Object.assign(tile, { label: isChanged ? { present: [name], unknown: [] } : tile.first, isChanged, isTicked: true });
    this.at = this.tiles.indexOf(tile);
    this.render();
    this.focus();
  }

  correctToNext(tile) {
    const names = tile.others.map((other) => other.title);
    this.correct(tile, names[names.indexOf(tile.label?.present[0]) + 1]);
  }

  layOut() {
    if (!this.area.clientWidth) return;
    const [columns, rows] = this.shape(Math.max(this.tiles.length, FEWEST_PLACES));
    this.columns = columns;
    this.area.style.gridTemplate = `repeat(${rows}, minmax(0, 1fr)) / repeat(${columns}, minmax(0, 1fr))`;
    const [width, height] = [this.area.clientWidth / columns, this.area.clientHeight / rows];
    const [forFour, forTwo] = state.has_pictures ? [width > 200, width > 140] : [height > 150, height > 112];
    this.area.dataset.others = forFour ? 4 : forTwo ? 2 : 0;
    for (const [at, tile] of this.tiles.entries()) tile.element.hidden = at >= columns * rows;
    this.render();
  }

  shown() {
    return this.tiles.filter((tile) => !tile.element.hidden && !tile.isUnseen);
  }

  ticked() {
    return this.shown().filter((tile) => tile.isTicked);
  }

  tick(from, isTicked, n = Infinity) {
    for (const tile of this.tiles.slice(from, from + n)) tile.isTicked = isTicked;
    this.render();
  }

  render() {
    for (const [at, tile] of this.tiles.entries()) {
      const isTicked = tile.isTicked && !tile.isUnseen;
      const isStanding = tile.sample.votes.length && !tile.isChanged && !this.proposal;
      const caption = tile.isUnseen ? "cannot be shown" : `${isStanding ? "has " : ""}${labelText(tile.label)}`;
      tile.box.setAttribute("aria-checked", isTicked);
      tile.box.tabIndex = at === this.at ? 0 : -1;
      tile.element.classList.toggle("ticked", isTicked);
      tile.element.classList.toggle("refused", tile.wasTicked && !isTicked);
      tile.element.classList.toggle("changed", Boolean(tile.isChanged));
      for (const other of tile.others) other.setAttribute("aria-pressed", other.title === tile.label?.present[0]);
      if (tile.caption.textContent !== caption) tile.caption.textContent = caption;
    }
    const [n, sample] = [this.ticked().length, this.tiles[this.at]?.sample];
    this.preview.textContent = sample ? [sample.id, sample.text].filter(Boolean).join(": ") : "";
    this.all.textContent = n && n === this.shown().length ? "Untick all" : "Tick all";
    this.all.disabled = !this.tiles.length;
    this.relabel.disabled = !n;
    this.button.disabled = !n && !(this.proposal && this.tiles.length);
    const says = this.ticked().some((tile) => !tile.label) ? `Label ${count(n)}…` : `Confirm ${count(n)} of ${count(this.shown().length)}`;
    fill(this.button, h("span", {}, says), key("Enter"));
  }

  focus() {
    if (hasKeyboard()) this.tiles[this.at]?.box.focus();
  }

  async open(tile, typed = "") {
    const save = (label) => Object.assign(tile, { label, isTicked: true, isChanged: true });
    this.at = this.tiles.indexOf(tile);
    await edit(tile.sample, { label: tile.label, typed, save });
    this.render();
    this.focus();
  }

  async labelTicked() {
    const tiles = this.ticked();
    const save = (label) => tiles.forEach((tile) => Object.assign(tile, { label, isChanged: true }));
    await edit({ text: `One label for the ${several(tiles.length, "ticked sample")}` }, { label: null, save });
    this.render();
    this.focus();
  }

  async save() {
    if (!this.isReady || this.button.disabled) return;
    if (this.ticked().some((tile) => !tile.label)) return this.labelTicked();
    const { proposal, tiles } = this;
    const said = (tile) => (tile.isTicked ? { label: tile.label } : { label: proposal, skip: true });
    const items = (proposal ? this.shown() : this.ticked()).map((tile) => item(tile.sample, said(tile)));
    this.setReady(false);
    const reply = await change("save", { how: this.how, items }, `Saved ${several(this.ticked().length, "answer")}.`);
    if (tiles !== this.tiles) return;
    if (reply) return this.onSaved();
    await this.dropChanged();
  }

  /** After a refusal: leave out the samples that someone else has answered meanwhile. */
  async dropChanged() {
    const now = await Promise.all(this.tiles.map(({ sample }) => call("sample", { row: sample.row }).catch(() => ({ sample }))));
    await this.show(this.tiles.filter((tile, at) => tile.sample.version === now[at].sample.version), this);
  }

  onKey(event) {
    const tile = this.tiles[this.at];
    const isOnTile = event.target === tile?.box || event.target === document.body;
    const by = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -this.columns, ArrowDown: this.columns }[event.key];
    const last = this.tiles.findLastIndex(({ element }) => !element.hidden);
    if (!tile || !isOnTile) return false;
    if (event.key === "a" && (event.ctrlKey || event.metaKey)) this.all.click();
    else if (event.key === "." && tile.others.length) this.correctToNext(tile);
    else if (isCharacter(event) && event.key !== " ") this.open(tile, event.key);
    else if (!isPlain(event)) return false;
    else if (event.key === "Enter") event.repeat || this.save();
    else if (event.key === " ") this.tick(this.at, !tile.isTicked, event.shiftKey ? Infinity : 1);
    else if (by) this.tiles[(this.at + by + (last + 1) * this.columns) % (last + 1)].box.focus();
    else if (event.key === "Home" || event.key === "End") this.tiles[event.key === "End" ? last : 0].box.focus();
    else return false;
    return true;
  }
}

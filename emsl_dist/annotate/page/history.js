// The screen of earlier answers and skips, any of which can be changed.

import { call, change, item, latestOnly, state } from "./api.js";
import { edit } from "./dialog.js";
import { glimpse } from "./editor.js";
import { button, h, labelText, refill, when } from "./dom.js";

const HOW = {
  given: "from a table", suggested: "suggested", random: "at random", doubted: "doubtful", novel: "new group",
  searched: "by search", grid: "in a grid", second: "second opinion", settled: "settled",
};

export class HistoryScreen {
  title = "History";

  constructor() {
    Object.assign(this, { latest: latestOnly(), items: [] });
    const oninput = () => {
      clearTimeout(this.timer);
      this.timer = setTimeout(() => this.open(), 150);
    };
    this.input = h("input", { type: "search", "aria-label": "Search the history", placeholder: "Words, an id, a class, a person or “skipped”", oninput });
    this.mine = h("input", { type: "checkbox", onchange: () => this.open() });
    this.list = h("ul.entries");
    this.more = button("Show earlier ones", () => this.load(this.items), { hidden: true });
    const bar = h("div.bar", {}, this.input, h("label.check", {}, this.mine, "Only mine"));
    this.element = h("section.history.page", {}, bar, this.list, this.more);
  }

  open() {
    return this.load([]);
  }

  async load(kept) {
    const fields = { query: this.input.value, mine: this.mine.checked, before: kept.at(-1)?.number };
    const reply = await this.latest(call("history", fields));
    if (!reply) return;
    this.items = [...kept, ...reply.items];
    this.more.hidden = !reply.more;
    refill(this.list, this.items, () => (this.items.length ? this.items.map((entry) => this.row(entry)) : h("li.nothing", {}, "Nothing here yet.")));
  }

  row(entry) {
    const says = entry.is_skip ? (entry.how === "grid" ? "unticked" : "skipped") : labelText(entry.label);
    const about = [entry.sample.id, entry.person, HOW[entry.how] ?? entry.how, when(entry.time)].filter(Boolean).join(" · ");
    return h("li", {}, h("button.entry",
      { type: "button", "data-focus": entry.number, "data-row": entry.sample.row, "data-state": entry.state, onclick: () => this.change(entry) },
      glimpse(entry.sample),
      h("span.said", {}, h("strong", {}, says), entry.state && h("span.badge", {}, entry.state), h("span.about", {}, about))));
  }

  async change(entry) {
    const { sample } = await call("sample", { row: entry.sample.row });
    const own = sample.votes.find(({ person }) => person === (state.person || null));
    const save = async (label) => {
      const done = label ? `Saved ${labelText(label)} for ${sample.id}.` : `Removed the label of ${sample.id}.`;
      if (await change("save", { how: "edited", items: [item(sample, { label })] }, done)) await this.open();
    };
    await edit(sample, { label: (own ?? sample.votes.at(-1))?.label, mayRemove: sample.votes.length > 0, save });
    this.list.querySelector(`[data-focus="${entry.number}"]`)?.focus();
  }
}

// The screen of single questions, with its queues, and looking back at earlier answers.

import { call, change, item, latestOnly, state } from "./api.js";
import { Editor } from "./editor.js";
import { button, count, fill, h, isPlain, key, labelText, refill } from "./dom.js";
import { named } from "./matching.js";
import { auditLine, emptyQueue } from "./queues.js";
import { calm, warn } from "./status.js";

const QUEUES = { next: "Most useful", find: "Find", doubtful: "Doubtful", novel: "New groups", disputes: "Disagreements", audit: "Audit" };

export class LabelScreen {
  title = "Label";

  constructor(go) {
    Object.assign(this, { go, asking: { queue: "next" }, latest: latestOnly(), earlier: [], back: 0 });
    this.editor = new Editor((label) => this.save({ label }));
    this.queues = h("div.queues", { role: "group", "aria-label": "Queues" });
    this.line = h("p.line");
    this.empty = h("div.empty", { hidden: true });
    this.element = h("section.label", {}, this.queues, this.line, this.editor.element, this.empty);
  }

  /** Open with a `queue` and a class that is `wanted`, or with a `sample` whose step was undone. */
  open({ sample, ...asking } = {}) {
    if (asking.queue) this.asking = asking;
    if (this.asking.queue === "find") this.asking.wanted = (named(this.asking.wanted ?? "") ?? state.classes[0])?.name;
    this.question = null;
    this.back = 0;
    this.update();
    return sample ? this.showUndone(sample) : this.ask();
  }

  async ask() {
    this.editor.setReady(false);
    this.isAsking = true;
    try {
      this.take(await this.latest(call("question", this.asking)));
    } finally {
      this.isAsking = false;
    }
  }

  take(reply) {
    if (!reply) return;
    Object.assign(this, { reply, question: reply.question, back: 0 });
    this.editor.element.hidden = !reply.question;
    this.empty.hidden = Boolean(reply.question);
    if (reply.question) this.showQuestion();
    else delete this.editor.element.dataset.row;
    if (reply.question?.image && reply.upcoming != null) this.editor.viewer.fetchAhead(reply.upcoming);
    this.renderEmpty();
    if (reply.is_coming) setTimeout(() => this.isWaiting && this.ask(), 50);
  }

  get isWaiting() {
    return this.element.isConnected && !this.question && !this.back && !this.isAsking;
  }

  showQuestion() {
    const { question } = this;
    const isAudit = question.is_audited;
    const skip = () => this.editor.submit(() => this.save({ skip: true }), true);
    this.skip = skip;
    this.setActions(h("button", { type: "button", onclick: (event) => event.detail < 2 && skip(), title: isAudit && "It counts as a wrong prediction" },
      isAudit ? "None of these" : "Skip", key("⇧ →")));
    this.editor.show(question, question.draft ?? question.guess, [question.note && h("span.note", {}, question.note), this.likeButton(question)]);
  }

  showUndone(sample) {
    const isEdit = sample.votes.length && !["doubted", "settled", "second"].includes(sample.how);
    const votes = sample.how === "second" ? [] : sample.votes;
    const draft = sample.is_skip ? null : sample.draft;
    const question = { ...sample, votes, draft, how: isEdit ? "edited" : sample.how, note: "Undone. Change it, or save it again." };
    this.latest(null);
    this.take({ question });
  }

  likeButton({ row, is_audited }) {
    return !is_audited && button("More like this", () => this.go("search", { by: "like", row }), { class: "quiet" });
  }

  setActions(...others) {
    const back = h("button", { type: "button", onclick: () => this.look(1) }, key("←"), "Back");
    fill(this.editor.actions, back, others);
  }

  /** Look some samples further back, or forward up to the question. Nothing is saved by that. */
  async look(by) {
    if (!this.back && by > 0) this.earlier = (await call("earlier")).rows.filter((row) => row !== this.question?.row);
    const back = Math.max(0, Math.min(this.back + by, this.earlier.length));
    if (back === this.back) return;
    this.back = back;
    this.editor.setReady(false);
    if (!back) return this.latest(null).then(() => this.take(this.reply));
    const reply = await this.latest(call("sample", { row: this.earlier[back - 1] }));
    if (!reply) return;
    const { sample } = reply;
    const own = sample.votes.find(({ person }) => person === (state.person || null));
    const note = `Looking back ${count(back)}: ${sample.votes.length ? "change it or go on" : "it has no label"}.`;
    this.editor.element.hidden = false;
    this.empty.hidden = true;
    this.setActions(h("button", { type: "button", onclick: () => this.look(-1) }, "Forward", key("→")));
    this.editor.show({ ...sample, how: "edited" }, (own ?? sample.votes.at(-1))?.label, [h("span.note", {}, note), this.likeButton(sample)]);
  }

  /** Looking and keys wait for each other, so that three quick presses go back three samples. */
  lookInTurn(by) {
    this.looking = Promise.resolve(this.looking).catch(() => {}).then(() => this.look(by));
  }

  async save(said) {
    const { sample } = this.editor;
    const nLabels = state.n_labels;
    const added = state.multilabel ? (said.label?.present ?? []).filter((name) => !named(name)) : [];
    const done = said.skip ? `Skipped ${sample.id}.` : `Saved ${labelText(said.label)} for ${sample.id}.`;
    const how = said.skip && sample.how === "edited" ? "suggested" : sample.how;
    const reply = await change("save", { ...this.asking, ask: true, how, items: [item(sample, said)] }, done);
    if (reply && added.length && nLabels) offerAbsence(added);
    if (sample !== this.editor.sample) return true;
    if (reply) this.take(await this.latest(reply));
    else if (await this.hasChanged(sample)) await this.ask();
    return Boolean(reply);
  }

  /** After a refusal: whether someone else has answered, so that the question is out of date. */
  async hasChanged(sample) {
    const now = await call("sample", { row: sample.row }).catch(() => null);
    return now && now.sample.version !== sample.version;
  }

  update() {
    const { queue, wanted } = this.asking;
    this.editor.update();
    refill(this.queues, [queue, wanted, state.lengths, queue === "find" && state.classes.map(({ name }) => name)], () => [
      Object.entries(QUEUES).map(([name, title]) => h("button",
        { type: "button", "data-focus": name, "aria-pressed": `${name === queue}`, onclick: () => this.open({ queue: name, wanted }) },
        title, state.lengths[name] > 0 && h("span.badge", {}, state.lengths[name] > 99 ? "99+" : count(state.lengths[name])))),
      queue === "find" && h("select", { "aria-label": "The class to find", "data-focus": "wanted", onchange: (event) => this.open({ queue, wanted: event.target.value }) },
        state.classes.map(({ name }) => h("option", { value: name, selected: name === wanted }, name))),
    ]);
    auditLine(this.line, queue === "audit");
    this.renderEmpty();
  }

  /** Called every second or so. */
  tick() {
    if (this.isWaiting) this.ask();
  }

  renderEmpty() {
    if (!this.empty.hidden) emptyQueue(this.empty, this);
  }

  onKey(event) {
    const isFree = !this.editor.picker.input.value && isPlain(event) && !event.target.matches("select");
    if (isFree && event.key === "ArrowRight" && event.shiftKey) {
      if (!event.repeat && this.question && !this.back) this.skip();
    } else if (isFree && (event.key === "ArrowLeft" || event.key === "ArrowRight")) {
      this.lookInTurn(event.key === "ArrowLeft" ? 1 : -1);
    } else {
      return !this.editor.element.hidden && this.editor.onKey(event);
    }
    return true;
  }
}

/** A new finding is unknown in the earlier answers, unless the person says that it is absent. */
function offerAbsence(names) {
  const absent = async () => {
    for (const name of names) await change("class", { action: "absent earlier", name }, `${name} is absent in the earlier answers.`);
    calm("notice");
  };
  warn(`${names.join(", ")} is new, so it counts as unknown in the earlier answers.`, "notice", button("It is absent there", absent));
}

// The screen that leads to the end: how good the fit is, the audit, the certificate, the tables.

import { address, call, change, state } from "./api.js";
import { curve } from "./chart.js";
import { button, count, h, percent, refill, several, when } from "./dom.js";

const withCode = (text) => text.split(/`(emsl [^`]*)`/).map((part, at) => at % 2 ? h("code", {}, part) : part);

const PRECISIONS = [0.8, 0.9, 0.95, 0.98, 0.99];
const SHARES = [0, 0.05, 0.1, 0.2, 0.5, 1];

export const precision = () => Number(localStorage["emsl.precision"] ?? 0.95);

export const start = (task) => call("start", { task, precision: precision() });

/** Which fit a figure or a table is of, and whether that is still the job's. */
const fitLine = ({ n_labels, time, n_since }, stale = n_since && `${several(n_since, "change")} came after it`) =>
  h("p.fit", {}, `Fit of ${when(time)}${n_labels == null ? "" : `, on ${several(n_labels, "label")}`}. `,
    stale ? h("strong.stale", {}, `Stale: ${stale}.`) : "It is current.");

export function auditFigure({ accuracy: { value, low, high }, n_answers, n_skipped, multilabel }) {
  if (value == null) return "The audit has no answer yet.";
  const wrong = n_skipped ? ` That counts ${count(n_skipped)} with no full answer as wrong.` : "";
  const right = multilabel ? "have every finding right" : "are predicted right";
  return `Of ${several(n_answers, "random sample")}, ${percent(value)} ${right} (95 % interval ${percent(low)} to ${percent(high)}).${wrong}`;
}

/** A button that starts a task, with what went wrong the last time. */
function task(name, text, busy, attributes = {}) {
  const isRunning = state.running.includes(name);
  return [
    button(isRunning ? busy : text, () => isRunning || start(name), { "data-focus": name, "aria-disabled": isRunning && "true", ...attributes }),
    state.problems[name] && h("p.problem", {}, state.problems[name]),
  ];
}

const download = (kind, text) => h("a.button", { href: address(`download/${kind}`), download: "", "data-focus": kind }, text);

function choice(title, values, chosen, onchange) {
  const options = [...new Set([...values, chosen])].map((value) => h("option", { value, selected: value === chosen }, percent(value)));
  return h("label.inline", {}, title, h("select", { "data-focus": title, onchange: (event) => onchange(Number(event.target.value)) }, options));
}

export class ResultsScreen {
  title = "Results";

  constructor(go) {
    this.go = go;
    this.cards = ["estimate", "audit", "tables", "people"].map((name) => h("section.card", { id: name }));
    const [estimate, audit, tables, people] = this.cards;
    this.element = h("div.results.page", {}, h("div", {}, estimate, people), h("div", {}, audit, tables));
  }

  async open() {
    if (this.isLoading) return;
    this.isLoading = true;
    try {
      this.results = await call("results", { precision: precision() });
    } finally {
      this.isLoading = false;
    }
    this.update();
  }

  tick() {
    return this.open();
  }

  update() {
    if (!this.results) return;
    const shown = [this.results.review, this.results.audit, this.results.tables, state.running, state.problems, state.reviewed, state.second_share, state.lengths];
    for (const card of this.cards) refill(card, shown, () => this[card.id](this.results));
  }

  estimate({ review }) {
    const isReviewed = review && state.reviewed;
    return [
      h("h2", {}, "How good is it?"),
      isReviewed ? [review.summary.map((sentence) => h("p", {}, withCode(sentence))), curve(review), fitLine(state.reviewed)] : h("p", {}, "Not checked yet."),
      h("div.actions", {}, task("review", isReviewed ? "Check again" : "Check now", "Checking…")),
    ];
  }

  audit({ audit }) {
    const setPrecision = (value) => {
      localStorage["emsl.precision"] = value;
      this.open();
    };
    const heading = [h("h2", {}, "Audit and certify"), choice("Accepted rows must be right at least", PRECISIONS, precision(), setPrecision)];
    const answer = (text, attributes) => button(text, () => this.go("label", { queue: "audit" }), attributes);
    if (!audit) {
      const about = "Answer random samples with the guess hidden. That tells the true accuracy, and which predictions can be accepted.";
      return [heading, h("p", {}, about), h("div.actions", {}, answer("Go to the audit"))];
    }
    const needed = audit.n_needed ? `About ${several(audit.n_needed, "more answer")} needed.` : "No more answers are needed.";
    return [
      heading,
      h("p.figure", {}, needed),
      h("p", {}, auditFigure(audit)),
      fitLine({ time: audit.fit }, audit.stale),
      h("div.actions", {},
        audit.n_left > 0 ? answer(`Answer the ${count(audit.n_left)} drawn`) : audit.n_needed > 0 && task("audit", "Draw more", "Drawing…"),
        audit.n_answers > 0 && task("certify", audit.stale ? "Certify that fit" : "Certify", "Certifying…", { class: "primary" }),
        audit.stale && task("new audit", "Fit again, and begin a new audit", "Fitting…")),
    ];
  }

  tables({ tables: { certify, predictions }, audit }) {
    const staleness = (table) => (audit && table.time === audit.fit ? audit.stale : undefined);
    const made = (kind, table, title) => table && [
      h("h3", {}, title), table.lines.map((line) => line && h("p.report", {}, line)), fitLine(table, staleness(table)), h("p.fit", {}, `It is also at ${table.path}`),
      h("div.actions", {}, download(kind, `Download the ${title.toLowerCase()}`)),
    ];
    return [
      h("h2", {}, "Tables"),
      made("certify", certify, "Certified table"),
      made("predictions", predictions, "Predictions"),
      audit?.stale && h("p", {}, "New predictions need a new fit. That learns from the audit's answers, and so ends the audit."),
      h("div.actions", {}, task("predictions", "Write predictions", "Writing…"), download("labels", "Download the labels so far")),
    ];
  }

  people({ review }) {
    const setShare = (share) => change("share", { share }, `${percent(share)} of the answers go to a second person.`);
    const { disputes } = state.lengths;
    return [
      h("h2", {}, "People"),
      choice("Answers that go to a second person", SHARES, state.second_share, setShare),
      h("p", {}, "They come up under Most useful for anyone with another name, who sees neither the first answer nor the guess."),
      review?.annotators.length > 0 && [
        h("ul", {}, review.annotators.map(({ name, accuracy, low, high, n_votes }) =>
          h("li", {}, `${name}: about ${percent(accuracy)} right (${percent(low)} to ${percent(high)}), in ${several(n_votes, "answer")}`))),
        state.reviewed && fitLine(state.reviewed)],
      disputes > 0 && h("div.actions", {}, button("Settle the disagreements", () => this.go("label", { queue: "disputes" }))),
    ];
  }
}

// What a queue says when it has no question, and the audit's line above its questions.

import { call, state } from "./api.js";
import { button, count, h, refill, several, when } from "./dom.js";
import { auditFigure, precision, start } from "./results.js";

let audit = null; // its figures, as of the log's entry `audited`
let audited = null;
let isFetching = false;

export async function auditLine(element, isShown) {
  element.hidden = !isShown || !state.has_audit;
  if (element.hidden || audited === state.last || isFetching) return;
  isFetching = true;
  try {
    const { last } = state;
    ({ audit } = await call("results", { precision: precision() }));
    audited = last;
  } finally {
    isFetching = false;
  }
  const needed = audit?.n_needed ? `About ${several(audit.n_needed, "more answer")} needed.` : "Ready to certify.";
  const stale = audit?.stale ? ` It checks an earlier fit: ${audit.stale}.` : "";
  element.textContent = audit ? `${several(audit.n_answers, "answer")} so far. ${needed}${stale} The guess is hidden.` : "";
}

export function emptyQueue(element, screen) {
  const { asking, reply } = screen;
  const shown = [asking, reply.is_coming, reply.n_skipped, reply.n_elsewhere, reply.ending, state.running, state.problems, state.reviewed, state.has_audit, audit];
  refill(element, shown, () => {
    const [title, ...rest] = contents(screen);
    const again = () => screen.open({ ...asking, again: state.last });
    return [
      h("h2", {}, title),
      rest.map((part) => (typeof part === "string" && part ? h("p", {}, part) : part)),
      reply.n_skipped > 0 && !reply.is_coming && button(`Go through the ${count(reply.n_skipped)} skipped`, again),
    ];
  });
}

function contents({ asking: { queue, wanted }, reply, go }) {
  if (queue === "find" && !wanted) return ["There is no class to find yet", "Label a sample, or add a class under Classes."];
  if (reply.is_coming) return ["Choosing the next samples…"];
  if (reply.n_elsewhere) return ["The last ones are open in other tabs"];
  if (queue === "audit") return auditContents(go);
  if (queue === "doubtful" || queue === "novel") return reviewContents(queue, reply);
  if (reply.n_skipped) return ["Only skipped samples are left"];
  if (queue === "disputes") return ["Nobody disagrees", "Under Results, choose the share of questions that also go to a second person."];
  return [queue === "find" ? `No more samples to ask about for ${wanted}` : "No sample is left to ask about", reply.ending];
}

function reviewContents(queue, reply) {
  const { reviewed, running, problems } = state;
  const check = button(reviewed ? "Check again" : "Check now", () => start("review"), { class: "primary" });
  if (running.includes("review")) return ["Checking the labels…"];
  if (!reviewed) return ["Not checked yet", problems.review, check];
  const none = queue === "doubtful" ? "No other label is in doubt" : "No other group is far from the labels";
  const since = reviewed.n_since ? ` That is stale: ${several(reviewed.n_since, "change")} came after it.` : "";
  const fit = `By the check of ${several(reviewed.n_labels, "label")} at ${when(reviewed.time)}.${since}`;
  return [reply.n_skipped ? "Only skipped samples are left" : none, fit, problems.review, reviewed.n_since > 0 && check];
}

function auditContents(go) {
  if (state.running.includes("audit")) return ["Drawing the audit…"];
  const draw = (text) => button(text, () => start("audit"), { class: "primary" });
  if (!state.has_audit) {
    const about = "An audit asks about random samples, with the guess hidden. Its answers tell how good the predictions are, and which of them can be accepted. Do it when the labelling is finished.";
    return ["No audit yet", about, state.problems.audit, draw("Begin the audit")];
  }
  const results = button("Go to the results", () => go("results"));
  return ["Every drawn sample is answered", audit && auditFigure(audit), state.problems.audit, audit?.n_needed > 0 && draw("Draw more"), results];
}

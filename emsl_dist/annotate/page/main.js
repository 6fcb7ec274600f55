// The loop: show a question, send what the person did, show the next.
"use strict";

const NOTHING_LEFT = {
  next: "Every sample is labelled, skipped, or open in another tab.",
  doubtful: "No label is in doubt. This list is renewed with each estimate.",
  novel: "No group lies far from the labels. This list is renewed with each estimate.",
  audit: "There is no sample left to audit.",
};
let view = { queue: sessionStorage.getItem("queue") ?? "next" };
let isSending = false;
let latest = 0; // a reply to any earlier request is out of date
let retry;

const picker = makePicker((answer) => act("answer", answer));

function show(reply) {
  const isStillWaiting = view.question === null && !reply.question;
  view = reply;
  sessionStorage.setItem("queue", view.queue);
  document.body.dataset.row = view.question?.row ?? "";
  for (const button of document.querySelectorAll("nav button")) {
    button.ariaPressed = String(button.dataset.queue === view.queue);
  }
  const nothing = view.reason || NOTHING_LEFT[view.queue];
  viewer.show(view.question, view.is_done ? nothing : "Choosing a sample…");
  viewer.fetchAhead(view.upcoming);
  if (!isStillWaiting) picker.show(view);
  progress.showCounts(view);
  $("undo").disabled = !view.can_undo;
  $("skip").disabled = !view.question;
  if (!view.question) retry = setTimeout(ask, view.is_done ? 2000 : 0, view.queue);
}

async function ask(queue) {
  const number = ++latest;
  clearTimeout(retry);
  try {
    const reply = await request("question", { queue });
    showError("question", "");
    if (number === latest) show(reply);
  } catch (error) {
    showError("question", error.message);
    if (number === latest) retry = setTimeout(ask, 2000, queue);
  }
}

async function act(route, fields = {}) {
  if (isSending || (route !== "undo" && !view.question)) return;
  const question = view.question;
  isSending = true;
  latest++;
  clearTimeout(retry);
  try {
    const reply = await request(route, { queue: view.queue, row: question?.row, ...fields });
    const file = view.queue === "audit" ? "the audit" : reply.file;
    $("status").textContent =
      { undo: "Undone.", skip: `Skipped ${question?.id}.` }[route] ??
      `Saved ${question.id} as ${reply.saved} in ${file}.`;
    showError("answer", "");
    show(reply);
  } catch (error) {
    $("status").textContent = route === "answer" ? "Not saved." : "";
    showError("answer", error.message);
    if (error.status === 409 || !question) await ask(view.queue);
  } finally {
    isSending = false;
  }
}

function actionOf(event) {
  const isTyping = event.target === $("search") && $("search").value;
  if (event.ctrlKey || event.metaKey || event.altKey) {
    const isUndo = event.key === "z" && !event.altKey && !event.shiftKey && !isTyping;
    return isUndo ? () => act("undo") : undefined;
  }
  // A control that was reached with Tab keeps its own keys.
  if (event.target.matches("button") && ["Enter", " "].includes(event.key)) return undefined;
  if (event.target.matches("[type=range]") && event.key.startsWith("Arrow")) return undefined;
  const steps = { ArrowLeft: () => act("undo"), ArrowRight: () => act("skip") };
  return (
    picker.actionOf(event) ??
    (isTyping ? undefined : steps[event.key]) ??
    (event.target === $("search") ? undefined : viewer.actionOf(event.key))
  );
}

addEventListener("keydown", (event) => {
  if (event.isComposing) return;
  const action = actionOf(event);
  if (action) {
    event.preventDefault();
    // A key that is held down must not label samples that nobody has seen.
    if (!event.repeat || /^(Arrow(Up|Down)|[-+=[\]])$/.test(event.key)) action();
  } else if (/^\S$/u.test(event.key) && !event.ctrlKey && !event.metaKey) {
    $("search").focus();
  }
});
// After a click, Enter must accept the guess and not press that control again.
addEventListener("click", (event) => {
  if (event.detail && document.activeElement !== $("search")) document.activeElement.blur();
});
for (const button of document.querySelectorAll("nav button")) {
  button.addEventListener("click", () => isSending || ask(button.dataset.queue));
}
$("undo").addEventListener("click", () => act("undo"));
$("skip").addEventListener("click", () => act("skip"));
ask(view.queue);

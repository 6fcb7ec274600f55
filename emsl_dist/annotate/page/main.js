// The frame around the screens: moving between them, undo and redo, the keys, and staying current.

import { call, change, events, Refusal, state } from "./api.js";
import { ClassesScreen } from "./classes.js";
import { byId, count, fill, h, isCharacter } from "./dom.js";
import { GridScreen } from "./grid.js";
import { HistoryScreen } from "./history.js";
import { LabelScreen } from "./label.js";
import { askPerson, knowPerson } from "./person.js";
import { keysActAtOnce } from "./picker.js";
import { ResultsScreen } from "./results.js";
import { SearchScreen } from "./search.js";
import { calm, warn } from "./status.js";

const POLL_MS = 1000;
const KINDS = { label: LabelScreen, grid: GridScreen, search: SearchScreen, history: HistoryScreen, classes: ClassesScreen, results: ResultsScreen };
const screens = {};
let screen, noticed;
let undoing = Promise.resolve();

function go(name, options) {
  screen = screens[name];
  history.replaceState(null, "", `#${name}`);
  document.body.dataset.screen = name;
  for (const link of byId("screens").children) link.ariaCurrent = link.dataset.name === name ? "page" : null;
  if (!screen.element.isConnected) fill(byId("main"), screen.element);
  if (byId("screens").contains(document.activeElement) && ["grid", "label"].includes(name)) document.activeElement.blur();
  if (["history", "classes", "results"].includes(name)) call("leave");
  return screen.open(options);
}

/** Presses take turns, since each must know what the one before has left. */
function undo(isUndone) {
  undoing = undoing.catch(() => {}).then(async () => {
    const step = isUndone ? state.undo : state.redo;
    const reply = step && await change("undo", { step: step.step, undone: isUndone }, `${isUndone ? "Undone" : "Redone"}: ${step.says}.`);
    if (!reply) return;
    const { samples } = reply;
    const isAnswering = screen === screens.label || screen === screens.grid;
    if (!isUndone || !samples.length || !isAnswering) await screen.open();
    else if (samples.length > 1 || samples[0].how === "grid") await go("grid", { samples });
    else await go("label", { sample: samples[0] });
  });
}

function onState() {
  byId("name").textContent = state.name;
  byId("tally").textContent = `${count(state.n_labels)} of ${count(state.n_samples)} labelled`;
  for (const [id, word] of [["undo", "Undo"], ["redo", "Redo"]]) {
    byId(id).disabled = !state[id];
    byId(id).title = state[id] ? `${word} ${state[id].says}` : "";
  }
  if (state.notice && state.notice[1] !== noticed) warn(state.notice[0], "notice");
  noticed = state.notice?.[1];
  if (state.failure) warn(`Answers are saved, but the fit has failed: ${state.failure}`, "fit");
  else calm("fit");
  screen?.update?.();
}

function onKey(event) {
  if (document.querySelector("dialog[open]") || event.defaultPrevented) return;
  const hasText = event.target.matches("input, textarea") && event.target.value && event.target.type !== "checkbox";
  const letter = (event.ctrlKey || event.metaKey) && !event.altKey && event.key.toLowerCase();
  if (!hasText && (letter === "z" || letter === "y")) undo(letter === "z" && !event.shiftKey);
  else if (!hasText && event.key === "?" && isCharacter(event)) byId("help-dialog").showModal();
  else if (!screen?.onKey?.(event)) return;
  event.preventDefault();
}

async function poll() {
  try {
    await call("state");
    calm("refusal");
    await screen.tick?.();
  } catch (error) {
    if (!(error instanceof Refusal)) reportError(error);
    warn(error.message, "refusal");
  }
  setTimeout(poll, POLL_MS);
}

addEventListener("unhandledrejection", (event) => {
  if (!(event.reason instanceof Refusal)) return;
  event.preventDefault();
  warn(event.reason.message);
});
events.addEventListener("state", onState);
byId("undo").onclick = () => undo(true);
byId("redo").onclick = () => undo(false);
byId("person").onclick = () => askPerson().then(() => screen.open());
byId("help").onclick = () => byId("help-dialog").showModal();
byId("help-close").onclick = () => byId("help-dialog").close();
byId("at-once").checked = keysActAtOnce();
byId("at-once").onchange = (event) => (localStorage["emsl.atOnce"] = event.target.checked);

await call("state");
await knowPerson();
for (const [name, Screen] of Object.entries(KINDS)) {
  screens[name] = new Screen(go);
  byId("screens").append(h("button", { "data-name": name, onclick: () => go(name) }, screens[name].title));
}
document.addEventListener("keydown", onKey);
go(Object.hasOwn(screens, location.hash.slice(1)) ? location.hash.slice(1) : "label");
setTimeout(poll, POLL_MS);

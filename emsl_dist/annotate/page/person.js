// Who is labelling. Each browser is asked once.

import { state } from "./api.js";
import { byId } from "./dom.js";

/** The name in the command holds for its address, until the person gives another. */
const place = () => `emsl.person ${state.annotator ?? ""}`;

export async function knowPerson() {
  state.person = localStorage[place()] ?? state.annotator;
  if (state.person == null) await askPerson();
  show();
}

export async function askPerson() {
  const [dialog, input] = [byId("person-dialog"), byId("person-name")];
  input.value = state.person ?? "";
  dialog.querySelector("form").onsubmit = (event) => {
    event.preventDefault();
    localStorage[place()] = state.person = input.value.trim();
    dialog.close();
  };
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  state.person ??= "";
  show();
}

function show() {
  byId("person").textContent = state.person || "No name";
}

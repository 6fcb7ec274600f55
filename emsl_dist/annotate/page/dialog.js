// The editor in a dialog, for a sample of a grid or of the history.

import { Editor } from "./editor.js";
import { button, fill, h } from "./dom.js";

let dialog, editor, onSave;

/**
 * Show a sample with `label` picked, and `typed` in the box. `save` gets the new label, or null
 * if it is removed, and says whether it was taken. Resolves when the dialog has closed.
 */
export function edit(sample, { label, typed = "", mayRemove = false, save }) {
  if (!dialog) make();
  onSave = save;
  const remove = button("Remove the label", () => editor.submit(() => finish(null), true));
  fill(editor.actions, button("Cancel", () => dialog.close()), mayRemove && remove);
  dialog.showModal();
  editor.picker.input.value = typed;
  editor.show(sample, label);
  return new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
}

async function finish(label) {
  await onSave(label);
  dialog.close(); // a refusal is shown behind it
  return true;
}

function make() {
  editor = new Editor(finish);
  const onkeydown = (event) => editor.onKey(event) && event.preventDefault();
  dialog = h("dialog.wide", { "aria-label": "Give a label", onkeydown }, editor.element);
  document.body.append(dialog);
}

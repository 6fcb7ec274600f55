// The screen on which classes are added, renamed, described, keyed, merged and removed.

import { call, change, state } from "./api.js";
import { button, count, fill, h, refill, several, when } from "./dom.js";

const MOST_LISTED = 300;

export class ClassesScreen {
  title = "Classes";

  constructor(go) {
    this.go = go;
    this.input = h("input", { "aria-label": "Find or add a class", placeholder: "Find or add a class", oninput: () => this.update() });
    const onsubmit = async (event) => {
      event.preventDefault();
      if (await this.send("add", this.input.value, "", `Added ${this.input.value}.`)) this.input.value = "";
      this.update();
    };
    this.list = h("ul.classes");
    this.changes = h("section.changes");
    this.dialog = h("dialog", { "aria-label": "Change a class" });
    const bar = h("form.bar", { onsubmit }, this.input, h("button", {}, "Add"));
    this.element = h("section.page", {}, bar, this.changes, this.list, this.dialog);
  }

  async open() {
    this.update();
    const { changes } = await call("changes");
    const toggle = (step) => change("undo", { step: step.step, undone: !step.is_undone }, `${step.is_undone ? "Redone" : "Undone"}: ${step.says}.`).then(() => this.open());
    const isOpen = this.changes.querySelector("details")?.open;
    refill(this.changes, changes, () => changes.length && h("details", { open: isOpen }, h("summary", {}, `Latest change: ${changes[0].says}`),
      h("ul", {}, changes.map((step) => h("li", {},
        h(step.is_undone ? "s" : "span", {}, `${step.person ?? "Someone"} ${step.says}, ${when(step.time)}`),
        button(step.is_undone ? "Redo" : "Undo", () => toggle(step), { "data-focus": step.step }))))));
  }

  async send(action, name, value, done) {
    const reply = await change("class", { action, name, value }, done);
    if (reply) await this.open();
    return reply;
  }

  update() {
    const wanted = this.input.value.trim().toLowerCase();
    const classes = state.classes.filter(({ name }) => name.toLowerCase().includes(wanted)).slice(0, MOST_LISTED);
    const most = Math.max(1, ...classes.map((entry) => entry.count));
    refill(this.list, classes, () => classes.map((entry) => {
      const { name } = entry;
      const action = (text, onclick) => button(text, onclick, { "aria-label": `${text} ${name}`, "data-focus": `${text} ${name}` });
      return h("li", {},
        h("kbd", {}, entry.key ?? ""),
        h("div.what", {}, h("strong", {}, name), entry.description && h("span.about", {}, entry.description)),
        h("div.size", {}, h("meter", { value: entry.count, max: most, "aria-hidden": "true" }), count(entry.count)),
        h("div.row-actions", {}, action("Edit", () => this.edit(entry)), action("Grid", () => this.go("grid", { name })),
          action("Find", () => this.go("label", { queue: "find", wanted: name }))));
    }));
  }

  edit({ name, key, description, count: n, is_unknown_earlier }) {
    const field = (title, input) => h("label", {}, title, input);
    const newName = h("input", { value: name, maxlength: 200, required: true });
    const newKey = h("input", { value: key ?? "", maxlength: 5, required: true });
    const newDescription = h("textarea", { rows: 3, maxlength: 2000 }, description);
    const others = state.classes.filter((other) => other.name !== name).map((other) => other.name).sort();
    const target = h("select", {}, h("option", { value: "" }, "Choose a class"), others.map((other) => h("option", { value: other }, other)));
    const finish = (...request) => {
      this.dialog.close();
      return this.send(...request);
    };
    const onsubmit = async (event) => {
      event.preventDefault();
      this.dialog.close();
      const changes = [["describe", newDescription, description, `Described ${name}.`], ["key", newKey, key, `${name} has the key ${newKey.value}.`],
        ["rename", newName, name, `Renamed ${name} to ${newName.value}.`]];
      for (const [action, { value }, before, done] of changes) {
        if (value !== before && !(await this.send(action, name, value, done))) return;
      }
    };
    const loses = state.multilabel ? `It goes from ${several(n, "answer")}.` : `${several(n, "sample")} will have no label.`;
    fill(this.dialog,
      h("form", { onsubmit }, h("h2", {}, name), field("Name", newName), field("Key: a number or a letter", newKey), field("Description", newDescription),
        h("div.actions", {}, button("Cancel", () => this.dialog.close()), h("button.primary", {}, "Save"))),
      others.length > 0 && h("div.other", {}, field("Merge it into", target),
        button("Merge", () => (target.value ? finish("merge", name, target.value, `Merged ${name} into ${target.value}.`) : target.focus()))),
      is_unknown_earlier && h("div.other", {}, h("p", {}, "It is unknown in the answers from before it was added."),
        button("It is absent there", () => finish("absent earlier", name, "", `${name} is absent in the earlier answers.`))),
      h("div.other", {}, h("p", {}, `${loses} Every change can be undone.`), button("Remove", () => finish("remove", name, "", `Removed ${name}.`), { class: "danger" })));
    this.dialog.showModal();
  }
}

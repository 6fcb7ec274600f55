// The list of classes: its keys, its search, and the state of each finding.
"use strict";

function makePicker(submit) {
  const DIGITS = [..."1234567890"];
  const STATES = ["present", "absent", "unknown"];
  const search = $("search");
  let view = { classes: [] };
  let states = new Map(); // of findings; one that is not in it is absent
  let keys = new Map();
  let shown = [];
  let cursor = 0;

  const fold = (text) => text.normalize("NFKC").toLowerCase().replace(/\s+/g, " ").trim();
  const typed = () => search.value.trim();
  const stateOf = (name) => states.get(name) ?? "absent";

  // A few classes keep their places and keys. Of many, the likeliest come first and get the keys.
  function ordered() {
    const names = [...new Set([...view.classes.map((entry) => entry.name), ...states.keys()])];
    if (view.multilabel || names.length <= DIGITS.length) return names;
    const likeliest = (view.question?.likeliest ?? []).filter((name) => names.includes(name));
    const rest = names.sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
    return [...new Set([...likeliest, ...rest])];
  }

  function assignKeys(names) {
    // Where a longer name starts with a digit, digits must type.
    if (names.some((name) => /^\d./.test(name))) return new Map();
    const own = names.filter((name) => DIGITS.includes(name));
    const spare = own.length ? [] : DIGITS;
    const others = names.slice(0, spare.length).map((name, at) => [spare[at], name]);
    return new Map([...own.map((name) => [name, name]), ...others]);
  }

  function matches(names) {
    const wanted = fold(typed());
    if (!wanted) return names.map((name) => ({ name }));
    const begins = (name) => [name, name.replace(/[_-]/g, " ")].some((x) => x.startsWith(wanted));
    const rank = (name) =>
      [name === typed(), fold(name) === wanted, begins(fold(name)), true].indexOf(true);
    const found = names
      .filter((name) => wanted.split(" ").every((word) => fold(name).includes(word)))
      .sort((a, b) => rank(a) - rank(b))
      .map((name) => ({ name }));
    const exists = names.some((name) => (view.case_sensitive ? name === typed() : rank(name) < 2));
    return exists ? found : [...found, { name: typed(), isNew: true }];
  }

  function row({ name, isNew }, at) {
    const key = [...keys].find(([, owner]) => owner === name)?.[0];
    const button = element(
      "button",
      { className: "class", onclick: () => choose(name), disabled: !view.question },
      element("kbd", { className: key && !typed() ? "" : "blank" }, key ?? ""),
      element("span", { dir: "auto" }, ...breakable(isNew ? `New: ${name}` : name)),
    );
    const item = element("li", { className: typed() && at === cursor ? "cursor" : "" }, button);
    if (view.multilabel && !isNew) {
      item.dataset.state = stateOf(name);
      for (const state of STATES) {
        const properties = {
          className: `state ${state}`,
          ariaLabel: `${name} ${state}`,
          ariaPressed: String(stateOf(name) === state),
          onclick: () => mark(name, state),
        };
        item.append(element("button", properties, { present: "Yes", absent: "No" }[state] ?? "?"));
      }
    }
    return item;
  }

  function answer() {
    if (!view.multilabel) return view.question?.guess;
    const inState = (state) => [...states.keys()].filter((name) => stateOf(name) === state);
    return view.question && { present: inState("present"), unknown: inState("unknown") };
  }

  function draw() {
    const names = ordered();
    keys = assignKeys(names);
    shown = matches(names);
    $("classes").replaceChildren(...shown.map(row));
    $("classes").querySelector(".cursor")?.scrollIntoView({ block: "nearest" });
    const ready = answer();
    const none = view.queue === "audit" ? "The guess is hidden" : "No guess yet";
    $("accept").disabled = !ready;
    $("accept-text").replaceChildren(...breakable(ready ? textOf(ready) : none));
    $("accept").querySelector("kbd").hidden = Boolean(typed()); // Enter then takes a match
    const given = view.question?.given;
    $("keep").hidden = !given;
    $("keep-text").replaceChildren(...breakable(given ? `Keep ${textOf(given)}` : ""));
    $("keys").textContent = [
      view.multilabel ? "A digit turns a finding on or off; with Shift, to unknown." : "",
      keys.size ? "Press / to type a name that starts with a digit." : "",
      view.queue === "audit" ? "A skipped sample counts as wrong." : "",
      view.question?.image ? "+ and − zoom; [ and ] change the contrast." : "",
    ].join(" ");
  }

  function clear() {
    search.value = "";
    search.blur();
    cursor = 0;
  }

  function mark(name, state) {
    states.set(name, state);
    clear();
    draw();
  }

  function choose(name, state = "present") {
    if (!view.multilabel) return submit({ present: [name], unknown: [] });
    mark(name, stateOf(name) === state ? "absent" : state);
  }

  function show(next) {
    view = next;
    const start = view.multilabel && (view.question?.guess ?? view.question?.given);
    states = new Map();
    for (const state of start ? ["present", "unknown"] : []) {
      for (const name of start[state]) states.set(name, state);
    }
    clear();
    draw();
    $("classes").scrollTop = 0;
  }

  const accept = () => answer() && submit(answer());
  const keep = () => view.question?.given && submit(view.question.given);

  function move(step) {
    cursor = Math.max(0, Math.min(shown.length - 1, cursor + step));
    draw();
  }

  function actionOf(event) {
    const state = event.shiftKey && view.multilabel ? "unknown" : "present";
    if (event.key === "Escape") return () => (clear(), draw());
    if (typed()) {
      return {
        Enter: () => choose(shown[cursor].name, state),
        ArrowDown: () => move(1),
        ArrowUp: () => move(-1),
      }[event.key];
    }
    if (event.key === "Enter") return accept;
    if (event.target === search) return undefined;
    // With Shift, the key of a digit gives a sign, and on some layouts "/" is one of them.
    const digit = view.multilabel ? event.code.match(/^Digit(\d)$/)?.[1] : undefined;
    const name = keys.get(digit ?? event.key);
    if (name !== undefined) return () => choose(name, state);
    return { " ": keep, "/": () => search.focus() }[event.key];
  }

  search.addEventListener("input", () => ((cursor = 0), draw()));
  $("accept").addEventListener("click", accept);
  $("keep").addEventListener("click", keep);
  return { show, actionOf };
}

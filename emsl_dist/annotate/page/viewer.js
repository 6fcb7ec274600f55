// The sample and its neighbours; zoom, pan and contrast for pictures.
"use strict";

const viewer = (() => {
  const picture = $("picture");
  const stage = $("stage");
  let shift = { x: 0, y: 0 };
  let dragged = null;

  function apply() {
    const zoom = $("zoom").valueAsNumber;
    const within = (value, size) => {
      const room = (size * (zoom - 1)) / 2;
      return Math.max(-room, Math.min(room, value));
    };
    shift = { x: within(shift.x, stage.clientWidth), y: within(shift.y, stage.clientHeight) };
    picture.style.transform = `translate(${shift.x}px, ${shift.y}px) scale(${zoom})`;
    picture.style.filter = `brightness(${$("brightness").value}) contrast(${$("contrast").value})`;
  }

  function nudge(control, steps) {
    $(control).stepUp(steps);
    apply();
  }

  function say(text, kind) {
    picture.hidden = $("picture-controls").hidden = true;
    stage.className = kind;
    $("text").textContent = text;
    stage.scrollTop = 0;
  }

  function neighbour(sample) {
    const shown = sample.image
      ? element("img", { src: address(`thumbnail/${sample.row}`), alt: sample.id })
      : element("span", { dir: "auto" }, sample.text ?? sample.id);
    const label = element("b", {}, ...breakable(textOf(sample.label)));
    return element("li", { title: sample.id, className: sample.image ? "" : "text" }, shown, label);
  }

  function show(sample, otherwise) {
    const neighbours = sample?.neighbours ?? [];
    $("sample-id").textContent = sample ? `id ${sample.id}` : "";
    $("note").textContent = sample?.note ?? "";
    $("neighbours").replaceChildren(...neighbours.map(neighbour));
    $("neighbours-title").hidden = !neighbours.length;
    if (!sample) return say(otherwise, "message");
    const text = sample.text ?? sample.id;
    if (!sample.image) return say(text, text.length > 300 ? "long" : "short");
    say("", "picture");
    picture.removeAttribute("src"); // or the last picture would stay until this one has loaded
    picture.src = address(`image/${sample.row}`);
    picture.hidden = $("picture-controls").hidden = false;
    $("zoom").value = 1;
    apply();
  }

  function fetchAhead(sample) {
    if (sample?.image) new Image().src = address(`image/${sample.row}`);
  }

  picture.addEventListener("error", async () => {
    const source = picture.src;
    const reply = await fetch(source).then((response) => response.json()).catch(() => ({}));
    if (picture.src === source) say(reply.error ?? "The picture could not be loaded.", "message");
  });
  stage.addEventListener("wheel", (event) => {
    if (picture.hidden) return;
    event.preventDefault();
    const box = stage.getBoundingClientRect();
    const before = $("zoom").valueAsNumber;
    $("zoom").stepUp(-Math.sign(event.deltaY));
    const growth = $("zoom").valueAsNumber / before;
    const x = event.clientX - box.x - box.width / 2;
    const y = event.clientY - box.y - box.height / 2;
    shift = { x: x + (shift.x - x) * growth, y: y + (shift.y - y) * growth };
    apply();
  });
  picture.addEventListener("pointerdown", (event) => {
    picture.setPointerCapture(event.pointerId);
    dragged = { x: event.clientX - shift.x, y: event.clientY - shift.y };
  });
  picture.addEventListener("pointermove", (event) => {
    if (!dragged) return;
    shift = { x: event.clientX - dragged.x, y: event.clientY - dragged.y };
    apply();
  });
  picture.addEventListener("lostpointercapture", () => (dragged = null));
  $("picture-controls").addEventListener("input", apply);
  $("reset-view").addEventListener("click", () => {
    for (const control of ["zoom", "contrast", "brightness"]) $(control).value = 1;
    apply();
  });

  const keys = {
    "+": () => nudge("zoom", 2),
    "=": () => nudge("zoom", 2),
    "-": () => nudge("zoom", -2),
    "]": () => nudge("contrast", 2),
    "[": () => nudge("contrast", -2),
  };
  return { show, fetchAhead, actionOf: (key) => (picture.hidden ? undefined : keys[key]) };
})();

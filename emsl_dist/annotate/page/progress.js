// Counts, the estimate and its curve, and the two slow tasks.
"use strict";

const progress = (() => {
  const POLL_MILLISECONDS = 2000;

  function svg(tag, attributes, text = "") {
    const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    node.textContent = text;
    return node;
  }

  const percent = (value) => `${(100 * value).toFixed(0)} %`;
  const figure = (review) => (review.measure === "accuracy" ? percent : (x) => x.toFixed(2));
  const range = ({ value, low, high }, format) =>
    format(value) + (low === null ? "" : ` (${format(low)} to ${format(high)})`);

  function drawCurve(review) {
    const points = (review?.curve ?? [])
      .map((point) => ({ n: point.n_labels, ...point.estimate }))
      .filter((point) => point.value !== null);
    $("curve").classList.toggle("empty", points.length < 2);
    if (points.length < 2) return;
    const least = Math.min(...points.map((point) => point.low ?? point.value));
    const most = Math.max(...points.map((point) => point.high ?? point.value));
    const [first, last] = [points[0].n, points.at(-1).n];
    const x = (n) => 40 + (194 * (n - first)) / (last - first || 1);
    const y = (value) => 90 - (82 * (value - least)) / (most - least || 1);
    const line = (part) => points.map((point) => `${x(point.n)},${y(point[part] ?? point.value)}`);
    $("curve").replaceChildren(
      svg("polygon", { points: [...line("low"), ...line("high").reverse()].join(" ") }),
      svg("polyline", { points: line("value").join(" ") }),
      ...[least, most].map((value) => svg("text", { x: 0, y: y(value) + 4 }, figure(review)(value))),
      svg("text", { x: 40, y: 106 }, count(first)),
      svg("text", { x: 234, y: 106, "text-anchor": "end" }, `${count(last)} labels`),
    );
  }

  function showCounts(reply) {
    const labelled = element("b", {}, count(reply.n_labels));
    $("tally").replaceChildren(labelled, ` of ${count(reply.n_samples)} samples are labelled.`);
    const classes = [...reply.classes].sort((a, b) => b.count - a.count);
    const bar = (entry) => element("progress", { max: classes[0].count || 1, value: entry.count });
    $("counts").replaceChildren(
      ...classes.map((entry) => {
        const name = element("span", { title: entry.name }, entry.name);
        return element("li", {}, name, bar(entry), count(entry.count));
      }),
    );
  }

  function show(reply) {
    const review = reply.review;
    showCounts(reply);
    drawCurve(review);
    $("estimate").textContent =
      (review?.estimate.value ?? null) === null
        ? "No estimate yet: it needs a few labels of each class."
        : `Estimated ${review.measure}: ${range(review.estimate, figure(review))}, ` +
          `from ${count(reply.n_reviewed)} labels.`;
    $("advice").textContent = review?.advice ?? "";
    $("warnings").textContent = review?.warnings.join(" ") ?? "";
    const audited = `Audit of ${count(reply.n_audited)} random samples`;
    const right = reply.multilabel ? "have every finding right" : "are right";
    $("audit").textContent = reply.audit
      ? `${audited}: ${range(reply.audit, percent)} ${right}. ${reply.audit_note}`
      : reply.n_audited ? `${audited}: its result comes with the next estimate.` : "";
    for (const [queue, n] of Object.entries(reply.lengths)) $(`n-${queue}`).textContent = n || "";
    const doing = { review: "Estimating…", predictions: "Writing predictions…" };
    for (const task of Object.keys(doing)) $(task).disabled = reply.running.includes(task);
    doing.audit = "Drawing the audit…";
    $("messages").textContent = Object.keys(doing)
      .map((task) => (reply.running.includes(task) ? doing[task] : reply.messages[task]))
      .join(" ");
    showError("progress", reply.failure);
  }

  const update = (route, fields) =>
    request(route, fields).then(show, (error) => showError("progress", error.message));

  // This also tells the server that the tab is open, so that its question stays its own.
  async function poll() {
    await update("progress");
    setTimeout(poll, POLL_MILLISECONDS);
  }

  for (const task of ["review", "predictions"]) {
    $(task).addEventListener("click", () => update("start", { task }));
  }
  poll();
  return { showCounts };
})();

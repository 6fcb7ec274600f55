// The estimate against the number of labels, with its interval.

import { count, percent } from "./dom.js";

const [WIDTH, HEIGHT, LEFT, BOTTOM, TOP] = [360, 130, 44, 20, 8];

function shape(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** Returns nothing unless the review has an estimate, and two points that have one. */
export function curve({ curve: all, estimate, measure }) {
  const points = all.filter((point) => point.estimate.value != null && point.estimate.low != null);
  if (estimate.value == null || points.length < 2) return null;
  const [first, last] = [points[0].n_labels, points.at(-1).n_labels];
  const low = Math.min(...points.map((point) => point.estimate.low));
  const high = Math.max(...points.map((point) => point.estimate.high));
  const line = (part) => points.map((point) => [
    LEFT + ((WIDTH - LEFT - 4) * (point.n_labels - first)) / (last - first || 1),
    TOP + ((HEIGHT - BOTTOM - TOP) * (high - point.estimate[part])) / (high - low || 1),
  ].join());
  const text = (x, y, anchor, words) => shape("text", { x, y, "text-anchor": anchor }, words);
  const figure = measure === "accuracy" ? percent : (value) => value.toFixed(2);
  return shape("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, class: "curve", role: "img", "aria-label": `The estimated ${measure} against the number of labels` },
    shape("polygon", { points: [...line("high"), ...line("low").reverse()].join(" ") }),
    shape("polyline", { points: line("value").join(" ") }),
    text(LEFT - 6, TOP + 6, "end", figure(high)), text(LEFT - 6, HEIGHT - BOTTOM, "end", figure(low)),
    text(LEFT, HEIGHT - 4, "start", count(first)), text(WIDTH - 4, HEIGHT - 4, "end", `${count(last)} labels`));
}

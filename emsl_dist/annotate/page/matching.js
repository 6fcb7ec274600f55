// Which classes some typed text may mean.

import { state } from "./api.js";

const tidy = (text) => text.normalize("NFKC").trim().replace(/\s+/g, " ");
const folded = (text) => (state.case_sensitive ? tidy(text) : tidy(text).toLowerCase());
const loose = (text) => tidy(text.replace(/[_\-]/g, " ")).toLowerCase();

export const named = (text) => state.classes.find(({ name }) => folded(name) === folded(text));

export const keyed = (text) => state.classes.find(({ key }) => key === text.toLowerCase());

export const beginsLongerKey = (text) =>
  state.classes.some(({ key }) => key !== text && key?.startsWith(text));

/** The class that the text names or is the key of, if any, and then all that it resembles. */
export function matches(text, likeliest = []) {
  const wanted = loose(text);
  const spaced = (entry) => !state.case_sensitive && loose(entry.name) === wanted;
  const sure = named(text) ?? keyed(text) ?? state.classes.find(spaced);
  const place = (entry) => (likeliest.indexOf(entry.name) + 1 || 99) / 100;
  const ranked = state.classes
    .map((entry) => [distance(wanted, loose(entry.name)) + place(entry), entry])
    .filter(([rank, entry]) => rank < Infinity && entry !== sure)
    .sort(([a], [b]) => a - b);
  return { sure, similar: ranked.map(([, entry]) => entry) };
}

function distance(text, name) {
  if (!text) return Infinity;
  if (name.startsWith(text)) return 0;
  const [typed, words] = [text.split(" "), name.split(" ")];
  if (typed.every((part) => words.some((word) => word.startsWith(part)))) return 1;
  if (name.includes(text)) return 2;
  const allowed = Math.min(Math.floor(text.length / 4), 3);
  const slips = allowed ? slipsFromStart(text, name) : Infinity;
  return slips <= allowed ? 2 + slips : Infinity;
}

/** The fewest changed, missing or surplus letters by which the text differs from a start of the name. */
function slipsFromStart(text, name) {
  let row = Array.from({ length: name.length + 1 }, (_, at) => at);
  for (let i = 1; i <= text.length; i++) {
    const next = [i];
    for (let j = 1; j <= name.length; j++) {
      next[j] = Math.min(row[j] + 1, next[j - 1] + 1, row[j - 1] + (text[i - 1] !== name[j - 1]));
    }
    row = next;
  }
  return Math.min(...row);
}

// The verdicts of `nperf diff` on each function, as the table and the graph show them.
import { element } from "./dom.js";

/**
 * @import { Model } from "./model.js"
 * @import { Change, Verdict } from "./payload.js"
 * @typedef {Map<string, Verdict & {rank: number}>} Verdicts
 */

/** @type {WeakMap<Model, Verdicts>} */
const verdictsOfModel = new WeakMap();

/**
 * By the functions' names. It is empty unless the page is a diff.
 * @param {Model} model
 */
export function verdictsOf(model) {
  let verdicts = verdictsOfModel.get(model);
  if (!verdicts) {
    verdicts = new Map(model.head.comparison?.functions.map((verdict, rank) => [verdict.name, { ...verdict, rank }]));
    verdictsOfModel.set(model, verdicts);
  }
  return verdicts;
}

/** @param {Change} change */
function directionOf({ isCertain, points }) {
  if (!isCertain || !points) return "";
  return points > 0 ? "grew" : "shrank";
}

/**
 * The name of a function's colour: a strong one if its own weight changed, and a pale one if only its total did.
 * @param {Verdict | undefined} verdict
 */
export function colourOfVerdict(verdict) {
  if (verdict && directionOf(verdict.self)) return directionOf(verdict.self);
  return verdict && directionOf(verdict.total) ? `${directionOf(verdict.total)}-below` : "unchanged";
}

/** @param {Verdict | undefined} verdict */
export function verdictCell(verdict) {
  if (!verdict) return element("div", "change");
  const figures = [verdict.self, verdict.total].map((change) =>
    Object.assign(element("span", directionOf(change), `${change.text} `), { title: change.detail }),
  );
  return element("div", "change", element("b", "grew", verdict.hasFailed ? "! " : ""), ...figures);
}

// The cells that the table and the pane of details are made of.
import { element } from "./dom.js";
import { cachedPathOf } from "./names.js";
import { showShare, showWeight } from "./units.js";

/** @import { Model } from "./model.js" */

/** A name up to this long is shown whole. */
const SHORT_NAME = 50;

/**
 * Text that gives way before `split` when room is short.
 * @param {string} text @param {number} split @param {string} whole
 */
export function shrinkingCell(text, split, whole) {
  const front = element("span", "front", element("bdi", "", text.slice(0, split)));
  const cell = element("div", "shrinks", front, element("span", "back", text.slice(split)));
  cell.title = whole;
  return cell;
}

/** @param {Model} model @param {number} frame */
export function nameCell(model, frame) {
  const whole = model.nameOf(frame);
  const path = cachedPathOf(whole);
  const text = whole.length <= SHORT_NAME ? whole : path.join("::");
  const cell = shrinkingCell(text, Math.max(0, text.lastIndexOf(path[path.length - 1])), whole);
  cell.prepend(element("i", `swatch ${model.frames[frame].kind}`));
  return cell;
}

/** @param {Model} model @param {number} weight @param {number} total */
export function weightCell({ series }, weight, total) {
  const texts = weight ? [showWeight(series, weight, true), showShare(weight, total)] : [];
  const cell = element("div", "weight", ...texts.map((text) => element("span", "", `${text} `)));
  cell.style.setProperty("--share", `${(100 * weight) / (total || 1)}%`);
  return cell;
}

// Names a box of the flame graph in a way that holds for another recording too, and finds the box of such a name.
import { find, heaviestMatch } from "./search.js";

/**
 * @import { Box, Graph } from "./graph.js"
 * @import { Measure } from "./measure.js"
 * @import { Grouping, Model } from "./model.js"
 * @import { Found } from "./search.js"
 * @typedef {{name: string, path: string[]}} Zoom The path has a key for each frame from the top down to the named one.
 * @typedef {{model: Model, grouping: Grouping, measured: Measure, graph: Graph}} Picture
 */

/** No stack has more frames. */
const LONGEST_PATH = 2 ** 21;

/**
 * A few letters that stand for a frame among the children of one box. Whole names would make links of many kilobytes.
 * @param {string} kind @param {string} name
 */
export function frameKey(kind, name) {
  let hash = 0;
  for (const letter of kind + name) hash = Math.imul(hash ^ letter.charCodeAt(0), 0x01000193) + 1;
  return (hash >>> 1).toString(36);
}

/** @param {Model} model @param {Box} box */
function keyOfBox(model, { frame }) {
  return frameKey(model.frames[frame].kind, model.nameOf(frame));
}

/** @param {Model} model @param {Box} box @returns {Zoom | null} */
export function zoomTo(model, box) {
  const below = box.path().slice(1);
  return box.depth ? { name: model.nameOf(box.frame), path: below.map((step) => keyOfBox(model, step)) } : null;
}

/**
 * A recursion is written once, with its count.
 * @param {string[]} path
 */
export function writePath(path) {
  const words = [];
  for (let at = 0; at < path.length; ) {
    let end = at + 1;
    while (path[end] === path[at]) end++;
    words.push(end - at > 1 ? `${path[at]}*${end - at}` : path[at]);
    at = end;
  }
  return words.join(".");
}

/** @param {string} text */
export function readPath(text) {
  const path = [];
  for (const word of text.split(".").filter(Boolean)) {
    const [key, count = "1"] = word.split("*");
    for (let left = Number(count); left > 0 && path.length < LONGEST_PATH; left--) path.push(key);
  }
  return path;
}

/**
 * The box of the heaviest match, if the view keeps any.
 * @param {Picture} picture @param {Found} found
 */
export function boxOfMatch({ model, measured, graph }, found) {
  const trace = heaviestMatch(model, found, measured.weights);
  /** @type {Box | undefined} */
  let box = graph.root;
  for (const frame of trace < 0 ? [] : graph.framesOf(trace)) {
    box = graph.childrenOf(box).find((child) => child.frame === frame);
    if (!box || found.frames[frame]) return box;
  }
  return undefined;
}

/**
 * The box at the end of the path. Failing that, the heaviest of that name, or else the nearest caller that there is.
 * @param {Picture} picture @param {Zoom} zoom
 */
export function boxOfZoom(picture, { name, path }) {
  const { model, grouping, graph } = picture;
  let box = graph.root;
  for (const key of path) {
    const child = graph.childrenOf(box).find((child) => keyOfBox(model, child) === key);
    if (!child) break;
    box = child;
  }
  if (box.depth && box.depth === path.length) return box;
  const named = find(model, grouping, (other) => other === name);
  return boxOfMatch(picture, named) ?? box;
}

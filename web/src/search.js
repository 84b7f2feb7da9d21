// Finds the frames that a text or a name stands for, and the traces that have them.
import { shortNameOf } from "./names.js";

/**
 * @import { Grouping, Model } from "./model.js"
 * @import { Tree } from "./tree.js"
 * @typedef {ReturnType<typeof find>} Found
 * @typedef {(name: string) => boolean} Matcher
 */

/**
 * The text is a regex, unless one of `names` has it as it stands, as with `[unsampled]`. Case counts only if it has a
 * capital. A name matches whole, or as it is shown without its arguments.
 * @param {string} text @param {string[]} names
 * @returns {{matches: Matcher | null, complaint: string}}
 */
export function parseSearch(text, names) {
  if (!text) return { matches: null, complaint: "" };
  const flags = /[A-Z]/.test(text.replace(/\\./g, "")) ? "" : "i";
  /** @param {RegExp} pattern @returns {Matcher} */
  const matcher = (pattern) => (name) => pattern.test(name) || pattern.test(shortNameOf(name));
  const escaped = text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  const literally = matcher(new RegExp(escaped, flags));
  if (escaped === text || names.some(literally)) return { matches: literally, complaint: "" };
  try {
    return { matches: matcher(new RegExp(text, flags)), complaint: "" };
  } catch (error) {
    return { matches: null, complaint: `not a regex: ${String(error).split(": ").at(-1)?.toLowerCase()}` };
  }
}

/**
 * For each node, the outermost one on its path whose frame is wanted, or 0.
 * @param {Tree} tree @param {Uint8Array} isWanted
 */
function outermostMatches({ parent, frame }, isWanted) {
  const found = new Int32Array(parent.length);
  for (let node = 1; node < found.length; node++) found[node] = found[parent[node]] || isWanted[frame[node]] * node;
  return found;
}

/**
 * The frames whose names match, and the traces that have such a frame.
 * @param {Model} model @param {Grouping} grouping @param {Matcher} matches
 */
export function find(model, grouping, matches) {
  const frames = new Uint8Array(model.frames.length);
  // The root matches nothing.
  for (let frame = 1; frame < frames.length; frame++) {
    if (matches(model.nameOf(frame))) frames[frame] = 1;
  }
  const inCalls = outermostMatches(model.calls, frames);
  const inGroups = outermostMatches(grouping.tree, frames);
  const { leaves } = model;
  const { nodes } = grouping;
  const traces = new Uint8Array(leaves.length);
  for (let at = 0; at < traces.length; at++) traces[at] = inCalls[leaves[at]] | inGroups[nodes[at]] ? 1 : 0;
  return { frames, traces, inCalls };
}

/**
 * A trace through the match that has the most weight, or -1.
 * @param {Model} model @param {Found} found @param {Float64Array} weights
 */
export function heaviestMatch({ leaves }, { traces, inCalls }, weights) {
  const ofMatch = new Float64Array(inCalls.length);
  for (let trace = 0; trace < traces.length; trace++) ofMatch[inCalls[leaves[trace]]] += traces[trace] * weights[trace];
  /** @param {number} trace */
  const weightOfMatch = (trace) => ofMatch[inCalls[leaves[trace]]];
  let best = -1;
  for (let trace = 0; trace < traces.length; trace++) {
    if (!traces[trace] || !weights[trace]) continue;
    const lead = best < 0 ? 1 : weightOfMatch(trace) - weightOfMatch(best) || weights[trace] - weights[best];
    if (lead > 0) best = trace;
  }
  return best;
}

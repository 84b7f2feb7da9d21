// The boxes of the flame graph. Only those that get drawn are ever made, so a zoom costs little in any profile.
import { BLOCKED, PREEMPTED } from "./model.js";
import { lowerBound } from "./tree.js";

/**
 * @import { Grouping, Model } from "./model.js"
 * @import { Measure } from "./measure.js"
 * @import { Tree } from "./tree.js"
 * @typedef {{root: Box, inverted: boolean, childrenOf(box: Box): Box[], framesOf(trace: number): number[]}} Graph
 */

export class Box {
  weight = 0;
  samples = 0;
  blocked = 0;
  preempted = 0;
  /** The heaviest first; null until they are asked for. @type {Box[] | null} */
  children = null;

  /** @param {Box | null} parent @param {number} frame @param {(box: Box) => Box[]} expand */
  constructor(parent, frame, expand) {
    this.parent = parent;
    /** @type {number} */
    this.depth = parent ? parent.depth + 1 : 0;
    this.frame = frame;
    this.expand = expand;
  }

  /** The boxes from the root down to this one. */
  path() {
    const path = [];
    for (let box = /** @type {Box | null} */ (this); box; box = box.parent) path.push(box);
    return path.reverse();
  }
}

/**
 * Callers above callees. A box is a range of the sorted traces, weighed by running sums.
 * @param {Model} model @param {Grouping} grouping @param {Measure} measured
 */
function topDown(model, { tree: groups, order, sortedNodes, sortedLeaves }, measured) {
  /** @param {Float64Array} amounts @param {number} [activity] Only the traces of that activity count. */
  function runningSums(amounts, activity) {
    const sums = new Float64Array(order.length + 1);
    if (activity !== undefined && !model.hasWaits) return sums;
    for (let at = 0; at < order.length; at++) {
      const counts = activity === undefined || model.activity[order[at]] === activity;
      sums[at + 1] = sums[at] + (counts ? amounts[order[at]] : 0);
    }
    return sums;
  }
  const weight = runningSums(measured.weights);
  const samples = runningSums(measured.samples);
  const blocked = runningSums(measured.weights, BLOCKED);
  const preempted = runningSums(measured.weights, PREEMPTED);

  /** A tree, and for each of the sorted traces its node in it. @typedef {{tree: Tree, keys: Int32Array}} Part */
  const inGroups = { tree: groups, keys: sortedNodes };
  const inCalls = { tree: model.calls, keys: sortedLeaves };

  /**
   * @param {Box | null} parent @param {Part} part @param {number} node @param {number} from @param {number} to
   * @returns {Box}
   */
  function make(parent, part, node, from, to) {
    const box = new Box(parent, part.tree.frame[node], (box) => {
      if (part === inCalls) return split(box, inCalls, node, from, to);
      // The traces of this very group come first and go on to their calls. The rest are in groups inside it.
      const own = lowerBound(sortedNodes, from, to, node + 1);
      return split(box, inCalls, 0, from, own).concat(split(box, inGroups, node, own, to));
    });
    box.weight = weight[to] - weight[from];
    box.samples = samples[to] - samples[from];
    box.blocked = blocked[to] - blocked[from];
    box.preempted = preempted[to] - preempted[from];
    return box;
  }

  /** @param {Box} parent @param {Part} part @param {number} node @param {number} from @param {number} to */
  function split(parent, part, node, from, to) {
    const { keys } = part;
    const { end } = part.tree;
    const boxes = [];
    let child = node + 1;
    let at = lowerBound(keys, from, to, child);
    while (at < to) {
      while (end[child] <= keys[at]) child = end[child];
      const stop = lowerBound(keys, at, to, end[child]);
      if (weight[stop] > weight[at]) boxes.push(make(parent, part, child, at, stop));
      at = stop;
    }
    return boxes;
  }

  return make(null, inGroups, 0, 0, order.length);
}

/**
 * Callees above callers. Each trace waits in one box, and moves a frame outward when that box is expanded.
 * @param {Model} model @param {Grouping} grouping @param {Measure} measured
 */
function bottomUp({ calls, leaves, activity, frames }, { tree: groups, nodes, order }, measured) {
  /** A node of the calls if positive, of the groups if negative, and 0 past the outermost frame. */
  const next = leaves.map((leaf, trace) => leaf || -nodes[trace]);
  /** While a box is split: each frame's place among the parts, counted from 1. */
  const placeOfFrame = new Int32Array(frames.length);

  /** @param {Box | null} parent @param {number} frame @param {number[]} traces */
  function make(parent, frame, traces) {
    const box = new Box(parent, frame, (box) => split(box, traces.splice(0)));
    for (const trace of traces) {
      const own = measured.weights[trace];
      box.weight += own;
      box.samples += measured.samples[trace];
      if (activity[trace] === BLOCKED) box.blocked += own;
      if (activity[trace] === PREEMPTED) box.preempted += own;
    }
    return box;
  }

  /** @param {Box} parent @param {number[]} traces @returns {Box[]} */
  function split(parent, traces) {
    /** @type {{frame: number, traces: number[]}[]} */
    const parts = [];
    for (const trace of traces) {
      const node = next[trace];
      if (node === 0) continue;
      let frame;
      if (node > 0) {
        frame = calls.frame[node];
        // After its outermost call, a trace goes on to its groups.
        next[trace] = calls.parent[node] || -nodes[trace];
      } else {
        frame = groups.frame[-node];
        next[trace] = -groups.parent[-node];
      }
      if (placeOfFrame[frame] === 0) {
        parts.push({ frame, traces: [] });
        placeOfFrame[frame] = parts.length;
      }
      parts[placeOfFrame[frame] - 1].traces.push(trace);
    }
    for (const { frame } of parts) placeOfFrame[frame] = 0;
    return parts.map(({ frame, traces }) => make(parent, frame, traces));
  }

  const kept = [];
  for (let trace = 0; trace < order.length; trace++) if (measured.weights[trace] > 0) kept.push(trace);
  return make(null, 0, kept);
}

/**
 * @param {Model} model @param {Grouping} grouping @param {Measure} measured @param {boolean} inverted
 * @returns {Graph}
 */
export function buildGraph(model, grouping, measured, inverted) {
  const { calls, leaves } = model;
  const root = inverted ? bottomUp(model, grouping, measured) : topDown(model, grouping, measured);
  /** @param {Box} box */
  const childrenOf = (box) => {
    box.children ??= box.expand(box).sort((a, b) => b.weight - a.weight);
    return box.children;
  };
  return {
    root,
    inverted,
    childrenOf,
    /** From the top of the graph down. */
    framesOf(trace) {
      const frames = [];
      for (let node = leaves[trace]; node; node = calls.parent[node]) frames.push(calls.frame[node]);
      const { tree } = grouping;
      for (let node = grouping.nodes[trace]; node; node = tree.parent[node]) frames.push(tree.frame[node]);
      return inverted ? frames : frames.reverse();
    },
  };
}

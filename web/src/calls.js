// Merges the stacks of addresses into a tree of functions, whole or tidy.
import { TreeBuilder, gather, sortByKey } from "./tree.js";

/**
 * @import { Model } from "./model.js"
 * @typedef {ReturnType<typeof buildCalls>} Calls
 */

/** The roles of a site, as in src/analysis/roles.rs. A library's lies between the two. */
export const OWN = 0;
const SCAFFOLDING = 2;

/**
 * Each stack's node. The tidy rule is that of src/analysis/reshape.rs: scaffolding goes, and so does a library's frame
 * that the program's own code follows.
 * @param {Model} model @param {TreeBuilder} builder @param {boolean} isTidy
 */
function addStacks({ stacks: { caller, location }, sites: { role }, firstSite, frameOfSite }, builder, isTidy) {
  const nodes = new Int32Array(caller.length);
  /** The node of each stack's own frames alone. */
  const ownNodes = isTidy ? new Int32Array(caller.length) : nodes;
  for (let stack = 1; stack < caller.length; stack++) {
    let node = nodes[caller[stack]];
    let ownNode = ownNodes[caller[stack]];
    const end = firstSite[location[stack] + 1];
    for (let site = firstSite[location[stack]]; site < end; site++) {
      if (!isTidy || role[site] === OWN) {
        ownNode = builder.child(ownNode, frameOfSite[site]);
        node = ownNode;
      } else if (role[site] !== SCAFFOLDING) {
        node = builder.child(node, frameOfSite[site]);
      }
    }
    nodes[stack] = node;
    ownNodes[stack] = ownNode;
  }
  return nodes;
}

/** @param {Model} model @param {boolean} isTidy */
export function buildCalls(model, isTidy) {
  const { stacks, traces, firstSite, frameOfSite, markers } = model;
  const builder = new TreeBuilder(stacks.caller.length);
  const leaves = gather(addStacks(model, builder, isTidy && model.canTidy), traces.stack);
  const { stack, state, borrowed, uncertain, ending } = traces;
  for (let trace = 0; trace < leaves.length; trace++) {
    let node = leaves[trace];
    // A stack of nothing but scaffolding keeps its innermost frame.
    if (node === 0 && stack[trace]) {
      node = builder.child(node, frameOfSite[firstSite[stacks.location[stack[trace]] + 1] - 1]);
    }
    if (borrowed[trace]) node = builder.child(node, markers.borrowed);
    if (uncertain[trace]) node = builder.child(node, markers.uncertain);
    const last = markers.ofEnding[ending[trace]] || markers.ofState[state[trace]];
    if (last) node = builder.child(node, last);
    leaves[trace] = node || builder.child(node, markers.noFrames);
  }
  const tree = builder.finish(leaves);
  return { tree, leaves, byLeaf: sortByKey(leaves, tree.end.length).order };
}

/**
 * The innermost site of a trace that is the program's own, or else -1.
 * @param {Model} model @param {number} trace
 */
export function ownSiteOf({ stacks, traces, sites, firstSite }, trace) {
  for (let stack = traces.stack[trace]; stack; stack = stacks.caller[stack]) {
    const location = stacks.location[stack];
    for (let site = firstSite[location + 1] - 1; site >= firstSite[location]; site--) {
      if (sites.role[site] === OWN) return site;
    }
  }
  return -1;
}

// The profile as the views need it: frames, the tree of calls, and the threads' tracks.
import { TreeBuilder, gather, sortByKey } from "./tree.js";

/**
 * @import { Payload } from "./payload.js"
 * @typedef {"code" | "inlined" | "kernel" | "unnamed" | "blocked" | "preempted" | "counted" | "thread" | "span"
 *   | "truncated" | "borrowed" | "uncertain"} Kind
 * @typedef {{name: number, kind: Kind, module: string}} Frame
 * @typedef {{name: string, tid: number, pid: number, process: string, onCpu: number, total: number}} Track
 * @typedef {ReturnType<Model["groupedBy"]>} Grouping
 */

/** The kinds of time that have a switch. */
export const ACTIVITIES = ["running", "blocked", "preempted"];

/** By a trace's state: its index in ACTIVITIES, and the leaf frame that shows it. State 0 is a sample. */
const STATES = /** @type {const} */ ([
  [0, "", "code"],
  [1, "[off-cpu]", "blocked"],
  [2, "[preempted]", "preempted"],
  [0, "[kernel]", "counted"],
  [0, "[unsampled]", "counted"],
]);

export const UNSAMPLED = STATES.findIndex((state) => state[1] === "[unsampled]");

export class Model {
  /** Frame 0 is the root of the graph. @type {Frame[]} */
  frames = [];
  /** @type {Map<string, number>} */
  #madeUp = new Map();

  /** @param {Payload} payload */
  constructor(payload) {
    this.head = payload.head;
    this.sites = payload.sites;
    this.stacks = payload.stacks;
    this.traces = payload.traces;
    this.entries = payload.entries;
    /** The functions' names, then those of the frames that are no functions. */
    this.names = [...this.head.functions];
    this.#frame("thread", "all");

    /** A location's sites run from its number here to the next. */
    this.firstSite = new Int32Array(payload.locations.frameCount.length + 1);
    payload.locations.frameCount.forEach((count, at) => (this.firstSite[at + 1] = this.firstSite[at] + count));
    this.activity = gather(
      Int32Array.from(STATES, (state) => state[0]),
      this.traces.state,
    );
    const { tree, leaves } = this.#buildCalls(this.#frameSites(payload.locations));
    this.calls = tree;
    /** Each trace's node in `calls`. */
    this.leaves = leaves;
    this.byLeaf = sortByKey(leaves, tree.end.length).order;

    const { tracks, trackOfThread } = this.#buildTracks();
    this.tracks = tracks;
    this.trackOfTrace = gather(trackOfThread, this.traces.thread);

    /** The first, which is empty, stands for no span. */
    this.spanNames = [...new Set(["", ...this.head.spans.map((span) => span.name)])];
    const places = new Map(this.spanNames.map((name, at) => [name, at]));
    /** Each trace's innermost span, in `spanNames`. */
    this.spanOfTrace = gather(
      Int32Array.from(this.head.spans, (span) => places.get(span.name) ?? 0),
      this.traces.span,
    );
  }

  /**
   * A frame that is no function.
   * @param {Kind} kind @param {string} name
   */
  #frame(kind, name) {
    const key = `${kind} ${name}`;
    const frame = this.#madeUp.get(key) ?? this.frames.push({ name: this.names.push(name) - 1, kind, module: "" }) - 1;
    this.#madeUp.set(key, frame);
    return frame;
  }

  /**
   * The frame of each site.
   * @param {Payload["locations"]} locations
   */
  #frameSites(locations) {
    /** @type {Kind[]} */
    const kinds = ["code", "inlined", "kernel", "unnamed"];
    const known = new Int32Array(kinds.length * this.names.length);
    const frames = new Int32Array(this.sites.name.length);
    for (let location = 0; location < locations.module.length; location++) {
      const module = this.head.modules[locations.module[location]];
      const physical = module.isKernel ? 2 : locations.named[location] ? 0 : 3;
      for (let site = this.firstSite[location]; site < this.firstSite[location + 1]; site++) {
        const name = this.sites.name[site];
        const kind = site > this.firstSite[location] ? 1 : physical;
        const key = kinds.length * name + kind;
        frames[site] = known[key] ||= this.frames.push({ name, kind: kinds[kind], module: module.name }) - 1;
      }
    }
    return frames;
  }

  /**
   * Merges the stacks of addresses into stacks of functions.
   * @param {Int32Array} frameOfSite
   */
  #buildCalls(frameOfSite) {
    const builder = new TreeBuilder();
    const { caller, location } = this.stacks;
    const nodes = new Int32Array(caller.length);
    for (let stack = 1; stack < caller.length; stack++) {
      let node = nodes[caller[stack]];
      const end = this.firstSite[location[stack] + 1];
      for (let site = this.firstSite[location[stack]]; site < end; site++)
        node = builder.child(node, frameOfSite[site]);
      nodes[stack] = node;
    }
    const leaves = gather(nodes, this.traces.stack);
    this.#addLeafMarkers(builder, leaves);
    return { tree: builder.finish(leaves), leaves };
  }

  /**
   * Puts the markers after each trace's stack: `[borrowed]`, `[uncertain]`, and last its state.
   * @param {TreeBuilder} builder @param {Int32Array} leaves Each trace's node, which is moved to its last marker.
   */
  #addLeafMarkers(builder, leaves) {
    const stateMarkers = STATES.map(([, name, kind]) => (name ? this.#frame(kind, name) : 0));
    const borrowedMarker = this.#frame("borrowed", "[borrowed]");
    const uncertainMarker = this.#frame("uncertain", "[uncertain]");
    const { state, borrowed, uncertain } = this.traces;
    for (let trace = 0; trace < leaves.length; trace++) {
      let node = leaves[trace];
      if (borrowed[trace]) node = builder.child(node, borrowedMarker);
      if (uncertain[trace]) node = builder.child(node, uncertainMarker);
      const stateMarker = stateMarkers[state[trace]];
      if (stateMarker) node = builder.child(node, stateMarker);
      if (node === 0) node = builder.child(node, this.#frame("unnamed", "[no frames]"));
      leaves[trace] = node;
    }
  }

  /** One track a thread, the busiest first. A thread that was renamed goes by its last name. */
  #buildTracks() {
    /** @type {Map<string, Track>} */
    const byId = new Map();
    const ofThread = this.head.threads.map((thread) => {
      const key = thread.tid ? `${thread.pid} ${thread.tid}` : `0 0 ${thread.name}`;
      const track = Object.assign(byId.get(key) ?? { onCpu: 0, total: 0 }, thread);
      byId.set(key, track);
      return track;
    });
    const { trace, weight } = this.entries;
    const weights = new Float64Array(this.activity.length);
    for (let entry = 0; entry < trace.length; entry++) weights[trace[entry]] += weight[entry];
    const [total, onCpu] = [0, 1].map(() => new Float64Array(ofThread.length));
    for (let at = 0; at < weights.length; at++) {
      total[this.traces.thread[at]] += weights[at];
      if (this.activity[at] === 0) onCpu[this.traces.thread[at]] += weights[at];
    }
    ofThread.forEach((track, thread) => {
      track.total += total[thread];
      track.onCpu += onCpu[thread];
    });
    const tracks = [...byId.values()].filter((track) => track.total > 0).sort((a, b) => b.onCpu - a.onCpu);
    const places = new Map(tracks.map((track, at) => [track, at]));
    return { tracks, trackOfThread: Int32Array.from(ofThread, (track) => places.get(track) ?? 0) };
  }

  /**
   * The tree of what stands above the calls: a thread, spans and `[truncated]`.
   * @param {string} groupBy
   */
  groupedBy(groupBy) {
    const builder = new TreeBuilder();
    const { threads, spans } = this.head;
    const threadNodes = threads.map(({ roots }) => {
      const label = roots[groupBy];
      return label === null ? 0 : builder.child(0, this.#frame("thread", label));
    });
    const spanFrames = spans.map((span, at) => (at ? this.#frame("span", `[span:${span.name}]`) : 0));
    const truncated = this.#frame("truncated", "[truncated]");
    /** @type {Map<number, number>} */
    const spanNodes = new Map();
    /** @param {number} root @param {number} span */
    const spanNode = (root, span) => {
      const missing = [];
      for (; span && !spanNodes.has(root * spans.length + span); span = spans[span].parent) missing.push(span);
      let node = spanNodes.get(root * spans.length + span) ?? root;
      for (const inner of missing.reverse()) {
        node = builder.child(node, spanFrames[inner]);
        spanNodes.set(root * spans.length + inner, node);
      }
      return node;
    };
    const { thread, span, cut } = this.traces;
    const nodes = new Int32Array(thread.length);
    for (let trace = 0; trace < nodes.length; trace++) {
      const node = span[trace] ? spanNode(threadNodes[thread[trace]], span[trace]) : threadNodes[thread[trace]];
      nodes[trace] = cut[trace] ? builder.child(node, truncated) : node;
    }
    const tree = builder.finish(nodes);
    // In this order, the traces below any box of the flame graph are next to each other.
    const { order } = sortByKey(nodes, tree.end.length, this.byLeaf);
    return { tree, nodes, order, sortedNodes: gather(nodes, order), sortedLeaves: gather(this.leaves, order) };
  }

  /** @param {number} frame */
  nameOf(frame) {
    return this.names[this.frames[frame].name];
  }
}

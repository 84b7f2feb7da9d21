// The profile as the views need it: frames, the tree of calls, and the threads' tracks.
import { OWN, buildCalls } from "./calls.js";
import { TreeBuilder, gather, sortByKey } from "./tree.js";

/**
 * @import { Calls } from "./calls.js"
 * @import { Payload, Series } from "./payload.js"
 * @typedef {"code" | "inlined" | "kernel" | "unnamed" | "blocked" | "preempted" | "counted" | "thread" | "span"
 *   | "truncated" | "borrowed" | "uncertain"} Kind
 * @typedef {{name: number, kind: Kind, module: string}} Frame
 * @typedef {{name: string, tid: number, pid: number, process: string}} Track
 * @typedef {ReturnType<Model["groupedBy"]>} Grouping
 */

/** The kinds of time that have a switch. */
export const ACTIVITIES = ["running", "blocked", "preempted"];
export const RUNNING = 0;
export const BLOCKED = 1;
export const PREEMPTED = 2;

/**
 * By a trace's state: its index in ACTIVITIES, and the leaf frame that shows it.
 * @type {{activity: number, marker: string, kind: Kind}[]}
 */
const STATES = [
  { activity: RUNNING, marker: "", kind: "code" },
  { activity: BLOCKED, marker: "[off-cpu]", kind: "blocked" },
  { activity: PREEMPTED, marker: "[preempted]", kind: "preempted" },
  { activity: RUNNING, marker: "[kernel]", kind: "counted" },
  { activity: RUNNING, marker: "[unsampled]", kind: "counted" },
];

/** By a trace's ending, less one: the leaf frame that stands in place of its state's. @type {[Kind, string][]} */
const ENDINGS = [
  ["blocked", "[timer]"],
  ["blocked", "[disk]"],
  ["blocked", "[network]"],
  ["preempted", "[runnable]"],
  ["blocked", "[await]"],
];

/** The state of a sample. Each of the others is that of a measured stretch of time. */
export const SAMPLED = 0;
export const UNSAMPLED = STATES.findIndex((state) => state.marker === "[unsampled]");

const MOST_NAMES_IN_A_POOL = 16;

/** The kinds of frame that a stack can have. @type {Kind[]} */
const FUNCTION_KINDS = ["code", "inlined", "kernel", "unnamed", "thread"];
/** The module of the frames that join two threads' stacks on a critical path. */
const JOINTS = "[path]";

/**
 * For each trace, 1 if it has some weight in any series.
 * @param {Series[]} allSeries @param {number} traceCount
 */
function usedTraces(allSeries, traceCount) {
  const isUsed = new Uint8Array(traceCount);
  for (const { entries } of allSeries) {
    const { trace, weight } = entries;
    for (let entry = 0; entry < trace.length; entry++) {
      if (weight[entry] > 0) isUsed[trace[entry]] = 1;
    }
  }
  return isUsed;
}

/**
 * The name that a pool's threads share.
 * @param {{name: string}} thread
 */
export function poolOf({ name }) {
  let end = name.length;
  while (end > 0 && "0123456789-_:#/ ".includes(name[end - 1])) end--;
  return name.slice(0, end) || name;
}

/**
 * Gives each thread a root for its pool. Returns the roots to open with: many names would each be too thin to read.
 * @param {Payload["head"]} head
 */
function addPoolRoots({ threads, groupBy }) {
  /** @type {Map<string, Set<string>>} */
  const namesOfPool = new Map();
  for (const thread of threads) {
    namesOfPool.set(poolOf(thread), (namesOfPool.get(poolOf(thread)) ?? new Set()).add(thread.name));
  }
  for (const thread of threads) {
    const hasSeveralNames = namesOfPool.get(poolOf(thread))?.size !== 1;
    thread.roots.pool = thread.roots.name && hasSeveralNames ? `${poolOf(thread)}*` : thread.roots.name;
  }
  const isCrowded = [...namesOfPool.values()].some((names) => names.size > MOST_NAMES_IN_A_POOL);
  return groupBy === "name" && isCrowded ? "pool" : groupBy;
}

export class Model {
  /** Frame 0 is the root of the graph. @type {Frame[]} */
  frames = [];
  /** @type {Map<string, number>} */
  #madeUp = new Map();
  /** By activity, and then by track, in the series that is shown. @type {Float64Array[]} */
  trackWeights = [];
  /** By whether they are tidy. @type {Map<boolean, Calls>} */
  #builtCalls = new Map();
  isTidy = true;
  /** Whether the series that is shown has time off the CPU. */
  hasWaits = false;

  /** @param {Payload} payload */
  constructor(payload) {
    this.head = payload.head;
    this.usualGroupBy = addPoolRoots(this.head);
    this.sites = payload.sites;
    this.stacks = payload.stacks;
    this.traces = payload.traces;
    this.allSeries = payload.series;
    /** The one that is shown. */
    this.series = payload.series[0];
    /** The functions' names, then those of the frames that are no functions. */
    this.names = [...this.head.functions];
    this.#frame("thread", "all");

    const { frameCount } = payload.locations;
    /** A location's sites run from its number here to the next. */
    this.firstSite = new Int32Array(frameCount.length + 1);
    for (let location = 0; location < frameCount.length; location++) {
      this.firstSite[location + 1] = this.firstSite[location] + frameCount[location];
    }
    this.activity = gather(
      Int32Array.from(STATES, (state) => state.activity),
      this.traces.state,
    );
    this.frameOfSite = this.#frameSites(payload.locations);
    this.markers = {
      ofState: STATES.map(({ marker, kind }) => (marker ? this.#frame(kind, marker) : 0)),
      ofEnding: [0, ...ENDINGS.map(([kind, marker]) => this.#frame(kind, marker))],
      borrowed: this.#frame("borrowed", "[borrowed]"),
      uncertain: this.#frame("uncertain", "[uncertain]"),
      noFrames: this.#frame("unnamed", "[no frames]"),
    };
    /** Without any frames of libraries, the tidy tree is the whole one. */
    this.canTidy = this.sites.role.some((role) => role !== OWN);

    const isUsed = usedTraces(this.allSeries, this.activity.length);
    const { tracks, trackOfThread } = this.#buildTracks(isUsed);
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
    /** The places in `spanNames` of the spans that are in any series. */
    this.usedSpans = [...new Set(this.spanOfTrace.filter((span, trace) => span > 0 && isUsed[trace]))];
  }

  /**
   * A frame that is no function.
   * @param {Kind} kind @param {string} name
   */
  #frame(kind, name) {
    const key = `${kind} ${name}`;
    let frame = this.#madeUp.get(key);
    if (frame === undefined) {
      frame = this.frames.length;
      this.frames.push({ name: this.names.length, kind, module: "" });
      this.names.push(name);
      this.#madeUp.set(key, frame);
    }
    return frame;
  }

  /**
   * The frame of each site.
   * @param {Payload["locations"]} locations
   */
  #frameSites(locations) {
    /** For each name and kind, its frame, or 0 if it has none yet. */
    const known = new Int32Array(FUNCTION_KINDS.length * this.names.length);
    const frames = new Int32Array(this.sites.name.length);
    for (let location = 0; location < locations.module.length; location++) {
      const module = this.head.modules[locations.module[location]];
      /** @type {Kind} */
      let outermostKind = locations.named[location] ? "code" : "unnamed";
      if (module.isKernel) outermostKind = "kernel";
      if (module.name === JOINTS) outermostKind = "thread";
      for (let site = this.firstSite[location]; site < this.firstSite[location + 1]; site++) {
        const name = this.sites.name[site];
        const kind = site === this.firstSite[location] ? outermostKind : "inlined";
        const key = FUNCTION_KINDS.length * name + FUNCTION_KINDS.indexOf(kind);
        if (known[key] === 0) {
          known[key] = this.frames.length;
          this.frames.push({ name, kind, module: module.name });
        }
        frames[site] = known[key];
      }
    }
    return frames;
  }

  /** The tree of calls, tidy or not, and each trace's node in it. It is built when it is first asked for. */
  get #arranged() {
    const calls = this.#builtCalls.get(this.isTidy) ?? buildCalls(this, this.isTidy);
    this.#builtCalls.set(this.isTidy, calls);
    return calls;
  }

  get calls() {
    return this.#arranged.tree;
  }

  get leaves() {
    return this.#arranged.leaves;
  }

  /**
   * One track for each thread that is in any series. A thread that was renamed goes by its last name.
   * @param {Uint8Array} isUsed By trace.
   */
  #buildTracks(isUsed) {
    /** @type {Map<string, Track>} */
    const byId = new Map();
    const ofThread = this.head.threads.map((thread) => {
      const key = thread.tid ? `${thread.pid} ${thread.tid}` : `0 0 ${thread.name}`;
      const track = Object.assign(byId.get(key) ?? {}, thread);
      byId.set(key, track);
      return track;
    });
    const threadIsUsed = new Uint8Array(ofThread.length);
    for (let trace = 0; trace < isUsed.length; trace++) threadIsUsed[this.traces.thread[trace]] |= isUsed[trace];
    /** @type {Set<Track>} */
    const used = new Set(ofThread.filter((_, thread) => threadIsUsed[thread]));
    const tracks = [...byId.values()].filter((track) => used.has(track));
    const places = new Map(tracks.map((track, at) => [track, at]));
    return { tracks, trackOfThread: Int32Array.from(ofThread, (track) => places.get(track) ?? 0) };
  }

  /**
   * Turns to another series. Frames, traces and tracks keep their numbers, so a view means the same in every series.
   * @param {number} index
   */
  show(index) {
    this.series = this.allSeries[index];
    const { trace, weight } = this.series.entries;
    const { activity, trackOfTrace } = this;
    const weights = ACTIVITIES.map(() => new Float64Array(this.tracks.length));
    for (let entry = 0; entry < trace.length; entry++) {
      weights[activity[trace[entry]]][trackOfTrace[trace[entry]]] += weight[entry];
    }
    this.trackWeights = weights;
    this.hasWaits = [BLOCKED, PREEMPTED].some((waiting) => weights[waiting].some((weight) => weight > 0));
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
    const keyOf = (root, span) => root * spans.length + span;
    /** @param {number} root @param {number} span */
    const spanNode = (root, span) => {
      const missing = [];
      while (span && !spanNodes.has(keyOf(root, span))) {
        missing.push(span);
        span = spans[span].parent;
      }
      let node = spanNodes.get(keyOf(root, span)) ?? root;
      for (const inner of missing.reverse()) {
        node = builder.child(node, spanFrames[inner]);
        spanNodes.set(keyOf(root, inner), node);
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
    const { order } = sortByKey(nodes, tree.end.length, this.#arranged.byLeaf);
    return { tree, nodes, order, sortedNodes: gather(nodes, order), sortedLeaves: gather(this.leaves, order) };
  }

  /**
   * The number of a function's or a marker's name, or -1.
   * @param {string} name
   */
  nameNumbered(name) {
    return this.names.indexOf(name);
  }

  /** @param {number} frame */
  nameOf(frame) {
    return this.names[this.frames[frame].name];
  }
}

// Finds the waits that are far longer than their threads' others.
import { RUNNING, poolOf } from "./model.js";

/**
 * @import { Model } from "./model.js"
 * @typedef {{track: number, trace: number, time: number, length: number}} Wait
 * @typedef {ReturnType<typeof findUnusualWaits>} Unusual
 */

/** In nanoseconds. Schedulers cause shorter ones all the time. */
const SHORTEST_UNUSUAL = 5e6;
/** An unusual wait is this many times as long as all but a small share of its thread's others. */
const TIMES_LONGER = 10;
const SMALL_SHARE = 0.1;
/** A thread that spends this share of its time in one wait is idle. */
const IDLE_SHARE = 0.9;
/** Lengths are counted in classes, of which this many make a doubling. */
const CLASSES_IN_A_DOUBLING = 4;
const LENGTH_CLASSES = 64 * CLASSES_IN_A_DOUBLING;
/** A pool may have this many long waits in its everyday place, or one for half its threads, before they are a habit. */
const FEW_WAITS = 3;
const MOST_UNUSUAL = 200;

/** @param {number} length */
function classOf(length) {
  return Math.min(LENGTH_CLASSES - 1, Math.floor(CLASSES_IN_A_DOUBLING * Math.log2(length + 1)));
}

/**
 * For each track in turn, how many of its waits are in each class of length or above it.
 * @param {Model} model
 */
function countWaits({ series: { entries }, activity, trackOfTrace, tracks }) {
  const counts = new Int32Array(tracks.length * LENGTH_CLASSES);
  for (let entry = 0; entry < entries.trace.length; entry++) {
    const trace = entries.trace[entry];
    if (activity[trace] === RUNNING) continue;
    const count = entries.count[entry];
    counts[trackOfTrace[trace] * LENGTH_CLASSES + classOf(entries.weight[entry] / count)] += count;
  }
  for (let at = counts.length - 1; at > 0; at--) {
    if (at % LENGTH_CLASSES) counts[at - 1] += counts[at];
  }
  return counts;
}

/** @param {Model} model */
function longForTheirThreads(model) {
  const { series, activity, trackOfTrace, trackWeights } = model;
  const { entries } = series;
  const counts = countWaits(model);
  /** @type {Wait[]} */
  const waits = [];
  for (let entry = 0; entry < entries.trace.length; entry++) {
    const trace = entries.trace[entry];
    const length = entries.weight[entry];
    if (activity[trace] === RUNNING || length < SHORTEST_UNUSUAL || entries.count[entry] > 1) continue;
    const track = trackOfTrace[trace];
    const others = counts[track * LENGTH_CLASSES] - 1;
    const comparable = counts[track * LENGTH_CLASSES + classOf(length / TIMES_LONGER)] - 1;
    if (comparable > SMALL_SHARE * others) continue;
    const allTime = trackWeights.reduce((sum, weights) => sum + weights[track], 0);
    if (length < IDLE_SHARE * allTime) waits.push({ track, trace, time: entries.time[entry], length });
  }
  return waits;
}

/**
 * Leaves out the lulls: long waits that a pool often has where it usually waits. `waits` has the longest first.
 * @param {Model} model @param {Wait[]} waits
 */
function withoutLulls({ series: { entries }, activity, tracks, trackOfTrace, traces }, waits) {
  /** @type {Map<string, {threads: number, waits: number, places: Map<number, {all: number, long: number[]}>}>} */
  const pools = new Map();
  const poolOfTrack = tracks.map((track) => {
    const pool = pools.get(poolOf(track)) ?? { threads: 0, waits: 0, places: new Map() };
    pools.set(poolOf(track), pool);
    pool.threads++;
    return pool;
  });
  const placed = waits.map((wait) => {
    const pool = poolOfTrack[wait.track];
    const place = pool.places.get(traces.stack[wait.trace]) ?? { all: 0, long: [] };
    pool.places.set(traces.stack[wait.trace], place);
    place.long.push(wait.length);
    return { wait, pool, place };
  });
  for (let entry = 0; entry < entries.trace.length; entry++) {
    const trace = entries.trace[entry];
    if (activity[trace] === RUNNING) continue;
    const pool = poolOfTrack[trackOfTrace[trace]];
    pool.waits += entries.count[entry];
    const place = pool.places.get(traces.stack[trace]);
    if (place) place.all += entries.count[entry];
  }
  const kept = placed.filter(({ wait, pool, place }) => {
    const habit = place.long[Math.max(FEW_WAITS, Math.floor(pool.threads / 2))] ?? 0;
    return place.all < SMALL_SHARE * pool.waits || wait.length > 2 * habit;
  });
  return kept.map(({ wait }) => wait);
}

/**
 * Those of the series that is shown, the longest first, and the length of each track's longest.
 * @param {Model} model
 */
export function findUnusualWaits(model) {
  const hasLengths = model.hasWaits && model.head.duration > 0 && model.series.unit === "nanoseconds";
  const long = hasLengths ? longForTheirThreads(model).sort((a, b) => b.length - a.length) : [];
  const all = long.length ? withoutLulls(model, long) : [];
  const waits = all.slice(0, MOST_UNUSUAL);
  const longest = new Float64Array(model.tracks.length);
  for (const { track, length } of waits) longest[track] = Math.max(longest[track], length);
  return { hasLengths, waits, longest, leftOut: all.length - waits.length };
}

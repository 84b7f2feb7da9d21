// Adds up the samples that the view keeps: by trace, by function and by line.
import { ACTIVITIES, SAMPLED } from "./model.js";

/**
 * @import { Model } from "./model.js"
 * @import { View } from "./view.js"
 * @typedef {ReturnType<typeof measure>} Measure
 * @typedef {{name: number, frame: number, self: number, total: number}} FunctionRow
 */

/**
 * Each trace's weight and samples in a range of time. A stretch counts for the part of it that lies inside, and
 * the live heap for what lived at the end.
 * @param {Model} model @param {View["range"]} range
 */
function weighTraces({ series, traces, activity, head }, range) {
  const { entries, frees, unit, isLevel, countSamples, sampleWorth } = series;
  const weights = new Float64Array(activity.length);
  const samples = new Float64Array(activity.length);
  const from = range && !isLevel ? range[0] : 0;
  const to = range && range[1] < head.duration ? range[1] : Infinity;
  for (let entry = 0; entry < entries.trace.length; entry++) {
    const trace = entries.trace[entry];
    const time = entries.time[entry];
    if (range && traces.state[trace] !== SAMPLED && unit === "nanoseconds") {
      weights[trace] += Math.max(0, Math.min(to, time + entries.weight[entry]) - Math.max(from, time));
    } else if (time >= from && time < to) {
      weights[trace] += entries.weight[entry];
      samples[trace] += entries.count[entry];
    }
  }
  for (let entry = 0; frees && entry < frees.trace.length; entry++) {
    const trace = frees.trace[entry];
    if (frees.time[entry] < to) weights[trace] = Math.max(0, weights[trace] - frees.weight[entry]);
  }
  if (isLevel) samples.fill(0);
  for (let trace = 0; trace < weights.length; trace++) {
    const isSample = traces.state[trace] === SAMPLED;
    const byEntries = isSample || sampleWorth === 1;
    if (countSamples) weights[trace] = byEntries ? samples[trace] : weights[trace] / sampleWorth;
    if (!isSample) samples[trace] = 0;
  }
  return { weights, samples };
}

/** @param {Model} model @param {View} view */
export function measure(model, view) {
  const { weights, samples } = weighTraces(model, view.range);
  const picked = new Uint8Array(model.tracks.length).fill(view.threads.length ? 0 : 1);
  for (const track of view.threads) picked[track] = 1;
  const spanIsOff = new Uint8Array(model.spanNames.length);
  for (const span of view.hiddenSpans) spanIsOff[span] = 1;
  // A series without waits has none of these switches, so what they were set to in another series must not count.
  const activityIsOff = ACTIVITIES.map((_, activity) => model.hasWaits && view.hidden.includes(activity));
  /** Whether the switches let each trace through, whatever its thread and time. */
  const shown = new Uint8Array(weights.length);
  // These three ignore their own switch, so that a switch that is off still says what it would add.
  const byActivity = ACTIVITIES.map(() => 0);
  const bySpan = new Float64Array(model.spanNames.length);
  const byTrack = ACTIVITIES.map(() => new Float64Array(model.tracks.length));
  let total = 0;
  let sampleCount = 0;
  for (let trace = 0; trace < weights.length; trace++) {
    const track = model.trackOfTrace[trace];
    const span = model.spanOfTrace[trace];
    const activity = model.activity[trace];
    shown[trace] = activityIsOff[activity] || spanIsOff[span] ? 0 : 1;
    if (picked[track] && !spanIsOff[span]) byActivity[activity] += weights[trace];
    if (picked[track] && !activityIsOff[activity]) bySpan[span] += weights[trace];
    if (shown[trace]) byTrack[activity][track] += weights[trace];
    if (!shown[trace] || !picked[track]) {
      weights[trace] = 0;
      samples[trace] = 0;
    }
    total += weights[trace];
    sampleCount += samples[trace];
  }
  return { weights, samples, total, sampleCount, shown, picked, byActivity, bySpan, byTrack };
}

/** @param {Model} model @param {Float64Array} weights */
export function measureFunctions({ calls, leaves, frames, names }, weights) {
  const nameOfFrame = Int32Array.from(frames, (frame) => frame.name);
  const self = new Float64Array(names.length);
  const below = new Float64Array(calls.end.length);
  for (let trace = 0; trace < weights.length; trace++) below[leaves[trace]] += weights[trace];
  for (let node = 1; node < below.length; node++) self[nameOfFrame[calls.frame[node]]] += below[node];
  for (let node = below.length - 1; node > 0; node--) below[calls.parent[node]] += below[node];
  const total = new Float64Array(names.length);
  // Up to this node a function is on the stack already, and recursion must not count it again.
  const countedUntil = new Int32Array(names.length);
  /** @type {FunctionRow[]} */
  const rows = [];
  for (let node = 1; node < below.length; node++) {
    if (below[node] === 0) continue;
    const name = nameOfFrame[calls.frame[node]];
    if (countedUntil[name] === 0) rows.push({ name, frame: calls.frame[node], self: 0, total: 0 });
    if (node >= countedUntil[name]) {
      total[name] += below[node];
      countedUntil[name] = calls.end[node];
    }
  }
  for (const row of rows) {
    row.self = self[row.name];
    row.total = total[row.name];
  }
  return rows;
}

/**
 * The weights of a function's sites. A stack counts for the innermost call, so they add up to the function's.
 * @param {Model} model @param {Float64Array} weights @param {number} name
 */
export function measureSites({ sites, firstSite, stacks, traces, calls, leaves, frames }, weights, name) {
  const isIt = Uint8Array.from(frames, (frame) => (frame.name === name ? 1 : 0));
  // A tidy stack may have lost the function, or what it called.
  const isOnStack = new Uint8Array(calls.end.length);
  for (let node = 1; node < isOnStack.length; node++) {
    isOnStack[node] = isOnStack[calls.parent[node]] | isIt[calls.frame[node]];
  }
  const siteOfLocation = new Int32Array(firstSite.length).fill(-1);
  for (let location = 0; location + 1 < firstSite.length; location++) {
    for (let site = firstSite[location]; site < firstSite[location + 1]; site++) {
      if (sites.name[site] === name) siteOfLocation[location] = site;
    }
  }
  const siteOfStack = new Int32Array(stacks.caller.length).fill(-1);
  for (let stack = 1; stack < siteOfStack.length; stack++) {
    const site = siteOfLocation[stacks.location[stack]];
    siteOfStack[stack] = site >= 0 ? site : siteOfStack[stacks.caller[stack]];
  }
  const self = new Float64Array(sites.name.length);
  const total = new Float64Array(sites.name.length);
  for (let trace = 0; trace < weights.length; trace++) {
    const site = siteOfStack[traces.stack[trace]];
    if (site < 0 || !isOnStack[leaves[trace]]) continue;
    total[site] += weights[trace];
    if (isIt[calls.frame[leaves[trace]]]) self[site] += weights[trace];
  }
  return { self, total };
}

/**
 * A function's lines, the hottest first.
 * @param {Model} model @param {ReturnType<typeof measureSites>} weights
 */
export function measureLines({ sites, head }, { self, total }) {
  /** @type {Map<string, {file: string, line: number, self: number, total: number}>} */
  const lines = new Map();
  for (let site = 0; site < total.length; site++) {
    if (total[site] === 0) continue;
    const key = `${sites.file[site]} ${sites.line[site]}`;
    const row = lines.get(key) ?? { file: head.files[sites.file[site]], line: sites.line[site], self: 0, total: 0 };
    row.self += self[site];
    row.total += total[site];
    lines.set(key, row);
  }
  return [...lines.values()].sort((a, b) => b.total - a.total);
}

/**
 * What calls a function, and what it calls. Under recursion, that is the outermost caller and the innermost callee.
 * @param {Model} model @param {Float64Array} weights @param {number} name
 */
export function measureNeighbours({ calls, leaves, frames }, weights, name) {
  const isIt = Uint8Array.from(frames, (frame) => (frame.name === name ? 1 : 0));
  // By node: a frame, or 0 for none. A caller of -1 means that the function is not on the stack.
  const callerOf = new Int32Array(calls.end.length).fill(-1);
  const calleeOf = new Int32Array(calls.end.length);
  for (let node = 1; node < callerOf.length; node++) {
    const parent = calls.parent[node];
    const frame = calls.frame[node];
    callerOf[node] = isIt[frame] && callerOf[parent] < 0 ? calls.frame[parent] : callerOf[parent];
    if (!isIt[frame]) calleeOf[node] = isIt[calls.frame[parent]] ? frame : calleeOf[parent];
  }
  /** @param {Int32Array} frameOf */
  const heaviestFirst = (frameOf) => {
    const sums = new Float64Array(frames.length);
    for (let trace = 0; trace < weights.length; trace++) {
      if (frameOf[leaves[trace]] > 0) sums[frameOf[leaves[trace]]] += weights[trace];
    }
    const found = [...sums.keys()].filter((frame) => sums[frame] > 0);
    return found.map((frame) => ({ frame, weight: sums[frame] })).sort((a, b) => b.weight - a.weight);
  };
  return { callers: heaviestFirst(callerOf), callees: heaviestFirst(calleeOf) };
}

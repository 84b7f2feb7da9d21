// Draws what threads were doing over time, one column of pixels for each stretch.
import { freshCanvas } from "./dom.js";
import { ACTIVITIES, BLOCKED, PREEMPTED, RUNNING, SAMPLED, UNSAMPLED } from "./model.js";
import { gather, sortByKey } from "./tree.js";

/**
 * @import { Measure } from "./measure.js"
 * @import { Model } from "./model.js"
 * @import { Palette } from "./palette.js"
 * @import { Found } from "./search.js"
 * @import { Wait } from "./unusual.js"
 * @import { Pair } from "./view.js"
 * @typedef {{measured: Measure, found: Found | null, palette: Palette, window: Pair, width: number}} Backdrop
 */

/** In place of a row's tracks: all those that are picked. */
export const ALL_TRACKS = null;

/** A row has a layer for each activity, and this many places later one for the part of it that a search found. */
const FOUND = ACTIVITIES.length;
/** The layers from the bottom up. */
const LAYERS = [
  { layer: FOUND + RUNNING, colour: "match-strong", isRunning: true },
  { layer: RUNNING, colour: "running", isRunning: true },
  { layer: FOUND + PREEMPTED, colour: "match", isRunning: false },
  { layer: PREEMPTED, colour: "preempted-strong", isRunning: false },
  { layer: FOUND + BLOCKED, colour: "match", isRunning: false },
  { layer: BLOCKED, colour: "blocked", isRunning: false },
];
/** The pixels at the top of a thread's row that show its spans, with a gap below them. */
const SPAN_BAND = 5;
/** In pixels, so that an unusual wait shows in a recording of any length. */
const THINNEST_MARK = 4;
/** Less than this in a column is what rounding has left over. */
const NEGLIGIBLE = 1e-6;

/** That of the series which the model shows when this is made. */
export class Activity {
  /** @param {Model} model @param {Wait[]} unusualWaits */
  constructor(model, unusualWaits) {
    this.model = model;
    this.unusualWaits = unusualWaits;
    this.entries = model.series.entries;
    this.byTrack = sortByKey(gather(model.trackOfTrace, this.entries.trace), model.tracks.length);
    this.isTime = model.series.unit === "nanoseconds";
  }

  /**
   * The entries of some tracks.
   * @param {number[]} tracks
   */
  #entriesOf(tracks) {
    const { order, starts } = this.byTrack;
    const parts = tracks.map((track) => order.subarray(starts[track], starts[track + 1]));
    if (parts.length === 1) return parts[0];
    const all = new Int32Array(parts.reduce((sum, part) => sum + part.length, 0));
    let at = 0;
    for (const part of parts) {
      all.set(part, at);
      at += part.length;
    }
    return all;
  }

  /**
   * Each layer's weight in each column, as a share of the column's time, and the span that was open there.
   * @param {Backdrop} backdrop @param {number[] | null} tracks
   */
  #columns({ measured, found, window: [start, end], width }, tracks) {
    const { entries } = this;
    const { traces, activity, spanOfTrace, trackOfTrace } = this.model;
    const scale = width / (end - start);
    // Changes from one column to the next, so that a long wait takes no longer to add than a short one.
    const layers = Array.from({ length: LAYERS.length }, () => new Float64Array(width + 2));
    const spans = new Int32Array(width);
    const isOverview = tracks === ALL_TRACKS;
    const own = tracks && this.#entriesOf(tracks);
    const count = (own ?? entries.trace).length;
    for (let at = 0; at < count; at++) {
      const entry = own ? own[at] : at;
      const trace = entries.trace[entry];
      if (!measured.shown[trace]) continue;
      if (isOverview) {
        if (activity[trace] !== RUNNING || !measured.picked[trackOfTrace[trace]]) continue;
        // Unsampled time is logged when it is counted, often for all threads at once, and would make a false peak.
        if (traces.state[trace] === UNSAMPLED) continue;
      }
      const length = this.isTime ? entries.weight[entry] * scale : 1;
      // A sample stands for the time that led up to it.
      const left = (entries.time[entry] - start) * scale - (traces.state[trace] === SAMPLED ? length : 0);
      const from = Math.max(0, left);
      const to = Math.min(width, left + length);
      if (from >= to) continue;
      const height = this.isTime ? 1 : entries.weight[entry];
      const layer = layers[activity[trace] + (found?.traces[trace] ? FOUND : 0)];
      const first = Math.floor(from);
      const last = Math.floor(to);
      layer[first] += height * (first + 1 - from);
      layer[first + 1] += height * (from - first);
      layer[last] -= height * (last + 1 - to);
      layer[last + 1] -= height * (to - last);
      if (!isOverview && spanOfTrace[trace]) spans.fill(spanOfTrace[trace], first, Math.ceil(to));
    }
    for (const layer of layers) {
      for (let x = 1; x < width; x++) layer[x] += layer[x - 1];
    }
    return { layers, spans };
  }

  /**
   * A row is full when its threads were busy throughout; the row of all threads is scaled to its peak.
   * @param {Backdrop} backdrop @param {number[] | null} tracks @param {number} height
   */
  draw(backdrop, tracks, height) {
    const { palette, width } = backdrop;
    const canvas = document.createElement("canvas");
    const pen = freshCanvas(canvas, width, height);
    const { layers, spans } = this.#columns(backdrop, tracks);
    const sums = new Float64Array(width);
    let peak = 1;
    for (let x = 0; x < width; x++) {
      for (const layer of layers) sums[x] += layer[x];
      peak = Math.max(peak, sums[x]);
    }
    const full = tracks && this.isTime ? tracks.length : peak;
    const band = tracks && this.model.spanNames.length > 1 ? SPAN_BAND : 0;

    const tops = new Float64Array(width).fill(height);
    for (const { layer, colour, isRunning } of LAYERS) {
      pen.fillStyle = palette.get(colour);
      for (let x = 0; x < width; x++) {
        if (layers[layer][x] < NEGLIGIBLE) continue;
        const tall = (layers[layer][x] / Math.max(full, sums[x])) * (height - band);
        // A lone sample in a long stretch still shows.
        const drawn = isRunning ? Math.max(1, tall) : tall;
        tops[x] -= drawn;
        pen.fillRect(x, tops[x], 1, drawn);
      }
    }
    if (band) {
      for (let x = 0; x < width; x++) {
        if (!spans[x]) continue;
        pen.fillStyle = palette.span(spans[x]);
        pen.fillRect(x, 0, 1, band - 1);
      }
    }
    if (tracks) this.#markUnusualWaits(pen, backdrop, tracks, height);
    return canvas;
  }

  /**
   * @param {CanvasRenderingContext2D} pen @param {Backdrop} backdrop @param {number[]} tracks @param {number} height
   */
  #markUnusualWaits(pen, { measured, palette, window: [start, end], width }, tracks, height) {
    const scale = width / (end - start);
    pen.strokeStyle = palette.get("unusual");
    pen.lineWidth = 3;
    for (const { track, trace, time, length } of this.unusualWaits) {
      if (!measured.shown[trace] || !tracks.includes(track)) continue;
      pen.strokeRect((time - start) * scale, 1.5, Math.max(THINNEST_MARK, length * scale), height - 3);
    }
  }
}

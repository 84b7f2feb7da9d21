// Draws what threads were doing over time, one column of pixels for each stretch.
import { freshCanvas } from "./dom.js";
import { UNSAMPLED } from "./model.js";
import { gather, sortByKey } from "./tree.js";

/**
 * @import { Found, Measure } from "./measure.js"
 * @import { Model } from "./model.js"
 * @import { Palette } from "./palette.js"
 * @import { Pair } from "./view.js"
 * @typedef {{measured: Measure, found: Found | null, palette: Palette, window: Pair, width: number}} Backdrop
 */

/** The layers of a row: the three activities, then the part of each that a search found. */
const LAYERS = 6;
const LAYER_COLOURS = ["running", "blocked", "preempted-strong"];

export class Activity {
  /** @param {Model} model */
  constructor(model) {
    this.model = model;
    this.byTrack = sortByKey(gather(model.trackOfTrace, model.entries.trace), model.tracks.length);
    this.isTime = model.head.unit === "nanoseconds";
  }

  /**
   * Each layer's weight in each column, as a share of the column's time, and the span that was open there.
   * @param {Backdrop} backdrop @param {number} track -1 for all that are picked.
   */
  #columns({ measured, found, window: [start, end], width }, track) {
    const { entries, traces, activity, spanOfTrace, trackOfTrace } = this.model;
    const { order, starts } = this.byTrack;
    const scale = width / (end - start);
    // Changes from one column to the next, so that a long wait takes no longer to add than a short one.
    const layers = Array.from({ length: LAYERS }, () => new Float64Array(width + 2));
    const spans = new Int32Array(width);
    const stop = track < 0 ? order.length : starts[track + 1];
    for (let at = track < 0 ? 0 : starts[track]; at < stop; at++) {
      const entry = track < 0 ? at : order[at];
      const trace = entries.trace[entry];
      if (!measured.shown[trace] || (track < 0 && (activity[trace] || !measured.picked[trackOfTrace[trace]]))) continue;
      // Unsampled time is logged when it is counted, often for all threads at once, and would add up to a false peak.
      if (track < 0 && traces.state[trace] === UNSAMPLED) continue;
      const length = this.isTime ? entries.weight[entry] * scale : 1;
      // A sample stands for the time that led up to it.
      const left = (entries.time[entry] - start) * scale - (traces.state[trace] ? 0 : length);
      const from = Math.max(0, left);
      const to = Math.min(width, left + length);
      if (from >= to) continue;
      const height = this.isTime ? 1 : entries.weight[entry];
      const layer = layers[activity[trace] + (found?.traces[trace] ? 3 : 0)];
      const first = Math.floor(from);
      const last = Math.floor(to);
      layer[first] += height * (first + 1 - from);
      layer[first + 1] += height * (from - first);
      layer[last] -= height * (last + 1 - to);
      layer[last + 1] -= height * (to - last);
      if (track >= 0 && spanOfTrace[trace]) spans.fill(spanOfTrace[trace], first, Math.ceil(to));
    }
    for (const layer of layers) for (let x = 1; x < width; x++) layer[x] += layer[x - 1];
    return { layers, spans };
  }

  /**
   * A thread's row is full when it was busy throughout; the row of all threads is scaled to its peak.
   * @param {Backdrop} backdrop @param {number} track @param {number} height
   */
  draw(backdrop, track, height) {
    const { palette, width } = backdrop;
    const canvas = document.createElement("canvas");
    const pen = freshCanvas(canvas, width, height);
    const { layers, spans } = this.#columns(backdrop, track);
    const sums = layers[0].map((_, x) => layers.reduce((sum, layer) => sum + layer[x], 0)).subarray(0, width);
    const full = track >= 0 && this.isTime ? 1 : sums.reduce((peak, sum) => Math.max(peak, sum), 1);
    const band = track >= 0 && this.model.spanNames.length > 1 ? 5 : 0;
    const bottoms = new Float64Array(width).fill(height);
    for (const layer of [3, 0, 5, 2, 4, 1]) {
      pen.fillStyle = palette.get(layer < 3 ? LAYER_COLOURS[layer] : layer === 3 ? "match-strong" : "match");
      for (let x = 0; x < width; x++) {
        if (layers[layer][x] < 1e-6) continue;
        const tall = (layers[layer][x] / Math.max(full, sums[x])) * (height - band);
        // A lone sample in a long stretch still shows.
        const drawn = layer % 3 === 0 ? Math.max(1, tall) : tall;
        pen.fillRect(x, (bottoms[x] -= drawn), 1, drawn);
      }
    }
    for (let x = 0; band && x < width; x++) {
      if (!spans[x]) continue;
      pen.fillStyle = palette.span(spans[x]);
      pen.fillRect(x, 0, 1, band - 1);
    }
    return canvas;
  }
}

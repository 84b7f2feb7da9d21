// Plots the live heap over time, beside the resident size.
import { byId, element, freshCanvas, hideTooltip, showTooltip } from "./dom.js";
import { showBytes, showMoment } from "./units.js";

/**
 * @import { Backdrop } from "./activity.js"
 * @import { Model } from "./model.js"
 * @import { Series } from "./payload.js"
 */

const CHART_HEIGHT = 56;
/** The pixels above the highest point. */
const HEADROOM = 4;

/**
 * For each column of pixels, the bytes that lived at its end, in the threads and spans that are shown.
 * @param {Model} model @param {Series} live @param {Backdrop} backdrop
 */
function liveColumns({ trackOfTrace }, live, { measured, window: [start, end], width }) {
  const columns = new Float64Array(width);
  /** @param {Series["entries"] | null} entries @param {1 | -1} sign */
  const add = (entries, sign) => {
    for (let entry = 0; entries && entry < entries.trace.length; entry++) {
      const trace = entries.trace[entry];
      if (entries.time[entry] > end || !measured.shown[trace] || !measured.picked[trackOfTrace[trace]]) continue;
      const column = Math.floor(((entries.time[entry] - start) / (end - start)) * width);
      columns[Math.max(0, Math.min(width - 1, column))] += sign * entries.weight[entry];
    }
  };
  add(live.entries, 1);
  add(live.frees, -1);
  for (let x = 1; x < width; x++) columns[x] += columns[x - 1];
  return columns.map((bytes) => Math.max(0, bytes));
}

/**
 * For each column, the last reading up to its end, or 0 before the first.
 * @param {[number, number][]} readings @param {Backdrop} backdrop
 */
function residentColumns(readings, { window: [start, end], width }) {
  const columns = new Float64Array(width);
  let next = 0;
  for (let x = 0; x < width; x++) {
    while (next < readings.length && readings[next][0] <= start + ((x + 1) / width) * (end - start)) next++;
    columns[x] = readings[next - 1]?.[1] ?? 0;
  }
  return columns;
}

export class HeapChart {
  #lane = byId("heap-lane");

  /** @param {Model} model */
  constructor(model) {
    this.model = model;
    byId("heap").hidden = !model.head.heap;
    this.#lane.addEventListener("pointerleave", hideTooltip);
  }

  /** @param {Backdrop} backdrop */
  draw(backdrop) {
    const { head, allSeries } = this.model;
    if (!head.heap) return;
    const { palette, width, window: shown } = backdrop;
    const live = liveColumns(this.model, allSeries[head.heap.series], backdrop);
    const resident = residentColumns(head.heap.resident, backdrop);
    const peak = Math.max(1, ...live, ...resident);
    /** @param {number} bytes */
    const heightOf = (bytes) => (bytes / peak) * (CHART_HEIGHT - HEADROOM);

    const canvas = document.createElement("canvas");
    const pen = freshCanvas(canvas, width, CHART_HEIGHT);
    pen.fillStyle = palette.get("heap");
    for (let x = 0; x < width; x++) pen.fillRect(x, CHART_HEIGHT - heightOf(live[x]), 1, heightOf(live[x]));
    pen.strokeStyle = palette.get("accent");
    pen.lineWidth = 1.5;
    pen.beginPath();
    for (let x = 0; x < width; x++) {
      if (resident[x]) pen.lineTo(x, CHART_HEIGHT - heightOf(resident[x]));
    }
    pen.stroke();
    this.#lane.replaceChildren(canvas);

    byId("heap-live").textContent = showBytes(live[width - 1]);
    byId("heap-resident").textContent = resident[width - 1] ? showBytes(resident[width - 1]) : "not known";
    this.#lane.onpointermove = (event) => {
      const x = Math.max(0, Math.min(width - 1, Math.floor(event.x - this.#lane.getBoundingClientRect().left)));
      const step = (shown[1] - shown[0]) / width;
      const lines = [`at ${showMoment(shown[0] + (x + 1) * step, step)}`, `live ${showBytes(live[x])}`];
      if (resident[x]) lines.push(`resident ${showBytes(resident[x])}`);
      const rows = lines.map((line) => element("div", "", line));
      showTooltip(event.x, event.y, rows);
    };
  }
}

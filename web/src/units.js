// Writes quantities in their true units.

/** @import { SeriesHead } from "./payload.js" */

const GROUPED = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });

/** @param {number} count @param {string} noun In the plural. */
export function showCount(count, noun) {
  // A name such as `syscalls:sys_enter_access` or `cpu/slots/` is no plural.
  const isSingular = Math.round(count) === 1 && !/[:/]/.test(noun);
  return `${GROUPED.format(count)} ${isSingular ? noun.replace(/s$/, "") : noun}`.trim();
}

/** @param {number} nanoseconds */
export function showDuration(nanoseconds) {
  if (nanoseconds >= 1e9) return `${(nanoseconds / 1e9).toFixed(2)} s`;
  if (nanoseconds >= 1e6) return `${(nanoseconds / 1e6).toFixed(1)} ms`;
  if (nanoseconds >= 1e3) return `${(nanoseconds / 1e3).toFixed(1)} µs`;
  return nanoseconds ? `${Math.round(nanoseconds)} ns` : "0";
}

/** @param {number} bytes */
export function showBytes(bytes) {
  if (bytes >= 1e9) return `${(bytes / 1e9).toFixed(2)} GB`;
  if (bytes >= 1e6) return `${(bytes / 1e6).toFixed(1)} MB`;
  if (bytes >= 1e3) return `${(bytes / 1e3).toFixed(1)} kB`;
  return `${Math.round(bytes)} B`;
}

/**
 * A moment, with enough digits to tell it from one `step` later.
 * @param {number} time @param {number} step
 */
export function showMoment(time, step) {
  const decimals = 9 - Math.floor(Math.log10(step));
  return `${(time / 1e9).toFixed(Math.min(9, Math.max(0, decimals)))} s`;
}

/** @param {number} part @param {number} whole */
export function showShare(part, whole) {
  const percent = whole ? (100 * part) / whole : 0;
  return percent > 0 && percent < 0.05 ? "<0.1%" : `${percent.toFixed(1)}%`;
}

/**
 * What weights count, in the plural; empty when they are time or memory.
 * @param {SeriesHead} series
 */
export function nounOf({ unit, countSamples, noun }) {
  if (countSamples || unit === "samples") return "samples";
  if (unit === "unknown") return "units";
  return unit === "events" ? noun : "";
}

/** @param {SeriesHead} series @param {number} weight @param {boolean} [bare] Leaves a count's noun to a heading. */
export function showWeight(series, weight, bare) {
  const noun = nounOf(series);
  if (noun) return showCount(weight, bare ? "" : noun);
  return series.unit === "bytes" ? showBytes(weight) : showDuration(weight);
}

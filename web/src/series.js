// The menu of a profile's events, each of which has a series of samples.
import { byId, element } from "./dom.js";
import { showCount } from "./units.js";

/**
 * @import { Model } from "./model.js"
 * @import { Update } from "./view.js"
 */

export class SeriesMenu {
  #menu = /** @type {HTMLSelectElement} */ (byId("series"));
  /** The series that have any entries. Of a glob of tracepoints, most have none. @type {number[]} */
  #filled = [];

  /** @param {Model} model @param {Update} update */
  constructor({ allSeries }, update) {
    this.update = update;
    if (allSeries.filter(({ isPath }) => !isPath).length < 2) return;
    const empty = Object.assign(element("optgroup", ""), { label: "No samples" });
    for (const [index, { event, samples, entries, isPath, isLevel }] of allSeries.entries()) {
      if (isPath) continue;
      if (entries.trace.length) {
        this.#filled.push(index);
        this.#menu.append(new Option(isLevel ? event : `${event} · ${showCount(samples, "samples")}`, String(index)));
      } else {
        empty.append(new Option(event, String(index)));
      }
    }
    if (empty.children.length) this.#menu.append(empty);
    this.#menu.addEventListener("change", () => update({ series: Number(this.#menu.value) }));
    for (const part of document.querySelectorAll(".of-series")) part.removeAttribute("hidden");
  }

  /** @param {number} series */
  show(series) {
    this.#menu.value = String(series);
  }

  /**
   * Goes to the next series that has samples, or to the one before.
   * @param {1 | -1} direction
   */
  step(direction) {
    const shown = Number(this.#menu.value);
    const order = direction > 0 ? this.#filled : this.#filled.toReversed();
    const series = order.find((series) => Math.sign(series - shown) === direction) ?? order.at(0);
    if (series !== undefined) this.update({ series });
  }
}

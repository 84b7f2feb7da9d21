// What the user has chosen to look at, and its form in the URL's fragment.
import { ACTIVITIES } from "./model.js";

/**
 * @import { Model } from "./model.js"
 * @typedef {[number, number]} Pair
 * @typedef {object} View
 * @property {number} series Its place among the model's.
 * @property {Pair | null} range The stretch of time that counts, in nanoseconds.
 * @property {Pair | null} window The stretch that the timeline shows.
 * @property {number[]} threads The picked tracks; none means all.
 * @property {number[]} hidden The activities that are switched off.
 * @property {number[]} hiddenSpans
 * @property {Pair | null} zoom A trace and a depth.
 * @property {boolean} inverted
 * @property {string} groupBy
 * @property {string} search
 * @property {number} selected The name of the function whose lines are shown, or -1.
 * @property {string} sort A column of the table, behind a minus if reversed.
 * @property {string} theme Empty to follow the system.
 * @typedef {(change: Partial<View>, options?: {replace?: boolean}) => void} Update
 */

/**
 * Whatever makes no sense for this profile keeps its default.
 * @param {string} fragment @param {Model} model @returns {View}
 */
export function readView(fragment, model) {
  const fields = new URLSearchParams(fragment.replace(/^#/, ""));
  /** @param {string} key */
  const words = (key) => fields.get(key)?.split("_") ?? [];
  /** @param {string} key */
  const numbers = (key) => (words(key).every((word) => /^\d{1,18}$/.test(word)) ? words(key).map(Number) : []);
  /** @param {string} key @param {number} limit */
  const indices = (key, limit) => [...new Set(numbers(key))].filter((index) => index < limit);
  /** @param {string} key @param {(first: number, second: number) => boolean} fits @returns {Pair | null} */
  const pair = (key, fits) => {
    const [first, second, ...more] = numbers(key);
    return second !== undefined && !more.length && fits(first, second) ? [first, second] : null;
  };
  /** @param {string} key @param {string[]} choices */
  const choice = (key, choices) => choices.find((choice) => choice === fields.get(key));
  /** @param {number} from @param {number} to */
  const isStretch = (from, to) => from < to && to <= model.head.duration;
  const series = Math.max(0, model.allSeries.map(({ event }) => event).indexOf(fields.get("show") ?? ""));
  return {
    series,
    range: pair("range", isStretch),
    window: pair("window", isStretch),
    threads: indices("threads", model.tracks.length),
    hidden: [...ACTIVITIES.keys()].filter((activity) => words("hide").includes(ACTIVITIES[activity])),
    hiddenSpans: indices("hide-spans", model.spanNames.length),
    zoom: pair("zoom", (trace) => trace < model.leaves.length),
    inverted: fields.get("inverted") === "1",
    groupBy: choice("group", ["name", "tid", "process", "none"]) ?? model.head.groupBy,
    search: fields.get("search") ?? "",
    selected: indices("function", model.names.length)[0] ?? -1,
    sort: choice("sort", ["-self", "total", "-total", "name", "-name", "module", "-module"]) ?? "self",
    theme: choice("theme", ["light", "dark"]) ?? "",
  };
}

/** @param {View} view @param {Model} model */
export function writeView(view, model) {
  const fields = {
    show: view.series > 0 && model.allSeries[view.series].event,
    range: view.range?.join("_"),
    window: view.window?.join("_"),
    threads: view.threads.join("_"),
    hide: view.hidden.map((activity) => ACTIVITIES[activity]).join("_"),
    "hide-spans": view.hiddenSpans.join("_"),
    zoom: view.zoom?.join("_"),
    inverted: view.inverted && "1",
    group: view.groupBy !== model.head.groupBy && view.groupBy,
    search: view.search,
    function: view.selected >= 0 && String(view.selected),
    sort: view.sort !== "self" && view.sort,
    theme: view.theme,
  };
  const fragment = new URLSearchParams();
  for (const [key, value] of Object.entries(fields)) {
    if (value) fragment.set(key, value);
  }
  return `#${fragment}`;
}

/** @param {number[]} list @param {number} item */
export function toggled(list, item) {
  return list.includes(item) ? list.filter((other) => other !== item) : [...list, item];
}

// What the user has chosen to look at, and its form in the URL's fragment. That has names and no indices, so that a
// link still works on a new recording.
import { ACTIVITIES } from "./model.js";
import { THREAD_ORDERS, readThreads, writeThreads } from "./threads.js";
import { readPath, writePath } from "./zoom.js";

/**
 * @import { Model } from "./model.js"
 * @import { Zoom } from "./zoom.js"
 * @typedef {[number, number]} Pair
 * @typedef {object} View
 * @property {number} series Its place among the model's.
 * @property {Pair | null} range The stretch of time that counts, in nanoseconds.
 * @property {Pair | null} window The stretch that the timeline shows.
 * @property {number[]} threads The picked tracks; none means all.
 * @property {number[]} hidden The activities that are switched off.
 * @property {number[]} hiddenSpans
 * @property {string} threadFilter Which threads the timeline lists.
 * @property {string} threadOrder Empty for the one that suits the series.
 * @property {boolean} pools Whether the timeline has a row for each pool, and not for each thread.
 * @property {Zoom | null} zoom
 * @property {boolean} tidy
 * @property {boolean} inverted
 * @property {string} groupBy
 * @property {string} search
 * @property {number} selected The name of the function whose lines are shown, or -1.
 * @property {string} sort A column of the table, behind a minus if reversed.
 * @property {string} theme Empty to follow the system.
 * @typedef {(change: Partial<View>, gesture?: string) => void} Update Changes by one gesture, such as typing a search,
 *   make one step for the Back button.
 */

const SORT_COLUMNS = ["self", "total", "name", "module", "change"];

/** @param {Model} model */
function usualSort({ head }) {
  return head.comparison ? "change" : "self";
}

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
  const hiddenSpans = fields.getAll("hide-span");
  const zoom = fields.get("zoom");
  const selected = fields.get("function");
  return {
    series,
    range: pair("range", isStretch),
    window: pair("window", isStretch),
    threads: readThreads(model, fields.getAll("thread")),
    threadFilter: fields.get("list") ?? "",
    threadOrder: choice("order", THREAD_ORDERS) ?? "",
    pools: fields.get("pools") === "1",
    hidden: [...ACTIVITIES.keys()].filter((activity) => words("hide").includes(ACTIVITIES[activity])),
    hiddenSpans: [...model.spanNames.keys()].filter((span) => hiddenSpans.includes(model.spanNames[span])),
    zoom: zoom === null ? null : { name: zoom, path: readPath(fields.get("path") ?? "") },
    tidy: fields.get("frames") !== "all",
    inverted: fields.get("inverted") === "1",
    groupBy: choice("group", ["name", "pool", "tid", "process", "none"]) ?? model.usualGroupBy,
    search: fields.get("search") ?? "",
    selected: selected === null ? -1 : model.nameNumbered(selected),
    sort: choice("sort", [...SORT_COLUMNS, ...SORT_COLUMNS.map((column) => `-${column}`)]) ?? usualSort(model),
    theme: choice("theme", ["light", "dark"]) ?? "",
  };
}

/** @param {View} view @param {Model} model */
export function writeView(view, model) {
  const fields = {
    show: view.series > 0 && model.allSeries[view.series].event,
    range: view.range?.join("_"),
    window: view.window?.join("_"),
    list: view.threadFilter,
    order: view.threadOrder,
    pools: view.pools && "1",
    hide: view.hidden.map((activity) => ACTIVITIES[activity]).join("_"),
    frames: !view.tidy && "all",
    inverted: view.inverted && "1",
    group: view.groupBy !== model.usualGroupBy && view.groupBy,
    search: view.search,
    function: view.selected >= 0 && model.names[view.selected],
    sort: view.sort !== usualSort(model) && view.sort,
    theme: view.theme,
    zoom: view.zoom?.name,
    path: view.zoom && writePath(view.zoom.path),
  };
  const fragment = new URLSearchParams();
  for (const [key, value] of Object.entries(fields)) {
    if (value) fragment.set(key, value);
  }
  for (const thread of writeThreads(model, view.threads)) fragment.append("thread", thread);
  for (const span of view.hiddenSpans) fragment.append("hide-span", model.spanNames[span]);
  return `#${fragment}`;
}

/** @param {number[]} list @param {number} item */
export function toggled(list, item) {
  return list.includes(item) ? list.filter((other) => other !== item) : [...list, item];
}

// The list of a span's slowest instances, under the timeline. A click on one shows its critical path.
import { byId, element } from "./dom.js";
import { showCount, showDuration, showMoment } from "./units.js";

/**
 * @import { Model } from "./model.js"
 * @import { Instance } from "./payload.js"
 * @import { Pair, Update, View } from "./view.js"
 */

/** The timeline shows this part of an instance's length on either side of it. */
const ROOM_AROUND = 0.05;

/** @param {Model} model @param {Instance} instance @param {number} room @returns {Pair} */
function stretchOf({ head }, { start, duration }, room) {
  const margin = Math.ceil(room * duration);
  return [Math.max(0, start - margin), Math.min(head.duration, start + duration + margin)];
}

/**
 * The view of an instance's path. Without one, it is that of its time, on its thread if it has only one.
 * @param {Model} model @param {Instance} instance @returns {Partial<View>}
 */
function viewOfInstance(model, instance) {
  const everything = { hidden: [], hiddenSpans: [], zoom: null, search: "", selected: -1 };
  const window = stretchOf(model, instance, ROOM_AROUND);
  if (instance.series !== null) {
    return { ...everything, window, series: instance.series, range: null, threads: [], groupBy: "none" };
  }
  const threads = [...model.tracks.keys()].filter((track) => model.tracks[track].tid === instance.tid);
  return { ...everything, window, series: 0, range: stretchOf(model, instance, 0), threads };
}

/** @param {Model} model @param {Instance} instance @param {View} view */
function isInstanceShown(model, instance, view) {
  if (instance.series !== null) return view.series === instance.series;
  return String(view.range) === String(stretchOf(model, instance, 0));
}

export class InstanceList {
  #menu = /** @type {HTMLSelectElement} */ (byId("span-menu"));
  /** @type {{instance: Instance, button: HTMLElement}[]} */
  #items = [];

  /** @param {Model} model @param {Update} update @param {() => View} view */
  constructor(model, update, view) {
    this.model = model;
    this.update = update;
    this.view = view;
    const { instances } = model.head;
    byId("instances").hidden = !instances.length;
    if (!instances.length) return;
    this.#menu.append(...instances.map(({ name }, index) => new Option(name, String(index))));
    this.#menu.addEventListener("change", () => this.#list());
    this.#list();
  }

  /** Marks the instance that the view shows. One of another span has its span listed. */
  show() {
    const { model } = this;
    const isShown = (/** @type {Instance} */ instance) => isInstanceShown(model, instance, this.view());
    const span = model.head.instances.findIndex(({ slowest }) => slowest.some(isShown));
    if (span >= 0 && span !== this.#menu.selectedIndex) {
      this.#menu.selectedIndex = span;
      this.#list();
    }
    for (const { instance, button } of this.#items) button.ariaPressed = String(isShown(instance));
  }

  #list() {
    const { count, median, p99, slowest } = this.model.head.instances[this.#menu.selectedIndex];
    const figures = [showCount(count, "instances"), `median ${showDuration(median)}`, `p99 ${showDuration(p99)}`];
    byId("span-figures").textContent = figures.join(" · ");
    this.#items = slowest.map((instance) => ({ instance, button: this.#button(instance) }));
    byId("instance-list").replaceChildren(...this.#items.map(({ button }) => button));
  }

  /** @param {Instance} instance */
  #button(instance) {
    const { model } = this;
    const began = showMoment(instance.start, 1e6);
    const which = instance.value === null ? ` at ${began}` : ` #${instance.value}`;
    const button = element("button", "", element("b", "", showDuration(instance.duration)), which);
    const what = instance.series === null ? "that time" : "its critical path";
    button.title = `From ${began}. Click to see ${what}, and again to see everything.`;
    button.ariaPressed = String(isInstanceShown(model, instance, this.view()));
    button.addEventListener("click", () => {
      const everything = { series: 0, range: null, window: null, threads: [], zoom: null, groupBy: model.usualGroupBy };
      this.update(isInstanceShown(model, instance, this.view()) ? everything : viewOfInstance(model, instance));
    });
    return button;
  }
}

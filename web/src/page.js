// Holds the view, keeps it in the URL, and redraws what a change to it touches.
import { byId } from "./dom.js";
import { Flame } from "./flame.js";
import { buildGraph } from "./graph.js";
import { Header } from "./header.js";
import { measure, search } from "./measure.js";
import { Palette } from "./palette.js";
import { SeriesMenu } from "./series.js";
import { Table } from "./table.js";
import { Timeline } from "./timeline.js";
import { readView, writeView } from "./view.js";

/**
 * @import { Model } from "./model.js"
 * @import { Update, View } from "./view.js"
 */

/**
 * A search ignores case unless it has a capital.
 * @param {string} text
 */
function parseSearch(text) {
  try {
    const flags = /[A-Z]/.test(text.replace(/\\./g, "")) ? "" : "i";
    return { pattern: text ? new RegExp(text, flags) : null, complaint: "" };
  } catch (error) {
    return { pattern: null, complaint: `not a regex: ${String(error).split(": ").at(-1)?.toLowerCase()}` };
  }
}

/** @param {View} view */
function filtersOf({ series, range, threads, hidden, hiddenSpans }) {
  return JSON.stringify([series, range, threads, hidden, hiddenSpans]);
}

export class Page {
  /** @type {Map<string, {inputs: unknown[], result: unknown}>} */
  #steps = new Map();
  #darkSystem = matchMedia("(prefers-color-scheme: dark)");

  /** @param {Model} model */
  constructor(model) {
    this.model = model;
    this.view = readView(location.hash, model);
    const view = () => this.view;
    this.seriesMenu = new SeriesMenu(model, this.update);
    this.header = new Header(model, this.update, view);
    this.timeline = new Timeline(model, this.update, view);
    this.flame = new Flame(model, this.update);
    this.table = new Table(model, this.update, view);
    addEventListener("hashchange", () => {
      this.view = readView(location.hash, model);
      this.#draw();
    });
    this.#darkSystem.addEventListener("change", () => this.#draw());
    this.#draw();
  }

  /** Each change is a step for the browser's Back button, unless it replaces the last. @type {Update} */
  update = (change, { replace = false } = {}) => {
    const before = writeView(this.view, this.model);
    this.view = { ...this.view, ...change };
    this.#draw();
    const fragment = writeView(this.view, this.model);
    try {
      if (fragment !== before) history[replace ? "replaceState" : "pushState"](null, "", fragment);
    } catch (error) {
      // A sandboxed frame may have no history, and the page works without.
      console.warn(error);
    }
  };

  reset() {
    const { series, theme, sort, inverted, groupBy } = this.view;
    this.update({ ...readView("", this.model), series, theme, sort, inverted, groupBy });
  }

  /**
   * Runs `work` if its inputs have changed since it last ran.
   * @template T @param {string} name @param {unknown[]} inputs @param {() => T} work
   */
  #step(name, inputs, work) {
    let step = this.#steps.get(name);
    if (!step?.inputs.every((input, at) => input === inputs[at])) {
      step = { inputs, result: work() };
      this.#steps.set(name, step);
    }
    return /** @type {T} */ (step.result);
  }

  #showSeries() {
    const { model } = this;
    const { series } = this.view;
    model.show(series);
    const unfiltered = { ...readView("", model), series };
    const whole = this.#step("measure", [filtersOf(unfiltered)], () => measure(model, unfiltered));
    this.seriesMenu.show(series);
    this.header.showSeries(whole);
    this.timeline.showSeries();
    this.table.showSeries();
  }

  #draw() {
    const { model, view } = this;
    this.#step("series", [view.series], () => this.#showSeries());
    const palette = this.#step("palette", [view.theme, this.#darkSystem.matches], () => {
      document.documentElement.dataset.theme = view.theme || (this.#darkSystem.matches ? "dark" : "light");
      return new Palette();
    });
    const { pattern, complaint } = parseSearch(view.search);
    const grouping = this.#step("grouping", [view.groupBy], () => model.groupedBy(view.groupBy));
    const measured = this.#step("measure", [filtersOf(view)], () => measure(model, view));
    const found = this.#step("search", [grouping, view.search], () => search(model, grouping, pattern));
    const graph = this.#step("graph", [grouping, measured, view.inverted], () =>
      buildGraph(model, grouping, measured, view.inverted),
    );
    this.#drawToolbar();
    this.#step("header", [measured, found, complaint], () => this.header.show(measured, found, palette, complaint));
    this.#step("timeline", [measured, found, palette, String(view.window)], () =>
      this.timeline.show(measured, found, palette),
    );
    const zoomed = view.zoom ? graph.find(...view.zoom) : graph.root;
    this.flame.show({ graph, zoomed, found, selected: view.selected, palette });
    this.#step("table", [measured, found, view.sort], () => this.table.show(measured, found));
    const isNewChoice = this.#steps.get("details")?.inputs[0] !== view.selected;
    this.#step("details", [view.selected, measured, found, view.sort], () =>
      this.table.showSelected(measured, isNewChoice),
    );
  }

  #drawToolbar() {
    const { search, groupBy, inverted, range, window } = this.view;
    const input = /** @type {HTMLInputElement} */ (byId("search"));
    if (input.value !== search) input.value = search;
    /** @type {HTMLSelectElement} */ (byId("group")).value = groupBy;
    byId("invert").ariaPressed = String(inverted);
    byId("window").hidden = !range && !window;
    byId("window").textContent = range && String(range) !== String(window) ? "Magnify range" : "Whole timeline";
  }
}

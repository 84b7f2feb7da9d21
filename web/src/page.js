// Holds the view, keeps it in the URL, and redraws what a change to it touches.
import { byId } from "./dom.js";
import { Flame } from "./flame.js";
import { buildGraph } from "./graph.js";
import { Header } from "./header.js";
import { InstanceList } from "./instances.js";
import { measure } from "./measure.js";
import { shortNameOf } from "./names.js";
import { Palette } from "./palette.js";
import { find, parseSearch } from "./search.js";
import { SeriesMenu } from "./series.js";
import { Steps, scrollPositions } from "./steps.js";
import { Table } from "./table.js";
import { Timeline } from "./timeline.js";
import { findUnusualWaits } from "./unusual.js";
import { readView, writeView } from "./view.js";
import { WaitList } from "./waits.js";
import { boxOfMatch, boxOfZoom, zoomTo } from "./zoom.js";

/**
 * @import { Model } from "./model.js"
 * @import { Found } from "./search.js"
 * @import { Update, View } from "./view.js"
 * @import { Picture } from "./zoom.js"
 */

/** How many names are shortened at a time, while the page has nothing else to do. */
const NAMES_AT_A_TIME = 1000;

/**
 * Spares the first search that work.
 * @param {string[]} names @param {number} from
 */
function shortenAhead(names, from) {
  for (const name of names.slice(from, from + NAMES_AT_A_TIME)) shortNameOf(name);
  if (from < names.length) setTimeout(() => shortenAhead(names, from + NAMES_AT_A_TIME));
}

/** @param {View} view */
function filtersOf({ series, range, threads, hidden, hiddenSpans }) {
  return JSON.stringify([series, range, threads, hidden, hiddenSpans]);
}

export class Page {
  /** @type {Map<string, {inputs: unknown[], result: unknown}>} */
  #steps = new Map();
  /** What was last drawn. @type {{picture: Picture, found: Found | null} | null} */
  #drawn = null;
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
    this.waitList = new WaitList(model, (change) => {
      this.update(change);
      this.flame.reveal((frame) => model.frames[frame].name === this.view.selected);
    });
    this.instanceList = new InstanceList(model, this.update, view);
    this.history = new Steps(() => {
      this.view = readView(location.hash, model);
      this.#draw();
    });
    this.#darkSystem.addEventListener("change", () => this.#draw());
    this.#draw();
    requestAnimationFrame(() => setTimeout(() => setTimeout(() => shortenAhead(model.names, 0))));
  }

  /** @type {Update} */
  update = (change, gesture) => {
    const before = writeView(this.view, this.model);
    const scrolled = scrollPositions();
    this.view = { ...this.view, ...change };
    this.#draw();
    const fragment = writeView(this.view, this.model);
    if (fragment !== before) this.history.add(fragment, scrolled, gesture);
  };

  reset() {
    const { series, theme, sort, inverted, groupBy, tidy, pools, threadOrder } = this.view;
    const ofEvent = this.model.series.isPath ? {} : { series, groupBy };
    this.update({ ...readView("", this.model), ...ofEvent, theme, sort, inverted, tidy, pools, threadOrder });
  }

  zoomToMatch() {
    const box = this.#drawn?.found && boxOfMatch(this.#drawn.picture, this.#drawn.found);
    if (box) this.update({ zoom: zoomTo(this.model, box) });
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
    this.table.showSeries();
    const unusual = findUnusualWaits(model);
    this.timeline.showSeries(unusual);
    this.waitList.showSeries(unusual);
    return unusual;
  }

  #draw() {
    const { model, view } = this;
    model.isTidy = view.tidy;
    const unusual = this.#step("series", [view.series], () => this.#showSeries());
    const palette = this.#step("palette", [view.theme, this.#darkSystem.matches], () => {
      document.documentElement.dataset.theme = view.theme || (this.#darkSystem.matches ? "dark" : "light");
      return new Palette();
    });
    const grouping = this.#step("grouping", [view.groupBy, view.tidy], () => model.groupedBy(view.groupBy));
    const measured = this.#step("measure", [filtersOf(view)], () => measure(model, view));
    const { matches, complaint } = this.#step("pattern", [grouping, view.search], () =>
      parseSearch(view.search, model.names),
    );
    const found = this.#step("search", [grouping, matches], () => matches && find(model, grouping, matches));
    const graph = this.#step("graph", [grouping, measured, view.inverted], () =>
      buildGraph(model, grouping, measured, view.inverted),
    );
    const picture = { model, grouping, measured, graph };
    this.#drawn = { picture, found };

    this.#drawToolbar();
    this.waitList.show(view);
    this.instanceList.show();
    this.#step("header", [measured, found, complaint], () => this.header.show(measured, found, palette, complaint));
    const rows = this.#step("threads", [unusual, view.threadFilter, view.threadOrder, view.pools], () =>
      this.timeline.arrange(unusual),
    );
    this.#step("timeline", [measured, found, palette, rows, String(view.window)], () =>
      this.timeline.show(measured, found, palette),
    );
    const zoomed = this.#step("zoom", [graph, view.zoom], () =>
      view.zoom ? boxOfZoom(picture, view.zoom) : graph.root,
    );
    this.flame.show({ graph, zoomed, found, selected: view.selected, palette });
    this.#step("lead", [found], () => found && this.flame.reveal((frame) => found.frames[frame]));
    this.#step("table", [measured, grouping, found, view.sort], () => this.table.show(measured, found));
    const isNewChoice = this.#steps.get("details")?.inputs[0] !== view.selected;
    this.#step("details", [view.selected, measured, grouping, found, view.sort], () =>
      this.table.showSelected(measured, isNewChoice),
    );
  }

  #drawToolbar() {
    const { search, threadFilter, groupBy, inverted, tidy, pools, range, window } = this.view;
    for (const [id, text] of Object.entries({ search, "thread-filter": threadFilter, group: groupBy })) {
      const input = /** @type {HTMLInputElement | HTMLSelectElement} */ (byId(id));
      if (input.value !== text) input.value = text;
    }
    for (const [id, isOn] of Object.entries({ invert: inverted, tidy, pools })) byId(id).ariaPressed = String(isOn);
    byId("to-match").hidden = !this.#drawn?.found?.frames.includes(1);
    byId("window").hidden = !range && !window;
    byId("window").textContent = range && String(range) !== String(window) ? "Magnify range" : "Whole timeline";
  }
}

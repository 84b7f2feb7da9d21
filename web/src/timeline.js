// The timeline: one row for each thread or pool, where threads are picked and a range of time is dragged out.
import { ALL_TRACKS, Activity } from "./activity.js";
import { LongList, byId, element, followDrag } from "./dom.js";
import { HeapChart } from "./heap.js";
import { ACTIVITIES, RUNNING } from "./model.js";
import { threadRows } from "./threads.js";
import { showCount, showDuration, showMoment, showWeight } from "./units.js";

/**
 * @import { Backdrop } from "./activity.js"
 * @import { Measure } from "./measure.js"
 * @import { Model } from "./model.js"
 * @import { Palette } from "./palette.js"
 * @import { Found } from "./search.js"
 * @import { ThreadRow } from "./threads.js"
 * @import { Unusual } from "./unusual.js"
 * @import { Pair, Update, View } from "./view.js"
 */

const TRACK_HEIGHT = 20;
const OVERVIEW_HEIGHT = 26;
/** The fewest pixels between two ticks of the axis. */
const TICK_SPACING = 100;
/** With this many entries, the row of all threads is drawn that many milliseconds after the rest of the page. */
const MANY_ENTRIES = 200_000;
const OVERVIEW_DELAY = 20;

/** @param {number[]} tracks @param {Float64Array} weights */
function sumOver(tracks, weights) {
  return tracks.reduce((sum, track) => sum + weights[track], 0);
}

export class Timeline {
  #scroller = byId("tracks");
  #axis = byId("axis");
  /** The row that the keyboard is on, and that a click with Shift extends from. */
  #cursor = 0;
  /** @type {Backdrop | null} */
  #backdrop = null;
  /** @type {unknown[]} */
  #overviewInputs = [];
  #overviewsAsked = 0;
  /** @type {Activity | null} */
  #activity = null;
  /** @type {ThreadRow[]} */
  #rows = [];
  /** The activity whose weight stands beside each row. */
  #activityOfAmounts = RUNNING;

  /** @param {Model} model @param {Update} update @param {() => View} view */
  constructor(model, update, view) {
    this.model = model;
    this.update = update;
    this.view = view;
    this.heapChart = new HeapChart(model);
    this.list = new LongList(this.#scroller, TRACK_HEIGHT, (row) => this.#row(row));
    const panel = byId("timeline");
    // The first frame of folded text is not always a thread.
    const hasThreads = model.head.threads.some((thread) => thread.roots.name !== null);
    panel.hidden = model.head.duration ? !model.tracks.length : !hasThreads || model.tracks.length < 2;
    panel.classList.toggle("timeless", !model.head.duration);
    byId("thread-tools").hidden = model.tracks.length < 2;
    // Half a row at the end shows that there is more to scroll to.
    const mostRows = innerHeight < 800 ? 4.5 : 6.5;
    this.#scroller.style.height = `${Math.min(model.tracks.length, mostRows) * TRACK_HEIGHT}px`;
    panel.addEventListener("pointerdown", (event) => this.#drag(event));
    this.#scroller.addEventListener("keydown", (event) => this.#press(event));
    byId("all-threads").addEventListener("click", () => update({ threads: [] }));
    new ResizeObserver(() => {
      if (this.#backdrop && this.#backdrop.width !== this.#axis.clientWidth) this.#draw(this.#backdrop);
    }).observe(this.#axis);
  }

  /**
   * Forgets what was drawn of the series before.
   * @param {Unusual} unusual
   */
  showSeries(unusual) {
    this.#activity = new Activity(this.model, unusual.waits);
    this.#overviewInputs = [];
    for (const option of byId("thread-order").querySelectorAll(".of-waits")) {
      option.toggleAttribute("hidden", !this.model.hasWaits);
    }
  }

  /**
   * Lists the threads as the view says. By default, any with unusual waits come first.
   * @param {Unusual} unusual
   */
  arrange(unusual) {
    const view = this.view();
    const order = view.threadOrder || (unusual.waits.length ? "unusual" : "running");
    this.#rows = threadRows(this.model, view, order, unusual.longest);
    const { series, trackWeights } = this.model;
    if (series.isPath) this.#rows = this.#rows.filter(({ tracks }) => trackWeights.some((all) => sumOver(tracks, all)));
    this.#activityOfAmounts = Math.max(RUNNING, ACTIVITIES.indexOf(order));
    this.#cursor = 0;
    this.#scroller.scrollTop = 0;
    /** @type {HTMLSelectElement} */ (byId("thread-order")).value = order;
    const why = `No thread's name or id matches ${view.threadFilter}.`;
    Object.assign(byId("no-threads"), { hidden: this.#rows.length > 0, textContent: why });
    return this.#rows;
  }

  /** Picks the threads that the filter leaves. */
  pickListed() {
    const listed = this.#rows.flatMap((row) => row.tracks);
    this.update({ threads: listed.length < this.model.tracks.length ? listed : [] });
  }

  /** @param {Measure} measured @param {Found | null} found @param {Palette} palette */
  show(measured, found, palette) {
    this.#draw({ measured, found, palette, window: this.#window(), width: 0 });
  }

  /** Shows only the chosen range, or everything again. */
  toggleWindow() {
    const { range, window } = this.view();
    this.update({ window: String(range) === String(window) ? null : range });
  }

  /**
   * Moves the range by its own length, or starts one at either end.
   * @param {1 | -1} direction
   */
  stepRange(direction) {
    const { duration } = this.model.head;
    if (!duration) return;
    const [start, end] = this.#window();
    const tenth = Math.ceil((end - start) / 10);
    const [from, to] = this.view().range ?? (direction > 0 ? [start - tenth, start] : [end, end + tenth]);
    const length = to - from;
    const next = Math.max(0, Math.min(duration - length, from + direction * length));
    /** @type {Pair} */
    const range = [next, next + length];
    const leavesWindow = next < start || next + length > end;
    this.update(leavesWindow ? { range, window: range } : { range });
  }

  /** @returns {Pair} */
  #window() {
    return this.view().window ?? [0, this.model.head.duration];
  }

  /** @param {Backdrop} backdrop */
  #draw(backdrop) {
    backdrop = { ...backdrop, width: this.#axis.clientWidth };
    this.#backdrop = backdrop;
    const { threads, range, hidden, hiddenSpans } = this.view();
    const all = showCount(this.model.tracks.length, "threads");
    byId("all-threads").textContent = threads.length ? `${threads.length} of ${all} · show all` : all;
    this.list.reset(this.#rows.length);
    if (!this.model.head.duration || !backdrop.width || !this.#activity) return;
    // This row takes a pass over every sample, and a new range leaves it as it is.
    const { found, palette, window, width } = backdrop;
    const inputs = [found, palette, JSON.stringify([window, width, threads, hidden, hiddenSpans])];
    if (inputs.some((input, at) => input !== this.#overviewInputs[at])) {
      this.#drawOverview(this.#activity, backdrop);
      this.heapChart.draw(backdrop);
    }
    this.#overviewInputs = inputs;
    this.#markRange(range);
  }

  /** @param {Activity} activity @param {Backdrop} backdrop */
  #drawOverview(activity, backdrop) {
    const draw = () =>
      this.#axis.replaceChildren(...this.#ticks(backdrop), activity.draw(backdrop, ALL_TRACKS, OVERVIEW_HEIGHT));
    this.#overviewsAsked++;
    const asked = this.#overviewsAsked;
    if (activity.entries.trace.length < MANY_ENTRIES) return draw();
    requestAnimationFrame(() => setTimeout(() => asked === this.#overviewsAsked && draw(), OVERVIEW_DELAY));
  }

  /** @param {Backdrop} backdrop */
  #ticks({ window: [start, end], width }) {
    const least = Math.max(1, ((end - start) * TICK_SPACING) / width);
    const power = 10 ** Math.floor(Math.log10(least));
    const step = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
    // A tick that is nearer to the end would have no room for its text.
    const limit = end - least / 2;
    const ticks = [];
    for (let number = Math.ceil(start / step); number * step < limit; number++) {
      const time = number * step;
      const tick = element("span", "tick", showMoment(time, step));
      tick.style.left = `${((time - start) / (end - start)) * width}px`;
      ticks.push(tick);
    }
    return ticks;
  }

  /** @param {Pair | null} range */
  #markRange(range) {
    const mark = byId("range");
    const [start, end] = this.#window();
    mark.hidden = !range;
    if (!range) return;
    const width = this.#axis.clientWidth;
    const [left, right] = range.map((time) => Math.max(0, Math.min(1, (time - start) / (end - start))) * width);
    mark.style.left = `${this.#axis.offsetLeft + left}px`;
    mark.style.width = `${right - left}px`;
    mark.replaceChildren(element("span", "", showDuration(range[1] - range[0])));
  }

  /** @param {number} index */
  #row(index) {
    const backdrop = /** @type {Backdrop} */ (this.#backdrop);
    const { head, series, trackWeights } = this.model;
    const { name, tracks, isPool } = this.#rows[index];
    const { tid, pid, process } = this.model.tracks[tracks[0]];
    const pickedCount = tracks.filter((track) => backdrop.measured.picked[track]).length;
    const hasPicks = this.view().threads.length > 0;
    const box = Object.assign(element("input", ""), { type: "checkbox", tabIndex: -1, ariaLabel: name });
    box.checked = hasPicks && pickedCount === tracks.length;
    box.indeterminate = hasPicks && pickedCount > 0 && !box.checked;
    const weight = sumOver(tracks, backdrop.measured.byTrack[this.#activityOfAmounts]);
    const amount = element("span", "amount", showWeight(series, weight, true));
    const id = element("span", "faint", isPool ? `×${tracks.length}` : String(tid || ""));
    const label = element("div", "label", box, element("span", "thread", name), id, amount);
    const who = isPool ? showCount(tracks.length, "threads") : `thread ${tid} of ${process} (${pid})`;
    label.title = tid ? `${name}: ${who}. The figure is the time ${ACTIVITIES[this.#activityOfAmounts]}.` : name;
    label.addEventListener("click", (event) => this.#pick(index, event, event.target === box));
    const lane = element("div", "lane");
    if (!head.duration) {
      const onCpu = trackWeights[RUNNING];
      const most = this.#rows.reduce((most, row) => Math.max(most, sumOver(row.tracks, onCpu)), 1);
      lane.appendChild(element("div", "bar")).style.width = `${(100 * sumOver(tracks, onCpu)) / most}%`;
    } else if (backdrop.width && this.#activity) {
      lane.append(this.#activity.draw(backdrop, tracks, TRACK_HEIGHT - 2));
    }
    const row = element("div", "track", label, lane);
    row.classList.toggle("left-out", !pickedCount);
    row.classList.toggle("cursor", index === this.#cursor);
    return row;
  }

  /** @param {number} index @param {MouseEvent | KeyboardEvent} event @param {boolean} adds */
  #pick(index, event, adds) {
    if (index >= this.#rows.length) return;
    const picked = new Set(this.view().threads);
    const { tracks } = this.#rows[index];
    const wasPicked = tracks.every((track) => picked.has(track));
    const anchor = this.#cursor;
    this.#cursor = index;
    this.#scroller.focus();
    if (event.shiftKey) {
      const between = this.#rows.slice(Math.min(index, anchor), Math.max(index, anchor) + 1);
      this.update({ threads: [...new Set([...picked, ...between.flatMap((row) => row.tracks)])] });
    } else if (adds || event.ctrlKey || event.metaKey) {
      for (const track of tracks) picked[wasPicked ? "delete" : "add"](track);
      this.update({ threads: [...picked] });
    } else {
      this.update({ threads: wasPicked && picked.size === tracks.length ? [] : tracks });
    }
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const moved = this.list.moved(event.key, this.#cursor);
    if (moved >= 0) {
      this.#cursor = moved;
      this.list.reveal(moved);
      this.list.reset(this.#rows.length);
    } else if (event.key === " " || event.key === "Enter") {
      this.#pick(this.#cursor, event, event.key === " ");
    } else {
      return;
    }
    event.preventDefault();
  }

  /** @param {PointerEvent} press */
  #drag(press) {
    const onLane = press.target instanceof Element && press.target.closest(".lane");
    if (!onLane || press.button !== 0 || !this.model.head.duration) return;
    const [start, end] = this.#window();
    const { left, width } = this.#axis.getBoundingClientRect();
    /** @param {number} x */
    const timeAt = (x) => Math.round(start + Math.max(0, Math.min(1, (x - left) / width)) * (end - start));
    /**
     * A click without a drag clears the range.
     * @param {PointerEvent} event @returns {Pair | null}
     */
    const rangeTo = ({ x }) => {
      const from = timeAt(Math.min(x, press.x));
      const to = timeAt(Math.max(x, press.x));
      return Math.abs(x - press.x) > 2 && from < to ? [from, to] : null;
    };
    followDrag(
      press,
      (event) => this.#markRange(rangeTo(event)),
      (event) => {
        if (event.type === "pointerup") this.update({ range: rangeTo(event) });
        this.#markRange(this.view().range);
      },
    );
  }
}

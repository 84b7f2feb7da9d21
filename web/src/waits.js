// The list of unusual waits, under the timeline. A click on one shows its stack.
import { ownSiteOf } from "./calls.js";
import { byId, element } from "./dom.js";
import { PREEMPTED } from "./model.js";
import { fitName } from "./names.js";
import { showCount, showDuration, showMoment } from "./units.js";

/**
 * @import { Model } from "./model.js"
 * @import { Unusual, Wait } from "./unusual.js"
 * @import { Pair, View } from "./view.js"
 */

const LETTERS_OF_A_PLACE = 32;
/** The page has times to the microsecond. */
const TIME_STEP = 1000;

/** @param {Model} model @param {Wait} wait @returns {Pair} */
function rangeOf({ head }, { time, length }) {
  return [time + TIME_STEP, Math.min(head.duration, Math.floor(time + length))];
}

/**
 * The view of that wait alone, with its place selected.
 * @param {Model} model @param {Wait} wait @returns {Partial<View>}
 */
function viewOf(model, wait) {
  const site = ownSiteOf(model, wait.trace);
  const selected = site < 0 ? -1 : model.sites.name[site];
  const everything = { hidden: [], hiddenSpans: [], zoom: null, search: "", window: null };
  return { ...everything, range: rangeOf(model, wait), threads: [wait.track], selected };
}

export class WaitList {
  /** @type {{wait: Wait, button: HTMLElement}[]} */
  #items = [];

  /** @param {Model} model @param {(view: Partial<View>) => void} goTo */
  constructor(model, goTo) {
    this.model = model;
    this.goTo = goTo;
  }

  /** @param {Unusual} unusual */
  showSeries({ hasLengths, waits, leftOut }) {
    this.#items = waits.map((wait) => ({ wait, button: this.#button(wait) }));
    let note = leftOut ? `and ${showCount(leftOut, "shorter ones")}` : "";
    if (!waits.length) note = "None: no wait is far longer than its thread's others.";
    byId("unusual").hidden = !hasLengths || this.model.series.isPath;
    byId("unusual-list").replaceChildren(...this.#items.map(({ button }) => button), element("span", "faint", note));
  }

  /** @param {View} view */
  show({ range, threads }) {
    for (const { wait, button } of this.#items) {
      const isShown = String(range) === String(rangeOf(this.model, wait)) && String(threads) === String(wait.track);
      button.ariaPressed = String(isShown);
    }
  }

  /** @param {Wait} wait */
  #button(wait) {
    const { model } = this;
    const { name, tid } = model.tracks[wait.track];
    const site = ownSiteOf(model, wait.trace);
    let place = site < 0 ? "" : ` in ${fitName(model.names[model.sites.name[site]], LETTERS_OF_A_PLACE)}`;
    if (model.traces.borrowed[wait.trace]) place += " [borrowed]";
    if (model.traces.uncertain[wait.trace]) place += " [uncertain]";
    if (model.activity[wait.trace] === PREEMPTED) place = ` without a CPU${place}`;
    const button = element("button", "", element("b", "", showDuration(wait.length)), ` ${name}${place}`);
    button.title = `Thread ${tid}, from ${showMoment(wait.time, 1e6)}. Click to see its stack.`;
    button.addEventListener("click", () => this.goTo(viewOf(model, wait)));
    return button;
  }
}

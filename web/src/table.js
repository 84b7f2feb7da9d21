// The sortable table of functions.
import { nameCell, weightCell } from "./cells.js";
import { verdictCell, verdictsOf } from "./comparison.js";
import { detailsOf } from "./details.js";
import { LongList, byId, element } from "./dom.js";
import { measureFunctions } from "./measure.js";
import { nounOf, showCount } from "./units.js";

/**
 * @import { FunctionRow, Measure } from "./measure.js"
 * @import { Model } from "./model.js"
 * @import { Found } from "./search.js"
 * @import { Update, View } from "./view.js"
 */

const TABLE_ROW_HEIGHT = 22;
/** In milliseconds. */
const DETAILS_DELAY = 60;
/** A heading has no room for more letters of an event's name. */
const LONGEST_NOUN = 12;

/** @param {string} a @param {string} b */
function alphabetic(a, b) {
  if (a === b) return 0;
  return a < b ? -1 : 1;
}

export class Table {
  #scroller = byId("functions");
  /** @type {FunctionRow[]} */
  #all = [];
  /** @type {FunctionRow[]} */
  #rows = [];
  /** @type {Measure | null} */
  #measured = null;
  /** @type {Model["calls"] | null} */
  #calls = null;
  #detailsTimer = 0;

  /** @param {Model} model @param {Update} update @param {() => View} view */
  constructor(model, update, view) {
    this.model = model;
    this.update = update;
    this.view = view;
    this.list = new LongList(this.#scroller, TABLE_ROW_HEIGHT, (index) => this.#row(index));
    for (const heading of byId("headings").querySelectorAll("button")) {
      const column = heading.value;
      heading.addEventListener("click", () => update({ sort: view().sort === column ? `-${column}` : column }));
    }
    this.#scroller.addEventListener("keydown", (event) => {
      const moved = this.list.moved(event.key, this.#selectedRow());
      if (moved < 0) return;
      event.preventDefault();
      update({ selected: this.#rows[moved].name }, "keys in the table");
    });
  }

  /** Puts the unit of the series that is shown in the headings. */
  showSeries() {
    const noun = nounOf(this.model.series);
    for (const unit of byId("headings").querySelectorAll(".unit")) {
      unit.textContent = noun && ` ${noun.length > LONGEST_NOUN ? "events" : noun}`;
    }
  }

  /** @param {Measure} measured @param {Found | null} found */
  show(measured, found) {
    const { sort, search } = this.view();
    if (measured !== this.#measured || this.model.calls !== this.#calls) this.#all = this.#measureRows(measured);
    this.#measured = measured;
    this.#calls = this.model.calls;
    const column = sort.replace("-", "");
    const { names, frames } = this.model;
    const verdicts = verdictsOf(this.model);
    /** @param {FunctionRow} row */
    const rankOf = (row) => verdicts.get(names[row.name])?.rank ?? verdicts.size;
    /** @type {Record<string, (a: FunctionRow, b: FunctionRow) => number>} */
    const orders = {
      self: (a, b) => b.self - a.self || b.total - a.total,
      total: (a, b) => b.total - a.total || b.self - a.self,
      change: (a, b) => rankOf(a) - rankOf(b) || b.self - a.self,
      name: (a, b) => alphabetic(names[a.name], names[b.name]),
      module: (a, b) => alphabetic(frames[a.frame].module, frames[b.frame].module) || b.self - a.self,
    };
    this.#rows = this.#all.filter((row) => !found || found.frames[row.frame]).sort(orders[column]);
    const isReversed = sort !== column;
    if (isReversed) this.#rows.reverse();
    // Numbers start with the largest, and names with A.
    const startsDescending = ["self", "total", "change"].includes(column);
    const direction = startsDescending === isReversed ? "ascending" : "descending";
    for (const heading of byId("headings").querySelectorAll("button")) {
      const cell = /** @type {HTMLElement} */ (heading.parentElement);
      cell.ariaSort = heading.value === column ? direction : null;
    }
    byId("function-count").textContent = showCount(this.#rows.length, "");
    const why = this.#all.length ? `No function in this view matches ${search}.` : "This view has no samples.";
    Object.assign(byId("no-functions"), { hidden: this.#rows.length > 0, textContent: why });
    this.#scroller.scrollTop = 0;
    this.list.reset(this.#rows.length);
  }

  /**
   * A diff also lists the functions that have changed, and that only its other side has.
   * @param {Measure} measured
   */
  #measureRows(measured) {
    const { model } = this;
    const rows = measureFunctions(model, measured.weights);
    const verdicts = verdictsOf(model);
    const listed = new Set(rows.map((row) => row.name));
    for (const [frame, { name }] of verdicts.size ? model.frames.entries() : []) {
      const verdict = verdicts.get(model.names[name]);
      if (!verdict || listed.has(name) || !(verdict.hasFailed || verdict.self.isCertain) || !verdict.self.points) continue;
      listed.add(name);
      rows.push({ name, frame, self: 0, total: 0 });
    }
    return rows;
  }

  /** @param {Measure} measured @param {boolean} reveal Whether to scroll to the selected function. */
  showSelected(measured, reveal) {
    const { selected } = this.view();
    if (reveal && this.#selectedRow() >= 0) this.list.reveal(this.#selectedRow());
    this.list.reset(this.#rows.length);
    const hottest = this.#rows.find((row) => row.self && row.name < this.model.head.functions.length) ?? this.#rows[0];
    const row = selected < 0 ? hottest : this.#all.find((row) => row.name === selected);
    // The details take several passes over the profile, which a zoom or a held key should not wait for.
    requestAnimationFrame(() => {
      clearTimeout(this.#detailsTimer);
      this.#detailsTimer = setTimeout(() => this.#showDetails(measured, row, selected), DETAILS_DELAY);
    });
  }

  /** @param {Measure} measured @param {FunctionRow | undefined} row @param {number} selected */
  #showDetails(measured, row, selected) {
    const pane = byId("details");
    const why = selected < 0 ? "There is no function to show." : `${this.model.names[selected]} has no samples here.`;
    const parts = row?.total ? detailsOf(this.model, measured, row.name, this.update) : [element("p", "faint", why)];
    pane.replaceChildren(...parts);
    const hottest = pane.querySelector(".hottest");
    pane.scrollTop = hottest instanceof HTMLElement ? hottest.offsetTop - pane.clientHeight / 2 : 0;
  }

  #selectedRow() {
    const { selected } = this.view();
    return this.#rows.findIndex((row) => row.name === selected);
  }

  /** @param {number} index */
  #row(index) {
    const { model } = this;
    const { name, frame, self, total } = this.#rows[index];
    const { module } = model.frames[frame];
    const weights = [self, total].map((weight) => weightCell(model, weight, this.#measured?.total ?? 0));
    const moduleCell = Object.assign(element("div", "module faint", module), { title: module });
    const verdict = model.head.comparison ? [verdictCell(verdictsOf(model).get(model.names[name]))] : [];
    const row = element("div", "row", ...verdict, ...weights, nameCell(model, frame), moduleCell);
    row.role = "row";
    for (const cell of row.children) cell.role = "cell";
    row.classList.toggle("selected", name === this.view().selected);
    row.addEventListener("click", () => {
      const isSelectingText = getSelection()?.isCollapsed === false;
      if (!isSelectingText) this.update({ selected: name === this.view().selected ? -1 : name });
    });
    return row;
  }
}

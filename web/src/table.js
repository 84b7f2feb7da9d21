// The table of functions, and the hot lines of the selected one.
import { LongList, byId, element } from "./dom.js";
import { measureFunctions, measureLines } from "./measure.js";
import { cachedPathOf } from "./names.js";
import { nounOf, showCount, showShare, showWeight } from "./units.js";

/**
 * @import { Found, FunctionRow, Measure } from "./measure.js"
 * @import { Model } from "./model.js"
 * @import { Update, View } from "./view.js"
 */

const TABLE_ROW_HEIGHT = 22;
const MOST_LINES = 200;
/** A name up to this long is shown whole. */
const SHORT_NAME = 70;

/** Text whose front gives way first when room is short. @param {string} front @param {string} back @param {string} whole */
function shrinkingCell(front, back, whole) {
  const cell = element("div", "shrinks", element("span", "front", front), element("span", "back", back));
  cell.title = whole;
  cell.role = "cell";
  return cell;
}

export class Table {
  #scroller = byId("functions");
  /** @type {FunctionRow[]} */
  #all = [];
  /** @type {FunctionRow[]} */
  #rows = [];
  /** @type {Measure | null} */
  #measured = null;

  /** @param {Model} model @param {Update} update @param {() => View} view */
  constructor(model, update, view) {
    this.model = model;
    this.update = update;
    this.view = view;
    this.list = new LongList(this.#scroller, TABLE_ROW_HEIGHT, (index) => this.#row(index));
    for (const heading of byId("headings").querySelectorAll("button")) {
      const column = heading.value;
      heading.addEventListener("click", () => update({ sort: view().sort === column ? `-${column}` : column }));
      if (nounOf(model.head) && ["self", "total"].includes(column)) heading.append(` ${nounOf(model.head)}`);
    }
    this.#scroller.addEventListener("keydown", (event) => {
      const moved = this.list.moved(event.key, this.#selectedRow());
      if (moved < 0) return;
      event.preventDefault();
      update({ selected: this.#rows[moved].name }, { replace: true });
    });
  }

  /** @param {Measure} measured @param {Found | null} found */
  show(measured, found) {
    if (measured !== this.#measured) this.#all = measureFunctions(this.model, measured.weights);
    this.#measured = measured;
    const { sort } = this.view();
    const column = sort.replace("-", "");
    const { names, frames } = this.model;
    /** @param {string} a @param {string} b */
    const alphabetic = (a, b) => +(a > b) - +(a < b);
    /** @type {Record<string, (a: FunctionRow, b: FunctionRow) => number>} */
    const orders = {
      self: (a, b) => b.self - a.self || b.total - a.total,
      total: (a, b) => b.total - a.total || b.self - a.self,
      name: (a, b) => alphabetic(names[a.name], names[b.name]),
      module: (a, b) => alphabetic(frames[a.frame].module, frames[b.frame].module) || b.self - a.self,
    };
    this.#rows = this.#all.filter((row) => !found || found.frames[row.frame]).sort(orders[column]);
    if (sort !== column) this.#rows.reverse();
    for (const heading of byId("headings").querySelectorAll("button")) {
      const falls = ["self", "total"].includes(column) === (sort === column);
      const cell = /** @type {HTMLElement} */ (heading.parentElement);
      cell.ariaSort = heading.value !== column ? null : falls ? "descending" : "ascending";
    }
    byId("function-count").textContent = showCount(this.#rows.length, "");
    this.#scroller.scrollTop = 0;
    this.list.reset(this.#rows.length);
  }

  /** @param {Measure} measured @param {boolean} reveal Whether to scroll to the selected function. */
  showSelected(measured, reveal) {
    const { selected } = this.view();
    if (reveal && this.#selectedRow() >= 0) this.list.reveal(this.#selectedRow());
    this.list.reset(this.#rows.length);
    const row = selected < 0 ? this.#rows[0] : this.#all.find((row) => row.name === selected);
    byId("lines").replaceChildren(...(row ? this.#lines(row.name, measured) : []));
  }

  #selectedRow() {
    const { selected } = this.view();
    return this.#rows.findIndex((row) => row.name === selected);
  }

  /** @param {number} weight */
  #weightCell(weight) {
    const total = this.#measured?.total ?? 0;
    const texts = weight ? [showWeight(this.model.head, weight, true), showShare(weight, total)] : [];
    const cell = element("div", "weight", ...texts.map((text) => element("span", "", `${text} `)));
    cell.style.setProperty("--share", `${(100 * weight) / (total || 1)}%`);
    cell.role = "cell";
    return cell;
  }

  /** @param {number} index */
  #row(index) {
    const { name, frame, self, total } = this.#rows[index];
    const { kind, module } = this.model.frames[frame];
    const whole = this.model.names[name];
    const path = cachedPathOf(whole);
    const text = whole.length <= SHORT_NAME ? whole : path.join("::");
    const split = Math.max(0, text.lastIndexOf(path[path.length - 1]));
    const nameCell = shrinkingCell(text.slice(0, split), text.slice(split), whole);
    nameCell.prepend(element("i", `swatch ${kind}`));
    const moduleCell = Object.assign(element("div", "module faint", module), { role: "cell", title: module });
    const row = element("div", "row", this.#weightCell(self), this.#weightCell(total), nameCell, moduleCell);
    row.role = "row";
    row.classList.toggle("selected", name === this.view().selected);
    row.addEventListener("click", () => {
      if (getSelection()?.isCollapsed !== false) this.update({ selected: name === this.view().selected ? -1 : name });
    });
    return row;
  }

  /** @param {number} name @param {Measure} measured */
  #lines(name, measured) {
    const { head, names } = this.model;
    const title = element("h2", "name", names[name]);
    const lines = measureLines(this.model, measured.weights, name);
    if (!lines.some((line) => line.file)) {
      const why = name < head.functions.length ? "No source lines: they come from debug info." : "This is no function.";
      return [title, element("p", "faint", why)];
    }
    const headings = element("div", "row headings", ...["Self", "Total", "Line"].map((text) => element("div", "", text)));
    const rows = lines.slice(0, MOST_LINES).map(({ file, line, self, total }) => {
      const place = file ? `${file}:${line || "?"}` : "not known";
      const split = place.lastIndexOf("/") + 1;
      const placeCell = shrinkingCell(place.slice(0, split), place.slice(split), place);
      return element("div", "row", this.#weightCell(self), this.#weightCell(total), placeCell);
    });
    const rest = lines.length - rows.length;
    return [title, headings, ...rows, ...(rest ? [element("p", "faint", showCount(rest, "colder lines"))] : [])];
  }
}

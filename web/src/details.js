// The pane beside the table: the hot lines, instructions, callers and callees of one function.
import { nameCell, shrinkingCell, weightCell } from "./cells.js";
import { element } from "./dom.js";
import { listingOf } from "./listing.js";
import { measureLines, measureNeighbours, measureSites } from "./measure.js";
import { showCount } from "./units.js";

/**
 * @import { Measure } from "./measure.js"
 * @import { Model } from "./model.js"
 * @import { Update } from "./view.js"
 */

const MOST_DETAILS = 40;

/**
 * @template T @param {string} kind
 * @param {string[]} headings @param {T[]} items @param {(item: T) => HTMLElement} makeRow
 */
function detailList(kind, headings, items, makeRow) {
  const head = element("div", "row headings", ...headings.map((text) => element("div", "", text)));
  const rows = items.slice(0, MOST_DETAILS).map(makeRow);
  const rest = items.length > rows.length ? element("p", "faint", showCount(items.length - rows.length, "more")) : "";
  return items.length ? element("div", kind, head, ...rows, rest) : "";
}

/** @param {Model} model @param {Measure} measured @param {number} name @param {Update} update */
export function detailsOf(model, measured, name, update) {
  /** @param {number} weight */
  const cell = (weight) => weightCell(model, weight, measured.total);
  /** @param {ReturnType<typeof measureLines>[number]} row */
  const lineRow = ({ file, line, self, total }) => {
    const place = file ? `${file}:${line || "?"}` : "not known";
    return element("div", "row", cell(self), cell(total), shrinkingCell(place, place.lastIndexOf("/") + 1, place));
  };
  /** @param {{frame: number, weight: number}} row */
  const neighbourRow = ({ frame, weight }) => {
    const row = element("button", "row", cell(weight), nameCell(model, frame));
    row.addEventListener("click", () => update({ selected: model.frames[frame].name }));
    return row;
  };
  const sites = measureSites(model, measured.weights, name);
  const lines = measureLines(model, sites);
  const listing = model.head.code.find((listing) => listing.name === name);
  const noListing = model.head.code.length ? element("p", "faint", "Only the hottest functions have their code here.") : "";
  const { callers, callees } = measureNeighbours(model, measured.weights, name);
  const noLines = lines.length ? element("p", "faint", "No source lines: they come from debug info.") : "";
  return [
    element("h2", "name", model.names[name]),
    listing ? listingOf(model, listing, sites.total) : noListing,
    lines.some((line) => line.file) ? detailList("lines", ["Self", "Total", "Line"], lines, lineRow) : noLines,
    detailList("callers", ["", "Called by"], callers, neighbourRow),
    detailList("callees", ["", "Calls"], callees, neighbourRow),
  ];
}

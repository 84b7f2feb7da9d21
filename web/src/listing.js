// A function's instructions beside its source, for a page that was made with --with-code.
import { weightCell } from "./cells.js";
import { element } from "./dom.js";
import { fitName } from "./names.js";

/**
 * @import { Model } from "./model.js"
 * @import { CodeBlock, Listing, SourceLine } from "./payload.js"
 */

/** A longer block shows only the instructions that are near one with samples. */
const LONGEST_WHOLE_BLOCK = 400;
const CONTEXT_ROWS = 8;
const LETTERS_OF_AN_INLINED_NAME = 24;

/** @param {SourceLine | null} source */
function sourceCell(source) {
  if (!source) return element("div", "source");
  const innermost = source.inlined.at(-1);
  const note = innermost ? `${source.place} in ${fitName(innermost, LETTERS_OF_AN_INLINED_NAME)}` : source.place;
  const cell = element("div", "source", source.text, element("span", "faint", ` ${note}`));
  cell.title = [source.text, source.place, ...source.inlined.map((name) => `inlined ${name}`)].join("\n");
  return cell;
}

/** @param {Model} model @param {CodeBlock} block @param {Float64Array} ofSite @param {number} total */
function blockRows(model, { host, lack, rows }, ofSite, total) {
  /** @param {number} location */
  const weightAt = (location) =>
    ofSite.subarray(model.firstSite[location], model.firstSite[location + 1]).reduce((sum, one) => sum + one, 0);
  const weights = rows.map((row) => row.locations.reduce((sum, location) => sum + weightAt(location), 0));
  /** @type {{row: HTMLElement, weight: number}[]} */
  const made = [];
  /** @param {string} text */
  const addNote = (text) => made.push({ row: element("p", "faint", text), weight: 0 });
  if (host) addNote(`Inlined into ${host}`);
  if (lack) addNote(`There are no instructions, because ${lack}.`);
  /** That of the rows since the last one that was shown. @type {SourceLine | null} */
  let source = null;
  let wasShown = true;
  for (const [at, { address, text, isJumpTarget, source: ownSource }] of rows.entries()) {
    source = ownSource ?? source;
    const near = weights.slice(Math.max(0, at - CONTEXT_ROWS), at + CONTEXT_ROWS + 1);
    const isShown = rows.length <= LONGEST_WHOLE_BLOCK || near.some(Boolean);
    if (wasShown && !isShown) addNote("…");
    wasShown = isShown;
    if (!isShown) continue;
    const place = element("span", "faint", `${isJumpTarget ? "→" : " "}${address} `);
    const instruction = Object.assign(element("div", "instruction", place, text), { title: text });
    const row = element("div", "row", weightCell(model, weights[at], total), instruction, sourceCell(source));
    row.classList.toggle("begins-line", source !== null);
    made.push({ row, weight: weights[at] });
    source = null;
  }
  return made;
}

/**
 * Shares are of the function's total. The row with the most has the class `hottest`.
 * @param {Model} model @param {Listing} listing @param {Float64Array} ofSite The weights of the function's sites.
 */
export function listingOf(model, { blocks, warnings }, ofSite) {
  const total = ofSite.reduce((sum, weight) => sum + weight, 0);
  const rows = blocks.flatMap((block) => blockRows(model, block, ofSite, total));
  rows.toSorted((a, b) => b.weight - a.weight)[0]?.row.classList.add("hottest");
  const headings = ["Of its total", "Instruction", "Source"].map((text) => element("div", "", text));
  const notes = warnings.map((text) => element("p", "", text));
  return element("div", "listing", ...notes, element("div", "row headings", ...headings), ...rows.map(({ row }) => row));
}

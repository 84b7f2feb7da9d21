// Paints the boxes of the flame graph. A screen may hold tens of thousands, so the pen changes only when it must.
import { fitName } from "./names.js";
import { showCount } from "./units.js";

/**
 * @import { Placed, Scene } from "./flame.js"
 * @import { Box } from "./graph.js"
 * @import { Kind, Model } from "./model.js"
 */

export const BOX_HEIGHT = 18;
/** The pixels on either side of a box's text. */
const TEXT_MARGIN = 3;
/** A box with room for fewer gets no text. */
const FEWEST_LETTERS = 3;

/** The kinds of frame that stand above the calls. @type {Kind[]} */
export const GROUP_KINDS = ["thread", "span", "truncated"];
/** These do not take the colour of a wait, even when all their time was spent in one. */
const KINDS_WITH_OWN_COLOUR = [...GROUP_KINDS, "kernel", "borrowed", "uncertain"];

export class BoxPainter {
  #colour = "";
  #alpha = 1;
  #isItalic = false;

  /** @param {CanvasRenderingContext2D} pen @param {Model} model @param {Scene} scene */
  constructor(pen, model, scene) {
    this.pen = pen;
    this.model = model;
    this.scene = scene;
    this.font = `12px ${scene.palette.get("mono")}`;
    pen.font = this.font;
    this.letter = pen.measureText("m").width;
    pen.textBaseline = "middle";
    pen.strokeStyle = scene.palette.get("accent");
    pen.lineWidth = 1.5;
  }

  /** @param {Placed} placed @param {number} y */
  paint(placed, y) {
    const { palette, found, zoomed, selected } = this.scene;
    const { box } = placed;
    const x = Math.round(placed.x);
    const width = Math.max(1, Math.round(placed.x + placed.width) - x - 1);
    const height = BOX_HEIGHT - 1;
    const room = Math.floor((width - 2 * TEXT_MARGIN) / this.letter);
    if (!box) {
      this.#use(palette.get("thin"), 1).fillRect(x, y, width, height);
      const note = room > 20 ? `${showCount(placed.thin ?? 0, "more")}, too thin to draw` : "";
      if (note && note.length <= room) this.#write(note, x, y, palette.get("faint"), false);
      return;
    }
    const { kind, name } = this.model.frames[box.frame];
    const matches = found?.frames[box.frame];
    const waited = box.blocked + box.preempted;
    const wait = box.blocked >= box.preempted ? "blocked" : "preempted";
    const mostlyWaits = waited > box.weight / 2 && !KINDS_WITH_OWN_COLOUR.includes(kind);
    const isDimmed = box.depth < zoomed.depth || (found && !matches);
    let colour;
    if (matches) colour = palette.get("match");
    else if (mostlyWaits && !this.model.head.comparison) colour = palette.get(wait);
    else colour = palette.frame(this.model, box.frame);
    this.#use(colour, isDimmed ? 0.5 : 1).fillRect(x, y, width, height);
    if (waited) this.#underline(box, mostlyWaits ? wait : "running", x, y + height - 2, width);
    if (room >= FEWEST_LETTERS) {
      this.#write(fitName(this.model.names[name], room), x, y, palette.get("ink"), kind === "inlined", width);
    }
    if (name === selected) this.pen.strokeRect(x + 0.75, y + 0.75, Math.max(0, width - 1.5), height - 1.5);
  }

  /**
   * Shows the shares of the activities other than the one that colours the box.
   * @param {Box} box @param {string} main @param {number} x @param {number} y @param {number} width
   */
  #underline({ weight, blocked, preempted }, main, x, y, width) {
    for (const [activity, part] of Object.entries({ running: weight - blocked - preempted, blocked, preempted })) {
      if (activity === main || part <= 0) continue;
      const length = (width * part) / weight;
      this.#use(this.scene.palette.get(`${activity}-strong`), this.#alpha).fillRect(x, y, length, 2);
      x += length;
    }
  }

  /** @param {string} colour @param {number} alpha */
  #use(colour, alpha) {
    if (colour !== this.#colour) this.pen.fillStyle = colour;
    if (alpha !== this.#alpha) this.pen.globalAlpha = alpha;
    this.#colour = colour;
    this.#alpha = alpha;
    return this.pen;
  }

  /**
   * @param {string} text @param {number} x @param {number} y @param {string} colour @param {boolean} isItalic
   * @param {number} [width] Squeezes text whose letters are wider than Latin ones.
   */
  #write(text, x, y, colour, isItalic, width) {
    if (isItalic !== this.#isItalic) this.pen.font = isItalic ? `italic ${this.font}` : this.font;
    this.#isItalic = isItalic;
    this.#use(colour, 1).fillText(text, x + TEXT_MARGIN, y + BOX_HEIGHT / 2, width && width - 4);
  }
}

// Lays out the flame graph, and takes its mouse and keys.
import { BOX_HEIGHT, BoxPainter, GROUP_KINDS } from "./boxes.js";
import { verdictsOf } from "./comparison.js";
import { byId, element, freshCanvas, hideTooltip, showTooltip } from "./dom.js";
import { fitName } from "./names.js";
import { nounOf, showCount, showShare, showWeight } from "./units.js";
import { zoomTo } from "./zoom.js";

/**
 * @import { Box, Graph } from "./graph.js"
 * @import { Found } from "./search.js"
 * @import { Kind, Model } from "./model.js"
 * @import { Palette } from "./palette.js"
 * @import { Update } from "./view.js"
 * @typedef {{box: Box | null, x: number, width: number, thin?: number}} Placed Without a box, it is `thin` ones.
 * @typedef {{graph: Graph, zoomed: Box, found: Found | null, selected: number, palette: Palette}} Scene
 */

/** In pixels. */
const THINNEST = 1;
const MOST_LETTERS_IN_A_TOOLTIP = 400;
/** A level of the inverted graph costs as much as it has traces, so it is laid out only this far past the screen. */
const LEVELS_AHEAD = 200;

/** @type {Partial<Record<Kind, string>>} */
const KIND_NOTES = {
  inlined: "inlined",
  kernel: "kernel",
  unnamed: "no symbol",
  blocked: "asleep or waiting, up to when it next ran",
  preempted: "switched out while still runnable",
  counted: "CPU time that was counted, but that no sample shows",
  truncated: "the outer frames are not known",
  borrowed: "this wait's own stack was not read, so it is shown with that of a similar wait",
  uncertain: "records were lost, so the thread may have run for a part of this time",
};

/**
 * The level below `above`. The children of a box that are too thin to draw become one box at its end.
 * @param {Graph} graph @param {Placed[]} above @param {number} scale Pixels for a unit of weight.
 */
function placeChildren(graph, above, scale) {
  /** @type {Placed[]} */
  const level = [];
  for (const { box, x: left } of above) {
    if (!box) continue;
    let x = left;
    let thinWidth = 0;
    let thin = 0;
    for (const child of graph.childrenOf(box)) {
      const width = child.weight * scale;
      if (width < THINNEST) {
        thinWidth += width;
        thin++;
      } else {
        level.push({ box: child, x, width });
        x += width;
      }
    }
    if (thinWidth >= THINNEST) level.push({ box: null, x, width: thinWidth, thin });
  }
  return level;
}

export class Flame {
  #scroller = byId("flame");
  #canvas = /** @type {HTMLCanvasElement} */ (byId("flame-canvas"));
  /** @type {Placed[][]} */
  #levels = [];
  /** The box under the pointer or the keyboard's cursor. @type {Box | null} */
  #cursor = null;
  /** @type {Scene | null} */
  #scene = null;

  /** @param {Model} model @param {Update} update */
  constructor(model, update) {
    this.model = model;
    this.update = update;
    new ResizeObserver(() => this.#layOut()).observe(this.#scroller);
    this.#scroller.addEventListener("scroll", () => (this.#scene?.graph.inverted ? this.#layOut() : this.#draw()));
    this.#scroller.addEventListener("keydown", (event) => this.#press(event));
    this.#scroller.addEventListener("blur", () => this.#point(null, 0, 0));
    this.#canvas.addEventListener("mousemove", (event) => this.#point(this.#boxAt(event), event.x, event.y));
    this.#canvas.addEventListener("mouseleave", () => this.#point(null, 0, 0));
    this.#canvas.addEventListener("click", (event) => {
      this.#zoom(this.#boxAt(event));
      this.#point(null, 0, 0);
    });
  }

  /** @param {Scene} scene */
  show(scene) {
    const before = this.#scene;
    this.#scene = scene;
    if (scene.graph !== before?.graph) this.#cursor = null;
    hideTooltip();
    this.#layOut();
    const { depth } = scene.zoomed;
    const { scrollTop, clientHeight } = this.#scroller;
    const top = depth * BOX_HEIGHT - scrollTop;
    if (depth !== before?.zoomed.depth && (top < 0 || top > clientHeight / 3)) {
      this.#scroller.scrollTop = (depth - 3) * BOX_HEIGHT;
      this.#draw();
    }
  }

  /**
   * Scrolls to the widest box of a wanted frame, unless that is in sight. Returns whether any is wide enough to draw.
   * @param {(frame: number) => unknown} isWanted
   */
  reveal(isWanted) {
    /** @type {{depth: number, width: number} | null} */
    let widest = null;
    for (const [depth, level] of this.#levels.entries()) {
      for (const { box, width } of level) {
        if (box && isWanted(box.frame) && width > (widest?.width ?? 0)) widest = { depth, width };
      }
    }
    if (!widest) return false;
    const { scrollTop, clientHeight } = this.#scroller;
    const y = widest.depth * BOX_HEIGHT;
    if (y < scrollTop || y + 2 * BOX_HEIGHT > scrollTop + clientHeight) this.#scroller.scrollTop = y - clientHeight / 2;
    return true;
  }

  zoomOut() {
    this.#zoom(this.#scene?.zoomed.parent ?? null);
  }

  /** The names from the top of the graph down to the cursor, or else to the zoomed box. */
  stackText() {
    const path = (this.#cursor ?? this.#scene?.zoomed)?.path() ?? [];
    return path
      .slice(1)
      .map((box) => this.model.nameOf(box.frame))
      .join("\n");
  }

  /** @param {Box | null} box */
  #zoom(box) {
    if (!box) return;
    const { kind, name } = this.model.frames[box.frame];
    const isFunction = !GROUP_KINDS.includes(kind);
    this.update({ zoom: zoomTo(this.model, box), selected: isFunction ? name : -1 });
  }

  #layOut() {
    if (!this.#scene) return;
    const { graph, zoomed } = this.#scene;
    const { clientWidth, clientHeight, scrollTop } = this.#scroller;
    const scale = clientWidth / zoomed.weight;
    const inSight = Math.max(zoomed.depth, (scrollTop + clientHeight) / BOX_HEIGHT);
    const limit = graph.inverted ? inSight + LEVELS_AHEAD : Infinity;
    this.#levels = [];
    if (zoomed.weight) {
      for (const box of zoomed.path()) this.#levels.push([{ box, x: 0, width: clientWidth }]);
      let level = this.#levels[zoomed.depth];
      while (level.length && this.#levels.length < limit) {
        level = placeChildren(graph, level, scale);
        this.#levels.push(level);
      }
    }
    byId("flame-extent").style.height = `${this.#levels.length * BOX_HEIGHT}px`;
    this.#markCursor();
    this.#draw();
  }

  /** An element of its own, so that moving the pointer repaints no box. */
  #markCursor() {
    const box = this.#cursor;
    const placed = box && this.#levels[box.depth]?.find((placed) => placed.box === box);
    const mark = byId("flame-cursor");
    mark.hidden = !placed;
    if (!placed) return;
    mark.style.translate = `${Math.round(placed.x)}px ${box.depth * BOX_HEIGHT}px`;
    mark.style.width = `${Math.round(placed.width) - 1}px`;
  }

  #draw() {
    if (!this.#scene) return;
    const { clientWidth, clientHeight, scrollTop } = this.#scroller;
    const painter = new BoxPainter(freshCanvas(this.#canvas, clientWidth, clientHeight), this.model, this.#scene);
    const end = Math.min(this.#levels.length, Math.ceil((scrollTop + clientHeight) / BOX_HEIGHT));
    for (let depth = Math.max(0, Math.floor(scrollTop / BOX_HEIGHT)); depth < end; depth++) {
      const y = Math.round(depth * BOX_HEIGHT - scrollTop);
      for (const placed of this.#levels[depth]) painter.paint(placed, y);
    }
  }

  /** @param {MouseEvent} event */
  #boxAt({ offsetX, offsetY }) {
    const level = this.#levels[Math.floor((offsetY + this.#scroller.scrollTop) / BOX_HEIGHT)];
    return level?.find(({ x, width }) => offsetX >= x && offsetX < x + width)?.box ?? null;
  }

  /** @param {Box | null} box @param {number} x @param {number} y */
  #point(box, x, y) {
    this.#cursor = box;
    this.#canvas.style.cursor = box ? "pointer" : "";
    this.#markCursor();
    if (box && this.#scene) showTooltip(x, y, this.#describe(box, this.#scene));
    else hideTooltip();
  }

  /** @param {Box} box @param {Scene} scene */
  #describe(box, { graph, zoomed }) {
    const { head, series, frames } = this.model;
    const { kind, module } = frames[box.frame];
    /** @param {number} weight */
    const show = (weight) => showWeight(series, weight);
    const amounts = [show(box.weight), `${showShare(box.weight, graph.root.weight)} of all`];
    if (zoomed.depth && box.depth > zoomed.depth) amounts.push(`${showShare(box.weight, zoomed.weight)} of the zoom`);
    if (head.duration && box.samples && nounOf(series) !== "samples") amounts.push(showCount(box.samples, "samples"));
    const parts = [];
    let self = box.weight;
    for (const child of graph.childrenOf(box)) self -= child.weight;
    if (!graph.inverted && self >= 1) parts.push(`self ${show(self)}`);
    if (box.blocked || box.preempted) {
      const running = box.weight - box.blocked - box.preempted;
      for (const [activity, weight] of Object.entries({ running, blocked: box.blocked, preempted: box.preempted })) {
        if (weight >= 1) parts.push(`${activity} ${show(weight)}`);
      }
    }
    const verdict = verdictsOf(this.model).get(this.model.nameOf(box.frame));
    if (verdict) parts.push(`in all, self ${verdict.self.detail}`, `total ${verdict.total.detail}`);
    return [
      element("div", "name", fitName(this.model.nameOf(box.frame), MOST_LETTERS_IN_A_TOOLTIP)),
      element("div", "", amounts.join(" · ")),
      element("div", "", parts.join(" · ")),
      element("div", "faint", [KIND_NOTES[kind], module].filter(Boolean).join(" · ")),
    ];
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    if (!this.#scene || event.altKey || event.ctrlKey || event.metaKey) return;
    const box = this.#cursor ?? this.#scene.zoomed;
    if (event.key === "Enter") return this.#zoom(box);
    if (!event.key.startsWith("Arrow")) return;
    event.preventDefault();
    const level = this.#levels[box.depth]?.filter((placed) => placed.box) ?? [];
    const at = level.findIndex((placed) => placed.box === box);
    const moves = new Map([
      ["ArrowLeft", level[at - 1]],
      ["ArrowRight", level[at + 1]],
      ["ArrowUp", this.#levels[box.depth - 1]?.find((placed) => placed.box === box.parent)],
      ["ArrowDown", this.#levels[box.depth + 1]?.find((placed) => placed.box?.parent === box)],
    ]);
    const placed = moves.get(event.key) ?? level[at];
    if (!placed?.box) return;
    const scroller = this.#scroller;
    const y = placed.box.depth * BOX_HEIGHT;
    scroller.scrollTop = Math.min(y, Math.max(scroller.scrollTop, y + 3 * BOX_HEIGHT - scroller.clientHeight));
    const { left, top } = scroller.getBoundingClientRect();
    this.#point(placed.box, left + placed.x, top + y - scroller.scrollTop + 4);
  }
}

// Small helpers over the DOM. Text from a profile only ever becomes text nodes.

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {string} className @param {(Node | string)[]} children
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/**
 * Clears a canvas, and lets it be drawn in CSS pixels.
 * @param {HTMLCanvasElement} canvas @param {number} width @param {number} height
 */
export function freshCanvas(canvas, width, height) {
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  canvas.style.width = `${width}px`;
  canvas.style.height = `${height}px`;
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.scale(devicePixelRatio, devicePixelRatio);
  return pen;
}

/** @param {number} x @param {number} y @param {Node[]} lines */
export function showTooltip(x, y, lines) {
  const tip = byId("tooltip");
  tip.replaceChildren(...lines);
  tip.hidden = false;
  const top = y + 18 + tip.offsetHeight < innerHeight ? y + 18 : y - 8 - tip.offsetHeight;
  const left = Math.min(x + 12, innerWidth - tip.offsetWidth - 8);
  tip.style.translate = `${Math.max(0, left)}px ${Math.max(0, top)}px`;
}

export function hideTooltip() {
  byId("tooltip").hidden = true;
}

/**
 * Follows the pointer from a press until it lets go.
 * @param {PointerEvent} press @param {(event: PointerEvent) => void} move @param {(event: PointerEvent) => void} [end]
 */
export function followDrag(press, move, end) {
  press.preventDefault();
  const drag = new AbortController();
  addEventListener("pointermove", move, drag);
  for (const type of /** @type {const} */ (["pointerup", "pointercancel"])) {
    const finish = (/** @type {PointerEvent} */ event) => {
      drag.abort();
      end?.(event);
    };
    addEventListener(type, finish, drag);
  }
}

/** A list keeps this many rows beyond either edge, so that scrolling shows no gap. */
const SPARE_ROWS = 4;

/** A scrolling list of which only the rows in sight are in the DOM. */
export class LongList {
  count = 0;
  #body = element("div", "rows");
  /** @type {Map<number, HTMLElement>} */
  #rows = new Map();

  /** @param {HTMLElement} scroller @param {number} rowHeight @param {(index: number) => HTMLElement} makeRow */
  constructor(scroller, rowHeight, makeRow) {
    this.scroller = scroller;
    this.rowHeight = rowHeight;
    this.makeRow = makeRow;
    scroller.append(this.#body);
    scroller.addEventListener("scroll", () => this.#fill());
    new ResizeObserver(() => this.#fill()).observe(scroller);
  }

  /** @param {number} count */
  reset(count) {
    this.count = count;
    this.#rows.clear();
    this.#body.replaceChildren();
    this.#body.style.height = `${count * this.rowHeight}px`;
    this.#fill();
  }

  /** @param {number} index */
  reveal(index) {
    const { scroller, rowHeight } = this;
    const least = (index + 1) * rowHeight - scroller.clientHeight;
    scroller.scrollTop = Math.min(index * rowHeight, Math.max(least, scroller.scrollTop));
    this.#fill();
  }

  /**
   * Where a key moves a cursor to, or -1 if it is not such a key.
   * @param {string} key @param {number} index
   */
  moved(key, index) {
    const page = Math.floor(this.scroller.clientHeight / this.rowHeight);
    const steps = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, Home: -Infinity, End: Infinity };
    const step = new Map(Object.entries(steps)).get(key);
    return step === undefined ? -1 : Math.min(this.count - 1, Math.max(0, index + step));
  }

  #fill() {
    const { scrollTop, clientHeight } = this.scroller;
    const first = Math.max(0, Math.floor(scrollTop / this.rowHeight) - SPARE_ROWS);
    const end = Math.min(this.count, Math.ceil((scrollTop + clientHeight) / this.rowHeight) + SPARE_ROWS);
    for (const [index, row] of this.#rows) {
      if (index >= first && index < end) continue;
      row.remove();
      this.#rows.delete(index);
    }
    for (let index = end - 1; index >= first; index--) {
      if (this.#rows.has(index)) continue;
      const row = this.makeRow(index);
      row.style.top = `${index * this.rowHeight}px`;
      row.style.height = `${this.rowHeight}px`;
      this.#rows.set(index, row);
      this.#body.insertBefore(row, this.#rows.get(index + 1) ?? null);
    }
  }
}

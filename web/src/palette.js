// The colours of the canvases, which the style sheet sets for each theme.
import { colourOfVerdict, verdictsOf } from "./comparison.js";

/** @import { Model } from "./model.js" */

/** @param {string} text */
function hashOf(text) {
  let hash = 0;
  for (let at = 0; at < text.length; at++) hash = Math.imul(hash ^ text.charCodeAt(at), 0x9e3779b1) >>> 3;
  return hash;
}

/** In degrees: functions go from red-orange to yellow. */
const FIRST_HUE = 17;
const HUES_OF_NAMESPACES = 32;
const HUES_IN_A_NAMESPACE = 5;

/**
 * The functions of one crate or namespace have much the same hue.
 * @param {string} name
 */
function hueOf(name) {
  const namespace = /\w*/.exec(name.replace("<", ""))?.[0] ?? "";
  return FIRST_HUE + (hashOf(namespace) % HUES_OF_NAMESPACES) + (hashOf(name) % HUES_IN_A_NAMESPACE);
}

export class Palette {
  #style = getComputedStyle(document.documentElement);
  /** @type {Map<string, string>} */
  #known = new Map();
  /** @type {Map<number, string>} */
  #ofFrame = new Map();

  /** @param {string} name Of a custom property. */
  get(name) {
    let value = this.#known.get(name);
    if (!value) {
      value = this.#style.getPropertyValue(`--${name}`);
      this.#known.set(name, value);
    }
    return value;
  }

  /** @param {Model} model @param {number} frame */
  frame(model, frame) {
    const { kind } = model.frames[frame];
    if (model.head.comparison && kind !== "thread" && kind !== "span" && kind !== "truncated") {
      return this.get(colourOfVerdict(verdictsOf(model).get(model.nameOf(frame))));
    }
    if (kind !== "code" && kind !== "inlined") return this.get(kind);
    let colour = this.#ofFrame.get(frame);
    if (!colour) {
      const tone = this.get(`${kind}-tone`);
      colour = `hsl(${hueOf(model.nameOf(frame))} ${tone})`;
      this.#ofFrame.set(frame, colour);
    }
    return colour;
  }

  /** @param {number} index In the model's names of spans. */
  span(index) {
    // Greens, in steps that are large enough to tell neighbours apart.
    const hue = 85 + ((index * 37) % 100);
    const lightness = 32 + ((index * 13) % 24);
    return `hsl(${hue} 55% ${lightness}%)`;
  }
}

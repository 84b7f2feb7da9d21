// The colours of the canvases, which the style sheet sets for each theme.
import { cachedPathOf } from "./names.js";

/** @import { Kind } from "./model.js" */

/** @param {string} text */
function hashOf(text) {
  let hash = 0;
  for (let at = 0; at < text.length; at++) hash = Math.imul(hash ^ text.charCodeAt(at), 0x9e3779b1) >>> 3;
  return hash;
}

export class Palette {
  #style = getComputedStyle(document.documentElement);
  /** @type {Map<string, string>} */
  #known = new Map();

  /** @param {string} name Of a custom property. */
  get(name) {
    const value = this.#known.get(name) ?? this.#style.getPropertyValue(`--${name}`);
    this.#known.set(name, value);
    return value;
  }

  /** The functions of one crate or namespace have much the same hue. @param {Kind} kind @param {string} name */
  frame(kind, name) {
    if (kind !== "code" && kind !== "inlined") return this.get(kind);
    const hue = 17 + (hashOf(cachedPathOf(name)[0]) % 32) + (hashOf(name) % 5);
    return `hsl(${hue} ${this.get(`${kind}-tone`)})`;
  }

  /** @param {number} index In the model's names of spans. */
  span(index) {
    return `hsl(${85 + ((index * 37) % 100)} 55% ${32 + ((index * 13) % 24)}%)`;
  }
}

// The colours of the canvases, which the style sheet sets for each theme.

/** @import { Model } from "./model.js" */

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
  /** @type {Map<number, string>} */
  #ofFrame = new Map();

  /** @param {string} name Of a custom property. */
  get(name) {
    let value = this.#known.get(name);
    if (!value) this.#known.set(name, (value = this.#style.getPropertyValue(`--${name}`)));
    return value;
  }

  /**
   * The functions of one crate or namespace have much the same hue.
   * @param {Model} model @param {number} frame
   */
  frame(model, frame) {
    const { kind } = model.frames[frame];
    if (kind !== "code" && kind !== "inlined") return this.get(kind);
    let colour = this.#ofFrame.get(frame);
    if (!colour) {
      const name = model.nameOf(frame);
      const hue = 17 + (hashOf(/\w*/.exec(name.replace("<", ""))?.[0] ?? "") % 32) + (hashOf(name) % 5);
      this.#ofFrame.set(frame, (colour = `hsl(${hue} ${this.get(`${kind}-tone`)})`));
    }
    return colour;
  }

  /** @param {number} index In the model's names of spans. */
  span(index) {
    return `hsl(${85 + ((index * 37) % 100)} 55% ${32 + ((index * 13) % 24)}%)`;
  }
}

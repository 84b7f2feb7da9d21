// Keeps each step in the browser's history, with how far the panes were scrolled when it was left.
import { byId } from "./dom.js";

const SCROLLERS = ["flame", "functions", "tracks"];

export function scrollPositions() {
  return SCROLLERS.map((id) => byId(id).scrollTop);
}

export class Steps {
  /** That of the last step, if another change may add to it. @type {string | undefined} */
  #gesture;

  /** @param {() => void} showAddress Shows the view that the address has. */
  constructor(showAddress) {
    addEventListener("popstate", ({ state }) => {
      this.#gesture = undefined;
      showAddress();
      if (!Array.isArray(state)) return;
      for (const [at, id] of SCROLLERS.entries()) byId(id).scrollTop = state[at];
    });
  }

  /** @param {string} fragment @param {number[]} scrolledBefore @param {string} [gesture] */
  add(fragment, scrolledBefore, gesture) {
    const goesOn = gesture !== undefined && gesture === this.#gesture;
    this.#gesture = gesture;
    try {
      if (goesOn) return history.replaceState(null, "", fragment);
      history.replaceState(scrolledBefore, "");
      history.pushState(null, "", fragment);
    } catch (error) {
      // A sandboxed frame may have no history, and the page works without.
      console.warn(error);
    }
  }
}

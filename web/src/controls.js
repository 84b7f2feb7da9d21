// Wires up the toolbar, the keys that work everywhere, and the bars that resize the panes.
import { byId, followDrag } from "./dom.js";
import { BLOCKED, PREEMPTED, RUNNING } from "./model.js";
import { toggled } from "./view.js";

/** @import { Page } from "./page.js" */

/** @param {HTMLElement} bar @param {HTMLElement} pane @param {1 | -1} direction 1 if the pane is above the bar. */
function resizeBy(bar, pane, direction) {
  bar.addEventListener("pointerdown", (press) => {
    const height = pane.offsetHeight;
    followDrag(press, ({ y }) => {
      pane.style.height = `${Math.max(0, height + direction * (y - press.y))}px`;
    });
  });
}

/** @param {Page} page */
function actionsOf(page) {
  const { update, flame, timeline, seriesMenu } = page;
  const help = /** @type {HTMLDialogElement} */ (byId("help"));
  /** @param {number} activity */
  const toggle = (activity) => () => {
    if (page.model.hasWaits) update({ hidden: toggled(page.view.hidden, activity) });
  };
  const isDark = () => getComputedStyle(document.documentElement).colorScheme === "dark";
  const undoOne = () => {
    const { zoom, search, range, window, threads } = page.view;
    if (zoom) update({ zoom: null });
    else if (search) update({ search: "" });
    else if (range || window) update({ range: null, window: null });
    else update(threads.length ? { threads: [] } : { selected: -1 });
  };
  /** @type {Record<string, () => unknown>} */
  const actions = {
    "/": () => /** @type {HTMLInputElement} */ (byId("search")).select(),
    "?": () => (help.open ? help.close() : help.showModal()),
    "[": () => timeline.stepRange(-1),
    "]": () => timeline.stepRange(1),
    0: () => page.reset(),
    1: toggle(RUNNING),
    2: toggle(BLOCKED),
    3: toggle(PREEMPTED),
    Backspace: () => flame.zoomOut(),
    E: () => seriesMenu.step(-1),
    Escape: undoOne,
    a: () => update({ tidy: !page.view.tidy }),
    c: () => navigator.clipboard?.writeText(flame.stackText()).catch(console.warn),
    d: () => update({ theme: isDark() ? "light" : "dark" }, "theme"),
    e: () => seriesMenu.step(1),
    f: () => byId("functions").focus(),
    g: () => byId("flame").focus(),
    i: () => update({ inverted: !page.view.inverted, zoom: null }),
    p: () => update({ pools: !page.view.pools }),
    t: () => byId("tracks").focus(),
    z: () => timeline.toggleWindow(),
  };
  return new Map(Object.entries(actions));
}

/** @param {Page} page */
export function wireControls(page) {
  const actions = actionsOf(page);
  const search = /** @type {HTMLInputElement} */ (byId("search"));
  const threadFilter = /** @type {HTMLInputElement} */ (byId("thread-filter"));
  const threadOrder = /** @type {HTMLSelectElement} */ (byId("thread-order"));
  const group = /** @type {HTMLSelectElement} */ (byId("group"));
  const help = /** @type {HTMLDialogElement} */ (byId("help"));
  for (const button of document.querySelectorAll("button[data-key]")) {
    button.addEventListener("click", () => actions.get(button.getAttribute("data-key") ?? "")?.());
  }
  search.addEventListener("input", () => page.update({ search: search.value }, "search"));
  threadFilter.addEventListener("input", () => page.update({ threadFilter: threadFilter.value }, "list"));
  threadOrder.addEventListener("change", () => page.update({ threadOrder: threadOrder.value }));
  byId("to-match").addEventListener("click", () => page.zoomToMatch());
  group.addEventListener("change", () => page.update({ groupBy: group.value, zoom: null }));
  help.addEventListener("click", (event) => {
    if (event.target === help) help.close();
  });
  addEventListener("keydown", (event) => {
    // AltGr, which many keyboards need for brackets, also reports Ctrl and Alt.
    const isShortcut = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
    if (isShortcut || (help.open && event.key !== "?")) return;
    if (event.target === search) {
      if (event.key === "Escape") page.update({ search: "" }, "search");
      if (event.key === "Enter") page.zoomToMatch();
      if (event.key === "Escape" || event.key === "Enter") byId("flame").focus();
    } else if (event.target === threadFilter) {
      if (event.key === "Escape") page.update({ threadFilter: "" }, "list");
      if (event.key === "Enter") page.timeline.pickListed();
    } else if (actions.has(event.key)) {
      event.preventDefault();
      if (event.key === "/") search.focus();
      actions.get(event.key)?.();
    }
  });
  resizeBy(byId("timeline-bar"), byId("tracks"), 1);
  resizeBy(byId("table-bar"), byId("bottom"), -1);
}

// What the browser tests share: opening a page, and looking at its parts.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { expect, test } from "@playwright/test";
import { nperf } from "./harness.js";

const BOX_HEIGHT = 18;
export const faults = [];

/** Makes each test of the calling file fail if its page throws, logs an error or makes a request. */
export function watchForFaults() {
  test.beforeEach(({ page }) => {
    faults.length = 0;
    page.on("pageerror", (error) => faults.push(error));
    page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
    page.on("request", (request) => request.url().startsWith("file:") || faults.push(request.url()));
  });

  test.afterEach(() => expect(faults).toEqual([]));
}

export const fixture = (name) => join(process.env.NPERF_FIXTURES, name);

export async function open(page, name, { fragment = "", flags = [] } = {}) {
  const file = test.info().outputPath("page.html");
  nperf("report", "-i", fixture(name), "-o", file, ...flags);
  await page.goto(`${pathToFileURL(file)}${fragment}`);
  await expect(page.locator("#app")).toBeVisible();
}

/** The colour of a box in the flame graph, as CSS spells it. */
export async function colourAt(page, depth, across) {
  await page.mouse.move(0, 0);
  const [x, y] = await spot(page, depth, across);
  const readPixel = (canvas, [x, y]) => {
    const { left, top, width } = canvas.getBoundingClientRect();
    const scale = canvas.width / width;
    const [red, green, blue] = canvas.getContext("2d").getImageData((x - left) * scale, (y - top) * scale, 1, 1).data;
    return `rgb(${red}, ${green}, ${blue})`;
  };
  return page.locator("#flame-canvas").evaluate(readPixel, [x, y]);
}

export function colourInKey(page, kind) {
  return page.locator(`.legend .swatch.${kind}`).evaluate((swatch) => getComputedStyle(swatch).backgroundColor);
}

export async function openFolded(page, text, options) {
  writeFileSync(fixture("text.folded"), text);
  await open(page, "text.folded", options);
}

/** The place in the flame graph at a depth, and a share of the way across. */
export async function spot(page, depth, across) {
  const { x, y, width } = await page.locator("#flame-canvas").boundingBox();
  return [x + across * width, y + (depth + 0.5) * BOX_HEIGHT];
}

export async function hover(page, depth, across) {
  await page.mouse.move(...(await spot(page, depth, across)));
  return page.locator("#tooltip");
}

export const row = (page, name) => page.locator("#functions .row", { has: page.getByTitle(name, { exact: true }) });
export const names = (page) => page.locator("#functions .shrinks");

// Measures the page of a million distinct stacks on 2,000 threads, and fails if it is too slow.
import { rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { chromium } from "@playwright/test";
import { launchOptions, nperf, writeProfiles } from "./harness.js";

const RUNS = 5;
const LIMITS = { "open (ms)": 2000, "zoom in (ms)": 100, "zoom out (ms)": 100, "search (ms)": 100 };
const figures = new Map();

function note(name, figure) {
  figures.set(name, [...(figures.get(name) ?? []), figure]);
}

/** From the input that `act` sends until the frame after it has been painted. */
async function time(page, name, type, act) {
  await page.evaluate((type) => {
    window.painted = new Promise((resolve) => {
      const wait = ({ timeStamp }) =>
        requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - timeStamp)));
      addEventListener(type, wait, { once: true, capture: true });
    });
  }, type);
  // As a person would, let the last step finish.
  await page.waitForTimeout(300);
  const before = page.url();
  await act();
  note(name, await page.evaluate(() => window.painted));
  await page.waitForURL((url) => url.href !== before);
}

async function use(page, file) {
  await page.addInitScript(() => {
    window.painted = new Promise((resolve) => {
      const look = () =>
        document.querySelector("#functions .row")
          ? setTimeout(() => resolve(performance.now()))
          : requestAnimationFrame(look);
      look();
    });
  });
  await page.goto(pathToFileURL(file).href);
  note("open (ms)", await page.evaluate(() => window.painted));
  const { y } = await page.locator("#flame-canvas").boundingBox();
  const press = (name, key) => time(page, name, "keydown", () => page.keyboard.press(key));
  await time(page, "search (ms)", "input", () => page.locator("#search").fill("method1"));
  await time(page, "search (ms)", "input", () => page.locator("#search").fill("table::method(2|3)0"));
  await time(page, "search (ms)", "input", () => page.locator("#search").fill(""));
  await time(page, "zoom in (ms)", "click", () => page.mouse.click(5, y + 27));
  await time(page, "zoom in (ms)", "click", () => page.mouse.click(5, y + 99));
  await press("zoom out (ms)", "Escape");
  await press("invert (ms)", "i");
  await press("invert back (ms)", "i");
  await press("choose a range (ms)", "]");
}

const folder = writeProfiles("for_benchmark");
const browser = await chromium.launch(launchOptions);
try {
  for (const [name, stacks] of Object.entries({ usual: "50,000", million: "1,000,000" })) {
    const start = performance.now();
    nperf("report", "-i", join(folder, `${name}.data`), "-o", join(folder, `${name}.html`));
    note(`nperf report, ${stacks} stacks (ms)`, performance.now() - start);
  }
  note("size (MB)", statSync(join(folder, "million.html")).size / 1e6);
  for (let run = 0; run < RUNS; run++) {
    const page = await browser.newPage({ viewport: { width: 1600, height: 1000 } });
    await use(page, join(folder, "million.html"));
    await page.close();
  }
} finally {
  await browser.close();
  rmSync(folder, { recursive: true });
}
for (const [name, all] of figures) {
  const median = all.sort((a, b) => a - b)[all.length >> 1];
  const verdict = name in LIMITS ? `  ${median < LIMITS[name] ? "under" : "OVER"} ${LIMITS[name]}` : "";
  console.log(
    `${name.padEnd(40)} median ${median.toFixed(1).padStart(7)}  worst ${all.at(-1).toFixed(1).padStart(7)}${verdict}`,
  );
  if (median >= LIMITS[name]) process.exitCode = 1;
}

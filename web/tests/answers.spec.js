// The jobs that people open the page for: finding a stall, a function's slow lines, or what a change has cost.
import { execFileSync } from "node:child_process";
import { copyFileSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { expect, test } from "@playwright/test";
import { colourAt, colourInKey, fixture, hover, names, open, openFolded, row, spot, watchForFaults } from "./browsing.js";
import { nperf } from "./harness.js";

watchForFaults();

const threads = (page) => page.locator(".track .thread");
const scrollOf = (page, id) => page.locator(id).evaluate((pane) => pane.scrollTop);

/** Records a C program of the command's own tests, and opens its page. */
async function record(page, name, ...flags) {
  const [program, file] = [name, "page.html"].map((name) => test.info().outputPath(name));
  const source = join(import.meta.dirname, `../../tests/fixtures/${name}.c`);
  execFileSync("gcc", ["-O2", "-g", "-pthread", source, "-o", program]);
  const printed = nperf("record", "-o", file, ...flags, "--", program);
  await page.goto(pathToFileURL(file).href);
  return printed;
}

test("the one stall of a pool stands out, and a click shows its stack", async ({ page }) => {
  await open(page, "pool.data");
  await expect(page.locator("#unusual button")).toHaveText(["100.0 ms pool-77 in app::flush_log"]);
  await expect(threads(page).first()).toHaveText("pool-77");
  await page.locator("#unusual button").click();
  await expect(page.locator("#shown")).toHaveText("100.0 ms from 0.300 s to 0.400 s");
  await expect(page.locator("#details h2")).toHaveText("app::flush_log");
  await expect(await hover(page, 5, 0.99)).toContainText(/^fsync100.0 ms · 100.0% of all/);
  await page.goBack();
  await expect(page.locator("#shown")).toHaveText("120.62 s");
});

test("a span's slowest instance comes first, and a click draws its path across the threads", async ({ page }) => {
  await open(page, "blocks.data");
  await expect(page.locator("#span-figures")).toHaveText("10 instances · median 10.0 ms · p99 70.0 ms");
  await expect(page.locator("#series")).toBeHidden();
  const slowest = page.locator("#instance-list button").first();
  await expect(slowest).toHaveText("70.0 ms #7");
  await slowest.click();
  await page.reload();
  await expect(slowest).toHaveAttribute("aria-pressed", "true");
  await expect(page.locator("#shown")).toHaveText("70.0 ms");
  await expect(threads(page)).toHaveText(["producer", "writer"]);
  await expect(page.locator("#functions")).toContainText("[waiting for writer]");
  await expect(page.locator("#functions .row").first()).toContainText(/60\.0 ms.*\[timer\]/);
  await slowest.click();
  await expect(threads(page)).toHaveCount(3);
});

test("the stalls of a real pool are listed, and nothing longer", async ({ page }) => {
  const stalled = (await record(page, "pool", "--off-cpu")).match(/pool-\d+/g);
  const listed = await page.locator("#unusual button", { hasText: / in stall$/ }).allTextContents();
  expect(stalled).toHaveLength(40);
  // The shortest stalls are barely ten times a nap.
  expect(listed.length).toBeGreaterThanOrEqual(30);
  expect(stalled).toEqual(expect.arrayContaining(listed.map((text) => text.match(/pool-\d+/)[0])));
  await expect(page.locator("#unusual button").first()).toContainText("in stall");
});

test("threads can be filtered, sorted and pooled", async ({ page }) => {
  await open(page, "pool.data");
  await page.locator("#thread-order").selectOption("Name");
  await expect(threads(page).nth(2)).toHaveText("pool-2");
  await page.locator("#thread-order").selectOption("Most CPU");
  await expect(threads(page).first()).toHaveText("server");
  await page.locator("#thread-filter").pressSequentially("pool-1[01]$");
  await expect(threads(page)).toHaveText(["pool-10", "pool-11"]);
  await page.keyboard.press("Enter");
  await expect(page.locator("#shown")).toHaveText("2.00 s");
  await page.locator("#thread-filter").fill("nobody");
  await expect(page.locator("#tracks")).toHaveText("No thread's name or id matches nobody.");
  await page.getByRole("button", { name: "Reset" }).click();
  await page.getByRole("button", { name: "Pools" }).click();
  await expect(page.locator(".track .label")).toHaveText(["pool×12017.98 s", "server100620.0 ms"]);
  await threads(page).first().click();
  await expect(page.locator("#shown")).toHaveText("120.00 s");
});

test("a thread's row tells running, waiting and waiting for a CPU apart", async ({ page }) => {
  await open(page, "server.data");
  const colour = (track, across) =>
    page
      .locator(".track canvas")
      .nth(track)
      .evaluate((canvas, across) => {
        const [red, green, blue] = canvas.getContext("2d").getImageData(across * canvas.width, 12, 1, 1).data;
        return `rgb(${red}, ${green}, ${blue})`;
      }, across);
  expect(await colour(0, 0.95)).toBe(await colourInKey(page, "preempted"));
  expect(await colour(1, 0.5)).toBe(await colourInKey(page, "blocked"));
  expect(new Set([await colour(0, 0.2), await colour(0, 0.95), await colour(1, 0.5)]).size).toBe(3);
});

test("the page opens tidy, as the command has it, and a switch shows all frames", async ({ page }) => {
  await open(page, "pool.data", { fragment: "#group=none&sort=name" });
  const tidy = JSON.parse(nperf("report", "-i", fixture("pool.data"), "--tidy", "--json")).functions;
  await expect(page.locator("#function-count")).toHaveText(String(tidy.length));
  await page.mouse.click(...(await spot(page, 2, 0.9)));
  await expect(page.locator("#details h2")).toHaveText("<app::Table<u8>>::insert");
  await page.getByRole("button", { name: "Tidy" }).click();
  await expect(await hover(page, 1, 0.5)).toContainText(/^clone3/);
  await expect(await hover(page, 7, 0.1)).toContainText(/^<app::Table<u8>>::insert/);
});

test("a search matches names as they are shown, and leads to the match", async ({ page }) => {
  await open(page, "pool.data");
  await page.locator("#search").fill("[unsampled]");
  await expect(page.locator("#matched")).toHaveText("0.5% matched (600.0 ms)");
  await page.locator("#search").fill("Table::insert");
  await expect(page.locator("#matched")).toHaveText("14.9% matched (17.98 s)");
  await page.locator("#search").fill("flush_log");
  await page.keyboard.press("Enter");
  await expect(await hover(page, 3, 0.9)).toContainText(/^app::flush_log/);
  await page.locator("#search").fill("nothing");
  await expect(page.locator("#functions")).toHaveText("No function in this view matches nothing.");
  await expect(page.locator("#details")).toHaveText("There is no function to show.");
});

test("Back undoes one step, and restores the scroll", async ({ page }) => {
  const frames = Array.from({ length: 200 }, (_, at) => `step${at}x`);
  await openFolded(page, `${frames.join(";")} 3\n`);
  await page.keyboard.press("i");
  await page.locator("#flame").evaluate((pane) => (pane.scrollTop = 700));
  await page.locator("#search").pressSequentially("step5x");
  expect(await scrollOf(page, "#flame")).toBeGreaterThan(3000);
  await page.goBack();
  await expect(page.locator("#search")).toHaveValue("");
  await expect(page.locator("#invert")).toHaveAttribute("aria-pressed", "true");
  expect(await scrollOf(page, "#flame")).toBe(700);
});

test("a link works on a new recording", async ({ page }) => {
  await open(page, "pool.data");
  await threads(page).first().click();
  await page.mouse.click(...(await spot(page, 3, 0.95)));
  await expect(page).toHaveURL(/zoom=app%3A%3Aflush_log.*thread=pool-77$/);
  const fragment = new URL(page.url()).hash;
  await page.goto("about:blank");
  await open(page, "pool-again.data", { fragment });
  await expect(page.locator("#shown")).toHaveText("1.00 s");
  await expect(page.locator("#details h2")).toHaveText("app::flush_log");
  await expect(await hover(page, 5, 0.1)).toContainText(/^fsync.*100.0% of the zoom/);
});

test("the lines of a recursive function add up to it", async ({ page }) => {
  await open(page, "deep.data");
  await expect(row(page, "descend")).toContainText("16.00 s 100.0% 16.00 s 100.0%");
  await expect(page.locator(".lines .row")).toHaveText([/Line/, /^16.00 s 100.0% 16.00 s 100.0%/]);
});

test("a brief range has digits enough, and folded nanoseconds are no samples", async ({ page }) => {
  await open(page, "server.data", { fragment: "#range=950000000_950020000" });
  await expect(page.locator("#shown")).toContainText("from 0.950000 s to 0.950020 s");
  await openFolded(page, "main;a 3009027\nmain;b 2006018\n");
  await expect(page.locator("#shown")).toHaveText("5,015,045 units");
});

test("the banner leads with the largest lack", async ({ page }) => {
  await open(page, "pool.data");
  const expected = "3.2% of the CPU time has no sample · 0.1% of samples have no function name";
  await expect(page.locator("#banner summary")).toHaveText(expected);
});

test("with --with-code, instructions stand beside their source", async ({ page }) => {
  await record(page, "remainder", "--with-code");
  await row(page, "spread").click();
  await expect(page.locator("#details h2")).toHaveText("spread");
  await expect(page.locator(".listing .instruction", { hasText: /div / })).toHaveCount(2);
  await expect(page.locator(".listing .source", { hasText: "return key % buckets" }).first()).toBeVisible();
  await expect(page.locator(".listing .hottest")).toBeInViewport();
});

test("a diff has both profiles, and the table's verdicts", async ({ page }) => {
  const [before, after, file] = ["a.folded", "b.folded", "diff.html"].map((name) => test.info().outputPath(name));
  writeFileSync(before, "main;parse 4001\nmain;reply 5000\nmain;gone 999\n");
  writeFileSync(after, "main;parse 8001\nmain;reply 5000\n");
  expect(() => nperf("diff", before, after, "--fail-above", "5%", "-o", file)).toThrow();
  await page.goto(pathToFileURL(file).href);
  await expect(page.locator("#verdict")).toContainText("Failed: 1 function (!) grew by more than 5 points.");
  await expect(names(page)).toHaveText(["parse", "reply", "gone", "main"]);
  await expect(row(page, "parse")).toContainText("! +21.5 +21.5 8,001");
  expect(await colourAt(page, 2, 0.4)).toBe(await colourInKey(page, "grew"));
  expect(await colourAt(page, 2, 0.9)).toBe(await colourInKey(page, "shrank"));
  await page.keyboard.press("e");
  await expect(page.locator("#shown")).toHaveText("10,000 samples");
});

test("the index is in natural order, has time off the CPU, and is linked back to", async ({ page }) => {
  mkdirSync(test.info().outputPath("run"));
  for (const number of [10, 2]) copyFileSync(fixture("pool.data"), test.info().outputPath(`run/worker-${number}.data`));
  nperf("index", test.info().outputPath());
  await page.setViewportSize({ width: 500, height: 800 });
  await page.goto(pathToFileURL(test.info().outputPath("index.html")).href);
  await expect(page.getByRole("link")).toHaveText(["run/worker-2", "run/worker-10"]);
  await expect(page.locator("td:nth-child(5)").first()).toHaveText("102.02 s");
  for (const part of ["a", "code"]) expect((await page.locator(part).first().boundingBox()).height).toBeLessThan(25);
  await page.getByRole("link").first().click();
  await page.getByRole("link", { name: "All profiles" }).click();
  await expect(page.locator("h1")).toHaveText("Profiles");
});

test("names and source lines keep their room in a narrow window", async ({ page }) => {
  for (const width of [880, 640, 400]) {
    await page.setViewportSize({ width, height: 800 });
    await open(page, "server.data");
    for (const cell of [names(page).first(), page.locator(".lines .shrinks").first()]) {
      expect((await cell.boundingBox()).width).toBeGreaterThan(200);
    }
    expect(await page.locator("html").evaluate((root) => root.scrollWidth)).toBe(width);
  }
});

test("the live heap is plotted beside the resident size, and a range shows what lived at its end", async ({ page }) => {
  await open(page, "leak.data");
  await expect(page.locator("#heap .label")).toHaveText(/live heap17.0 MB\s+resident24.0 MB/);
  await page.locator("#series").selectOption({ label: "live-bytes" });
  await expect(page.locator("#shown")).toHaveText("17.0 MB live at the end");
  await expect(row(page, "remember")).toContainText("10.0 MB");

  const { x, y, width } = await page.locator("#heap-lane").boundingBox();
  await page.mouse.move(x + 0.3 * width, y + 10);
  await page.mouse.down();
  await page.mouse.move(x + 0.45 * width, y + 10);
  await page.mouse.up();
  await expect(page.locator("#tooltip")).toContainText("live 17.0 MBresident 19.0 MB");
  await expect(page.locator("#shown")).toHaveText("17.0 MB live at 4.5 s");
  await expect(row(page, "decode")).toContainText("5.0 MB");
  await page.locator("#series").selectOption({ index: 1 });
  await expect(page.locator("#shown")).toHaveText("12.0 MB from 3.0 s to 4.5 s");
});

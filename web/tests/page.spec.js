// Uses the page in Chromium as a person would. The profiles' figures are in src/format/html/fixtures.rs.
import { readFileSync, writeFileSync } from "node:fs";
import { pathToFileURL } from "node:url";
import { expect, test } from "@playwright/test";
import { frameKey } from "../src/zoom.js";
import { colourAt, colourInKey, faults, hover, names, open, openFolded, row, spot, watchForFaults } from "./browsing.js";
import { nperf } from "./harness.js";

watchForFaults();

test("the header gives the command, duration and rate", async ({ page }) => {
  await open(page, "server.data", { flags: ["--title", "Before <the> fix"] });
  await expect(page).toHaveTitle("Before <the> fix");
  await expect(page.locator("header")).toContainText("./server --port 80");
  await expect(page.locator("#facts")).toContainText("1.00 s · task-clock at 1,000 Hz · 1,000 samples");
});

test("the banner says what is lost, cut and unnamed, and only then", async ({ page }) => {
  await open(page, "server.data");
  await page.locator("#banner summary").click();
  await expect(page.locator("#banner li")).toHaveText([
    /^250 samples lost \(20.0%\).*fell behind/,
    /^10.0% of stacks are cut.*neither unwind tables nor frame pointers.*-fasynchronous-unwind-tables/,
    /^10.0% of samples have no function name.*libz.so/,
    "thread 7 is gone: check the list",
  ]);
  await open(page, "crowd.data");
  await expect(page.locator("#banner")).toBeHidden();
});

test("the table counts recursion once, and sorts by any column", async ({ page }) => {
  await open(page, "server.data");
  await expect(row(page, "parse")).toContainText("500.0 ms 25.0% 500.0 ms 25.0%");
  await expect(names(page).nth(1)).toHaveText("parse");
  await page.getByRole("button", { name: "Total" }).click();
  await expect(names(page).first()).toHaveText("main");
  await page.getByRole("button", { name: "Function" }).dblclick();
  await expect(names(page).first()).toHaveText("work");
});

test("a function shows its hot lines, callers and callees", async ({ page }) => {
  await open(page, "server.data");
  await expect(page.locator(".lines .row")).toHaveText([/Line/, /^400.0 ms.*rs:10$/, /^100.0 ms.*rs:12$/]);
  await row(page, "hash").click();
  await expect(page.locator(".lines .row").last()).toHaveText("500.0 ms 25.0% src/server.rs:20");
  await expect(page.locator(".callees button")).toHaveText(["500.0 ms 25.0% mix"]);
  await page.locator(".callers button").click();
  await expect(page.locator("#details h2")).toHaveText("main");
});

test("boxes tell spans, inlined, kernel and cut frames and waits apart", async ({ page }) => {
  await open(page, "server.data");
  await expect(await hover(page, 1, 0.2)).toContainText("running 900.0 ms · preempted 100.0 ms");
  await expect(await hover(page, 2, 0.4)).toContainText("[span:request]");
  await expect(await hover(page, 5, 0.4)).toContainText(/^mix400.0 ms · 20.0% of all · 400 samples.*inlined/);
  await expect(await hover(page, 4, 0.7)).toContainText(/^schedule.*blocked 900.0 ms.*kernel/);
  await expect(await hover(page, 2, 0.98)).toContainText("[truncated]");
});

test("borrowed stacks and uncertain waits are marked, coloured and explained", async ({ page }) => {
  await open(page, "estimated.data");
  await expect(await hover(page, 4, 0.25)).toContainText(/^\[off-cpu\]50.0 ms/);
  await expect(await hover(page, 4, 0.75)).toContainText(/^\[borrowed\]50.0 ms.*that of a similar wait/);
  await expect(await hover(page, 5, 0.65)).toContainText(/^\[off-cpu\]30.0 ms/);
  await expect(await hover(page, 5, 0.95)).toContainText(/^\[uncertain\]20.0 ms.*records were lost/);
  await expect(await hover(page, 6, 0.95)).toContainText(/^\[off-cpu\]20.0 ms/);

  expect(await colourAt(page, 4, 0.75)).toBe(await colourInKey(page, "borrowed"));
  expect(await colourAt(page, 5, 0.95)).toBe(await colourInKey(page, "uncertain"));
  expect(await colourAt(page, 4, 0.25)).toBe(await colourInKey(page, "blocked"));
});

test("a click zooms, a reload keeps the zoom, and Back undoes it", async ({ page }) => {
  await open(page, "server.data");
  await page.mouse.click(...(await spot(page, 2, 0.4)));
  await expect(await hover(page, 4, 0.9)).toContainText(/^hash.*100.0% of the zoom/);
  await page.reload();
  await expect(page.locator("#app")).toBeVisible();
  await expect(await hover(page, 4, 0.8)).toContainText(/^hash/);
  await page.goBack();
  await expect(await hover(page, 4, 0.7)).toContainText(/^schedule/);
});

test("the inverted graph has the innermost frames on top", async ({ page }) => {
  await open(page, "server.data");
  await page.getByRole("button", { name: "Invert" }).click();
  await expect(await hover(page, 1, 0.5)).toContainText(/^parse500.0 ms/);
  await expect(await hover(page, 2, 0.5)).toContainText(/^main400.0 ms/);
  await page.mouse.click(...(await spot(page, 1, 0.8)));
  await expect(await hover(page, 4, 0.1)).toContainText("[span:request]");
});

test("a search gives its share, counts a stack once, and names a malformed regex", async ({ page }) => {
  await open(page, "server.data");
  await page.keyboard.type("/^(parse|mix)$");
  await expect(page.locator("#matched")).toHaveText("50.0% matched (1.00 s)");
  await expect(names(page)).toHaveText(["parse", "mix"]);
  await page.locator("#search").fill("Parse");
  await expect(page.locator("#matched")).toHaveText("no match");
  await page.locator("#search").fill("(parse");
  await expect(page.locator("#matched")).toHaveText("not a regex: unterminated group");
});

test("a range clips waits to itself", async ({ page }) => {
  await open(page, "server.data", { fragment: "#range=850000000_950000000" });
  await expect(page.locator(".switch")).toContainText(["running100.0 ms", "blocked50.0 ms", "preempted50.0 ms"]);
  await page.keyboard.press("z");
  await expect(page.locator(".tick")).toHaveText(["0.86 s", "0.88 s", "0.90 s", "0.92 s", "0.94 s"]);
});

test("dragging across the timeline redraws everything, and a click undoes it", async ({ page }) => {
  await open(page, "server.data");
  const { x, y, width } = await page.locator("#tracks .lane").first().boundingBox();
  await page.mouse.move(x + 0.8 * width, y + 5);
  await page.mouse.down();
  await page.mouse.move(x + 0.6 * width, y + 5);
  await page.mouse.up();
  await expect(row(page, "parse")).toHaveCount(0);
  await expect(row(page, "mix")).toContainText(/^(199|200|201).0 ms/);
  await page.mouse.click(x + 10, y + 5);
  await expect(row(page, "parse")).toHaveCount(1);
});

test("threads, states and spans each have a switch", async ({ page }) => {
  await open(page, "server.data");
  const shown = page.locator("#shown");
  await page.locator(".track .thread", { hasText: "worker" }).click();
  await expect(shown).toHaveText("1.00 s");
  await page.getByLabel("blocked").uncheck();
  await expect(names(page)).toHaveText(["libz.so+0x1200"]);
  await page.getByRole("checkbox", { name: "server" }).click();
  await expect(shown).toHaveText("1.10 s");
  await page.getByLabel("outside spans").uncheck();
  await expect(shown).toHaveText("400.0 ms");
  await page.getByLabel("running").uncheck();
  await expect(page.locator("#empty")).toContainText("No samples are left");
  await page.getByRole("button", { name: "Reset" }).click();
  await expect(shown).toHaveText("2.00 s");
});

test("the keyboard reaches the graph, threads, table and help", async ({ page }) => {
  await open(page, "server.data");
  const press = async (...keys) => {
    for (const key of keys) await page.keyboard.press(key);
  };
  await press("ArrowDown", "ArrowRight", "ArrowDown", "Enter");
  await expect(page.locator("#details h2")).toHaveText("work");
  await press("0", "f", "ArrowDown", "ArrowDown", "ArrowDown");
  await expect(page.locator("#details h2")).toHaveText("mix");
  await press("t", "ArrowDown", "Enter", "[");
  await expect(page.locator("#shown")).toHaveText("100.0 ms from 0.90 s to 1.00 s");
  await press("Escape", "Escape", "?");
  await expect(page.locator("#shown")).toHaveText("2.00 s");
  await expect(page.locator("#help")).toBeVisible();
});

test("the theme follows the system until it is chosen", async ({ page }) => {
  await page.emulateMedia({ colorScheme: "dark" });
  await open(page, "server.data");
  const rootBox = () =>
    page.locator("#flame-canvas").evaluate((c) => c.getContext("2d").getImageData(99, 5, 1, 1).data[0]);
  expect(await rootBox()).toBeLessThan(100);
  await page.keyboard.press("d");
  expect(await rootBox()).toBeGreaterThan(200);
});

test("a bad fragment is ignored", async ({ page }) => {
  const fragment = "#range=9_2&window=0_1e99&zoom=999&path=*1e99.x*-1&thread=%23&order=x&sort=__proto__&group=constructor&function=__proto__&%=%ff";
  await open(page, "server.data", { fragment });
  await expect(page.locator("#shown")).toHaveText("2.00 s");
});

test("weights keep their unit, and follow --weight and --group-by", async ({ page }) => {
  await open(page, "faults.data");
  await expect(page.locator("#shown")).toHaveText("2,000,000,000 page-faults");
  await open(page, "server.data", { flags: ["--weight", "samples", "--group-by", "process"] });
  await expect(await hover(page, 1, 0.5)).toContainText("server-1002,000 samples");
});

test("names stay text", async ({ page }) => {
  const odd = ["</script><img src=x onerror=alert(1)>", "<!--<script>", "__proto__", "constructor", "a&amp"];
  await openFolded(page, odd.map((name, at) => `${name};[span:${name}];${name} ${9 - at}\n`).join(""));
  await expect(names(page)).toHaveText(odd);
  await expect(page.locator(".track .thread")).toHaveText(odd);
  await expect(page.locator("img")).toHaveCount(0);
});

const menu = (page) => page.getByRole("combobox", { name: "Event" });

test("a page of one event has no menu of events, and no key for it", async ({ page }) => {
  await open(page, "server.data", { fragment: "#show=page-faults" });
  for (const key of ["e", "E", "?"]) await page.keyboard.press(key);
  await expect(page.locator("#series")).toBeHidden();
  await expect(page.getByText("previous event")).toBeHidden();
  await expect(page.locator("#shown")).toHaveText("2.00 s");
});

test("units, facts, notices, threads and the table follow the event", async ({ page }) => {
  await open(page, "several.data");
  const overview = () => page.locator("#axis canvas").evaluate((canvas) => canvas.toDataURL());
  const before = await overview();
  await menu(page).selectOption("page-faults:u · 400 samples");
  await expect(page.locator("#shown")).toHaveText("400 page-faults");
  await expect(page.locator("#facts")).toContainText("page-faults:u, every hit · 400 samples");
  await expect(page.locator("#banner summary")).toHaveText("100 samples lost (20.0%) · thread 7 is gone");
  await expect(page.locator(".track .label")).toHaveText(["worker101300", "server100100"]);
  await expect(page.locator("#headings")).toContainText("Self page-faults");
  await expect(row(page, "fill")).toContainText("300 75.0% 300 75.0%");
  await expect(row(page, "mix")).toHaveCount(0);
  await expect(page.getByLabel("blocked")).toHaveCount(0);
  expect(await overview()).not.toBe(before);

  await page.goBack();
  await expect(page.locator("#shown")).toHaveText("2.00 s");
  await expect(page.locator("#series :checked")).toHaveText("task-clock · 1,000 samples");
  await expect(page.locator("#banner summary")).toContainText("250 samples lost");
  await expect(page.locator("#headings")).not.toContainText("page-faults");
  expect(await overview()).toBe(before);
});

test("the view outlasts a change of event, and the event outlasts a reload and Reset", async ({ page }) => {
  await open(page, "several.data", { fragment: "#range=50000000_450000000&search=grow" });
  await page.locator(".track .thread", { hasText: "server" }).click();
  await page.mouse.click(...(await spot(page, 3, 0.5)));
  await page.keyboard.press("e");
  await page.reload();
  await expect(page).toHaveURL(/#show=page-faults%3Au&/);
  await expect(page.locator("#shown")).toHaveText("50 page-faults from 0.05 s to 0.45 s");
  await expect(page.locator("#matched")).toHaveText("100.0% matched (50 page-faults)");
  await expect(page.getByRole("checkbox", { name: "server" })).toBeChecked();
  await expect(await hover(page, 4, 0.5)).toContainText(/^grow.*100.0% of the zoom/);
  await page.keyboard.press("0");
  await expect(page.locator("#shown")).toHaveText("400 page-faults");
});

test("a switch or a zoom that an event has no use for hides nothing, and comes back", async ({ page }) => {
  await open(page, "several.data", { fragment: "#hide=running" });
  await page.mouse.click(...(await spot(page, 3, 0.2)));
  await page.keyboard.press("e");
  await expect(page.locator("#shown")).toHaveText("400 page-faults");
  await expect(await hover(page, 3, 0.9)).toContainText(/^fill/);
  await page.keyboard.press("E");
  await expect(page.getByLabel("running")).not.toBeChecked();
  await expect(await hover(page, 4, 0.99)).toContainText(/^schedule.*100.0% of the zoom/);
});

test("--show picks the event that a page opens with, and a tracepoint keeps its whole name", async ({ page }) => {
  await open(page, "several.data", { flags: ["--show", "syscalls:sys_enter_access"] });
  await expect(page.locator("#shown")).toHaveText("1 syscalls:sys_enter_access");
  await expect(page.locator("#series option")).toHaveCount(6);
});

test("an event's name stays text, and two of one name are told apart", async ({ page }) => {
  await open(page, "several.data");
  await page.keyboard.press("E");
  await page.reload();
  await expect(page.locator("#series :checked")).toHaveText("</select><img src=x>&a=#-2 · 3 samples");
  await expect(page.locator("#shown")).toHaveText("3 </select><img src=x>&a=#");
  await expect(page.locator("img")).toHaveCount(0);
});

test("of hundreds of events, those without samples say so, come last and are stepped over", async ({ page }) => {
  await open(page, "hundreds.data", { flags: ["--show", "syscalls:sys_enter_0"] });
  await expect(page.locator("#empty")).toContainText("There are no samples of syscalls:sys_enter_0.");
  await expect(page.locator("#series > option")).toHaveCount(6);
  await expect(page.locator("#series optgroup option")).toHaveCount(694);
  for (const key of ["ArrowDown", "Enter", "i", "f", "ArrowDown", "e", "e"]) await page.keyboard.press(key);
  await expect(page.locator("#shown")).toHaveText("200 syscalls:sys_enter_200");
  for (const key of ["E", "E"]) await page.keyboard.press(key);
  await expect(page.locator("#shown")).toHaveText("600 syscalls:sys_enter_600");
});

test("a profile without times has counts and no timeline", async ({ page }) => {
  await openFolded(page, "main;a 3\nmain;b 1\n", { fragment: "#range=0_5" });
  await page.keyboard.press("]");
  await expect(page.locator("#shown")).toHaveText("4 samples");
  await expect(page.locator("#axis")).toBeHidden();
});

test("an empty profile says so", async ({ page }) => {
  await open(page, "empty.data");
  for (const key of ["ArrowDown", "Enter", "i", "f", "ArrowDown", "]", "z"]) await page.keyboard.press(key);
  await expect(page.locator("#empty")).toHaveText("This profile has no samples.");
});

test("of a thousand threads, only those in sight are in the DOM", async ({ page }) => {
  await open(page, "crowd.data");
  await expect(await hover(page, 1, 0.5)).toContainText(/^pool\*10.00 s/);
  await page.locator("#group").selectOption("By thread name");
  for (const key of ["t", "End", "Enter"]) await page.keyboard.press(key);
  await expect(await hover(page, 1, 0.5)).toContainText("pool-1000");
  expect(await page.locator(".track").count()).toBeLessThan(30);
});

test("a stack of 16,000 frames can be followed to its end, and inverted", async ({ page }) => {
  const path = `${frameKey("thread", "server")}.${frameKey("code", "descend")}*16000`;
  await open(page, "deep.data", { fragment: `#zoom=descend&path=${path}` });
  await page.keyboard.press("ArrowDown");
  await expect(page.locator("#tooltip")).toContainText(/^descend1.0 ms/);
  await expect(row(page, "descend")).toContainText("16.00 s 100.0% 16.00 s 100.0%");
  await page.keyboard.press("i");
  await expect(await hover(page, 1, 0.5)).toContainText(/^descend16.00 s/);
});

test("the page opens in a browser without Uint8Array.fromBase64", async ({ page }) => {
  await page.addInitScript(() => delete Uint8Array.fromBase64);
  await open(page, "server.data");
  await expect(page.locator("#shown")).toHaveText("2.00 s");
});

test("a damaged page says so", async ({ page }) => {
  await open(page, "server.data");
  const file = test.info().outputPath("page.html");
  writeFileSync(file, readFileSync(file, "utf8").replace(/.{200}<\/script>/, "</script>"));
  await page.reload();
  await expect(page.locator("#status")).toContainText("the file is damaged");
  expect(faults.splice(0)).not.toEqual([]);
});

test("the index's links lead to their pages", async ({ page }) => {
  const titles = ["a b&c", "index", "localhost:10000-worker", "x#y?z%"];
  for (const title of titles) writeFileSync(test.info().outputPath(`${title}.data`), "main;a 1\n");
  nperf("index", test.info().outputPath());
  for (const title of titles) {
    await page.goto(pathToFileURL(test.info().outputPath("index.html")).href);
    await page.getByRole("link", { name: title }).click();
    await expect(page.locator("#title")).toHaveText(title);
  }
});

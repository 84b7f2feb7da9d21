// What the tests and the benchmark share: the browser, the nperf binary and the made-up profiles.
import { execFileSync } from "node:child_process";
import { existsSync, mkdtempSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join, resolve } from "node:path";

const ROOT = resolve(import.meta.dirname, "../..");

function findChromium() {
  const names = ["chromium", "chromium-browser", "google-chrome"];
  const paths = names.flatMap((name) => process.env.PATH.split(delimiter).map((folder) => join(folder, name)));
  const found = paths.find((path) => existsSync(path));
  if (!found) throw new Error(`none of ${names.join(", ")} is on PATH`);
  return found;
}

export const launchOptions = { executablePath: findChromium(), args: ["--disable-gpu", "--disable-quic"] };

export function nperf(...words) {
  const binary = resolve(process.env.NPERF ?? join(ROOT, "target/debug/nperf"));
  if (!existsSync(binary)) throw new Error(`${binary} is missing: run cargo build, or name the binary in $NPERF`);
  return execFileSync(binary, words, { encoding: "utf8", stdio: "pipe" });
}

/** Has a test in src/format/html/fixtures.rs write its profiles to a new folder. */
export function writeProfiles(test) {
  const folder = mkdtempSync(join(tmpdir(), "nperf-page-"));
  const words = ["test", "--quiet", "--lib", "--", "--ignored", `html::fixtures::${test}`];
  execFileSync("cargo", words, { cwd: ROOT, env: { ...process.env, NPERF_FIXTURES: folder }, stdio: "inherit" });
  return folder;
}

// Writes the profiles once for all tests, and removes them afterwards.
import { rmSync } from "node:fs";
import { writeProfiles } from "./harness.js";

export default function setup() {
  const folder = (process.env.NPERF_FIXTURES = writeProfiles("for_tests"));
  return () => rmSync(folder, { recursive: true });
}

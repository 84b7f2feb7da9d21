import { defineConfig } from "@playwright/test";
import { launchOptions } from "./tests/harness.js";

export default defineConfig({
  testDir: "tests",
  globalSetup: "./tests/setup.js",
  forbidOnly: true,
  workers: 1,
  timeout: 60_000,
  reporter: "list",
  use: { launchOptions, viewport: { width: 1280, height: 900 } },
});

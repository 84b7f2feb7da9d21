// Starts the page. The sources are joined into one module, so their top-level names must all differ.
import { wireControls } from "./controls.js";
import { byId } from "./dom.js";
import { Model } from "./model.js";
import { Page } from "./page.js";
import { unpack } from "./payload.js";

try {
  const packed = byId("profile");
  packed.remove();
  const model = new Model(await unpack(packed.textContent ?? ""));
  byId("app").hidden = false;
  byId("status").hidden = true;
  wireControls(new Page(model));
  byId("flame").focus();
} catch (error) {
  byId("status").hidden = false;
  byId("status").textContent = `This profile cannot be shown: the file is damaged, or the browser too old. ${error}`;
  throw error;
}

// What stands above the views: the recording's facts, the banner of what it lacks, and the switches.
import { byId, element } from "./dom.js";
import { ACTIVITIES } from "./model.js";
import { showBytes, showCount, showDuration, showMoment, showShare, showWeight } from "./units.js";
import { toggled } from "./view.js";

/**
 * @import { Measure } from "./measure.js"
 * @import { Model } from "./model.js"
 * @import { Palette } from "./palette.js"
 * @import { Found } from "./search.js"
 * @import { Update, View } from "./view.js"
 */

const MOST_SPAN_SWITCHES = 200;

/** @param {Model["series"]} series */
function describeSampling({ event, frequency, period, unit }) {
  if (frequency) return `${event} at ${showCount(frequency, "Hz")}`;
  if (!period) return event;
  if (unit === "bytes") return `${event}, a sample every ${showBytes(period)}`;
  if (period === 1 && unit === "events") return `${event}, every hit`;
  return `${event} every ${unit === "nanoseconds" ? showDuration(period) : showCount(period, "")}`;
}

/** @param {Model} model @param {Measure} whole The measure of everything. */
function showFacts({ head, series }, whole) {
  const facts = [
    head.duration && showDuration(head.duration),
    head.duration && (series.isPath ? series.event : describeSampling(series)),
    head.duration && !series.isPath && !series.isLevel && showCount(whole.sampleCount, "samples"),
    series.unsampled,
    head.host,
    head.startUnix && `${new Date(head.startUnix / 1e6).toISOString().slice(0, 19).replace("T", " ")} UTC`,
  ];
  byId("facts").textContent = facts.filter(Boolean).join(" · ");
  Object.assign(byId("title"), { textContent: head.title, title: head.title });
  Object.assign(byId("command"), { textContent: head.target, title: head.target, hidden: head.target === head.title });
}

/**
 * What only some pages have: a list that they are on, verdicts, code, or roots that follow from their stacks.
 * @param {Model} model
 */
function showExtras({ head: { indexLink, comparison, code, groupBy }, canTidy }) {
  if (indexLink) Object.assign(byId("index-link"), { href: indexLink, hidden: false });
  byId("tidy").hidden = !canTidy;
  byId("app").classList.toggle("has-code", code.length > 0);
  byId("group").querySelector(`[value="${groupBy}"]`)?.removeAttribute("hidden");
  if (!comparison) return;
  byId("app").classList.add("compares");
  for (const part of document.querySelectorAll(".of-diff")) part.removeAttribute("hidden");
  byId("verdict").classList.toggle("failed", comparison.hasFailed);
  byId("verdict").replaceChildren(...comparison.notes.map((note) => element("span", "", `${note} `)));
}

/** @param {[string, string][]} notices */
function showBanner(notices) {
  const banner = /** @type {HTMLDetailsElement} */ (byId("banner"));
  banner.hidden = !notices.length;
  const items = notices.map(([what, more]) => element("li", "", element("b", "", what), more && `: ${more}`));
  const summary = element("summary", "", notices.map(([what]) => what).join(" · "));
  if (notices.length === 1) summary.append(element("span", "faint", ` ${notices[0][1]}`));
  banner.replaceChildren(summary, element("ul", "", ...items));
}

/** @param {Model} model */
function whyEmpty({ tracks, series }) {
  if (!tracks.length) return "This profile has no samples.";
  if (!series.entries.trace.length) return `There are no samples of ${series.event}. Other events have some.`;
  return "No samples are left by this range, these threads and these switches. Reset shows everything.";
}

/** @param {string} name @param {string} swatchClass @param {() => void} toggle */
function makeSwitch(name, swatchClass, toggle) {
  const box = Object.assign(element("input", ""), { type: "checkbox", onchange: toggle });
  const swatch = element("i", `swatch ${swatchClass}`);
  const amount = element("span", "faint");
  return { box, swatch, amount, label: element("label", "switch", box, swatch, name, amount) };
}

export class Header {
  /** @type {({span: number} & ReturnType<typeof makeSwitch>)[]} */
  spans = [];

  /** @param {Model} model @param {Update} update @param {() => View} view */
  constructor(model, update, view) {
    this.model = model;
    this.update = update;
    this.view = view;
    showExtras(model);
    this.activities = ACTIVITIES.map((name, at) =>
      makeSwitch(name, name, () => update({ hidden: toggled(view().hidden, at) })),
    );
  }

  /**
   * Gives the facts, the notices and the switches of the series that is shown.
   * @param {Measure} whole The measure of all of it.
   */
  showSeries(whole) {
    const { model, update, view } = this;
    showFacts(model, whole);
    showBanner([...model.series.notices, ...model.head.warnings]);
    const spans = model.usedSpans.toSorted((a, b) => whole.bySpan[b] - whole.bySpan[a]);
    this.spans = (spans.length ? [...spans.slice(0, MOST_SPAN_SWITCHES), 0] : []).map((span) => {
      const name = span ? `span ${model.spanNames[span]}` : "outside spans";
      return { span, ...makeSwitch(name, "thread", () => update({ hiddenSpans: toggled(view().hiddenSpans, span) })) };
    });
    const switches = model.hasWaits ? [...this.activities, ...this.spans] : this.spans;
    byId("switches").replaceChildren(...switches.map(({ label }) => label));
  }

  /**
   * @param {Measure} measured
   * @param {Found | null} found @param {Palette} palette @param {string} complaint About the search.
   */
  show(measured, found, palette, complaint) {
    const { series } = this.model;
    const view = this.view();
    for (const [activity, { box, amount }] of this.activities.entries()) {
      box.checked = !view.hidden.includes(activity);
      amount.textContent = showWeight(series, measured.byActivity[activity]);
    }
    for (const { span, box, swatch, amount } of this.spans) {
      box.checked = !view.hiddenSpans.includes(span);
      amount.textContent = showWeight(series, measured.bySpan[span]);
      if (span) swatch.style.background = palette.span(span);
    }
    let shown = showWeight(series, measured.total);
    if (view.range) {
      const [from, to] = view.range;
      const precision = (to - from) / 10;
      const [start, end] = [from, to].map((time) => showMoment(time, precision));
      shown += series.isLevel ? ` live at ${end}` : ` from ${start} to ${end}`;
    } else if (series.isLevel) {
      shown += " live at the end";
    }
    byId("shown").textContent = shown;
    byId("empty").hidden = measured.total > 0;
    byId("empty").textContent = whyEmpty(this.model);

    byId("matched").textContent = found ? this.#describeMatches(measured, found) : complaint;
    byId("search").ariaInvalid = String(complaint !== "");
  }

  /** @param {Measure} measured @param {Found} found */
  #describeMatches(measured, found) {
    const { traces } = found;
    const { weights } = measured;
    let matched = 0;
    for (let trace = 0; trace < traces.length; trace++) matched += traces[trace] * weights[trace];
    if (!matched && this.view().tidy && this.model.canTidy && found.frames.includes(1)) {
      return "no match in this view; a tidy stack may have lost it";
    }
    if (!matched) return "no match";
    return `${showShare(matched, measured.total)} matched (${showWeight(this.model.series, matched)})`;
  }
}

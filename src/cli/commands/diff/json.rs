//! A comparison as JSON: for scripts, and for the page.

use serde_json::{Value, json};

use super::tables::{Certainty, Report};
use crate::analysis::diff::{Basis, Change, Row};
use crate::base::text::printable;

/// It has every function that changed.
pub(super) fn table(report: &Report) -> Value {
    let comparison = report.comparison;
    let side = |side: usize| {
        let files: Value = report.args.sides()[side].iter().map(|path| path.display().to_string()).collect();
        json!({ "files": files, "weight": comparison.wholes[side].weight })
    };
    let function = |(place, row): (usize, &&Row)| {
        let failed = place < report.failures;
        json!({ "function": row.name, "self": change(&row.own), "total": change(&row.total), "failed": failed })
    };
    json!({
        "unit": report.unit().name(),
        "basis": if comparison.basis == Basis::Share { "share" } else { "weight" },
        "base": side(0),
        "new": side(1),
        "whole": {
            "change_percent": comparison.whole.percent,
            "spread_percent": comparison.whole.spread_percent,
            "beyond_noise": comparison.whole.is_beyond_noise,
            "failed": report.whole_has_failed(),
        },
        "functions": report.rows.iter().enumerate().map(function).collect::<Value>(),
        "failed": report.has_failed(),
    })
}

fn change(change: &Change) -> Value {
    let [base, new] = change.parts;
    json!({
        "base": base.weight,
        "new": new.weight,
        "base_percent": 100.0 * base.share,
        "new_percent": 100.0 * new.share,
        "points": change.points,
        "beyond_noise": change.points != 0.0 && Certainty::of(change) == Certainty::Certain,
    })
}

/// What `web/src/payload.js` calls a `Comparison`. The figures are spelled as in the table.
pub(super) fn for_page(report: &Report) -> Value {
    let cell = |change: &Change| {
        let [before, after, text] = report.before_after_change(change);
        let is_certain = Certainty::of(change) == Certainty::Certain;
        json!({ "text": text, "detail": format!("{before} → {after}"), "points": change.points, "isCertain": is_certain })
    };
    let function = |(place, row): (usize, &&Row)| {
        let failed = place < report.failures;
        json!({ "name": printable(row.name), "self": cell(&row.own), "total": cell(&row.total), "hasFailed": failed })
    };
    let names = ["A", "B"];
    let size = |side: usize| format!("{}: {}", names[side], report.size(side));
    let mut notes = report.verdicts("!");
    notes.extend([size(0), size(1), report.noise_key().into()]);
    let series = [1, 0].map(|side| format!("{}: {}", names[side], printable(&report.labels[side])));
    json!({
        "series": series,
        "notes": notes,
        "hasFailed": report.has_failed(),
        "functions": report.rows.iter().enumerate().map(function).collect::<Value>(),
    })
}

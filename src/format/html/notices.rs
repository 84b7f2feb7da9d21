//! Words the page's banner: what a profile lacks, why, and what to do about it.

use std::collections::BTreeMap;

use crate::Profile;
use crate::profile::lacks::{Lack, share};
use crate::profile::stats::{add, heaviest_first};
use crate::text::{count, percent, printable};

/// Each is a few words on what is wrong, and then the rest. `stride` is how many entries were merged into one.
pub(super) fn notices(profile: &Profile, stride: u64) -> Vec<[String; 2]> {
    let summary = profile.summary();
    let mut notices = Vec::new();
    for Lack { headline, lines } in profile.lacks(&summary) {
        notices.push([headline, lines.join(". ")]);
    }

    let (mut cut_waits, mut unnamed) = (BTreeMap::new(), BTreeMap::new());
    let tables = &profile.tables;
    for (_, trace, total) in profile.traces() {
        if let Some(cut) = trace.cut.filter(|_| !trace.state.is_on_cpu()) {
            add(cut_waits.entry(cut).or_default(), total.weight);
        }
        let leaf = tables.locations_of(trace.stack).next().map(|leaf| &tables.locations[leaf]);
        if let Some(leaf) = leaf.filter(|leaf| !leaf.named) {
            add(unnamed.entry(tables.modules[leaf.module].file_name()).or_default(), profile.samples_of(trace, total));
        }
    }
    let mut cut_waits = heaviest_first(cut_waits);
    // Nearly every recording has a few microseconds of these, and a banner that always shows is never read.
    cut_waits.retain(|row| percent(row.1, summary.off_cpu_ns) >= 0.05);
    for (cuts, whole, what) in
        [(&summary.cuts, summary.samples, "stacks are cut"), (&cut_waits, summary.off_cpu_ns, "waiting has cut stacks")]
    {
        let causes = cuts
            .iter()
            .map(|&(cut, part)| format!("{} because {}; {}", share(part, whole), cut.cause(), cut.cure(&profile.meta)));
        let part = cuts.iter().fold(0u64, |sum, row| sum.saturating_add(row.1));
        if part > 0 {
            notices.push([format!("{} of {what}", share(part, whole)), causes.collect::<Vec<_>>().join(". ")]);
        }
    }
    if summary.unnamed_samples > 0 {
        let modules: Vec<_> = heaviest_first(unnamed).into_iter().take(3).map(|row| printable(row.0)).collect();
        notices.push([
            format!("{} of samples have no function name", share(summary.unnamed_samples, summary.samples)),
            format!("most are in {}; {}", modules.join(", "), summary.naming_cure()),
        ]);
    }
    if stride > 1 && profile.meta.duration > 0 {
        let more = "totals are exact, but a range's are not; `nperf report --time` makes an exact page of one";
        notices.push([format!("The timeline merges samples {} to 1", count(stride)), more.into()]);
    }
    for warning in profile.warnings() {
        let mut lines = warning.lines().map(|line| printable(line.trim()));
        notices.push([lines.next().unwrap_or_default().into(), lines.collect::<Vec<_>>().join("; ")]);
    }
    notices
}

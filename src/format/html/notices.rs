//! Words the page's banner: what a profile lacks, why, and what to do about it.

use crate::analysis::Summary;
use crate::analysis::lacks::{Lack, share};
use crate::base::Vocabulary;
use crate::base::text::{count, percent, printable};
use crate::profile::{Cut, Profile};

/// Nearly every recording has a few microseconds of waits with cut stacks, and a banner that always shows is never read.
const LEAST_CUT_WAITS_PERCENT: f64 = 0.05;

/// Each is a few words on what is wrong, and then the rest. `stride` is how many entries were merged into one.
pub(super) fn notices(profile: &Profile, summary: &Summary, vocabulary: Vocabulary, stride: u64) -> Vec<[String; 2]> {
    let mut notices = Vec::new();
    for Lack { headline, lines } in profile.lacks(summary, vocabulary) {
        notices.push([headline, lines.join(". ")]);
    }

    let notice_of_cuts = |cuts: &[(Cut, u64)], whole: u64, what: &str| {
        let explain = |&(cut, part): &(Cut, u64)| {
            format!("{} because {}; {}", share(part, whole), cut.cause(), cut.cure(&profile.meta, vocabulary))
        };
        let all_cut = cuts.iter().map(|&(_, part)| part).fold(0, u64::saturating_add);
        let causes: Vec<_> = cuts.iter().map(explain).collect();
        (all_cut > 0).then(|| [format!("{} of {what}", share(all_cut, whole)), causes.join(". ")])
    };
    let mut cut_waits = summary.cut_waits.clone();
    cut_waits.retain(|&(_, time)| percent(time, summary.off_cpu_ns) >= LEAST_CUT_WAITS_PERCENT);
    notices.extend(notice_of_cuts(&summary.cuts, summary.samples, "stacks are cut"));
    notices.extend(notice_of_cuts(&cut_waits, summary.off_cpu_ns, "waiting has cut stacks"));

    if summary.unnamed_samples > 0 {
        let name_of = |&(module, _)| printable(profile.tables.modules[module].file_name());
        let mut modules: Vec<_> = summary.unnamed_modules.iter().take(3).map(name_of).collect();
        modules.dedup();
        notices.push([
            format!("{} of samples have no function name", share(summary.unnamed_samples, summary.samples)),
            format!("most are in {}; {}", modules.join(", "), summary.naming_cure()),
        ]);
    }
    if stride > 1 && profile.meta.has_times() {
        let more = "totals are exact, but a range's are not; `nperf report --time` makes an exact page of one";
        notices.push([format!("The timeline merges samples {} to 1", count(stride)), more.into()]);
    }
    for warning in profile.warnings() {
        let mut lines = warning.lines().map(|line| printable(line.trim()));
        notices.push([lines.next().unwrap_or_default().into(), lines.collect::<Vec<_>>().join("; ")]);
    }
    notices
}

//! Words the page's banner: what a profile lacks, why, and what to do about it.

use crate::analysis::Summary;
use crate::analysis::lacks::{Lack, share};
use crate::base::Vocabulary;
use crate::base::text::{count, percent, printable};
use crate::profile::{Cut, Profile};

/// Nearly every recording has a few microseconds of waits with cut stacks, and a banner that always shows is never read.
const LEAST_CUT_WAITS_PERCENT: f64 = 0.05;
const LEAST_UNSAMPLED_PERCENT: f64 = 2.0;
/// How many of the modules with unnamed samples are listed.
const MODULES_LISTED: usize = 3;

/// A few words on what is wrong, and then the rest.
type Notice = [String; 2];

/// Those of the series that is shown, with those about most of it first. `stride` is how many entries were merged into one.
pub(super) fn notices(profile: &Profile, summary: &Summary, vocabulary: Vocabulary, stride: u64) -> Vec<Notice> {
    let mut lacks = profile.lacks(summary, vocabulary);
    let mut cut_waits = summary.cut_waits.clone();
    cut_waits.retain(|&(_, time)| percent(time, summary.off_cpu_ns) >= LEAST_CUT_WAITS_PERCENT);
    lacks.extend(lack_of_callers(profile, vocabulary, &summary.cuts, summary.samples, "stacks are cut"));
    lacks.extend(lack_of_callers(profile, vocabulary, &cut_waits, summary.off_cpu_ns, "waiting has cut stacks"));
    if summary.unnamed_samples > 0 {
        lacks.push(lack_of_names(profile, summary));
    }
    // A banner that tells of less must not be silent on this.
    let unsampled = summary.percent_unsampled();
    let is_worth_telling = unsampled >= LEAST_UNSAMPLED_PERCENT || lacks.iter().any(|lack| lack.percent < unsampled);
    if is_worth_telling && !summary.lacks_much(profile.meta.period) {
        lacks.push(summary.lack_of_samples(vocabulary));
    }
    lacks.sort_by(|a, b| b.percent.total_cmp(&a.percent));

    let mut notices: Vec<_> = lacks.into_iter().map(|lack| [lack.headline, lack.lines.join(". ")]).collect();
    if stride > 1 && profile.meta.has_times() {
        let headline = format!("The timeline merges samples {} to 1", count(stride));
        let more = "totals are exact, but a range's are not; a page that is made of that range alone is exact";
        notices.push([headline, more.into()]);
    }
    notices
}

/// These are the same for every series.
pub(super) fn warnings(profile: &Profile) -> Vec<Notice> {
    let mut notices = Vec::new();
    for warning in profile.warnings() {
        let mut lines = warning.lines().map(|line| printable(line.trim()));
        let headline = lines.next().unwrap_or_default();
        let more: Vec<_> = lines.collect();
        notices.push([headline.into(), more.join("; ")]);
    }
    notices
}

/// `cuts` has each cause's part of `whole`. `what` completes "5% of …".
fn lack_of_callers(
    profile: &Profile,
    vocabulary: Vocabulary,
    cuts: &[(Cut, u64)],
    whole: u64,
    what: &str,
) -> Option<Lack> {
    let mut all_cut: u64 = 0;
    let mut causes = Vec::new();
    for &(cut, part) in cuts {
        all_cut = all_cut.saturating_add(part);
        let cure = cut.cure(&profile.meta, vocabulary);
        causes.push(format!("{} because {}; {cure}", share(part, whole), cut.cause()));
    }
    if all_cut == 0 {
        return None;
    }
    Some(Lack {
        headline: format!("{} of {what}", share(all_cut, whole)),
        lines: causes,
        percent: percent(all_cut, whole),
    })
}

fn lack_of_names(profile: &Profile, summary: &Summary) -> Lack {
    let mut modules = Vec::new();
    for &(module, _) in summary.unnamed_modules.iter().take(MODULES_LISTED) {
        modules.push(printable(profile.tables.modules[module].file_name()));
    }
    modules.dedup();
    Lack {
        headline: format!("{} of samples have no function name", share(summary.unnamed_samples, summary.samples)),
        lines: vec![format!("most are in {}; {}", modules.join(", "), summary.naming_cure())],
        percent: summary.percent_unnamed(),
    }
}

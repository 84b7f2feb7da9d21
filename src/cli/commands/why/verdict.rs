//! Words the verdict.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::subjects::Subjects;
use crate::Profile;
use crate::analysis::path::causes::{Activity, Cause, Causes, WeighedCause};
use crate::analysis::path::pools::Pool;
use crate::analysis::path::{Doubt, Path};
use crate::base::nanoseconds;
use crate::base::text::{count, counted, duration, percent, printable, time_weight};
use crate::cli::ui::dates;
use crate::cli::ui::shorten::{clip, shorten};
use crate::profile::Ending;
use crate::profile::tables::{FunctionId, Thread, ThreadId};

/// Lighter causes, and those after the most, are summed in one line.
const LEAST_PERCENT: f64 = 1.0;
const MOST_CAUSES: usize = 8;
/// On a terminal, a function's name takes at most this many columns.
const NAME_WIDTH: usize = 44;
/// A doubt about less than this share of all paths gets no advice.
const LEAST_PERCENT_FOR_ADVICE: f64 = 5.0;

pub(super) struct Verdict<'a> {
    pub path: &'a Path,
    pub causes: Vec<WeighedCause>,
    /// Those that get a line, and the others. The heaviest are first.
    shown: Vec<Pool>,
    light: Vec<Pool>,
    /// The thread that ran for most of the light ones, and the function that they have in common there.
    rest: Option<(ThreadId, Option<FunctionId>)>,
}

impl<'a> Verdict<'a> {
    pub fn new(path: &'a Path, finder: &mut Causes) -> Self {
        let causes = finder.of(path);
        let whole = nanoseconds(path.subject.duration());
        let mut shown = Pool::all_of(&causes, whole);
        let is_shown = |pool: &&Pool| percent(pool.weight(), whole) >= LEAST_PERCENT;
        let light = shown.split_off(shown.iter().take(MOST_CAUSES).take_while(is_shown).count());

        let mut ran: BTreeMap<ThreadId, u64> = BTreeMap::new();
        for WeighedCause { cause, weight, .. } in light.iter().flat_map(Pool::members) {
            if let (Activity::Running | Activity::Unsampled, Some(thread)) = (cause.activity, cause.thread) {
                *ran.entry(thread).or_default() += weight;
            }
        }
        let rest_weight: u64 = light.iter().map(Pool::weight).sum();
        let busiest = ran.into_iter().find(|&(_, weight)| weight > rest_weight / 2);
        let rest = busiest.map(|(thread, _)| (thread, finder.common_caller(path, thread)));
        Self { path, causes, shown, light, rest }
    }

    /// When its subject began, if the profile has a date.
    pub fn began(&self, profile: &Profile) -> Option<Timestamp> {
        let since_start = self.path.subject.during.start.since(profile.meta.start);
        profile.started_at().and_then(|_| dates::start_of(&profile.meta).checked_add(since_start).ok())
    }
}

pub(super) fn render(profile: &Profile, subjects: &Subjects, verdicts: &[Verdict], width: Option<usize>) -> String {
    let mut paragraphs = Vec::new();
    for verdict in verdicts {
        let lines = [heading(profile, subjects, verdict)].into_iter().chain(cause_lines(profile, verdict, width));
        let fit = |line: String| clip(&line, width.unwrap_or(usize::MAX)).trim_end().to_owned() + "\n";
        paragraphs.push(lines.map(fit).collect::<String>());
    }
    paragraphs.join("\n")
}

fn heading(profile: &Profile, subjects: &Subjects, verdict: &Verdict) -> String {
    let subject = &verdict.path.subject;
    let length = duration(subject.duration());
    let at = match verdict.began(profile) {
        Some(time) => time.to_zoned(TimeZone::system()).strftime("%H:%M:%S%.3f").to_string(),
        None => duration(subject.during.start.since(profile.meta.start)),
    };
    let thread = thread_name(profile, verdict.path.thread);
    let Some(title) = &subjects.title else { return format!("{thread}, for {length} from {at}") };
    let which = match subject.value {
        Some(value) => format!(" {value}"),
        None if subject.name.is_empty() => format!(" on {thread}"),
        None => String::new(),
    };
    let comparison = match subjects.median.filter(|median| subjects.count > 1 && !median.is_zero()) {
        Some(median) => {
            let times = subject.duration().div_duration_f64(median);
            let digits = usize::from(times < 10.0);
            format!(", {times:.digits$} times the median of {}", count(subjects.count))
        }
        None => String::new(),
    };
    format!("{title}{which} took {length} at {at}{comparison}")
}

fn cause_lines(profile: &Profile, verdict: &Verdict, width: Option<usize>) -> Vec<String> {
    let whole = nanoseconds(verdict.path.subject.duration());
    let Verdict { shown, light, .. } = verdict;
    let name_of = |cause: &Cause| {
        let names = cause.functions.iter().rev().map(|&function| &*profile.tables.functions[function]);
        let names: Vec<_> =
            names.map(|name| if width.is_some() { shorten(name, NAME_WIDTH) } else { printable(name) }).collect();
        if names.is_empty() { stand_in(cause).to_owned() } else { names.join(" > ") }
    };
    let row = |pool: &Pool| (pool.weight(), name_of(&pool.heaviest.cause), describe(profile, pool));
    let mut rows: Vec<_> = shown.iter().map(row).collect();
    let rest_weight: u64 = light.iter().map(Pool::weight).sum();
    if percent(rest_weight, whole) >= LEAST_PERCENT {
        let mut description = String::new();
        if let Some((thread, caller)) = verdict.rest {
            description = format!("mostly running on {}", thread_name(profile, Some(thread)));
            description.extend(caller.map(|caller| format!(", under {}", profile.tables.functions[caller])));
        }
        rows.push((rest_weight, format!("({})", counted(light.len() as u64, "more cause")), description));
    }
    let name_width = rows.iter().map(|(_, name, _)| name.chars().count()).max().unwrap_or(0).min(NAME_WIDTH);
    let line = |(weight, name, description): (u64, String, String)| {
        format!("{:>10} {:>3.0}%  {name:name_width$}   {description}", time_weight(weight), percent(weight, whole))
    };
    rows.into_iter().map(line).collect()
}

/// What stands for the function of a cause that has none.
pub(super) fn stand_in(cause: &Cause) -> &'static str {
    match cause.activity {
        Activity::Preempted | Activity::Waiting(Ending::Runnable) => "(no CPU)",
        Activity::Waiting(Ending::Await) => "(pending)",
        Activity::Waiting(Ending::Timer) => "(timer)",
        Activity::Waiting(Ending::Disk) => "(disk)",
        Activity::Waiting(Ending::Network) => "(network)",
        Activity::Running => "(outside own code)",
        Activity::Unsampled => "(no sample)",
        Activity::Unknown(_) => "(not known)",
    }
}

/// With its id, if another thread has the same name.
fn thread_name(profile: &Profile, thread: Option<ThreadId>) -> String {
    let threads = &profile.tables.threads;
    let Some(Thread { name, tid, .. }) = thread.map(|id| &threads[id]) else {
        return "a thread that is not recorded".into();
    };
    let is_shared = threads.rows().any(|other| other.name == *name && other.tid != *tid);
    if is_shared { format!("{name} ({tid})") } else { name.to_string() }
}

fn describe(profile: &Profile, pool: &Pool) -> String {
    let WeighedCause { cause, rival, .. } = &pool.heaviest;
    let mut thread = thread_name(profile, cause.thread);
    if !pool.others.is_empty() {
        thread += &format!(" and {}", counted(pool.others.len() as u64, "other thread"));
    }
    let mut text = match cause.activity {
        Activity::Running | Activity::Unsampled => format!("running on {thread}"),
        Activity::Preempted => format!("{thread} preempted"),
        Activity::Waiting(Ending::Runnable) => format!("{thread} woken"),
        Activity::Waiting(Ending::Timer) => format!("{thread} waiting for a timer"),
        Activity::Waiting(Ending::Disk) => format!("{thread} waiting for the disk"),
        Activity::Waiting(Ending::Network) => format!("{thread} waiting for the network"),
        Activity::Waiting(Ending::Await) => "the future's waker is not known".into(),
        Activity::Unknown(doubt) => format!("on {thread}, {}", words_for(doubt).0),
    };
    if let Some((rival, function)) = rival.filter(|_| pool.others.is_empty()) {
        text += &format!(", while {} ran", thread_name(profile, Some(rival)));
        text.extend(function.map(|function| format!(" {}", profile.tables.functions[function])));
    }
    if let Some(place) = &cause.awaited_in {
        text += &format!(", {}awaited in {place}", if cause.is_inferred { "probably " } else { "" });
    } else if cause.is_inferred {
        text += ", probably awaited";
    }
    text
}

/// What the verdict says of a doubt, and what would settle it.
pub(super) fn words_for(doubt: Doubt) -> (&'static str, Option<&'static str>) {
    match doubt {
        Doubt::NotRecorded => ("no waker was recorded", Some("record with --wakers to see what ended each wait")),
        Doubt::NotInferred => (
            "no single waker fits",
            Some("record as root and outside a container, so that wakers are seen and not inferred"),
        ),
        Doubt::NoThread => (
            "woken by no recorded thread",
            Some("that is the network, a timer or a thread that is not recorded; to follow one, give -p its process"),
        ),
        Doubt::Outsider => ("woken by a thread that is not recorded", Some("add its process to -p, or record with -a")),
        Doubt::NotOver => ("still waiting when the recording ended", None),
        Doubt::RecordsLost => ("records were lost", Some("record with a larger -m, or a lower -F")),
        Doubt::TooDeep => ("the waits lead in a circle, or too deep", None),
    }
}

/// What would show the parts of the paths that are not known.
pub(super) fn advice(verdicts: &[Verdict]) -> Vec<String> {
    let mut whole = 0_u64;
    let mut doubts: BTreeMap<Doubt, u64> = BTreeMap::new();
    for WeighedCause { cause, weight, .. } in verdicts.iter().flat_map(|verdict| &verdict.causes) {
        whole = whole.saturating_add(*weight);
        if let Activity::Unknown(doubt) = cause.activity {
            let sum = doubts.entry(doubt).or_default();
            *sum = sum.saturating_add(*weight);
        }
    }
    let advise = |(doubt, weight)| {
        let (what, cure) = words_for(doubt);
        let share = Some(percent(weight, whole)).filter(|&share| share >= LEAST_PERCENT_FOR_ADVICE)?;
        Some(format!("{share:.0}% is not explained: {what}\n  {}", cure?))
    };
    doubts.into_iter().filter_map(advise).collect()
}

//! What to say when a filter or a name matches nothing: what there is to choose from.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt::Display;

use jiff::tz::TimeZone;
use rustc_hash::FxHashSet;

use super::dates;
use super::shorten::shorten;
use crate::analysis::groups::Grouping;
use crate::analysis::pattern::{FrameMatches, Pattern};
use crate::analysis::threads::thread_weights;
use crate::base::{Pid, Tid};
use crate::profile::Meta;
use crate::{Error, ErrorKind, Filter, Profile, State};

const MOST_LISTED: usize = 24;
const MOST_SUGGESTIONS: usize = 6;
const SUGGESTION_WIDTH: usize = 60;
const NO_TASKS: &str = "no stack is in a tokio task, so all stand under their threads
  an optimised program needs debug info for its tasks' functions to show";

/// Warnings for a filter that left nothing of `whole`, or that has patterns with no effect.
pub(crate) fn filter_warnings(whole: &Profile, filtered: &Profile, filter: &Filter) -> Vec<String> {
    if whole.traces().next().is_none() {
        return Vec::new();
    }
    if filtered.traces().next().is_none() {
        let mut warning = String::from("no samples match the filter");
        for line in choices(whole, filter) {
            warning += &format!("\n  {line}");
        }
        return vec![warning];
    }
    let patterns = [&filter.focus, &filter.focus_threads, &filter.ignore, &filter.hide, &filter.roots];
    let mut warnings: Vec<_> = patterns.into_iter().flatten().filter_map(|pattern| unmatched(whole, pattern)).collect();
    if filter.grouping == Some(Grouping::Task) && filtered.tables.threads.rows().all(|thread| thread.group.is_none()) {
        warnings.push(NO_TASKS.into());
    }
    warnings
}

/// A line for each kind of condition in `filter`, on what it could have matched.
fn choices(profile: &Profile, filter: &Filter) -> Vec<String> {
    let patterns = filter.focus.iter().chain(&filter.focus_threads).chain(&filter.roots);
    let mut lines: Vec<_> = patterns.filter_map(|pattern| unmatched(profile, pattern)).collect();
    if !filter.threads.is_empty() || !filter.tids.is_empty() {
        let names = thread_weights(profile).into_iter().map(|thread| match thread.tid {
            Tid::NONE => thread.name.to_owned(),
            tid => format!("{} ({tid})", thread.name),
        });
        lines.push(list("threads", names));
    }
    if !filter.pids.is_empty() {
        let known = profile.tables.threads.rows().filter(|thread| thread.pid != Pid::NONE);
        let processes: BTreeSet<_> = known.map(|thread| (thread.pid, &thread.process)).collect();
        lines.push(list("processes", processes.iter().map(|(pid, name)| format!("{name} ({pid})"))));
    }
    if !filter.cpus.is_empty() {
        let mut cpus = BTreeSet::new();
        if profile.for_each_sample(|sample| cpus.extend(sample.cpu())).is_ok() {
            lines.push(list("CPUs", cpus));
        }
    }
    if !filter.spans.is_empty() {
        // The first row stands for no span.
        let names: BTreeSet<_> = profile.tables.spans.rows().skip(1).map(|span| &span.name).collect();
        lines.push(list("spans", names));
    }
    if !filter.states.is_empty() {
        lines.push(state_choices(profile));
    }
    if filter.time.is_some() {
        lines.push(time_choices(&profile.meta));
    }
    if !filter.ignore.is_empty() {
        lines.push(list("ignored", filter.ignore.iter().map(Pattern::text)));
    }
    lines
}

fn state_choices(profile: &Profile) -> String {
    let has = |is_wanted: fn(State) -> bool| profile.traces().any(|(_, trace, _)| is_wanted(trace.state));
    let mut names = Vec::new();
    if has(State::is_on_cpu) {
        names.push("running");
    }
    if has(|state| state == State::Blocked) {
        names.push("blocked");
    }
    if has(|state| state == State::Preempted) {
        names.push("preempted");
    }
    let mut line = list("states", names);
    if !profile.meta.off_cpu {
        line += "; record with --off-cpu for the others";
    }
    line
}

fn time_choices(meta: &Meta) -> String {
    let mut line = format!("time: 0s..{:.3}s", meta.duration.as_secs_f64());
    if meta.started_at.is_some() {
        let zone = TimeZone::system();
        let from = dates::local(dates::start_of(meta), &zone);
        let to = dates::local(dates::end_of(meta), &zone);
        line += &format!(", or {from}..{to}");
    }
    line
}

fn list(title: &str, items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(MOST_LISTED).map(|item| item.to_string().replace('\n', "?")).collect();
    match items.count() {
        0 if shown.is_empty() => format!("{title}: none"),
        0 => format!("{title}: {}", shown.join(", ")),
        more => format!("{title}: {}, and {more} more", shown.join(", ")),
    }
}

/// Says so if `pattern` matches no frame at all.
fn unmatched(profile: &Profile, pattern: &Pattern) -> Option<String> {
    let matches = FrameMatches::new(&profile.tables, std::slice::from_ref(pattern));
    if profile.traces().any(|(_, trace, _)| matches.trace(trace)) {
        return None;
    }
    Some(format!("no frame matches `{}`; {}", pattern.text(), suggestions(profile, pattern.text())))
}

pub(crate) fn no_such_function(profile: &Profile, wanted: &str) -> Error {
    Error::new(ErrorKind::NotFound, format!("no sampled function is named `{wanted}`"))
        .with_cure(suggestions(profile, wanted))
}

/// Lists the functions whose names are most like `wanted`, or else the hottest.
pub(crate) fn suggestions(profile: &Profile, wanted: &str) -> String {
    let wanted = trigrams(wanted);
    let functions = profile.function_weights();
    let mut similar = Vec::new();
    for function in &functions {
        let shared = trigrams(function.name).intersection(&wanted).count();
        // A similar name has more than a third of the wanted one's trigrams.
        if shared > wanted.len() / 3 {
            similar.push((shared, function.name));
        }
    }
    if similar.is_empty() {
        return list_functions("the hottest functions", functions.iter().map(|function| function.name));
    }
    similar.sort_by_key(|&(shared, _)| Reverse(shared));
    list_functions("similar functions", similar.into_iter().map(|(_, name)| name))
}

fn list_functions<'a>(title: &str, names: impl Iterator<Item = &'a str>) -> String {
    list(title, names.take(MOST_SUGGESTIONS).map(|name| shorten(name, SUGGESTION_WIDTH)))
}

/// Every run of three bytes, in lower case.
fn trigrams(text: &str) -> FxHashSet<[u8; 3]> {
    text.to_ascii_lowercase().as_bytes().array_windows().copied().collect()
}

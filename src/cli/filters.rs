//! The flags that filter a profile, and what to say when they match nothing.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt::Display;

use clap::{Args, ValueEnum};
use jiff::tz::TimeZone;
use rustc_hash::FxHashSet;

use super::console::Console;
use super::time_range::{self, TimeRange};
use super::values::{self, Ids};
use super::{summary, table};
use crate::analysis::pattern::{FrameMatches, Pattern};
use crate::base::{Pid, Tid, nanoseconds};
use crate::profile::STATES;
use crate::{Filter, Profile, Result, State};

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Filters")]
pub(super) struct FrameFilterArgs {
    /// Keep the stacks with a matching frame
    #[arg(long, value_name = "REGEX")]
    focus: Vec<String>,
    /// Drop the stacks with a matching frame
    #[arg(long, value_name = "REGEX")]
    ignore: Vec<String>,
    /// Keep everything from the threads that ever ran a matching frame
    #[arg(long, value_name = "REGEX")]
    focus_threads: Vec<String>,
    /// Take the matching frames out of every stack
    #[arg(long, value_name = "REGEX")]
    hide: Vec<String>,
}

impl FrameFilterArgs {
    pub fn build(&self) -> Result<Filter> {
        let filter = self.focus.iter().try_fold(Filter::new(), |filter, regex| filter.focus(regex))?;
        let filter = self.ignore.iter().try_fold(filter, |filter, regex| filter.ignore(regex))?;
        let filter = self.focus_threads.iter().try_fold(filter, |filter, regex| filter.focus_threads(regex))?;
        self.hide.iter().try_fold(filter, |filter, regex| filter.hide(regex))
    }
}

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Filters")]
pub(super) struct FilterArgs {
    /// Keep the threads whose name matches
    #[arg(long, value_name = "GLOB")]
    thread: Vec<String>,
    /// Keep these threads
    #[arg(long, value_name = "TID,…", value_parser = values::ids)]
    tid: Vec<Ids>,
    /// Keep these processes
    #[arg(long, value_name = "PID,…", value_parser = values::ids)]
    pid: Vec<Ids>,
    /// Keep the samples taken on these CPUs, as in 0,4-7
    #[arg(short = 'C', long, value_name = "LIST", value_parser = cpu_list)]
    cpu: Vec<Ids>,
    /// Keep the samples inside this span
    #[arg(long, value_name = "NAME")]
    span: Vec<String>,
    /// Keep this stretch: 0.5s..1.5s from the start, or local times as in 12:30:01..12:30:02; an end may be left out
    #[arg(long, value_name = "FROM..TO", value_parser = time_range::parse)]
    time: Option<TimeRange>,
    /// Keep this kind of time
    #[arg(long, value_delimiter = ',')]
    state: Vec<StateName>,
    #[command(flatten)]
    frames: FrameFilterArgs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum StateName {
    Running,
    Blocked,
    Preempted,
}

impl StateName {
    fn of(state: State) -> Self {
        match state {
            State::Running | State::Kernel | State::Unsampled => Self::Running,
            State::Blocked => Self::Blocked,
            State::Preempted => Self::Preempted,
        }
    }
}

/// A filter whose clock times get their meaning from the profile that it is applied to.
pub(super) struct Filters {
    filter: Filter,
    time: Option<TimeRange>,
}

impl Filters {
    pub fn is_empty(&self) -> bool {
        self.filter.is_empty() && self.time.is_none()
    }

    pub fn chooses_threads(&self) -> bool {
        !self.filter.threads.is_empty() || !self.filter.tids.is_empty()
    }

    /// As [`apply`], and says what a clock time came to.
    pub fn apply<'a>(&self, profile: &'a Profile, console: Console) -> Result<Cow<'a, Profile>> {
        let Some(range) = self.time else { return apply(profile, &self.filter, console) };
        let zone = TimeZone::system();
        if let Some(description) = range.describe(&profile.meta, &zone) {
            console.say(description);
        }
        apply(profile, &Filter { time: Some(range.moments(&profile.meta, &zone)), ..self.filter.clone() }, console)
    }
}

impl FilterArgs {
    pub fn build(&self) -> Result<Filters> {
        let filter = Filter {
            tids: ids(&self.tid).map(Tid).collect(),
            pids: ids(&self.pid).map(Pid).collect(),
            cpus: ids(&self.cpu).collect(),
            spans: self.span.clone(),
            states: STATES.into_iter().filter(|&state| self.state.contains(&StateName::of(state))).collect(),
            ..self.frames.build()?
        };
        let filter = self.thread.iter().try_fold(filter, |filter, glob| filter.thread(glob))?;
        Ok(Filters { filter, time: self.time })
    }
}

fn ids(lists: &[Ids]) -> impl Iterator<Item = u32> {
    lists.iter().flat_map(|list| list.0.iter().copied())
}

fn cpu_list(text: &str) -> Result<Ids, String> {
    let mut cpus = BTreeSet::new();
    for part in text.trim_end_matches(',').split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        match (first.trim().parse::<u16>(), last.trim().parse::<u16>()) {
            (Ok(first), Ok(last)) if first <= last => cpus.extend(u32::from(first)..=u32::from(last)),
            _ => return Err(format!("`{part}` is neither a CPU nor a range of them; write the list as 0,4-7")),
        }
    }
    Ok(Ids(cpus.into_iter().collect()))
}

/// Filters `profile`. If that leaves nothing, or a pattern has no effect, it warns and lists what there is.
pub(super) fn apply<'a>(profile: &'a Profile, filter: &Filter, console: Console) -> Result<Cow<'a, Profile>> {
    if filter.is_empty() {
        return Ok(Cow::Borrowed(profile));
    }
    let filtered = profile.filter(filter)?;
    if profile.traces().next().is_none() {
        return Ok(Cow::Owned(filtered));
    }
    if filtered.traces().next().is_none() {
        let lines: String = inventory(profile, filter).iter().map(|line| format!("\n  {line}")).collect();
        console.warn(format!("no samples match the filter{lines}"));
    } else {
        let patterns = [&filter.focus, &filter.focus_threads, &filter.ignore, &filter.hide];
        patterns
            .into_iter()
            .flatten()
            .filter_map(|pattern| unmatched(profile, pattern))
            .for_each(|line| console.warn(line));
    }
    Ok(Cow::Owned(filtered))
}

/// A line for each kind of condition in `filter`, on what it could have matched.
fn inventory(profile: &Profile, filter: &Filter) -> Vec<String> {
    let (meta, threads) = (&profile.meta, summary::threads(profile));
    let patterns = filter.focus.iter().chain(&filter.focus_threads);
    let mut lines: Vec<_> = patterns.filter_map(|pattern| unmatched(profile, pattern)).collect();
    if !filter.threads.is_empty() || !filter.tids.is_empty() {
        let names = threads.iter().map(|thread| match thread.tid {
            0 => thread.name.to_owned(),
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
        lines.push(list("spans", profile.tables.spans.rows().skip(1).map(|span| &span.name).collect::<BTreeSet<_>>()));
    }
    if !filter.states.is_empty() {
        let states =
            profile.traces().map(|(_, trace, _)| StateName::of(trace.state)).fold([None; 3], |mut seen, state| {
                seen[state as usize] = Some(state);
                seen
            });
        let names = states.iter().flatten().map(|state| format!("{state:?}").to_lowercase());
        lines.push(list("states", names) + if meta.off_cpu { "" } else { "; record with --off-cpu for the others" });
    }
    if filter.time.is_some() {
        let mut line = format!("time: 0s..{:.3}s", meta.duration.as_secs_f64());
        if meta.started_at.is_some() {
            let end = meta.unix_start().saturating_add(nanoseconds(meta.duration));
            let [from, to] = [meta.unix_start(), end].map(|time| time_range::local(time.into(), &TimeZone::system()));
            line += &format!(", or {from}..{to}");
        }
        lines.push(line);
    }
    if !filter.ignore.is_empty() {
        lines.push(list("ignored", filter.ignore.iter().map(Pattern::text)));
    }
    lines
}

fn list(title: &str, items: impl IntoIterator<Item = impl Display>) -> String {
    const MOST: usize = 24;
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(MOST).map(|item| item.to_string().replace('\n', "?")).collect();
    match items.count() {
        0 if shown.is_empty() => format!("{title}: none"),
        0 => format!("{title}: {}", shown.join(", ")),
        more => format!("{title}: {}, and {more} more", shown.join(", ")),
    }
}

/// Says so if `pattern` matches no frame at all.
fn unmatched(profile: &Profile, pattern: &Pattern) -> Option<String> {
    let matches = FrameMatches::new(&profile.tables, std::slice::from_ref(pattern));
    let is_matched = profile.traces().any(|(_, trace, _)| matches.trace(trace));
    (!is_matched).then(|| format!("no frame matches `{}`; {}", pattern.text(), suggestions(profile, pattern.text())))
}

/// Lists the functions whose names are most like `wanted`, or else the hottest.
pub(super) fn suggestions(profile: &Profile, wanted: &str) -> String {
    let triples = |text: &str| -> FxHashSet<[u8; 3]> {
        text.to_ascii_lowercase().as_bytes().windows(3).map(|bytes| [bytes[0], bytes[1], bytes[2]]).collect()
    };
    let wanted = triples(wanted);
    let functions = profile.function_weights();
    let likeness = functions.iter().map(|row| (triples(row.name).intersection(&wanted).count(), row.name));
    let mut similar: Vec<_> = likeness.filter(|&(shared, _)| 3 * shared > wanted.len()).collect();
    similar.sort_by_key(|&(shared, _)| Reverse(shared));
    let (title, names): (_, Vec<_>) = if similar.is_empty() {
        ("the hottest functions", functions.iter().map(|row| row.name).collect())
    } else {
        ("similar functions", similar.into_iter().map(|(_, name)| name).collect())
    };
    list(title, names.into_iter().take(6).map(|name| table::shorten(name, 60)))
}

//! Picks what `why` is asked about: a span's instances, stays in a function, or threads.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::time::Duration;

use clap::{ArgGroup, Args};

use crate::analysis::pattern::Pattern;
use crate::base::text::printable;
use crate::base::{Glob, Tid, Time, nearest_names};
use crate::cli::args::time_range::{self, TimeRange};
use crate::cli::args::values::{self, Ids, all_ids};
use crate::cli::ui::Console;
use crate::profile::marks::Instance;
use crate::profile::tables::Thread;
use crate::{Error, ErrorKind, Filter, Profile, Result};

const USUAL_COUNT: usize = 3;
/// How many names or values a message lists.
const MOST_LISTED: usize = 20;

#[derive(Args, Debug)]
#[command(group = ArgGroup::new("subject").required(true).multiple(true).args(["span", "function", "tid", "thread"]))]
pub(super) struct SubjectArgs {
    /// Explain the instances of this span
    #[arg(long, value_name = "NAME", conflicts_with = "function")]
    span: Option<String>,
    /// Explain the instance with this value
    #[arg(long, value_name = "N", requires = "span", conflicts_with_all = ["function"])]
    value: Option<u64>,
    /// Explain each unbroken stay of a thread in a matching function
    #[arg(long, value_name = "REGEX")]
    function: Option<String>,
    /// Explain this many, the slowest first [default: 3, or every thread]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    slowest: Option<u32>,
    /// Explain these threads, or only their instances
    #[arg(long, value_name = "TID,…", value_parser = values::ids)]
    tid: Vec<Ids>,
    /// Explain the threads whose name matches, or only their instances
    #[arg(long, value_name = "GLOB")]
    thread: Vec<String>,
    /// Only this stretch: 0.5s..1.5s from the start, local times as in 03:10..03:15, or -15m
    #[arg(long, value_name = "FROM..TO", value_parser = time_range::parse, allow_hyphen_values = true)]
    time: Option<TimeRange>,
}

/// The flags, once they have been checked.
pub(super) struct Question<'a> {
    args: &'a SubjectArgs,
    function: Option<Pattern>,
    threads: Filter,
    pub time: Option<TimeRange>,
}

pub(super) struct Subjects {
    /// The span's name or the function's. Threads go by their own names.
    pub title: Option<String>,
    /// The slowest first.
    pub chosen: Vec<Instance>,
    /// How many there are in all, and their median, unless they are threads.
    pub count: u64,
    pub median: Option<Duration>,
}

impl SubjectArgs {
    pub fn question(&self) -> Result<Question<'_>> {
        let threads = Filter {
            tids: all_ids(&self.tid).map(Tid).collect(),
            threads: self.thread.iter().map(|glob| Glob::new(glob)).collect::<Result<_>>()?,
            ..Filter::new()
        };
        let function = self.function.as_deref().map(Pattern::new).transpose()?;
        Ok(Question { args: self, function, threads, time: self.time })
    }
}

impl Question<'_> {
    pub fn subjects(&self, profile: &Profile, console: Console) -> Result<Subjects> {
        let args = self.args;
        let window = self.window(profile, console)?;
        let is_wanted = |thread: &Thread| self.threads.keeps_thread(thread);
        if !profile.tables.threads.rows().any(is_wanted) {
            let threads = profile.tables.threads.rows().map(|thread| format!("{} ({})", thread.name, thread.tid));
            return Err(not_found(
                "the profile has no such thread",
                "its threads are",
                threads.collect::<BTreeSet<_>>(),
            ));
        }
        let title = args.span.clone().or_else(|| self.function.as_ref().map(|pattern| title_of(pattern, profile)));
        let all = match (&args.span, &self.function) {
            (Some(name), _) => instances_of(name, profile)?,
            (None, Some(pattern)) => stays_in(pattern, profile, is_wanted)?,
            (None, None) => profile.lives(&window, is_wanted).map_err(unreadable)?,
        };
        let count = Instance::total(&all);
        let median = title.as_ref().and_then(|_| Instance::quantile(&all, 0.5));

        let tids: BTreeSet<Tid> =
            profile.tables.threads.rows().filter(|row| is_wanted(row)).map(|row| row.tid).collect();
        let mut chosen = all;
        chosen.retain(|one| one.during.start < window.end && window.start < one.during.end);
        chosen.retain(|one| !self.threads.picks_threads() || tids.contains(&one.tid));
        if let Some(value) = args.value {
            if !chosen.iter().any(|one| one.value == Some(value)) {
                return Err(no_such_value(value, &chosen));
            }
            chosen.retain(|one| one.value == Some(value));
        }
        if chosen.is_empty() {
            return Err(Error::new(
                ErrorKind::NotFound,
                "there is nothing to explain in that time and on those threads",
            )
            .with_cure("widen --time, or leave it out"));
        }
        chosen.sort_by_key(|one| Reverse(one.duration()));
        let usual = if title.is_some() { USUAL_COUNT } else { usize::MAX };
        chosen.truncate(args.slowest.map_or(usual, |count| count as usize));
        Ok(Subjects { title, chosen, count, median })
    }

    fn window(&self, profile: &Profile, console: Console) -> Result<Range<Time>> {
        let filter = Filter { time: self.time.map(|range| range.resolve(&profile.meta, console)), ..Filter::new() };
        Ok(filter.window(&profile.meta)?.unwrap_or(Time::ZERO..Time::MAX))
    }
}

/// The function that a pattern matches, or the pattern if there are several.
fn title_of(pattern: &Pattern, profile: &Profile) -> String {
    let matching: Vec<_> = profile.tables.functions.rows().filter(|name| pattern.matches(name)).take(2).collect();
    if let [only] = matching[..] { only.to_string() } else { pattern.text().to_owned() }
}

fn unreadable(cause: io::Error) -> Error {
    Error::io("read the samples", &cause)
}

fn instances_of(name: &str, profile: &Profile) -> Result<Vec<Instance>> {
    let (wanted, others): (Vec<_>, Vec<_>) =
        profile.instances().map_err(unreadable)?.into_iter().partition(|instance| &*instance.name == name);
    let message = format!("no instance of the span `{}` begins and ends in the profile", printable(name));
    match (wanted.is_empty(), others.is_empty()) {
        (false, _) => Ok(wanted),
        (true, false) => {
            Err(not_found(&message, "its spans are", others.iter().map(|other| &*other.name).collect::<BTreeSet<_>>()))
        }
        (true, true) => Err(Error::new(ErrorKind::NotFound, format!("{message}, nor of any other"))
            .with_cure("have the program call `nperf::expose()` and record again, or use --function")),
    }
}

fn stays_in(pattern: &Pattern, profile: &Profile, is_wanted: impl Fn(&Thread) -> bool) -> Result<Vec<Instance>> {
    let stays = profile.stays(pattern, is_wanted).map_err(unreadable)?;
    if !stays.is_empty() {
        return Ok(stays);
    }
    let message = format!("no thread stays in a function that `{}` matches", printable(pattern.text()));
    let names = || profile.tables.functions.rows();
    if names().any(|name| pattern.matches(name)) {
        return Err(Error::new(ErrorKind::NotFound, format!("{message} for longer than one sample"))
            .with_cure("name one of its callers, or record with --wakers and a higher -F"));
    }
    let similar = nearest_names(pattern.text(), names().map(|name| name.to_string()));
    if similar.is_empty() {
        return Err(Error::new(ErrorKind::NotFound, message).with_cure("`nperf report` lists the functions"));
    }
    Err(not_found(&message, "similar functions are", similar))
}

fn no_such_value(value: u64, instances: &[Instance]) -> Error {
    let message = format!("no instance has the value {value}");
    let mut values: Vec<u64> =
        instances.iter().filter_map(|one| one.value).collect::<BTreeSet<_>>().into_iter().collect();
    let (Some(&least), Some(&most)) = (values.first(), values.last()) else {
        return Error::new(ErrorKind::NotFound, message)
            .with_cure("none has any: give them one with `nperf::span_with`");
    };
    values.sort_by_key(|other| other.abs_diff(value));
    values.truncate(MOST_LISTED);
    values.sort_unstable();
    not_found(
        &message,
        &format!("the values run from {least} to {most}, and the nearest are"),
        values.iter().map(u64::to_string),
    )
}

/// An error whose cure lists what there is.
fn not_found(message: &str, heading: &str, names: impl IntoIterator<Item = impl AsRef<str>>) -> Error {
    let mut names = names.into_iter();
    let listed: Vec<String> =
        names.by_ref().take(MOST_LISTED).map(|name| printable(name.as_ref()).into_owned()).collect();
    let rest = match names.count() {
        0 => String::new(),
        more => format!(" and {more} more"),
    };
    Error::new(ErrorKind::NotFound, message).with_cure(format!("{heading} {}{rest}", listed.join(", ")))
}

//! The flags that filter a profile.

use std::borrow::Cow;
use std::collections::BTreeSet;

use clap::{Args, ValueEnum};

use super::time_range::{self, TimeRange};
use super::values::{self, Ids, all_ids};
use crate::base::{Pid, Tid};
use crate::cli::ui::{Console, mismatch};
use crate::format::GroupBy;
use crate::profile::STATES;
use crate::{Filter, Profile, Result, State};

const NO_SIGNATURES: &str = "the profile has no signatures, so its names stay as they are
  only C++ functions have them; folded text and the profiles of an earlier nperf do not store them";

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Filters")]
pub(crate) struct FrameFilterArgs {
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
    #[arg(long, visible_alias = "skip", value_name = "REGEX")]
    hide: Vec<String>,
    /// Begin each stack at its outermost matching frame, and drop those without one
    #[arg(long, value_name = "REGEX")]
    root: Vec<String>,
    /// Take out the frames of thread start-up, of the standard library's adapters and of async runtimes
    #[arg(long)]
    tidy: bool,
    /// Show C++ names with their parameters, as in encode(int), so that overloads are apart
    #[arg(long)]
    signatures: bool,
}

impl FrameFilterArgs {
    pub fn build(&self) -> Result<Filter> {
        let mut filter = Filter::new().signatures(self.signatures).tidy(self.tidy);
        for regex in &self.focus {
            filter = filter.focus(regex)?;
        }
        for regex in &self.ignore {
            filter = filter.ignore(regex)?;
        }
        for regex in &self.focus_threads {
            filter = filter.focus_threads(regex)?;
        }
        for regex in &self.hide {
            filter = filter.hide(regex)?;
        }
        for regex in &self.root {
            filter = filter.root(regex)?;
        }
        Ok(filter)
    }
}

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Filters")]
pub(crate) struct FilterArgs {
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
    /// Keep this stretch: 0.5s..1.5s from the start, local times as in 03:10..03:15, or -15m; an end may be left out
    #[arg(long, value_name = "FROM..TO", value_parser = time_range::parse, allow_hyphen_values = true)]
    pub time: Vec<TimeRange>,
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
#[derive(Clone)]
pub(crate) struct Filters {
    filter: Filter,
    pub time: Option<TimeRange>,
}

impl Filters {
    pub fn keep_all_samples(&self) -> bool {
        self.filter.keeps_all_samples() && self.time.is_none()
    }

    /// The same filters, for a profile that is to have those roots.
    pub fn for_roots(&self, group_by: GroupBy) -> Self {
        Self { filter: Filter { grouping: group_by.grouping(), ..self.filter.clone() }, time: self.time }
    }

    pub fn chooses_threads(&self) -> bool {
        !self.filter.threads.is_empty() || !self.filter.tids.is_empty()
    }

    /// Filters a profile, says what a clock time came to, and warns of what matches nothing.
    pub fn apply<'a>(&self, profile: &'a Profile, console: Console) -> Result<Cow<'a, Profile>> {
        let filter =
            Filter { time: self.time.map(|range| range.resolve(&profile.meta, console)), ..self.filter.clone() };
        let filtered = apply(profile, &filter)?;
        console.warn_of_each(filtered.warnings);
        Ok(filtered.profile)
    }
}

impl FilterArgs {
    pub fn build(&self) -> Result<Filters> {
        let mut filter = Filter {
            tids: all_ids(&self.tid).map(Tid).collect(),
            pids: all_ids(&self.pid).map(Pid).collect(),
            cpus: all_ids(&self.cpu).collect(),
            spans: self.span.clone(),
            states: STATES.into_iter().filter(|&state| self.state.contains(&StateName::of(state))).collect(),
            ..self.frames.build()?
        };
        for glob in &self.thread {
            filter = filter.thread(glob)?;
        }
        Ok(Filters { filter, time: self.time.last().copied() })
    }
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

pub(crate) struct Filtered<'a> {
    pub profile: Cow<'a, Profile>,
    /// If nothing is left or a pattern had no effect, these say so and list what there is.
    pub warnings: Vec<String>,
}

pub(crate) fn apply<'a>(profile: &'a Profile, filter: &Filter) -> Result<Filtered<'a>> {
    let mut profile = Cow::Borrowed(profile);
    let mut warnings = Vec::new();
    if filter.signatures {
        if !profile.has_signatures() {
            warnings.push(NO_SIGNATURES.to_owned());
        }
        profile = Cow::Owned(profile.with_signatures()?);
    }
    if !filter.is_empty() {
        let filtered = profile.filter(filter)?;
        warnings.extend(mismatch::filter_warnings(&profile, &filtered, filter));
        profile = Cow::Owned(filtered);
    }
    Ok(Filtered { profile, warnings })
}

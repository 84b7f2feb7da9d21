//! One run: opens the counters, launches the command if there is one, waits, and reads.

use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use nperf_sampler::sys::{self, Usage};
use nperf_sampler::{Inheritance, Reading};

use super::flags::StatArgs;
use super::lines::{Line, Source, Tool};
use super::tally::{Measurement, RowKey};
use crate::base::nanoseconds;
use crate::cli::os::{Signals, inherited};
use crate::cli::recording::child;
use crate::cli::ui::{Console, FLAGS};
use crate::profiler::targets::Targets;
use crate::profiler::{Counting, launch_after};
use crate::{Profiler, Result};

/// How often to look whether targets that are not our children have exited.
const TARGET_CHECK_INTERVAL: Duration = Duration::from_millis(50);
/// SIGCHLD ends a wait for the command, so this is only a safeguard.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// Why a wait ended.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wake {
    TimeIsUp,
    /// The command has exited, or all the targets have.
    Finished,
    Signalled,
}

pub(super) struct Run<'a> {
    args: &'a StatArgs,
    lines: &'a [Line],
    signals: &'a Signals,
    counting: Counting,
    child: Option<Child>,
    /// The command is what is counted, and does not just set the duration.
    counts_command: bool,
    /// When counting began, or is to begin.
    start: Instant,
    usage_before: Usage,
}

impl<'a> Run<'a> {
    /// Counting begins at once, unless there is a delay.
    pub fn begin(args: &'a StatArgs, targets: &Targets, lines: &'a [Line], signals: &'a Signals) -> Result<Self> {
        let mut options = Profiler::builder().options;
        options.targets = targets.clone();
        options.delay = args.delay.unwrap_or_default();
        options.vocabulary = FLAGS;
        let events: Vec<_> = lines.iter().flat_map(Line::events).collect();
        let inheritance = if args.no_inherit { Inheritance::Off } else { Inheritance::On };
        let prepare = |launched| {
            let counting = Counting::open(&options, launched, &events, inheritance)?;
            let start = Instant::now() + options.delay;
            if options.delay.is_zero() {
                counting.start()?;
            }
            Ok((counting, start))
        };
        let usage_before = sys::usage_of_children();
        let ((counting, start), child) = match args.command.split_first() {
            Some((program, arguments)) => {
                let mut command = Command::new(program);
                inherited::pass_on(command.args(arguments));
                let (prepared, child) = launch_after(command, |pid| prepare(Some(pid)))?;
                (prepared, Some(child))
            }
            None => (prepare(None)?, None),
        };
        Ok(Self { args, lines, signals, counting, child, counts_command: targets.is_empty(), start, usage_before })
    }

    pub fn warnings(&self) -> Vec<String> {
        self.counting.notices.iter().map(|notice| notice.words(FLAGS)).collect()
    }

    /// Waits for the delay to pass, and then begins to count.
    pub fn wait_out_delay(&mut self) -> Result<Wake> {
        if self.args.delay.is_none_or(|delay| delay.is_zero()) {
            return Ok(Wake::TimeIsUp);
        }
        let wake = self.wait_until(Duration::ZERO);
        if wake == Wake::TimeIsUp {
            self.start = Instant::now();
            self.counting.start()?;
        }
        Ok(wake)
    }

    /// Waits until counting has gone on for that long, unless the run ends first.
    pub fn wait_until(&self, time: Duration) -> Wake {
        let longest_sleep = if self.counts_command { LONGEST_SLEEP } else { TARGET_CHECK_INTERVAL };
        let deadline = self.start.checked_add(time);
        loop {
            if self.signals.take_stop() {
                return Wake::Signalled;
            }
            let targets_are_gone = !self.counts_command && !self.counting.any_target_is_left();
            if targets_are_gone || self.child.as_ref().is_some_and(child::has_exited) {
                return Wake::Finished;
            }
            let left = deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
            if left.is_zero() {
                return Wake::TimeIsUp;
            }
            self.signals.wait(left.min(longest_sleep));
        }
    }

    /// The totals so far.
    pub fn measure(&mut self) -> Measurement {
        let mut measurement = Measurement { elapsed: self.start.elapsed(), ..Measurement::default() };
        if self.counts_command && self.reap().is_some() {
            let now = sys::usage_of_children();
            let user = now.user.saturating_sub(self.usage_before.user);
            let system = now.system.saturating_sub(self.usage_before.system);
            measurement.usage = Some(Usage { user, system });
        }
        let keeps_places = self.args.per_thread || self.args.no_aggr;
        let mut counters = self.counting.counters.iter();
        for (index, line) in self.lines.iter().enumerate() {
            if let Source::Tool(tool) = line.source {
                let reading = tool_reading(tool, &measurement);
                measurement.readings.insert(RowKey { line: index, place: None }, Some(reading));
            }
            for (event, counter) in line.events().iter().zip(&mut counters) {
                measurement.lacks_kernel |= event.kernel && !counter.counts_kernel;
                for (place, reading) in counter.read() {
                    let key = RowKey { line: index, place: keeps_places.then_some(place) };
                    let sum = measurement.readings.entry(key).or_default();
                    if let Some(reading) = reading {
                        *sum = Some(sum.unwrap_or_default().plus(reading));
                    }
                }
            }
        }
        if self.args.per_thread {
            measurement.thread_names = self.counting.thread_names.clone();
        }
        measurement
    }

    /// The command's status, if it has exited.
    fn reap(&mut self) -> Option<ExitStatus> {
        self.child.as_mut()?.try_wait().ok().flatten()
    }

    /// Returns the command's status if it ended by itself, and otherwise tells it to end.
    pub fn end(mut self, console: Console) -> Option<ExitStatus> {
        let status = self.reap();
        if status.is_none()
            && let Some(child) = &self.child
        {
            child::terminate(child);
            child::wait_for_exit(child, self.signals, console);
            self.reap();
        }
        status
    }
}

/// The command's CPU time is known only once it has exited, and until then reads as not counted.
fn tool_reading(tool: Tool, measurement: &Measurement) -> Reading {
    let time = match (tool, measurement.usage) {
        (Tool::Elapsed, _) => measurement.elapsed,
        (Tool::User, Some(usage)) => usage.user,
        (Tool::System, Some(usage)) => usage.system,
        (_, None) => return Reading::default(),
    };
    Reading { count: nanoseconds(time), enabled: measurement.elapsed, running: measurement.elapsed }
}

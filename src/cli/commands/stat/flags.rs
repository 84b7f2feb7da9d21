//! The flags of `stat`, which are perf's, and the targets that they name.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgAction, Args};
use nperf_sampler::procfs;

use crate::base::{Pid, Tid};
use crate::cli::args::sampling_values::cpu_list;
use crate::cli::args::values::{self, Ids, all_ids};
use crate::cli::os::called_as_perf;
use crate::profiler::targets::Targets;
use crate::{Error, ErrorKind, Result};

#[derive(Args)]
#[command(args_override_self = true, next_help_heading = "Targets")]
pub(crate) struct StatArgs {
    /// Launch this command and count its threads and children; beside another target it only sets the duration
    #[arg(value_name = "COMMAND", trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    pub(super) command: Vec<OsString>,
    /// These processes, with the threads and children that they start later
    #[arg(short, long, value_name = "PID,…", value_parser = values::ids)]
    pid: Vec<Ids>,
    /// These threads, with the threads and children that they start later
    #[arg(short, long, value_name = "TID,…", value_parser = values::ids)]
    tid: Vec<Ids>,
    /// Every process of this name
    #[arg(long)]
    name: Vec<String>,
    /// Beside -p or --name, also the descendants that already exist
    #[arg(long)]
    with_children: bool,
    /// Leave out the threads and children that are started later
    #[arg(short = 'i', long)]
    pub(super) no_inherit: bool,
    /// Every process, on all CPUs
    #[arg(short, long)]
    all_cpus: bool,
    /// Every process, on these CPUs, as in 0-3,8
    #[arg(short = 'C', long, value_name = "LIST", value_parser = cpu_list)]
    cpu: Option<Ids>,
    /// Every process in this cgroup
    #[arg(short = 'G', long, value_parser = cgroup)]
    pub(super) cgroup: Option<String>,

    /// The events, by perf's names; see `nperf list` [default: perf's]
    #[arg(short, long, value_name = "EVENT,…", help_heading = "Counting")]
    pub(super) event: Vec<String>,
    /// Add the caches' events; -dd and -ddd add more
    #[arg(short, long, action = ArgAction::Count, help_heading = "Counting")]
    pub(super) detailed: u8,
    /// Count nothing, and only measure the time
    #[arg(short, long, conflicts_with_all = ["event", "detailed"], help_heading = "Counting")]
    pub(super) null: bool,
    /// Count only user code
    #[arg(long, conflicts_with = "all_kernel", help_heading = "Counting")]
    pub(super) all_user: bool,
    /// Count only the kernel
    #[arg(long, help_heading = "Counting")]
    pub(super) all_kernel: bool,
    /// Wait this long before counting; a bare number is milliseconds
    #[arg(short = 'D', long, value_name = "TIME", value_parser = values::milliseconds, help_heading = "Counting")]
    pub(super) delay: Option<Duration>,
    /// Stop after this long; a bare number is milliseconds
    #[arg(long, value_name = "TIME", value_parser = period, help_heading = "Counting")]
    pub(super) timeout: Option<Duration>,
    /// Run the command this often, and print means with their errors; 0 prints each run until Ctrl-C
    #[arg(short, long, value_name = "N", default_value_t = 1, help_heading = "Counting")]
    pub(super) repeat: u32,
    /// Run this shell command before each run
    #[arg(long, value_name = "SCRIPT", help_heading = "Counting")]
    pub(super) pre: Option<OsString>,
    /// Run this shell command after each run
    #[arg(long, value_name = "SCRIPT", help_heading = "Counting")]
    pub(super) post: Option<OsString>,
    /// Write the file systems' caches to disk before each run
    #[arg(short = 'S', long, help_heading = "Counting")]
    pub(super) sync: bool,

    /// Print what was counted in each stretch of this length; a bare number is milliseconds
    #[arg(short = 'I', long = "interval-print", value_name = "TIME", value_parser = period, help_heading = "Output")]
    pub(super) interval: Option<Duration>,
    /// Stop after this many intervals
    #[arg(long, value_name = "N", requires = "interval", help_heading = "Output")]
    pub(super) interval_count: Option<std::num::NonZeroU64>,
    /// A line for each thread that is there at the start
    #[arg(long, conflicts_with_all = ["no_aggr", "cpu", "cgroup"], help_heading = "Output")]
    pub(super) per_thread: bool,
    /// A line for each CPU
    #[arg(short = 'A', long, help_heading = "Output")]
    pub(super) no_aggr: bool,
    /// Print fields with this between them, instead of a table
    #[arg(short = 'x', long, value_name = "SEP", allow_hyphen_values = true, help_heading = "Output")]
    pub(super) field_separator: Option<String>,
    /// Print a JSON object on each line, instead of a table
    #[arg(short, long, alias = "json", conflicts_with = "field_separator", help_heading = "Output")]
    pub(super) json_output: bool,
    /// With -r, list the time of each run
    #[arg(long, help_heading = "Output")]
    pub(super) table: bool,
    /// Print counts that took turns on the PMU as they are, and not scaled to the whole time
    #[arg(long, help_heading = "Output")]
    pub(super) no_scale: bool,
    /// Never set the thousands apart
    #[arg(long, help_heading = "Output")]
    pub(super) no_big_num: bool,
    /// Write to this file instead of stderr
    #[arg(short, long, value_name = "FILE", help_heading = "Output")]
    pub(super) output: Option<PathBuf>,
    /// Add to that file instead of replacing it
    #[arg(long, help_heading = "Output")]
    pub(super) append: bool,
    /// Write to this open descriptor instead of stderr
    #[arg(long, value_name = "FD", conflicts_with = "output", help_heading = "Output")]
    pub(super) log_fd: Option<u32>,
}

fn period(text: &str) -> Result<Duration, String> {
    const SHORTEST: Duration = Duration::from_millis(1);
    match values::milliseconds(text)? {
        length if length < SHORTEST => Err("give at least 1 ms, as in 1000 or 5s".into()),
        length => Ok(length),
    }
}

/// perf takes a cgroup for each event, so scripts name the same one several times.
fn cgroup(text: &str) -> Result<String, String> {
    let first = text.split(',').next().unwrap_or_default();
    if first.is_empty() || text.split(',').any(|name| name != first) {
        return Err("all events are counted in one cgroup; run nperf once for each".into());
    }
    Ok(first.into())
}

fn misuse(message: &str, cure: &str) -> Error {
    Error::new(ErrorKind::InvalidInput, message).with_cure(cure)
}

fn joined(ids: impl Iterator<Item = u32>) -> String {
    ids.map(|id| id.to_string()).collect::<Vec<_>>().join(",")
}

impl StatArgs {
    /// Checks the flags, and gives the targets besides the command.
    pub(super) fn targets(&self) -> Result<Targets> {
        let mut targets = Targets {
            pids: all_ids(&self.pid).map(Pid).collect(),
            tids: all_ids(&self.tid).map(Tid).collect(),
            names: self.name.clone(),
            with_children: self.with_children,
            cpus: self.cpu.clone().map(|cpus| cpus.0),
            cgroup: self.cgroup.as_ref().map(PathBuf::from),
            ..Targets::default()
        };
        // perf lets -p and -t override -a, and counts everything when it is given nothing.
        targets.everything = targets.is_empty() && (self.all_cpus || (called_as_perf() && self.command.is_empty()));
        self.refuse_contradictions(&targets)?;
        if self.per_thread && targets.everything {
            let threads = procfs::processes().into_iter().flat_map(procfs::threads);
            targets = Targets { tids: threads.map(|task| task.tid).collect(), ..Targets::default() };
        }
        Ok(targets)
    }

    fn refuse_contradictions(&self, targets: &Targets) -> Result<()> {
        if targets.is_empty() && self.command.is_empty() {
            let cure = "give a command after `--`, or -p PID, -t TID, --name NAME, -a, -C LIST or -G CGROUP";
            return Err(misuse("there is nothing to count", cure));
        }
        if self.per_thread && targets.is_empty() {
            let cure = "start the command by itself, and give -p PID or --name NAME";
            return Err(misuse("--per-thread needs threads that are running already", cure));
        }
        if self.no_aggr && !targets.has_cpus() {
            return Err(misuse("-A needs whole CPUs", "add -a, -C LIST or -G CGROUP"));
        }
        if self.repeat != 1 && self.interval.is_some() {
            return Err(misuse("-r and -I cannot be given together", "drop one of them"));
        }
        if self.repeat != 1 && self.command.is_empty() && self.timeout.is_none() {
            return Err(misuse("-r has nothing to repeat", "give a command after `--`, or --timeout"));
        }
        if self.table && self.repeat < 2 {
            return Err(misuse("--table lists several runs", "add -r N"));
        }
        Ok(())
    }

    /// Whether no process, thread, CPU or cgroup was picked out.
    pub(super) fn names_no_target(&self) -> bool {
        self.pid.is_empty()
            && self.tid.is_empty()
            && self.name.is_empty()
            && self.cpu.is_none()
            && self.cgroup.is_none()
    }

    /// What follows "Performance counter stats for".
    pub(super) fn title(&self) -> String {
        if !self.pid.is_empty() {
            format!("process id '{}'", joined(all_ids(&self.pid)))
        } else if !self.tid.is_empty() {
            format!("thread id '{}'", joined(all_ids(&self.tid)))
        } else if !self.name.is_empty() {
            format!("processes named '{}'", self.name.join(","))
        } else if let Some(cpus) = &self.cpu {
            format!("'CPU(s) {}'", joined(cpus.0.iter().copied()))
        } else if self.all_cpus || self.cgroup.is_some() || self.command.is_empty() {
            "'system wide'".into()
        } else {
            format!("'{}'", self.command.join(" ".as_ref()).display())
        }
    }
}

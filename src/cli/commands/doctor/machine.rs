//! Checks what the kernel and the limits let this user sample.

use nperf_sampler::{Config, Granted, Reason, Sampler, Scope, procfs, sys};
use nperf_symbolize::KernelSymbols;

use super::finding::Verdict;
use crate::base::Pid;
use crate::base::privileges::gain;
use crate::base::text::count;
use crate::cli::ui::FLAGS;
use crate::profiler::config;
use crate::profiler::explain::sampler_error;
use crate::profiler::layout::describe;
use crate::{Builder, Profiler};

/// Opens real events and rings, and closes them unused.
pub(super) fn open(event: &str, scope: &Scope) -> Result<Granted, String> {
    let config = config_of(Profiler::builder().event(event))?;
    let sampler = Sampler::open(&config, scope).map_err(words_for)?;
    Ok(sampler.granted().clone())
}

fn config_of(builder: Builder) -> Result<Config, String> {
    let mut options = builder.options;
    options.vocabulary = FLAGS;
    options.owns_process = true;
    config::config(&options).map_err(|error| error.to_string())
}

fn words_for(refusal: nperf_sampler::Error) -> String {
    sampler_error(refusal, FLAGS).to_string()
}

/// How events would be opened on the process, and whether that is only the best that fits.
pub(super) fn layout(pid: Pid, builder: Builder) -> Verdict {
    let config = config_of(builder)?;
    let choice = config.choose_layout(&one_process(pid)).map_err(words_for)?;
    if choice.reason == Reason::Limits {
        return Err(format!(
            "{}\nraise `ulimit -n`, or run it in a cgroup and give nperf cap_perfmon",
            describe(&choice)
        ));
    }
    Ok(describe(&choice))
}

pub(super) fn one_process(pid: Pid) -> Scope {
    Scope::Tasks { processes: vec![pid], children: true, threads: Vec::new() }
}

pub(super) fn kernel_frames(granted: &Granted) -> Verdict {
    if !granted.may_sample_kernel {
        let cure = gain("PERFMON", Some("kernel.perf_event_paranoid=1"));
        return Err(format!("time in the kernel shows as [kernel], without frames\n{cure}"));
    }
    let Err(cause) = KernelSymbols::load() else { return Ok("sampled and named".into()) };
    let cure = match procfs::sysctl("kptr_restrict") {
        Some(2..) => "not even root sees them until: sudo sysctl kernel.kptr_restrict=1".into(),
        _ => gain("SYSLOG", Some("kernel.kptr_restrict=0 kernel.perf_event_paranoid=1")),
    };
    // What follows the semicolon is a cure too, but a less exact one.
    let message = cause.to_string();
    let why = message.split(';').next().unwrap_or_default();
    Err(format!("sampled, but not named: {why}\n{cure}"))
}

pub(super) fn off_cpu_stacks(scope: &Scope) -> Verdict {
    match open("context-switches", scope) {
        Ok(_) => Ok("sampled at the switch itself".into()),
        Err(_) => Err(format!(
            "durations are exact, but stacks come only from a timer that reads sleeping threads\n{}",
            gain("PERFMON", Some("kernel.perf_event_paranoid=1"))
        )),
    }
}

pub(super) fn whole_machine() -> Verdict {
    let everything = Scope::Cpus { cpus: procfs::online_cpus().unwrap_or_default(), cgroup: None };
    open("task-clock", &everything)?;
    Ok("-a, -C and -G work".into())
}

fn cpu_count() -> usize {
    procfs::online_cpus().map_or(1, |cpus| cpus.len())
}

pub(super) fn locked_memory(granted: &Granted) -> Verdict {
    let size = format!(
        "{} KiB for each ring, with {} KiB of stack a sample",
        granted.ring_bytes / 1024,
        granted.stack_bytes.div_ceil(1024)
    );
    let wanted = cpu_count() * (granted.wanted_ring_bytes + sys::page_size());
    if granted.ring_bytes == granted.wanted_ring_bytes {
        Ok(size)
    } else {
        Err(format!("only {size}\nsudo prlimit --pid $$ --memlock={wanted}, or with systemd: LimitMEMLOCK={wanted}"))
    }
}

/// Whether a process of that many threads can be sampled with off-CPU time, in the layout that takes fewest.
pub(super) fn descriptors(threads: u64, has_whole_machine: bool) -> Verdict {
    const EVENTS_WITH_OFF_CPU: u64 = 3;
    /// For the files that nperf opens besides events.
    const SPARE_DESCRIPTORS: u64 = 256;
    let cpus = cpu_count() as u64;
    let for_events = if has_whole_machine { (EVENTS_WITH_OFF_CPU + 1) * cpus } else { EVENTS_WITH_OFF_CPU * threads };
    let needed = for_events + SPARE_DESCRIPTORS;
    match sys::reserve_descriptors(needed) {
        Ok(()) => Ok(format!("enough for {} threads on {cpus} CPUs", count(threads))),
        Err(limit) => Err(format!(
            "{} threads on {cpus} CPUs may take {}, and the hard limit (`ulimit -n`) is {}\n\
             sudo prlimit --pid $$ --nofile={needed}, or with systemd: LimitNOFILE={needed}",
            count(threads),
            count(needed),
            count(limit)
        )),
    }
}

//! Checks the options, turns them into what to ask the kernel for, and compares that with what it granted.

use nperf_sampler::{Config, EventKind, Granted, Rate, Switches};
use nperf_unwind::Registers;

use super::layout::Layout;
use super::options::Options;
use super::series::Events;
use crate::base::{Error, ErrorKind, Notice, Result, Setting};

/// With the kernel's chain of frame pointers, this much stack is still copied. It takes a walk out of a function that
/// has yet to set up its frame, and out of the C library, which seldom keeps frame pointers.
const COPY_BESIDE_CHAIN: usize = 2048;
/// A thread keeps to an interval until its next sample, even if another profiler has come since.
const LONGEST_HEAP_INTERVAL: u64 = 1 << 30;

fn invalid(message: String, cure: &str) -> Error {
    Error::new(ErrorKind::InvalidInput, message).with_cure(cure)
}

/// What to ask the kernel for.
#[cfg(feature = "cli")]
pub(crate) fn config(options: &Options) -> Result<Config> {
    config_with(options, Events::of(options)?)
}

pub(super) fn config_with(options: &Options, Events { main, further, .. }: Events) -> Result<Config> {
    let name_of = |setting| options.vocabulary.setting(setting);
    if options.has_waits() && main.event.kind != EventKind::Clock {
        let message = format!("off-CPU time cannot be added to `{}`, which is not a time", options.event);
        return Err(invalid(message, "use the event task-clock, alone or beside it"));
    }
    if options.has_waits() && options.targets.cpus.is_some() {
        let message = format!(
            "off-CPU time cannot be measured on some CPUs only ({}), as a thread may wake on another",
            name_of(Setting::Cpus)
        );
        return Err(invalid(message, "sample processes or all CPUs, and filter afterwards"));
    }
    if !(1..=LONGEST_HEAP_INTERVAL).contains(&options.heap_interval) {
        let message = format!("the heap's interval ({}) is out of range", name_of(Setting::HeapInterval));
        return Err(invalid(message, "give from 1 byte to 1 GiB between samples, such as 524288"));
    }
    if options.history.is_some_and(|history| history.is_zero()) {
        return Err(invalid("the history is 0 long".into(), "give the time to keep, such as 60s"));
    }
    if options.layout == Layout::PerThread && options.targets.has_cpus() {
        let message =
            format!("whole CPUs and cgroups cannot be sampled thread by thread ({})", name_of(Setting::PerThread));
        return Err(invalid(message, "leave the layout to nperf, or name processes or threads"));
    }
    let Options { ring_bytes, frame_pointers: user_chains, .. } = *options;
    let stack_bytes = if user_chains { Some(COPY_BESIDE_CHAIN) } else { options.stack_bytes };
    let switches = if options.has_waits() { Switches::WithFewStacks } else { Switches::Off };
    Ok(Config {
        main,
        further,
        register_mask: Registers::PERF_MASK,
        stack_bytes,
        user_chains,
        ring_bytes,
        switches,
        wakes: options.wakers,
        layout: options.layout.forced(),
        is_guest: !options.owns_process,
        is_left_on: options.is_for_an_agent,
    })
}

/// Where what was granted falls short of what was asked.
pub(super) fn shortfalls(config: &Config, granted: &Granted) -> Vec<Notice> {
    let mut notices = Vec::new();
    if let Some(limit) = granted.clamped_to {
        notices.push(Notice::FrequencyLowered { limit });
    }
    for (asked, given) in config.events().zip(granted.events()) {
        let event = asked.event.name.clone();
        if let (Rate::Frequency(_), Rate::Period(period)) = (asked.rate, given.rate) {
            notices.push(Notice::FixedPeriod { event: event.clone(), period });
        }
        // Time in the kernel is still counted, and a system call is always a user's. Other events there are missed.
        let is_whole = matches!(asked.event.kind, EventKind::Clock | EventKind::Tracepoint);
        if asked.event.kernel && !given.event.kernel && !is_whole {
            notices.push(Notice::KernelEventsHidden { event });
        }
    }
    let &Granted { ring_bytes, wanted_ring_bytes: wanted_bytes, stack_bytes, .. } = granted;
    // The kernel may round a stack copy down by a word.
    let was_asked = config.ring_bytes.is_some() || config.stack_bytes.is_some_and(|bytes| bytes > stack_bytes + 8);
    if ring_bytes < wanted_bytes && (was_asked || rings_are_tight(granted)) {
        notices.push(Notice::RingsShrunk { ring_bytes, wanted_bytes, stack_bytes });
    }
    notices
}

/// Whether a ring is so small that samples are likely to be lost.
fn rings_are_tight(granted: &Granted) -> bool {
    const SMALL_RING: usize = 512 << 10;
    let samples_held = (granted.ring_bytes / granted.stack_bytes) as u64;
    let samples_in_10_ms = granted.main.expected_frequency() / 100;
    samples_held < samples_in_10_ms || granted.ring_bytes <= SMALL_RING
}

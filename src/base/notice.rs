//! What a recording has to tell its user. The stages report facts, and they become words only here.

use std::time::Duration;

use nperf_sampler::{Pid, Tid};

use super::heap_obstacle::HeapObstacle;
use super::privileges;
use super::runtime::Runtime;
use super::text::{count, duration};
use super::vocabulary::{Setting, Tuning, Vocabulary};

/// Something that makes a profile less than was asked for.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Notice {
    // The targets.
    ThreadGivenAsProcess {
        tid: Tid,
        pid: Pid,
    },
    ThreadsAreGone(Vec<Tid>),
    NoThreadMatches {
        patterns: Vec<String>,
        names: Vec<String>,
    },
    GainedPrivileges {
        process: String,
    },
    CpuCameOnline(u32),
    CpuWentOffline(u32),
    CgroupRemoved,
    TargetsMoved,
    ThreadsNotAttached {
        why: String,
    },

    // Sampling.
    FrequencyLowered {
        limit: u64,
    },
    RingsShrunk {
        ring_bytes: usize,
        wanted_bytes: usize,
        stack_bytes: usize,
    },
    /// A better layout did not fit, so events are open on every CPU for all processes.
    InterruptsEverything,
    /// A better layout did not fit, so each thread has its own ring.
    AttachesEachThread {
        threads: usize,
        stack_bytes: usize,
    },
    /// Rings for single threads did not fit, so each has a timer on every CPU.
    TimersOnEachCpu,
    /// A frequency was asked for, and would have restarted the tick.
    FixedPeriod {
        event: String,
        period: u64,
    },
    KernelEventsHidden {
        event: String,
    },
    SwitchesLost,
    DrainDied,
    NoTemporaryFile {
        why: String,
    },

    // Names.
    MappingsUnreadable,
    FileUnreadable {
        path: String,
        why: String,
    },
    FileOverwritten {
        path: String,
    },
    /// A `perf.data` has no build id for the binary at `path`, and `found` has its name.
    #[cfg(feature = "perf-data")]
    MatchedByPath {
        path: String,
        found: String,
    },
    KernelUnnamed {
        why: String,
    },
    /// What the reader of some debug info, perf map or jitdump found wrong with it, as a sentence.
    DamagedNames(String),
    NamingPanicked {
        path: String,
    },
    JitdumpUnreadable {
        path: String,
    },
    PerfMapRefused {
        pid: Pid,
        why: String,
    },
    GeneratedCodeCut {
        recipe: &'static str,
    },
    GeneratedCodeUnnamed(UnnamedCode),

    // The heap.
    HeapOutOfReach {
        program: String,
        obstacle: HeapObstacle,
    },
    HeapSamplesLost,
    HeapTakenOver,

    // Spans.
    TooManySpanPaths,
    SpansTooFast,
    InstancesLost,
    TooManyExposedThreads,
    ExposedSpansUnreadable {
        is_denied: bool,
    },
    SpanOnlyWaited {
        length: Duration,
        on_cpu: Duration,
        has_waits: bool,
    },
    SlowSpansDropped(u64),
    CallbackFailed {
        span: String,
    },
    CallbackStillRunning,
}

/// Why some generated code has no name. `running` is its process, unless that has exited.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum UnnamedCode {
    NothingWritten { runtime: Option<Runtime>, running: Option<Pid> },
    CompiledAfterJvmMap { running: Pid },
    NotWrittenYet,
}

impl Notice {
    /// A sentence, and on a second line what helps, if anything does.
    pub fn words(&self, vocabulary: Vocabulary) -> String {
        match self {
            Self::ThreadGivenAsProcess { tid, pid } => {
                let thread = vocabulary.setting(Setting::Thread);
                format!("{tid} is a thread, so all of its process {pid} is sampled; {thread} takes single threads")
            }
            Self::ThreadsAreGone(tids) => format!("{}; the others are sampled", no_such_threads(tids)),
            Self::NoThreadMatches { patterns, names } => {
                format!("no thread is named `{}` so far; there are: {}", patterns.join("` or `"), names.join(", "))
            }
            Self::GainedPrivileges { process } => {
                format!(
                    "{process} was not sampled: {}\n  {}",
                    privileges::GAINED,
                    privileges::attach_as_root(vocabulary)
                )
            }
            Self::CpuCameOnline(cpu) => {
                format!("CPU {cpu} came online during the recording, and nothing was sampled on it")
            }
            Self::CpuWentOffline(cpu) => format!("CPU {cpu} went offline, and nothing was sampled on it from then on"),
            Self::CgroupRemoved => "the cgroup was removed, which ended the recording".into(),
            Self::TargetsMoved => {
                "some threads moved to another cgroup or an isolated CPU, and were not sampled until the events had followed"
                    .into()
            }
            Self::ThreadsNotAttached { why } => format!("some new threads are not sampled: {why}"),

            Self::InterruptsEverything => "no cgroup of their own holds the targets, so every process on this machine is \
                interrupted, though only the targets' samples are kept\n  \
                run them in a cgroup, as a service manager does, or raise `ulimit -n`"
                .into(),
            Self::AttachesEachThread { threads, stack_bytes } => format!(
                "an event on every CPU for each of {} threads would take too many descriptors, so each thread has one for \
                 all CPUs. A sample holds {} KiB of stack, and a new thread is sampled only once it has been seen\n  \
                 raise `ulimit -n`, or run the target in a cgroup and give nperf cap_perfmon",
                count(*threads as u64),
                stack_bytes.div_ceil(1024),
            ),
            Self::TimersOnEachCpu => "too little memory may be locked for each thread to have a ring, so each has a timer \
                on every CPU, and one that moves around may have too few samples\n  raise `ulimit -l`"
                .into(),
            Self::FixedPeriod { event, period } => format!(
                "keeping up a frequency would restart the tick on this machine's nohz_full CPUs, so a sample is taken \
                 every {} {event}; {} sets that",
                count(*period),
                vocabulary.setting(Setting::Period),
            ),
            Self::FrequencyLowered { limit } => format!(
                "sampling at {} Hz, the kernel's maximum; to raise it: sudo sysctl kernel.perf_event_max_sample_rate=HZ",
                count(*limit)
            ),
            Self::RingsShrunk { ring_bytes, wanted_bytes, stack_bytes } => format!(
                "too little memory may be locked, so each ring has {} KiB instead of {} and a sample {} KiB of stack; \
                 bursts may lose samples and deep stacks need stitching. To lift that, raise `ulimit -l`",
                ring_bytes / 1024,
                wanted_bytes / 1024,
                stack_bytes.div_ceil(1024),
            ),
            Self::KernelEventsHidden { event } => {
                format!("{event} in the kernel are left out, as this user may not sample there")
            }
            Self::SwitchesLost => {
                let cure = match vocabulary.tuning(Tuning::RingSize) {
                    Some(ring_size) => format!("raise {ring_size}"),
                    None => format!("lower {}", vocabulary.setting(Setting::Frequency)),
                };
                format!("some context switches were lost, so the waits of that time are marked [uncertain]; {cure}")
            }
            Self::DrainDied => "the recording ended early, as its draining thread died; this is a bug in nperf".into(),
            Self::NoTemporaryFile { why } => {
                format!("samples pile up in memory, as no temporary file can be written ({why}); set TMPDIR")
            }

            Self::MappingsUnreadable => format!(
                "the mappings of some processes may not be read, so their frames have no names\n  {}",
                privileges::gain("SYS_PTRACE", None)
            ),
            Self::FileUnreadable { path, why } => format!("{path} cannot be read, so its frames have no names: {why}"),
            Self::FileOverwritten { path } => {
                format!("{path} was overwritten in place during the recording, so some of its frames have no names")
            }
            #[cfg(feature = "perf-data")]
            Self::MatchedByPath { path, found } => format!(
                "{path} is named from {found}, but nperf could not check the match, as the recording has no build id \
                 for it\n  if that file is from another build, the names are wrong; `perf record --buildid-mmap` notes the ids"
            ),
            Self::KernelUnnamed { why } => format!("kernel frames have no names: {why}"),
            Self::DamagedNames(sentence) => sentence.clone(),
            Self::NamingPanicked { path } => {
                format!("some frames of {path} have no names, as naming them panicked; this is a bug in nperf")
            }
            Self::JitdumpUnreadable { path } => format!("cannot open the jitdump {path}, so its code has no names"),
            Self::PerfMapRefused { pid, why } => format!("/tmp/perf-{pid}.map is not used: {why}"),
            Self::GeneratedCodeCut { recipe } => format!("some stacks are cut in generated code\n  {recipe}"),
            Self::GeneratedCodeUnnamed(why) => format!("some generated code has no name: {}", why.words()),

            Self::HeapOutOfReach { program, obstacle } => format!("{}\n  {}", obstacle.cause(program), obstacle.cure()),
            Self::HeapSamplesLost => {
                format!("some of the heap's samples were lost, so its figures are too low\n  {}", lost_heap_cure(vocabulary))
            }
            Self::HeapTakenOver => {
                "nperf was held up for over 5 s, and another profiler has taken over the heap's samples".into()
            }

            Self::TooManySpanPaths => "spans nest in over 8,191 ways, so some samples have only the outer ones".into(),
            Self::SpansTooFast => "spans changed too fast to follow, so some samples lack their span".into(),
            Self::InstancesLost => {
                "spans ended or were polled too fast to follow, so some instances are missing or lack polls".into()
            }
            Self::TooManyExposedThreads => {
                "a process shares the spans of only 2,048 threads at a time, so some samples lack theirs".into()
            }
            Self::ExposedSpansUnreadable { is_denied: true } => {
                "cannot open the spans that a process has exposed\n  record as its user, or as root".into()
            }
            Self::ExposedSpansUnreadable { is_denied: false } => "cannot read the spans that a process has exposed\n  \
                check that it links this release of nperf, and leaves the descriptor open"
                .into(),
            Self::SpanOnlyWaited { length, on_cpu, has_waits } => {
                let cure = if *has_waits {
                    format!("it was a future; {} shows what it waited for", vocabulary.setting(Setting::Wakers))
                } else {
                    format!("{} shows where its thread waited", vocabulary.setting(Setting::OffCpu))
                };
                format!(
                    "the span waited for nearly all of its {}, and ran for {}\n  {cure}",
                    duration(*length),
                    duration(*on_cpu)
                )
            }
            Self::SlowSpansDropped(spans) => format!("{spans} slow spans were dropped while their callbacks were busy"),
            Self::CallbackFailed { span } => {
                format!("the callback for the slow span `{span}` panicked or could not be called")
            }
            Self::CallbackStillRunning => {
                "a slow-span callback was still running at the end; those after it were dropped".into()
            }
        }
    }
}

impl UnnamedCode {
    fn words(self) -> String {
        match self {
            Self::NothingWritten { runtime, running } => {
                let recipe = match runtime {
                    Some(runtime) => runtime.naming_recipe(running),
                    None => "have it write /tmp/perf-PID.map or jit-PID.dump".into(),
                };
                format!("its runtime wrote no perf map or jitdump\n  {recipe}")
            }
            Self::CompiledAfterJvmMap { running } => {
                format!(
                    "it was compiled after the JVM wrote its perf map\n  {}",
                    Runtime::Jvm.naming_recipe(Some(running))
                )
            }
            Self::NotWrittenYet => "its runtime had not written that part of its perf map or jitdump yet".into(),
        }
    }
}

pub(crate) fn lost_heap_cure(vocabulary: Vocabulary) -> String {
    format!("if they came too fast to be read, raise {}", vocabulary.setting(Setting::HeapInterval))
}

/// As in "there is no thread 7".
pub(crate) fn no_such_threads(tids: &[Tid]) -> String {
    match tids {
        [tid] => format!("there is no thread {tid}"),
        _ => format!("there are no threads {}", tids.iter().map(Tid::to_string).collect::<Vec<_>>().join(", ")),
    }
}

//! Everything that a recording is told. The command line sets a few of these that the builder does not offer.

use std::time::Duration;

use nperf_sampler::Rate;
use nperf_symbolize::Search;

use super::history::Turnover;
use super::layout::Layout;
use super::targets::Targets;
use crate::base::Vocabulary;

#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only the command has flags for it"))]
pub(crate) enum Side {
    User,
    Kernel,
}

#[derive(Clone)]
pub(crate) struct Options {
    pub targets: Targets,
    pub thread_names: Vec<String>,
    pub event: String,
    /// For the events that have none of their own.
    pub rate: Option<Rate>,
    /// That of the events which neither have one nor count every hit.
    pub usual_frequency: u64,
    /// Overrides where each event is counted.
    pub only: Option<Side>,
    pub frame_pointers: bool,
    pub stack_bytes: Option<usize>,
    pub ring_bytes: Option<usize>,
    pub stitch: bool,
    pub off_cpu: bool,
    /// It implies `off_cpu`; see [`Options::has_waits`].
    pub wakers: bool,
    pub heap: bool,
    /// The mean number of bytes between samples of allocations.
    pub heap_interval: u64,
    pub layout: Layout,
    pub delay: Duration,
    pub duration: Option<Duration>,
    pub history: Option<Duration>,
    pub turnover: Turnover,
    pub own_cpus: Option<Vec<u32>>,
    /// The whole process is the profiler's: its affinity is the user's wish, and all its threads are placed.
    pub owns_process: bool,
    /// It is one of an agent's recordings, which follow each other for days and whose targets come and go.
    pub is_for_an_agent: bool,
    pub search: Search,
    /// What errors and warnings call these settings.
    pub vocabulary: Vocabulary,
}

impl Options {
    /// Whether time off the CPU is recorded.
    pub fn has_waits(&self) -> bool {
        self.off_cpu || self.wakers
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            targets: Targets::default(),
            thread_names: Vec::new(),
            event: "task-clock".into(),
            rate: None,
            // A prime keeps out of step with what runs on a timer.
            usual_frequency: 997,
            only: None,
            frame_pointers: false,
            stack_bytes: None,
            ring_bytes: None,
            stitch: true,
            off_cpu: false,
            wakers: false,
            heap: false,
            heap_interval: 512 << 10,
            layout: Layout::Automatic,
            delay: Duration::ZERO,
            duration: None,
            history: None,
            turnover: Turnover::default(),
            own_cpus: None,
            owns_process: false,
            is_for_an_agent: false,
            search: Search::default(),
            vocabulary: Vocabulary::default(),
        }
    }
}

//! Names for code that a process compiled while it ran, from its jitdumps and its perf map.

mod jitdump;
mod loads;
mod perfmap;
mod tail;

use std::fs::File;
use std::sync::Arc;
use std::time::SystemTime;

use jitdump::Jitdump;
pub use loads::JitLoad;
use loads::Loads;
use perfmap::PerfMap;
use tail::{Parser, Tail};

/// When a process forked, by both clocks.
#[derive(Clone, Copy, Debug)]
pub struct Fork {
    /// In nanoseconds of `CLOCK_MONOTONIC`, as a jitdump's records are.
    pub time: u64,
    /// As a perf map's time of modification is.
    pub date: SystemTime,
}

/// The JIT code of one process, over time.
#[derive(Default)]
pub struct JitCode {
    jitdumps: Vec<Tail<Jitdump>>,
    perf_map: Option<Tail<PerfMap>>,
    /// What the jitdumps list.
    dumped: Loads,
    /// What the perf map lists.
    mapped: Loads,
    previous_refresh: u64,
    warnings: Vec<String>,
}

impl JitCode {
    /// One that also keeps the instructions in its jitdumps, and so takes about as much memory as they are long.
    pub fn keeping_code() -> Self {
        let mut code = Self::default();
        code.dumped.keeps_code = true;
        code
    }

    /// Follows a jitdump, unless it is followed already.
    pub fn add_jitdump(&mut self, file: File) {
        if !self.jitdumps.iter().any(|tail| tail.follows(&file)) {
            self.jitdumps.push(Tail::new(file));
        }
    }

    /// Follows this perf map in place of any earlier one, whose names are kept.
    pub fn set_perf_map(&mut self, file: File) {
        if !self.perf_map.as_ref().is_some_and(|tail| tail.follows(&file)) {
            self.perf_map = Some(Tail::new(file));
        }
    }

    /// Reads what was appended since the last call, and returns whether any code is new.
    ///
    /// Half records and lines wait for their rest, but with `last` a final line needs no newline. Perf-map lines
    /// carry no time, so they are dated at the previous call's `now`, in nanoseconds of `CLOCK_MONOTONIC`.
    pub fn refresh(&mut self, now: u64, last: bool) -> bool {
        let added_before = self.added();
        let date = std::mem::replace(&mut self.previous_refresh, now);
        for tail in &mut self.jitdumps {
            self.warnings.extend(tail.read(date, last, &mut self.dumped));
        }
        if let Some(tail) = &mut self.perf_map {
            self.warnings.extend(tail.read(date, last, &mut self.mapped));
        }
        self.added() != added_before
    }

    /// How many loads were ever added.
    fn added(&self) -> u64 {
        self.dumped.added() + self.mapped.added()
    }

    /// Reads a whole jitdump from memory.
    pub fn parse_jitdump(&mut self, bytes: &[u8]) {
        let problem = Jitdump::parse_whole(bytes, self.previous_refresh, &mut self.dumped);
        self.warnings.extend(problem);
    }

    /// Reads a whole perf map from memory.
    pub fn parse_perf_map(&mut self, bytes: &[u8]) {
        let problem = PerfMap::parse_whole(bytes, self.previous_refresh, &mut self.mapped);
        self.warnings.extend(problem);
    }

    /// The load that covered `address` at `time`. A jitdump wins over the perf map, and a perf map that was written
    /// late still answers for earlier times.
    pub fn lookup(&self, address: u64, time: u64) -> Option<&Arc<JitLoad>> {
        self.dumped.at(address, time).or_else(|| self.mapped.at(address, time)).or_else(|| self.mapped.first(address))
    }

    /// The load at `address` in a child, which has the code as it was at the fork.
    pub fn lookup_inherited(&self, address: u64, fork: Fork) -> Option<&Arc<JitLoad>> {
        self.dumped.at(address, fork.time).or_else(|| self.mapped.as_of(address, fork.date))
    }

    /// Drops the loads that were replaced or moved before `time`.
    pub fn forget_before(&mut self, time: u64) {
        self.dumped.forget_before(time);
        self.mapped.forget_before(time);
    }

    /// The warnings since the last call: at most one for each file, ever.
    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }
}

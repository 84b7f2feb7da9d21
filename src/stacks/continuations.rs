//! Completes the stacks that could not be stitched, from what other samples showed at the same place.
//!
//! A *place* is a function's frame at some depth of a thread's stack, and its *continuation* is the chain of callers
//! beyond it. A stack that is cut at a place gets that place's continuation while it is the only one seen, and has been
//! seen often. Such a stack has a trace of its own, which is rewritten whenever that verdict changes. So what is learned
//! late completes early samples too, and a second continuation takes them all back.

use std::hash::BuildHasher;

use nperf_unwind::Frame;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::interner::Interner;
use crate::base::Pid;
use crate::profile::tables::{Id, StackId, Tables, TraceId};
use crate::profile::{Completion, Cut, ProfileBuilder, Trace};

/// How often a continuation must have been seen before it is used.
const LEAST_SIGHTINGS: u64 = 12;
/// A read of a running thread can mix two moments. One odd read in this many does not count as a second continuation.
const SIGHTINGS_PER_ODD_READ: u64 = 100;
/// A chain of the same functions can come in several forms, whose calls are made from other lines.
const MAX_CONTINUATIONS: usize = 8;
/// With this many places, those at which no stack was cut are forgotten.
const MAX_PLACES: usize = 100_000;
/// `_start` and two functions of glibc's come before `main`, and two before any other thread's function.
const BASE_FRAMES: usize = 3;

/// The root of a thread's stack. The threads of a pool run the same code at the same distances from their roots.
#[derive(Clone, Copy)]
pub(super) struct Root {
    /// A hash of the thread's process, of its name less any digits, and of its outermost frames.
    pool: u64,
    sp: u64,
}

impl Root {
    pub fn of(whole_walk: &[Frame], pid: Pid, thread_name: &str) -> Option<Self> {
        let mut pool = FxBuildHasher.hash_one((pid, thread_name.trim_end_matches(|c: char| c.is_ascii_digit())));
        for frame in whole_walk.iter().rev().take(BASE_FRAMES) {
            pool = FxBuildHasher.hash_one((pool, frame.address));
        }
        // A shorter walk has its leaf among those frames.
        (whole_walk.len() > BASE_FRAMES).then(|| Self { pool, sp: whole_walk[whole_walk.len() - 1].sp })
    }

    /// The place of a frame of `function`, whose return address is at `slot`.
    pub fn place(self, function: u64, slot: u64) -> Place {
        Place { pool: self.pool, depth: self.sp.wrapping_sub(slot), function }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Place {
    pool: u64,
    depth: u64,
    function: u64,
}

/// A chain of callers, and how often it has been seen beyond some place.
struct Continuation {
    callers: StackId,
    /// In the kernel's copy, or on the live stack with all checks passed.
    checked: u64,
    /// On the live stack, perhaps as leftovers. That speaks against other continuations, but not for this one.
    glimpsed: u64,
    /// The call through a pointer that those glimpses rest on, if any.
    pointer_call: Option<StackId>,
}

impl Continuation {
    /// How many of its glimpses to believe. Under a pointer call that leads elsewhere, they are leftovers. So they count
    /// as far as that call has been observed to lead here, and in full while it has never been observed.
    fn believed_glimpses(&self, calls: &ObservedCalls) -> u64 {
        match self.pointer_call.map_or(0, |call| calls.count(call)) {
            0 => self.glimpsed,
            observed => self.glimpsed.saturating_mul(self.checked.min(observed)) / observed,
        }
    }
}

/// What has been seen beyond one place.
#[derive(Default)]
struct Sightings {
    continuations: Vec<Continuation>,
    /// The sightings for which that list had no room.
    others: u64,
    /// How many joins here the next sample has spoken against. A thread that goes on to another task does that too, so
    /// it takes many to cast doubt on the rest.
    refuted: u64,
}

impl Sightings {
    fn add(&mut self, new: Continuation) {
        if let Some(known) = self.continuations.iter_mut().find(|known| known.callers == new.callers) {
            known.checked += new.checked;
            known.glimpsed += new.glimpsed;
            known.pointer_call = known.pointer_call.or(new.pointer_call);
        } else if self.continuations.len() < MAX_CONTINUATIONS {
            self.continuations.reserve_exact(1);
            self.continuations.push(new);
        } else {
            self.others += 1;
        }
    }

    fn usual(&self) -> Option<&Continuation> {
        self.continuations.iter().filter(|known| known.checked > 0).max_by_key(|known| known.checked)
    }

    fn verdict(&self, calls: &ObservedCalls, interner: &Interner, tables: &Tables) -> Verdict {
        let Some(usual) = self.usual() else { return Verdict::Unknown };
        let mut agreeing = 0;
        let mut against = self.others;
        for continuation in &self.continuations {
            if interner.have_same_functions(continuation.callers, usual.callers, tables) {
                agreeing += continuation.checked;
            } else {
                against += continuation.checked + continuation.believed_glimpses(calls);
            }
        }
        if against * SIGHTINGS_PER_ODD_READ > agreeing {
            Verdict::Several
        } else if agreeing < LEAST_SIGHTINGS.max(self.refuted) {
            Verdict::Unknown
        } else {
            Verdict::Only(usual.callers)
        }
    }
}

/// For each stack, how often it has been observed as the callers of any frame.
#[derive(Default)]
struct ObservedCalls(Vec<u64>);

impl ObservedCalls {
    fn add(&mut self, callers: StackId) {
        if self.0.len() <= callers.index() {
            self.0.resize(callers.index() + 1, 0);
        }
        self.0[callers.index()] += 1;
    }

    fn count(&self, callers: StackId) -> u64 {
        self.0.get(callers.index()).copied().unwrap_or(0)
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Verdict {
    #[default]
    Unknown,
    Only(StackId),
    Several,
}

/// The stacks that were cut at one place.
#[derive(Default)]
struct CutStacks {
    /// The row of each trace, which the trace here describes as it was before any verdict.
    rows: FxHashMap<Trace, TraceId>,
    /// What those rows show.
    verdict: Verdict,
}

#[derive(Default)]
pub(super) struct Continuations {
    seen: FxHashMap<Place, Sightings>,
    calls: ObservedCalls,
    cut: FxHashMap<Place, CutStacks>,
}

impl Continuations {
    /// `callers` were in the kernel's copy, or were read from the live stack and passed all checks.
    pub fn observe(&mut self, place: Place, callers: StackId) {
        self.calls.add(callers);
        self.sightings(place).add(Continuation { callers, checked: 1, glimpsed: 0, pointer_call: None });
    }

    /// `callers` were read from the live stack, and may have been leftovers.
    pub fn glimpse(&mut self, place: Place, callers: StackId, pointer_call: Option<StackId>) {
        self.sightings(place).add(Continuation { callers, checked: 0, glimpsed: 1, pointer_call });
    }

    pub fn note_refuted_join(&mut self, place: Place) {
        self.sightings(place).refuted += 1;
    }

    fn sightings(&mut self, place: Place) -> &mut Sightings {
        if self.seen.len() >= MAX_PLACES + 2 * self.cut.len() {
            self.seen.retain(|place, _| self.cut.contains_key(place));
        }
        self.seen.entry(place).or_default()
    }

    /// Whether `callers` have been observed beyond the place, and more often than joins there were refuted.
    pub fn has_observed(&self, place: Place, callers: StackId) -> bool {
        let Some(sightings) = self.seen.get(&place) else { return false };
        sightings.continuations.iter().any(|known| known.callers == callers && known.checked > sightings.refuted)
    }

    /// The continuation that has been observed most, if any has been.
    pub fn usual(&self, place: Place) -> Option<StackId> {
        Some(self.seen.get(&place)?.usual()?.callers)
    }

    /// The row for a trace whose stack is cut at `place`.
    pub fn row(
        &mut self,
        place: Place,
        trace: Trace,
        interner: &mut Interner,
        builder: &mut ProfileBuilder,
    ) -> TraceId {
        let CutStacks { rows, verdict } = self.cut.entry(place).or_default();
        *rows.entry(trace).or_insert_with(|| {
            let trace = apply(*verdict, trace, interner, builder);
            builder.revisable_trace(trace)
        })
    }

    /// Judges each place at which stacks were cut, and rewrites their rows if the verdict has changed.
    pub fn revise(&mut self, interner: &mut Interner, builder: &mut ProfileBuilder) {
        for (place, stacks) in &mut self.cut {
            let Some(sightings) = self.seen.get(place) else { continue };
            let verdict = sightings.verdict(&self.calls, interner, &builder.profile.tables);
            if stacks.verdict != verdict {
                stacks.verdict = verdict;
                for (&trace, &row) in &stacks.rows {
                    builder.profile.tables.traces[row] = apply(verdict, trace, interner, builder);
                }
            }
        }
    }
}

fn apply(verdict: Verdict, trace: Trace, interner: &mut Interner, builder: &mut ProfileBuilder) -> Trace {
    match verdict {
        Verdict::Unknown => trace,
        Verdict::Several => Trace { cut: Some(Cut::AmbiguousCaller), ..trace },
        Verdict::Only(callers) => {
            let stack = interner.graft(trace.stack, callers, builder);
            Trace { stack, cut: None, completion: Completion::Learned, ..trace }
        }
    }
}

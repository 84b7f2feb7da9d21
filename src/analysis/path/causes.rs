//! Adds a path's pieces up by the function of the program's own that they were spent in.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::pieces::{Doing, Doubt, Path, Piece, Waiter};
use super::threads::Threads;
use crate::analysis::pattern::Pattern;
use crate::analysis::roles::{Role, Roles};
use crate::base::Time;
use crate::base::text::percent;
use crate::profile::tables::{FunctionId, Table, ThreadId, TraceId};
use crate::profile::{Ending, State};

/// A wrapper for waiting is told apart by at most this many callers.
const MOST_CALLERS: usize = 3;

/// What a thread on the path was doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Activity {
    Running,
    /// It ran, and no sample says where.
    Unsampled,
    Preempted,
    Waiting(Ending),
    Unknown(Doubt),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Cause {
    pub activity: Activity,
    /// The innermost function of the program's own, and then the callers that tell its waits apart.
    pub functions: Vec<FunctionId>,
    pub thread: Option<ThreadId>,
    /// Where the subject waited for that thread.
    pub awaited_in: Option<Arc<str>>,
    pub is_inferred: bool,
}

#[derive(Clone)]
pub(crate) struct WeighedCause {
    pub cause: Cause,
    pub weight: u64,
    /// For time without a CPU: the thread that most often had it, and its function.
    pub rival: Option<(ThreadId, Option<FunctionId>)>,
}

pub(crate) struct Causes<'a> {
    threads: &'a Threads<'a>,
    roles: Roles,
    is_skipped: Table<FunctionId, bool>,
    /// The innermost own functions of each trace that has been looked at.
    own: FxHashMap<TraceId, Vec<FunctionId>>,
    /// Those of every wait in the profile.
    waits: BTreeSet<Vec<FunctionId>>,
}

#[derive(Default)]
struct Sum {
    weight: u64,
    rivals: BTreeMap<(ThreadId, Option<FunctionId>), u64>,
}

impl Sum {
    fn add(&mut self, other: Self) {
        self.weight += other.weight;
        for (rival, samples) in other.rivals {
            *self.rivals.entry(rival).or_default() += samples;
        }
    }
}

impl<'a> Causes<'a> {
    /// A function that one of `skipped` matches is never a cause.
    pub fn new(threads: &'a Threads<'a>, skipped: &[Pattern]) -> Self {
        let tables = &threads.profile.tables;
        let mut causes = Self {
            threads,
            roles: Roles::new(tables),
            is_skipped: tables.functions.map(|name| skipped.iter().any(|pattern| pattern.matches(name))),
            own: FxHashMap::default(),
            waits: BTreeSet::new(),
        };
        for (id, ..) in threads.profile.traces().filter(|(_, trace, _)| trace.state == State::Blocked) {
            let functions = causes.own_functions(id).to_vec();
            causes.waits.insert(functions);
        }
        causes
    }

    /// The heaviest first.
    pub fn of(&mut self, path: &Path) -> Vec<WeighedCause> {
        // A long path has millions of pieces of few kinds, so each kind's cause is worked out once.
        let mut kinds: FxHashMap<_, (Cause, Sum)> = FxHashMap::default();
        for piece in &path.pieces {
            let thread = self.threads.row_at(piece.tid, piece.during.start);
            let kind = (piece.doing, thread, piece.link.as_ref().map(Arc::as_ptr));
            let (cause, sum) = kinds.entry(kind).or_insert_with(|| (self.cause_of(piece, thread), Sum::default()));
            sum.weight += piece.weight();
            if matches!(cause.activity, Activity::Preempted | Activity::Waiting(Ending::Runnable)) {
                self.count_rivals(piece, sum);
            }
        }
        let mut sums: BTreeMap<Cause, Sum> = BTreeMap::new();
        for (cause, sum) in kinds.into_values() {
            sums.entry(cause).or_default().add(sum);
        }
        let weigh = |(cause, sum): (Cause, Sum)| {
            let rival = sum.rivals.into_iter().max_by_key(|&(_, samples)| samples).map(|(rival, _)| rival);
            WeighedCause { cause, weight: sum.weight, rival }
        };
        let mut causes: Vec<_> = sums.into_iter().map(weigh).collect();
        causes.sort_by_key(|cause| Reverse(cause.weight));
        causes
    }

    /// The innermost own function that nearly all of the path's samples on a thread are under.
    pub fn common_caller(&self, path: &Path, thread: ThreadId) -> Option<FunctionId> {
        const NEARLY_ALL_PERCENT: f64 = 90.0;
        let tables = &self.threads.profile.tables;
        let mut traces: BTreeMap<TraceId, u64> = BTreeMap::new();
        for piece in path.pieces.iter().filter(|piece| piece.tid == tables.threads[thread].tid) {
            if let Doing::Running(Some(trace)) = piece.doing {
                *traces.entry(trace).or_default() += piece.weight();
            }
        }
        let mut under: FxHashMap<FunctionId, u64> = FxHashMap::default();
        for (&trace, weight) in &traces {
            for function in self.all_own_functions(trace).collect::<BTreeSet<_>>() {
                *under.entry(function).or_default() += weight;
            }
        }
        let whole = traces.values().sum();
        let (&heaviest, _) = traces.iter().max_by_key(|&(_, weight)| weight)?;
        self.all_own_functions(heaviest).find(|function| percent(under[function], whole) >= NEARLY_ALL_PERCENT)
    }

    fn cause_of(&mut self, piece: &Piece, thread: Option<ThreadId>) -> Cause {
        let activity = match piece.doing {
            Doing::Running(Some(_)) => Activity::Running,
            Doing::Running(None) => Activity::Unsampled,
            Doing::Preempted(_) => Activity::Preempted,
            Doing::Waiting(_, ending) => Activity::Waiting(ending),
            Doing::Pending => Activity::Waiting(Ending::Await),
            Doing::Unknown(_, doubt) => Activity::Unknown(doubt),
        };
        let functions = match (activity, piece.doing.trace()) {
            (Activity::Preempted | Activity::Waiting(Ending::Runnable), _) | (_, None) => Vec::new(),
            (Activity::Running, Some(trace)) => self.own_functions(trace).iter().take(1).copied().collect(),
            (_, Some(trace)) => self.place_of_wait(trace),
        };
        let tables = &self.threads.profile.tables;
        let awaited_in = piece.links().last().and_then(|outermost| match &outermost.waiter {
            Waiter::Thread(trace) => {
                let place = self.place_of_wait(*trace);
                let names: Vec<&str> = place.iter().rev().map(|&function| &*tables.functions[function]).collect();
                (!names.is_empty()).then(|| names.join(" > ").into())
            }
            Waiter::Future { awaited_in, .. } => awaited_in.clone(),
        });
        Cause { activity, functions, thread, awaited_in, is_inferred: piece.links().any(|link| link.is_inferred) }
    }

    /// Innermost first.
    fn all_own_functions(&self, trace: TraceId) -> impl Iterator<Item = FunctionId> {
        let tables = &self.threads.profile.tables;
        let locations = tables.locations_of(tables.traces[trace].stack).map(|id| &tables.locations[id]);
        let frames = locations.flat_map(|location| location.frames.iter().rev().map(move |frame| (location, frame)));
        let own = frames.filter(|(location, frame)| self.roles.of(location, frame) == Role::Own);
        own.map(|(_, frame)| frame.function).filter(|&function| !self.is_skipped[function])
    }

    /// The innermost, and up to [`MOST_CALLERS`] of its callers.
    fn own_functions(&mut self, trace: TraceId) -> &[FunctionId] {
        if !self.own.contains_key(&trace) {
            self.own.insert(trace, self.all_own_functions(trace).take(1 + MOST_CALLERS).collect());
        }
        &self.own[&trace]
    }

    /// A wait's function, and its callers up to the first that no other place of waiting shares.
    fn place_of_wait(&mut self, trace: TraceId) -> Vec<FunctionId> {
        let mut own = self.own_functions(trace).to_vec();
        // In sorted order, the places that share most with this one are its neighbours.
        let before = self.waits.range(..own.clone()).next_back();
        let after = self.waits.range(own.clone()..).find(|&other| *other != own);
        let shared_with = |other: &Vec<FunctionId>| own.iter().zip(other).take_while(|(a, b)| a == b).count();
        let shared = [before, after].into_iter().flatten().map(shared_with).max().unwrap_or(0);
        own.truncate(shared + 1);
        own
    }

    /// Counts the samples on the CPU that the piece's thread was waiting for.
    fn count_rivals(&mut self, piece: &Piece, sum: &mut Sum) {
        let threads = self.threads;
        let samples = threads.samples.during(&piece.during);
        if samples.is_empty() {
            return;
        }
        let Some(cpu) = self.next_cpu(piece) else { return };
        for sample in samples.iter().filter(|sample| sample.cpu == Some(cpu)) {
            let thread = threads.profile.tables.traces[sample.trace].thread;
            let function = self.own_functions(sample.trace).first().copied();
            *sum.rivals.entry((thread, function)).or_default() += 1;
        }
    }

    /// The CPU that it was preempted on, or else the first that it was seen on afterwards.
    fn next_cpu(&self, piece: &Piece) -> Option<u32> {
        let timeline = self.threads.timelines.get(&piece.tid)?;
        let mut waits = timeline.waits_in(&(piece.during.start..Time::MAX)).iter();
        let own = waits.next()?;
        if !own.is_blocked {
            return own.cpu;
        }
        let next = waits.next();
        let run = own.during.end..next.map_or(Time::MAX, |next| next.during.start);
        timeline.samples.during(&run).first().and_then(|sample| sample.cpu).or(next.and_then(|next| next.cpu))
    }
}

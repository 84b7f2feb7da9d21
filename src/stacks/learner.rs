//! Gathers the evidence that [`super::continuations`] judges by: from whole stacks, and from looks at live ones.
//!
//! Joins alone would mislead, since those that succeed are of the calls that last long. So while a thread has stacks
//! that could not be joined, its live stack is also looked at after each of its other samples. Those looks fall evenly
//! over the thread's time, and so find a caller whose calls are brief.

use std::time::Duration;

use nperf_unwind::{Cursor, Frame, Verdict};
use rustc_hash::FxHashMap;

use super::continuations::{Continuations, Place, Root};
use super::interner::{FrameHashes, Interner};
use crate::base::{Task, Tid, Time};
use crate::profile::tables::{StackId, Tables};

/// For this long after a join has failed, whole stacks are learned from. Most programs never pay for that.
const LEARNING_LASTS: Duration = Duration::from_secs(5);

/// A walk that has been interned.
#[derive(Clone, Copy)]
pub(super) struct Interned<'a> {
    pub task: Task,
    pub time: Time,
    /// Leaf first.
    pub frames: &'a [Frame],
    pub id: StackId,
    pub interner: &'a Interner,
    pub tables: &'a Tables,
}

impl Interned<'_> {
    pub fn hashes(&self) -> impl Iterator<Item = FrameHashes> + Clone {
        self.interner.hashes(self.id, self.tables)
    }

    /// For a whole stack, the place of each frame but the root, and the callers beyond it.
    fn places(&self, root: Root) -> impl Iterator<Item = (Place, StackId)> {
        let mut node = self.id;
        self.frames.iter().skip(1).zip(self.hashes()).map(move |(caller, callee)| {
            node = self.tables.stacks[node].caller;
            (root.place(callee.function, caller.slot), node)
        })
    }
}

/// Where a thread's latest failed join would have gone on.
#[derive(Clone, Copy)]
pub(super) struct Watch {
    pub frame: Frame,
    pub cursor: Cursor,
}

#[derive(Default)]
struct ThreadEvidence {
    /// That of its latest whole stack.
    root: Option<Root>,
    /// What its latest sample showed, if that was joined. The next sample may yet refute it.
    joined: Vec<(Place, StackId)>,
    /// That join rests on a read of the live stack that has been counted already.
    is_repeat: bool,
    watch: Option<Watch>,
    watched_until: Time,
    /// The number of the batch in which its live stack was last looked at.
    looked_in: u64,
    /// And of the last whose read has counted as a sighting. One read serves a whole batch, and to count it for each
    /// sample that it joins would drown a brief caller, which only looks can find.
    counted_in: u64,
}

#[derive(Default)]
pub(super) struct Learner {
    pub continuations: Continuations,
    threads: FxHashMap<Tid, ThreadEvidence>,
    learning_until: Time,
    batch: u64,
}

impl Learner {
    pub fn begin_batch(&mut self) {
        self.batch += 1;
    }

    /// The thread's next sample has come, and may have refuted the join before it.
    pub fn conclude_join(&mut self, tid: Tid, is_refuted: bool) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        for (place, callers) in thread.joined.drain(..) {
            if is_refuted {
                self.continuations.note_refuted_join(place);
            } else if !thread.is_repeat {
                self.continuations.observe(place, callers);
            }
        }
    }

    /// Takes a whole stack whose first `copied` frames are from the kernel's copy.
    pub fn learn(&mut self, stack: Interned<'_>, copied: usize, thread_name: &str) {
        let Some(root) = Root::of(stack.frames, stack.task.pid, thread_name) else { return };
        let thread = self.threads.entry(stack.task.tid).or_default();
        thread.root = Some(root);
        if stack.time >= self.learning_until {
            return;
        }
        if copied < stack.frames.len() {
            thread.joined.extend(stack.places(root));
            thread.is_repeat = thread.counted_in == self.batch;
            thread.counted_in = self.batch;
            thread.looked_in = self.batch;
            return;
        }
        for (place, callers) in stack.places(root) {
            self.continuations.observe(place, callers);
        }
    }

    /// The place of the frame with that index, whose return address is at `slot`.
    pub fn place(&self, stack: Interned<'_>, index: usize, slot: u64) -> Option<Place> {
        let root = self.root(stack.task.tid)?;
        Some(root.place(stack.hashes().nth(index)?.function, slot))
    }

    fn root(&self, tid: Tid) -> Option<Root> {
        self.threads.get(&tid)?.root
    }

    /// Takes what a look at the live stack found beyond the frame that is watched. `verdicts` are those on its calls.
    ///
    /// Its inner frames may be leftovers under some later call. So it counts for its callers only if the code confirms
    /// each call up to a frame whose own callers are known, and else at most against the usual ones.
    pub fn glimpse(&mut self, stack: Interned<'_>, verdicts: &[Verdict]) {
        let Some(root) = self.root(stack.task.tid) else { return };
        let found: Vec<_> = stack.places(root).collect();
        let confirmed = verdicts.iter().take_while(|&&verdict| verdict == Verdict::Fits).count();
        let is_known = |&(place, callers)| self.continuations.has_observed(place, callers);
        if confirmed > 0 && found.get(confirmed).is_none_or(is_known) {
            for &(place, callers) in &found[..confirmed] {
                self.continuations.observe(place, callers);
            }
            self.threads.entry(stack.task.tid).or_default().counted_in = self.batch;
            return;
        }

        let Some(&(watched, callers)) = found.first() else { return };
        let Some(usual) = self.continuations.usual(watched) else { return };
        let mut pairs = stack.tables.locations_of(callers).zip(stack.tables.locations_of(usual));
        let Some(first_odd) = pairs.position(|(found, usual)| found != usual) else { return };
        let pointer_call = match verdicts[first_odd] {
            Verdict::Fits => None,
            Verdict::Unknown => Some(found[first_odd].1),
            Verdict::Unlikely | Verdict::Impossible => return,
        };
        for &(place, callers) in &found[..=first_odd] {
            self.continuations.glimpse(place, callers, pointer_call);
        }
    }

    /// A join has failed at `watch`.
    pub fn watch(&mut self, tid: Tid, watch: Watch, now: Time) {
        self.learning_until = now + LEARNING_LASTS;
        let thread = self.threads.entry(tid).or_default();
        thread.watch = Some(watch);
        thread.watched_until = self.learning_until;
    }

    /// Where to look at the thread's live stack, if a look is due. One read serves a whole batch.
    pub fn next_look(&mut self, tid: Tid, now: Time) -> Option<Watch> {
        let thread = self.threads.get_mut(&tid)?;
        if thread.root.is_none() || now >= thread.watched_until || thread.looked_in == self.batch {
            return None;
        }
        thread.looked_in = self.batch;
        thread.watch
    }

    pub fn forget_thread(&mut self, tid: Tid) {
        self.conclude_join(tid, false);
        self.threads.remove(&tid);
    }
}

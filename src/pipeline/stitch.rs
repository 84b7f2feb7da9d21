//! Completes a stack that is deeper than the kernel's copy from the live one, and judges whether to believe it.
//!
//! The live stack is read a moment after the sample, so it proves nothing by itself. A join needs the copy's
//! outermost return addresses to be still in place, and each call beyond them to lead to the frame inside it. It is
//! given up if its callers take turns, or if the next sample finds one of its calls through a pointer leading elsewhere.

use std::hash::BuildHasher;

use nperf_sampler::sys;
use nperf_unwind::{Calls, Cursor, End, Frame, Memory, Verdict, Walker};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::live_stack::LiveStack;
use super::process::CodeAt;
use super::{MILLISECOND, SECOND};
use crate::profile::Cut;

/// How many of the copy's outermost frames make a join point.
const OVERLAP: usize = 3;
/// A sample older than this is not joined.
const MAX_LATENESS: u64 = 100 * MILLISECOND;
/// How long a stitched sample waits for its join point to show another caller.
pub(super) const HOLD: u64 = 350 * MILLISECOND;
/// How long a join point is remembered after it was last seen, or distrusted after it last changed callers.
const MEMORY: u64 = 5 * SECOND;
/// A new phase changes a point's callers once, and a read that caught the thread elsewhere twice. Callers take turns
/// if they change more than once in this many reads, or that many times in a row with less than [`HOLD`] between.
const READS_PER_CHANGE: u64 = 16;
const CHANGES_IN_A_ROW: u32 = 5;
/// The copy ends at slightly different frames from sample to sample, so what one read shows is noted for this
/// many points further out, and a sample answers to the first few of them.
const POINTS_NOTED: usize = 48;
const POINTS_JUDGED: usize = 2;

/// Appends the callers of the last frame in `frames`, and says how that walk ended. If they cannot be had,
/// leaves `frames` as it was.
pub(super) fn join(
    frames: &mut Vec<Frame>,
    cursor: &Cursor,
    code: &CodeAt<'_>,
    walker: &mut Walker,
    live: &mut LiveStack,
    joins: &mut Joins,
) -> Result<End, Cut> {
    let Some(tid) = code.tid else { return Err(Cut::CopyTooShort) };
    if sys::now().saturating_sub(code.time) > MAX_LATENESS {
        return Err(Cut::StackChanged);
    }
    live.select(tid);
    let (copied, reads) = (frames.len(), live.reads);
    let overlap: Vec<_> =
        frames[copied.saturating_sub(OVERLAP)..].iter().filter(|frame| frame.slot != 0).copied().collect();
    let in_place = overlap.iter().all(|frame| live.read(frame.slot) == Some(frame.raw));
    let end = in_place.then(|| walker.resume(code, cursor, live, frames));
    // The thread ran on while we read, so look once more.
    let stayed = || {
        let mut word = [0; 8];
        overlap.last().is_none_or(|frame| {
            sys::read_memory(tid, frame.slot, &mut word).is_ok() && u64::from_ne_bytes(word) == frame.raw
        })
    };
    // Only a walk that reaches the root shows that the frames were live, and not left over from earlier calls.
    if let Some(end @ (End::Root | End::Cut(nperf_unwind::Reason::TooDeep))) = end
        && (live.reads == reads || stayed())
        && joins.calls_fit(code, frames, copied)
    {
        return Ok(end);
    }
    frames.truncate(copied);
    Err(if live.was_denied { Cut::StackUnreadable } else { Cut::StackChanged })
}

/// What a stitched stack rests on.
#[derive(Clone, Copy)]
pub(super) struct Doubt {
    points: [u64; POINTS_JUDGED],
    tid: u32,
    /// When the sample was taken.
    pub time: u64,
    /// Its own read showed other callers than the read before.
    changed: bool,
    /// How many frames came from the live stack.
    pub joined: u32,
}

#[derive(Default)]
struct Point {
    callers: u64,
    reads: u64,
    changes: u64,
    last_change: u64,
    changes_in_a_row: u32,
    last_seen: u64,
    distrusted_until: u64,
}

/// A joined call that the code could not confirm.
struct OpenCall {
    slot: u64,
    raw: u64,
    /// A hash of the function that it seemed to have called.
    callee: u64,
}

/// What later samples have shown of the joins.
#[derive(Default)]
pub(super) struct Joins {
    points: FxHashMap<u64, Point>,
    calls: Calls,
    /// The frames whose calls are open in the join being made, by their place in its stack.
    open_frames: Vec<usize>,
    /// For each thread whose latest sample was joined: its time, and its open calls in order of their slots.
    watched: FxHashMap<u32, (u64, Vec<OpenCall>)>,
    /// The joins that the next sample spoke against, by thread and time.
    refuted: FxHashSet<(u32, u64)>,
}

impl Joins {
    /// A thread that has returned leaves its inner frames intact, under the return address of a later call.
    fn calls_fit(&mut self, code: &CodeAt<'_>, frames: &[Frame], copied: usize) -> bool {
        self.open_frames.clear();
        (copied..frames.len()).all(|at| {
            let verdict = self.calls.judge(code, &frames[at - 1], &frames[at]);
            self.open_frames.extend((verdict == Verdict::Unknown).then_some(at));
            verdict != Verdict::Impossible
        })
    }

    /// Holds each sample against its thread's previous one, if that was joined. The same return address over another
    /// function may mean that it was that function's all along.
    pub fn compare(&mut self, tid: u32, frames: &[Frame], hashes: impl Iterator<Item = (u64, u64)>) {
        let Some((time, open)) = self.watched.remove(&tid) else { return };
        let differs = |(caller, (callee, _)): (&Frame, (u64, u64))| {
            let found = open.binary_search_by_key(&caller.slot, |call| call.slot);
            found.is_ok_and(|at| open[at].raw == caller.raw && open[at].callee != callee)
        };
        if frames.iter().skip(1).zip(hashes).any(differs) {
            self.refuted.insert((tid, time));
        }
    }

    /// Notes a join. The first `copied` frames are from the copy. `hashes` has, for each frame, a hash of its
    /// function and one of its callers' functions.
    pub fn note(
        &mut self,
        tid: u32,
        time: u64,
        frames: &[Frame],
        copied: usize,
        hashes: impl Iterator<Item = (u64, u64)> + Clone,
    ) -> Doubt {
        let mut wanted = self.open_frames.drain(..).peekable();
        let callees = (1..).zip(hashes.clone()).filter(|(at, _)| wanted.next_if_eq(at).is_some());
        let mut open: Vec<_> =
            callees.map(|(at, (callee, _))| OpenCall { slot: frames[at].slot, raw: frames[at].raw, callee }).collect();
        open.sort_unstable_by_key(|call| call.slot);
        self.watched.insert(tid, (time, open));

        let joined = (frames.len() - copied) as u32;
        let mut doubt = Doubt { points: [0; _], tid, time, changed: false, joined };
        for (step, (at, (function, callers))) in hashes.enumerate().skip(copied - 1).take(POINTS_NOTED).enumerate() {
            // The leaf's address differs from sample to sample, so its function stands for it.
            let overlap = &frames[(at + 1).saturating_sub(OVERLAP).max(1).min(at + 1)..=at];
            let key = overlap.iter().fold(FxBuildHasher.hash_one((tid, frames[at].sp, function)), |key, frame| {
                FxBuildHasher.hash_one((key, frame.address))
            });
            let point = self.points.entry(key).or_insert(Point { callers, ..Point::default() });
            if point.callers != callers {
                let earlier = if time < point.last_change + HOLD { point.changes_in_a_row } else { 0 };
                (point.changes, point.changes_in_a_row) = (point.changes + 1, earlier.saturating_add(1));
                if point.changes * READS_PER_CHANGE > point.reads || point.changes_in_a_row >= CHANGES_IN_A_ROW {
                    point.distrusted_until = time + MEMORY;
                }
                (point.callers, point.last_change) = (callers, time);
                doubt.changed |= step < POINTS_JUDGED;
            }
            (point.reads, point.last_seen) = (point.reads + 1, time);
            if let Some(judged) = doubt.points.get_mut(step) {
                *judged = key;
            }
        }
        doubt
    }

    /// Whether, by all that has been seen so far, the join stands.
    pub fn upholds(&self, doubt: &Doubt) -> bool {
        let is_distrusted = |key| self.points.get(key).is_some_and(|point| point.distrusted_until > doubt.time);
        !doubt.changed && !self.refuted.contains(&(doubt.tid, doubt.time)) && !doubt.points.iter().any(is_distrusted)
    }

    pub fn forget_old(&mut self, now: u64) {
        self.points.retain(|_, point| point.last_seen + MEMORY > now);
        self.watched.retain(|_, (time, _)| *time + MEMORY > now);
        self.refuted.retain(|(_, time)| time + MEMORY > now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Joins one stack every millisecond under the callers that `caller_at` gives, and counts those that stand.
    fn upheld(caller_at: impl Fn(u64) -> u64) -> usize {
        let frames: Vec<_> =
            (1..9).map(|at| Frame { address: at, sp: 16 * at, slot: 16 * at - 8, raw: at + 1 }).collect();
        let mut joins = Joins::default();
        let note = |at| joins.note(1, at * MILLISECOND, &frames, 4, std::iter::repeat_n((7, caller_at(at)), 8));
        let doubts: Vec<_> = (0..2000).map(note).collect();
        doubts.iter().filter(|doubt| joins.upholds(doubt)).count()
    }

    #[test]
    fn callers_that_take_turns_void_every_join_but_a_new_phase_or_one_odd_read_does_not() {
        assert_eq!(upheld(|_| 1), 2000);
        assert_eq!(upheld(|at| at / 3 % 2), 0);
        assert_eq!(upheld(|at| at / 100 % 2), 0);
        assert_eq!(upheld(|at| at / 1000), 1999);
        assert_eq!(upheld(|at| u64::from(at == 200)), 1998);
    }
}

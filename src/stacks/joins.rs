//! Judges whether to believe a stitched stack, by what later samples show.
//!
//! The live stack is read a moment after the sample, so it proves nothing by itself. A join is given up if the callers
//! beyond its join point take turns, or if the next sample finds one of its calls through a pointer leading elsewhere.

use std::hash::BuildHasher;
use std::time::Duration;

use nperf_unwind::{Frame, Verdict};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::interner::FrameHashes;
use crate::base::{Tid, Time};

/// How many of the copy's outermost frames make a join point.
pub(super) const OVERLAP: usize = 3;
/// How long a stitched sample waits for its join point to show another caller.
pub(crate) const HOLD: Duration = Duration::from_millis(350);
/// How long a join point is remembered after it was last seen, or distrusted after it last changed callers.
const MEMORY: Duration = Duration::from_secs(5);
/// A new phase changes a point's callers once, and a read that caught the thread elsewhere twice. Callers take turns
/// if they change more than once in this many reads, or that many times in a row with less than [`HOLD`] between.
const READS_PER_CHANGE: u64 = 16;
const CHANGES_IN_A_ROW: u32 = 5;
/// The copy ends at slightly different frames from sample to sample, so what one read shows is noted for this
/// many points further out, and a sample is judged by the first few of them.
const POINTS_NOTED: usize = 48;
const POINTS_JUDGED: usize = 2;

/// A stack that has just been stitched.
pub(super) struct Join<'a> {
    pub tid: Tid,
    pub time: Time,
    /// Leaf first. The first `copied` are from the kernel's copy.
    pub frames: &'a [Frame],
    pub copied: usize,
    /// What the code says of the call in each of the others.
    pub verdicts: &'a [Verdict],
}

/// What a stitched stack rests on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct UnconfirmedJoin {
    points: [u64; POINTS_JUDGED],
    tid: Tid,
    /// When the sample was taken.
    pub time: Time,
    /// Its own read showed other callers than the read before.
    changed_callers: bool,
    /// How many frames came from the live stack.
    pub(super) joined_frames: u32,
}

/// A few frames on one thread's stack, and what has been read beyond them.
#[derive(Default)]
struct JoinPoint {
    /// A hash of their functions.
    callers: u64,
    reads: u64,
    changes: u64,
    last_change: Time,
    changes_in_a_row: u32,
    last_seen: Time,
    distrusted_until: Time,
}

impl JoinPoint {
    /// Returns whether the callers have changed.
    fn note_read(&mut self, callers: u64, time: Time) -> bool {
        let has_changed = self.callers != callers;
        if has_changed {
            let is_in_a_row = time < self.last_change + HOLD;
            self.changes_in_a_row = if is_in_a_row { self.changes_in_a_row.saturating_add(1) } else { 1 };
            self.changes += 1;
            if self.changes * READS_PER_CHANGE > self.reads || self.changes_in_a_row >= CHANGES_IN_A_ROW {
                self.distrusted_until = time + MEMORY;
            }
            self.callers = callers;
            self.last_change = time;
        }
        self.reads += 1;
        self.last_seen = time;
        has_changed
    }
}

/// A joined call that the code could not confirm.
struct UnconfirmedCall {
    /// Where its return address stood on the stack, and what that was.
    slot: u64,
    return_address: u64,
    /// A hash of the function that it seemed to have called.
    callee: u64,
}

/// A thread's latest sample, which was joined.
struct LatestJoin {
    time: Time,
    /// In order of their slots.
    calls: Vec<UnconfirmedCall>,
}

#[derive(Default)]
pub(super) struct Joins {
    points: FxHashMap<u64, JoinPoint>,
    latest: FxHashMap<Tid, LatestJoin>,
    /// The joins that the next sample spoke against.
    refuted: FxHashSet<(Tid, Time)>,
}

impl Joins {
    /// Compares each sample with its thread's previous one, if that was joined. The same return address over another
    /// function may mean that it was that function's all along. Returns whether that join is refuted.
    pub fn compare(&mut self, tid: Tid, frames: &[Frame], hashes: impl Iterator<Item = FrameHashes>) -> bool {
        let Some(LatestJoin { time, calls }) = self.latest.remove(&tid) else { return false };
        for (caller, callee) in frames.iter().skip(1).zip(hashes) {
            if let Ok(index) = calls.binary_search_by_key(&caller.slot, |call| call.slot)
                && calls[index].return_address == caller.raw
                && calls[index].callee != callee.function
            {
                self.refuted.insert((tid, time));
                return true;
            }
        }
        false
    }

    /// `hashes` are those of the join's frames.
    pub fn note(&mut self, join: &Join<'_>, hashes: impl Iterator<Item = FrameHashes> + Clone) -> UnconfirmedJoin {
        let &Join { tid, time, frames, copied, .. } = join;
        self.latest.insert(tid, LatestJoin { time, calls: unconfirmed_calls(join, hashes.clone()) });

        let joined_frames = (frames.len() - copied) as u32;
        let mut unconfirmed = UnconfirmedJoin { points: [0; _], tid, time, changed_callers: false, joined_frames };
        let outwards = hashes.enumerate().skip(copied - 1).take(POINTS_NOTED);
        for (step, (index, FrameHashes { function, callers })) in outwards.enumerate() {
            let key = point_key(tid, &frames[..=index], function);
            let point = self.points.entry(key).or_insert(JoinPoint { callers, ..JoinPoint::default() });
            let has_changed = point.note_read(callers, time);
            if step < POINTS_JUDGED {
                unconfirmed.points[step] = key;
                unconfirmed.changed_callers |= has_changed;
            }
        }
        unconfirmed
    }

    /// Whether, by all that has been seen so far, the join stands.
    pub fn upholds(&self, join: &UnconfirmedJoin) -> bool {
        let is_distrusted = |key| self.points.get(key).is_some_and(|point| point.distrusted_until > join.time);
        !join.changed_callers
            && !self.refuted.contains(&(join.tid, join.time))
            && !join.points.iter().any(is_distrusted)
    }

    pub fn forget_old(&mut self, now: Time) {
        self.points.retain(|_, point| point.last_seen + MEMORY > now);
        self.latest.retain(|_, join| join.time + MEMORY > now);
        self.refuted.retain(|&(_, time)| time + MEMORY > now);
    }
}

/// Identifies the join point at the last of `frames`, which is in `function`.
fn point_key(tid: Tid, frames: &[Frame], function: u64) -> u64 {
    let outermost_sp = frames.last().map(|frame| frame.sp);
    let mut key = FxBuildHasher.hash_one((tid, outermost_sp, function));
    // The leaf's address differs from sample to sample, so it is left out.
    for frame in frames[1..].iter().rev().take(OVERLAP) {
        key = FxBuildHasher.hash_one((key, frame.address));
    }
    key
}

fn unconfirmed_calls(join: &Join<'_>, hashes: impl Iterator<Item = FrameHashes>) -> Vec<UnconfirmedCall> {
    let mut calls = Vec::new();
    let joined = join.frames[join.copied..].iter().zip(join.verdicts);
    for ((caller, &verdict), callee) in joined.zip(hashes.skip(join.copied - 1)) {
        if verdict != Verdict::Fits {
            calls.push(UnconfirmedCall { slot: caller.slot, return_address: caller.raw, callee: callee.function });
        }
    }
    calls.sort_unstable_by_key(|call| call.slot);
    calls
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Joins one stack every millisecond under the callers that `callers_at` gives, and counts those that stand.
    fn upheld(callers_at: impl Fn(u64) -> u64) -> usize {
        let frames: Vec<_> =
            (1..9).map(|at| Frame { address: at, sp: 16 * at, slot: 16 * at - 8, raw: at + 1 }).collect();
        let mut joins = Joins::default();
        let mut unconfirmed = Vec::new();
        for millisecond in 0..2000 {
            let time = Time::ZERO + Duration::from_millis(millisecond);
            let join = Join { tid: Tid(1), time, frames: &frames, copied: 4, verdicts: &[] };
            let hashes = FrameHashes { function: 7, callers: callers_at(millisecond) };
            unconfirmed.push(joins.note(&join, std::iter::repeat_n(hashes, frames.len())));
        }
        unconfirmed.iter().filter(|join| joins.upholds(join)).count()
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

//! Completes a stack that is deeper than the kernel's copy from the live one.
//!
//! A join needs the copy's outermost return addresses to be still in place, and each call beyond them to lead to the
//! frame inside it. [`super::joins`] then judges it by later samples.

use std::time::Duration;

use nperf_sampler::{Body, Record};
use nperf_unwind::{Calls, Cursor, End, Frame, Memory, Reason, Registers, Verdict, Walker};

use super::joins::OVERLAP;
use super::live_stack::LiveStack;
use crate::base::{Tid, Time};
use crate::code::CodeAt;
use crate::profile::Cut;

/// A sample older than this is not joined.
const MAX_LATENESS: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Stitcher {
    calls: Calls,
    /// What the code says of the call in each frame that the latest join or look has appended.
    pub verdicts: Vec<Verdict>,
}

impl Stitcher {
    /// Appends the callers of the last frame in `frames`, and says how that walk ended. If they cannot be had,
    /// leaves `frames` as it was.
    pub fn join(
        &mut self,
        frames: &mut Vec<Frame>,
        cursor: &Cursor,
        code: &CodeAt<'_>,
        now: Time,
        walker: &mut Walker,
        live: &mut LiveStack,
    ) -> Result<End, Cut> {
        if now.since(code.time) > MAX_LATENESS {
            return Err(Cut::StackChanged);
        }
        live.select(code.task.tid);
        let copied = frames.len();
        if let Some(end) = self.try_to_join(frames, cursor, code, walker, live) {
            return Ok(end);
        }
        frames.truncate(copied);
        Err(if live.was_denied { Cut::StackUnreadable } else { Cut::StackChanged })
    }

    fn try_to_join(
        &mut self,
        frames: &mut Vec<Frame>,
        cursor: &Cursor,
        code: &CodeAt<'_>,
        walker: &mut Walker,
        live: &mut LiveStack,
    ) -> Option<End> {
        let copied = frames.len();
        let reads_before = live.reads;
        let overlap = frames[copied.saturating_sub(OVERLAP)..].iter().filter(|frame| frame.slot != 0);
        if !overlap.clone().all(|frame| live.read(frame.slot) == Some(frame.raw)) {
            return None;
        }
        let outermost = overlap.copied().next_back();

        // Only a walk that reaches the root shows that the frames were live, and not left over from earlier calls.
        let end = walker.resume(code, cursor, live, frames);
        if !matches!(end, End::Root | End::Cut(Reason::TooDeep)) {
            return None;
        }
        // The thread ran on while its stack was read, so look once more.
        let has_read = live.reads != reads_before;
        if has_read && outermost.is_some_and(|frame| live.read_afresh(frame.slot) != Some(frame.raw)) {
            return None;
        }
        self.calls_fit(code, frames, copied).then_some(end)
    }

    /// Appends what the live stack holds beyond the last frame in `frames`, whether or not the thread is still in that
    /// frame. Returns whether that is a chain of callers which could lead there from the root.
    pub fn look(
        &mut self,
        frames: &mut Vec<Frame>,
        cursor: &Cursor,
        code: &CodeAt<'_>,
        walker: &mut Walker,
        live: &mut LiveStack,
    ) -> bool {
        live.select(code.task.tid);
        let known = frames.len();
        matches!(walker.resume(code, cursor, live, frames), End::Root) && self.calls_fit(code, frames, known)
    }

    /// A thread that has returned leaves its inner frames intact, under the return address of a later call.
    fn calls_fit(&mut self, code: &CodeAt<'_>, frames: &[Frame], copied: usize) -> bool {
        self.verdicts.clear();
        for index in copied..frames.len() {
            let verdict = self.calls.judge(code, &frames[index - 1], &frames[index]);
            if verdict == Verdict::Impossible {
                return false;
            }
            self.verdicts.push(verdict);
        }
        true
    }
}

/// Whether one of the `later` records shows that the thread has since left the frame where the copy ends. The live
/// stack there would then hold leftovers, or a later call's frames.
pub(super) fn has_returned<'a>(tid: Tid, cursor: &Cursor, later: impl Iterator<Item = &'a Record<'a>>) -> bool {
    /// Any further up is another stack.
    const SAME_STACK: u64 = 8 << 20;
    /// Keeps the work in proportion to a large batch.
    const RECORDS_LOOKED_AT: usize = 256;
    later.take(RECORDS_LOOKED_AT).any(|record| match &record.body {
        Body::Sample(sample) if record.task.tid == tid => Registers::from_perf(sample.register_mask, sample.registers)
            .is_some_and(|registers| (1..SAME_STACK).contains(&registers.sp().wrapping_sub(cursor.sp()))),
        _ => false,
    })
}

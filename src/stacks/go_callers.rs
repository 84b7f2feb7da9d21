//! Learns which Go functions call C, for samples in which the frame pointer does not lead back to the goroutine.
//!
//! A sample tells the goroutine, the C function that it called, and to the byte how deep its stack was. The call is
//! mostly over before the goroutine can be read, but whenever it is found in such a call, its callers are noted. A sample
//! gets them once enough reads agree: those of all goroutines, or else those of its own.

use nperf_unwind::{CallToC, Calls, Cursor, End, Frame, Memory, Verdict, Walker};
use rustc_hash::FxHashMap;

use super::live_stack::LiveStack;
use crate::base::{Pid, ProcessAddress};
use crate::code::CodeAt;

/// How many reads in a row must agree. Reads are not independent: with two callers that take turns, 15 have agreed.
const AGREEING_READS: u32 = 40;
/// The same, once the callers have been seen to change.
const AGREEING_READS_AFTER_CHANGE: u32 = 100;
/// What was learned is dropped when it has this many frames, which take 8 MiB.
const MAX_FRAMES: usize = 256 << 10;

/// The outermost C function of a sample.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Entry {
    pid: Pid,
    /// Addresses mean the same only while this does.
    space_version: u64,
    start: ProcessAddress,
}

impl Entry {
    /// `frames` end in the Go function that called it.
    pub fn of(frames: &[Frame], code: &CodeAt<'_>) -> Option<Self> {
        let [.., in_c, _] = frames else { return None };
        let address = ProcessAddress(in_c.address);
        let start = nperf_unwind::function_start(code, address.0).map_or(address, ProcessAddress);
        Some(Self { pid: code.task.pid, space_version: code.code.space.version, start })
    }
}

/// Calls that a sample cannot tell apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Kind {
    entry: Entry,
    depth: u64,
    /// `None` stands for all goroutines.
    goroutine: Option<u64>,
}

impl Kind {
    /// For all goroutines, and for the call's own.
    fn both(call: &CallToC, entry: Entry) -> [Self; 2] {
        [None, Some(call.goroutine)].map(|goroutine| Self { entry, depth: call.depth, goroutine })
    }
}

/// What the reads of one kind of call have shown.
#[derive(Default)]
struct Callers {
    /// By the latest read, leaf first.
    frames: Vec<Frame>,
    agreeing_reads: u32,
    has_changed: bool,
}

impl Callers {
    fn is_confirmed(&self) -> bool {
        self.agreeing_reads >= if self.has_changed { AGREEING_READS_AFTER_CHANGE } else { AGREEING_READS }
    }
}

#[derive(Default)]
pub(super) struct CallersOfC {
    callers: FxHashMap<Kind, Callers>,
    /// How many frames have been put in `callers`.
    frame_count: usize,
    /// The calls that have been read in this batch. To read one again at once would show nothing new.
    read_in_batch: Vec<Kind>,
    calls: Calls,
    frames: Vec<Frame>,
}

impl CallersOfC {
    pub fn begin_batch(&mut self) {
        self.read_in_batch.clear();
    }

    /// Appends the callers of the last of `frames` if they are known, and returns whether they are.
    pub fn complete(&self, call: &CallToC, entry: Entry, frames: &mut Vec<Frame>) -> bool {
        let mut known = Kind::both(call, entry).into_iter().filter_map(|kind| self.callers.get(&kind));
        let Some(callers) = known.find(|callers| callers.is_confirmed()) else { return false };
        frames.extend_from_slice(&callers.frames);
        true
    }

    /// Notes the goroutine's callers, if it is now in a call like the sample's. `cursor` is where the sample's walk ended.
    pub fn read(
        &mut self,
        call: &CallToC,
        entry: Entry,
        cursor: &Cursor,
        code: &CodeAt<'_>,
        walker: &mut Walker,
        live: &mut LiveStack,
    ) {
        /// Bounds the work for a batch that has very many goroutines.
        const MAX_READS_IN_BATCH: usize = 64;
        let kinds @ [_, own] = Kind::both(call, entry);
        if self.read_in_batch.len() >= MAX_READS_IN_BATCH || self.read_in_batch.contains(&own) {
            return;
        }
        self.read_in_batch.push(own);
        if !self.walk_goroutine(call, entry, cursor, code, walker, live) {
            return;
        }
        if self.frame_count > MAX_FRAMES {
            self.callers.clear();
            self.frame_count = 0;
        }
        for kind in kinds {
            let known = self.callers.entry(kind).or_default();
            let address = |frame: &Frame| frame.address;
            if !known.frames.iter().map(address).eq(self.frames.iter().map(address)) {
                self.frame_count += self.frames.len().saturating_sub(known.frames.len());
                *known =
                    Callers { frames: self.frames.clone(), agreeing_reads: 0, has_changed: !known.frames.is_empty() };
            }
            known.agreeing_reads = known.agreeing_reads.saturating_add(1);
        }
    }

    /// Puts the live goroutine's frames in `self.frames`, and returns whether they are those of a call to `entry` that
    /// is under way. What an earlier call has left would favour the callers that come last.
    fn walk_goroutine(
        &mut self,
        call: &CallToC,
        entry: Entry,
        cursor: &Cursor,
        code: &CodeAt<'_>,
        walker: &mut Walker,
        live: &mut LiveStack,
    ) -> bool {
        self.frames.clear();
        live.forget();
        if !matches!(walker.resume(code, cursor, &mut call.over(live), &mut self.frames), End::Root) {
            return false;
        }
        let is_in_call =
            |caller: &Frame, live: &LiveStack| call.is_under_way(caller, &mut |address| live.read_afresh(address));
        let Some(function) = function_called_from(&self.frames, is_in_call, live) else { return false };
        self.calls.leads_to(code, function, entry.start.0)
            && self
                .frames
                .windows(2)
                .all(|pair| matches!(self.calls.judge(code, &pair[0], &pair[1]), Verdict::Fits | Verdict::Unknown))
    }
}

/// The C function that the goroutine is calling, if these are its frames during that call.
///
/// A walk takes long enough for one call to end and the next to begin, and would then see what the last caller has left
/// between them. So the frames are read once more, in a brief read between two looks at the goroutine. Even that read
/// can fall between two calls, where the next caller's frames stand above the last call's function. The function has
/// then changed by the second look.
fn function_called_from(
    frames: &[Frame],
    is_in_call: impl Fn(&Frame, &LiveStack) -> bool,
    live: &mut LiveStack,
) -> Option<u64> {
    let (caller, root) = (frames.first()?, frames.last()?);
    if !is_in_call(caller, live) {
        return None;
    }
    live.read_anew(caller.sp..root.slot.saturating_add(size_of::<u64>() as u64));
    if !is_in_call(caller, live) {
        return None;
    }
    let function = CallToC::function(caller, &mut |address| live.read_afresh(address))?;
    let are_in_place = frames[1..].iter().all(|frame| frame.slot == 0 || live.read(frame.slot) == Some(frame.raw));
    (are_in_place && CallToC::function(caller, live) == Some(function)).then_some(function)
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;
    use crate::base::Tid;
    use crate::machine::Script;

    /// What is found if the goroutine is calling these functions at the two looks.
    fn found_with(functions: [u64; 2]) -> Option<u64> {
        let script = Script::default();
        let functions = RefCell::new(functions.into_iter());
        let is_in_call = |caller: &Frame, _: &LiveStack| {
            let function = functions.borrow_mut().next().unwrap();
            script.set_stack(Tid::NONE, ProcessAddress(caller.sp), &function.to_ne_bytes().repeat(3));
            true
        };
        let caller = Frame { address: 0x400, sp: 0x1000, slot: 0x1010, raw: 0x401 };
        function_called_from(&[caller], is_in_call, &mut LiveStack::new(script.machine().memory))
    }

    #[test]
    fn a_read_counts_only_if_the_same_function_is_called_after_it() {
        assert_eq!(found_with([0x700, 0x700]), Some(0x700));
        assert_eq!(found_with([0x700, 0x800]), None);
    }
}

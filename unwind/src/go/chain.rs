//! Goes on from a Go frame where the copy ends, by the return addresses that the kernel found through frame pointers.
//!
//! Every Go function that has a frame has a frame record. Their sizes are known, so the frames get their places on the
//! stack too, and a walk can be resumed where the chain ends.

use std::iter::Peekable;

use rustc_hash::FxHashMap;

use super::rule::{GoRule, Kind};
use super::step::{GoFrame, WORD, calls};
use crate::arch::{ADDRESS_MASKS, ARM, FP, SP};
use crate::chain::Chain;
use crate::decode::{Call, Flow, NATIVE};
use crate::frame::{Cursor, Frame};
use crate::module::{GoFunction, Module, ModuleId, Site};
use crate::registers::{RegisterSet, Registers};
use crate::space::{AddressSpace, Code, call_site, resolve_return};
use crate::trace;

/// How many functions before a closure its parent is looked for.
const PARENT_REACH: usize = 16;
/// How much of a function is searched for a call.
const MAX_CODE: u64 = 64 << 10;
/// The cache of inferred callers starts afresh at this size.
const MAX_CALLERS: usize = 10_000;

/// How far a chain led.
#[derive(Clone, Copy, Debug)]
#[allow(clippy::large_enum_variant, reason = "a walk does not allocate")]
pub enum GoChainEnd {
    /// To the root.
    Root,
    /// To this frame, whose place on the stack is known.
    At(Cursor),
    /// To a frame from which no walk can go on.
    Lost,
    /// Nowhere, as when C has its own use for the frame pointer.
    Unusable,
}

/// A frame that a chain skips, because its callee has no record.
#[derive(Clone, Copy)]
struct SkippedFrame {
    /// An ELF address: in the call, or else the function's first.
    address: u64,
    size: u64,
}

/// What a skipped frame is inferred from, in ELF addresses.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Neighbours {
    module: ModuleId,
    /// The function that the frame has called.
    callee: u64,
    clue: Clue,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Clue {
    /// Its caller has made a direct call to this address.
    CalledAt(u64),
    /// It has handed its callee the closure that runs at this address.
    Closure(u64),
}

/// The skipped frames that have been inferred.
#[derive(Default)]
pub struct SkippedFrames(FxHashMap<Neighbours, Option<SkippedFrame>>);

/// Appends the callers of the last of `frames`, which is the cursor's. `rule_at` gives the rule of a site in Go code.
pub fn follow(
    space: &impl AddressSpace,
    mut rule_at: impl FnMut(Site) -> Option<GoRule>,
    skipped_frames: &mut SkippedFrames,
    cursor: &Cursor,
    chain: Chain<'_, impl Iterator<Item = u64>>,
    frames: &mut Vec<Frame>,
) -> GoChainEnd {
    let mut addresses = chain.addresses.skip(1).peekable();
    if !skip_walked(&mut addresses, chain.registers, cursor, frames) {
        return GoChainEnd::Unusable;
    }
    let walked = frames.len();
    let mut cursor = *cursor;
    let mut fp = cursor.registers.get(FP);
    while let Some(Code::Module { module, address }) = space.code_at(cursor.address()) {
        let site = Site { module, address, interrupted: cursor.interrupted };
        let Some(rule) = rule_at(site) else { break };
        let mut frame = cursor.registers.get(SP).map(|sp| GoFrame { sp, size: rule.frame_size });
        let mut has_record = rule.frame_size != 0;
        match rule.kind {
            Kind::Root | Kind::LeavesStack => return GoChainEnd::Root,
            Kind::Ordinary => has_record &= !cursor.interrupted || frame.map(GoFrame::record) == fp,
            Kind::Switches(_) => frame = fp.map(|fp| GoFrame::around(fp, rule.frame_size)),
            // The next record is not that of the next frame, or not known to be.
            Kind::Callback | Kind::Injected | Kind::Placeholder | Kind::Vfork => {
                return end_at(&cursor, frames.len() > walked);
            }
        }
        let Some(raw) = addresses.next() else { return end_at(&cursor, frames.len() > walked) };

        if !has_record {
            // The record is the caller's, whose own address is not in the chain.
            let Some(skipped) = skipped_frames.infer(space, site, rule, raw, frames) else {
                return end_at(&cursor, frames.len() > walked);
            };
            let address = cursor.address().wrapping_sub(site.address).wrapping_add(skipped.address);
            frame = fp.map(|fp| GoFrame::around(fp, skipped.size));
            frames.push(Frame { address, sp: frame.map_or(0, |frame| frame.sp), slot: 0, raw: address });
            cursor.depth += 1;
        } else if matches!(rule.kind, Kind::Switches(_)) && !calls(space, raw, site, rule) {
            // The code that it called has not left the frame pointer alone.
            break;
        }
        let Some((pc, _)) = resolve_return(space, raw) else { break };
        let caller_sp = frame.map(GoFrame::caller_sp);
        frames.push(Frame {
            address: pc - 1,
            sp: caller_sp.unwrap_or(0),
            slot: frame.map_or(0, GoFrame::return_slot),
            raw,
        });
        cursor.registers.set_pc(pc);
        fp = None;
        cursor.registers.keep_only(RegisterSet::EMPTY);
        cursor.registers.set(SP, caller_sp);
        cursor.interrupted = false;
        cursor.depth += 1;
    }
    frames.truncate(walked);
    GoChainEnd::Unusable
}

fn end_at(cursor: &Cursor, has_moved: bool) -> GoChainEnd {
    match cursor.registers.get(SP) {
        _ if !has_moved => GoChainEnd::Unusable,
        Some(_) => GoChainEnd::At(*cursor),
        None => GoChainEnd::Lost,
    }
}

/// Passes the return addresses that the walk has found too. Returns whether the chain may go on from the cursor.
fn skip_walked(
    addresses: &mut Peekable<impl Iterator<Item = u64>>,
    sampled: &Registers,
    cursor: &Cursor,
    frames: &[Frame],
) -> bool {
    let Some(first_record) = sampled.get(FP) else { return false };
    let first_slot = first_record.wrapping_add(WORD);
    let Some(first) = frames.iter().position(|frame| frame.slot != 0 && frame.slot == first_slot) else {
        return cursor.registers.get(FP) == Some(first_record);
    };
    // The chain lacks the caller of each function without a record.
    for frame in &frames[first..] {
        let is_interrupted = frame.address == frame.raw && frame.slot != first_slot;
        let has_matched = addresses.next_if(|&address| is_same_return(address, frame.raw)).is_some();
        if ARM && is_interrupted && !has_matched && frame.address == cursor.address() {
            // The kernel's frame for a signal has a record too, with the link register of the interrupted function.
            addresses.next();
        }
    }
    true
}

/// The kernel strips the signatures from the return addresses in its chain.
fn is_same_return(in_chain: u64, raw: u64) -> bool {
    in_chain == raw || ADDRESS_MASKS.iter().any(|mask| in_chain == raw & mask)
}

impl SkippedFrames {
    /// The caller of the function at `site`, given the return address in that caller's record. `frames` end at the site.
    fn infer(
        &mut self,
        space: &impl AddressSpace,
        site: Site,
        rule: GoRule,
        raw: u64,
        frames: &[Frame],
    ) -> Option<SkippedFrame> {
        if let Some((module, Call::Direct(target))) = call_site(space, raw)
            && module.id == site.module.id
            && let Some(frame) = self.infer_from(Clue::CalledAt(target), site, rule)
        {
            return Some(frame);
        }
        let ([.., closure, _], Kind::Switches(_)) = (frames, rule.kind) else { return None };
        let Code::Module { module, address } = space.code_at(closure.address)? else { return None };
        if module.id != site.module.id {
            return None;
        }
        self.infer_from(Clue::Closure(address), site, rule)
    }

    fn infer_from(&mut self, clue: Clue, site: Site, rule: GoRule) -> Option<SkippedFrame> {
        if self.0.len() >= MAX_CALLERS {
            self.0.clear();
        }
        *self.0.entry(Neighbours { module: site.module.id, callee: rule.start, clue }).or_insert_with(|| {
            let caller = match clue {
                Clue::CalledAt(target) => site.module.go_function(target)?,
                Clue::Closure(address) => parent_of_closure(site.module, address)?,
            };
            frame_that_calls(site.module, &caller, rule.start)
        })
    }
}

/// The closure `f.func1` is linked soon after `f`.
fn parent_of_closure(module: &Module, address: u64) -> Option<GoFunction> {
    /// Functions are aligned to at most this, with padding between them.
    const MAX_PADDING: u64 = 64;
    let mut function = module.go_function(address)?;
    let name = function.name.clone();
    let (parent, _) = name.rsplit_once(".func")?;
    for _ in 0..PARENT_REACH {
        let start = function.range.start;
        function = (1..=MAX_PADDING).find_map(|distance| module.go_function(start.checked_sub(distance)?))?;
        if &*function.name == parent {
            return Some(function);
        }
    }
    None
}

/// Gives `None` unless `caller` has a frame, and a direct call to `callee`. If it has several, which one was made is
/// not known, and the frame stands for the function as a whole.
fn frame_that_calls(module: &Module, caller: &GoFunction, callee: u64) -> Option<SkippedFrame> {
    let text = module.text(caller.range.start);
    let end = caller.range.end.min(caller.range.start.saturating_add(MAX_CODE));
    let mut found: Option<SkippedFrame> = None;
    let mut address = caller.range.start;
    while address < end {
        let instruction = trace::decode(text, address)?;
        address = address.checked_add(instruction.length)?;
        if instruction.flow == Flow::Call
            && (NATIVE.call_before)(text.before(address), address) == Some(Call::Direct(callee))
        {
            if let Some(first) = found {
                return Some(SkippedFrame { address: caller.range.start, ..first });
            }
            let size = module.go_function(address - 1)?.frame_size.try_into().ok().filter(|&size| size != 0)?;
            found = Some(SkippedFrame { address: address - 1, size });
        }
    }
    found
}

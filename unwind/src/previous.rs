//! Remembers the outer frames of each thread's previous walk, so that the next walk need only check them.
//!
//! A step through a frame with a fixed layout depends on its address, its stack pointer, perhaps the frame pointer,
//! and one or two words of the stack. Where all of those are the same as last time, so is the rest of the walk.

use crate::arch::{FP, SP};
use crate::frame::{Cursor, Frame};
use crate::layout::{Layout, Place};
use crate::memory::Memory;

/// How many threads are remembered. Two that fall on the same place displace each other, which costs only speed.
const THREADS: usize = 509;
/// Of a deeper stack, only this many of the outermost frames are remembered.
const MAX_SAVED_FRAMES: usize = 512;

/// A frame, and what the step out of it depended on.
#[derive(Clone, Copy)]
pub struct SavedFrame {
    pub frame: Frame,
    fp: Option<u64>,
    /// Where the caller's frame pointer was read, unless this frame left the register alone.
    fp_slot: Option<u64>,
    /// Whether this step, or a later one, depends on `fp`.
    needs_fp: bool,
}

impl SavedFrame {
    /// Gives `None` if the step out of the frame depends on more than is saved here.
    #[inline]
    fn new(frame: Frame, layout: &Layout, cursor: &Cursor) -> Option<Self> {
        let is_repeatable = matches!(layout.base, SP | FP)
            && matches!(layout.return_address, Place::Stack(_))
            && !cursor.interrupted
            && cursor.registers.get(SP).is_some();
        if !is_repeatable {
            return None;
        }
        let fp_slot = match layout.frame_pointer() {
            Place::Register(FP) => None,
            Place::Stack(offset) => Some(layout.cfa(cursor)?.wrapping_add_signed(offset.into())),
            _ => return None,
        };
        Some(Self { frame, fp: cursor.registers.get(FP), fp_slot, needs_fp: layout.base == FP })
    }

    /// Whether the step out of this frame would still lead to `caller`.
    #[inline]
    fn still_leads_to(&self, caller: &Self, memory: &mut impl Memory) -> bool {
        if memory.read(caller.frame.slot) != Some(caller.frame.raw) {
            return false;
        }
        match self.fp_slot {
            Some(slot) if caller.needs_fp => memory.read(slot) == caller.fp,
            _ => true,
        }
    }
}

#[derive(Default)]
struct SavedStack {
    key: u64,
    /// Root first.
    frames: Vec<SavedFrame>,
}

#[derive(Default)]
pub struct PreviousWalks {
    stacks: Vec<SavedStack>,
    /// The stack that the walk in progress is compared with, and will replace.
    current: Option<usize>,
    /// How many of that stack's outermost frames may still match. The walk has passed the others, or seen them change.
    candidates: usize,
    /// The frames that this walk has passed since the last one that could not be saved, leaf first.
    passed: Vec<SavedFrame>,
}

impl PreviousWalks {
    /// Starts a walk of the thread with this key.
    pub fn begin(&mut self, key: u64) {
        self.stacks.resize_with(THREADS, SavedStack::default);
        let index = (key % THREADS as u64) as usize;
        let stack = &mut self.stacks[index];
        if stack.key != key {
            stack.key = key;
            stack.frames.clear();
        }
        self.current = Some(index);
        self.candidates = stack.frames.len();
        self.passed.clear();
    }

    /// Neither compares nor saves anything more until the next [`Self::begin`].
    pub fn end(&mut self) {
        self.current = None;
    }

    /// Notes that the walk is about to step out of a frame by the layout in its unwind entry.
    #[inline]
    pub fn pass_fixed(&mut self, frame: Frame, layout: &Layout, cursor: &Cursor) {
        if self.current.is_none() {
            return;
        }
        match SavedFrame::new(frame, layout, cursor) {
            Some(saved) => self.passed.push(saved),
            None => self.passed.clear(),
        }
    }

    /// Notes that the walk is about to step out of a frame in any other way. No frame up to here can be saved.
    #[inline]
    pub fn pass_other(&mut self) {
        self.passed.clear();
    }

    /// Notes that the walk has reached its root.
    pub fn reach_root(&mut self, frame: Frame) {
        if self.current.is_some() {
            self.passed.push(SavedFrame { frame, fp: None, fp_slot: None, needs_fp: false });
            self.save(0);
        }
    }

    /// The callers of `frame`, root first, if they are what they were last time and there are at most `limit`.
    #[inline]
    pub fn callers(
        &mut self,
        frame: &Frame,
        cursor: &Cursor,
        memory: &mut impl Memory,
        limit: usize,
    ) -> Option<&[SavedFrame]> {
        let current = self.current?;
        let saved = &self.stacks[current].frames;
        while saved[..self.candidates].last()?.frame.sp < frame.sp {
            self.candidates -= 1;
        }
        let caller_count = self.candidates - 1;
        let candidate = &saved[caller_count];
        let has_same_fp = !candidate.needs_fp || candidate.fp == cursor.registers.get(FP);
        if candidate.frame != *frame || !has_same_fp || cursor.interrupted || caller_count > limit {
            return None;
        }
        for caller in (0..caller_count).rev() {
            if !saved[caller + 1].still_leads_to(&saved[caller], memory) {
                self.candidates = caller;
                return None;
            }
        }
        self.save(caller_count + 1);
        Some(&self.stacks[current].frames[..caller_count])
    }

    /// Ends the walk. The saved stack keeps its outermost `kept` frames, and gets this walk's inside them.
    fn save(&mut self, kept: usize) {
        let Some(current) = self.current.take() else { return };
        let frames = &mut self.stacks[current].frames;
        frames.truncate(kept);
        for mut saved in self.passed.drain(..).rev().take(MAX_SAVED_FRAMES - kept) {
            let hands_fp_on = saved.fp_slot.is_none();
            if hands_fp_on && frames.last().is_some_and(|caller| caller.needs_fp) {
                saved.needs_fp = true;
            }
            frames.push(saved);
        }
    }
}

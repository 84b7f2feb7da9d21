//! Remembers the outer frames of each thread's last walk, so that the next need only check them.
//!
//! A step through an ordinary frame depends on its address, its stack pointer, perhaps the frame pointer, and one
//! or two words of the stack. Where all of those are the same as last time, so is the rest of the walk.

use crate::arch::{FP, SP};
use crate::layout::{Layout, Place};
use crate::{Cursor, Frame, Memory};

/// Threads share a trail when there are more of them, which costs only speed.
const TRAILS: usize = 509;
const MAX_MARKS: usize = 512;

/// A frame, and what the step out of it depended on.
#[derive(Clone, Copy)]
pub struct Mark {
    pub frame: Frame,
    fp: Option<u64>,
    /// Where the caller's frame pointer was read, unless this frame left the register alone.
    fp_slot: Option<u64>,
    /// Whether this step, or a later one, depends on `fp`.
    needs_fp: bool,
}

#[derive(Default)]
pub struct Trails {
    /// Each with its key, and its root first.
    trails: Vec<(u64, Vec<Mark>)>,
    current: Option<usize>,
    /// The marks of the current trail from here on are behind the walk, or known not to hold.
    candidates: usize,
    /// The ordinary frames that this walk has passed since its last odd one, leaf first.
    fresh: Vec<Mark>,
}

impl Trails {
    pub fn begin(&mut self, key: u64) {
        self.trails.resize_with(TRAILS, Default::default);
        let at = (key % TRAILS as u64) as usize;
        let (owner, marks) = &mut self.trails[at];
        if std::mem::replace(owner, key) != key {
            marks.clear();
        }
        (self.current, self.candidates) = (Some(at), marks.len());
        self.fresh.clear();
    }

    pub fn end(&mut self) {
        self.current = None;
    }

    /// The walk is about to step out of `frame`: by `layout` if it is an ordinary one.
    #[inline]
    pub fn pass(&mut self, frame: Option<Frame>, layout: Option<&Layout>, cursor: &Cursor) {
        if self.current.is_none() {
            return;
        }
        let mark = |(frame, layout): (Frame, &Layout)| {
            let fp_slot = match layout.saved[0] {
                Place::Register(FP) => None,
                Place::Stack(offset) => Some(layout.frame_address(cursor)?.wrapping_add_signed(offset.into())),
                _ => return None,
            };
            let is_ordinary = matches!((layout.base, layout.return_address), (SP | FP, Place::Stack(_)))
                && !cursor.interrupted
                && cursor.registers.get(SP).is_some();
            is_ordinary.then(|| Mark { frame, fp: cursor.registers.get(FP), fp_slot, needs_fp: layout.base == FP })
        };
        match frame.zip(layout).and_then(mark) {
            Some(mark) => self.fresh.push(mark),
            None => self.fresh.clear(),
        }
    }

    /// The walk has reached its root, which is `frame`.
    pub fn reach_root(&mut self, frame: Option<Frame>) {
        self.fresh.extend(frame.filter(|_| self.current.is_some()).map(|frame| Mark {
            frame,
            fp: None,
            fp_slot: None,
            needs_fp: false,
        }));
        self.keep(0);
    }

    /// The callers of `frame`, root first, if they are what they were last time and no more than `most`.
    #[inline]
    pub fn callers(
        &mut self,
        frame: &Frame,
        cursor: &Cursor,
        memory: &mut impl Memory,
        most: usize,
    ) -> Option<&[Mark]> {
        let current = self.current?;
        let marks = &self.trails[current].1;
        while marks[..self.candidates].last()?.frame.sp < frame.sp {
            self.candidates -= 1;
        }
        let at = self.candidates - 1;
        let same_fp = !marks[at].needs_fp || marks[at].fp == cursor.registers.get(FP);
        if marks[at].frame != *frame || !same_fp || cursor.interrupted || at > most {
            return None;
        }
        let mut holds = |caller: &Mark, callee: &Mark| {
            memory.read(caller.frame.slot) == Some(caller.frame.raw)
                && callee.fp_slot.filter(|_| caller.needs_fp).is_none_or(|slot| memory.read(slot) == caller.fp)
        };
        if let Some(changed) = (0..at).rev().find(|&caller| !holds(&marks[caller], &marks[caller + 1])) {
            self.candidates = changed;
            return None;
        }
        self.keep(at + 1);
        Some(&self.trails[current].1[..at])
    }

    /// Makes the trail its outermost `kept` marks and then this walk's.
    fn keep(&mut self, kept: usize) {
        let Some(current) = self.current.take() else { return };
        let marks = &mut self.trails[current].1;
        marks.truncate(kept);
        for mut mark in self.fresh.drain(..).rev().take(MAX_MARKS - kept) {
            mark.needs_fp |= mark.fp_slot.is_none() && marks.last().is_some_and(|caller| caller.needs_fp);
            marks.push(mark);
        }
    }
}

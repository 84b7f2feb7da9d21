//! Follows the paths through code that has no unwind entry, to learn the layout of its frame.

use std::collections::VecDeque;
use std::ops::{ControlFlow, Range};

use rustc_hash::FxHashSet;

use crate::arch::{ARM, SP};
use crate::decode::{Effect, Flow, Instruction, NATIVE};
use crate::layout::Layout;
use crate::module::Site;
use crate::section::Text;
use crate::state::{RecordDistance, State};

/// Enough to cross an unrolled hash kernel.
const MAX_INSTRUCTIONS: usize = 16384;
const MAX_WAITING_PATHS: usize = 512;
/// How far back the start of a function that never returns is looked for, and how many starts are tried.
const START_REACH: u64 = 1024;
const MAX_STARTS: usize = 8;
/// The most bytes of padding between two functions.
const MAX_PADDING: u64 = 32;
/// The most bytes of code at a program's entry point.
const MAX_STARTUP_LENGTH: u64 = 256;
const INSTRUCTION_ALIGNMENT: usize = if ARM { 4 } else { 1 };

/// What a search meets on a path.
enum Event {
    /// The instruction at this address is about to run.
    At(u64),
    Call,
    /// The function returns to the address in this register.
    Leave(u8),
    /// A jump to this address, which is outside the text that is searched.
    JumpOut(u64),
}

/// Whether a search goes on, or ends with or without a result.
type Progress<T> = ControlFlow<Option<T>>;

fn stop_if_some<T>(result: Option<T>) -> Progress<T> {
    if result.is_some() { ControlFlow::Break(result) } else { ControlFlow::Continue(()) }
}

/// Searches through code. It keeps its buffers from one search to the next.
#[derive(Default)]
pub struct Tracer {
    /// The paths that are still to be followed, each with the address where it goes on.
    waiting: VecDeque<(u64, State)>,
    seen: FxHashSet<u64>,
}

impl Tracer {
    /// Follows the code from a site until it returns.
    pub fn layout_by_exit(&mut self, site: Site, function: Option<&Range<u64>>) -> Option<Layout> {
        self.search(site.text(), site.pc(), function, |event, state| stop_if_some(exit_layout(site, event, state)))
    }

    /// The same, but gives up rather than pass a call. What it finds is certain.
    pub fn layout_by_exit_without_calls(&mut self, site: Site, function: Option<&Range<u64>>) -> Option<Layout> {
        self.search(site.text(), site.pc(), function, |event, state| {
            if state.has_called {
                return ControlFlow::Break(None);
            }
            stop_if_some(exit_layout(site, event, state))
        })
    }

    /// Whether the way out from a site shows that the frame pointer holds something other than its frame record.
    pub fn has_no_frame_record(&mut self, site: Site, function: Option<&Range<u64>>) -> bool {
        let restores_fp = self.search(site.text(), site.pc(), function, |event, state| match event {
            Event::Leave(_) => ControlFlow::Break(Some(state.has_restored_frame_pointer())),
            _ => ControlFlow::Continue(()),
        });
        restores_fp == Some(false)
    }

    /// For JIT code, which keeps frame pointers: the layout if `address` is in a prologue, an epilogue or a leaf.
    pub fn layout_outside_body(&mut self, text: Text, address: u64) -> Option<Layout> {
        self.search(text, address, None, |event, state| match event {
            _ if state.has_called => ControlFlow::Break(None),
            Event::At(_) => stop_if_some(state.layout_by_prologue()),
            Event::Leave(register) => stop_if_some(state.layout_by_exit(register)),
            Event::JumpOut(_) if state.has_restored_frame_pointer() => stop_if_some(state.layout_by_tail_call()),
            _ => ControlFlow::Continue(()),
        })
    }

    /// Follows the code from the start of its function up to `address`.
    pub fn state_at(&mut self, text: Text, function: &Range<u64>, address: u64) -> Option<State> {
        self.search(text, function.start, Some(function), stop_at(address))
    }

    /// For a function that has no symbol and never returns, as musl's at the base of each stack: the layouts at
    /// `address` from the two nearest places that look like its start.
    pub fn layouts_from_likely_starts(&mut self, text: Text, address: u64) -> [Option<Layout>; 2] {
        let places = (address.saturating_sub(START_REACH)..=address).rev().step_by(INSTRUCTION_ALIGNMENT);
        let starts = places.filter(|&place| grows_stack(text, place) && follows_end_of_function(text, place));
        let mut layouts = starts.take(MAX_STARTS).filter_map(|start| {
            let state = self.search(text, start, None, stop_at(address))?;
            state.layout_from_entry()
        });
        [layouts.next(), layouts.next()]
    }

    /// Where the frame record is at the first call that a function makes with one in place.
    pub fn record_distance_in_body(&mut self, text: Text, function: &Range<u64>) -> Option<RecordDistance> {
        self.search(text, function.start, Some(function), |event, state| match event {
            Event::Call => stop_if_some(state.record_distance()),
            _ => ControlFlow::Continue(()),
        })
    }

    /// Visits each instruction once, on the paths with the fewest calls first.
    fn search<T>(
        &mut self,
        text: Text,
        start: u64,
        function: Option<&Range<u64>>,
        mut visit: impl FnMut(Event, &State) -> Progress<T>,
    ) -> Option<T> {
        self.seen.clear();
        self.waiting.clear();
        self.waiting.push_back((start, State::new()));
        while let Some((address, state)) = self.waiting.pop_front() {
            if let ControlFlow::Break(result) = self.follow_path(text, address, state, function, &mut visit) {
                return result;
            }
        }
        None
    }

    /// Follows one path up to its next call or its end, and queues the paths that branch off it.
    fn follow_path<T>(
        &mut self,
        text: Text,
        mut address: u64,
        mut state: State,
        function: Option<&Range<u64>>,
        visit: &mut impl FnMut(Event, &State) -> Progress<T>,
    ) -> Progress<T> {
        while self.seen.len() < MAX_INSTRUCTIONS && self.seen.insert(address) {
            visit(Event::At(address), &state)?;
            let Some(instruction) = decode(text, address) else { break };
            for effect in instruction.effects() {
                state.apply(effect);
            }
            let next = address.wrapping_add(instruction.length);
            let has_room = self.waiting.len() < MAX_WAITING_PATHS;
            address = match instruction.flow {
                Flow::Next | Flow::Padding => next,
                Flow::Jump(target) if !text.contains(target) => return visit(Event::JumpOut(target), &state),
                Flow::Jump(target) => target,
                Flow::Branch(target) => {
                    if has_room && !self.seen.contains(&target) {
                        self.waiting.push_front((target, state));
                    }
                    next
                }
                Flow::Call => {
                    state.call();
                    visit(Event::Call, &state)?;
                    if has_room && continues_function(text, next, function) {
                        self.waiting.push_back((next, state));
                    } else {
                        // The path ends here, but its return address may be the place that is searched for.
                        visit(Event::At(next), &state)?;
                    }
                    break;
                }
                Flow::Leave(register) => return visit(Event::Leave(register), &state),
                Flow::Stop => break,
            };
            let runs_off_the_end = address == next && function.is_some_and(|function| next == function.end);
            if runs_off_the_end {
                break;
            }
        }
        ControlFlow::Continue(())
    }
}

/// A visitor that ends the search at an address, with the state there.
fn stop_at(address: u64) -> impl FnMut(Event, &State) -> Progress<State> {
    move |event, state| match event {
        Event::At(reached) if reached == address => ControlFlow::Break(Some(*state)),
        _ => ControlFlow::Continue(()),
    }
}

/// The layout at `site`, if the event leaves its function.
fn exit_layout(site: Site, event: Event, state: &State) -> Option<Layout> {
    match event {
        Event::Leave(register) => state.layout_by_exit(register),
        // Some linkers give the PLT a segment of its own.
        Event::JumpOut(target) if site.module.text(target).contains(target) => state.layout_by_tail_call(),
        _ => None,
    }
}

pub fn decode(text: Text, address: u64) -> Option<Instruction> {
    (NATIVE.decode)(text.after(address), address)
}

fn grows_stack(text: Text, address: u64) -> bool {
    let Some(instruction) = decode(text, address) else { return false };
    instruction.effects().any(|effect| matches!(effect, Effect::Add { to: SP, from: SP, offset: ..0 }))
}

/// Whether the code before `address` can be read as the last instruction of a function, and any padding.
fn follows_end_of_function(text: Text, address: u64) -> bool {
    for last in (address.saturating_sub(MAX_PADDING)..address).step_by(INSTRUCTION_ALIGNMENT) {
        let Some(instruction) = decode(text, last) else { continue };
        let end = last.saturating_add(instruction.length);
        let ends_function = match instruction.flow {
            Flow::Leave(_) | Flow::Jump(_) | Flow::Stop => true,
            // Only padding after a call shows that it does not return.
            Flow::Call => end < address,
            Flow::Next | Flow::Padding | Flow::Branch(_) => false,
        };
        if ends_function && is_all_padding(text, end..address) {
            return true;
        }
    }
    false
}

fn is_all_padding(text: Text, range: Range<u64>) -> bool {
    let mut address = range.start;
    while address < range.end
        && let Some(Instruction { flow: Flow::Padding, length, .. }) = decode(text, address)
    {
        address = address.saturating_add(length);
    }
    address == range.end
}

/// Whether the code at a return address belongs to the same function as the call. After a call that never returns,
/// the next function begins.
pub fn continues_function(text: Text, address: u64, function: Option<&Range<u64>>) -> bool {
    match function {
        Some(function) => address != function.end,
        None => decode(text, address).is_some_and(|next| next.flow != Flow::Padding),
    }
}

/// Whether `address` is in the start-up code at `entry_point`: a straight run with a call in it, and no return.
pub fn is_in_startup(text: Text, entry_point: u64, address: u64) -> bool {
    if address.wrapping_sub(entry_point) >= MAX_STARTUP_LENGTH {
        return false;
    }
    let mut next = entry_point;
    let mut has_called = false;
    while next.wrapping_sub(entry_point) < MAX_STARTUP_LENGTH {
        let Some(instruction) = decode(text, next) else { break };
        next = next.wrapping_add(instruction.length);
        match instruction.flow {
            Flow::Call => has_called = true,
            Flow::Next | Flow::Padding | Flow::Branch(_) => {}
            Flow::Jump(_) | Flow::Leave(_) | Flow::Stop => return has_called && address < next,
        }
    }
    false
}

//! Follows the paths through code that has no unwind entry, to learn the layout of its frame.

use std::collections::VecDeque;
use std::ops::{ControlFlow, Range};

use rustc_hash::FxHashSet;

use crate::arch::{ARM, SP};
use crate::decode::{Effect, Flow, NATIVE};
use crate::layout::Layout;
use crate::module::Text;
use crate::rule::Site;
use crate::state::State;

/// Enough to cross an unrolled hash kernel.
const MAX_INSTRUCTIONS: usize = 16384;
const MAX_WAITING_PATHS: usize = 512;
/// How far back the start of a function that never returns is looked for, and the most padding before it.
const START_REACH: u64 = 1024;
const MAX_PADDING: u64 = 32;
const INSTRUCTION_ALIGNMENT: usize = if ARM { 4 } else { 1 };

/// What a search is shown on its way.
enum Event {
    /// About to run the instruction at this address.
    At(u64),
    Call,
    Leave(u8),
    /// A jump out of the code at hand.
    Away(u64),
}

/// Holds the buffers of a search.
#[derive(Default)]
pub struct Tracer {
    waiting: VecDeque<(u64, State)>,
    seen: FxHashSet<u64>,
}

impl Tracer {
    /// Follows the code from a site until it returns. With `sure_only`, gives up rather than pass a call.
    pub fn exit(&mut self, site: Site, function: Option<&Range<u64>>, sure_only: bool) -> Option<Layout> {
        self.search(site.module.text(site.address), site.pc(), function, |event, state| match event {
            _ if sure_only && state.called => ControlFlow::Break(None),
            Event::Leave(register) => found(state.layout_by_exit(register)),
            // Some linkers give the PLT a segment of its own.
            Event::Away(target) if !site.module.text(target).bytes.is_empty() => found(state.layout_by_tail_call()),
            _ => ControlFlow::Continue(()),
        })
    }

    /// Whether the way out from a site shows that the frame pointer holds something other than a frame record.
    pub fn hides_frame(&mut self, site: Site, function: Option<&Range<u64>>) -> bool {
        let verdict = self.search(site.module.text(site.address), site.pc(), function, |event, state| {
            found(matches!(event, Event::Leave(_)).then(|| !state.popped_frame()))
        });
        verdict == Some(true)
    }

    /// For JIT code, which keeps frame pointers: the layout if `address` is in a prologue, an epilogue or a leaf.
    pub fn edge(&mut self, text: Text, address: u64) -> Option<Layout> {
        self.search(text, address, None, |event, state| match event {
            _ if state.called => ControlFlow::Break(None),
            Event::At(_) => found(state.layout_by_prologue()),
            Event::Leave(register) => found(state.layout_by_exit(register)),
            Event::Away(_) if state.popped_frame() => found(state.layout_by_tail_call()),
            _ => ControlFlow::Continue(()),
        })
    }

    /// Follows the code from the start of its function up to `address`.
    pub fn reach(&mut self, text: Text, function: &Range<u64>, address: u64) -> Option<State> {
        self.search(text, function.start, Some(function), |event, state| {
            found(matches!(event, Event::At(at) if at == address).then(|| *state))
        })
    }

    /// For a function that has no symbol and never returns, as musl's at the base of each stack: the layouts at
    /// `address` from the two nearest places that look like its start.
    pub fn layouts_from_likely_starts(&mut self, text: Text, address: u64) -> [Option<Layout>; 2] {
        let starts = (address.saturating_sub(START_REACH)..=address).rev().step_by(INSTRUCTION_ALIGNMENT);
        let mut layouts =
            starts.filter(|&start| opens_frame(text, start) && follows_end(text, start)).take(8).filter_map(|start| {
                self.search(text, start, None, |event, state| {
                    found(matches!(event, Event::At(at) if at == address).then(|| state.layout_from_entry()))
                })?
            });
        [layouts.next(), layouts.next()]
    }

    /// The state at the function's first call that is made with a frame record in place.
    pub fn body(&mut self, text: Text, function: &Range<u64>) -> Option<State> {
        self.search(text, function.start, Some(function), |event, state| {
            found((matches!(event, Event::Call) && state.record_distance().is_some()).then_some(*state))
        })
    }

    /// Visits each instruction once, on the paths with the fewest calls first.
    fn search<T>(
        &mut self,
        text: Text,
        start: u64,
        function: Option<&Range<u64>>,
        mut visit: impl FnMut(Event, &State) -> ControlFlow<Option<T>>,
    ) -> Option<T> {
        self.seen.clear();
        self.waiting.clear();
        self.waiting.push_back((start, State::new()));
        while let Some((address, state)) = self.waiting.pop_front() {
            if let ControlFlow::Break(result) = self.follow(text, address, state, function, &mut visit) {
                return result;
            }
        }
        None
    }

    fn follow<T>(
        &mut self,
        text: Text,
        mut address: u64,
        mut state: State,
        function: Option<&Range<u64>>,
        visit: &mut impl FnMut(Event, &State) -> ControlFlow<Option<T>>,
    ) -> ControlFlow<Option<T>> {
        while self.seen.len() < MAX_INSTRUCTIONS && self.seen.insert(address) {
            visit(Event::At(address), &state)?;
            let Some(instruction) = (NATIVE.decode)(text.from(address), address) else { break };
            instruction.effects().for_each(|effect| state.apply(effect));
            let next = address.wrapping_add(instruction.length);
            let has_room = self.waiting.len() < MAX_WAITING_PATHS;
            address = match instruction.flow {
                Flow::Next | Flow::Padding => next,
                Flow::Jump(target) if text.from(target).is_empty() => return visit(Event::Away(target), &state),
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
                    if has_room && goes_on(text, next, function) {
                        self.waiting.push_back((next, state));
                    } else {
                        visit(Event::At(next), &state)?;
                    }
                    break;
                }
                Flow::Leave(register) => return visit(Event::Leave(register), &state),
                Flow::Stop => break,
            };
            if function.is_some_and(|function| address == function.end) && address == next {
                break;
            }
        }
        ControlFlow::Continue(())
    }
}

fn found<T>(result: Option<T>) -> ControlFlow<Option<T>> {
    if result.is_some() { ControlFlow::Break(result) } else { ControlFlow::Continue(()) }
}

fn opens_frame(text: Text, address: u64) -> bool {
    let grows = |effect| matches!(effect, Effect::Add { to: SP, from: SP, offset: ..0 });
    (NATIVE.decode)(text.from(address), address).is_some_and(|first| first.effects().any(grows))
}

/// Whether the code before `address` can be read as the end of a function, and any padding.
fn follows_end(text: Text, address: u64) -> bool {
    let decode =
        |at: u64| (NATIVE.decode)(text.from(at), at).map(|found| (found.flow, at.saturating_add(found.length)));
    (address.saturating_sub(MAX_PADDING)..address).step_by(INSTRUCTION_ALIGNMENT).any(|last| {
        let Some((flow, mut at)) = decode(last) else { return false };
        let is_end = matches!(flow, Flow::Leave(_) | Flow::Jump(_) | Flow::Stop) || flow == Flow::Call && at < address;
        while is_end
            && at < address
            && let Some((Flow::Padding, next)) = decode(at)
        {
            at = next;
        }
        is_end && at == address
    })
}

/// Whether the code at a return address belongs to the same function: after a call that never returns, the next
/// function begins.
pub fn goes_on(text: Text, address: u64, function: Option<&Range<u64>>) -> bool {
    match function {
        Some(function) => address != function.end,
        None => (NATIVE.decode)(text.from(address), address).is_some_and(|next| next.flow != Flow::Padding),
    }
}

/// Whether `address` is in the start-up code at `entry`: a straight run with a call in it, and no return.
pub fn is_in_startup(text: Text, entry: u64, address: u64) -> bool {
    let (mut at, mut calls) = (entry, false);
    while at.wrapping_sub(entry) < 256 && address.wrapping_sub(entry) < 256 {
        let Some(instruction) = (NATIVE.decode)(text.from(at), at) else { break };
        at = at.wrapping_add(instruction.length);
        match instruction.flow {
            Flow::Call => calls = true,
            Flow::Next | Flow::Padding | Flow::Branch(_) => {}
            Flow::Jump(_) | Flow::Leave(_) | Flow::Stop => return calls && address < at,
        }
    }
    false
}

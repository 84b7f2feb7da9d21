//! Gathers the frames of one sample, innermost first, and makes a trace of them.

use super::frame_line::{FrameLine, SourceLine, UNKNOWN};
use super::names::{KERNEL, Names, is_real_name};
use crate::base::ModuleAddress;
use crate::format::native::{MAX_DEPTH, MAX_NESTING};
use crate::profile::tables::{Frame, Location, ModuleId, ModuleKind, SpanId, StackId, ThreadId};
use crate::profile::{
    BORROWED, Cut, ProfileBuilder, STATES, StackSource, State, TRUNCATED, Trace, UNCERTAIN, WaitFacts,
};

/// On x86-64 and arm64 alike, the kernel has the addresses from here on.
const FIRST_KERNEL_ADDRESS: u64 = 0xff00 << 48;
/// A JVM's perf map may name inlined methods as `outer->inner`.
const JIT_INLINING: &str = "->";

/// A frame whose names have been interned.
#[derive(Clone, Copy)]
struct Call {
    frame: Frame,
    module: ModuleId,
    kind: ModuleKind,
    address: u64,
    offset: Option<u64>,
    is_named: bool,
    is_inlined: bool,
}

#[derive(Default)]
pub(super) struct Stack {
    calls: Vec<Call>,
    /// What the markers in nperf's own text say.
    state: Option<State>,
    wait: WaitFacts,
    spans: Vec<String>,
    is_cut: bool,
}

impl Stack {
    pub fn add_frame(&mut self, line: &FrameLine<'_>, names: &mut Names, builder: &mut ProfileBuilder) {
        if line.address == 0 && self.take_marker(line) {
            return;
        }
        let path = line.module.unwrap_or(UNKNOWN);
        let (module, kind) = names.module(if line.address >= FIRST_KERNEL_ADDRESS { KERNEL } else { path }, builder);
        let mut outer = Some(line.symbol);
        while let Some(mut symbol) = outer.take() {
            if self.calls.len() == MAX_DEPTH {
                self.is_cut = true;
                return;
            }
            if kind == ModuleKind::Jit
                && let Some((caller, inlined)) = symbol.rsplit_once(JIT_INLINING)
                && !caller.is_empty()
                && !inlined.is_empty()
            {
                outer = Some(caller);
                symbol = inlined;
            }
            let function = names.function(symbol, path, builder);
            self.calls.push(Call {
                frame: Frame::named(function),
                module,
                kind,
                address: line.address,
                offset: line.offset,
                is_named: is_real_name(symbol, path),
                is_inlined: line.is_inlined || outer.is_some(),
            });
        }
    }

    /// Applies to the frame that was added last.
    pub fn add_source(&mut self, source: &SourceLine<'_>, builder: &mut ProfileBuilder) {
        let Some(call) = self.calls.last_mut() else { return };
        call.is_inlined |= source.is_inlined;
        if let Some((file, line)) = source.place {
            call.frame.file = builder.file(file);
            call.frame.line = line;
        }
    }

    /// Says whether the line is one of the markers that nperf prints as frames.
    fn take_marker(&mut self, line: &FrameLine<'_>) -> bool {
        let is_innermost = self.calls.is_empty();
        let symbol = line.symbol;
        if is_innermost && let Some(state) = STATES.into_iter().find(|state| state.marker() == Some(symbol)) {
            self.state = Some(state);
        } else if is_innermost && symbol == BORROWED {
            self.wait.source = StackSource::Borrowed;
        } else if is_innermost && symbol == UNCERTAIN {
            self.wait.is_uncertain = true;
        } else if symbol == TRUNCATED {
            self.is_cut = true;
        } else if let Some(span) = symbol.strip_prefix("[span:").and_then(|rest| rest.strip_suffix(']')) {
            if self.spans.len() < MAX_NESTING {
                self.spans.push(span.into());
            }
        } else {
            // nperf prints this for an empty stack. perf gives an unknown function no offset.
            return is_innermost && symbol == UNKNOWN && line.offset.is_some();
        }
        true
    }

    /// `state` holds unless a marker says otherwise.
    pub fn finish(self, thread: ThreadId, state: State, builder: &mut ProfileBuilder) -> Trace {
        let mut locations = Vec::new();
        let mut calls = &self.calls[..];
        while !calls.is_empty() {
            let (at_one_address, rest) = calls.split_at(count_at_first_address(calls));
            locations.push(builder.location(location_of(at_one_address)));
            calls = rest;
        }
        let mut stack = StackId::EMPTY;
        for &location in locations.iter().rev() {
            stack = builder.stack(stack, location);
        }
        let mut span = SpanId::NONE;
        for name in self.spans.iter().rev() {
            span = builder.span(span, name);
        }
        let cut = self.is_cut.then_some(Cut::Unstated);
        Trace { span, cut, wait: self.wait, ..Trace::new(thread, stack, self.state.unwrap_or(state)) }
    }
}

/// How many of the calls make up the innermost location: the inlined ones, and the function that holds them.
///
/// perf also marks a function as inlined if its debug info has another name than its symbol. Then no frame at the same
/// address follows it.
fn count_at_first_address(calls: &[Call]) -> usize {
    let first = &calls[0];
    let mut count = 1;
    while count < MAX_NESTING
        && let Some(next) = calls.get(count)
        && next.address == first.address
    {
        // nperf marks no frame as inlined. A recursive call has the same address too, but also the same name.
        let is_same_place = next.module == first.module && first.offset.is_some() && next.offset == first.offset;
        let is_unmarked_inline = is_same_place
            && first.address != 0
            && first.kind != ModuleKind::Kernel
            && next.frame.function != first.frame.function;
        if !calls[count - 1].is_inlined && !is_unmarked_inline {
            break;
        }
        count += 1;
    }
    count
}

/// `calls` are at one address, innermost first, and there is at least one.
fn location_of(calls: &[Call]) -> Location {
    let physical = calls[calls.len() - 1];
    // No profile may hold an address of the running kernel, so such a frame keeps only its offset in its function.
    let address =
        if physical.address >= FIRST_KERNEL_ADDRESS { physical.offset.unwrap_or(0) } else { physical.address };
    let start = physical.offset.and_then(|offset| address.checked_sub(offset)).unwrap_or(address);
    Location {
        module: physical.module,
        address: ModuleAddress(address),
        start: ModuleAddress(start),
        frames: calls.iter().rev().map(|call| call.frame).collect(),
        named: physical.is_named,
    }
}

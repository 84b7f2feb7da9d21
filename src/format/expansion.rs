//! Bounds what a profile may grow to when its stacks are spelled out. Shared callers and inlined frames let a small
//! file stand for billions of frames.

use std::io;

use rustc_hash::FxHashSet;

use crate::Profile;
use crate::base::text::count;
use crate::profile::tables::{LocationId, SpanId, StackId, Table, Tables};

/// The most frames in a stack after inlining: 64 for each location that the recorder keeps.
const MAX_FRAMES_IN_A_STACK: u64 = 1 << 20;
/// Any profile may have a tree of this many frames. A larger file may have more.
const FRAMES_IN_A_TREE: u64 = 2 << 20;
const TREE_FRAMES_FOR_A_BYTE: u64 = 256;
const TREE_FRAMES_FOR_A_ROW: u64 = 64;
/// Any profile may have this many bytes of names in all its stacks, and one with many stacks more.
const BYTES_OF_STACKS: u64 = 4 << 30;
const BYTES_FOR_A_STACK: u64 = 64 << 10;

fn refuse_above(what: &str, amount: u64, limit: u64, cure: &str) -> io::Result<()> {
    if amount <= limit {
        return Ok(());
    }
    Err(io::Error::new(io::ErrorKind::FileTooLarge, format!("{what} than the limit of {}{cure}", count(limit))))
}

/// For each stack, the sum over its locations.
fn along_stacks(tables: &Tables, of: impl Fn(LocationId) -> u64) -> Table<StackId, u64> {
    let mut sums = tables.stacks.map(|_| 0u64);
    for (id, node) in tables.stacks.iter().skip(1) {
        sums[id] = sums[node.caller].saturating_add(of(node.location));
    }
    sums
}

fn frames_at(tables: &Tables, location: LocationId) -> u64 {
    tables.locations[location].frames.len() as u64
}

fn frames_in_tree(tables: &Tables) -> u64 {
    tables.stacks.iter().skip(1).map(|(_, node)| frames_at(tables, node.location)).sum()
}

/// Checks tables that were read from a file of that many bytes.
pub(super) fn check_tables(tables: &Tables, bytes: u64) -> io::Result<()> {
    let depths = along_stacks(tables, |location| frames_at(tables, location));
    let deepest = depths.rows().iter().copied().max().unwrap_or(0);
    refuse_above("a stack has more frames, with the inlined ones,", deepest, MAX_FRAMES_IN_A_STACK, "")?;
    let limit = FRAMES_IN_A_TREE + TREE_FRAMES_FOR_A_BYTE * bytes;
    refuse_above("for its size, it has more frames", frames_in_tree(tables), limit, "")
}

/// Checks a profile that is to be written with each stack spelled out, and with a tree for each thread.
pub(crate) fn check_spelled_out(profile: &Profile) -> io::Result<()> {
    const CURE: &str = "; write .html or .data, or filter it down to some threads or functions";
    let tables = &profile.tables;
    let text = tables.locations.map(|location| {
        location.frames.iter().map(|frame| tables.functions[frame.function].len() as u64 + 16).sum::<u64>()
    });
    let texts = along_stacks(tables, |location| text[location]);
    let depths = along_stacks(tables, |location| frames_at(tables, location));
    let mut span_depths = tables.spans.map(|_| 0u64);
    let mut span_texts = span_depths.clone();
    for (id, span) in tables.spans.iter().filter(|(id, _)| *id != SpanId::NONE) {
        span_depths[id] = span_depths[span.parent] + 1;
        span_texts[id] = span_texts[span.parent] + span.name.len() as u64 + 16;
    }
    let (mut bytes, mut frames) = (0u64, 0u64);
    for (_, trace, _) in profile.traces() {
        let thread = tables.threads[trace.thread].name.len() as u64;
        bytes = bytes.saturating_add(texts[trace.stack]).saturating_add(span_texts[trace.span] + thread);
        frames = frames.saturating_add(depths[trace.stack] + span_depths[trace.span]);
    }
    let traces = tables.traces.len() as u64;
    refuse_above("its stacks come to more bytes", bytes, BYTES_OF_STACKS + BYTES_FOR_A_STACK * traces, CURE)?;

    let limit = 2 * FRAMES_IN_A_TREE + TREE_FRAMES_FOR_A_ROW * (tables.stacks.len() as u64 + traces);
    if frames <= limit {
        return Ok(());
    }
    let mut seen = FxHashSet::default();
    let mut in_trees = 0;
    for (_, trace, _) in profile.traces() {
        let base = (trace.thread, trace.span, trace.cut.is_some());
        if seen.insert((base, StackId::EMPTY)) {
            in_trees += span_depths[trace.span];
        }
        let mut stack = trace.stack;
        while seen.insert((base, stack)) {
            in_trees += frames_at(tables, tables.stacks[stack].location);
            stack = tables.stacks[stack].caller;
        }
        refuse_above("its threads' trees have more frames", in_trees, limit, CURE)?;
    }
    Ok(())
}

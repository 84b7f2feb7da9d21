//! Bounds what a profile may grow to when its stacks are spelled out. Shared callers and inlined frames let a small
//! file stand for billions of frames.

use std::io;

use rustc_hash::FxHashSet;

use crate::base::text::count;
use crate::profile::Profile;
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
/// About what the formats write for a frame beside its name.
const BYTES_AROUND_A_NAME: u64 = 16;

const SPELLED_OUT_CURE: &str = "; write .html or .data, or filter it down to some threads or functions";

/// `what` is completed by "than the limit of N".
fn too_large(what: &str, limit: u64, cure: &str) -> io::Error {
    io::Error::new(io::ErrorKind::FileTooLarge, format!("{what} than the limit of {}{cure}", count(limit)))
}

/// For each stack, the sum of `amount` over its locations.
fn sums_along_stacks(tables: &Tables, amount: impl Fn(LocationId) -> u64) -> Table<StackId, u64> {
    let mut sums = tables.stacks.map(|_| 0u64);
    for (id, node) in tables.stacks.iter().skip(1) {
        sums[id] = sums[node.caller].saturating_add(amount(node.location));
    }
    sums
}

/// For each span, the sum of `amount` over its name and those of the spans around it.
fn sums_along_spans(tables: &Tables, amount: impl Fn(&str) -> u64) -> Table<SpanId, u64> {
    let mut sums = tables.spans.map(|_| 0u64);
    for (id, span) in tables.spans.iter().skip(1) {
        sums[id] = sums[span.parent] + amount(&span.name);
    }
    sums
}

fn frames_at(tables: &Tables, location: LocationId) -> u64 {
    tables.locations[location].frames.len() as u64
}

fn bytes_of_frame(name: &str) -> u64 {
    name.len() as u64 + BYTES_AROUND_A_NAME
}

/// Checks tables that were read from a file of that many bytes.
pub(super) fn check_tables(tables: &Tables, bytes: u64) -> io::Result<()> {
    let depths = sums_along_stacks(tables, |location| frames_at(tables, location));
    if depths.rows().iter().any(|&depth| depth > MAX_FRAMES_IN_A_STACK) {
        return Err(too_large("a stack has more frames, with the inlined ones,", MAX_FRAMES_IN_A_STACK, ""));
    }
    let frames_in_tree: u64 = tables.stacks.rows().skip(1).map(|node| frames_at(tables, node.location)).sum();
    let limit = FRAMES_IN_A_TREE + TREE_FRAMES_FOR_A_BYTE * bytes;
    if frames_in_tree > limit {
        return Err(too_large("for its size, it has more frames", limit, ""));
    }
    Ok(())
}

/// Checks a profile that is to be written with each stack spelled out, and with a tree for each thread. The
/// stacks of all its series count, since pprof writes them all.
pub(crate) fn check_spelled_out(profile: &Profile) -> io::Result<()> {
    check_bytes_of_stacks(&profile.tables)?;
    check_frames_in_trees(&profile.tables)
}

fn check_bytes_of_stacks(tables: &Tables) -> io::Result<()> {
    let location_bytes: Table<LocationId, u64> = tables
        .locations
        .map(|location| location.frames.iter().map(|frame| bytes_of_frame(&tables.functions[frame.function])).sum());
    let stack_bytes = sums_along_stacks(tables, |location| location_bytes[location]);
    let span_bytes = sums_along_spans(tables, bytes_of_frame);

    let mut bytes: u64 = 0;
    for trace in tables.traces.rows() {
        let thread_bytes = tables.threads[trace.thread].name.len() as u64;
        bytes = bytes.saturating_add(stack_bytes[trace.stack]);
        bytes = bytes.saturating_add(span_bytes[trace.span] + thread_bytes);
    }
    let limit = BYTES_OF_STACKS + BYTES_FOR_A_STACK * tables.traces.len() as u64;
    if bytes > limit {
        return Err(too_large("its stacks come to more bytes", limit, SPELLED_OUT_CURE));
    }
    Ok(())
}

fn check_frames_in_trees(tables: &Tables) -> io::Result<()> {
    let rows = (tables.stacks.len() + tables.traces.len()) as u64;
    let limit = 2 * FRAMES_IN_A_TREE + TREE_FRAMES_FOR_A_ROW * rows;

    // The trees have no more frames than all stacks together, which is quick to count and nearly always few enough.
    let stack_depths = sums_along_stacks(tables, |location| frames_at(tables, location));
    let span_depths = sums_along_spans(tables, |_| 1);
    let mut frames_in_stacks: u64 = 0;
    for trace in tables.traces.rows() {
        frames_in_stacks = frames_in_stacks.saturating_add(stack_depths[trace.stack] + span_depths[trace.span]);
    }
    if frames_in_stacks <= limit {
        return Ok(());
    }

    // Stacks share their callers only below the same thread, spans and `[truncated]`.
    let mut seen = FxHashSet::default();
    let mut frames_in_trees = 0;
    for trace in tables.traces.rows() {
        let base = (trace.thread, trace.span, trace.cut.is_some());
        if seen.insert((base, StackId::EMPTY)) {
            frames_in_trees += span_depths[trace.span];
        }
        let mut stack = trace.stack;
        while seen.insert((base, stack)) {
            frames_in_trees += frames_at(tables, tables.stacks[stack].location);
            stack = tables.stacks[stack].caller;
        }
        if frames_in_trees > limit {
            return Err(too_large("its threads' trees have more frames", limit, SPELLED_OUT_CURE));
        }
    }
    Ok(())
}

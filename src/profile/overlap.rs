//! Finds what inputs to a merge hold twice: snapshots of one recording, or recordings of one thread at one time.

use std::hash::{Hash, Hasher};
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet, FxHasher};

use super::log::Entry;
use super::quality::{Count, overlap};
use super::tables::{StackId, Table, TraceId};
use super::{Gap, Meta, Profile, State, Unit};

/// Within one boot, the wall clock and the samples' clock drift apart by less than this between two recordings.
const SAME_BOOT: u64 = 1_000_000_000;

/// What tells a trace from others in every input that has it. Names do not, as a later snapshot may have better ones.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    pid: u32,
    tid: u32,
    state: State,
    gap: Option<Gap>,
    /// A hash of the stack's addresses.
    stack: u64,
}

/// One input, and what it holds of the time that later inputs may cover too. Times are on its own clock.
pub(super) struct Held {
    meta: Meta,
    keys: Table<TraceId, Key>,
    /// Later inputs begin no earlier than this.
    shared_from: u64,
    /// By thread and time.
    samples: FxHashSet<(u32, u64)>,
    /// Sorted and apart, once the input is done.
    stretches: FxHashMap<Key, Vec<Range<u64>>>,
    /// Each thread that it follows, on which CPU and in which state.
    followed: FxHashSet<(u32, u32, Option<u32>, State)>,
}

/// The wall clock's reading when the samples' clock read 0. Every part cut from a recording has the same.
fn origin(meta: &Meta) -> u64 {
    meta.start_unix.wrapping_sub(meta.start)
}

fn window(meta: &Meta) -> Range<u64> {
    // The last sample of an imported recording is at its very end.
    meta.start..meta.start.saturating_add(meta.duration).saturating_add(1)
}

impl Held {
    /// `next` is the input that begins next on the same host.
    pub fn new(profile: &Profile, next: Option<&Meta>) -> Self {
        let tables = &profile.tables;
        let mut hashes = tables.stacks.map(|_| 0u64);
        for (id, node) in tables.stacks.iter().filter(|(id, _)| *id != StackId::EMPTY) {
            let mut hasher = FxHasher::default();
            (hashes[node.caller], tables.locations[node.location].address).hash(&mut hasher);
            hashes[id] = hasher.finish();
        }
        let keys = tables.traces.map(|trace| {
            let thread = &tables.threads[trace.thread];
            Key { pid: thread.pid, tid: thread.tid, state: trace.state, gap: trace.gap, stack: hashes[trace.stack] }
        });
        let next = next.filter(|next| is_same_boot(&profile.meta, next));
        Self {
            meta: profile.meta.clone(),
            keys,
            shared_from: next.map_or(u64::MAX, |next| next.start.saturating_sub(SAME_BOOT)),
            samples: FxHashSet::default(),
            stretches: FxHashMap::default(),
            followed: FxHashSet::default(),
        }
    }

    /// Whether an input may hold some of the same.
    pub fn overlaps(&self, later: &Meta) -> bool {
        is_same_boot(&self.meta, later) && overlap(&window(&self.meta), &window(later)).is_some()
    }

    fn is_stretch(&self, key: Key) -> bool {
        self.meta.unit == Unit::Nanoseconds && key.state != State::Running
    }

    fn is_same_recording(&self, other: &Self) -> bool {
        origin(&self.meta) == origin(&other.meta)
    }

    /// Takes in one of this input's entries, and replaces `new` with the parts of it that no earlier input holds.
    pub fn admit(&mut self, entry: Entry, earlier: &[Self], new: &mut Vec<Entry>) {
        let key = self.keys[entry.trace];
        let thread = (key.pid, key.tid, entry.cpu, key.state);
        let end = entry.time.saturating_add(if self.is_stretch(key) { entry.weight } else { 1 });
        if end > self.shared_from {
            self.followed.insert(thread);
            if self.is_stretch(key) {
                self.stretches.entry(key).or_default().push(entry.time..end);
            } else {
                self.samples.insert((key.tid, entry.time));
            }
        }
        new.clear();
        new.push(entry);
        for other in earlier {
            let whole = [window(&other.meta)];
            let held: &[Range<u64>] = match (self.is_same_recording(other), self.is_stretch(key)) {
                (true, true) => other.stretches.get(&key).map_or(&[], Vec::as_slice),
                (true, false) if other.samples.contains(&(key.tid, entry.time)) => return new.clear(),
                (false, _) if other.followed.contains(&thread) => &whole,
                _ => continue,
            };
            if self.is_stretch(key) {
                let pieces =
                    new.iter().flat_map(|piece| without(piece.time..piece.time.saturating_add(piece.weight), held));
                *new =
                    pieces.map(|piece| Entry { time: piece.start, weight: piece.end - piece.start, ..entry }).collect();
            } else if held.iter().any(|stretch| stretch.contains(&entry.time)) {
                return new.clear();
            }
        }
    }

    /// The parts of one of this input's counts that no earlier input has counted.
    pub fn new_parts(&self, count: &Count, earlier: &[Self]) -> Vec<Count> {
        let same = earlier.iter().filter(|other| self.is_same_recording(other));
        let counted = joined(same.map(|other| window(&other.meta)).collect());
        without(count.during.clone(), &counted).iter().filter_map(|part| count.within(part)).collect()
    }

    /// All of this input's entries have been admitted.
    pub fn done(mut self) -> Self {
        for stretches in self.stretches.values_mut() {
            *stretches = joined(std::mem::take(stretches));
        }
        self
    }
}

fn is_same_boot(a: &Meta, b: &Meta) -> bool {
    let is_dated = |meta: &Meta| meta.start_unix > 0 && meta.duration > 0;
    is_dated(a) && is_dated(b) && a.host == b.host && origin(a).abs_diff(origin(b)) < SAME_BOOT
}

/// The same times as stretches that are sorted and apart.
fn joined(mut stretches: Vec<Range<u64>>) -> Vec<Range<u64>> {
    stretches.sort_unstable_by_key(|stretch| stretch.start);
    let mut joined: Vec<Range<u64>> = Vec::new();
    for stretch in stretches {
        match joined.last_mut() {
            Some(last) if stretch.start <= last.end => last.end = last.end.max(stretch.end),
            _ => joined.push(stretch),
        }
    }
    joined
}

/// What is left of `stretch` outside `holes`, which are sorted and apart.
fn without(mut stretch: Range<u64>, holes: &[Range<u64>]) -> Vec<Range<u64>> {
    let mut left = Vec::new();
    let first = holes.partition_point(|hole| hole.end <= stretch.start);
    for hole in &holes[first..] {
        if hole.start >= stretch.end {
            break;
        }
        left.push(stretch.start..hole.start);
        stretch.start = hole.end;
    }
    left.push(stretch);
    left.retain(|piece| !piece.is_empty());
    left
}

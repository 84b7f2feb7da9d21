//! Gives each nesting of span names a small number, in a table that is read and extended without locks.

use std::hash::BuildHasher;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU16, AtomicUsize, Ordering, fence};

use rustc_hash::FxBuildHasher;

use super::region::Region;
use super::rings::{MAX_PATHS, PathId};

/// Past this, or past [`MAX_PATHS`], a span's samples keep the label of the span around it.
pub(super) const MAX_DEPTH: u8 = 64;
/// The hash table is never more than half full, so a search always comes to an empty slot.
const SLOTS: usize = 2 * MAX_PATHS;

struct Node {
    parent: PathId,
    name: &'static str,
    depth: u8,
}

struct Table {
    /// An open-addressed hash table of ids. An empty slot has that of [`PathId::NONE`].
    index: Box<[AtomicU16]>,
    nodes: Box<[OnceLock<Node>]>,
    next: AtomicUsize,
}

static TABLE: OnceLock<Table> = OnceLock::new();

/// Makes the table, so that no span ever waits for that.
pub(super) fn prepare() {
    TABLE.get_or_init(|| Table {
        index: (0..SLOTS).map(|_| AtomicU16::new(0)).collect(),
        nodes: (0..MAX_PATHS).map(|_| OnceLock::new()).collect(),
        next: AtomicUsize::new(1),
    });
}

/// Whether some nesting could not be given a number.
pub(super) fn is_full() -> bool {
    TABLE.get().is_some_and(|table| table.next.load(Ordering::Relaxed) >= MAX_PATHS)
}

fn node(path: PathId) -> Option<&'static Node> {
    TABLE.get()?.nodes.get(usize::from(path.0))?.get()
}

/// Names are told apart by address, which is quick. Equal names are merged when they enter a profile.
#[inline]
pub(super) fn child(parent: PathId, name: &'static str) -> Option<PathId> {
    let table = TABLE.get()?;
    let mut at = FxBuildHasher.hash_one((name.as_ptr(), parent)) as usize % SLOTS;
    loop {
        let slot = &table.index[at];
        let id = PathId(slot.load(Ordering::Acquire));
        match node(id) {
            Some(node) if node.parent == parent && std::ptr::eq(node.name, name) => return Some(id),
            Some(_) => at = (at + 1) % SLOTS,
            None => return add(table, slot, parent, name),
        }
    }
}

#[cold]
fn add(table: &Table, slot: &AtomicU16, parent: PathId, name: &'static str) -> Option<PathId> {
    let depth = node(parent).map_or(1, |parent| parent.depth + 1);
    if depth > MAX_DEPTH {
        return None;
    }
    let step_unless_full = |id: usize| (id < MAX_PATHS).then_some(id + 1);
    let id = table.next.fetch_update(Ordering::Relaxed, Ordering::Relaxed, step_unless_full).ok()?;
    // No other thread has this id, so the node is still unset.
    table.nodes[id].set(Node { parent, name, depth }).ok()?;
    // Either this thread sees the region, or the one that makes it sees the node.
    fence(Ordering::SeqCst);
    if let Some(region) = Region::own() {
        region.share_path(PathId(id as u16), parent, name);
    }
    // If another thread took the slot first, this id is still valid. The next lookup only adds the path once more.
    let _ = slot.compare_exchange(0, id as u16, Ordering::Release, Ordering::Relaxed);
    Some(PathId(id as u16))
}

/// Copies the paths so far to a region that has just been exposed.
pub(super) fn share_all(region: &Region) {
    fence(Ordering::SeqCst);
    for path in (1..MAX_PATHS as u16).map(PathId) {
        if let Some(node) = node(path) {
            region.share_path(path, node.parent, node.name);
        }
    }
}

/// The names in a path, innermost first.
pub(super) fn names(path: PathId) -> Vec<&'static str> {
    std::iter::successors(node(path), |inner| node(inner.parent)).map(|node| node.name).collect()
}

/// A path less the innermost span of that name, for guards that are dropped out of order.
#[cold]
pub(super) fn without(path: PathId, name: &'static str) -> PathId {
    let mut names = names(path);
    if let Some(at) = names.iter().position(|&other| std::ptr::eq(other, name)) {
        names.remove(at);
    }
    let mut rest = PathId::NONE;
    for name in names.into_iter().rev() {
        rest = child(rest, name).unwrap_or(rest);
    }
    rest
}

//! Gives traces other stacks: tidy ones, or ones that begin at a function.
//!
//! The traces keep their ids, so the log still holds. The tables are left with rows that are unused or stand twice,
//! which a copy of the profile drops.

use super::pattern::Pattern;
use super::roles::{Role, Roles};
use crate::profile::tables::{Frame, Location, LocationId, SharedTable, StackId, StackNode, Table, Tables, TraceId};

/// Takes the tree of stacks out of the tables, and leaves an empty one to be filled.
pub(super) fn take_stacks(tables: &mut Tables) -> SharedTable<StackId, StackNode> {
    std::mem::replace(&mut tables.stacks, Tables::default().stacks)
}

/// A location with only those frames, if there are any.
fn with_frames(tables: &mut Tables, id: LocationId, frames: Vec<Frame>) -> Option<LocationId> {
    let location = &tables.locations[id];
    match frames.len() {
        0 => None,
        count if count == location.frames.len() => Some(id),
        _ => Some(tables.locations.push(Location { frames: frames.into(), ..*location })),
    }
}

/// A location without its first `depth` frames. It has more than that.
pub(super) fn from_depth(tables: &mut Tables, id: LocationId, depth: usize) -> LocationId {
    let frames = tables.locations[id].frames[depth..].to_vec();
    with_frames(tables, id, frames).unwrap_or(id)
}

/// Makes each stack begin at its outermost matching function. Returns which traces have one.
pub(super) fn cut_at_roots(tables: &mut Tables, patterns: &[Pattern]) -> Table<TraceId, bool> {
    let matches = tables.functions.map(|name| patterns.iter().any(|pattern| pattern.matches(name)));
    let mut as_root = Table::default();
    for id in tables.locations.ids() {
        let depth = tables.locations[id].frames.iter().position(|frame| matches[frame.function]);
        as_root.push(depth.map(|depth| from_depth(tables, id, depth)));
    }

    let mut new_ids = Table::from(vec![None]);
    for node in take_stacks(tables).rows().skip(1) {
        let new_node = match new_ids[node.caller] {
            Some(caller) => Some(StackNode { caller, ..*node }),
            None => as_root[node.location].map(|location| StackNode { caller: StackId::EMPTY, location }),
        };
        new_ids.push(new_node.map(|node| tables.stacks.push(node)));
    }

    let has_root = tables.traces.map(|trace| new_ids[trace.stack].is_some());
    for id in tables.traces.ids() {
        let trace = &mut tables.traces[id];
        trace.stack = new_ids[trace.stack].unwrap_or(StackId::EMPTY);
        // What was not known lay beyond the new root.
        trace.cut = None;
    }
    has_root
}

/// What is left of a location in a tidy stack.
#[derive(Clone, Copy)]
struct TidyLocation {
    /// Where the program's own code follows.
    own_part: Option<LocationId>,
    /// Where none does: the same, and the library's frames after the last own one.
    last_part: Option<LocationId>,
}

fn tidy_location(tables: &mut Tables, roles: &Roles, id: LocationId) -> TidyLocation {
    let location = &tables.locations[id];
    let mut own = Vec::new();
    let mut trailing = Vec::new();
    for &frame in &location.frames {
        match roles.of(location, &frame) {
            Role::Own => {
                own.push(frame);
                trailing.clear();
            }
            Role::Library => trailing.push(frame),
            Role::Scaffolding => {}
        }
    }
    let last = [&own[..], &trailing].concat();
    TidyLocation { own_part: with_frames(tables, id, own), last_part: with_frames(tables, id, last) }
}

/// Drops all scaffolding, and the frames of libraries that only lead to the program's own code. `web/src/calls.js`
/// does the same for the page.
pub(super) fn tidy(tables: &mut Tables) {
    let roles = Roles::new(tables);
    let locations: Vec<_> = tables.locations.ids().map(|id| tidy_location(tables, &roles, id)).collect();
    let locations: Table<LocationId, _> = locations.into();

    let old_stacks = take_stacks(tables);
    let mut call = |caller, location: Option<LocationId>| {
        location.map_or(caller, |location| tables.stacks.push(StackNode { caller, location }))
    };
    // For each old stack: its own frames alone, and its tidy form.
    let mut own = Table::from(vec![StackId::EMPTY]);
    let mut whole = Table::from(vec![StackId::EMPTY]);
    for node in old_stacks.rows().skip(1) {
        let TidyLocation { own_part, last_part } = locations[node.location];
        let own_stack = call(own[node.caller], own_part);
        own.push(own_stack);
        whole.push(match own_part {
            None => call(whole[node.caller], last_part),
            Some(_) if last_part == own_part => own_stack,
            Some(_) => call(own[node.caller], last_part),
        });
    }

    for id in tables.traces.ids() {
        let old = tables.traces[id].stack;
        let mut stack = whole[old];
        // A stack of nothing but scaffolding keeps its innermost frame.
        if stack == StackId::EMPTY && old != StackId::EMPTY {
            let leaf = old_stacks[old].location;
            let location = from_depth(tables, leaf, tables.locations[leaf].frames.len().saturating_sub(1));
            stack = tables.stacks.push(StackNode { caller: stack, location });
        }
        tables.traces[id].stack = stack;
    }
}

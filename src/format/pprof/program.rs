//! Picks the main executable, which pprof expects as the first mapping. A profile may hold several, and marks none.

use crate::profile::Profile;
use crate::profile::tables::{Module, ModuleId, ModuleKind, StackId, Table};

/// The program with the most weight. That of a stack is its outermost file that is no library, since files further
/// in may be plugins under any name.
pub(super) fn main_program(profile: &Profile) -> Option<ModuleId> {
    let tables = &profile.tables;
    let candidates = tables.modules.map(may_be_program);
    let mut programs: Table<StackId, Option<ModuleId>> = vec![None].into();
    for node in tables.stacks.rows().skip(1) {
        let module = tables.locations[node.location].module;
        programs.push(programs[node.caller].or(candidates[module].then_some(module)));
    }

    let mut weights = tables.modules.map(|_| Weight::default());
    for (_, trace, total) in profile.traces() {
        let Some(program) = programs[trace.stack] else { continue };
        let weight = &mut weights[program];
        let sum = if trace.state.is_on_cpu() { &mut weight.on_cpu } else { &mut weight.off_cpu };
        *sum = sum.saturating_add(total.weight);
    }
    let heaviest = tables.modules.ids().max_by_key(|&module| weights[module])?;
    (weights[heaviest] > Weight::default()).then_some(heaviest)
}

/// Waits only break a tie, or a shell would outweigh the program that it waits for.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Weight {
    on_cpu: u64,
    off_cpu: u64,
}

fn may_be_program(module: &Module) -> bool {
    let name = module.file_name();
    let is_file = matches!(module.kind, ModuleKind::Elf | ModuleKind::Unknown) && !name.starts_with('[');
    let is_library = name.ends_with(".so") || name.contains(".so.");
    is_file && !is_library
}

//! The executable mappings of one process.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use super::objects::Object;
use crate::advice::Runtime;
use crate::profile::tables::Module;

/// What a mapping holds. Subtracting `bias` from a process address gives the module's own.
#[derive(Clone)]
pub(super) enum Backing {
    Object {
        object: Arc<Object>,
        bias: u64,
    },
    /// Code that a runtime made, in anonymous memory or in a file that is no program.
    Generated,
    Unreadable {
        file: Arc<Unreadable>,
        bias: u64,
    },
}

pub(super) struct Unreadable {
    pub module: Module,
    pub why: String,
}

#[derive(Clone)]
pub(super) struct Mapping {
    pub start: u64,
    pub end: u64,
    pub backing: Backing,
}

impl Mapping {
    pub fn is_generated(&self) -> bool {
        matches!(self.backing, Backing::Generated)
    }
}

/// Without overlaps. The kernel does not report `munmap`, so a mapping lasts until another covers it.
#[derive(Clone, Default)]
pub(super) struct Space {
    /// By their ends.
    mappings: BTreeMap<u64, Mapping>,
    /// The main program's code. Nothing else ever takes its place, so anonymous memory there is a copy of it,
    /// as made by programs that move themselves to huge pages.
    program: Vec<Mapping>,
    /// Changes whenever an address may have changed its meaning.
    pub version: u64,
}

impl Space {
    pub fn find(&self, address: u64) -> Option<&Mapping> {
        self.first_ending_after(address).filter(|mapping| mapping.start <= address)
    }

    fn first_ending_after(&self, address: u64) -> Option<&Mapping> {
        self.mappings.range((Bound::Excluded(address), Bound::Unbounded)).next().map(|(_, mapping)| mapping)
    }

    pub fn is_empty(&self) -> bool {
        self.mappings.is_empty()
    }

    pub fn has_generated_code(&self) -> bool {
        self.mappings.values().any(Mapping::is_generated)
    }

    /// The runtime that the mapped files give away.
    pub fn runtime(&self) -> Option<Runtime> {
        self.mappings.values().find_map(|mapping| match &mapping.backing {
            Backing::Object { object, .. } => Runtime::of_file(&object.module.path),
            Backing::Unreadable { file, .. } => Runtime::of_file(&file.module.path),
            Backing::Generated => None,
        })
    }

    pub fn clear(&mut self) {
        *self = Self { version: self.version + 1, ..Self::default() };
    }

    pub fn insert_program(&mut self, mapping: Mapping) {
        self.program.push(mapping.clone());
        self.cover(mapping);
    }

    pub fn insert(&mut self, mapping: Mapping) {
        let (start, end, is_object) = (mapping.start, mapping.end, matches!(mapping.backing, Backing::Object { .. }));
        self.cover(mapping);
        let overlaps = |code: &Mapping| code.start < end && start < code.end;
        for code in self.program.iter().filter(|code| !is_object && overlaps(code)).cloned().collect::<Vec<_>>() {
            self.cover(code);
        }
    }

    fn cover(&mut self, mapping: Mapping) {
        if mapping.start >= mapping.end {
            return;
        }
        while let Some(old) = self.first_ending_after(mapping.start).filter(|old| old.start < mapping.end).cloned() {
            self.mappings.remove(&old.end);
            if old.start < mapping.start {
                self.mappings.insert(mapping.start, Mapping { end: mapping.start, ..old.clone() });
            }
            if old.end > mapping.end {
                self.mappings.insert(old.end, Mapping { start: mapping.end, ..old });
            }
        }
        self.mappings.insert(mapping.end, mapping);
        self.version += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::tables::ModuleKind;

    #[test]
    fn each_address_belongs_to_the_latest_mapping_over_it() {
        let module = Module { kind: ModuleKind::Unknown, path: "".into(), build_id: Box::default() };
        let file = Arc::new(Unreadable { module, why: String::new() });
        let (mut dice, mut space, mut truth) = (fastrand::Rng::with_seed(3), Space::default(), [None; 200]);
        for bias in 0..500 {
            let start = dice.u64(..180);
            let end = start + dice.u64(..20);
            space.insert(Mapping { start, end, backing: Backing::Unreadable { file: file.clone(), bias } });
            truth[start as usize..end as usize].fill(Some(bias));
            for (address, expected) in (0..).zip(truth) {
                let found = space.find(address).map(|mapping| match mapping.backing {
                    Backing::Unreadable { bias, .. } => bias,
                    _ => unreachable!(),
                });
                assert_eq!(found, expected);
            }
        }
    }
}

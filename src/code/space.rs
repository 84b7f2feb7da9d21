//! The executable mappings of one process.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};
use std::sync::Arc;

use super::object::Object;
use crate::base::{Bias, FileOffset, ProcessAddress, Runtime};
use crate::profile::tables::Module;

/// What a mapping holds.
#[derive(Clone)]
pub(crate) enum Backing {
    Object {
        object: Arc<Object>,
        bias: Bias,
    },
    /// Code that a runtime made, in anonymous memory or in a file that is no program.
    Generated,
    Unreadable(Arc<UnreadableFile>),
}

/// One mapping of a file that could not be opened.
pub(crate) struct UnreadableFile {
    pub module: Module,
    pub why: String,
    /// The process has this offset of the file at `start`.
    pub offset: FileOffset,
    pub start: ProcessAddress,
}

impl UnreadableFile {
    pub fn offset_of(&self, address: ProcessAddress) -> FileOffset {
        FileOffset(self.offset.0.wrapping_add(address.0.wrapping_sub(self.start.0)))
    }
}

#[derive(Clone)]
pub(crate) struct Mapping {
    pub start: ProcessAddress,
    pub end: ProcessAddress,
    pub backing: Backing,
}

impl Mapping {
    pub fn is_generated(&self) -> bool {
        matches!(self.backing, Backing::Generated)
    }
}

/// Without overlaps. The kernel does not report `munmap`, so a mapping lasts until another covers it.
#[derive(Clone, Default)]
pub(crate) struct Space {
    /// By their ends.
    mappings: BTreeMap<ProcessAddress, Mapping>,
    /// The main program's code. Nothing else ever takes its place, so anonymous memory there is a copy of it,
    /// as made by programs that move themselves to huge pages.
    program: Vec<Mapping>,
    /// Changes whenever an address may have changed its meaning.
    pub version: u64,
}

impl Space {
    pub fn find(&self, address: ProcessAddress) -> Option<&Mapping> {
        self.first_ending_after(address).filter(|mapping| mapping.start <= address)
    }

    fn first_ending_after(&self, address: ProcessAddress) -> Option<&Mapping> {
        self.mappings.range((Bound::Excluded(address), Bound::Unbounded)).next().map(|(_, mapping)| mapping)
    }

    pub fn is_empty(&self) -> bool {
        self.mappings.is_empty()
    }

    /// Where it has generated code, in order.
    pub fn generated_regions(&self) -> Vec<Range<ProcessAddress>> {
        let generated = self.mappings.values().filter(|mapping| mapping.is_generated());
        generated.map(|mapping| mapping.start..mapping.end).collect()
    }

    /// The runtime that the mapped files give away.
    pub fn runtime(&self) -> Option<Runtime> {
        self.mappings.values().find_map(|mapping| match &mapping.backing {
            Backing::Object { object, .. } => Runtime::of_file(&object.module.path),
            Backing::Unreadable(file) => Runtime::of_file(&file.module.path),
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
        let mut program_code = Vec::new();
        if !matches!(mapping.backing, Backing::Object { .. }) {
            let overlaps = |code: &&Mapping| code.start < mapping.end && mapping.start < code.end;
            program_code.extend(self.program.iter().filter(overlaps).cloned());
        }
        self.cover(mapping);
        for code in program_code {
            self.cover(code);
        }
    }

    pub fn is_in_program(&self, address: ProcessAddress) -> bool {
        self.program.iter().any(|code| (code.start..code.end).contains(&address))
    }

    fn cover(&mut self, mapping: Mapping) {
        if mapping.start < mapping.end {
            self.remove(mapping.start..mapping.end);
            self.mappings.insert(mapping.end, mapping);
        }
    }

    pub fn remove(&mut self, Range { start, end }: Range<ProcessAddress>) {
        while let Some(old) = self.first_ending_after(start).filter(|old| old.start < end).cloned() {
            self.mappings.remove(&old.end);
            if old.start < start {
                self.mappings.insert(start, Mapping { end: start, ..old.clone() });
            }
            if old.end > end {
                self.mappings.insert(old.end, Mapping { start: end, ..old });
            }
        }
        self.version += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::tables::ModuleKind;

    #[test]
    fn each_address_belongs_to_the_latest_mapping_over_it() {
        let mut dice = fastrand::Rng::with_seed(3);
        let mut space = Space::default();
        let mut truth = [None; 200];
        for number in 0..500 {
            let start = ProcessAddress(dice.u64(..180));
            let end = ProcessAddress(start.0 + dice.u64(..20));
            let module = Module::pseudo(ModuleKind::Unknown, "");
            let file = UnreadableFile { module, why: String::new(), offset: FileOffset(number), start };
            space.insert(Mapping { start, end, backing: Backing::Unreadable(Arc::new(file)) });
            truth[start.0 as usize..end.0 as usize].fill(Some(number));
            for (address, expected) in (0..).zip(truth) {
                let found = space.find(ProcessAddress(address)).map(|mapping| match &mapping.backing {
                    Backing::Unreadable(file) => file.offset.0,
                    _ => unreachable!(),
                });
                assert_eq!(found, expected);
            }
        }
    }
}

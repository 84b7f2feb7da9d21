//! Gives the frames of a stored profile other names: from debug files found later, or by a rule.

use std::sync::Arc;

use nperf_symbolize::{Access, Search, Symbols};
use rustc_hash::FxHashMap;

use crate::base::ElfAddress;
use crate::profile::Profile;
use crate::profile::tables::{FileId, Frame, Id, Location, ModuleId, ModuleKind, SharedTable, Signature, SignatureId};

/// What [`Profile::name_from_debug_files`] came to.
#[derive(Debug, Default)]
pub(crate) struct Renamed {
    /// How many locations that had no name now have one.
    pub named: usize,
    /// The files that still have frames without names, and for which no debug file was found.
    pub missing: Vec<ModuleId>,
    pub warnings: Vec<String>,
}

/// Adds to a table of texts, of which each stands once.
struct Texts<'a, I> {
    table: &'a mut SharedTable<I, Arc<str>>,
    ids: FxHashMap<Arc<str>, I>,
}

impl<'a, I: Id> Texts<'a, I> {
    fn new(table: &'a mut SharedTable<I, Arc<str>>) -> Self {
        Self { ids: table.iter().map(|(id, text)| (text.clone(), id)).collect(), table }
    }

    fn id(&mut self, text: Arc<str>) -> I {
        *self.ids.entry(text).or_insert_with_key(|text| self.table.push(text.clone()))
    }
}

impl Profile {
    /// Looks each location that lacks a name or a line up again, in a file with its module's build id.
    pub(crate) fn name_from_debug_files(&mut self, search: &Search) -> Renamed {
        let tables = &mut self.tables;
        let mut wanting = tables.modules.map(|_| Vec::new());
        let lacks_lines = |location: &Location| location.frames.iter().all(|frame| frame.line == 0);
        for (id, location) in tables.locations.iter().filter(|(_, location)| lacks_lines(location)) {
            wanting[location.module].push(id);
        }
        let mut functions = Texts::new(&mut tables.functions);
        let mut files = Texts::new(&mut tables.files);
        let mut signatures: FxHashMap<_, _> = tables.signatures.iter().map(|(id, row)| (row.clone(), id)).collect();
        let mut renamed = Renamed::default();
        let mut found = Vec::new();
        for (id, module) in tables.modules.iter() {
            if module.kind != ModuleKind::Elf || module.build_id.is_empty() || wanting[id].is_empty() {
                continue;
            }
            let search = Search { path: (*module.path).into(), ..search.clone() };
            let Some(symbols) = Symbols::by_build_id(&module.build_id, search, Access::Read) else {
                if wanting[id].iter().any(|&location| !tables.locations[location].named) {
                    renamed.missing.push(id);
                }
                continue;
            };
            for &location in &wanting[id] {
                let location = &mut tables.locations[location];
                found.clear();
                let old_start = ElfAddress(location.start.0);
                let Some(start) = symbols.lookup(ElfAddress(location.address.0), Some(old_start), &mut found) else {
                    continue;
                };
                let adds_something = !location.named || found.iter().any(|frame| frame.line != 0);
                if found.is_empty() || !adds_something {
                    continue;
                }
                renamed.named += usize::from(!location.named);
                let frames = found.drain(..).map(|frame| Frame {
                    signature: frame.signature.map_or(SignatureId::NONE, |text| {
                        let row = signatures.entry(Signature::between(&frame.function, &text));
                        *row.or_insert_with_key(|row| tables.signatures.push(row.clone()))
                    }),
                    function: functions.id(frame.function),
                    file: frame.file.map_or(FileId::UNKNOWN, |file| files.id(file)),
                    line: frame.line,
                });
                *location = Location { start: start.into(), frames: frames.collect(), named: true, ..*location };
            }
            renamed.warnings.extend(symbols.take_warnings());
        }
        renamed
    }

    /// Renames every function. Those that get the same name become one.
    pub(crate) fn rename_functions(&mut self, mut rename: impl FnMut(&str) -> String) {
        let old = std::mem::take(&mut self.tables.functions);
        let mut functions = Texts::new(&mut self.tables.functions);
        let new_ids = old.map(|name| functions.id(rename(name).into()));
        for id in self.tables.locations.ids() {
            for frame in &mut self.tables.locations[id].frames {
                frame.function = new_ids[frame.function];
            }
        }
    }
}

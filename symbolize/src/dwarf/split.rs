//! Finds the DWARF that is kept outside the debug file: dwz's supplementary file, `.dwo` files and `.dwp` packages.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use gimli::{DwoId, Reader as _, SectionId};
use rustc_hash::FxHashMap;

use super::Reader;
use super::file::{EntryId, FileId, Files, Sections, reader, record_len};
use super::unit::Unit;
use crate::bytes::split_at_nul;
use crate::elf::Contents;
use crate::error::{Result, damaged};
use crate::locate::{Found, Locator, as_path};
use crate::{Access, Bytes};

/// The sections of an ordinary debug file.
pub(super) fn sections_of(file: &Found) -> Result<Sections> {
    let load = |id: SectionId| Ok(file.elf.contents(id.name())?.unwrap_or_default());
    Sections::new(file.path.clone(), Arc::new(load(SectionId::DebugStr)?), None, load)
}

/// The file that dwz moved shared entries and strings to, if `main` names one.
pub(super) fn supplementary(main: &Found, locator: &Locator) -> Result<Option<Found>> {
    let (name, id) = match (main.elf.section_data(".gnu_debugaltlink")?, main.elf.section_data(".debug_sup")?) {
        (Some(link), _) => split_at_nul(&link).map(|(name, id)| (as_path(name).to_owned(), id.to_vec())),
        (_, Some(link)) => parse_debug_sup(link),
        _ => return Ok(None),
    }
    .ok_or_else(|| damaged("its link to a dwz file is malformed"))?;
    let has_id = |found: &Found| {
        let checksum = || parse_debug_sup(found.elf.section_data(".debug_sup").ok()??);
        found.elf.build_id() == Some(&id) || checksum().is_some_and(|(_, checksum)| checksum == id)
    };
    // A relative name counts from the debug file itself, which build-id trees often hold only a link to.
    let homes = [main.path.clone(), main.path.canonicalize().unwrap_or_default()];
    let paths = homes.iter().filter_map(|home| Some(home.parent()?.join(&name)));
    let found = (paths.flat_map(|path| locator.under_roots(&path)).chain(locator.in_debug_dirs(&name)))
        .filter_map(|path| locator.open(&path))
        .find_map(|found| locator.accept(found.clone(), has_id(&found)))
        .or_else(|| locator.by_build_id(&id))
        .or_else(|| locator.fetch(&id));
    found.map(Some).ok_or_else(|| damaged(&format!("its dwz file {} is missing", name.display())))
}

/// A version, a flag, a file name, and a checksum with its length.
fn parse_debug_sup(section: Bytes) -> Option<(PathBuf, Vec<u8>)> {
    let mut input = reader(section);
    input.skip(3).ok()?;
    let name = input.read_null_terminated_slice().ok()?;
    let len = input.read_uleb128_u16().ok()?;
    Some((as_path(&name).to_owned(), input.split(len.into()).ok()?.to_vec()))
}

#[derive(Default)]
pub(super) struct SplitFiles {
    /// Looked for at the first split unit.
    packages: Option<Vec<Package>>,
    objects: FxHashMap<PathBuf, Option<FileId>>,
}

impl SplitFiles {
    pub fn release_pages(&self) {
        self.packages.iter().flatten().flat_map(|package| &package.parts).for_each(|(_, part)| part.release_pages());
    }

    /// The full unit that `skeleton` stands for, if it stands for one.
    pub fn unit(&mut self, skeleton: &Unit, files: &mut Files, locator: &Locator) -> Result<Option<Unit>> {
        let (Some(id), Some(name)) = (skeleton.parsed.dwo_id, &skeleton.root.dwo_name) else { return Ok(None) };
        let parent = &*skeleton.sections;
        for package in self.packages.get_or_insert_with(|| Package::find(&parent.path, locator)) {
            let unit = package.sections(id, parent).and_then(|sections| match sections {
                Some(sections) => unit_with_id(files.add(sections), skeleton, files),
                None => Ok(None),
            });
            if let Some(unit) = locator.warnings.check(&package.path, unit).flatten() {
                return Ok(Some(unit));
            }
        }
        let name = as_path(&files.string(skeleton, name)?).to_owned();
        let directory = skeleton.root.directory.as_ref().map(|value| files.string(skeleton, value)).transpose()?;
        let built_at = as_path(directory.as_deref().unwrap_or_default()).join(&name);
        let homes = [&locator.search.path, &parent.path].into_iter().filter_map(|path| path.parent());
        let nearby = homes.flat_map(|home| [home.join(&name), home.join(name.file_name().unwrap_or_default())]);
        let paths = [built_at.clone()].into_iter().chain(nearby).flat_map(|path| locator.under_roots(&path));
        for path in paths.chain(locator.in_debug_dirs(&name)) {
            let file = self.objects.entry(path.clone()).or_insert_with(|| {
                let found = locator.open_as(&path, Access::Read, locator.search.owner)?;
                locator.warnings.check(&path, object_sections(&found, parent)).map(|sections| files.add(sections))
            });
            let Some(file) = *file else { continue };
            if let Some(unit) = locator.warnings.check(&path, unit_with_id(file, skeleton, files)).flatten() {
                return Ok(Some(unit));
            }
        }
        Err(damaged(&format!("its split debug info {} is missing or from another build", built_at.display())))
    }
}

/// A `.dwo` file is read at once, so that thousands of them hold no descriptors.
fn object_sections(file: &Found, parent: &Sections) -> Result<Sections> {
    let load = |id: SectionId| {
        let name = id.dwo_name().filter(|_| id != SectionId::DebugLine);
        let data = name.map(|name| file.elf.section_data(name)).transpose()?.flatten();
        Ok(data.unwrap_or_default().into())
    };
    Sections::new(file.path.clone(), Arc::new(load(SectionId::DebugStr)?), Some(parent), load)
}

fn unit_with_id(file: FileId, skeleton: &Unit, files: &mut Files) -> Result<Option<Unit>> {
    let sections = files.sections(file).clone();
    let mut offset = 0;
    while offset < sections.info.len() {
        let mut unit = files.read_unit(EntryId { file, offset })?;
        if unit.parsed.dwo_id == skeleton.parsed.dwo_id {
            unit.parsed.copy_relocated_attributes(&skeleton.parsed);
            return Ok(Some(unit));
        }
        offset += record_len(&sections.info, offset)?;
    }
    Ok(None)
}

/// A `.dwp` file. Its units carry their skeletons' ids, so one from another build just has none that match.
struct Package {
    path: PathBuf,
    index: gimli::UnitIndex<Reader>,
    strings: Arc<Contents>,
    parts: Vec<(SectionId, Contents)>,
}

impl Package {
    fn find(debug_file: &Path, locator: &Locator) -> Vec<Package> {
        let beside = [&locator.search.path, debug_file].map(|path| path.with_added_extension("dwp"));
        let mut paths: Vec<_> = beside
            .iter()
            .flat_map(|path| locator.under_roots(path).into_iter().chain(locator.in_debug_dirs(path)))
            .collect();
        paths.sort();
        paths.dedup();
        paths.iter().filter_map(|path| locator.warnings.check(path, Package::read(locator.open(path)?))).collect()
    }

    fn read(Found { elf, path }: Found) -> Result<Package> {
        use SectionId::{DebugAbbrev, DebugInfo, DebugRngLists, DebugStr, DebugStrOffsets};
        let load = |id: SectionId| elf.contents(id.dwo_name().unwrap_or_default()).map(Option::unwrap_or_default);
        let index = reader(elf.section_data(".debug_cu_index")?.unwrap_or_default());
        let parts = [DebugInfo, DebugAbbrev, DebugRngLists, DebugStrOffsets].map(|id| Ok((id, load(id)?)));
        Ok(Package {
            path,
            index: gimli::DebugCuIndex::from(index).index()?,
            strings: Arc::new(load(DebugStr)?),
            parts: parts.into_iter().collect::<Result<_>>()?,
        })
    }

    /// One unit's share of each section.
    fn sections(&self, id: DwoId, parent: &Sections) -> Result<Option<Sections>> {
        let Some(row) = self.index.find(id.0) else { return Ok(None) };
        let load = |id| {
            let share = self.index.sections(row)?.find(|share| share.section.section_id() == id);
            match share.zip(self.parts.iter().find(|(part, _)| *part == id)) {
                Some((share, (_, whole))) => whole.read(share.offset.into(), share.size.into()).map(Contents::from),
                None => Ok(Contents::default()),
            }
        };
        Sections::new(self.path.clone(), self.strings.clone(), Some(parent), load).map(Some)
    }
}

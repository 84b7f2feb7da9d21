//! Finds the full unit that a skeleton stands for, in a `.dwp` package or a `.dwo` file.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use gimli::{DwAt, DwarfPackage, DwoId, SectionId};

use super::file::{DwarfFile, FileId, NEEDED_SECTIONS};
use super::limits::Limits;
use super::reader::Reader;
use super::unit::{Unit, Units, open_root};
use crate::elf::Contents;
use crate::error::{Result, damaged};
use crate::locate::{Found, Locator, as_path};

/// The split DWARF of one binary.
pub(super) struct SplitFiles {
    limits: Arc<Limits>,
    /// They are looked for at the first skeleton.
    packages: Option<Vec<Package>>,
}

/// A `.dwp` file. Its units carry their skeletons' ids, so one from another build just has none that match.
struct Package {
    path: PathBuf,
    sections: DwarfPackage<Reader>,
}

impl SplitFiles {
    pub fn new(limits: Arc<Limits>) -> SplitFiles {
        SplitFiles { limits, packages: None }
    }

    /// The full unit that `skeleton` stands for, if it stands for one.
    pub fn unit(&mut self, skeleton: &Unit, units: &mut Units, locator: &Locator) -> Result<Option<Unit>> {
        let Some(id) = skeleton.parsed.dwo_id else { return Ok(None) };
        let name_attribute =
            if skeleton.parsed.version() < 5 { gimli::DW_AT_GNU_dwo_name } else { gimli::DW_AT_dwo_name };
        let Some(name) = root_path(skeleton, name_attribute)? else { return Ok(None) };
        let limits = &self.limits;
        let check = |path: &Path, result: Result<Option<Unit>>| {
            locator.warnings.check(path, result.map_err(|error| limits.explain(error))).flatten()
        };

        let debug_file = &skeleton.file.path;
        for package in self.packages.get_or_insert_with(|| find_packages(debug_file, locator, limits)) {
            if let Some(unit) = check(&package.path, unit_in_package(package, id, skeleton, units)) {
                return Ok(Some(unit));
            }
        }
        let built_at = root_path(skeleton, gimli::DW_AT_comp_dir)?.unwrap_or_default().join(&name);
        for path in object_paths(&name, &built_at, debug_file, locator) {
            let Some(object) = locator.open_unmapped(&path) else { continue };
            if let Some(unit) = check(&path, unit_in_object(&object, id, skeleton, units, limits)) {
                return Ok(Some(unit));
            }
        }
        Err(damaged(&format!("its split debug info {} is missing or from another build", built_at.display())))
    }
}

/// An attribute of a unit's first entry that holds a path.
fn root_path(unit: &Unit, attribute: DwAt) -> Result<Option<PathBuf>> {
    let root = unit.parsed.entry(unit.parsed.header.root_offset())?;
    let Some(value) = root.attr_value(attribute) else { return Ok(None) };
    let text = unit.file.sections.attr_string(&unit.parsed, value)?;
    Ok(Some(as_path(&text.to_symbol()?).to_owned()))
}

/// A `.dwo` file may be where it was built, beside the binary or its debug file, or in one of the user's folders.
fn object_paths(name: &Path, built_at: &Path, debug_file: &Path, locator: &Locator) -> Vec<PathBuf> {
    let mut paths = locator.under_roots(built_at);
    for neighbour in [&locator.search.path, debug_file] {
        if let Some(folder) = neighbour.parent() {
            paths.extend(locator.under_roots(&folder.join(name)));
            paths.extend(locator.under_roots(&folder.join(name.file_name().unwrap_or_default())));
        }
    }
    paths.extend(locator.in_debug_dirs(name));
    paths
}

fn find_packages(debug_file: &Path, locator: &Locator, limits: &Arc<Limits>) -> Vec<Package> {
    let mut paths = Vec::new();
    for neighbour in [&locator.search.path, debug_file] {
        let path = neighbour.with_added_extension("dwp");
        paths.extend(locator.under_roots(&path));
        paths.extend(locator.in_debug_dirs(&path));
    }
    paths.sort();
    paths.dedup();
    let mut packages = Vec::new();
    for path in paths {
        let Some(file) = locator.open(&path) else { continue };
        let empty = Reader::new(SectionId::DebugLine, Contents::default(), limits);
        let sections = DwarfPackage::load(|id| open_package_section(&file, id, limits), empty);
        if let Some(sections) = locator.warnings.check(&path, sections.map_err(|error| limits.explain(error))) {
            packages.push(Package { path, sections });
        }
    }
    packages
}

/// gimli cuts a unit's share out of every section, so even those that are never read must have their true lengths.
fn open_package_section(file: &Found, id: SectionId, limits: &Arc<Limits>) -> Result<Reader> {
    let contents = file.elf.contents(id.dwo_name().unwrap_or(id.name()))?.unwrap_or_default();
    Ok(Reader::new(id, contents, limits))
}

fn unit_in_package(package: &Package, id: DwoId, skeleton: &Unit, units: &mut Units) -> Result<Option<Unit>> {
    let Some(row) = package.sections.cu_index.find(id.0) else { return Ok(None) };
    let sections = package.sections.cu_sections(row, &skeleton.file.sections)?;
    matching_unit(DwarfFile::new(FileId::Split(id), package.path.clone(), sections), skeleton, units)
}

/// A `.dwo` file is read at once, so that hundreds of them hold no descriptors.
fn unit_in_object(
    object: &Found,
    id: DwoId,
    skeleton: &Unit,
    units: &mut Units,
    limits: &Arc<Limits>,
) -> Result<Option<Unit>> {
    let mut sections = gimli::Dwarf::load(|section| -> Result<Reader> {
        let mut bytes = None;
        // The line program that matters is the skeleton's.
        if let Some(name) = section.dwo_name()
            && NEEDED_SECTIONS.contains(&section)
            && section != SectionId::DebugLine
        {
            bytes = object.elf.section_data(name)?;
        }
        let bytes = bytes.unwrap_or_default();
        Ok(Reader::new(section, Contents::from_bytes(bytes), limits))
    })?;
    sections.make_dwo(&skeleton.file.sections);
    matching_unit(DwarfFile::new(FileId::Split(id), object.path.clone(), sections), skeleton, units)
}

/// The unit in `file` that has the skeleton's id.
fn matching_unit(file: DwarfFile, skeleton: &Unit, units: &mut Units) -> Result<Option<Unit>> {
    let mut start = 0;
    while start < file.info_len() {
        let mut root = open_root(&file, start)?;
        if root.dwo_id == skeleton.parsed.dwo_id {
            root.copy_relocated_attributes(&skeleton.parsed);
            return units.complete(&Arc::new(file), root).map(Some);
        }
        start = file.unit_end(start)?;
    }
    Ok(None)
}

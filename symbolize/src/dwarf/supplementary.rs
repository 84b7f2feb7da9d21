//! Finds the supplementary file, to which dwz moves the entries and strings that several debug files share.

use std::path::PathBuf;

use gimli::{EndianSlice, LittleEndian, Reader as _};

use crate::bytes::split_at_nul;
use crate::error::{Result, damaged};
use crate::locate::{Found, Locator, as_path};

/// What a debug file says of its supplementary file.
struct Link {
    name: PathBuf,
    /// A build id, or the checksum that DWARF 5 has in its place.
    id: Vec<u8>,
}

/// The supplementary file, if `main` names one.
pub(super) fn find(main: &Found, locator: &Locator) -> Result<Option<Found>> {
    let link = if let Some(section) = main.elf.section_data(".gnu_debugaltlink")? {
        parse_gnu_link(&section)
    } else if let Some(section) = main.elf.section_data(".debug_sup")? {
        parse_debug_sup(&section)
    } else {
        return Ok(None);
    };
    let link = link.ok_or_else(|| damaged("its link to a dwz file is malformed"))?;
    for path in candidate_paths(main, &link, locator) {
        let Some(found) = locator.open(&path) else { continue };
        if has_id(&found, &link.id) {
            return Ok(Some(found));
        }
        locator.warn_of_other_build(&found);
    }
    match locator.by_build_id(&link.id).or_else(|| locator.fetch(&link.id)) {
        Some(found) => Ok(Some(found)),
        None => Err(damaged(&format!("its dwz file {} is missing", link.name.display()))),
    }
}

fn candidate_paths(main: &Found, link: &Link, locator: &Locator) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    // A relative name counts from the debug file itself, which build-id trees often hold only a link to.
    for debug_file in [main.path.clone(), main.path.canonicalize().unwrap_or_default()] {
        if let Some(folder) = debug_file.parent() {
            paths.extend(locator.under_roots(&folder.join(&link.name)));
        }
    }
    paths.extend(locator.in_debug_dirs(&link.name));
    paths
}

fn has_id(found: &Found, id: &[u8]) -> bool {
    if found.elf.build_id() == Some(id) {
        return true;
    }
    let Ok(Some(section)) = found.elf.section_data(".debug_sup") else { return false };
    parse_debug_sup(&section).is_some_and(|own| own.id == id)
}

/// The section holds a file name and a build id.
fn parse_gnu_link(section: &[u8]) -> Option<Link> {
    let (name, id) = split_at_nul(section)?;
    Some(Link { name: as_path(name).to_owned(), id: id.to_vec() })
}

/// The section holds a version, a flag, a file name, and a checksum with its length.
fn parse_debug_sup(section: &[u8]) -> Option<Link> {
    let mut input = EndianSlice::new(section, LittleEndian);
    let _version = input.read_u16().ok()?;
    let _is_supplementary = input.read_u8().ok()?;
    let name = input.read_null_terminated_slice().ok()?;
    let len = input.read_uleb128_u16().ok()?;
    let checksum = input.split(len.into()).ok()?;
    Some(Link { name: as_path(&name).to_owned(), id: checksum.to_vec() })
}

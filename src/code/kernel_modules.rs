//! The kernel's loaded modules, from `/proc/modules`.

use std::ops::Range;
use std::path::Path;

use rustc_hash::FxHashMap;

use crate::base::KernelAddress;

/// Where each module is, by its name. A module's code comes first in its range.
#[derive(Default)]
pub(crate) struct LoadedModules(FxHashMap<String, Range<KernelAddress>>);

impl LoadedModules {
    /// A kernel without modules has no such file.
    pub fn read(path: &Path) -> Self {
        let text = std::fs::read_to_string(path).unwrap_or_default();
        Self(text.lines().filter_map(parse_line).collect())
    }

    pub fn range_of(&self, name: &str) -> Option<&Range<KernelAddress>> {
        self.0.get(name)
    }
}

/// Leaves out a module that is still starting, since the code for that lies elsewhere.
fn parse_line(line: &str) -> Option<(String, Range<KernelAddress>)> {
    let words: Vec<&str> = line.split(' ').collect();
    let [name, size, _users, _dependents, "Live", address, ..] = words[..] else { return None };
    let start = u64::from_str_radix(address.strip_prefix("0x")?, 16).ok()?;
    let end = start.checked_add(size.parse().ok()?)?;
    Some((name.to_owned(), KernelAddress(start)..KernelAddress(end)))
}

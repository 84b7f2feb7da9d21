//! Finds out which of a recording's kernel addresses mean the same in the running kernel.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::ops::Range;

use nperf_sampler::{Fields, FileIdentity, Mmap};

use super::binaries::path_of;
use super::header::Header;
use crate::base::{KernelAddress, ModuleAddress};

const IMAGE: &[u8] = b"[kernel.kallsyms]";
const MAX_MODULES: usize = 1 << 14;

#[derive(Default)]
pub(super) struct Kernel {
    image: Range<KernelAddress>,
    /// A symbol in the image, and where it was.
    landmark: Option<(String, u64)>,
    build_id: Option<Box<[u8]>>,
    modules: Vec<(String, Range<KernelAddress>)>,
}

impl Kernel {
    pub fn note(&mut self, map: &Mmap<'_>) {
        let range = KernelAddress(map.start.0)..KernelAddress(map.end().0);
        if let Some(symbol) = map.path.strip_prefix(IMAGE) {
            self.image = range;
            self.landmark = Some((String::from_utf8_lossy(symbol).into(), map.offset));
            self.build_id = if let FileIdentity::BuildId(id) = map.identity { Some(id.into()) } else { None };
        } else if let Some(file) = path_of(map).file_name()
            && self.modules.len() < MAX_MODULES
        {
            let file = file.to_string_lossy();
            let name = file.trim_matches(['[', ']']).split('.').next().unwrap_or_default();
            self.modules.push((name.replace('-', "_"), range));
        }
    }

    /// How far into the kernel or a module an address was, or 0 if it was in neither.
    pub fn offset_of(&self, address: KernelAddress) -> ModuleAddress {
        let mut ranges = self.modules.iter().map(|module| &module.1).chain([&self.image]);
        // Where perf could not see the addresses, it gives a start of 0.
        let range = ranges.find(|range| range.start.0 > 0 && range.contains(&address));
        range.map_or(ModuleAddress::UNKNOWN, |range| ModuleAddress(address.0 - range.start.0))
    }

    /// The addresses that /proc/kallsyms names rightly, or why there are none.
    pub fn unchanged_ranges(&self, header: &Header) -> Result<Vec<Range<KernelAddress>>, &'static str> {
        let is_same_build = match (self.build_id.as_ref().or(header.build_ids.get(IMAGE)), running_build_id()) {
            (Some(recorded), Some(running)) => *recorded == running,
            _ if header.kernel_release.is_empty() => return Err("the recording does not say which kernel ran"),
            _ => header.is_same_system(),
        };
        if !is_same_build {
            return Err("the recording is from another kernel than the one that runs here");
        }
        let landmark = self.landmark.as_ref().filter(|(_, address)| *address != 0);
        let (symbol, recorded) = landmark.ok_or("perf could not see the kernel's addresses")?;
        match address_of(symbol) {
            None | Some(0) => {
                return Err(
                    "this user may not see the kernel's addresses, which takes CAP_SYSLOG and kernel.kptr_restrict below 2",
                );
            }
            Some(address) if address != *recorded => return Err("the kernel has moved since, as it does at each boot"),
            Some(_) => {}
        }
        let loaded = fs::read_to_string("/proc/modules").unwrap_or_default();
        let in_place = loaded.lines().filter_map(|line| {
            let mut words = line.split(' ');
            let name = words.next()?;
            let start = KernelAddress(u64::from_str_radix(words.nth(4)?.strip_prefix("0x")?, 16).ok()?);
            self.modules.iter().find(|(known, range)| known == name && range.start == start).map(|row| row.1.clone())
        });
        Ok([self.image.clone()].into_iter().chain(in_place).collect())
    }
}

fn address_of(symbol: &str) -> Option<u64> {
    let mut lines = BufReader::new(File::open("/proc/kallsyms").ok()?).lines().map_while(Result::ok);
    let line = lines.find(|line| line.split(' ').nth(2) == Some(symbol))?;
    u64::from_str_radix(line.split(' ').next()?, 16).ok()
}

fn running_build_id() -> Option<Box<[u8]>> {
    const BUILD_ID_NOTE: u32 = 3;
    let notes = fs::read("/sys/kernel/notes").ok()?;
    let mut notes = Fields(&notes);
    loop {
        let name_len = u64::from(notes.u32()?);
        let len = u64::from(notes.u32()?);
        let kind = notes.u32()?;
        let name = notes.bytes(name_len.next_multiple_of(4))?;
        let content = notes.bytes(len.next_multiple_of(4))?;
        if name == b"GNU\0" && kind == BUILD_ID_NOTE {
            return Fields(content).bytes(len).map(Box::from);
        }
    }
}

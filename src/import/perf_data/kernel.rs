//! Finds out which of a recording's kernel addresses mean the same in the running kernel.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::path::Path;

use nperf_sampler::{Fields, FileIdentity, Mmap};
use nperf_symbolize::KernelSymbols;

use super::binaries::path_of;
use super::header::Header;
use crate::base::{KernelAddress, ModuleAddress};
use crate::code::LoadedModules;

const IMAGE: &[u8] = b"[kernel.kallsyms]";
const MAX_MODULES: usize = 1 << 14;

struct KernelModule {
    name: String,
    range: Range<KernelAddress>,
}

/// A symbol in the kernel's image and where it was, which tells whether the kernel has moved.
struct Landmark {
    symbol: String,
    address: u64,
}

/// The kernel that a recording was made on.
#[derive(Default)]
pub(super) struct Kernel {
    image: Range<KernelAddress>,
    landmark: Option<Landmark>,
    build_id: Option<Box<[u8]>>,
    modules: Vec<KernelModule>,
}

/// The kernel that runs now, which is the recorded one.
pub(super) struct RunningKernel {
    symbols: KernelSymbols,
    /// The image, and the modules that are still where they were.
    unchanged: Vec<Range<KernelAddress>>,
}

impl RunningKernel {
    /// The symbols, if they name that recorded address rightly.
    pub fn symbols_for(&self, address: KernelAddress) -> Option<&KernelSymbols> {
        let is_unchanged = self.unchanged.iter().any(|range| range.contains(&address));
        is_unchanged.then_some(&self.symbols)
    }
}

impl Kernel {
    pub fn note(&mut self, map: &Mmap<'_>) {
        let range = KernelAddress(map.start.0)..KernelAddress(map.end().0);
        if let Some(symbol) = map.path.strip_prefix(IMAGE) {
            // perf puts the landmark's name after the path, and its address in place of an offset.
            self.image = range;
            self.landmark = Some(Landmark { symbol: String::from_utf8_lossy(symbol).into(), address: map.offset });
            self.build_id = match map.identity {
                FileIdentity::BuildId(id) => Some(id.into()),
                FileIdentity::Inode(_) => None,
            };
        } else if let Some(file) = path_of(map).file_name()
            && self.modules.len() < MAX_MODULES
        {
            self.modules.push(KernelModule { name: module_name(&file.to_string_lossy()), range });
        }
    }

    /// How far into the kernel or a module an address was, or 0 if it was in neither.
    pub fn offset_of(&self, address: KernelAddress) -> ModuleAddress {
        let module_ranges = self.modules.iter().map(|module| &module.range);
        for range in module_ranges.chain([&self.image]) {
            // Where perf could not see the addresses, it gives a start of 0.
            if range.start.0 > 0 && range.contains(&address) {
                return ModuleAddress(address.0 - range.start.0);
            }
        }
        ModuleAddress::UNKNOWN
    }

    /// The error says why the running kernel cannot name the recording's addresses.
    pub fn find_running(&self, header: &Header) -> Result<RunningKernel, String> {
        self.check_same_build(header)?;
        self.check_same_place()?;
        let symbols = KernelSymbols::load().map_err(|cause| cause.to_string())?;

        let mut unchanged = vec![self.image.clone()];
        let loaded = LoadedModules::read(Path::new("/proc/modules"));
        for module in &self.modules {
            if loaded.range_of(&module.name).is_some_and(|range| range.start == module.range.start) {
                unchanged.push(module.range.clone());
            }
        }
        Ok(RunningKernel { symbols, unchanged })
    }

    fn check_same_build(&self, header: &Header) -> Result<(), &'static str> {
        let is_same = if let Some(recorded) = self.build_id.as_ref().or(header.build_ids.get(IMAGE))
            && let Some(running) = running_build_id()
        {
            *recorded == running
        } else if header.kernel_release.is_empty() {
            return Err("the recording does not say which kernel ran");
        } else {
            header.is_same_system()
        };
        if !is_same {
            return Err("the recording is from another kernel than the one that runs here");
        }
        Ok(())
    }

    fn check_same_place(&self) -> Result<(), &'static str> {
        let landmark = match &self.landmark {
            Some(landmark) if landmark.address != 0 => landmark,
            _ => return Err("perf could not see the kernel's addresses"),
        };
        match address_of(&landmark.symbol) {
            None | Some(0) => Err(
                "this user may not see the kernel's addresses, which takes CAP_SYSLOG and kernel.kptr_restrict below 2",
            ),
            Some(address) if address != landmark.address => Err("the kernel has moved since, as it does at each boot"),
            Some(_) => Ok(()),
        }
    }
}

/// perf has `[snd_hda]` or `snd-hda.ko.xz` where /proc/modules has `snd_hda`.
fn module_name(file_name: &str) -> String {
    let stem = file_name.trim_matches(['[', ']']).split('.').next().unwrap_or_default();
    stem.replace('-', "_")
}

/// Where the running kernel has a symbol.
fn address_of(symbol: &str) -> Option<u64> {
    for line in BufReader::new(File::open("/proc/kallsyms").ok()?).lines() {
        let line = line.ok()?;
        let mut words = line.split(' ');
        let address = words.next()?;
        // The symbol's type stands between its address and its name.
        if words.nth(1) == Some(symbol) {
            return u64::from_str_radix(address, 16).ok();
        }
    }
    None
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

//! A folder in which fixtures are built, run and named.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use nperf_symbolize::{Access, Elf, ElfAddress, Frame, Search, Symbols};

pub const SPLIT_OFF: &str = "objcopy --only-keep-debug prog prog.debug && strip prog";
pub const LINK: &str = "objcopy --add-gnu-debuglink=prog.debug prog";

pub struct Lab {
    dir: tempfile::TempDir,
    /// How `prog` was built, and what it printed.
    recipe: String,
    output: String,
}

impl Lab {
    /// Runs a script that builds `prog`, then runs `prog`.
    pub fn build(recipe: &str) -> Lab {
        let mut lab = Lab::new();
        lab.output = lab.sh(&format!("{recipe} && ./prog"));
        lab.recipe = recipe.to_owned();
        lab
    }

    pub fn new() -> Lab {
        let lab = Lab { dir: tempfile::tempdir().unwrap(), recipe: String::new(), output: String::new() };
        for fixture in Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").read_dir().unwrap() {
            let fixture = fixture.unwrap();
            std::fs::copy(fixture.path(), lab.dir.path().join(fixture.file_name())).unwrap();
        }
        lab
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn sh(&self, script: &str) -> String {
        let output = Command::new("sh").args(["-ec", script]).current_dir(&self.dir).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// The address and line that the program printed after `label`.
    pub fn probe(&self, label: &str) -> (u64, u32) {
        let line = self.output.lines().find_map(|line| line.strip_prefix(label)).unwrap();
        let (address, line) = line.trim().split_once(' ').unwrap();
        (u64::from_str_radix(address, 16).unwrap(), line.parse().unwrap())
    }

    /// A symbol's address according to `nm`.
    pub fn address_of(&self, symbol: &str) -> u64 {
        u64::from_str_radix(self.sh(&format!("nm prog | awk '$3 == \"{symbol}\" {{ print $1 }}'")).trim(), 16).unwrap()
    }

    pub fn elf(&self, access: Access) -> Arc<Elf> {
        Arc::new(Elf::open(File::open(self.path("prog")).unwrap(), access).unwrap())
    }

    pub fn search(&self) -> Search {
        Search { path: self.path("prog"), ..Search::default() }
    }

    pub fn symbols(&self) -> Symbols {
        self.symbols_with(self.search())
    }

    pub fn symbols_with(&self, search: Search) -> Symbols {
        Symbols::new(self.elf(Access::Read), search, Access::Read)
    }

    pub fn names_at(&self, symbols: &Symbols, label: &str) -> Vec<String> {
        names(symbols, self.probe(label).0)
    }

    /// Checks every name and line of `calls.c`.
    pub fn assert_whole(&self, symbols: &Symbols) {
        let source = include_str!("../fixtures/calls.c");
        let line_of = |text| source.lines().position(|line| line.contains(text)).unwrap() as u32 + 1;
        let (address, line) = self.probe("inlined");
        let found = frames(symbols, address);
        assert_eq!(symbols.take_warnings(), [""; 0], "{}", self.recipe);
        let expected = [("outer", line_of("calls middle")), ("middle", line_of("calls inner")), ("inner", line)];
        assert_eq!(found.iter().map(|f| (&*f.function, f.line)).collect::<Vec<_>>(), expected, "{}", self.recipe);
        let path = self.path("calls.c").canonicalize().unwrap();
        assert!(found.iter().all(|frame| frame.file.as_deref() == path.to_str()), "{}: {found:?}", self.recipe);
        assert_eq!(self.names_at(symbols, "cloned"), ["cloned"], "{}", self.recipe);
    }

    pub fn assert_whole_both_ways(&self) {
        for access in [Access::Map, Access::Read] {
            self.assert_whole(&Symbols::new(self.elf(access), self.search(), access));
        }
    }
}

pub fn frames(symbols: &Symbols, address: u64) -> Vec<Frame> {
    let mut frames = Vec::new();
    symbols.lookup(ElfAddress(address), None, &mut frames);
    frames
}

pub fn names(symbols: &Symbols, address: u64) -> Vec<String> {
    frames(symbols, address).iter().map(|frame| frame.function.to_string()).collect()
}

/// Every name at any address of the file's code.
pub fn all_names(elf: &Elf, symbols: &Symbols) -> std::collections::BTreeSet<String> {
    let addresses = elf.code().into_iter().flat_map(|code| code.address..code.address + code.data.len() as u64);
    addresses.flat_map(|address| names(symbols, address)).collect()
}

/// A copy of `original` with a few bytes changed, and now and then cut short.
pub fn mutate(original: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..random.usize(1..12) {
        let at = random.usize(..bytes.len());
        let end = bytes.len().min(at + random.usize(1..9));
        match random.u8(..4) {
            0 => bytes[at..end].fill(0xff),
            1 => bytes[at..end].fill(0),
            _ => bytes[at] = random.u8(..),
        }
    }
    if random.u8(..10) == 0 {
        bytes.truncate(random.usize(..bytes.len()));
    }
    bytes
}

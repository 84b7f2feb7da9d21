//! A folder in which fixtures are built, run and named.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use nperf_symbolize::{Access, Elf, ElfAddress, Frame, Search, Symbols};

/// Commands that move the debug info of `prog` to a file of its own, and that link `prog` to that file.
pub const SPLIT_OFF: &str = "objcopy --only-keep-debug prog prog.debug && strip prog";
pub const LINK: &str = "objcopy --add-gnu-debuglink=prog.debug prog";

pub struct Lab {
    dir: tempfile::TempDir,
    /// How `prog` was built.
    recipe: String,
    /// What it printed.
    output: String,
}

/// A place in the program that the program itself has printed.
pub struct Probe {
    pub address: u64,
    pub line: u32,
}

impl Lab {
    /// Runs a script that builds `prog`, then runs `prog`.
    pub fn build(recipe: &str) -> Lab {
        let mut lab = Lab::new();
        lab.output = lab.sh(&format!("{recipe} && ./prog"));
        lab.recipe = recipe.to_owned();
        lab
    }

    /// A folder with a copy of the fixtures.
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

    /// Runs a script that must succeed, and returns its output.
    pub fn sh(&self, script: &str) -> String {
        let output = Command::new("sh").args(["-ec", script]).current_dir(&self.dir).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// The address and line that the program printed after `label`.
    pub fn probe(&self, label: &str) -> Probe {
        let line = self.output.lines().find_map(|line| line.strip_prefix(label)).unwrap();
        let (address, line) = line.trim().split_once(' ').unwrap();
        Probe { address: u64::from_str_radix(address, 16).unwrap(), line: line.parse().unwrap() }
    }

    /// A symbol's address according to `nm`.
    pub fn address_of(&self, symbol: &str) -> u64 {
        let address = self.sh(&format!("nm prog | awk '$3 == \"{symbol}\" {{ print $1 }}'"));
        u64::from_str_radix(address.trim(), 16).unwrap()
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
        names(symbols, self.probe(label).address)
    }

    /// Checks every name and line of `calls.c`.
    pub fn assert_whole(&self, symbols: &Symbols) {
        let source = include_str!("../fixtures/calls.c");
        let line_of = |text| source.lines().position(|line| line.contains(text)).unwrap() as u32 + 1;
        let Probe { address, line } = self.probe("inlined");
        let found = frames(symbols, address);
        assert_eq!(symbols.take_warnings(), [""; 0], "{}", self.recipe);
        let expected = [("outer", line_of("calls middle")), ("middle", line_of("calls inner")), ("inner", line)];
        let lines: Vec<_> = found.iter().map(|frame| (&*frame.function, frame.line)).collect();
        assert_eq!(lines, expected, "{}", self.recipe);
        let path = self.path("calls.c").canonicalize().unwrap();
        assert!(found.iter().all(|frame| frame.file.as_deref() == path.to_str()), "{}: {found:?}", self.recipe);
        assert_eq!(self.names_at(symbols, "cloned"), ["cloned"], "{}", self.recipe);
    }

    /// Checks `calls.c` with its files mapped, and with them read.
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
pub fn all_names(elf: &Elf, symbols: &Symbols) -> BTreeSet<String> {
    elf.code_ranges().flatten().flat_map(|address| names(symbols, address)).collect()
}

#[track_caller]
pub fn assert_one_warning(symbols: &Symbols, text: &str) {
    let warnings = symbols.take_warnings();
    assert!(warnings.len() == 1 && warnings[0].contains(text), "{warnings:?}");
}

/// How many mutations of each file a test tries. Set `NPERF_MUTATIONS` for a longer run.
pub fn rounds() -> u64 {
    const USUAL: u64 = 1500;
    std::env::var("NPERF_MUTATIONS").map_or(USUAL, |rounds| rounds.parse().unwrap())
}

/// A copy of `original` with a few bytes changed, and now and then cut short.
pub fn mutate(original: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    const MAX_CHANGES: usize = 11;
    const MAX_CHANGE_LEN: usize = 8;
    let mut bytes = original.to_vec();
    for _ in 0..random.usize(1..=MAX_CHANGES) {
        let at = random.usize(..bytes.len());
        let end = bytes.len().min(at + random.usize(1..=MAX_CHANGE_LEN));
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

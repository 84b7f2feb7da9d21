//! Builds and runs a fixture, and reads the samples that it dumps. `fixtures/dump.h` writes them.

use std::process::Command;

use nperf_unwind::{End, Frame, Registers, Sections, StackCopy, Walker};
use tempfile::TempDir;

use crate::process::Process;

pub const REGISTER_COUNT: usize = Registers::PERF_MASK.count_ones() as usize;

/// The word that each record of the dump begins with.
const SAMPLE: u64 = 0;
const MAPPING: u64 = 1;

pub struct Sample {
    pub registers: Registers,
    /// The true return addresses, innermost first, as far as the fixture tracks them.
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "only the x86-64 fixture tracks them"))]
    pub return_addresses: Vec<u64>,
    /// The address of the first byte of `stack`. It is below the stack pointer if the thread has switched stacks.
    pub stack_start: u64,
    pub stack: Vec<u8>,
}

pub struct Walk {
    pub frames: Vec<Frame>,
    pub end: End,
}

impl Walk {
    pub fn is_whole(&self) -> bool {
        matches!(self.end, End::Root)
    }
}

impl Sample {
    /// Walks a copy from the stack pointer up, and then goes on in the whole stack.
    pub fn walk(&self, walker: &mut Walker, process: &Process) -> Walk {
        self.walk_short_copy(walker, process, usize::MAX)
    }

    /// The same with a copy of at most `size` bytes.
    pub fn walk_short_copy(&self, walker: &mut Walker, process: &Process, size: usize) -> Walk {
        let sp = self.registers.sp();
        let above_sp = &self.stack[self.offset_of(sp)..];
        let mut copy = StackCopy::new(sp, &above_sp[..size.min(above_sp.len())]);
        let mut frames = Vec::new();
        let mut end = walker.walk(process, &self.registers, &mut copy, &mut frames);
        if let End::OutOfStack(cursor) = end {
            end = walker.resume(process, &cursor, &mut self.whole_stack(), &mut frames);
        }
        Walk { frames, end }
    }

    pub fn whole_stack(&self) -> StackCopy<'_> {
        StackCopy::new(self.stack_start, &self.stack)
    }

    /// Where an address is in `stack`.
    pub fn offset_of(&self, address: u64) -> usize {
        (address - self.stack_start) as usize
    }
}

struct Mapping {
    /// Its line in the `maps` file.
    line: String,
    /// Its contents, if it has no file.
    bytes: Vec<u8>,
}

pub struct Recording {
    /// There is at least one.
    pub samples: Vec<Sample>,
    mappings: Vec<Mapping>,
    /// Holds the program, which the mappings name.
    _folder: TempDir,
}

impl Recording {
    pub fn new(fixture: &str, flags: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let program = folder.path().join(fixture);
        let source = format!("{}/tests/walk/fixtures/{fixture}.c", env!("CARGO_MANIFEST_DIR"));
        let built = Command::new("gcc").args(flags.split(' ')).args([&source, "-pthread", "-o"]).arg(&program).status();
        assert!(built.expect("gcc is installed").success(), "cannot build {source}");
        let output = Command::new(&program).env_clear().output().unwrap();
        assert!(output.status.success(), "{}", output.status);

        let mut dump = Dump(&output.stdout);
        let mut samples = Vec::new();
        let mut mappings = Vec::new();
        while !dump.0.is_empty() {
            match dump.word() {
                SAMPLE => samples.push(dump.sample()),
                MAPPING => mappings.push(Mapping { line: String::from_utf8(dump.blob()).unwrap(), bytes: dump.blob() }),
                other => panic!("unknown record {other}"),
            }
        }
        assert!(!samples.is_empty(), "{fixture} dumped no sample");
        Self { samples, mappings, _folder: folder }
    }

    pub fn process(&self) -> Process {
        self.edited_process(|_| {})
    }

    /// The process, with the sections of each module changed by `edit`.
    pub fn edited_process(&self, mut edit: impl FnMut(&mut Sections)) -> Process {
        let mut process = Process::default();
        for mapping in &self.mappings {
            process.map(&mapping.line, &mapping.bytes, &mut edit);
        }
        process
    }
}

/// The part of a dump that has not been read yet.
struct Dump<'a>(&'a [u8]);

impl Dump<'_> {
    fn word(&mut self) -> u64 {
        u64::from_ne_bytes(self.0.split_off(..size_of::<u64>()).unwrap().try_into().unwrap())
    }

    fn blob(&mut self) -> Vec<u8> {
        let length = self.word() as usize;
        self.0.split_off(..length).unwrap().to_vec()
    }

    fn sample(&mut self) -> Sample {
        let values: Vec<u8> = (0..REGISTER_COUNT).flat_map(|_| self.word().to_ne_bytes()).collect();
        let registers = Registers::from_perf(Registers::PERF_MASK, &values).unwrap();
        let outermost_first = self.blob();
        let (words, _) = outermost_first.as_chunks();
        let return_addresses = words.iter().rev().map(|word| u64::from_ne_bytes(*word)).collect();
        let stack_start = self.word();
        Sample { registers, return_addresses, stack_start, stack: self.blob() }
    }
}

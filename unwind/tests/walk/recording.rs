//! Builds and runs a fixture, and reads the samples that it dumps.

use std::process::Command;

use nperf_unwind::{End, Frame, Registers, Sections, StackCopy, Walker};
use tempfile::TempDir;

use crate::process::Process;

pub struct Sample {
    pub registers: Registers,
    /// The true return addresses, innermost first, as far as the fixture tracks them.
    pub returns: Vec<u64>,
    pub low: u64,
    pub stack: Vec<u8>,
}

impl Sample {
    /// Walks a copy of at most `size` bytes, and then goes on in the whole stack.
    pub fn walk(&self, walker: &mut Walker, process: &Process, size: usize) -> (Vec<Frame>, End) {
        let sp = self.registers.sp();
        let copy = &self.stack[(sp - self.low) as usize..];
        let (mut copy, mut frames) = (StackCopy::new(sp, &copy[..size.min(copy.len())]), Vec::new());
        let end = match walker.walk(process, &self.registers, &mut copy, &mut frames) {
            End::OutOfStack(at) => walker.resume(process, &at, &mut StackCopy::new(self.low, &self.stack), &mut frames),
            end => end,
        };
        (frames, end)
    }
}

pub struct Recording {
    pub samples: Vec<Sample>,
    mappings: Vec<(String, Vec<u8>)>,
    _folder: TempDir,
}

impl Recording {
    pub fn new(fixture: &str, flags: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let program = folder.path().join(fixture);
        let source = format!("{}/tests/walk/fixtures/{fixture}.c", env!("CARGO_MANIFEST_DIR"));
        let built = Command::new("gcc").args(flags.split(' ')).args([&source, "-pthread", "-o"]).arg(&program).status();
        assert!(built.unwrap().success());
        let output = Command::new(&program).env_clear().output().unwrap();
        assert!(output.status.success(), "{}", output.status);
        let (mut input, mut samples, mut mappings) = (Input(&output.stdout), Vec::new(), Vec::new());
        while !input.0.is_empty() {
            if input.word() == 0 {
                let registers = Registers::from_perf(Registers::PERF_MASK, &input.blob()).unwrap();
                let returns = input.blob().as_chunks().0.iter().rev().map(|word| u64::from_ne_bytes(*word)).collect();
                samples.push(Sample { registers, returns, low: input.word(), stack: input.blob() });
            } else {
                mappings.push((String::from_utf8(input.blob()).unwrap(), input.blob()));
            }
        }
        Self { samples, mappings, _folder: folder }
    }

    pub fn process(&self, mut edit: impl FnMut(&mut Sections)) -> Process {
        let mut process = Process::default();
        self.mappings.iter().for_each(|(line, bytes)| process.map(line, bytes, &mut edit));
        process
    }
}

struct Input<'a>(&'a [u8]);

impl Input<'_> {
    fn word(&mut self) -> u64 {
        u64::from_ne_bytes(self.0.split_off(..8).unwrap().try_into().unwrap())
    }

    fn blob(&mut self) -> Vec<u8> {
        let length = self.word() as usize;
        self.0.split_off(..length).unwrap().to_vec()
    }
}

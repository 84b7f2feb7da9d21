//! Damaged unwind information, code and stacks end a walk, and nothing worse.

use std::sync::Arc;

use fastrand::Rng;
use nperf_unwind::{AddressSpace, Code, End, MAX_FRAMES, Memory, Method, Reason, Registers, Section, Walker};

use crate::recording::Recording;

fn damage(section: &mut Section, random: &mut Rng) {
    let mut bytes = (*section.data).as_ref().to_vec();
    if bytes.is_empty() {
        return;
    }
    for _ in 0..=bytes.len() >> random.u32(2..9) {
        let reach = if random.u8(..50) == 0 { bytes.len().min(16) } else { bytes.len() };
        bytes[random.usize(..reach)] = if random.bool() { random.u8(..) } else { 0xff };
    }
    if random.u8(..8) == 0 {
        bytes.truncate(random.usize(..bytes.len()));
    }
    section.data = Arc::new(bytes);
}

#[test]
fn damaged_sections_cut_stacks_and_never_panic() {
    let recording = Recording::new("roots", "-O2 -static -s");
    let (mut random, mut walker, mut cut) = (Rng::with_seed(2), Walker::new(Method::Auto), 0);
    for _ in 0..150 {
        let process = recording.process(|sections| {
            let all = sections.eh_frame.iter_mut().chain(&mut sections.eh_frame_hdr).chain(&mut sections.code);
            all.for_each(|section| damage(section, &mut random));
        });
        for sample in &recording.samples {
            let (frames, end) = sample.walk(&mut walker, &process, usize::MAX);
            assert!(frames.len() <= MAX_FRAMES);
            cut += usize::from(matches!(end, End::Cut(_)));
        }
    }
    assert!(cut > 50, "{cut}");
}

#[test]
fn a_damaged_table_of_entries_never_panics() {
    let recording = Recording::new("roots", "-O2");
    let (mut random, mut walker) = (Rng::with_seed(3), Walker::new(Method::Auto));
    for _ in 0..60 {
        let process =
            recording.process(|sections| sections.eh_frame_hdr.iter_mut().for_each(|s| damage(s, &mut random)));
        for sample in &recording.samples {
            assert!(sample.walk(&mut walker, &process, usize::MAX).0.len() <= MAX_FRAMES);
        }
    }
}

/// Answers every read with a word from a function of its address.
struct Endless<F>(F);

impl<F: FnMut(u64) -> u64> Memory for Endless<F> {
    fn read(&mut self, address: u64) -> Option<u64> {
        Some(self.0(address))
    }
}

#[test]
fn random_registers_and_stacks_give_only_executable_frames() {
    let recording = Recording::new("roots", "-O2");
    let (process, mut walker) = (recording.process(|_| {}), Walker::new(Method::Auto));
    let real = recording.samples.iter().flat_map(|sample| sample.walk(&mut walker, &process, usize::MAX).0);
    let code: Vec<u64> = real.map(|frame| frame.address + 1).collect();
    let mut random = Rng::with_seed(4);
    let mut word = |near: u64| match random.u8(..10) {
        0 => random.u64(..),
        1 => random.u64(..64).wrapping_sub(32),
        2 => near.wrapping_add(random.u64(..16) * 8).wrapping_sub(32),
        3..6 => code[random.usize(..code.len())] + random.u64(..4096),
        _ => code[random.usize(..code.len())],
    };
    for round in 0..4000 {
        let values: Vec<u8> = (0..33).flat_map(|_| word(1 << 40).to_ne_bytes()).collect();
        let mut registers = Registers::from_perf(Registers::PERF_MASK, &values).unwrap();
        if round % 2 == 0 {
            registers = Registers::from_pc_sp(registers.pc(), registers.sp());
        }
        let mut frames = Vec::new();
        walker.walk(&process, &registers, &mut Endless(&mut word), &mut frames);
        assert!(frames[1..].iter().all(|frame| process.code_at(frame.address).is_some()));
    }
}

/// JIT code everywhere.
struct Compiled;

impl AddressSpace for Compiled {
    fn code_at(&self, _: u64) -> Option<Code<'_>> {
        Some(Code::Anonymous)
    }

    fn read_code(&self, _: u64, _: &mut [u8]) -> usize {
        0
    }
}

/// Walks frame records from 1 MiB up, each linked to `next` of its own address.
fn walk_chain(method: Method, next: impl Fn(u64) -> u64) -> (usize, End) {
    let registers = Registers::from_perf(Registers::PERF_MASK, &(1_u64 << 20).to_ne_bytes().repeat(33)).unwrap();
    let mut frames = Vec::new();
    let end = Walker::new(method).walk(&Compiled, &registers, &mut Endless(next), &mut frames);
    (frames.len(), end)
}

#[test]
fn an_endless_chain_is_too_deep() {
    assert!(matches!(walk_chain(Method::Auto, |at| at + 16), (MAX_FRAMES, End::Cut(Reason::TooDeep))));
}

#[test]
fn a_circular_chain_is_cut() {
    assert!(matches!(walk_chain(Method::Auto, |at| at), (2, End::Cut(Reason::NoUnwindInfo))));
}

#[test]
fn a_chain_that_ends_in_zero_is_whole_only_if_frame_pointers_are_trusted() {
    let next = |at| if at == (1 << 20) + 32 { 0 } else { at + 16 };
    assert!(matches!(walk_chain(Method::FramePointers, next), (4, End::Root)));
    assert!(matches!(walk_chain(Method::Auto, next), (4, End::Cut(Reason::NoUnwindInfo))));
}

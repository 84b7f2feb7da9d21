//! Checks that damaged unwind information, code and stacks end a walk, and do nothing worse.

use std::sync::Arc;

use fastrand::Rng;
use nperf_unwind::{AddressSpace, Code, End, MAX_FRAMES, Memory, Method, Reason, Registers, Section, Walker};

use crate::recording::{REGISTER_COUNT, Recording};

/// Overwrites from a quarter to a 4096th of the bytes, and now and then cuts the section short. Heavy damage leaves
/// no entry that can be found, so it takes light damage to reach the code that steps by one.
fn damage(section: &mut Section, random: &mut Rng) {
    /// The first bytes say how to read the rest, so they get more than their share.
    const HEADER_LENGTH: usize = 16;

    let mut bytes = (*section.data).as_ref().to_vec();
    if bytes.is_empty() {
        return;
    }
    let changes = 1 + (bytes.len() >> random.u32(2..=12));
    for _ in 0..changes {
        let reach = if one_in(50, random) { bytes.len().min(HEADER_LENGTH) } else { bytes.len() };
        bytes[random.usize(..reach)] = if random.bool() { random.u8(..) } else { u8::MAX };
    }
    if one_in(8, random) {
        bytes.truncate(random.usize(..bytes.len()));
    }
    section.data = Arc::new(bytes);
}

fn one_in(chances: u8, random: &mut Rng) -> bool {
    random.u8(..chances) == 0
}

#[test]
fn damaged_sections_cut_stacks_and_never_panic() {
    let recording = Recording::new("roots", "-O2 -static -s");
    let mut random = Rng::with_seed(2);
    let mut walker = Walker::new(Method::Auto);
    let mut cut = 0;
    for _ in 0..300 {
        let process = recording.edited_process(|sections| {
            for section in sections.eh_frame.iter_mut().chain(&mut sections.eh_frame_hdr).chain(&mut sections.code) {
                damage(section, &mut random);
            }
        });
        for sample in &recording.samples {
            let walk = sample.walk(&mut walker, &process);
            assert!(walk.frames.len() <= MAX_FRAMES);
            if let End::Cut(_) = walk.end {
                cut += 1;
            }
        }
    }
    assert!(cut > 50, "only {cut} stacks were cut");
    assert!(walker.step_counts().framehop > 50, "framehop saw little of the damage: {:?}", walker.step_counts());
}

#[test]
fn a_damaged_table_of_entries_never_panics() {
    let recording = Recording::new("roots", "-O2");
    let mut random = Rng::with_seed(3);
    let mut walker = Walker::new(Method::Auto);
    let mut whole = 0;
    for _ in 0..60 {
        let process = recording.edited_process(|sections| {
            if let Some(header) = &mut sections.eh_frame_hdr {
                damage(header, &mut random);
            }
        });
        whole += recording.samples.iter().filter(|sample| sample.walk(&mut walker, &process).is_whole()).count();
    }
    assert!(whole > 50, "only {whole} stacks were whole");
    assert!(walker.step_counts().instructions > 10, "the damage hid few entries: {:?}", walker.step_counts());
}

/// Answers every read with a function of its address.
struct EndlessStack<F>(F);

impl<F: FnMut(u64) -> u64> Memory for EndlessStack<F> {
    fn read(&mut self, address: u64) -> Option<u64> {
        Some(self.0(address))
    }
}

/// Makes up the word at an address. Most are real return addresses, or lie near one.
fn random_word(address: u64, return_addresses: &[u64], random: &mut Rng) -> u64 {
    let return_address = return_addresses[random.usize(..return_addresses.len())];
    match random.u8(..10) {
        0 => random.u64(..),
        1 => random.i64(-32..32).cast_unsigned(),
        2 => address.wrapping_add_signed(8 * random.i64(-4..12)),
        3..6 => return_address + random.u64(..4096),
        _ => return_address,
    }
}

#[test]
fn random_registers_and_stacks_give_only_executable_frames() {
    const ROUNDS: usize = 4000;
    const STACK: u64 = 1 << 40;

    let recording = Recording::new("roots", "-O2");
    let process = recording.process();
    let mut walker = Walker::new(Method::Auto);
    let mut return_addresses = Vec::new();
    for sample in &recording.samples {
        return_addresses.extend(sample.walk(&mut walker, &process).frames.iter().map(|frame| frame.address + 1));
    }
    let mut random = Rng::with_seed(4);
    let mut word_at = |address| random_word(address, &return_addresses, &mut random);
    let mut callers = 0;
    for round in 0..ROUNDS {
        let values: Vec<u8> = (0..REGISTER_COUNT).flat_map(|_| word_at(STACK).to_ne_bytes()).collect();
        let mut registers = Registers::from_perf(Registers::PERF_MASK, &values).unwrap();
        if round % 2 == 0 {
            registers = Registers::from_pc_sp(registers.pc(), registers.sp());
        }
        let mut frames = Vec::new();
        walker.walk(&process, &registers, &mut EndlessStack(&mut word_at), &mut frames);
        for caller in &frames[1..] {
            assert!(process.code_at(caller.address).is_some(), "{caller:x?}");
            callers += 1;
        }
    }
    assert!(callers > ROUNDS / 2, "only {callers} callers were found");
}

/// A process with unreadable JIT code at every address.
struct AllGenerated;

impl AddressSpace for AllGenerated {
    fn code_at(&self, _: u64) -> Option<Code<'_>> {
        Some(Code::Anonymous)
    }

    fn read_code(&self, _: u64, _: &mut [u8]) -> usize {
        0
    }
}

const FIRST_RECORD: u64 = 1 << 20;
const RECORD_SIZE: u64 = 16;

/// Walks a chain of frame records, each linked to `next` of its own address. Gives the number of frames and the end.
fn walk_chain(method: Method, next: impl Fn(u64) -> u64) -> (usize, End) {
    let registers = Registers::from_perf(Registers::PERF_MASK, &FIRST_RECORD.to_ne_bytes().repeat(REGISTER_COUNT));
    let mut walker = Walker::new(method);
    let mut frames = Vec::new();
    let end = walker.walk(&AllGenerated, &registers.unwrap(), &mut EndlessStack(next), &mut frames);
    assert_eq!(walker.step_counts().frame_pointer, walker.step_counts().total());
    (frames.len(), end)
}

#[test]
fn an_endless_chain_is_too_deep() {
    let walk = walk_chain(Method::Auto, |record| record + RECORD_SIZE);
    assert!(matches!(walk, (MAX_FRAMES, End::Cut(Reason::TooDeep))), "{walk:x?}");
}

#[test]
fn a_circular_chain_is_cut() {
    let walk = walk_chain(Method::Auto, |record| record);
    assert!(matches!(walk, (2, End::Cut(Reason::NoUnwindInfo))), "{walk:x?}");
}

#[test]
fn a_chain_that_ends_in_zero_is_whole_only_if_frame_pointers_are_trusted() {
    let third_record = FIRST_RECORD + 2 * RECORD_SIZE;
    let next = |record| if record == third_record { 0 } else { record + RECORD_SIZE };
    assert!(matches!(walk_chain(Method::FramePointers, next), (4, End::Root)));
    assert!(matches!(walk_chain(Method::Auto, next), (4, End::Cut(Reason::NoUnwindInfo))));
}

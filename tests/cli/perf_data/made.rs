//! Writes recordings in perf's format by hand, so that any machine can test the reader.

const SAMPLE_TYPE: u64 = 0x1_3127; // IDENTIFIER, IP, TID, TIME, CALLCHAIN, PERIOD, REGS_USER and STACK_USER.
pub const PID: u64 = 77;
pub const KERNEL_ADDRESS: u64 = 0xffff_ffff_8100_0100;
const TASK: u64 = PID << 32 | PID;

fn bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

pub fn record(kind: u64, flags: u64, body: &[u8]) -> Vec<u8> {
    [&bytes(&[kind | flags << 32 | (8 + body.len() as u64) << 48]), body].concat()
}

/// A record with a name after its fields, as perf makes them up before the first sample.
fn named(kind: u64, fields: &[u64], name: &str) -> Vec<u8> {
    let mut name = name.as_bytes().to_vec();
    name.resize((name.len() + 1).next_multiple_of(8), 0);
    record(kind, 2, &[bytes(fields), name, bytes(&[TASK, 0, 0])].concat())
}

pub fn thread(name: &str) -> Vec<u8> {
    named(3, &[TASK], name)
}

/// Maps a file from its first byte.
pub fn mapping(start: u64, path: &str, inode: u64) -> Vec<u8> {
    named(10, &[TASK, start, 1 << 20, 0, 0, inode, 0, 5], path)
}

/// `event` counts from 1. With `registers`, the sample has those and a copy of the stack in place of a chain.
pub fn sample(event: u64, time: u64, period: u64, addresses: &[u64], registers: bool) -> Vec<u8> {
    let (mode, context) = if addresses[0] == KERNEL_ADDRESS { (1, -128i64) } else { (2, -512) };
    let mut words = vec![event, addresses[0], TASK, time, period];
    if registers {
        words.extend([0, 2, 0x7000, addresses[0], 16, addresses[0], addresses[0], 16]);
    } else {
        words.extend([&[1 + addresses.len() as u64, context as u64], addresses, &[0, 0]].concat());
    }
    record(9, mode, &bytes(&words))
}

pub fn lost(count: u64) -> Vec<u8> {
    record(2, 0, &bytes(&[1, count, TASK, 0, 1]))
}

pub fn round() -> Vec<u8> {
    record(68, 0, &[])
}

/// As perf does it: one zstd frame that never ends, cut anywhere, with the rounds outside it. `kind` is 81 or 83.
pub fn compressed(records: &[Vec<u8>], kind: u64) -> Vec<Vec<u8>> {
    let (mut out, mut frame) = (Vec::new(), vec![0x28, 0xb5, 0x2f, 0xfd, 0, 0]);
    for plain in records.split(|record| *record == round()) {
        for block in plain.concat().chunks(1000) {
            frame.extend([&(block.len() << 3).to_le_bytes()[..3], block].concat());
        }
        out.extend(std::mem::take(&mut frame).chunks(701).map(|part| match kind {
            81 => record(kind, 0, part),
            _ => record(kind, 0, &[&bytes(&[part.len() as u64]), part, &[0; 3]].concat()),
        }));
        out.push(round());
    }
    out
}

/// Software events by number: 1 is task-clock, 2 is page-faults. With a PMU above its low 32 bits, 0 is cycles.
fn attr(config: u64) -> Vec<u8> {
    let registers = if cfg!(target_arch = "aarch64") { 0b11 << 31 } else { 0b11 << 7 };
    bytes(&[96 << 32 | u64::from(config >> 32 == 0), config, 1000, SAMPLE_TYPE, 0, 1 << 18, 0, 0, 0, 0, registers, 0])
}

pub fn piped(events: &[u64], records: &[Vec<u8>]) -> Vec<u8> {
    let attrs = (1..).zip(events).flat_map(|(id, &config)| record(64, 0, &[attr(config), bytes(&[id])].concat()));
    [b"PERFILE2".to_vec(), bytes(&[16]), attrs.collect(), records.concat()].concat()
}

/// A finished file of task-clock samples, with the host, the kernel's release, the architecture and a clock anchor.
pub fn file(records: &[Vec<u8>], arch: &str) -> Vec<u8> {
    let text = |text: &str| [&(text.len() as u32 + 1).to_le_bytes()[..], text.as_bytes(), &[0]].concat();
    let features = [text("elsewhere"), text("5.4.0-other"), text(arch), bytes(&[1 << 32 | 1, 4_000_000_000 << 30, 0])];
    let data = records.concat();
    let (start, len) = (104 + 8 + 112, data.len() as u64);
    let head = bytes(&[104, 112, 112, 112, start, len, 0, 0, 1 << 3 | 1 << 4 | 1 << 6 | 1 << 29, 0, 0, 0]);
    let mut at = start + len + 16 * features.len() as u64;
    let places = features.iter().flat_map(|feature| {
        at += feature.len() as u64;
        bytes(&[at - feature.len() as u64, feature.len() as u64])
    });
    [b"PERFILE2".to_vec(), head, bytes(&[1]), attr(1), bytes(&[104, 8]), data, places.collect(), features.concat()]
        .concat()
}

//! Writes recordings in perf's format by hand, so that any machine can test the reader.

pub const KERNEL_ADDRESS: u64 = 0xffff_ffff_8100_0100;
const PID: u64 = 77;
/// The process's id and its main thread's, as one word.
const TASK: u64 = PID << 32 | PID;

// The kinds of record.
const LOST: u64 = 2;
const COMM: u64 = 3;
const SAMPLE: u64 = 9;
const MMAP2: u64 = 10;
const ATTRIBUTES: u64 = 64;
const ROUND: u64 = 68;
pub const COMPRESSED: u64 = 81;
pub const COMPRESSED2: u64 = 83;

// The flags of a record.
const IN_KERNEL: u64 = 1;
const IN_USER_SPACE: u64 = 2;

fn bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn record(kind: u64, flags: u64, body: &[u8]) -> Vec<u8> {
    let length = 8 + body.len() as u64;
    let header = kind | flags << 32 | length << 48;
    [&bytes(&[header]), body].concat()
}

/// A record with a name after its fields, as perf makes them up before the first sample.
fn named(kind: u64, fields: &[u64], name: &str) -> Vec<u8> {
    let mut name = name.as_bytes().to_vec();
    name.resize((name.len() + 1).next_multiple_of(8), 0);
    // The task, no time and no event.
    let trailer = bytes(&[TASK, 0, 0]);
    record(kind, IN_USER_SPACE, &[bytes(fields), name, trailer].concat())
}

pub fn thread(name: &str) -> Vec<u8> {
    named(COMM, &[TASK], name)
}

/// Maps a mebibyte of a file, from its first byte.
pub fn mapping(start: u64, path: &str, inode: u64) -> Vec<u8> {
    let protection = (libc::PROT_READ | libc::PROT_EXEC) as u64;
    // The zeros are the offset, the device and the inode's generation.
    named(MMAP2, &[TASK, start, 1 << 20, 0, 0, inode, 0, protection], path)
}

/// A sample with a chain of addresses, innermost first. `event` counts from 1.
pub fn sample(event: u64, time: u64, period: u64, addresses: &[u64]) -> Vec<u8> {
    const KERNEL_CONTEXT: u64 = -128i64 as u64;
    const USER_CONTEXT: u64 = -512i64 as u64;
    let is_in_kernel = addresses[0] == KERNEL_ADDRESS;
    let mut words = vec![event, addresses[0], TASK, time, period];
    words.push(1 + addresses.len() as u64);
    words.push(if is_in_kernel { KERNEL_CONTEXT } else { USER_CONTEXT });
    words.extend(addresses);
    // No registers, and no copy of the stack.
    words.extend([0, 0]);
    record(SAMPLE, if is_in_kernel { IN_KERNEL } else { IN_USER_SPACE }, &bytes(&words))
}

/// A sample in user space that has registers and a copy of the stack in place of a chain.
pub fn sample_with_registers(event: u64, time: u64, period: u64, address: u64) -> Vec<u8> {
    const ABI_64: u64 = 2;
    const STACK_POINTER: u64 = 0x7000;
    let mut words = vec![event, address, TASK, time, period];
    // An empty chain.
    words.push(0);
    words.extend([ABI_64, STACK_POINTER, address]);
    // The copy's room in bytes, its two words, and how many bytes were copied.
    words.extend([16, address, address, 16]);
    record(SAMPLE, IN_USER_SPACE, &bytes(&words))
}

pub fn lost(count: u64) -> Vec<u8> {
    let event = 1;
    record(LOST, 0, &bytes(&[event, count, TASK, 0, event]))
}

pub fn round() -> Vec<u8> {
    record(ROUND, 0, &[])
}

/// As perf does it: one zstd frame that never ends, cut anywhere, with the rounds outside it.
///
/// `kind` is [`COMPRESSED`] or [`COMPRESSED2`].
pub fn compressed(records: &[Vec<u8>], kind: u64) -> Vec<Vec<u8>> {
    /// zstd's magic number, no flags, and the smallest window.
    const FRAME_HEAD: [u8; 6] = [0x28, 0xb5, 0x2f, 0xfd, 0, 0];
    const BLOCK_BYTES: usize = 1000;
    /// No multiple of anything, so that the cuts fall inside blocks and records.
    const PART_BYTES: usize = 701;

    let mut out = Vec::new();
    let mut frame = FRAME_HEAD.to_vec();
    for records_of_round in records.split(|record| *record == round()) {
        for block in records_of_round.concat().chunks(BLOCK_BYTES) {
            // A raw block's header is three bytes, with its size above three bits of zeros.
            frame.extend(&(block.len() << 3).to_le_bytes()[..3]);
            frame.extend(block);
        }
        for part in frame.chunks(PART_BYTES) {
            if kind == COMPRESSED {
                out.push(record(kind, 0, part));
            } else {
                let padding = [0; 3];
                out.push(record(kind, 0, &[&bytes(&[part.len() as u64]), part, &padding].concat()));
            }
        }
        frame.clear();
        out.push(round());
    }
    out
}

const ATTRIBUTES_LEN: u64 = 96;

/// Software events by number: 1 is task-clock, 2 is page-faults. With a PMU above its low 32 bits, 0 is cycles.
fn attributes(config: u64) -> Vec<u8> {
    const HARDWARE: u64 = 0;
    const SOFTWARE: u64 = 1;
    const PERIOD: u64 = 1000;
    /// IDENTIFIER, IP, TID, TIME, CALLCHAIN, PERIOD, REGS_USER and STACK_USER.
    const SAMPLE_TYPE: u64 = 0x1_3127;
    const SAMPLE_ID_ALL: u64 = 1 << 18;
    const SP_AND_IP: u64 = if cfg!(target_arch = "aarch64") { 0b11 << 31 } else { 0b11 << 7 };
    let kind = if config >> 32 == 0 { SOFTWARE } else { HARDWARE };
    bytes(&[ATTRIBUTES_LEN << 32 | kind, config, PERIOD, SAMPLE_TYPE, 0, SAMPLE_ID_ALL, 0, 0, 0, 0, SP_AND_IP, 0])
}

/// A recording as perf writes it to a pipe. The events get the ids from 1 on.
pub fn piped(events: &[u64], records: &[Vec<u8>]) -> Vec<u8> {
    const HEADER_LEN: u64 = 16;
    let mut out = b"PERFILE2".to_vec();
    out.extend(bytes(&[HEADER_LEN]));
    for (id, &config) in (1..).zip(events) {
        out.extend(record(ATTRIBUTES, 0, &[attributes(config), bytes(&[id])].concat()));
    }
    out.extend(records.concat());
    out
}

/// Makes the one event of a recording ask for what `--call-graph lbr` does.
pub fn with_lbr_stacks(mut recording: Vec<u8>, config: u64) -> Vec<u8> {
    /// BRANCH_STACK in the first of these words of the attributes, and CALL_STACK in the second, are both bit 11.
    const SAMPLE_AND_BRANCH_TYPE: [usize; 2] = [3, 9];
    let attributes = attributes(config);
    let start = recording.windows(attributes.len()).position(|window| window == attributes).unwrap();
    for word in SAMPLE_AND_BRANCH_TYPE {
        recording[start + 8 * word + 1] |= 1 << 3;
    }
    recording
}

fn feature_text(text: &str) -> Vec<u8> {
    let length = text.len() as u32 + 1;
    [&length.to_le_bytes()[..], text.as_bytes(), &[0]].concat()
}

/// A finished file of task-clock samples, with the host, the kernel's release, the architecture and a clock anchor.
pub fn file(records: &[Vec<u8>], arch: &str) -> Vec<u8> {
    const HEADER_LEN: u64 = 104;
    /// A section's offset and length.
    const PLACE_LEN: u64 = 16;
    /// The one event's list of ids follows the header.
    const IDS_LEN: u64 = 8;
    const ENTRY_START: u64 = HEADER_LEN + IDS_LEN;
    const ENTRY_LEN: u64 = ATTRIBUTES_LEN + PLACE_LEN;
    const DATA_START: u64 = ENTRY_START + ENTRY_LEN;
    /// HOSTNAME, OSRELEASE, ARCH and CLOCK_DATA.
    const FEATURE_BITS: u64 = 1 << 3 | 1 << 4 | 1 << 6 | 1 << 29;

    // The version and the clock's id, a date, and the time at that date.
    let clock = bytes(&[1 << 32 | 1, 4_000_000_000 << 30, 0]);
    let features = [feature_text("elsewhere"), feature_text("5.4.0-other"), feature_text(arch), clock];
    let data = records.concat();

    let mut out = b"PERFILE2".to_vec();
    out.extend(bytes(&[HEADER_LEN, ENTRY_LEN]));
    // The places of the events, of the data, and of the event types, which are no longer used.
    out.extend(bytes(&[ENTRY_START, ENTRY_LEN, DATA_START, data.len() as u64, 0, 0]));
    out.extend(bytes(&[FEATURE_BITS, 0, 0, 0]));
    out.extend(bytes(&[1]));
    out.extend(attributes(1));
    out.extend(bytes(&[HEADER_LEN, IDS_LEN]));
    out.extend(data);

    let mut offset = out.len() as u64 + PLACE_LEN * features.len() as u64;
    for feature in &features {
        out.extend(bytes(&[offset, feature.len() as u64]));
        offset += feature.len() as u64;
    }
    out.extend(features.concat());
    out
}

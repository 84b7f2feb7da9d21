//! Jitdumps and perf maps that the tests write.

use std::io::Write;

use nperf_symbolize::{Frame, JitCode, JitLoad};
use tempfile::NamedTempFile;

use crate::lab::{mutate, rounds};

/// The last argument of `JitCode::refresh`.
const MORE_TO_COME: bool = false;
const LAST: bool = true;

/// The flags in a jitdump's header.
const TIMES_IN_NANOSECONDS: u64 = 0;
const TIMES_IN_CYCLES: u64 = 1;

const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;
const CODE_DEBUG_INFO: u32 = 2;
const CODE_UNWINDING_INFO: u32 = 4;
const UNKNOWN_RECORD: u32 = 99;

fn words(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

fn header(flags: u64) -> Vec<u8> {
    header_with_padding(flags, 0)
}

fn header_with_padding(flags: u64, padding: u32) -> Vec<u8> {
    let magic = 0x4a69_5444;
    let version = 1;
    let len = 40;
    let machine = 62;
    let pid = 1;
    let time = 0;
    let start = [magic, version, len, machine, padding, pid].map(u32::to_le_bytes).concat();
    [start, words(&[time, flags])].concat()
}

fn record(kind: u32, time: u64, fields: &[u64], rest: &[u8]) -> Vec<u8> {
    let after_len = [&words(&[time]), &words(fields), rest].concat();
    let len = (2 * size_of::<u32>() + after_len.len()) as u32;
    [&kind.to_le_bytes(), &len.to_le_bytes(), &after_len[..]].concat()
}

fn load(time: u64, start: u64, len: u64, name: &str) -> Vec<u8> {
    let name_and_code = [name.as_bytes(), b"\0", &vec![0; len as usize]].concat();
    record(CODE_LOAD, time, &[0, start, start, len, 0], &name_and_code)
}

/// An entry in a list of lines.
fn line(address: u64, line: u64, file: &[u8]) -> Vec<u8> {
    [&words(&[address, line]), file, b"\0"].concat()
}

/// `first` has lines and unwinding info, moves at 30, and `second` takes its old place at 40.
fn dump() -> Vec<u8> {
    let same_file = b"\xff";
    let lines = [line(0x1000, 7, b"a.js"), line(0x1010, 9, same_file)].concat();
    let records = [
        header(TIMES_IN_NANOSECONDS),
        record(CODE_DEBUG_INFO, 10, &[0x1000, 2], &lines),
        record(CODE_UNWINDING_INFO, 10, &[12, 4, 12], b"eh_framehead"),
        load(10, 0x1000, 0x21, "first"),
        record(UNKNOWN_RECORD, 20, &[], b"unknown"),
        record(CODE_MOVE, 30, &[0, 0x2000, 0x1000, 0x2000, 0x21, 0], b""),
        load(40, 0x1000, 0x40, "second"),
    ];
    records.concat()
}

fn frame(function: &str, file: Option<&str>, line: u32) -> Frame {
    Frame { function: function.into(), signature: None, file: file.map(Into::into), line }
}

fn frames_at(load: &JitLoad, address: u64) -> Vec<Frame> {
    let mut frames = Vec::new();
    load.frames(address, &mut frames);
    frames
}

fn name(code: &JitCode, address: u64, time: u64) -> Option<&str> {
    code.lookup(address, time).map(|load| &*load.name)
}

fn follow_map() -> (JitCode, NamedTempFile) {
    let mut code = JitCode::default();
    let file = NamedTempFile::new().unwrap();
    code.set_perf_map(file.reopen().unwrap());
    (code, file)
}

#[test]
fn moves_and_reuse_resolve_by_time_however_the_file_is_flushed() {
    for step in [1, 7, 4096] {
        let mut code = JitCode::default();
        let mut file = NamedTempFile::new().unwrap();
        code.add_jitdump(file.reopen().unwrap());
        for piece in dump().chunks(step) {
            file.write_all(piece).unwrap();
            code.refresh(100, MORE_TO_COME);
        }
        assert!(!code.refresh(200, LAST));
        assert_eq!([5, 15, 35, 45].map(|time| name(&code, 0x1008, time)), [None, Some("first"), None, Some("second")]);
        assert_eq!([15, 35].map(|time| name(&code, 0x2008, time)), [None, Some("first")]);
        assert_eq!(code.take_warnings(), [""; 0]);
    }
}

#[test]
fn lines_and_unwinding_info_move_with_the_code() {
    let mut code = JitCode::default();
    code.parse_jitdump(&dump());
    let load = code.lookup(0x2000, 50).unwrap();
    assert_eq!(frames_at(load, 0x200f), [frame("first", Some("a.js"), 7)]);
    assert_eq!(frames_at(load, 0x2010), [frame("first", Some("a.js"), 9)]);
    let (table, header) = load.unwind_info().unwrap();
    assert_eq!(table.address, 0x2028);
    assert_eq!(&*table.data, b"eh_frame");
    assert_eq!(header.unwrap().address, 0x2030);
    assert!(code.lookup(0x1000, 50).unwrap().unwind_info().is_none());
}

#[test]
fn v8s_lines_survive_garbled_file_names() {
    // V8 marks its header, and adds 0x40 to the address of each line.
    let v8_header = header_with_padding(TIMES_IN_NANOSECONDS, 0xdead_beef);
    let start = 0x7f00_0000_1000;
    let garbled = b"V\x03\x7f\0\0garbled.js";
    let lines = [line(start + 0x40, 1, garbled), line(start + 0x48, 3, garbled)].concat();
    let records = [v8_header, record(CODE_DEBUG_INFO, 1, &[start, 2], &lines), load(1, start, 16, "hot")];
    let mut code = JitCode::default();
    code.parse_jitdump(&records.concat());
    let load = code.lookup(start, 2).unwrap();
    assert_eq!(frames_at(load, start + 7), [frame("hot", None, 1)]);
    assert_eq!(frames_at(load, start + 8), [frame("hot", None, 3)]);
}

#[test]
fn cycle_counts_fall_back_to_the_order_of_reading() {
    let mut code = JitCode::default();
    code.parse_jitdump(&[header(TIMES_IN_CYCLES), load(1 << 60, 0x1000, 8, "early")].concat());
    code.refresh(100, MORE_TO_COME);
    code.parse_jitdump(&[header(TIMES_IN_CYCLES), load(1 << 61, 0x1000, 8, "late")].concat());
    assert_eq!([50, 150].map(|time| name(&code, 0x1000, time)), [Some("early"), Some("late")]);
}

#[test]
fn a_damaged_jitdump_keeps_what_came_before() {
    for damage in [&[0; 64], &load(45, 0x1000, 8, "half")[..30]] {
        let mut code = JitCode::default();
        code.parse_jitdump(&[&dump(), damage].concat());
        assert_eq!(name(&code, 0x1000, 50), Some("second"));
        assert_eq!(code.take_warnings().len(), 1);
    }
}

#[test]
fn bytes_that_a_forked_child_has_flushed_too_cost_nothing() {
    let numbered = |index: u64, name: &str| {
        let start = 0x1000 * index;
        let pid = 1;
        record(CODE_LOAD, 10, &[pid, start, start, 8, index], &[name.as_bytes(), &[0; 9]].concat())
    };
    let buffered = [header(TIMES_IN_NANOSECONDS), numbered(1, "first"), numbered(2, "second")].concat();
    let end_of_first = buffered.len() - numbered(2, "second").len();
    for repeated_from in [0, end_of_first - 12, buffered.len() - 12] {
        let mut code = JitCode::default();
        code.parse_jitdump(&[&buffered, &buffered[repeated_from..], &numbered(3, "third")].concat());
        assert_eq!([0x1000, 0x3000].map(|address| name(&code, address, 50)), [Some("first"), Some("third")]);
        assert_eq!(code.take_warnings(), [""; 0]);
    }

    let mut code = JitCode::default();
    code.parse_jitdump(&[buffered, vec![0; 64], numbered(4, "after a gap")].concat());
    assert_eq!(name(&code, 0x4000, 50), Some("after a gap"));
    assert_eq!(code.take_warnings().len(), 1);
}

#[test]
fn a_perf_map_reads_as_people_save_it() {
    let (mut code, mut file) = follow_map();
    write!(file, "\u{feff}0x1000 0x10 JS:*run a.js:1\r\n\r\nnonsense\nmore\n2000\t10  last").unwrap();
    assert!(code.refresh(10, MORE_TO_COME));
    assert_eq!([0x100f, 0x1010, 0x2000].map(|address| name(&code, address, 5)), [Some("JS:*run a.js:1"), None, None]);
    assert!(code.refresh(20, LAST));
    assert_eq!(name(&code, 0x2000, 5), Some("last"));
    assert_eq!(code.take_warnings().len(), 1);
}

#[test]
fn a_rewritten_perf_map_is_read_again() {
    let (mut code, file) = follow_map();
    let hole = "\0".repeat(300_000);
    let texts =
        ["1000 10 one\n9000 8 kept\n", "1000 10 two\n", "1000 10 three\n9000 8 kept\n", &(hole + "1000 10 four\n")];
    for (time, text) in (100..).step_by(100).zip(texts) {
        std::fs::write(&file, text).unwrap();
        assert!(code.refresh(time, MORE_TO_COME));
    }
    assert_eq!([50, 150, 250, 350].map(|time| name(&code, 0x1000, time).unwrap()), ["one", "two", "three", "four"]);
    assert_eq!(code.lookup(0x9000, 350).unwrap().time, 0);
    assert_eq!(code.take_warnings(), [""; 0]);
}

#[test]
fn a_jitdump_wins_over_the_perf_map() {
    let mut code = JitCode::default();
    code.parse_jitdump(&dump());
    code.parse_perf_map(b"1000 100 mapped\n");
    assert_eq!([0x1000, 0x1080].map(|address| name(&code, address, 50)), [Some("second"), Some("mapped")]);
}

#[test]
fn overlapping_loads_agree_with_a_plain_search_and_old_ones_are_forgotten() {
    struct Planned {
        time: u64,
        start: u64,
        len: u64,
    }
    let mut random = fastrand::Rng::with_seed(1);
    let mut loads = Vec::new();
    let mut file = header(TIMES_IN_NANOSECONDS);
    for time in 0..2000 {
        let planned = Planned { time, start: random.u64(..4096), len: random.u64(1..300) };
        file.extend(load(time, planned.start, planned.len, "f"));
        loads.push(planned);
    }
    let mut code = JitCode::default();
    code.parse_jitdump(&file);
    let mut found = 0;
    for _ in 0..2000 {
        let address = random.u64(..4500);
        let time = random.u64(..2100);
        let plain =
            loads.iter().rfind(|load| load.time <= time && (load.start..load.start + load.len).contains(&address));
        assert_eq!(code.lookup(address, time).map(|load| load.time), plain.map(|load| load.time));
        found += usize::from(plain.is_some());
    }
    assert!(found > 1000, "only {found} addresses were in any load");

    let oldest = std::sync::Arc::downgrade(code.lookup(loads[0].start, 0).unwrap());
    code.forget_before(1990);
    assert!(oldest.upgrade().is_none());
    for kept in &loads[1990..] {
        assert_eq!(code.lookup(kept.start, kept.time).unwrap().time, kept.time);
    }
}

#[test]
fn mutated_jit_files_never_panic() {
    let mut found = 0;
    for seed in 0..rounds() * 4 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut code = JitCode::default();
        code.parse_jitdump(&mutate(&dump(), &mut random));
        code.parse_perf_map(&mutate(b"1000 10 a\nffffffffffffff00 ff b\n0x2000 0 c\n1000 10 a\n", &mut random));
        code.forget_before(random.u64(..60));
        for address in [0, 0x1008, 0x2008, u64::MAX - 1] {
            let Some(load) = code.lookup(address, random.u64(..60)) else { continue };
            assert!(address - load.start < load.len, "seed {seed}");
            assert_eq!(frames_at(load, address).len(), 1, "seed {seed}");
            std::hint::black_box(load.unwind_info());
            found += 1;
        }
        // Each of the two files may have one.
        assert!(code.take_warnings().len() <= 2, "seed {seed}");
    }
    assert!(found > rounds(), "only {found} addresses were in any load");
}

//! Jitdumps and perf maps that the tests write.

use std::io::Write;

use nperf_symbolize::JitCode;
use tempfile::NamedTempFile;

use crate::damage::rounds;
use crate::lab::mutate;

fn words(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

fn header(flags: u64) -> Vec<u8> {
    [[0x4a69_5444_u32, 1, 40, 62, 0, 1].map(u32::to_le_bytes).concat(), words(&[0, flags])].concat()
}

fn record(kind: u64, time: u64, fields: &[u64], rest: &[u8]) -> Vec<u8> {
    let len = (16 + 8 * fields.len() + rest.len()) as u64;
    [&words(&[len << 32 | kind, time]), &words(fields), rest].concat()
}

fn load(time: u64, start: u64, len: u64, name: &str) -> Vec<u8> {
    record(0, time, &[0, start, start, len, 0], &[name.as_bytes(), &vec![0; 1 + len as usize]].concat())
}

/// `first` has lines and unwinding info, moves at 30, and `second` takes its old place at 40.
fn dump() -> Vec<u8> {
    let lines = [words(&[0x1000, 7]), b"a.js\0".to_vec(), words(&[0x1010, 9]), b"\xff\0".to_vec()].concat();
    let records = [
        header(0),
        record(2, 10, &[0x1000, 2], &lines),
        record(4, 10, &[12, 4, 12], b"eh_framehead"),
        load(10, 0x1000, 0x21, "first"),
        record(99, 20, &[], b"unknown"),
        record(1, 30, &[0, 0x2000, 0x1000, 0x2000, 0x21, 0], b""),
        load(40, 0x1000, 0x40, "second"),
    ];
    records.concat()
}

fn name(code: &JitCode, address: u64, time: u64) -> Option<&str> {
    code.lookup(address, time).map(|load| &*load.name)
}

fn follow_map() -> (JitCode, NamedTempFile) {
    let (mut code, file) = (JitCode::default(), NamedTempFile::new().unwrap());
    code.set_perf_map(file.reopen().unwrap());
    (code, file)
}

#[test]
fn moves_and_reuse_resolve_by_time_however_the_file_is_flushed() {
    for step in [1, 7, 4096] {
        let (mut code, mut file) = (JitCode::default(), NamedTempFile::new().unwrap());
        code.add_jitdump(file.reopen().unwrap());
        for piece in dump().chunks(step) {
            file.write_all(piece).unwrap();
            code.refresh(100, false);
        }
        assert!(!code.refresh(200, true));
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
    let mut frames = Vec::new();
    [0x200f, 0x2010].into_iter().for_each(|address| load.frames(address, &mut frames));
    assert_eq!(
        frames.iter().map(|f| (f.file.as_deref().unwrap(), f.line)).collect::<Vec<_>>(),
        [("a.js", 7), ("a.js", 9)]
    );
    let (table, header) = load.unwind_info().unwrap();
    assert_eq!((table.address, &*table.data, header.unwrap().address), (0x2028, &b"eh_frame"[..], 0x2030));
    assert!(code.lookup(0x1000, 50).unwrap().unwind_info().is_none());
}

#[test]
fn v8s_lines_survive_garbled_file_names() {
    let mut v8 = header(0);
    v8[16..20].copy_from_slice(&0xdead_beef_u32.to_le_bytes());
    let (start, garbled) = (0x7f00_0000_1000, b"V\x03\x7f\0\0garbled.js\0".to_vec());
    let lines = [words(&[start + 0x40, 1]), garbled.clone(), words(&[start + 0x48, 3]), garbled].concat();
    let mut code = JitCode::default();
    code.parse_jitdump(&[v8, record(2, 1, &[start, 2], &lines), load(1, start, 16, "hot")].concat());
    let mut frames = Vec::new();
    [7, 8].into_iter().for_each(|offset| code.lookup(start, 2).unwrap().frames(start + offset, &mut frames));
    assert_eq!(frames.into_iter().map(|frame| (frame.file, frame.line)).collect::<Vec<_>>(), [(None, 1), (None, 3)]);
}

#[test]
fn cycle_counts_fall_back_to_the_order_of_reading() {
    let mut code = JitCode::default();
    code.parse_jitdump(&[header(1), load(1 << 60, 0x1000, 8, "early")].concat());
    code.refresh(100, false);
    code.parse_jitdump(&[header(1), load(1 << 61, 0x1000, 8, "late")].concat());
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
fn a_perf_map_reads_as_people_save_it() {
    let (mut code, mut file) = follow_map();
    write!(file, "\u{feff}0x1000 0x10 JS:*run a.js:1\r\n\r\nnonsense\nmore\n2000\t10  last").unwrap();
    assert!(code.refresh(10, false));
    assert_eq!([0x100f, 0x1010, 0x2000].map(|address| name(&code, address, 5)), [Some("JS:*run a.js:1"), None, None]);
    assert!(code.refresh(20, true));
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
        assert!(code.refresh(time, false));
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
    let mut random = fastrand::Rng::with_seed(1);
    let loads: Vec<_> = (0..2000).map(|time| (time, random.u64(..4096), random.u64(1..300))).collect();
    let records = loads.iter().flat_map(|&(time, start, len)| load(time, start, len, "f"));
    let mut code = JitCode::default();
    code.parse_jitdump(&header(0).into_iter().chain(records).collect::<Vec<_>>());
    for _ in 0..2000 {
        let (address, time) = (random.u64(..4500), random.u64(..2100));
        let plain = loads.iter().rfind(|&&(at, start, len)| at <= time && (start..start + len).contains(&address));
        assert_eq!(code.lookup(address, time).map(|load| load.time), plain.map(|load| load.0));
    }
    let oldest = std::sync::Arc::downgrade(code.lookup(loads[0].1, 0).unwrap());
    code.forget_before(1990);
    assert!(oldest.upgrade().is_none());
    assert!(loads[1990..].iter().all(|&(time, start, _)| code.lookup(start, time).unwrap().time == time));
}

#[test]
fn mutated_jit_files_never_panic() {
    for seed in 0..rounds() * 4 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut code = JitCode::default();
        code.parse_jitdump(&mutate(&dump(), &mut random));
        code.parse_perf_map(&mutate(b"1000 10 a\nffffffffffffff00 ff b\n0x2000 0 c\n1000 10 a\n", &mut random));
        code.forget_before(random.u64(..60));
        for address in [0, 0x1008, 0x2008, u64::MAX - 1] {
            let Some(load) = code.lookup(address, random.u64(..60)) else { continue };
            assert!(address - load.start < load.len, "seed {seed}");
            load.frames(address, &mut Vec::new());
            load.unwind_info();
        }
        assert!(code.take_warnings().len() <= 2);
    }
}

//! The native format gives back what went in, and owns up to all damage.

use std::time::Duration;

use fastrand::Rng;

use super::made_up::{
    MS, add, bytes, entries, grow, gzip, large_profile, meta, milliseconds, open, random_profile, server, text,
};
use crate::Filter;
use crate::base::{ErrorKind, ModuleAddress, Pid, Tid, Time};
use crate::format::native::{MAGIC, MAX_DEPTH, Writer};
use crate::format::{FORMATS, Format, Style};
use crate::profile::log::{CHUNK_ENTRIES, Entry, deflate};
use crate::profile::marks::{Instance, Mark, Wakers};
use crate::profile::tables::{Frame, Location, Module, ModuleKind, StackId, Thread};
use crate::profile::{Meta, Profile, ProfileBuilder, Quality, State, Trace};

fn assert_same(read: &Profile, written: &Profile) {
    let mut written = written.clone();
    written.show_first_with_samples();
    assert_eq!(read.others.len(), written.others.len());
    for (read, written) in read.each_series().zip(written.each_series()) {
        assert_eq!((&read.meta, &read.quality), (&written.meta, &written.quality));
        assert_eq!((&read.tables, &read.totals), (&written.tables, &written.totals));
        assert_eq!(entries(&read), entries(&written));
    }
}

/// A file as a recorder writes it, with the profile that it holds.
fn streamed(seed: u64) -> (Vec<u8>, Profile) {
    let mut builder = ProfileBuilder::new(meta(), Quality::default());
    let mut dice = Rng::with_seed(seed);
    let mut file = Vec::new();
    let mut writer = Writer::new(&mut file, Time::ZERO).unwrap();
    for _ in 0..4 {
        let renamed = grow(&mut builder, &mut dice);
        builder.seal();
        writer.append(&builder.profile, &renamed, &[]).unwrap();
    }
    let profile = builder.finish();
    writer.finish(&profile).unwrap();
    (file, profile)
}

/// The magic number and the version.
const HEADER_LEN: usize = 12;
/// A chunk's kind and length before its payload, and its checksum after it.
const FRAMING_LEN: usize = 12;

/// Each one's kind and payload.
type Chunks = Vec<([u8; 4], Vec<u8>)>;

fn split(file: &[u8]) -> Chunks {
    let mut chunks = Vec::new();
    let mut rest = &file[HEADER_LEN..];
    while !rest.is_empty() {
        let length = u32::from_le_bytes(rest[4..8].try_into().unwrap()) as usize;
        chunks.push((rest[..4].try_into().unwrap(), rest[8..8 + length].to_vec()));
        rest = &rest[FRAMING_LEN + length..];
    }
    chunks
}

/// Puts chunks together as `docs/format.md` says.
fn join(chunks: &Chunks) -> Vec<u8> {
    let version = 1u32.to_le_bytes();
    let mut file = [&MAGIC[..], &version].concat();
    let mut checksum = flate2::Crc::new();
    checksum.update(&file);
    for (kind, payload) in chunks {
        let chunk = [&kind[..], &(payload.len() as u32).to_le_bytes(), payload].concat();
        checksum.update(&chunk);
        file.extend(chunk);
        file.extend(checksum.sum().to_le_bytes());
    }
    file
}

/// Changes what a chunk holds, whether or not it is deflated.
fn edit((kind, payload): &mut ([u8; 4], Vec<u8>), change: impl FnOnce(&mut Vec<u8>)) {
    if [b"INFO", b"PROG", b"DONE"].contains(&&*kind) {
        return change(payload);
    }
    // These tests have few series, so the number of one takes a byte.
    let packed = payload.split_off(usize::from(kind == b"more"));
    let mut plain = crate::profile::log::inflate(&packed, 1 << 20).unwrap();
    change(&mut plain);
    payload.extend(deflate(&plain));
}

#[test]
fn a_log_that_was_spilled_without_compression_is_saved_with_it() {
    let build = |mut builder: ProfileBuilder| {
        let thread = builder.thread(Thread::new(Pid(1), Tid(1), "main".into(), "node".into()));
        let trace = builder.trace(Trace::new(thread, StackId::EMPTY, State::Running));
        for number in 0..3 * CHUNK_ENTRIES as u64 {
            builder.push(Entry { time: meta().start + Duration::from_micros(number), trace, cpu: None, weight: 1000 });
        }
        builder.finish()
    };
    let new_builder = || ProfileBuilder::new(meta(), Quality::default());
    let [spilled, plain] = [new_builder().spilling(), new_builder()].map(build);
    assert_same(&spilled, &plain);
    let [spilled, plain] = [spilled, plain].map(|profile| bytes(&profile, Format::Native, &Style::default()));
    assert!(spilled == plain, "{} bytes, not {}", spilled.len(), plain.len());
}

#[test]
fn a_saved_profile_comes_back_unchanged() {
    for seed in 0..100 {
        let mut profile = random_profile(seed);
        profile.quality.warn("something was lost");
        let file = bytes(&profile, Format::Native, &Style::default());
        assert_same(&open(&file).unwrap(), &profile);
        assert_same(&open(gzip(&file)).unwrap(), &profile);
    }
}

#[test]
fn a_streamed_profile_comes_back_with_its_latest_names() {
    for seed in 0..100 {
        let (file, profile) = streamed(seed);
        assert_same(&open(file).unwrap(), &profile);
    }
}

#[test]
fn every_cut_and_every_changed_byte_gives_a_warning_or_a_refusal() {
    let (file, whole) = streamed(3);
    let whole = entries(&whole);
    assert!(!whole.is_empty(), "this seed gives no entries");
    let mut most_kept = 0;
    for at in 0..file.len() {
        let flipped = |bits: u8| [&file[..at], &[file[at] ^ bits], &file[at + 1..]].concat();
        for damaged in [file[..at].to_vec(), flipped(0x5a), flipped(1 << (at % 8))] {
            let Ok(part) = open(damaged) else { continue };
            assert!(!part.quality.warnings.is_empty(), "byte {at}");
            assert!(whole.starts_with(&entries(&part)), "byte {at}");
            assert!(part.tables.locations.rows().all(|location| !location.frames.is_empty()));
            most_kept = most_kept.max(entries(&part).len());
        }
    }
    assert_eq!(most_kept, whole.len());
}

#[test]
fn a_missing_or_repeated_chunk_and_bytes_past_the_end_are_noticed() {
    let (file, _) = streamed(4);
    let mut start = HEADER_LEN;
    for (_, payload) in split(&file) {
        let end = start + FRAMING_LEN + payload.len();
        for damaged in [[&file[..start], &file[end..]].concat(), [&file[..end], &file[start..]].concat()] {
            if let Ok(part) = open(damaged) {
                assert!(!part.quality.warnings.is_empty(), "byte {start}");
            }
        }
        start = end;
    }
    assert_eq!(start, file.len());
}

#[test]
fn later_releases_can_add_optional_chunks_and_columns() {
    let (file, profile) = streamed(5);
    let mut chunks = split(&file);
    for chunk in &mut chunks {
        edit(chunk, |plain| plain.extend(b"a new column"));
    }
    chunks.insert(3, (*b"note", b"a new kind".to_vec()));
    assert_same(&open(join(&chunks)).unwrap(), &profile);

    chunks[3].0 = *b"NOTE";
    let error = open(join(&chunks)).unwrap_err();
    assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains("NOTE"), "{error}");
}

#[test]
fn a_newer_version_is_refused_by_name() {
    let (mut file, _) = streamed(6);
    file[8] = 2;
    let error = open(file).unwrap_err();
    assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains("version 2"), "{error}");
}

#[test]
fn nonsense_with_good_checksums_is_refused_or_safe_to_write_in_any_format() {
    let mut dice = Rng::with_seed(7);
    let mut refused = 0;
    let mut read = 0;
    for seed in 0..400 {
        let mut chunks = split(&streamed(seed % 8).0);
        let at = dice.usize(..chunks.len() - 1);
        edit(&mut chunks[at], |plain| {
            let at = dice.usize(..plain.len());
            let largest_number = [vec![0xff; 9], vec![1]].concat();
            plain.splice(at..=at, if dice.bool() { vec![dice.u8(..)] } else { largest_number });
        });
        let Ok(profile) = open(join(&chunks)) else {
            refused += 1;
            continue;
        };
        read += 1;
        for write in FORMATS.iter().filter_map(|(format, ..)| format.writer().ok()) {
            write(&profile, &Style { count_samples: dice.bool(), ..Style::default() }, &mut std::io::sink()).unwrap();
        }
    }
    assert!(refused > 20 && read > 20, "{refused} refused, {read} read");
}

#[test]
fn depth_and_expansion_have_limits() {
    let recursion = |depth| {
        let mut builder = ProfileBuilder::new(meta(), Quality::default());
        add(&mut builder, (1, "main"), &vec!["again"; depth], State::Running, 0, MS);
        bytes(&builder.finish(), Format::Native, &Style::default())
    };
    let deepest = open(recursion(MAX_DEPTH)).unwrap();
    assert_eq!(text(&deepest, Format::Folded).matches(";again").count(), MAX_DEPTH);
    assert!(open(recursion(MAX_DEPTH + 1)).unwrap_err().to_string().contains("32768"));

    let mut chunks = split(&recursion(1));
    chunks.insert(1, (*b"FILE", deflate(&vec![0; 1 << 20])));
    assert!(open(join(&chunks)).unwrap_err().to_string().contains("too large"));
}

/// A stack of that many locations, each with that many inlined frames, in each of some threads.
fn inlined_deeply(locations: usize, frames: usize, threads: u32) -> Vec<u8> {
    let mut builder = ProfileBuilder::new(meta(), Quality::default());
    let module = builder.module(Module { kind: ModuleKind::Elf, path: "app".into(), build_id: Box::default() });
    let frames = vec![Frame::named(builder.function("f")); frames].into();
    let location =
        builder.location(Location { module, address: ModuleAddress(0), start: ModuleAddress(0), frames, named: true });
    let mut stack = StackId::EMPTY;
    for _ in 0..locations {
        stack = builder.stack(stack, location);
    }
    for tid in 1..=threads {
        let thread = builder.thread(Thread::new(Pid(1), Tid(tid), tid.to_string().into(), "app".into()));
        let trace = builder.trace(Trace::new(thread, stack, State::Running));
        builder.push(Entry { time: Time::ZERO, trace, cpu: None, weight: 1 });
    }
    bytes(&builder.finish(), Format::Native, &Style::default())
}

#[test]
fn a_small_file_cannot_stand_for_billions_of_frames() {
    assert!(open(inlined_deeply(MAX_DEPTH, 4096, 1)).unwrap_err().to_string().contains("limit of 1,048,576"));
    let in_many_threads = open(inlined_deeply(256, 4096, 100)).unwrap();
    let error = in_many_threads.write(Format::Folded, std::io::sink()).unwrap_err().to_string();
    assert!(error.contains("limit") && error.contains("filter it down"), "{error}");
    open(inlined_deeply(16_384, 8, 4)).unwrap().write(Format::Folded, std::io::sink()).unwrap();
}

#[test]
fn a_file_whose_tables_start_afresh_reads_as_one_profile() {
    let earlier = large_profile();
    let current = server();
    let mut file = Vec::new();
    let mut writer = Writer::new(&mut file, Time::ZERO).unwrap();
    writer.put_earlier_part(&earlier).unwrap();
    writer.finish(&current).unwrap();
    let both = open(file).unwrap();
    assert_eq!(both.summary().weight, earlier.summary().weight + current.summary().weight);
    assert_eq!(both.meta, current.meta);
}

#[test]
fn a_sample_takes_under_fourteen_bytes_with_its_names() {
    let profile = large_profile();
    let file = bytes(&profile, Format::Native, &Style::default());
    assert!(file.len() < 14 * 50_000, "{} bytes", file.len());
    assert_eq!(open(file).unwrap().totals, profile.totals);
}

#[test]
fn a_wait_that_is_still_open_is_in_a_cut_file_once_and_gives_way_to_the_ended_one() {
    let mut builder = ProfileBuilder::new(Meta { has_raw_waits: true, ..meta() }, Quality::default());
    add(&mut builder, (1, "main"), &["main", "sleep"], State::Blocked, 0, 10 * MS);
    builder.seal();
    let first = entries(&builder.profile)[0];
    let open_wait = Entry { time: meta().start + milliseconds(20), weight: 30 * MS, ..first };

    let mut file = Vec::new();
    let mut writer = Writer::new(&mut file, Time::ZERO).unwrap();
    writer.append(&builder.profile, &[], &[open_wait]).unwrap();
    let mut rest = Vec::new();
    let writer = writer.continue_in(&mut rest);
    add(&mut builder, (1, "main"), &["main", "sleep"], State::Blocked, 20, 50 * MS);
    writer.finish(&builder.finish()).unwrap();

    let lengths = |file: &[u8]| entries(&open(file).unwrap()).iter().map(|wait| wait.weight / MS).collect::<Vec<_>>();
    // The recorder was alive until the end of the profile, and would have told of the wait's end.
    assert_eq!(lengths(&file), [10, 80]);
    assert_eq!(lengths(&[file, rest].concat()), [10, 50]);
}

#[test]
fn marks_outlast_saving_filtering_and_merging() {
    let mut profile = server();
    let start = profile.meta.start;
    for height in [1, 2] {
        let during = start + milliseconds(4 * height)..start + milliseconds(4 * height + 2);
        let instance =
            Instance { name: "block".into(), value: Some(height), tid: Tid(11), during, future: None, skipped: 0 };
        profile.marks.push(Mark::Instance(instance));
    }
    profile.marks.seal();
    profile.meta.wakers = Wakers::Seen;
    let values =
        |profile: &Profile| profile.span_instances().filter_map(|instance| instance.value()).collect::<Vec<_>>();

    let read = open(bytes(&profile, Format::Native, &Style::default())).unwrap();
    assert_eq!((values(&read), read.meta.wakers), (vec![1, 2], Wakers::Seen));
    let later = read.filter(&Filter::new().time(milliseconds(7)..)).unwrap();
    assert_eq!((values(&later), later.meta.wakers), (vec![2], Wakers::Seen));
    assert_eq!(read.filter(&Filter::new().tid(11)).unwrap().meta.wakers, Wakers::NotRecorded);
    assert_eq!(values(&Profile::merge(vec![("all".into(), read), ("later".into(), later)]).unwrap()), [1, 2]);
}

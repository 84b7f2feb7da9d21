//! The made-up profiles that the tests of the formats share, and ways to write and read them in memory.

use std::time::{Duration, SystemTime};

use fastrand::Rng;

use crate::base::{ModuleAddress, Pid, Tid, Time};
use crate::format::Style;
use crate::profile::log::Entry;
use crate::profile::tables::{Frame, Id, Location, LocationId, Module, ModuleKind, Signature, SpanId, StackId, Thread};
use crate::profile::{
    Completion, Cut, Ending, Gap, Measure, Meta, ProfileBuilder, Quality, SeriesId, StackSource, Tally, Trace,
    WaitFacts,
};
use crate::{Format, Profile, Result, State};

pub(super) const MS: u64 = 1_000_000;

pub(super) fn milliseconds(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub(super) fn meta() -> Meta {
    Meta {
        target: "./server".into(),
        host: "alpha".into(),
        event: "task-clock".into(),
        period: MS,
        frequency: 1000,
        off_cpu: true,
        start: Time::from_nanos(5000 * MS),
        started_at: Some(SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000)),
        duration: milliseconds(100),
        ..Meta::default()
    }
}

/// Adds an entry at `at` milliseconds. Frames are outermost first, and `a+b` has `b` inlined into `a`.
///
/// The frames `span NAME`, `cut`, `borrowed` and `uncertain` set those facts of the trace.
pub(super) fn add(
    builder: &mut ProfileBuilder,
    (tid, name): (u32, &str),
    frames: &[&str],
    state: State,
    at: u64,
    weight: u64,
) {
    let thread = builder.thread(Thread::new(Pid(10), Tid(tid), name.into(), "server".into()));
    let module =
        builder.module(Module { kind: ModuleKind::Elf, path: "/bin/server".into(), build_id: [0xab, 1].into() });
    let mut trace = Trace::new(thread, StackId::EMPTY, state);
    for &frame in frames {
        if let Some(name) = frame.strip_prefix("span ") {
            trace.span = builder.span(trace.span, name);
        } else if frame == "borrowed" {
            trace.wait.source = StackSource::Borrowed;
        } else if frame == "uncertain" {
            trace.wait.is_uncertain = true;
        } else if frame == "cut" {
            trace.cut = Some(Cut::NoUnwindInfo);
        } else {
            let file = builder.file("src/server.rs");
            let frames = frame.split('+').map(|name| Frame { file, line: 7, ..Frame::named(builder.function(name)) });
            let frames: Box<[_]> = frames.collect();
            let address = ModuleAddress(0x1000 + 16 * u64::from(frames[0].function.0));
            let location = builder.location(Location { module, address, start: address, frames, named: true });
            trace.stack = builder.stack(trace.stack, location);
        }
    }
    let trace = builder.trace(trace);
    builder.push(Entry { time: builder.profile.meta.start + milliseconds(at), trace, cpu: Some(0), weight });
}

/// Two threads, with every marker. The wait is logged after samples that came later.
pub(super) fn server() -> Profile {
    let mut builder = ProfileBuilder::new(meta(), Quality::default());
    let main = (10, "main");
    let worker = (11, "worker");
    add(&mut builder, main, &["cut", "poll"], State::Running, 0, MS);
    add(&mut builder, main, &[], State::Kernel, 1, MS);
    for at in [0, 1, 12] {
        add(&mut builder, worker, &["span block", "span hash", "run", "hash+Vec<u8>::mix"], State::Running, at, MS);
    }
    add(&mut builder, worker, &["run"], State::Running, 13, MS);
    add(&mut builder, worker, &["span block", "run", "read"], State::Blocked, 2, 10 * MS);
    builder.finish()
}

fn random_name(dice: &mut Rng) -> String {
    const PIECES: [&str; 14] = ["a", "b", "main", " ", "1", ".", "<T>", "&", "é", ";", "\n", "\u{1b}", "\"", "# "];
    (0..dice.usize(0..4)).map(|_| PIECES[dice.usize(..PIECES.len())]).collect()
}

/// Adds a few rows to every table, and returns the locations that were named late.
pub(super) fn grow(builder: &mut ProfileBuilder, dice: &mut Rng) -> Vec<LocationId> {
    let number = |dice: &mut Rng| dice.u64(..) >> dice.u32(0..64);
    let kind = [ModuleKind::Elf, ModuleKind::Kernel, ModuleKind::Jit, ModuleKind::Unknown][dice.usize(..4)];
    let module = builder.module(Module { kind, path: random_name(dice).into(), build_id: [dice.u8(..)].into() });
    let mut renamed = Vec::new();
    for _ in 0..dice.usize(1..6) {
        builder.unnamed_location(module, ModuleAddress(number(dice)), ModuleAddress(number(dice)));
        let location = LocationId::from_index(dice.usize(..builder.profile.tables.locations.len()));
        let frames = (0..dice.usize(0..4)).map(|_| Frame {
            function: builder.function(&random_name(dice)),
            signature: builder.signature(Signature::between("é", ["é", "é(int)", "è()"][dice.usize(..3)])),
            file: builder.file(&random_name(dice)),
            line: number(dice) as u32,
        });
        let frames = frames.collect();
        builder.name(location, ModuleAddress(number(dice)), frames);
        renamed.push(location);
    }
    for _ in 0..dice.usize(0..12) {
        let tables = &builder.profile.tables;
        let caller = StackId::from_index(dice.usize(..tables.stacks.len()));
        let location = LocationId::from_index(dice.usize(..tables.locations.len()));
        let parent = SpanId::from_index(dice.usize(..tables.spans.len()));
        let name = random_name(dice).into();
        let process = random_name(dice).into();
        let trace = Trace {
            thread: builder.thread(Thread::new(Pid(dice.u32(1..)), Tid(dice.u32(1..)), name, process)),
            span: if dice.bool() { parent } else { builder.span(parent, &random_name(dice)) },
            stack: if dice.bool() { caller } else { builder.stack(caller, location) },
            state: [State::Running, State::Blocked, State::Preempted, State::Kernel, State::Unsampled][dice.usize(..5)],
            cut: dice.bool().then(|| Cut::from_number(dice.u64(1..15))),
            gap: dice.bool().then(|| Gap::from_number(dice.u64(1..9))),
            completion: [Completion::None, Completion::Stitched, Completion::Learned][dice.usize(..3)],
            wait: WaitFacts {
                source: [StackSource::Own, StackSource::Missing, StackSource::Borrowed][dice.usize(..3)],
                stack_pointer: dice.bool().then(|| dice.i32(..)),
                is_sum: dice.bool(),
                is_uncertain: dice.bool(),
                ending: Ending::ALL.get(dice.usize(..20)).copied(),
            },
        };
        let trace = builder.trace(trace);
        for _ in 0..dice.usize(0..3) {
            let cpu = dice.bool().then(|| dice.u32(..256));
            let series = random_series(builder, dice);
            builder.push_to(
                series,
                Entry { time: Time::from_nanos(number(dice)), trace, cpu, weight: number(dice) >> 10 },
            );
        }
    }
    builder.profile.meta.duration += milliseconds(1);
    let lost = dice.u64(..2);
    let start = meta().start;
    let series = random_series(builder, dice);
    builder.profile.quality_of(series).count(Tally::Lost, lost, start..start + Duration::from_nanos(dice.u64(..MS)));
    renamed
}

/// Mostly the one shown, and now and then a new one.
fn random_series(builder: &mut ProfileBuilder, dice: &mut Rng) -> SeriesId {
    match dice.usize(..20) {
        0 => {
            let event = random_name(dice).into();
            let measure = Measure { event, unit: crate::Unit::Events, period: dice.u64(..), ..Measure::default() };
            builder.add_series(measure, Quality::default()).unwrap()
        }
        1..5 => SeriesId(dice.u16(..=builder.profile.others.len() as u16)),
        _ => SeriesId::SHOWN,
    }
}

pub(super) fn random_profile(seed: u64) -> Profile {
    let mut builder = ProfileBuilder::new(meta(), Quality::default());
    let mut dice = Rng::with_seed(seed);
    for _ in 0..dice.usize(0..6) {
        grow(&mut builder, &mut dice);
    }
    builder.finish()
}

pub(super) fn bytes(profile: &Profile, format: Format, style: &Style) -> Vec<u8> {
    let mut bytes = Vec::new();
    format.writer().unwrap()(profile, style, &mut bytes).unwrap();
    bytes
}

pub(super) fn text(profile: &Profile, format: Format) -> String {
    String::from_utf8(bytes(profile, format, &Style::default())).unwrap()
}

pub(super) fn open(bytes: impl AsRef<[u8]>) -> Result<Profile> {
    crate::import::read_bytes(bytes.as_ref(), "input")
}

pub(super) fn entries(profile: &Profile) -> Vec<Entry> {
    let mut entries = Vec::new();
    let replayed = profile.log.replay(|entry| {
        entries.push(entry);
        Ok(())
    });
    replayed.unwrap();
    entries
}

pub(super) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    std::io::copy(&mut flate2::read::GzEncoder::new(bytes, flate2::Compression::fast()), &mut packed).unwrap();
    packed
}

/// The shape of five seconds of a Rust program at 10 kHz: 50,000 samples, 30,000 stack nodes, 8,000 locations of
/// four frames, and 3,000 long names.
pub(super) fn large_profile() -> Profile {
    let mut builder = ProfileBuilder::new(Meta { period: 100_000, ..meta() }, Quality::default());
    let mut dice = Rng::with_seed(1);
    add_locations(&mut builder, &mut dice);
    add_samples(&mut builder, &mut dice);
    builder.finish()
}

/// A number under `below`, and most often a small one.
fn skewed(dice: &mut Rng, below: usize) -> usize {
    (dice.f64().powi(3) * below as f64) as usize
}

fn add_locations(builder: &mut ProfileBuilder, dice: &mut Rng) {
    let words: Vec<String> = (0..600).map(|_| (0..dice.usize(4..12)).map(|_| dice.lowercase()).collect()).collect();
    let path = |dice: &mut Rng| [(); 3].map(|()| &*words[skewed(dice, words.len())]).join("::");
    let paths: Vec<_> = (0..500).map(|_| path(dice)).collect();
    let functions: Vec<_> = (0..3000)
        .map(|_| {
            let [a, b, c] = [(); 3].map(|()| &paths[skewed(dice, paths.len())]);
            let name = format!("<{a}<{b}> as {c}>::{}", path(dice));
            (builder.function(&name), builder.file(&format!("src/{a}.rs")), dice.u32(..2000))
        })
        .collect();
    let module = builder.module(Module { kind: ModuleKind::Elf, path: "/bin/rg".into(), build_id: [7; 20].into() });
    for _ in 0..8000 {
        let frames = [(); 4].map(|()| {
            let (function, file, line) = functions[dice.usize(..functions.len())];
            Frame { file, line: line + dice.u32(..20), ..Frame::named(function) }
        });
        let address = ModuleAddress(dice.u64(4096..3 << 20));
        let start = ModuleAddress(address.0 - dice.u64(..2000));
        builder.location(Location { module, address, start, frames: frames.into(), named: true });
    }
}

fn add_samples(builder: &mut ProfileBuilder, dice: &mut Rng) {
    let thread = builder.thread(Thread::new(Pid(1), Tid(1), "rg".into(), "rg".into()));
    let mut root = StackId::EMPTY;
    for location in 0..8 {
        root = builder.stack(root, LocationId(location));
    }
    let mut traces = Vec::new();
    for sample in 0..50_000 {
        if traces.is_empty() || dice.f64() < 0.4 {
            let known = builder.profile.tables.stacks.len() - root.index();
            let mut stack = StackId::from_index(root.index() + skewed(dice, known));
            for _ in 0..dice.usize(1..3) {
                stack = builder.stack(stack, LocationId(dice.u32(..8000)));
            }
            traces.push(builder.trace(Trace::new(thread, stack, State::Running)));
        }
        let is_new = builder.profile.totals[traces[traces.len() - 1]].entries == 0;
        let trace = traces[if is_new { traces.len() - 1 } else { skewed(dice, traces.len()) }];
        builder.push(Entry {
            time: Time::from_nanos(sample * 100_000 + dice.u64(..2000)),
            trace,
            cpu: Some(1),
            weight: 100_000,
        });
        if sample % 5000 == 4999 {
            builder.seal();
        }
    }
}

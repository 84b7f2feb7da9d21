//! Made-up profiles with known figures, for the browser tests and the benchmark in `web/tests`.

use std::ops::Range;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use crate::base::{ModuleAddress, Pid, Tid, Time};
use crate::profile::log::Entry;
use crate::profile::marks::{Instance, Mark, WakeSource, Wakers};
use crate::profile::sketch::Sketch;
use crate::profile::tables::{Frame, Location, LocationId, Module, ModuleKind, SpanId, StackId, Thread};
use crate::profile::{Cut, Meta, Profile, ProfileBuilder, Quality, StackSource, State, Tally, Trace, Unit, WaitFacts};

const MS: u64 = 1_000_000;
const START: Time = Time::from_nanos(5000 * MS);

fn builder(milliseconds: u64) -> ProfileBuilder {
    let meta = Meta {
        target: "./server --port 80".into(),
        event: "task-clock".into(),
        period: MS,
        frequency: 1000,
        start: START,
        started_at: Some(SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000)),
        duration: Duration::from_millis(milliseconds),
        ..Meta::default()
    };
    ProfileBuilder::new(meta, Quality::default())
}

/// A location of functions and their lines, each inlined into the one before.
fn location(builder: &mut ProfileBuilder, kind: ModuleKind, frames: &[(&str, u32)]) -> LocationId {
    let path = if kind == ModuleKind::Kernel { "[kernel.kallsyms]" } else { "/bin/server" };
    let module = builder.module(Module { kind, path: path.into(), build_id: Box::default() });
    let file = builder.file("src/server.rs");
    let frames =
        frames.iter().map(|&(name, line)| Frame { file, line, ..Frame::named(builder.function(name)) }).collect();
    builder.location(Location { module, address: ModuleAddress(0), start: ModuleAddress(0), frames, named: true })
}

fn calls(builder: &mut ProfileBuilder, frames: &[(&str, u32)]) -> StackId {
    let mut stack = StackId::EMPTY;
    for &frame in frames {
        let location = location(builder, ModuleKind::Elf, &[frame]);
        stack = builder.stack(stack, location);
    }
    stack
}

fn running(builder: &mut ProfileBuilder, tid: u32, name: &str, stack: StackId) -> Trace {
    let thread = builder.thread(Thread::new(Pid(100), Tid(tid), name.into(), "server".into()));
    Trace::new(thread, stack, State::Running)
}

/// A sample in each of those milliseconds, or one stretch over them all.
fn spend(builder: &mut ProfileBuilder, trace: Trace, milliseconds: Range<u64>) {
    let length = if trace.state == State::Running { 1 } else { milliseconds.end - milliseconds.start };
    let trace = builder.trace(trace);
    for at in milliseconds.step_by(length as usize) {
        builder.push(Entry { time: START + Duration::from_millis(at), trace, cpu: None, weight: length * MS });
    }
}

/// One second of two threads, with every kind of frame, time and fault.
pub(super) fn server() -> Profile {
    let mut builder = builder(1000);
    let b = &mut builder;
    let parse_early = calls(b, &[("main", 1), ("parse", 10)]);
    let parse_again = calls(b, &[("main", 1), ("parse", 11), ("parse", 12)]);
    let main = calls(b, &[("main", 2)]);
    let mix = location(b, ModuleKind::Elf, &[("hash", 20), ("mix", 30)]);
    let wait = calls(b, &[("work", 40), ("wait", 50)]);
    let schedule = location(b, ModuleKind::Kernel, &[("schedule", 0)]);
    let stripped = b.module(Module { kind: ModuleKind::Elf, path: "/lib/libz.so".into(), build_id: Box::default() });
    let unnamed = b.unnamed_location(stripped, ModuleAddress(0x1234), ModuleAddress(0x1200));
    let mix = b.stack(main, mix);
    let wait = b.stack(wait, schedule);
    let unnamed = b.stack(StackId::EMPTY, unnamed);

    let main = running(b, 100, "server", parse_early);
    let worker = running(b, 101, "worker", wait);
    let span = b.span(SpanId::NONE, "request");
    spend(b, main, 0..400);
    spend(b, Trace { stack: parse_again, ..main }, 400..500);
    spend(b, Trace { stack: mix, span, ..main }, 500..900);
    spend(b, Trace { stack: mix, state: State::Preempted, ..main }, 900..1000);
    spend(b, Trace { stack: unnamed, cut: Some(Cut::NoUnwindInfo), ..worker }, 900..1000);
    spend(b, Trace { state: State::Blocked, ..worker }, 0..900);
    b.profile.quality.count(Tally::Lost, 250, Time::ZERO..Time::MAX);
    b.profile.quality.warn("thread 7 is gone\n  check the list");
    builder.finish()
}

/// A thread that waits in one place three times: once for certain, once with a borrowed stack, and once with both marks.
fn estimated() -> Profile {
    let mut builder = builder(100);
    let stack = calls(&mut builder, &[("main", 1), ("sleep", 2)]);
    let own = Trace { state: State::Blocked, ..running(&mut builder, 100, "server", stack) };
    let borrowed = WaitFacts { source: StackSource::Borrowed, ..WaitFacts::default() };
    spend(&mut builder, own, 0..50);
    spend(&mut builder, Trace { wait: borrowed, ..own }, 50..80);
    spend(&mut builder, Trace { wait: WaitFacts { is_uncertain: true, ..borrowed }, ..own }, 80..100);
    builder.finish()
}

/// A series of every hit of an event. Each of the server's threads has one in each of its milliseconds.
fn hits(event: &str, in_parse: Range<u64>, in_work: Range<u64>) -> Profile {
    let mut builder = builder(1000);
    let meta = &mut builder.profile.meta;
    meta.event = event.into();
    meta.unit = Unit::Events;
    meta.period = 1;
    meta.frequency = 0;
    let parse = calls(&mut builder, &[("main", 1), ("parse", 10), ("grow", 60)]);
    let work = calls(&mut builder, &[("work", 41), ("fill", 70)]);
    for (tid, name, stack, milliseconds) in [(100, "server", parse, in_parse), (101, "worker", work, in_work)] {
        let trace = running(&mut builder, tid, name, stack);
        let trace = builder.trace(trace);
        for at in milliseconds {
            builder.push(Entry { time: START + Duration::from_millis(at), trace, cpu: None, weight: 1 });
        }
    }
    builder.finish()
}

/// The server with other events: a busy one that lost samples, a rare one, one that never came, and an odd one twice.
fn several() -> Profile {
    let mut faults = hits("page-faults:u", 0..100, 400..700);
    faults.quality.count(Tally::Lost, 100, Time::ZERO..Time::MAX);
    let rare = hits("syscalls:sys_enter_access", 50..51, 0..0);
    let odd = |count| hits("</select><img src=x>&a=#", 0..count, 0..0);
    Profile::combine(vec![server(), faults, hits("major-faults", 0..0, 0..0), rare, odd(2), odd(3)]).unwrap()
}

/// As from a glob of tracepoints. Only each hundredth has samples, and the first has none.
fn hundreds() -> Profile {
    let series = |number: u64| {
        let count = if number.is_multiple_of(100) { number } else { 0 };
        hits(&format!("syscalls:sys_enter_{number}"), 0..count, 0..0)
    };
    Profile::combine((0..700).map(series).collect()).unwrap()
}

fn crowd() -> Profile {
    let mut builder = builder(10);
    let stack = calls(&mut builder, &[("main", 1), ("spin", 2)]);
    for tid in 1..=1000 {
        let trace = running(&mut builder, tid, &format!("pool-{tid}"), stack);
        spend(&mut builder, trace, 0..10);
    }
    builder.finish()
}

/// Threads that work for 1 ms and wait for 4, and sleep for a quarter of the second together. `pool-77` stalls once.
/// The ids, and the order of the tables, follow from `first_tid`.
fn pool(first_tid: u32) -> Profile {
    let mut builder = builder(1000);
    let b = &mut builder;
    let start_up = ["clone3", "start_thread", "tokio::runtime::task::raw::poll", "tokio::runtime::run", "app::serve"];
    let mut under_serve = |names: &[&str]| {
        let frames: Vec<_> = start_up.iter().chain(names).map(|&name| (name, 1)).collect();
        calls(b, &frames)
    };
    let work = under_serve(&["core::iter::Map::fold", "<app::Table<u8>>::insert"]);
    let nap = under_serve(&["app::next_job", "syscall"]);
    let stall = under_serve(&["app::flush_log", "std::fs::File::sync_all", "fsync"]);
    for number in (0..120).map(|at| (at + first_tid) % 120) {
        let thread = running(b, first_tid + number, &format!("pool-{number}"), work);
        let waiting = Trace { stack: nap, state: State::Blocked, ..thread };
        for at in (0..750).step_by(5).filter(|at| number != 77 || !(300..400).contains(at)) {
            spend(b, thread, at..at + 1);
            spend(b, waiting, at + 1..at + 5);
        }
        spend(b, waiting, 750..1000);
        if number == 77 {
            spend(b, Trace { stack: stall, ..waiting }, 300..400);
        }
    }
    let main = running(b, 100, "server", StackId::EMPTY);
    spend(b, Trace { state: State::Unsampled, ..main }, 0..600);
    let library = b.module(Module { kind: ModuleKind::Elf, path: "/lib/libz.so".into(), build_id: Box::default() });
    let unnamed = b.unnamed_location(library, ModuleAddress(0x1234), ModuleAddress(0x1200));
    let unnamed = b.stack(StackId::EMPTY, unnamed);
    spend(b, Trace { stack: unnamed, ..main }, 600..620);
    b.profile.meta.off_cpu = true;
    builder.finish()
}

/// A sample at every depth of a recursion.
fn deep() -> Profile {
    let mut builder = builder(16_000);
    let location = location(&mut builder, ModuleKind::Elf, &[("descend", 1)]);
    let mut stack = StackId::EMPTY;
    for at in 0..16_000 {
        stack = builder.stack(stack, location);
        let trace = running(&mut builder, 100, "server", stack);
        spend(&mut builder, trace, at..at + 1);
    }
    builder.finish()
}

/// Threads that each have their own name, and a sample of each of that many distinct stacks, which are about 40 deep.
fn busy(samples: u64, threads: u32) -> Profile {
    let mut builder = builder(samples / u64::from(threads) + 1);
    let mut dice = fastrand::Rng::with_seed(1);
    let locations: Vec<_> = (0..30_000)
        .map(|at| {
            // A fifth of the frames are for tidying to drop.
            let package = if at / 3 % 5 == 0 { "std".into() } else { format!("crate{}", at / 1500) };
            let name = format!("{package}::module{}::Table<K, alloc::string::String>::method{}", at / 90, at / 3);
            location(&mut builder, ModuleKind::Elf, &[(&name, at)])
        })
        .collect();
    let threads: Vec<_> =
        (1..=threads).map(|tid| running(&mut builder, tid, &format!("tile-{tid}"), StackId::EMPTY)).collect();
    // Each stack leaves an earlier one a few frames above its end, and one in a hundred far above it.
    let mut stacks = vec![(StackId::EMPTY, 0)];
    for (at, thread) in (0..samples).zip(threads.iter().cycle()) {
        let (mut stack, mut depth): (_, usize) = stacks[dice.usize(..stacks.len())];
        for _ in 0..depth.min(if dice.u8(..100) == 0 { dice.usize(..40) } else { dice.usize(1..3) }) {
            stack = builder.profile.tables.stacks[stack].caller;
            depth -= 1;
        }
        let wanted_depth = dice.usize(39..42).max(depth + 1);
        while depth < wanted_depth {
            stack = builder.stack(stack, locations[dice.usize(..locations.len())]);
            depth += 1;
        }
        stacks.push((stack, depth));
        let trace = builder.trace(Trace { stack, ..*thread });
        let time = START + Duration::from_nanos(at * MS / threads.len() as u64 + dice.u64(..20_000));
        builder.push(Entry { time, trace, cpu: None, weight: MS });
    }
    builder.finish()
}

/// Without a folder, as when all ignored tests are run, this still shows that the profiles can be written.
fn save(profiles: &[(&str, Profile)]) {
    let scratch = tempfile::tempdir().unwrap();
    let folder = std::env::var_os("NPERF_FIXTURES").map_or(scratch.path().into(), PathBuf::from);
    for (name, profile) in profiles {
        let path = folder.join(format!("{name}.data"));
        profile.save(&path).unwrap();
        let mut expected = profile.clone();
        expected.show_first_with_samples();
        assert_eq!(Profile::open(&path).unwrap().summary(), expected.summary());
    }
}

/// Of ten blocks that take 10 ms, the seventh waits another 60 ms for a thread that sleeps.
fn blocks() -> Profile {
    const PRODUCER: (&str, u32) = ("producer", 10);
    const WRITER: (&str, u32) = ("writer", 11);
    let mut sketch = Sketch::new()
        .add(("idler", 12), "idle;[off-cpu]", 0, 1000)
        .add(PRODUCER, "[span:block];main;commit;sem_wait;[off-cpu]", 710, 60)
        .add(WRITER, "serve;upload;usleep;[off-cpu]", 700, 70);
    let at = |milliseconds| START + Duration::from_millis(milliseconds);
    for height in 0..10 {
        let start = 100 * height;
        sketch =
            (start..start + 10).fold(sketch, |sketch, time| sketch.add(PRODUCER, "[span:block];main;execute", time, 1));
        let during = at(start)..at(start + if height == 7 { 70 } else { 10 });
        let instance =
            Instance { name: "block".into(), value: Some(height), tid: Tid(10), during, future: None, skipped: 0 };
        sketch.builder.profile.marks.push(Mark::Instance(instance));
    }
    sketch.builder.profile.marks.push(Mark::Wake {
        time: at(770),
        woken: Tid(10),
        source: WakeSource::Thread(Tid(11)),
    });
    let mut profile = sketch.finish();
    profile.meta = Meta { off_cpu: true, wakers: Wakers::Seen, duration: Duration::from_secs(1), ..profile.meta };
    profile
}

#[test]
#[ignore = "run by web/tests, to write its profiles to $NPERF_FIXTURES"]
fn for_tests() {
    let mut faults = server();
    faults.meta.unit = Unit::Events;
    faults.meta.event = "page-faults:u".into();
    let empty = builder(1000).finish();
    save(&[
        ("server", server()),
        ("faults", faults),
        ("empty", empty),
        ("crowd", crowd()),
        ("deep", deep()),
        ("pool", pool(1000)),
        ("pool-again", pool(2017)),
        ("estimated", estimated()),
        ("several", several()),
        ("hundreds", hundreds()),
        ("blocks", blocks()),
        ("leak", Sketch::leak()),
    ]);
}

#[test]
#[ignore = "run by web/tests/bench.js, to write its profiles to $NPERF_FIXTURES"]
fn for_benchmark() {
    save(&[("usual", busy(50_000, 8)), ("million", busy(1_000_000, 2000))]);
}

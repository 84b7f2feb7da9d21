//! Paths through made-up recordings. Times are in milliseconds.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use super::causes::{Activity, Causes};
use super::pools::Pool;
use super::{Shown, Threads, Walker};
use crate::analysis::pattern::Pattern;
use crate::base::{Tid, Time};
use crate::profile::marks::{FutureId, Instance, Mark, WakeSource, Wakers};
use crate::profile::sketch::{MS, START, Sketch};
use crate::profile::{Ending, Profile};

type Thread = (&'static str, u32);
const MAIN: Thread = ("main", 10);
const WRITER: Thread = ("writer", 11);
const HOLDER: Thread = ("holder", 12);
/// It shares the CPU of [`MAIN`].
const OTHER: Thread = ("other", 20);
const PARKED: &str = "tokio::runtime::time::Driver::park;std::sync::Condvar::wait_timeout;[off-cpu]";
const FUTURE: FutureId = FutureId(7);

fn at(milliseconds: u64) -> Time {
    START + Duration::from_millis(milliseconds)
}

impl Sketch {
    fn with_wakers(wakers: Wakers) -> Self {
        let mut sketch = Self::new();
        sketch.builder.profile.meta.off_cpu = true;
        sketch.builder.profile.meta.wakers = wakers;
        sketch
    }

    fn runs(self, thread: Thread, stack: &str, during: Range<u64>) -> Self {
        during.fold(self, |sketch, time| sketch.add(thread, stack, time, 1))
    }

    fn waits(self, thread: Thread, stack: &str, during: Range<u64>) -> Self {
        self.add(thread, stack, during.start, during.end - during.start)
    }

    fn mark(mut self, mark: Mark) -> Self {
        self.builder.profile.marks.push(mark);
        self
    }

    fn wakes(self, waker: Thread, woken: Thread, time: u64) -> Self {
        self.mark(Mark::Wake { time: at(time), woken: Tid(woken.1), source: WakeSource::Thread(Tid(waker.1)) })
    }

    fn polls(self, thread: Thread, during: Range<u64>) -> Self {
        let poll = Mark::Poll { future: FUTURE, tid: Tid(thread.1), during: at(during.start)..at(during.end) };
        self.runs(thread, "task", during).mark(poll)
    }

    fn wakes_future(self, thread: Thread, time: u64) -> Self {
        self.mark(Mark::FutureWoken { future: FUTURE, tid: Tid(thread.1), time: at(time), awaited_in: "verify".into() })
    }
}

fn on_main(during: Range<u64>) -> Instance {
    let during = at(during.start)..at(during.end);
    Instance { name: "".into(), value: None, tid: Tid(MAIN.1), during, future: None, skipped: 0 }
}

fn future(during: Range<u64>) -> Instance {
    Instance { name: "block".into(), future: Some(FUTURE), ..on_main(during) }
}

/// Each stack of the path without its thread, with its weight.
fn path(profile: &Profile, subject: Instance) -> Vec<String> {
    let threads = Threads::load(profile, std::slice::from_ref(&subject)).unwrap();
    let path = profile.of_paths(&[Walker::new(&threads).path_of(&subject)], Shown::OnFirstThread);
    let mut weights: BTreeMap<String, u64> = BTreeMap::new();
    for (_, trace, total) in path.traces() {
        let mut frames: Vec<&str> =
            path.tables.frames_of(trace.stack).map(|frame| &*path.tables.functions[frame.function]).collect();
        frames.reverse();
        frames.extend(trace.leaf_markers().map(|marker| -> &str { marker }));
        *weights.entry(frames.join(";")).or_default() += total.weight;
    }
    weights.into_iter().map(|(stack, weight)| format!("{stack} {}", weight as f64 / MS as f64)).collect()
}

/// `main` waits for `writer`, which waits for `holder`, and then for its CPU.
fn chain(wakers: Wakers) -> Sketch {
    Sketch::with_wakers(wakers)
        .waits(MAIN, "flush;sem_wait;[off-cpu]", 0..100)
        .waits(WRITER, "write;pthread_mutex_lock;[off-cpu]", 0..80)
        .runs(WRITER, "write", 80..90)
        .waits(WRITER, "idle;sem_wait;[off-cpu]", 90..200)
        .runs(HOLDER, "merge", 0..30)
        .waits(HOLDER, "upload;usleep;[off-cpu]", 30..79)
        .runs(HOLDER, "merge", 79..80)
        .waits(HOLDER, "idle;sem_wait;[off-cpu]", 80..200)
}

#[test]
fn a_chain_is_followed_to_its_end_and_time_without_a_cpu_names_who_had_it() {
    let sketch = chain(Wakers::Seen).wakes(HOLDER, WRITER, 80).wakes(WRITER, MAIN, 90);
    let profile = sketch.runs(OTHER, "decoy", 0..100).runs(MAIN, "flush", 100..101).finish();
    let through = "flush;sem_wait;[waiting for writer];write";
    let expected = [
        "flush;sem_wait;[runnable] 10".to_owned(),
        format!("{through} 10"),
        format!("{through};pthread_mutex_lock;[waiting for holder];merge 31"),
        format!("{through};pthread_mutex_lock;[waiting for holder];upload;usleep;[timer] 49"),
    ];
    assert_eq!(path(&profile, on_main(0..100)), expected);

    let threads = Threads::load(&profile, &[on_main(0..100)]).unwrap();
    let causes = Causes::new(&threads, &[]).of(&Walker::new(&threads).path_of(&on_main(0..100)));
    let name = |function| &*profile.tables.functions[function];
    assert_eq!((name(causes[0].cause.functions[0]), causes[0].cause.awaited_in.as_deref()), ("upload", Some("flush")));
    let no_cpu = causes.iter().find(|one| one.cause.activity == Activity::Waiting(Ending::Runnable)).unwrap();
    assert_eq!(no_cpu.rival.and_then(|(_, function)| function).map(name), Some("decoy"));
}

#[test]
fn without_wakers_the_path_stops_and_without_wakes_it_is_inferred() {
    assert_eq!(path(&chain(Wakers::NotRecorded).finish(), on_main(0..100)), ["flush;sem_wait;[off-cpu] 100"]);
    // The waker of `main` slept too long before to be a candidate.
    assert_eq!(path(&chain(Wakers::Inferred).finish(), on_main(0..100)), ["flush;sem_wait;[off-cpu] 100"]);
    let of_writer = path(&chain(Wakers::Inferred).finish(), Instance { tid: Tid(WRITER.1), ..on_main(0..30) });
    assert_eq!(of_writer, ["write;pthread_mutex_lock;[probably waiting for holder];merge 30"]);
}

#[test]
fn a_result_that_is_passed_on_is_inferred_thread_by_thread() {
    let relay = Sketch::with_wakers(Wakers::Inferred)
        .waits(MAIN, "flush;sem_wait;[off-cpu]", 0..52)
        .waits(WRITER, "write;sem_wait;[off-cpu]", 0..51)
        .waits(WRITER, "idle;[off-cpu]", 52..99)
        .waits(HOLDER, "upload;usleep;[off-cpu]", 0..50)
        .waits(HOLDER, "idle;[off-cpu]", 51..99);
    let expected = "flush;sem_wait;[probably waiting for writer];write;sem_wait;[probably waiting for holder];upload;usleep;[timer] 50";
    let found = path(&relay.finish(), on_main(0..52));
    assert!(found.iter().any(|stack| stack == expected), "{found:#?}");
}

#[test]
fn no_bystander_is_blamed_for_a_timer_or_where_two_threads_fit() {
    let finishes = |sketch: Sketch, thread| sketch.runs(thread, "decoy", 0..50).waits(thread, "idle;[off-cpu]", 50..99);
    let asleep_in = |stack| finishes(Sketch::with_wakers(Wakers::Inferred).waits(MAIN, stack, 0..50), OTHER);
    assert_eq!(path(&asleep_in("pace;usleep;[off-cpu]").finish(), on_main(0..50)), ["pace;usleep;[timer] 50"]);
    let ambiguous = finishes(asleep_in("join;sem_wait;[off-cpu]"), WRITER).finish();
    assert_eq!(path(&ambiguous, on_main(0..50)), ["join;sem_wait;[off-cpu] 50"]);

    for (source, end) in [(WakeSource::Interrupt, "[timer]"), (WakeSource::SoftInterrupt, "[network]")] {
        let wake = Mark::Wake { time: at(50), woken: Tid(MAIN.1), source };
        let profile = asleep_in("serve;epoll_wait;[off-cpu]").mark(wake).finish();
        assert_eq!(path(&profile, on_main(0..50)), [format!("serve;epoll_wait;{end} 50")]);
    }
}

#[test]
fn an_event_loop_waited_for_the_network_only_if_nothing_else_could_have_ended_that() {
    let watched = Mark::SocketsWatched { time: at(50), tid: Tid(MAIN.1) };
    let end_of = |call: &str, more: fn(Sketch) -> Sketch| {
        let sketch = Sketch::with_wakers(Wakers::Seen).waits(MAIN, &format!("{call};[off-cpu]"), 0..50);
        let profile = more(sketch.runs(WRITER, "work", 0..60).mark(watched.clone())).finish();
        path(&profile, on_main(0..50)).concat()
    };
    assert_eq!(end_of("epoll_wait", |sketch| sketch), "epoll_wait;[network] 50");
    assert_eq!(end_of("flock", |sketch| sketch), "flock;[off-cpu] 50");
    assert_eq!(
        end_of("epoll_wait", |sketch| sketch.wakes(WRITER, MAIN, 50)),
        "epoll_wait;[waiting for writer];work 50"
    );
    let timed_out = |sketch: Sketch| sketch.mark(Mark::TimedOut { time: at(50), tid: Tid(MAIN.1) });
    assert_eq!(end_of("epoll_wait", timed_out), "epoll_wait;[timer] 50");
}

#[test]
fn cycles_and_lost_records_end_at_a_marker() {
    let both = Sketch::with_wakers(Wakers::Seen).waits(MAIN, "a;[off-cpu]", 0..50).waits(WRITER, "b;[off-cpu]", 0..50);
    let cycle = both.wakes(WRITER, MAIN, 50).wakes(MAIN, WRITER, 50).finish();
    assert_eq!(path(&cycle, on_main(0..50)), ["a;[waiting for writer];b;[off-cpu] 50"]);

    let lost = Sketch::with_wakers(Wakers::Seen).waits(MAIN, "a;[uncertain];[off-cpu]", 0..50).runs(WRITER, "b", 0..50);
    assert_eq!(path(&lost.wakes(WRITER, MAIN, 50).finish(), on_main(0..50)), ["a;[uncertain];[off-cpu] 50"]);
}

#[test]
fn a_join_follows_the_thread_that_exits_and_before_that_its_parent() {
    let profile = Sketch::with_wakers(Wakers::Seen)
        .waits(MAIN, "join;pthread_join;[off-cpu]", 0..50)
        .runs(HOLDER, "prepare", 0..20)
        .mark(Mark::Wake { time: at(20), woken: Tid(WRITER.1), source: WakeSource::Parent(Tid(HOLDER.1)) })
        .runs(WRITER, "work", 20..50)
        .mark(Mark::Exit { time: at(50), tid: Tid(WRITER.1) });
    let expected =
        ["holder];prepare 20", "writer];work 30"].map(|end| format!("join;pthread_join;[probably waiting for {end}"));
    assert_eq!(path(&profile.finish(), on_main(0..50)), expected);
}

#[test]
fn a_future_waits_for_its_waker_and_then_for_its_executor() {
    let profile = Sketch::with_wakers(Wakers::Seen)
        .polls(MAIN, 0..2)
        .runs(WRITER, "verify", 0..40)
        .wakes_future(WRITER, 40)
        .runs(MAIN, "neighbour", 2..48)
        .polls(MAIN, 48..50);
    let expected =
        ["[await];[runnable];[waiting for main];neighbour 8", "[await];[waiting for writer];verify 38", "task 4"];
    assert_eq!(path(&profile.finish(), future(0..50)), expected);
}

#[test]
fn tasks_that_ran_before_the_executor_parked_are_no_cause() {
    let profile = Sketch::with_wakers(Wakers::Seen)
        .polls(MAIN, 0..2)
        .runs(MAIN, "neighbour", 2..30)
        .waits(MAIN, PARKED, 30..48)
        .wakes_future(MAIN, 48)
        .polls(MAIN, 48..50);
    let timer = format!("[await];[probably waiting for main];{} 46", PARKED.replace("[off-cpu]", "[timer]"));
    assert_eq!(path(&profile.finish(), future(0..50)), [&timer, "task 4"]);
}

#[test]
fn scattered_causes_have_the_function_that_nearly_all_are_under() {
    let profile = Sketch::with_wakers(Wakers::Seen)
        .runs(MAIN, "main;query;hash;md5", 0..50)
        .runs(MAIN, "main;query;sort", 50..95)
        .runs(MAIN, "main;log", 95..100)
        .finish();
    let threads = Threads::load(&profile, &[on_main(0..100)]).unwrap();
    let path = Walker::new(&threads).path_of(&on_main(0..100));
    let caller = Causes::new(&threads, &[]).common_caller(&path, path.thread.unwrap()).unwrap();
    assert_eq!(&*profile.tables.functions[caller], "query");
}

#[test]
fn a_pool_of_threads_in_one_function_is_one_cause_and_a_heavy_thread_stays_apart() {
    let mut sketch = Sketch::with_wakers(Wakers::Seen);
    // The last job takes 40 ms, and each of the others 1.
    for (number, start) in (0..21).zip((0..).step_by(3)) {
        let worker = ("worker", 100 + number);
        let end = start + if number == 20 { 40 } else { 1 };
        sketch = sketch.waits(MAIN, "ask;read;[off-cpu]", start..end).runs(worker, "verify", start..end);
        sketch = sketch.wakes(worker, MAIN, end).runs(MAIN, "prepare", end..end + 2);
    }
    let profile = sketch.finish();
    let threads = Threads::load(&profile, &[on_main(0..102)]).unwrap();
    let causes = Causes::new(&threads, &[]).of(&Walker::new(&threads).path_of(&on_main(0..102)));
    let outline = |pool: &Pool| {
        (&*profile.tables.functions[pool.heaviest.cause.functions[0]], pool.members().count(), pool.weight() / MS)
    };
    let pools: Vec<_> = Pool::all_of(&causes, 102 * MS).iter().map(outline).collect();
    assert_eq!(pools, [("prepare", 1, 42), ("verify", 1, 40), ("verify", 20, 20)]);
}

#[test]
fn brief_runs_take_a_distant_sample_only_from_the_same_wait_and_only_for_a_while() {
    // Every 50 ms the writer runs for 1, of which only the first has a sample. The third is for another wait.
    let mut sketch = Sketch::with_wakers(Wakers::Seen).runs(WRITER, "append", 0..1);
    for start in (0..=700).step_by(50) {
        let place = if start == 100 { "close;sem_wait;[off-cpu]" } else { "flush;sem_wait;[off-cpu]" };
        sketch = sketch.waits(MAIN, place, start..start + 1).wakes(WRITER, MAIN, start + 1);
        sketch = sketch.runs(MAIN, "prepare", start + 1..start + 50).waits(WRITER, "[off-cpu]", start + 1..start + 50);
    }
    assert_eq!(
        path(&sketch.finish(), on_main(0..750)),
        [
            "close;sem_wait;[waiting for writer];[unsampled] 1",
            "flush;sem_wait;[waiting for writer];[unsampled] 3",
            "flush;sem_wait;[waiting for writer];append 11",
            "prepare 735"
        ]
    );
}

#[test]
fn a_thread_has_the_name_of_the_time() {
    let [early, late] = [("starting", MAIN.1), ("verifier", MAIN.1)];
    let profile = Sketch::with_wakers(Wakers::Seen).runs(early, "set_up", 0..10).runs(late, "verify", 10..40).finish();
    let threads = Threads::load(&profile, &[on_main(0..40)]).unwrap();
    let causes = Causes::new(&threads, &[]).of(&Walker::new(&threads).path_of(&on_main(0..40)));
    let names: Vec<_> = causes.iter().map(|one| &*profile.tables.threads[one.cause.thread.unwrap()].name).collect();
    assert_eq!((names[0], names.contains(&"starting")), ("verifier", true));
}

#[test]
fn a_wait_for_the_disk_or_the_network_is_not_blamed_on_the_kernel_thread_that_ends_it() {
    let profile = Sketch::with_wakers(Wakers::Seen)
        .waits(MAIN, "commit;fdatasync;[off-cpu]", 0..30)
        .runs(OTHER, "end_request", 0..30)
        .wakes(OTHER, MAIN, 30)
        .runs(MAIN, "reply", 30..31)
        .waits(MAIN, "fetch;recvfrom;[off-cpu]", 31..50)
        .runs(MAIN, "reply", 50..51)
        .finish();
    let stacks = path(&profile, on_main(0..51));
    assert_eq!(stacks, ["commit;fdatasync;[disk] 30", "fetch;recvfrom;[network] 19", "reply 2"]);
}

#[test]
fn a_stay_ends_where_a_whole_stack_lacks_the_function() {
    let profile = Sketch::with_wakers(Wakers::Seen)
        .waits(MAIN, "main;commit;[off-cpu]", 0..10)
        .waits(MAIN, "[truncated];[off-cpu]", 10..12)
        .waits(MAIN, "main;commit;lock;[off-cpu]", 12..30)
        .runs(MAIN, "main", 30..32)
        .runs(MAIN, "main;commit", 32..40)
        .finish();
    let stays = profile.stays(&Pattern::new("^commit$").unwrap(), |_| true).unwrap();
    assert_eq!(stays, [on_main(0..30), on_main(32..39)]);
}

/// Threads that wait and run by turns, and are woken by any other or by none.
fn random_recording(dice: &mut fastrand::Rng, threads: u32, length: u64) -> Profile {
    let mut sketch = Sketch::with_wakers(dice.choice([Wakers::Seen, Wakers::Inferred]).unwrap());
    sketch.builder.profile.meta.duration = Duration::from_millis(length + 100);
    let stacks = ["a;sem_wait;[off-cpu]", "b;epoll_wait;[off-cpu]", "c;[preempted]", "d;[uncertain];[off-cpu]", PARKED];
    for thread in (10..10 + threads).map(|tid| ("pool", tid)) {
        let mut time = 0;
        while time < length {
            let (woken, asleep) = (time + dice.u64(1..40), time + dice.u64(0..3));
            sketch = sketch.runs(thread, "run", time..asleep.min(woken));
            sketch = sketch.waits(thread, dice.choice(stacks).unwrap(), asleep.min(woken)..woken);
            if dice.u8(..4) > 0 {
                sketch = sketch.wakes(("pool", 10 + dice.u32(..=threads)), thread, woken - dice.u64(..2));
            }
            time = woken;
        }
    }
    for time in (0..length).step_by(37) {
        let mut thread = || ("pool", 10 + dice.u32(..threads));
        sketch = sketch.polls(thread(), time..time + 1).wakes_future(thread(), time + 30);
    }
    sketch.finish()
}

#[test]
fn the_pieces_of_any_path_cover_its_time_exactly() {
    let mut dice = fastrand::Rng::with_seed(19);
    for _ in 0..40 {
        let profile = random_recording(&mut dice, 6, 500);
        let subjects = [on_main(dice.u64(..100)..dice.u64(100..600)), future(0..500)];
        let threads = Threads::load(&profile, &subjects).unwrap();
        for subject in &subjects {
            let pieces = Walker::new(&threads).path_of(subject).pieces;
            let end = pieces
                .iter()
                .try_fold(subject.during.start, |end, piece| (piece.during.start == end).then_some(piece.during.end));
            assert_eq!(end, Some(subject.during.end));
        }
    }
}

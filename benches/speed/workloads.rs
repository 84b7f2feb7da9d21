//! The programs that the benchmark samples, besides ripgrep.

use std::hint::black_box;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use nperf_sampler::sys;

pub fn run(words: &[String]) {
    let number = || words[1].parse::<u32>().expect("a number");
    match words[0].as_str() {
        "fixed" => under(number(), &|| println!("{}", timed(|| compute(1_000_000_000)))),
        "stalls" => under(200, &stalls),
        "switches" => switches(),
        "jobs" => jobs(number()),
        "threads" => threads(number()),
        _ => thread::sleep(Duration::from_secs(3600)),
    }
}

fn timed(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

#[inline(never)]
fn compute(rounds: u64) {
    /// That of Knuth's MMIX generator. Each round needs the last one's result, so none can be skipped.
    const MULTIPLIER: u64 = 6_364_136_223_846_793_005;
    let mut value: u64 = 1;
    for round in 0..black_box(rounds) {
        value = value.wrapping_mul(MULTIPLIER) ^ round;
    }
    black_box(value);
}

/// Works under that many frames of a kibibyte.
#[inline(never)]
fn under(frames: u32, work: &dyn Fn()) {
    let frame = black_box([1u8; 1000]);
    if frames == 0 {
        work()
    } else {
        under(frames - 1, work)
    }
    black_box(&frame);
}

fn pin() {
    let cpus = sys::affinity(sys::thread_id()).expect("a thread has an affinity");
    sys::set_affinity(sys::thread_id(), &cpus[cpus.len() - 1..]).expect("a thread may pin itself");
    // A profiler takes a moment to notice.
    let start = Instant::now();
    while start.elapsed().as_secs_f64() < 1.5 {
        compute(100_000);
    }
}

/// Prints by how many microseconds the 99.9th percentile and the longest of many 10 µs tasks overran the median,
/// and the microseconds that it takes to start and join a thread.
fn stalls() {
    const TASKS: usize = 300_000;
    const THREAD_STARTS: u32 = 2000;
    pin();
    let mut times = Vec::with_capacity(TASKS);
    for _ in 0..TASKS {
        times.push(1e6 * timed(|| compute(8000)));
    }
    times.sort_by(f64::total_cmp);
    let median = times[TASKS / 2];
    let high = times[TASKS * 999 / 1000];
    let longest = times[TASKS - 1];

    let starts = timed(|| {
        for _ in 0..THREAD_STARTS {
            thread::spawn(|| ()).join().expect("nothing panics");
        }
    });
    println!("{} {} {}", high - median, longest - median, starts * 1e6 / f64::from(THREAD_STARTS));
}

/// Two threads on one CPU take turns, with some microseconds of work each. Prints the switches a second.
fn switches() {
    pin();
    let (from_a, to_a) = io::pipe().expect("a pipe");
    let (from_b, to_b) = io::pipe().expect("a pipe");
    let before = context_switches();
    let seconds = timed(|| {
        thread::scope(|scope| {
            scope.spawn(|| take_turns(from_a, to_b));
            scope.spawn(|| take_turns(from_b, to_a));
        })
    });
    println!("{}", (context_switches() - before) / seconds);
}

fn take_turns(mut from: PipeReader, mut to: PipeWriter) {
    const TURNS: u32 = 100_000;
    for _ in 0..TURNS {
        compute(5000);
        to.write_all(&[0]).expect("the other thread still reads");
        from.read_exact(&mut [0]).expect("the other thread has written");
    }
}

/// The main thread hands a job of that many rounds to each of 199 workers in turn, and waits for it.
fn jobs(rounds: u32) {
    let (report, done) = mpsc::channel();
    let start_worker = |_| {
        let (ask, asked) = mpsc::channel();
        let report = report.clone();
        thread::spawn(move || {
            for rounds in asked {
                compute(rounds);
                report.send(()).expect("the main thread still listens");
            }
        });
        ask
    };
    let workers: Vec<_> = (1..200).map(start_worker).collect();
    for worker in workers.iter().cycle() {
        worker.send(rounds.into()).expect("a worker never ends");
        done.recv().expect("a worker never ends");
    }
}

fn context_switches() -> f64 {
    // SAFETY: all zeros is a valid `rusage`, and the pointer is to a live one.
    let used = unsafe {
        let mut used: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut used);
        used
    };
    (used.ru_nvcsw + used.ru_nivcsw) as f64
}

/// One core's worth of work, shared among that many threads.
fn threads(count: u32) {
    /// A burst of work that seems to take longer than this was preempted.
    const LONGEST_BURST_SECONDS: f64 = 0.003;
    let work = move || {
        loop {
            let busy = timed(|| under(8, &|| compute(2_000_000)));
            thread::sleep(Duration::from_secs_f64(busy.min(LONGEST_BURST_SECONDS)) * (count - 1));
        }
    };
    for _ in 1..count {
        thread::spawn(work);
    }
    work()
}

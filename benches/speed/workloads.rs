//! The programs that the benchmark samples, besides ripgrep.

use std::hint::black_box;
use std::io::{Read, Write};
use std::thread;
use std::time::{Duration, Instant};

use nperf_sampler::sys;

pub fn run(words: &[String]) {
    let number = || words[1].parse::<u32>().expect("a number");
    match words[0].as_str() {
        "fixed" => under(number(), &|| println!("{}", timed(|| compute(1_000_000_000)))),
        "stalls" => under(200, &stalls),
        "switches" => switches(),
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
    black_box((0..black_box(rounds)).fold(1u64, |value, round| value.wrapping_mul(6_364_136_223_846_793_005) ^ round));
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
    pin();
    let mut times: Vec<_> = (0..300_000).map(|_| 1e6 * timed(|| compute(8000))).collect();
    times.sort_by(f64::total_cmp);
    let [median, high, longest] = [150_000, 299_700, 299_999].map(|rank| times[rank]);
    let starts = timed(|| (0..2000).for_each(|_| thread::spawn(|| ()).join().expect("nothing panics")));
    println!("{} {} {}", high - median, longest - median, starts * 1e6 / 2000.0);
}

/// Two threads on one CPU take turns, with some microseconds of work each. Prints the switches a second.
fn switches() {
    const TURNS: u32 = 100_000;
    pin();
    let take_turns = |mut from: std::io::PipeReader, mut to: std::io::PipeWriter| {
        for _ in 0..TURNS {
            compute(5000);
            to.write_all(&[0]).and_then(|()| from.read_exact(&mut [0])).ok();
        }
    };
    let [(from_a, to_a), (from_b, to_b)] = [(); 2].map(|()| std::io::pipe().expect("a pipe"));
    let switches = || {
        // SAFETY: all zeros is a valid `rusage`, and the pointer is to a live one.
        let used = unsafe {
            let mut used: libc::rusage = std::mem::zeroed();
            libc::getrusage(libc::RUSAGE_SELF, &mut used);
            used
        };
        (used.ru_nvcsw + used.ru_nivcsw) as f64
    };
    let before = switches();
    let seconds = timed(|| {
        thread::scope(|scope| {
            scope.spawn(|| take_turns(from_a, to_b));
            scope.spawn(|| take_turns(from_b, to_a));
        })
    });
    println!("{}", (switches() - before) / seconds);
}

/// One core's worth of work, shared among that many threads.
fn threads(count: u32) {
    let work = move || {
        loop {
            let busy = timed(|| under(8, &|| compute(2_000_000)));
            thread::sleep(Duration::from_secs_f64(busy.min(0.003)) * (count - 1));
        }
    };
    (1..count).for_each(|_| _ = thread::spawn(work));
    work()
}

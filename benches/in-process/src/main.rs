//! What a profiler costs the host that links it: nperf beside pprof-rs, and the cost of a span.
//!
//!     cargo run --release --manifest-path benches/in-process/Cargo.toml

use std::collections::BTreeMap;
use std::error::Error;
use std::hint::black_box;
use std::process::Command;
use std::time::{Duration, Instant};

const ROUNDS: usize = 7;

/// Allocates, formats and searches under that many frames.
#[inline(never)]
fn work(depth: u32) -> usize {
    if depth > 0 {
        return black_box(work(depth - 1)) + 1;
    }
    let mut accounts = BTreeMap::<String, u64>::new();
    for round in 0..15_000_000u64 {
        *accounts.entry(format!("account-{}", round.wrapping_mul(2_654_435_761) % 5000)).or_default() += round;
    }
    accounts.len()
}

fn peak_megabytes() -> Result<f64, Box<dyn Error>> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).ok_or("no VmHWM")?;
    let kibibytes: f64 = line.trim().trim_end_matches(" kB").parse()?;
    Ok(kibibytes * 1024.0 / 1e6)
}

/// Prints the seconds that the work took, the peak memory with the named profile in hand, and the samples.
fn host(profiler: &str, hertz: u32) -> Result<(), Box<dyn Error>> {
    let timed = || {
        let start = Instant::now();
        black_box(work(20));
        start.elapsed().as_secs_f64()
    };
    let seconds;
    let samples;
    match profiler {
        "nperf" => {
            let profiler = nperf::Profiler::builder().frequency(hertz).history(Duration::from_secs(60)).start()?;
            seconds = timed();
            samples = profiler.stop()?.sample_count();
        }
        "pprof-rs" => {
            let builder = pprof::ProfilerGuardBuilder::default().frequency(hertz as i32);
            let guard = builder.blocklist(&["libc", "libgcc", "pthread", "vdso"]).build()?;
            seconds = timed();
            samples = guard.report().build()?.data.values().sum::<isize>() as u64;
        }
        _ => {
            seconds = timed();
            samples = 0;
        }
    }
    println!("{seconds} {} {samples}", peak_megabytes()?);
    Ok(())
}

/// What [`host`] printed.
struct Run {
    seconds: f64,
    megabytes: f64,
    samples: f64,
}

fn run_host(profiler: &str, hertz: u32) -> Result<Run, Box<dyn Error>> {
    let output = Command::new(std::env::current_exe()?).args([profiler, &hertz.to_string()]).output()?;
    let printed = String::from_utf8(output.stdout)?;
    let words: Vec<&str> = printed.split_whitespace().collect();
    let [seconds, megabytes, samples] = words[..] else {
        return Err(format!("the host failed under {profiler}").into());
    };
    Ok(Run { seconds: seconds.parse()?, megabytes: megabytes.parse()?, samples: samples.parse()? })
}

fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

fn nanoseconds_each<T>(action: impl Fn() -> T) -> f64 {
    const BATCHES: u32 = 101;
    const CALLS_IN_A_BATCH: u32 = 2000;
    let mut times = Vec::new();
    for _ in 0..BATCHES {
        let start = Instant::now();
        for _ in 0..CALLS_IN_A_BATCH {
            black_box(action());
        }
        times.push(start.elapsed().as_nanos() as f64 / f64::from(CALLS_IN_A_BATCH));
    }
    median(times)
}

fn print_cost_to_host(profiler: &str, hertz: u32) -> Result<(), Box<dyn Error>> {
    let mut slowdowns = Vec::new();
    let mut added_megabytes = Vec::new();
    let mut rates = Vec::new();
    for _ in 0..ROUNDS {
        let alone = run_host("none", 0)?;
        let profiled = run_host(profiler, hertz)?;
        slowdowns.push(profiled.seconds / alone.seconds);
        added_megabytes.push(profiled.megabytes - alone.megabytes);
        rates.push(profiled.samples / profiled.seconds);
    }
    let slowdown = median(slowdowns);
    let memory = median(added_megabytes);
    let rate = median(rates);
    println!("{profiler:<9}{hertz:>4} Hz{slowdown:>14.3}{memory:>16.1}{rate:>19.0}");
    Ok(())
}

fn print_cost_of_a_span() -> Result<(), Box<dyn Error>> {
    let clock = nanoseconds_each(Instant::now);
    let idle = nanoseconds_each(|| nperf::span("step")) / clock;
    let _profiler = nperf::Profiler::builder().start()?;
    let observed = nanoseconds_each(|| nperf::span("step")) / clock;
    println!("a span costs {idle:.2} clock reads of {clock:.0} ns with no profiler, and {observed:.2} with one");
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if let [profiler, hertz] = &arguments[..] {
        return host(profiler, hertz.parse()?);
    }
    println!("                   host's time   added peak MB   samples a second");
    for (profiler, hertz) in [("nperf", 99), ("pprof-rs", 99), ("nperf", 997), ("pprof-rs", 997)] {
        print_cost_to_host(profiler, hertz)?;
    }
    print_cost_of_a_span()
}

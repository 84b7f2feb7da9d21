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
    Ok(line.trim().trim_end_matches(" kB").parse::<f64>()? / 976.6)
}

/// Prints the seconds that the work took, the peak memory with the named profile in hand, and the samples.
fn host(profiler: &str, hertz: u32) -> Result<(), Box<dyn Error>> {
    let timed = || {
        let start = Instant::now();
        black_box(work(20));
        start.elapsed().as_secs_f64()
    };
    let (seconds, samples) = match profiler {
        "nperf" => {
            let profiler = nperf::Profiler::builder().frequency(hertz).history(Duration::from_secs(60)).start()?;
            (timed(), profiler.stop()?.sample_count())
        }
        "pprof-rs" => {
            let builder = pprof::ProfilerGuardBuilder::default().frequency(hertz as i32);
            let guard = builder.blocklist(&["libc", "libgcc", "pthread", "vdso"]).build()?;
            (timed(), guard.report().build()?.data.values().sum::<isize>() as u64)
        }
        _ => (timed(), 0),
    };
    println!("{seconds} {} {samples}", peak_megabytes()?);
    Ok(())
}

fn run_host(profiler: &str, hertz: u32) -> Result<Vec<f64>, Box<dyn Error>> {
    let output = Command::new(std::env::current_exe()?).args([profiler, &hertz.to_string()]).output()?;
    Ok(String::from_utf8(output.stdout)?.split_whitespace().map(str::parse).collect::<Result<_, _>>()?)
}

fn median(figures: impl Iterator<Item = f64>) -> f64 {
    let mut figures: Vec<_> = figures.collect();
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

fn nanoseconds_each(action: impl Fn()) -> f64 {
    median((0..101).map(|_| {
        let start = Instant::now();
        (0..2000).for_each(|_| action());
        start.elapsed().as_nanos() as f64 / 2000.0
    }))
}

fn main() -> Result<(), Box<dyn Error>> {
    if let [profiler, hertz] = &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        return host(profiler, hertz.parse()?);
    }
    println!("                   host's time   added peak MB   samples a second");
    for (profiler, hertz) in [("nperf", 99), ("pprof-rs", 99), ("nperf", 997), ("pprof-rs", 997)] {
        let pair = |_| Ok((run_host("none", 0)?, run_host(profiler, hertz)?));
        let pairs = (0..ROUNDS).map(pair).collect::<Result<Vec<_>, Box<dyn Error>>>()?;
        let slowdown = median(pairs.iter().map(|(alone, with)| with[0] / alone[0]));
        let memory = median(pairs.iter().map(|(alone, with)| with[1] - alone[1]));
        let rate = median(pairs.iter().map(|(_, with)| with[2] / with[0]));
        println!("{profiler:<9}{hertz:>4} Hz{slowdown:>14.3}{memory:>16.1}{rate:>19.0}");
    }
    let clock = nanoseconds_each(|| _ = black_box(Instant::now()));
    let span = || nanoseconds_each(|| drop(black_box(nperf::span("step")))) / clock;
    let (idle, _profiler) = (span(), nperf::Profiler::builder().start()?);
    println!("a span costs {idle:.2} clock reads of {clock:.0} ns with no profiler, and {:.2} with one", span());
    Ok(())
}

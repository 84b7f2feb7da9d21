//! From attaching to ripgrep to a picture with inlined frames, by each profiler.

use std::fs;
use std::time::Instant;

use crate::run::{Job, median, sleep, summary};

const ROUNDS: usize = 3;
/// framehop must make at least this percentage of the unwinding steps that are computed for ripgrep.
const LEAST_FRAMEHOP_PERCENT: f64 = 95.0;

struct Profiler {
    name: &'static str,
    /// The start of the line that records. The rate comes next.
    record: &'static str,
    recording: &'static str,
    /// What it takes after recording to get to a picture.
    afterwards: Option<&'static str>,
    /// samply names its frames with its flag, but draws in a browser, which is not counted.
    writes_picture: bool,
}

/// perf comes first, since the others are compared with it.
const PROFILERS: [Profiler; 3] = [
    Profiler {
        name: "perf",
        record: "perf record -N --call-graph dwarf,16384 -F",
        recording: "out.data",
        afterwards: Some("perf script -i out.data | inferno-collapse-perf -q | inferno-flamegraph > out.svg"),
        writes_picture: true,
    },
    Profiler {
        name: "samply",
        record: "samply record --save-only --presymbolicate --rate",
        recording: "out.json.gz",
        afterwards: None,
        writes_picture: false,
    },
    Profiler {
        name: "nperf",
        record: "$NPERF record -o out.svg -F",
        recording: "out.data",
        afterwards: None,
        writes_picture: true,
    },
];

/// CPU seconds, seconds from the stop to the picture, peak megabytes, and megabytes on disk.
type Cost = [f64; 4];

/// Starts ripgrep on an endless text.
fn ripgrep() -> Job {
    const WORDS: [&str; 9] = ["block", "slot", "epoch", "λόγος", "stake", "votes", "shred", "42", "ledger"];
    const WORDS_IN_A_LINE: usize = 20;
    let mut dice = fastrand::Rng::with_seed(1);
    let mut text = String::new();
    for number in 1..500_000 {
        text.push_str(WORDS[dice.usize(..WORDS.len())]);
        text.push(if number % WORDS_IN_A_LINE == 0 { '\n' } else { ' ' });
    }
    fs::write("words", text).expect("the folder is writable");
    let job = Job::start(
        r"exec rg -i -o --json '\b\w{5}\s+\w{4,5}\s+\w+|\p{Greek}+' < <(while cat words; do :; done) >/dev/null",
    );
    sleep(0.3);
    job
}

/// `None` if the profiler failed, or its picture lacks ripgrep's names.
fn measure(profiler: &Profiler, hertz: u32, seconds: f64) -> Option<Cost> {
    let Profiler { record, recording, .. } = profiler;
    let target = ripgrep();
    let recorder = Job::start(&format!("exec {record} {hertz} -o {recording} -p {}", target.pid()));
    sleep(seconds);

    let stopped = Instant::now();
    recorder.interrupt();
    let mut steps = vec![recorder.finish()];
    drop(target);
    if let Some(line) = profiler.afterwards {
        steps.push(Job::start(line).finish());
    }
    let wait = stopped.elapsed().as_secs_f64();

    let disk = fs::metadata(recording).ok()?.len() as f64 / 1e6;
    let is_named = !profiler.writes_picture || fs::read_to_string("out.svg").ok()?.contains("regex_automata");
    for file in [recording, "out.svg"] {
        let _ = fs::remove_file(file);
    }
    if !is_named || steps.iter().any(|step| !step.succeeded) {
        return None;
    }
    let cpu = steps.iter().map(|step| step.cpu_seconds).sum();
    let peak = steps.iter().map(|step| step.peak_megabytes).reduce(f64::max)?;
    Some([cpu, wait, peak, disk])
}

pub fn pipeline() {
    for (hertz, seconds) in [(997, 10.0), (10_000, 5.0)] {
        println!("{hertz} Hz for {seconds} s:    CPU s   wait s   peak MB   disk MB   times better than perf");
        // The profilers take turns, so that a change in the machine's speed falls on all of them.
        let mut costs = vec![Vec::new(); PROFILERS.len()];
        for _ in 0..ROUNDS {
            for (profiler, costs) in PROFILERS.iter().zip(&mut costs) {
                costs.extend(measure(profiler, hertz, seconds));
            }
        }
        for (profiler, own_costs) in PROFILERS.iter().zip(&costs) {
            print_row(profiler.name, own_costs, &costs[0]);
        }
    }
}

/// Each list has a cost for each round that succeeded.
fn print_row(name: &str, costs: &[Cost], perfs_costs: &[Cost]) {
    if costs.len() < ROUNDS || perfs_costs.len() < ROUNDS {
        println!("  {name:<16} did not run, or perf did not");
        return;
    }
    let mut medians = Cost::default();
    let mut ratios = Cost::default();
    for column in 0..medians.len() {
        medians[column] = median(costs.iter().map(|cost| cost[column]));
        ratios[column] = median(costs.iter().zip(perfs_costs).map(|(own, perfs)| perfs[column] / own[column]));
    }
    let [cpu, wait, peak, disk] = medians;
    println!("  {name:<16}{cpu:>8.2}{wait:>9.3}{peak:>10.0}{disk:>10.2}   {ratios:.1?}");
}

pub fn high_rate() {
    let target = ripgrep();
    Job::start(&format!("$NPERF record -F 20000 -d 5 -o out.data -p {}", target.pid())).finish();
    let samples = summary("samples");
    let lost = summary("lost_samples");
    let skipped = summary("skipped_samples");
    let whole = 100.0 - 100.0 * summary("truncated_samples") / samples;
    println!("20 kHz for 5 s: {samples} samples, {lost} lost, {skipped} skipped by the kernel, {whole:.2}% whole");
}

/// Who made the unwinding steps. This fails if framehop made too few of them.
pub fn steps() {
    let target = ripgrep();
    let run = Job::start(&format!("$NPERF record -v -F 10000 -d 5 -o out.data -p {} 2>&1", target.pid())).finish();
    assert!(run.succeeded, "nperf failed: {}", run.printed);
    let Some((steps, percent)) = parse_steps(&run.printed) else {
        panic!("nperf did not say who made the unwinding steps: {}", run.printed);
    };
    println!("framehop made {percent:.1}% of the {steps} unwinding steps that were computed");
    assert!(percent >= LEAST_FRAMEHOP_PERCENT, "that is under {LEAST_FRAMEHOP_PERCENT}%: {}", run.printed);
}

/// The two figures in `unwinding steps computed: 24,114, of which framehop made 99.8%; signal 12`.
fn parse_steps(printed: &str) -> Option<(&str, f64)> {
    let (_, rest) = printed.split_once("unwinding steps computed: ")?;
    let (steps, rest) = rest.split_once(", of which framehop made ")?;
    let (percent, _) = rest.split_once('%')?;
    Some((steps, percent.parse().ok()?))
}

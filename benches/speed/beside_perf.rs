//! From attaching to ripgrep to a picture with inlined frames, by each profiler.

use std::fs;
use std::time::Instant;

use crate::run::{Job, median, sleep, summary};

/// How each records, and what it then needs to get to a picture. samply names its frames with its flag, and
/// draws in a browser, which is not counted.
const PROFILERS: [(&str, &str, &str); 3] = [
    (
        "perf",
        "perf record -N --call-graph dwarf,16384 -F",
        "perf script -i out.data | inferno-collapse-perf -q | inferno-flamegraph > out.svg",
    ),
    ("samply", "samply record --save-only --presymbolicate --rate", ""),
    ("nperf", "$NPERF record -o out.svg -F", ""),
];

fn ripgrep() -> Job {
    let words = ["block", "slot", "epoch", "λόγος", "stake", "votes", "shred", "42", "ledger"];
    let mut dice = fastrand::Rng::with_seed(1);
    let text: String =
        (1..500_000).flat_map(|at| [words[dice.usize(..9)], if at % 20 == 0 { "\n" } else { " " }]).collect();
    fs::write("words", text).expect("the folder is writable");
    let job = Job::start(
        r"exec rg -i -o --json '\b\w{5}\s+\w{4,5}\s+\w+|\p{Greek}+' < <(while cat words; do :; done) >/dev/null",
    );
    sleep(0.3);
    job
}

/// CPU seconds, seconds from the stop to the picture, peak megabytes, and megabytes on disk.
fn cost(name: &str, record: &str, afterwards: &str, hertz: u32, seconds: f64) -> Option<[f64; 4]> {
    let (target, file) = (ripgrep(), if name == "samply" { "out.json.gz" } else { "out.data" });
    let recorder = Job::start(&format!("exec {record} {hertz} -o {file} -p {}", target.pid()));
    sleep(seconds);
    let stopped = Instant::now();
    recorder.interrupt();
    let mut steps = vec![recorder.finish().1];
    drop(target);
    steps.extend((!afterwards.is_empty()).then(|| Job::start(afterwards).finish().1));
    let (wait, disk) = (stopped.elapsed().as_secs_f64(), fs::metadata(file).ok()?.len() as f64 / 1e6);
    let is_named = name == "samply" || fs::read_to_string("out.svg").ok()?.contains("regex_automata");
    let _ = [file, "out.svg"].map(fs::remove_file);
    let (cpu, peak) = (
        steps.iter().map(|step| step.cpu_seconds).sum(),
        steps.iter().map(|step| step.peak_megabytes).fold(0.0, f64::max),
    );
    (is_named && steps.iter().all(|step| step.succeeded)).then_some([cpu, wait, peak, disk])
}

pub fn pipeline() {
    for (hertz, seconds) in [(997, 10.0), (10_000, 5.0)] {
        println!("{hertz} Hz for {seconds} s:    CPU s   wait s   peak MB   disk MB   times better than perf");
        let round = |_| PROFILERS.map(|(name, record, afterwards)| cost(name, record, afterwards, hertz, seconds));
        let rounds: Vec<_> = (0..3).map(round).collect();
        for (at, (name, ..)) in PROFILERS.iter().enumerate() {
            let Some(pairs) = rounds.iter().map(|round| round[0].zip(round[at])).collect::<Option<Vec<_>>>() else {
                println!("  {name:<16} did not run, or perf did not");
                continue;
            };
            let [cpu, wait, peak, disk] = std::array::from_fn(|at| median(pairs.iter().map(|pair| pair.1[at])));
            let ratios: [_; 4] = std::array::from_fn(|at| median(pairs.iter().map(|pair| pair.0[at] / pair.1[at])));
            println!("  {name:<16}{cpu:>8.2}{wait:>9.3}{peak:>10.0}{disk:>10.2}   {ratios:.1?}");
        }
    }
}

pub fn high_rate() {
    let target = ripgrep();
    Job::start(&format!("$NPERF record -F 20000 -d 5 -o out.data -p {}", target.pid())).finish();
    let [samples, lost, skipped, cut] =
        ["samples", "lost_samples", "skipped_samples", "truncated_samples"].map(summary);
    println!(
        "20 kHz for 5 s: {samples} samples, {lost} lost, {skipped} skipped by the kernel, {:.2}% whole",
        100.0 - 100.0 * cut / samples
    );
}

//! How nperf's own cost grows with threads, time and debug info, and what it is when left on.

use crate::run::{Job, numbers, sleep, summary};

pub fn left_on() {
    for (state, workload) in [("one busy thread", "threads 1"), ("an idle target", "idle")] {
        let target = Job::start(&format!("exec $WORK {workload}"));
        let recorder = Job::start(&format!("exec $NPERF record -F 99 --history 60s -o out.data -p {}", target.pid()));
        let used = |seconds| {
            sleep(seconds);
            nperf_sampler::sys::process_cpu_time(nperf_sampler::Pid(recorder.pid() as u32)).expect("nperf is running")
        };
        let (before, after) = (used(5.0), used(20.0));
        println!("99 Hz, {state}: {:.3}% of a core", 100.0 * (after - before).as_secs_f64() / 20.0);
    }
}

fn print_cost(label: &str, workload: &str, seconds: u32) {
    let target = Job::start(&format!("exec $WORK {workload}"));
    sleep(0.5);
    let usage =
        Job::start(&format!("exec $NPERF record -d {seconds} -o out.data -o out.svg -p {}", target.pid())).finish().1;
    let [samples, lost] = ["samples", "lost_samples"].map(summary);
    let disk = std::fs::metadata("out.data").map_or(0, |file| file.len());
    let (cpu, peak) = (usage.cpu_seconds, usage.peak_megabytes);
    println!(
        "{label:>13}: {cpu:.2} s of CPU, {peak:.0} MB, {} KB on disk, {samples} samples, {lost} lost",
        disk / 1000
    );
}

pub fn threads() {
    [1, 100, 1000]
        .into_iter()
        .for_each(|count| print_cost(&format!("{count} threads"), &format!("threads {count}"), 10));
}

pub fn length() {
    [10, 100].into_iter().for_each(|seconds| print_cost(&format!("{seconds} s"), "threads 1", seconds));
}

/// One small busy unit, linked with many copies of a unit that is nearly all debug info.
pub fn debug_info() {
    let members: String = (0..20).map(|member| format!("long member_{member};")).collect();
    let types: String = (0..12_000).map(|number| format!("struct type_{number} {{ {members} }};\n")).collect();
    let sources = [
        ("bulk.c", types + "__attribute__((used)) static void unused(void) {}"),
        (
            "main.c",
            "static inline void spin(void) { for (;;) __asm__ volatile(\"\"); } int main(void) { spin(); }".into(),
        ),
    ];
    sources.iter().for_each(|(name, text)| std::fs::write(name, text).expect("the folder is writable"));
    numbers("gcc -O1 -g -fno-eliminate-unused-debug-types -c bulk.c main.c");
    for copies in [1, 330] {
        let size = numbers(&format!("gcc -o big $(yes bulk.o | head -{copies}) main.o && stat -c %s big"))[0];
        let usage = Job::start("exec $NPERF record -F 10000 -d 3 -o out.data -o out.folded ./big").finish().1;
        assert!(std::fs::read_to_string("out.folded").is_ok_and(|stacks| stacks.contains("main;spin")));
        let [samples, lost] = ["samples", "lost_samples"].map(summary);
        let (megabytes, peak) = (size / 1e6, usage.peak_megabytes);
        println!("a binary of {megabytes:.0} MB: {peak:.0} MB of memory, {samples} samples, {lost} lost");
    }
}

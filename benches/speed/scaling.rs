//! How nperf's own cost grows with threads, time, waits and debug info, and what it is when left on.

use std::fs;
use std::time::{Duration, Instant};

use nperf_sampler::{Pid, sys};

use crate::run::{Job, median, numbers, sleep, summary};

fn cpu_time(job: &Job) -> Duration {
    sys::process_cpu_time(Pid(job.pid() as u32)).expect("nperf is running")
}

pub fn left_on() {
    const WARM_UP_SECONDS: f64 = 5.0;
    const MEASURED_SECONDS: f64 = 20.0;
    for (state, workload) in [("one busy thread", "threads 1"), ("an idle target", "idle")] {
        let target = Job::start(&format!("exec $WORK {workload}"));
        let recorder = Job::start(&format!("exec $NPERF record -F 99 --history 60s -o out.data -p {}", target.pid()));
        sleep(WARM_UP_SECONDS);
        let before = cpu_time(&recorder);
        sleep(MEASURED_SECONDS);
        let used = cpu_time(&recorder) - before;
        println!("99 Hz, {state}: {:.3}% of a core", 100.0 * used.as_secs_f64() / MEASURED_SECONDS);
    }
}

fn print_cost(label: &str, workload: &str, seconds: u32) {
    let target = Job::start(&format!("exec $WORK {workload}"));
    sleep(0.5);
    let line = format!("exec $NPERF record -d {seconds} -o out.data -o out.svg -p {}", target.pid());
    let run = Job::start(&line).finish();
    println!(
        "{label:>13}: {:.2} s of CPU, {:.0} MB, {} KB on disk, {} samples, {} lost",
        run.cpu_seconds,
        run.peak_megabytes,
        fs::metadata("out.data").map_or(0, |file| file.len()) / 1000,
        summary("samples"),
        summary("lost_samples"),
    );
}

pub fn threads() {
    for count in [1, 100, 2000] {
        print_cost(&format!("{count} threads"), &format!("threads {count}"), 10);
    }
}

pub fn length() {
    for seconds in [10, 100] {
        print_cost(&format!("{seconds} s"), "threads 1", seconds);
    }
}

/// The worst case for a path: it passes through every wait of every thread.
pub fn why() {
    for (seconds, rounds_per_job) in [(60, 160_000), (15, 40_000), (60, 40_000)] {
        let target = Job::start(&format!("exec $WORK jobs {rounds_per_job}"));
        sleep(0.5);
        numbers(&format!("$NPERF record --wakers -d {seconds} -o out.data -p {}", target.pid()));
        let leader = target.pid();
        drop(target);
        let explain = |_| {
            let began = Instant::now();
            numbers(&format!("$NPERF why -i out.data --tid {leader}"));
            began.elapsed().as_secs_f64()
        };
        let taken = median((0..5).map(explain));
        let mut waits = 0;
        let profile = nperf::Profile::open("out.data").expect("it was just recorded");
        profile.for_each_sample(|sample| waits += u32::from(!sample.stack().state().is_on_cpu())).expect("it is whole");
        println!("{seconds} s of 200 threads with {waits} waits: {taken:.2} s");
    }
}

/// One small busy unit, linked with many copies of a unit that is nearly all debug info.
pub fn debug_info() {
    const MAIN: &str = "static inline void spin(void) { for (;;) __asm__ volatile(\"\"); } int main(void) { spin(); }";
    const COPIES_IN_A_GIGABYTE: u32 = 330;
    let members: String = (0..20).map(|member| format!("long member_{member};")).collect();
    let types: String = (0..12_000).map(|number| format!("struct type_{number} {{ {members} }};\n")).collect();
    let bulk = types + "__attribute__((used)) static void unused(void) {}";
    fs::write("bulk.c", bulk).expect("the folder is writable");
    fs::write("main.c", MAIN).expect("the folder is writable");
    numbers("gcc -O1 -g -fno-eliminate-unused-debug-types -c bulk.c main.c");

    for copies in [1, COPIES_IN_A_GIGABYTE] {
        let size = numbers(&format!("gcc -o big $(yes bulk.o | head -{copies}) main.o && stat -c %s big"))[0];
        let run = Job::start("exec $NPERF record -F 10000 -d 3 -o out.data -o out.folded ./big").finish();
        assert!(fs::read_to_string("out.folded").is_ok_and(|stacks| stacks.contains("main;spin")));
        println!(
            "a binary of {:.0} MB: {:.0} MB of memory, {} samples, {} lost",
            size / 1e6,
            run.peak_megabytes,
            summary("samples"),
            summary("lost_samples"),
        );
    }
}

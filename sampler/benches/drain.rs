//! What the drain thread spends on each sample, wake-ups included, for shallow and deep stacks.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use nperf_sampler::{Config, Event, Pace, Pid, Rate, Sampled, Sampler, Scope, Switches, Task, Time, procfs, sys};

#[inline(never)]
fn spin_under(kibibytes: u32, done: &AtomicBool) {
    let frame = black_box([0u8; 1000]);
    if kibibytes > 0 {
        spin_under(kibibytes - 1, done);
    }
    while !done.load(Relaxed) {
        black_box(&frame);
    }
    black_box(&frame);
}

fn measure(task: Task) -> f64 {
    let config = Config {
        main: Sampled { event: Event::named("task-clock").expect("a known event"), rate: Rate::Frequency(10_000) },
        further: Vec::new(),
        register_mask: 0xff,
        stack_bytes: None,
        ring_bytes: None,
        switches: Switches::Off,
        wakes: false,
        user_chains: false,
        layout: None,
        is_guest: false,
        is_left_on: false,
    };
    let sampler = Sampler::open(&config, &Scope::Tasks { processes: vec![], children: false, threads: vec![task] });
    let mut sampler = sampler.expect("this user may sample");
    sampler.set_pace(Pace { poll: Duration::from_millis(40), tick: Duration::from_millis(40) });
    sampler.set_enabled(true);
    let mut samples = 0;
    while samples < 20_000 {
        let batch = sampler.next_batch(Time::MAX).expect("the drain lives");
        samples += batch.records().count();
        sampler.recycle(batch);
    }
    let drain = Task { pid: task.pid, tid: sampler.drain_thread() };
    procfs::run_time(drain).expect("the kernel keeps scheduler statistics").as_nanos() as f64 / samples as f64
}

fn main() {
    for kibibytes in [0, 8, 28] {
        let done = AtomicBool::new(false);
        let (announce, tid) = std::sync::mpsc::channel();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                announce.send(sys::thread_id()).expect("the benchmark waits for it");
                spin_under(kibibytes, &done);
            });
            let cost = measure(Task { pid: Pid::own(), tid: tid.recv().expect("the thread starts") });
            println!("under {kibibytes:>2} KiB of frames: {cost:.0} ns a sample");
            done.store(true, Relaxed);
        });
    }
}

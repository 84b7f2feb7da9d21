//! What the drain thread spends on each sample, wake-ups included, for shallow and deep stacks.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use nperf_sampler::{Config, Event, Pace, Rate, Sampler, Scope, Task, procfs, sys};

#[inline(never)]
fn spin_under(kibibytes: u32, done: &AtomicBool) {
    let frame = black_box([0u8; 1000]);
    match kibibytes {
        0 => (0..).take_while(|_| !done.load(Relaxed)).for_each(|round: u64| _ = black_box(round)),
        _ => spin_under(kibibytes - 1, done),
    }
    black_box(&frame);
}

fn measure(task: Task) -> f64 {
    let config = Config {
        event: Event::named("task-clock").expect("a known event"),
        rate: Rate::Frequency(10_000),
        register_mask: 0xff,
        stack_bytes: None,
        ring_bytes: None,
        switches: false,
    };
    let sampler = Sampler::open(&config, &Scope::Tasks { processes: vec![], children: false, threads: vec![task] });
    let mut sampler = sampler.expect("this user may sample");
    sampler.set_pace(Pace { poll: Duration::from_millis(40), tick: Duration::from_millis(40) });
    sampler.set_enabled(true);
    let mut samples = 0;
    while samples < 20_000 {
        let batch = sampler.next_batch(u64::MAX).expect("the drain lives");
        samples += batch.records().count();
        sampler.recycle(batch);
    }
    let is_drain = |&tid: &u32| procfs::stat(task.pid, tid).is_some_and(|stat| stat.name == b"nperf:drain");
    let drain = procfs::threads(task.pid).into_iter().find(is_drain).expect("the drain lives");
    procfs::run_time(task.pid, drain).expect("the kernel keeps scheduler statistics") as f64 / samples as f64
}

fn main() {
    for kibibytes in [0, 8, 28] {
        let (done, (announce, tid)) = (AtomicBool::new(false), std::sync::mpsc::channel());
        std::thread::scope(|scope| {
            scope.spawn(|| announce.send(sys::thread_id()).map(|()| spin_under(kibibytes, &done)));
            let cost = measure(Task { pid: std::process::id(), tid: tid.recv().expect("the thread starts") });
            println!("under {kibibytes:>2} KiB of frames: {cost:.0} ns a sample");
            done.store(true, Relaxed);
        });
    }
}

//! The drain on real events: order, wrapping, loss, and that it does not allocate.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use nperf_sampler::{Body, Config, Event, Pid, Rate, Sampled, Sampler, Scope, Switches, Task, Time, sys};

static WATCHED_THREAD: AtomicU32 = AtomicU32::new(0);
static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

struct Counting;

// SAFETY: it only counts, and leaves the allocating to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add((WATCHED_THREAD.load(Relaxed) == sys::thread_id().0).into(), Relaxed);
        // SAFETY: the caller's promises are passed on unchanged.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on unchanged.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Samples two busy threads at 4 kHz, into rings so small that they wrap all the time.
fn with_sampler(test: impl FnOnce(&mut Sampler)) {
    let _turn = ONE_AT_A_TIME.lock();
    let done = AtomicBool::new(false);
    let (announce, tids) = std::sync::mpsc::channel();
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                announce.send(sys::thread_id()).unwrap();
                let start = Instant::now();
                while !done.load(Relaxed) && start.elapsed() < Duration::from_secs(20) {
                    for round in 0..10_000 {
                        black_box(round);
                    }
                }
            });
        }
        let threads = tids.iter().take(2).map(|tid| Task { pid: Pid::own(), tid }).collect();
        let config = Config {
            main: Sampled { event: Event::named("task-clock").unwrap(), rate: Rate::Frequency(4000) },
            further: Vec::new(),
            register_mask: 0xff,
            stack_bytes: Some(1000),
            ring_bytes: Some(64 * 1024),
            switches: Switches::Off,
            wakes: false,
            user_chains: false,
            layout: None,
            is_guest: false,
            is_left_on: false,
        };
        let mut sampler =
            Sampler::open(&config, &Scope::Tasks { processes: vec![], children: false, threads }).unwrap();
        sampler.set_enabled(true);
        test(&mut sampler);
        done.store(true, Relaxed);
    });
}

/// Takes that many samples, checking each, and returns how many records were reported lost.
fn take_samples(sampler: &mut Sampler, wanted: usize) -> u64 {
    let mut samples = 0;
    let mut lost = 0;
    let mut horizon = Time::ZERO;
    while samples < wanted {
        let batch = sampler.next_batch(Time::MAX).unwrap();
        let mut latest = Time::ZERO;
        for record in batch.records() {
            match record.body {
                Body::Sample(sample) => {
                    assert!(sampler.tasks().contains(&record.task));
                    assert!(sample.registers.len() == 64 && sample.stack.len() <= 1000);
                    assert!(latest <= record.time && record.time <= batch.horizon);
                    latest = record.time;
                    samples += 1;
                }
                Body::Lost(records) => lost += records,
                _ => {}
            }
        }
        assert!(batch.horizon >= horizon);
        horizon = batch.horizon;
        sampler.recycle(batch);
    }
    lost
}

#[test]
fn the_drain_merges_rings_in_time_order_without_allocating() {
    with_sampler(|sampler| {
        take_samples(sampler, 200);
        WATCHED_THREAD.store(sampler.drain_thread().0, Relaxed);
        take_samples(sampler, 3000);
        WATCHED_THREAD.store(0, Relaxed);
        assert_eq!(ALLOCATIONS.load(Relaxed), 0);
    });
}

#[test]
fn a_stalled_consumer_costs_counted_samples() {
    with_sampler(|sampler| {
        let deadline = Instant::now() + Duration::from_secs(5);
        while sampler.lost_samples(nperf_sampler::Role::Main).is_none_or(|lost| lost < 100) && Instant::now() < deadline
        {
            // Each wake takes a batch from the pool, however little is in it.
            sampler.waker().wake();
            std::thread::sleep(Duration::from_millis(20));
        }
        let reported = take_samples(sampler, 8000);
        assert!(
            reported >= 100
                && sampler.lost_samples(nperf_sampler::Role::Main).is_none_or(|counted| counted >= reported)
        );
    });
}

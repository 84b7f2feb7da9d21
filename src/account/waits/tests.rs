//! Switch records in, waits out. Times are in microseconds.

use std::time::Duration;

use super::stage::{ProbeRequest, Waits};
use crate::account::draft::Draft;
use crate::base::{Tid, Time};
use crate::profile::tables::{SpanId, StackId};
use crate::profile::{Cut, StackSource, State};
use crate::stacks::{Probe, ProbeFailure, Stack};

const TID: Tid = Tid(7);
const PROBED: Stack = Stack::new(StackId(42), None);

fn at(microseconds: u64) -> Time {
    Time::ZERO + Duration::from_micros(microseconds)
}

fn block(waits: &mut Waits, tid: Tid, time: u64) {
    waits.switch_out(tid, at(time), State::Blocked, SpanId::NONE, None);
}

fn next_probe(waits: &mut Waits, horizon: u64) -> Option<ProbeRequest> {
    waits.next_probe(at(horizon), Duration::ZERO)
}

/// Answers the probe that is due at `horizon` with a stack that was read at `time`.
fn answer_probe(waits: &mut Waits, horizon: u64, time: u64) {
    let request = next_probe(waits, horizon).expect("a probe is due");
    waits.finish_probe(request, Ok(Probe { began: at(time), ended: at(time + 10), stack: PROBED, registers: None }));
}

/// All the thread's waits, in time order.
fn retire(mut waits: Waits, time: u64, cpu_time: Duration) -> Vec<Draft> {
    waits.retire(TID, at(time), cpu_time);
    let mut ended: Vec<_> = std::iter::from_fn(|| waits.next_ended()).collect();
    ended.sort_by_key(|wait| wait.time);
    ended
}

fn intervals(waits: &[Draft]) -> Vec<(u64, u64)> {
    waits.iter().map(|wait| (wait.time.as_nanos() / 1000, wait.weight / 1000)).collect()
}

#[test]
fn each_wait_keeps_its_start_its_length_and_its_state() {
    let mut waits = Waits::new(Time::ZERO);
    block(&mut waits, TID, 100);
    waits.switch_in(TID, at(130));
    waits.switch_out(TID, at(200), State::Preempted, SpanId::NONE, None);
    waits.switch_in(TID, at(3_000_200));
    block(&mut waits, TID, 3_000_500);

    let ended = retire(waits, 3_001_000, Duration::ZERO);
    assert_eq!(intervals(&ended), [(100, 30), (200, 3_000_000), (3_000_500, 500)]);
    assert!(ended.iter().map(|wait| wait.state).eq([State::Blocked, State::Preempted, State::Blocked]));
    assert!(ended.iter().all(|wait| wait.wait.source == StackSource::Missing && !wait.wait.is_uncertain));
}

#[test]
fn a_long_wait_is_probed_once_and_gets_that_stack() {
    let mut waits = Waits::new(Time::ZERO);
    block(&mut waits, TID, 1000);
    assert!(next_probe(&mut waits, 5000).is_none());
    answer_probe(&mut waits, 10_000, 11_000);
    assert!(next_probe(&mut waits, 500_000).is_none());
    waits.switch_in(TID, at(600_000));

    let ended = retire(waits, 700_000, Duration::ZERO);
    assert_eq!(intervals(&ended), [(1000, 599_000)]);
    assert_eq!((ended[0].stack, ended[0].wait.source), (PROBED, StackSource::Own));
}

#[test]
fn a_stack_that_was_read_after_the_wait_had_ended_is_not_its_own() {
    let mut waits = Waits::new(Time::ZERO);
    block(&mut waits, TID, 1000);
    // The records are 20 ms behind, and by then the thread is in its next wait.
    answer_probe(&mut waits, 10_000, 30_000);
    waits.switch_in(TID, at(12_000));
    block(&mut waits, TID, 13_000);
    waits.switch_in(TID, at(40_000));

    let sources: Vec<_> = retire(waits, 50_000, Duration::ZERO).iter().map(|wait| wait.wait.source).collect();
    assert_eq!(sources, [StackSource::Missing, StackSource::Own]);
}

#[test]
fn a_thread_that_may_not_be_read_is_tried_only_once() {
    let mut waits = Waits::new(Time::ZERO);
    block(&mut waits, TID, 0);
    let request = next_probe(&mut waits, 10_000).unwrap();
    waits.finish_probe(request, Err(ProbeFailure::Denied));
    waits.switch_in(TID, at(11_000));
    block(&mut waits, TID, 12_000);
    assert!(next_probe(&mut waits, 1_000_000).is_none());

    let cuts: Vec<_> = retire(waits, 2_000_000, Duration::ZERO).iter().map(|wait| wait.stack.cut).collect();
    assert_eq!(cuts, [Some(Cut::StackUnreadable); 2]);
}

#[test]
fn when_time_for_probes_is_short_the_oldest_wait_comes_first_and_the_others_stay_due() {
    let mut waits = Waits::new(Time::ZERO);
    for (tid, time) in [(1, 100), (2, 200), (3, 300)] {
        block(&mut waits, Tid(tid), time);
    }
    assert_eq!(next_probe(&mut waits, 20_000).unwrap().tid, Tid(1));
    assert!(waits.next_probe(at(20_000), Duration::from_secs(1)).is_none());
    assert_eq!(next_probe(&mut waits, 24_000).unwrap().tid, Tid(2));
}

#[test]
fn a_missing_record_at_either_end_makes_a_wait_uncertain() {
    let mut waits = Waits::new(Time::ZERO);
    block(&mut waits, TID, 1000);
    waits.sample(TID, at(5000), Duration::from_millis(1));
    waits.switch_in(TID, at(9000));

    let ended = retire(waits, 10_000, Duration::ZERO);
    assert_eq!(intervals(&ended), [(1000, 4000), (5000, 4000)]);
    assert!(ended.iter().all(|wait| wait.wait.is_uncertain));
}

/// A second in which the thread waits for 6 of every 10 microseconds.
fn storm() -> Waits {
    let mut waits = Waits::new(Time::ZERO);
    for start in (0..1_000_000).step_by(10) {
        block(&mut waits, TID, start);
        waits.switch_in(TID, at(start + 6));
    }
    waits
}

fn total(waits: &[Draft]) -> Duration {
    Duration::from_nanos(waits.iter().map(|wait| wait.weight).sum())
}

#[test]
fn a_hundred_thousand_switches_take_an_entry_for_each_millisecond() {
    let ended = retire(storm(), 1_000_000, Duration::from_millis(400));
    assert_eq!(ended.len(), 1000);
    assert_eq!(total(&ended), Duration::from_millis(600));
}

#[test]
fn time_that_the_kernel_counts_as_cpu_time_is_taken_out_of_the_sums() {
    assert_eq!(total(&retire(storm(), 1_000_000, Duration::from_millis(500))), Duration::from_millis(500));
}

#[test]
fn cpu_time_that_is_learned_only_at_the_end_still_finds_sums_to_shorten() {
    let mut waits = storm();
    waits.release(at(1_000_000), at(750_000), |_| Duration::from_millis(400));
    assert_eq!(waits.held().count(), 250);
    assert_eq!(total(&retire(waits, 1_000_000, Duration::from_millis(500))), Duration::from_millis(500));
}

//! Comparisons of made-up profiles, whose true changes are known.

use std::time::Duration;

use super::compare::{Basis, compare};
use crate::base::Time;
use crate::profile::Profile;
use crate::profile::log::Entry;
use crate::profile::sketch::{MS, Sketch};

const FUNCTIONS: usize = 40;

#[derive(Clone, Copy)]
enum Weights {
    Even,
    Uneven,
}

/// Samples functions of falling shares. The fourth takes a further `extra` of all samples.
fn sampled(dice: &mut fastrand::Rng, samples: usize, extra: f64, weights: Weights) -> Profile {
    let mut sketch = Sketch::new();
    let mut traces = Vec::new();
    for at in 0..FUNCTIONS {
        traces.push(sketch.trace(("main", 1), &format!("main;part{};f{at}", at % 4)));
    }
    for _ in 0..samples {
        let at = if dice.f64() < extra { 3 } else { (dice.f64().powi(3) * FUNCTIONS as f64) as usize };
        let weight = match weights {
            Weights::Even => MS,
            Weights::Uneven => MS << dice.u32(..5),
        };
        sketch.builder.push(Entry { time: Time::ZERO, trace: traces[at], cpu: None, weight });
    }
    sketch.finish()
}

/// Has the given number of samples of each stack.
fn with_samples(stacks: &[(&str, u64)]) -> Profile {
    let mut sketch = Sketch::new();
    let mut time = 0;
    for &(stack, samples) in stacks {
        for _ in 0..samples {
            sketch = sketch.add(("main", 1), stack, time, 1);
            time += 1;
        }
    }
    sketch.finish()
}

fn failing(profiles: &[Profile; 2], basis: Basis, threshold: f64) -> Vec<&str> {
    let rows = compare([&profiles[..1], &profiles[1..]], basis).unwrap().rows;
    rows.into_iter().filter(|row| row.exceeds(threshold)).map(|row| row.name).collect()
}

#[test]
fn noise_alone_rarely_trips_even_a_threshold_of_nothing() {
    let mut dice = fastrand::Rng::with_seed(6);
    let cases = [
        ([300, 300], Weights::Even),
        ([10, 1000], Weights::Even),
        ([1000, 10], Weights::Even),
        ([300, 300], Weights::Uneven),
    ];
    for (sizes, weights) in cases {
        let mut alarms = 0;
        for _ in 0..150 {
            let profiles = sizes.map(|size| sampled(&mut dice, size, 0.0, weights));
            let fails_by = |basis| !failing(&profiles, basis, 0.0).is_empty();
            if fails_by(Basis::Share) || (sizes[0] == sizes[1] && fails_by(Basis::Weight)) {
                alarms += 1;
            }
        }
        assert!(alarms <= 3, "{alarms} false alarms in 150, with {sizes:?} samples");
    }
}

#[test]
fn a_long_wait_is_not_taken_for_noise() {
    let profiles = [500, 900].map(|samples| {
        let mut sketch = Sketch::new().add(("idle", 2), "park;[off-cpu]", 0, 1000);
        for time in 0..samples {
            sketch = sketch.add(("main", 1), "work", time, 1);
        }
        sketch.finish()
    });
    assert_eq!(failing(&profiles, Basis::Share, 5.0), ["work"]);
    assert_eq!(failing(&profiles, Basis::Weight, 5.0), ["work"]);
}

#[test]
fn a_share_that_rises_because_another_function_got_faster_does_not_fail() {
    let mut profiles = [1000, 300].map(|parse| with_samples(&[("main;parse", parse), ("main;hash", 510)]));
    assert!(failing(&profiles, Basis::Share, 2.0).is_empty());
    // In a stretch half as long, the same samples are twice the load.
    for (profile, seconds) in profiles.iter_mut().zip([2, 1]) {
        profile.meta.is_stretch = true;
        profile.meta.duration = Duration::from_secs(seconds);
    }
    assert_eq!(failing(&profiles, Basis::Share, 2.0), ["hash"]);
}

#[test]
fn totals_that_grow_because_stacks_became_whole_do_not_fail() {
    let cut = with_samples(&[("main;run;hash", 380), ("[truncated];hash", 620)]);
    let whole = with_samples(&[("main;run;hash", 1000)]);
    assert!(failing(&[cut.clone(), whole], Basis::Share, 2.0).is_empty());
    let whole_and_slower = with_samples(&[("main;run;hash", 800), ("main;run;log", 200)]);
    assert_eq!(failing(&[cut, whole_and_slower], Basis::Share, 2.0), ["log"]);
}

#[test]
fn a_growth_of_nine_points_in_2000_samples_is_caught() {
    let mut dice = fastrand::Rng::with_seed(7);
    for basis in [Basis::Share, Basis::Weight].repeat(15) {
        let profiles = [0.0, 0.1].map(|extra| sampled(&mut dice, 2000, extra, Weights::Even));
        assert_eq!(failing(&profiles, basis, 5.0).first(), Some(&"f3"));
        assert!(failing(&profiles, basis, 15.0).is_empty());
    }
}

/// A run of about `seconds`, as folded counts at 1000 Hz. Its length strays by `spread`, each function's by half of that
/// besides, and sampling adds its own noise. The fourth function takes `slowdown` times as long.
fn run(dice: &mut fastrand::Rng, seconds: f64, spread: f64, slowdown: f64) -> Profile {
    let mut normal = || (0..12).map(|_| dice.f64()).sum::<f64>() - 6.0;
    let samples = 1000.0 * seconds * (spread * normal()).exp();
    let mut sketch = Sketch::new();
    sketch.builder.profile.meta.duration = Duration::ZERO;
    for at in 0..10 {
        let due = samples * 0.1 * (spread / 2.0 * normal()).exp() * if at == 3 { slowdown } else { 1.0 };
        sketch =
            sketch.add(("main", 1), &format!("main;part{};f{at}", at % 4), 0, (due + due.sqrt() * normal()) as u64);
    }
    sketch.finish()
}

/// Of `trials` comparisons of that many runs a side, how many fail the whole, a function's share and a function's time,
/// and how many any gate. The thresholds are 0.
fn alarms(trials: usize, runs: usize, spread: f64, whole_slowdown: f64, slowdown: f64) -> [usize; 4] {
    let mut dice = fastrand::Rng::with_seed(8);
    let mut alarms = [0; 4];
    for _ in 0..trials {
        let base: Vec<_> = (0..runs).map(|_| run(&mut dice, 10.0, spread, 1.0)).collect();
        let new: Vec<_> = (0..runs).map(|_| run(&mut dice, 10.0 * whole_slowdown, spread, slowdown)).collect();
        let [shares, weights] = [Basis::Share, Basis::Weight].map(|basis| compare([&base, &new], basis).unwrap());
        let [by_share, by_weight] = [&shares, &weights].map(|found| found.rows.iter().any(|row| row.exceeds(0.0)));
        let whole = shares.whole.exceeds(0.0);
        for (count, fails) in alarms.iter_mut().zip([whole, by_share, by_weight, whole || by_share || by_weight]) {
            *count += usize::from(fails);
        }
    }
    alarms
}

#[test]
fn the_spread_between_runs_of_one_build_rarely_fails_it() {
    // One run a side cannot tell.
    assert!(alarms(100, 1, 0.08, 1.0, 1.0)[2] > 30);
    for runs in [2, 5] {
        let [.., any] = alarms(500, runs, 0.08, 1.0, 1.0);
        assert!(any <= 8, "{any} false alarms in 500, with {runs} runs a side");
    }
}

#[test]
fn five_runs_catch_a_build_that_is_slower_all_over_or_in_one_function() {
    let [whole, by_share, ..] = alarms(50, 5, 0.08, 1.85, 1.0);
    assert!(whole == 50 && by_share <= 1, "{whole} and {by_share} of 50");
    assert!(alarms(50, 5, 0.08, 1.0, 1.5)[1] >= 48);
}

#[test]
#[ignore = "prints the tables of docs/diff.md"]
fn benchmark_the_gate_over_several_runs() {
    const TRIALS: usize = 5000;
    for runs in [2, 3, 5, 10] {
        let alarms = alarms(TRIALS, runs, 0.08, 1.0, 1.0);
        println!("{runs} runs: of {TRIALS} unchanged builds, {alarms:?} fail");
        assert!(alarms[0] + alarms[1].max(alarms[2]) <= TRIALS / 100);
    }
    for spread in [0.02, 0.04, 0.08] {
        let slowdowns: Vec<_> = (0..128).map(|percent| 1.0 + f64::from(percent) / 100.0).collect();
        let whole = slowdowns.partition_point(|&slowdown| alarms(200, 5, spread, slowdown, 1.0)[0] < 180);
        let function = slowdowns.partition_point(|&slowdown| alarms(200, 5, spread, 1.0, slowdown)[1] < 180);
        println!("spread {spread}: five runs catch 90% of {whole}% in the whole, and of {function}% in a function");
    }
}

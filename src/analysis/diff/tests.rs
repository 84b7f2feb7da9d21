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
    let rows = compare(profiles, basis).unwrap().rows;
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

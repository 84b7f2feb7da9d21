//! What lives on the heap stays right through files, cuts and merges.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::analysis::Filter;
use crate::base::Time;
use crate::format::native::{self, Writer};
use crate::profile::Profile;
use crate::profile::sketch::{START, Sketch};

fn stored_since(profile: &Profile, since: Time) -> Profile {
    let mut bytes = Vec::new();
    Writer::new(&mut bytes, since).unwrap().finish(profile).unwrap();
    native::read(&mut &bytes[..], "the file").unwrap()
}

fn leak() -> Profile {
    stored_since(&Sketch::leak(), Time::ZERO)
}

fn during(profile: &Profile, from: u64, to: u64) -> Profile {
    let at = |milliseconds| crate::profile::sketch::started_at() + Duration::from_millis(milliseconds);
    profile.filter(&Filter::new().wall_time(at(from)..at(to))).unwrap()
}

/// The megabytes of each innermost function.
fn live(profile: &Profile) -> BTreeMap<String, u64> {
    let series = profile.each_series().find(|series| series.event() == "live-bytes").unwrap();
    let leaf = |stack: crate::Stack<'_>| stack.frames().next().unwrap().function().to_owned();
    series.stacks().map(|stack| (leaf(stack), stack.weight() / 1_000_000)).collect()
}

/// Just before that millisecond.
fn truth(time: u64) -> BTreeMap<String, u64> {
    let decoding = if (201..=700).contains(&(time % 1000)) { 5 } else { 0 };
    let all = [("load", 7), ("remember", (time + 899) / 1000), ("decode", decoding)];
    all.into_iter().filter(|&(_, megabytes)| megabytes > 0).map(|(name, size)| (name.to_owned(), size)).collect()
}

#[test]
fn users_see_three_more_series_and_stacks_that_end_in_their_own_code() {
    assert_eq!(leak().events().collect::<Vec<_>>(), ["task-clock", "alloc-bytes", "alloc-count", "live-bytes"]);
    assert_eq!(live(&leak()), truth(10_000));
}

#[test]
fn any_part_of_any_part_has_what_lived_at_its_end() {
    let mut dice = fastrand::Rng::with_seed(4);
    for _ in 0..30 {
        let mut times = [(); 4].map(|()| 100 * dice.u64(..100));
        times.sort_unstable();
        let [start, from, to, end] = [times[0], times[1], times[2] + 100, times[3] + 100];
        let part = stored_since(&during(&leak(), start, end), Time::ZERO);
        assert_eq!([live(&part), live(&during(&part, from, to))], [truth(end), truth(to)], "{times:?}");

        let tail = stored_since(&Sketch::leak(), START + Duration::from_millis(start));
        assert_eq!(live(&during(&tail, from, to)), truth(to), "{times:?}");
    }
}

#[test]
fn stretches_that_touch_overlap_or_leave_gaps_merge_to_one_heap() {
    for stretches in [
        [(0, 3500), (3500, 6000), (6000, 9500)],
        [(0, 5000), (2500, 8000), (4500, 9500)],
        [(1000, 2500), (3000, 6000), (8000, 9500)],
    ] {
        let parts = stretches.iter().rev().map(|&(from, to)| (String::new(), during(&leak(), from, to)));
        let merged = Profile::merge(parts.collect()).unwrap();
        for (_, end) in stretches {
            assert_eq!(live(&during(&merged, 0, end)), truth(end), "{stretches:?}");
        }
        assert_eq!(live(&merged), truth(9500));
    }
}

#[test]
fn the_heaps_of_two_hosts_add_up() {
    let mut other = during(&leak(), 5000, 10_000);
    other.meta.host = "other".into();
    let merged = Profile::merge(vec![(String::new(), during(&leak(), 0, 5000)), (String::new(), other)]).unwrap();
    let series = merged.each_series().last().unwrap();
    assert_eq!(series.stacks().map(|stack| stack.weight()).sum::<u64>(), (7 + 5 + 7 + 10) * 1_000_000);
}

//! Several inputs as one profile.

use super::made_up::{MS, add, entries, meta, milliseconds, open, server, text};
use crate::base::{Result, Time};
use crate::format::Format;
use crate::profile::{Meta, Profile, ProfileBuilder, Quality, State};

fn merged(first: Profile, second: Profile) -> Result<Profile> {
    Profile::merge(vec![("first".into(), first), ("second".into(), second)])
}

fn thread_ids(profile: &Profile) -> usize {
    profile.tables.threads.rows().map(|thread| thread.tid).collect::<std::collections::HashSet<_>>().len()
}

#[test]
fn weights_add_up_and_only_other_hosts_threads_stay_apart() {
    let one_host = merged(server(), server()).unwrap();
    let mut elsewhere = server();
    elsewhere.meta.host = "beta".into();
    let two_hosts = merged(server(), elsewhere).unwrap();
    assert_eq!((thread_ids(&one_host), thread_ids(&two_hosts)), (2, 4));
    assert_eq!(two_hosts.meta.host, "alpha, beta");
    assert!(text(&two_hosts, Format::Folded).ends_with("\nworker;run 2000000\n"));
}

#[test]
fn times_are_aligned_by_the_wall_clock() {
    let mut builder = ProfileBuilder::new(Meta { start: Time::from_nanos(77), ..meta() }, Quality::default());
    builder.profile.meta.started_at = meta().started_at.map(|date| date - milliseconds(30));
    add(&mut builder, (1, "early"), &["run"], State::Running, 2, MS);
    let both = merged(server(), builder.finish()).unwrap();
    let times: Vec<_> = entries(&both).iter().map(|entry| entry.time.since(both.meta.start).as_millis()).collect();
    assert_eq!((times[0], times[times.len() - 1], both.meta.duration), (2, 32, milliseconds(130)));
}

#[test]
fn different_units_are_refused() {
    let error = merged(server(), open("main 1\n").unwrap()).unwrap_err().to_string();
    assert!(error.contains("first counts nanoseconds") && error.contains("second counts samples"), "{error}");
}

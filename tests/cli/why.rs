//! `nperf why` on a program whose waits have known causes.

use serde_json::Value;

use crate::harness::{Folded, Lab, assert_at_least, assert_near};

const WAYS: [&str; 6] = ["mutex", "rwlock", "condition", "pipe", "socket", "join"];

fn record(lab: &Lab, flags: &str) {
    lab.build("handoffs.c", "");
    let target = lab.start("./handoffs").with_threads(3);
    lab.out(&format!("nperf record -o out.data {flags} -p {}", target.pid()));
}

/// Each way of waiting is explained for at least that percentage of its time. One wait may outlast the recording.
fn assert_explained(lab: &Lab, joint: &str, least: f64) {
    record(lab, "--wakers -d 4");
    let path = Folded::parse(&lab.out("nperf why -i out.data --thread asker --slowest 1 -o - --format folded"));
    assert_near(path.seconds(), lab.recorded_seconds(4.0), 0.2);
    for way in WAYS {
        let waits = path.under(&[&format!("by_{way}")]);
        let explained = waits.under(&[&format!("for_{way}")]).percent_of(&waits);
        assert!(explained >= least, "{explained:.1}% of the waits by {way} are explained: {waits:?}");
    }
    let by_mutex = path.under(&["by_mutex"]);
    assert_at_least(by_mutex.under(&[joint, "for_mutex"]).percent_of(&by_mutex), least);
    for waits in ["by_timer", "by_timeout"].map(|function| path.under(&[function])) {
        assert_at_least(waits.under(&["[timer]"]).percent_of(&waits), least);
    }
    assert_near(path.under(&["decoy"]).percent_of(&path), 0.0, 1.0);
}

#[test]
#[ignore = "needs root, to trace the scheduler"]
fn wakers_are_seen_with_privilege() {
    assert_explained(&Lab::new(), "[waiting for helper]", 75.0);
}

#[test]
fn wakers_are_inferred_for_a_plain_user() {
    assert_explained(&Lab::new().unprivileged(), "[probably waiting for helper]", 50.0);
}

/// The path of `asker`. `target_flag` is for its id, which is also that of its process.
fn path_among_outsiders(target_flag: &str) -> Folded {
    let lab = Lab::new();
    lab.build("outsiders.c", "");
    let target = lab.start(&format!("./outsiders '{}'", env!("CARGO_TARGET_TMPDIR"))).with_threads(2);
    lab.out(&format!("nperf record -o out.data --wakers -d 3 {target_flag} {}", target.pid()));
    Folded::parse(&lab.out("nperf why -i out.data --thread asker -o - --format folded"))
}

/// Of the time asleep under a frame that mentions `function`, the percentage that has this marker.
fn share_of_sleep(path: &Folded, function: &str, marker: &str) -> f64 {
    let is_asleep = |last: &String| ["[timer]", "[disk]", "[network]", "[off-cpu]"].contains(&last.as_str());
    let sleeps = path.mentioning(function).only(|frames| frames.last().is_some_and(is_asleep));
    assert!(sleeps.weight() > 0, "{function} never slept: {path:?}");
    sleeps.under(&[marker]).percent_of(&sleeps)
}

#[test]
#[ignore = "needs root, to trace the scheduler, and a build folder on a disk"]
fn the_network_and_the_disk_are_named_and_another_processes_pipe_is_neither() {
    let path = path_among_outsiders("-p");
    // In a container some wakes go unseen, so nothing follows from a missing one.
    let of_event_loop = if nperf_sampler::procfs::is_in_pid_namespace() { "[off-cpu]" } else { "[network]" };
    assert_at_least(share_of_sleep(&path, "by_event_loop", of_event_loop), 75.0);
    assert_at_least(share_of_sleep(&path, "by_recv", "[network]"), 75.0);
    // On a fast disk no wait lasts long enough for its callers to be read.
    assert_at_least(share_of_sleep(&path, "fsync", "[disk]"), 75.0);
    assert_at_least(share_of_sleep(&path, "by_childs_pipe", "[off-cpu]"), 90.0);
}

#[test]
fn a_wake_by_a_sibling_that_is_not_recorded_does_not_pass_for_a_timeout() {
    assert_at_least(share_of_sleep(&path_among_outsiders("-t"), "by_sibling", "[off-cpu]"), 90.0);
}

#[test]
fn a_function_stands_for_a_span() {
    let lab = Lab::new();
    record(&lab, "--wakers -d 3");
    let verdict: Value = serde_json::from_str(&lab.out("nperf why -i out.data --function ^by_mutex$ --json")).unwrap();
    let instances = verdict["instances"].as_array().unwrap();
    assert_eq!(instances.len(), 3, "{verdict:#}");
    for instance in instances {
        let weights = instance["causes"].as_array().unwrap().iter().map(|cause| cause["weight_ns"].as_u64().unwrap());
        assert_eq!(Some(weights.sum()), instance["duration_ns"].as_u64());
    }
    assert_near(verdict["median_ns"].as_f64().unwrap() / 1e6, 75.0, 25.0);

    let said = lab.out("nperf why -i out.data --function ^by_mutex$");
    let is_verdict = |line: &str| {
        line.contains("for_mutex") && line.contains("running on helper") && line.ends_with("awaited in by_mutex")
    };
    assert!(said.starts_with("by_mutex on asker") && said.lines().any(is_verdict), "{said}");
}

#[test]
fn what_is_missing_is_named_with_what_there_is() {
    let lab = Lab::new();
    record(&lab, "--off-cpu -d 1");
    let outcome = lab.run("nperf why -i out.data --thread asker").succeeded();
    assert!(
        outcome.out.contains("no waker was recorded") && outcome.err.contains("record with --wakers"),
        "{outcome:?}"
    );

    lab.write("flat.folded", "main;work 3\n");
    for (arguments, code, cure) in [
        ("-i out.data --thread nobody", 1, "helper ("),
        ("-i out.data --span block", 1, "nperf::expose()"),
        ("-i out.data --function by_mutax", 1, "by_mutex"),
        ("-i out.data --thread asker --time 50s..60s", 1, "widen --time"),
        ("-i flat.folded --thread main", 2, "--wakers"),
        ("-i out.data", 2, "--span"),
    ] {
        let outcome = lab.run(&format!("nperf why {arguments}"));
        assert!(outcome.code == Some(code) && outcome.err.contains(cure), "{arguments}: {outcome:?}");
    }
}

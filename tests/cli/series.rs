//! Several events in one recording, and tracepoints.

use crate::harness::{EACH_USER, Folded, Lab, assert_at_least, assert_near, is_root};

/// `faults.c` takes this many in `first_touch`, and spends at least this many seconds in `main`.
const FAULTS: f64 = 5000.0;
const SECONDS: f64 = 0.25;

fn faults(lab: Lab) -> Lab {
    lab.build("faults.c", "");
    lab
}

#[track_caller]
fn shown(lab: &Lab, flags: &str) -> Folded {
    lab.out(&format!("nperf report -o shown.folded {flags}"));
    lab.folded("shown.folded")
}

#[track_caller]
fn assert_has_faults_and_time(lab: &Lab, inputs: &str, runs: f64) {
    let faults = shown(lab, &format!("{inputs} --show faults")).whole().under(&["main", "first_touch"]);
    assert_near(faults.weight() as f64, runs * FAULTS, runs * 100.0);
    let time = shown(lab, &format!("{inputs} --show task-clock")).whole().under(&["main"]);
    // What a fault costs has no bound on a virtual machine, so only the time around the faults is known.
    let seconds = time.seconds() - time.under(&["first_touch"]).seconds();
    assert!((runs * 0.8 * SECONDS..runs * 2.0 * SECONDS).contains(&seconds), "{seconds} s");
}

#[test]
fn each_event_has_its_own_rate_and_unit_for_each_user_and_layout() {
    for (make, layout) in EACH_USER.into_iter().zip(["--per-thread", ""]) {
        let lab = faults(make());
        lab.record(&format!("{layout} -e task-clock,page-faults/period=10/ ./faults"));
        assert_has_faults_and_time(&lab, "-i out.data", 1.0);
        let summary = lab.summary("out.data --show page-faults");
        assert_near(summary["samples"].as_f64().unwrap(), FAULTS / 10.0, 30.0);
        assert_eq!((&summary["unit"], &summary["lost_samples"]), (&"events".into(), &0.into()));
    }
}

#[test]
fn an_event_that_keeps_up_a_frequency_shares_its_rings_with_one_of_a_fixed_period() {
    let lab = faults(Lab::new());
    lab.record("-e page-faults/period=10/ -e minor-faults/freq=500/ -e task-clock ./faults");
    assert_has_faults_and_time(&lab, "-i out.data", 1.0);
    // While the kernel searches for the period, the ones that it reports are off. perf's sums were from 3,595 to 5,028.
    let at_frequency = shown(&lab, "-i out.data --show minor-faults").whole().under(&["main", "first_touch"]);
    assert!((0.5 * FAULTS..1.2 * FAULTS).contains(&(at_frequency.weight() as f64)), "{at_frequency:?}");
    assert_near(lab.summary("out.data")["samples"].as_f64().unwrap(), FAULTS / 10.0, 30.0);
}

#[test]
fn the_first_event_is_shown_and_a_later_clock_still_has_its_waits() {
    let lab = faults(Lab::new());
    let stacks = lab.record("--off-cpu -e page-faults/period=1/,task-clock sh -c 'sleep 0.3; ./faults'");
    assert_eq!(stacks.under(&["first_touch"]).weight(), FAULTS as u64);
    assert_eq!(stacks, shown(&lab, "-i out.data"));
    assert_at_least(shown(&lab, "-i out.data --show task-clock").under(&["sleep", "[off-cpu]"]).seconds(), 0.25);
}

#[test]
fn series_outlast_a_filter_a_merge_a_history_and_being_shown() {
    let lab = faults(Lab::new());
    let events = "-e task-clock,page-faults/period=10/";
    lab.out(&format!("nperf record -o one.data {events} ./faults"));
    lab.out(&format!("nperf record -o two.data --history 60 {events} ./faults"));
    lab.out("nperf report -i one.data -i two.data --show page-faults --focus main --no-inline -o both.data");
    assert!(lab.summary("both.data")["event"].as_str().unwrap().starts_with("page-faults"));
    assert_has_faults_and_time(&lab, "-i both.data", 2.0);

    lab.out("nperf record -o plain.data ./faults");
    let said = lab.run("nperf report -i one.data -i plain.data").succeeded().err;
    assert!(said.contains("plain.data has no samples of page-faults"), "{said}");
    let compared = lab.out("nperf diff one.data two.data --show page-faults");
    assert!(compared.contains("page-faults") || compared.contains("events"), "{compared}");
}

#[test]
fn an_event_that_is_missing_or_named_twice_is_refused() {
    let lab = faults(Lab::new());
    lab.record("-e task-clock,page-faults ./faults");
    let refusal = lab.run("nperf report -i out.data --show cycles");
    assert!(refusal.code != Some(0) && refusal.err.contains("it has task-clock"), "{}", refusal.err);
    let refusal = lab.run("nperf record -e faults,page-faults ./faults");
    assert!(refusal.code != Some(0) && refusal.err.contains("named twice"), "{}", refusal.err);
}

#[test]
fn record_shows_the_chosen_event_in_outputs_of_one_series_and_says_so_once() {
    let lab = faults(Lab::new());
    let flags = "-e minor-faults/period=50/,task-clock,page-faults/period=10/ --show faults";
    let said =
        lab.run(&format!("nperf record {flags} -o out.data -o a.folded -o a.svg -o a.html ./faults")).succeeded();
    assert_eq!(said.err.matches("a.folded, a.svg have only page-faults").count(), 1, "{}", said.err);
    assert_eq!(lab.folded("a.folded"), shown(&lab, "-i out.data --show page-faults"));
    assert!(lab.summary("out.data")["event"].as_str().unwrap().starts_with("minor-faults"));
    assert!(!lab.run("nperf report -i out.data -o a.html -o a.pb.gz").succeeded().err.contains(" only "));
}

#[test]
fn top_prints_and_saves_the_chosen_event() {
    let lab = faults(Lab::new());
    let flags = "-e task-clock,page-faults/period=10/ --show page-faults --window 60s";
    let outcome = lab.run(&format!("nperf top {flags} -o out.data -o a.folded ./faults")).succeeded();
    let last = outcome.out.rsplit("last ").next().unwrap();
    assert!(last.contains(" of page-faults") && last.contains("samples of task-clock"), "{last}");
    assert!(last.lines().nth(4).unwrap().ends_with(" first_touch"), "{last}");
    assert!(outcome.err.contains("a.folded has only page-faults"), "{}", outcome.err);
    assert_near(lab.folded("a.folded").under(&["first_touch"]).weight() as f64, FAULTS, 100.0);
    assert_has_faults_and_time(&lab, "-i out.data", 1.0);
}

#[test]
fn an_event_to_show_that_is_not_recorded_is_refused_before_the_command_runs() {
    let lab = Lab::offline();
    for command in ["record", "top"] {
        let refusal = lab.run(&format!("nperf {command} -e faults,task-clock --show cycles touch ran"));
        assert!(refusal.code != Some(0) && refusal.err.contains("it has page-faults, task-clock"), "{}", refusal.err);
    }
    assert!(!lab.path("ran").exists());
}

#[test]
#[ignore = "needs root, and a kernel with tracepoints for system calls"]
fn every_hit_of_a_tracepoint_has_its_whole_stack_in_every_layout() {
    assert!(is_root());
    let lab = Lab::new();
    lab.build("calls.c", "");
    for flags in ["", "--per-thread", "-e task-clock -e syscalls:sys_exit_getpp*"] {
        let stacks = lab.record(&format!("-e syscalls:sys_enter_getppid {flags} ./calls")).whole();
        let counts = ["often", "seldom"].map(|caller| stacks.under(&["_start", "main", caller, "ask"]).weight());
        assert_eq!(counts, [300, 100], "{flags}");
    }
    assert_eq!(shown(&lab, "-i out.data --show syscalls:sys_exit_getppid").weight(), 400);
    assert_near(lab.record("-e syscalls:sys_enter_getppid -c 10 ./calls").weight() as f64, 400.0, 20.0);
}

#[test]
#[ignore = "needs root, and a kernel with tracepoints for system calls"]
fn the_hits_that_a_small_ring_drops_are_counted_for_their_own_event() {
    assert!(is_root());
    let lab = Lab::new();
    lab.build("calls.c", "");
    lab.record("-m 16 -e task-clock,syscalls:sys_enter_getppid ./calls 100 50");
    let hits = lab.summary("out.data --show syscalls:sys_enter_getppid");
    let [taken, lost] = ["samples", "lost_samples"].map(|key| hits[key].as_u64().unwrap());
    assert!(lost > 1000 && taken + lost == 40_000, "{hits}");
    assert!(lab.summary("out.data")["lost_samples"].as_u64().unwrap() < lost / 4);
}

#[test]
#[ignore = "needs root, and a kernel with the scheduler's tracepoints"]
fn a_tracepoint_that_is_told_of_a_waker_keeps_nothing_of_a_bystander() {
    assert!(is_root());
    let lab = Lab::new();
    lab.out("mkfifo pipe");
    let _bystander = lab.start("sh -c 'for at in $(seq 30); do echo line; sleep 0.01; done > pipe'");
    let stacks = lab.record("-e sched:sched_waking,sched:sched_switch cat pipe");
    assert!(stacks.threads().iter().all(|&thread| thread == "cat"), "{:?}", stacks.threads());
    assert_at_least(shown(&lab, "-i out.data --show sched:sched_switch").weight() as f64, 10.0);
}

//! All of a thread's time: off the CPU, in the kernel, in other events, and in a cgroup.

use std::collections::BTreeSet;
use std::fs;

use crate::harness::{Cgroup, Folded, Lab, assert_at_least, assert_near, is_root};

const USERS: [fn() -> Lab; 2] = [Lab::new, || Lab::new().unprivileged()];

fn of_thread(stacks: &Folded, name: &str) -> Folded {
    stacks.only(|frames| frames[0] == name)
}

fn without_marks(frames: &[String]) -> Vec<&String> {
    frames.iter().filter(|frame| !["[borrowed]", "[uncertain]"].contains(&frame.as_str())).collect()
}

/// Under Yama a plain user may read only their own descendants, so nperf launches the fixture. The delay lets its
/// threads start and fall asleep first.
fn record_waits(lab: &Lab, fixture: &str, seconds: f64) -> Folded {
    lab.record(&format!("--off-cpu -D 300 -d {seconds} ./{fixture}"))
}

#[test]
fn each_threads_time_adds_up_to_the_wall_clock_under_the_stack_that_waited() {
    for lab in USERS.iter().map(|make| make()) {
        lab.build("waits.c", "");
        let stacks = record_waits(&lab, "waits", 2.0);
        let [mixed, brief, parked] = ["mixed", "brief", "parked"].map(|name| of_thread(&stacks, name));
        let length = lab.recorded_seconds(2.0);
        for thread in [&mixed, &brief, &parked] {
            assert_near(thread.seconds(), length, 0.1);
        }
        let unhindered = mixed.only(|frames| frames.last().unwrap() != "[preempted]");
        assert_near(unhindered.share(&["mixed", "compute"]), 25.0, 6.0);
        assert_near(unhindered.share(&["mixed", "in_sleep", "[off-cpu]"]), 45.0, 6.0);
        assert_near(unhindered.share(&["mixed", "in_poll", "[off-cpu]"]), 30.0, 6.0);
        assert!(brief.share(&["brief", "in_nap", "[off-cpu]"]) > 85.0, "{brief:?}");
        assert!(parked.share(&["main", "in_pause", "[off-cpu]"]) > 99.0);
        // One place is one stack, however each of its waits came by that.
        let asleep = mixed.under(&["in_sleep", "[off-cpu]"]);
        let places: BTreeSet<_> = asleep.0.iter().map(|(frames, _)| without_marks(frames)).collect();
        assert_eq!(places.len(), 1, "{asleep:?}");
    }
}

#[test]
fn rusts_locks_channels_and_sleeps_have_whole_stacks_for_any_user() {
    for lab in USERS.iter().map(|make| make()) {
        lab.build("locks.rs", "");
        let stacks = record_waits(&lab, "locks", 1.0);
        for name in ["mutex", "condvar", "channel", "sleep"] {
            let thread = of_thread(&stacks, name);
            assert!(thread.share(&[&format!("locks::on_{name}"), "[off-cpu]"]) > 85.0, "{thread:?}");
        }
    }
}

#[test]
fn a_thread_that_shares_its_cpu_is_preempted_for_the_rest_of_the_time() {
    let cpu = nperf_sampler::sys::affinity(nperf_sampler::sys::thread_id()).unwrap()[0];
    for lab in USERS.iter().map(|make| make()) {
        lab.build("shares.c", "");
        let [target, _rival] = [(); 2].map(|()| lab.start(&format!("taskset -c {cpu} ./shares 60000")).with_threads(1));
        let cpu_seconds =
            || nperf_sampler::sys::process_cpu_time(nperf_sampler::Pid(target.pid())).unwrap().as_secs_f64();
        let start = std::time::Instant::now();
        let before = cpu_seconds();
        let stacks = lab.record(&format!("--off-cpu -d 1.5 -p {}", target.pid()));
        let truth = 100.0 - 100.0 * (cpu_seconds() - before) / start.elapsed().as_secs_f64();
        assert!(truth > 45.0);
        assert_near(stacks.seconds(), lab.recorded_seconds(1.5), 0.075);
        assert_near(stacks.share(&["main", "round_trip", "[preempted]"]), truth, 12.0);
    }
}

#[test]
fn a_storm_of_switches_is_sampled_at_a_bounded_rate_with_true_totals() {
    for lab in USERS.iter().map(|make| make()) {
        lab.build("ping_pong.c", "");
        let stacks = record_waits(&lab, "ping_pong", 1.0);
        let length = lab.recorded_seconds(1.0);
        for name in ["ping", "pong"] {
            assert_near(of_thread(&stacks, name).seconds(), length, 0.05);
        }
        let entries_a_second = lab.out("nperf script -i out.data").matches("\n\n").count() as f64 / length;
        assert!((1000.0..8000.0).contains(&entries_a_second), "{entries_a_second}");
    }
}

/// Records the pool to `out.data` and `out.folded`, and returns the true seconds of each thread's stall.
fn record_pool(lab: &Lab) -> Vec<(String, f64)> {
    lab.build("pool.c", "");
    let printed = lab.out("nperf record -q --off-cpu -o out.data -o out.folded ./pool");
    let stalls = printed.lines().map(|line| line.split_once(' ').unwrap());
    stalls.map(|(thread, micros)| (thread.into(), micros.parse::<f64>().unwrap() / 1e6)).collect()
}

#[test]
fn each_stall_in_a_pool_has_its_own_stack_and_length() {
    for lab in USERS.iter().map(|make| make()) {
        let stalls = record_pool(&lab);
        let stacks = lab.folded("out.folded");
        let stalled = stacks.under(&["serve", "stall", "[off-cpu]"]);
        let own = stalled.only(|frames| !frames.iter().any(|frame| frame == "[borrowed]"));
        let is_right = |(thread, truth): &&(String, f64)| (of_thread(&own, thread).seconds() / truth - 1.0).abs() < 0.1;
        assert_eq!(stalls.len(), 40);
        assert_at_least(stalls.iter().filter(is_right).count() as f64, 38.0);
        // No nap has been lent the stack of a stall.
        assert_at_least(own.percent_of(&stalled), 98.0);
        // The naps are too many to read, and say so.
        assert_at_least(stacks.under(&["serve", "nap"]).share(&["[borrowed]", "[off-cpu]"]), 50.0);
    }
}

#[test]
fn fifty_milliseconds_of_a_thread_in_a_pool_hold_fifty_milliseconds() {
    let lab = Lab::new();
    record_pool(&lab);
    for (thread, from) in [(1, 800), (30, 1100), (59, 1500), (119, 2000)] {
        let until = from + 50;
        lab.out(&format!("nperf report -i out.data --thread pool-{thread} --time {from}ms..{until}ms -o part.folded"));
        assert_near(lab.folded("part.folded").seconds(), 0.05, 0.005);
    }
}

#[test]
fn time_in_system_calls_is_named_for_root_and_counted_for_others() {
    let line = "-d 1 -- dd if=/dev/zero of=/dev/null bs=1M";
    let stacks = Lab::new().unprivileged().record(line);
    let hidden = nperf_sampler::procfs::sysctl("perf_event_paranoid") >= Some(2);
    assert!(!hidden || stacks.under(&["dd", "[kernel]"]).percent_of(&stacks) > 85.0, "{stacks:?}");
    assert!(stacks.seconds() > 0.3);
    if is_root() {
        assert!(Lab::new().record(line).share(&["vfs_read"]) > 85.0);
    }
}

#[test]
fn threads_shorter_than_a_period_are_counted_as_unsampled() {
    let lab = Lab::new();
    lab.build("shares.c", "");
    lab.build("spawner.c", "");
    let mut target = lab.start("./spawner 0").with_threads(1);
    let recorder = lab.start(&format!("nperf record -F 20 -o out.folded -p {}", target.pid())).until_sampling();
    target.nudge();
    while target.read_line() != "done" {}
    recorder.interrupt().succeeded();
    assert_near(lab.folded("out.folded").under(&["brief", "[unsampled]"]).seconds(), 0.41, 0.08);
}

#[test]
fn other_events_weigh_their_count_and_carry_their_unit() {
    let lab = Lab::new();
    lab.build("faults.c", "");
    for (flags, margin) in [("-e page-faults -c 1", 25.0), ("-e faults:u -c 50", 100.0)] {
        let stacks = lab.record(&format!("{flags} -o out.svg ./faults"));
        let lost = lab.summary("out.data")["lost_samples"].as_f64().unwrap();
        assert_near(stacks.under(&["main", "first_touch"]).weight() as f64, 5000.0, margin + lost);
        assert!(lab.read("out.svg").contains("page-faults"));
    }
}

#[test]
fn list_shows_what_opens_and_a_missing_counter_names_the_alternative() {
    let lab = Lab::new();
    assert!(lab.out("nperf list sw").contains("task-clock"));
    let has_cycles = lab.out("nperf list hw").contains(" cycles ");
    let outcome = lab.run("nperf record -e cycles -o a.folded true");
    assert!(if has_cycles { outcome.code == Some(0) } else { outcome.err.contains("task-clock") }, "{outcome:?}");
}

#[test]
#[ignore = "needs root and a writable cgroup hierarchy"]
fn a_cgroup_gives_its_processes_as_they_come_and_go_in_flat_memory() {
    let lab = Lab::new();
    let cgroup = Cgroup::new();
    lab.build("shares.c", "");
    lab.build("workers.c", "");
    let _outsider = lab.start("./workers");
    let recorder = lab.start(&format!("nperf record -G {} -o out.folded", cgroup.name)).until_sampling();
    let run_inside = |script: &str| lab.out(&cgroup.inside(script));
    let churn = "for i in $(seq 400); do ./shares 0; done";
    run_inside(&format!("./shares 300 & ./shares 300; wait; {churn}"));
    crate::harness::sleep_ms(1000);
    let open_descriptors = || fs::read_dir(format!("/proc/{}/fd", recorder.pid())).unwrap().count();
    let memory = recorder.resident_bytes();
    let descriptors = open_descriptors();
    for _ in 0..5 {
        run_inside(churn);
    }
    assert!(recorder.resident_bytes() < memory + (12 << 20));
    assert!(open_descriptors() < descriptors + 10);
    recorder.interrupt().succeeded();
    let stacks = lab.folded("out.folded");
    assert_near(stacks.whole().under(&["shares", "main", "round_trip"]).seconds(), 0.6, 0.1);
    assert_eq!(stacks.under(&["sign_batch"]).weight(), 0);
}

#[test]
#[ignore = "needs root and a writable cgroup hierarchy"]
fn a_thread_that_leaves_the_cgroup_asleep_waits_there_no_longer() {
    let lab = Lab::new();
    let cgroup = Cgroup::new();
    let sleeper = lab.start(&cgroup.inside("exec sleep 60"));
    let recorder = lab.start(&format!("nperf record --off-cpu -d 3 -G {} -o out.folded", cgroup.name)).until_sampling();
    fs::write(cgroup.folder.with_file_name("cgroup.procs"), sleeper.pid().to_string()).unwrap();
    recorder.finish().succeeded();
    assert_near(lab.folded("out.folded").under(&["[off-cpu]"]).seconds(), 0.6, 0.55);
}

#[test]
fn top_and_diff_say_how_much_of_the_waiting_has_borrowed_stacks() {
    let lab = Lab::new();
    lab.build("waits.c", "");
    record_waits(&lab, "waits", 1.0);
    let compared = lab.run("nperf diff out.data out.data").succeeded().err;
    assert!(compared.contains("% of waiting [borrowed]"), "{compared}");
    let shown = lab.out("nperf top --off-cpu -d 1.5 ./waits");
    assert!(shown.contains("% of waiting [borrowed]"), "{shown}");
}

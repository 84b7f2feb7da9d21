//! No sample is lost or doubled: what has none is counted by cause, and each part of a profile has its own losses.

use nperf_sampler::{Pid, Task, Tid, procfs, sys};

use crate::harness::{Books, Cgroup, EACH_USER, Lab, assert_at_least, assert_near, is_root, sleep_ms};

fn books(lab: &Lab, arguments: &str) -> Books {
    let printed = lab.out(&format!("nperf record -o out.data {arguments}"));
    Books::new(&printed, lab.summary("out.data"))
}

fn lives(lab: Lab) -> Lab {
    lab.build("lives.c", "");
    lab
}

#[test]
fn random_workloads_balance_for_each_process() {
    for (make, seeds) in EACH_USER.into_iter().zip([1..4, 4..7]) {
        let lab = lives(make());
        for seed in seeds {
            println!("seed {seed}");
            let books = books(&lab, &format!("./lives random {seed}"));
            books.assert_balanced(3.0);
            books.assert_each_process_balanced(3.0);
            assert_at_least(books.least_sampled("steady"), 95.0);
        }
    }
}

#[test]
fn a_steady_thread_is_sampled_while_others_exit_on_another_cpu() {
    let lab = lives(Lab::new().unprivileged());
    let books = books(&lab, "-F 4000 ./lives beside-exits");
    assert_at_least(books.least_sampled("steady"), 95.0);
    books.assert_balanced(5.0);
}

#[test]
fn a_thread_that_starts_brief_children_keeps_its_samples() {
    let lab = lives(Lab::new());
    for scene in ["forks", "threads", "later"] {
        let books = books(&lab, &format!("./lives {scene}"));
        // Starting a child is kernel time, which a plain user may not sample.
        assert_at_least(books.least_sampled("spawner"), if is_root() { 88.0 } else { 55.0 });
        books.assert_balanced(5.0);
    }
}

#[test]
fn two_hundred_threads_that_start_at_once_are_sampled() {
    // Each leaves 3% of its 25 ms in unfinished periods. A plain user's nperf has no more claim to a CPU than any one
    // of them, which is too little for a debug build. So there, small copies let the rings hold what it cannot yet take.
    let for_a_plain_user = ("--call-graph dwarf,8192", 88.0);
    let for_us = if is_root() { ("", 94.0) } else { for_a_plain_user };
    for (make, (flags, least)) in EACH_USER.into_iter().zip([for_us, for_a_plain_user]) {
        let books = books(&lives(make()), &format!("{flags} ./lives crowd"));
        assert_at_least(books.sampled_of_all(), least);
        books.assert_balanced(3.0);
    }
}

#[test]
fn a_loss_is_warned_of_with_its_cause_and_only_where_it_was() {
    let lab = Lab::new();
    lab.build("shares.c", "");
    let recorder = lab.start("nperf record -m 1M -d 3 -o out.data -o out.html ./shares 10000").until_sampling();
    sleep_ms(900);
    recorder.signal(libc::SIGSTOP);
    sleep_ms(700);
    recorder.signal(libc::SIGCONT);
    let said = recorder.finish().succeeded().err;
    assert!(said.contains("of the CPU time has no sample") && said.contains("fell behind"), "{said}");
    assert!(!said.contains("none lost"), "{said}");

    let whole = lab.summary("out.data");
    let lost_time = whole["unsampled_by_cause"]["lost"].as_f64().unwrap();
    assert_near(lost_time / 1e6, whole["lost_samples"].as_f64().unwrap(), 30.0);
    assert_at_least(lost_time / 1e6, 500.0);
    assert_eq!(lab.summary("out.data --time 0.8s..2.2s")["lost_samples"], whole["lost_samples"]);
    for quiet in ["..0.7s", "2.3s.."] {
        let outcome = lab.run(&format!("nperf report -i out.data --time {quiet}")).succeeded();
        assert!(outcome.out.contains("none lost") && outcome.err.is_empty(), "{outcome:?}");
    }
    lab.out("nperf index . -o site");
    assert!(lab.read("site/index.html").contains("class=much>"));
}

#[test]
fn a_loss_keeps_its_cause_and_its_time_when_the_thread_leaves_that_cpu_for_good() {
    let lab = Lab::new();
    lab.build("shares.c", "");
    let cpus = sys::affinity(sys::thread_id()).unwrap();
    let target = lab.start("./shares 60000");
    let move_to = |cpu| sys::set_affinity(Tid(target.pid()), &[cpu]).unwrap();
    move_to(cpus[0]);
    let recorder = lab.start(&format!("nperf record -m 1M -d 3.5 -o out.data -p {}", target.pid())).until_sampling();
    sleep_ms(500);
    recorder.signal(libc::SIGSTOP);
    sleep_ms(700);
    move_to(cpus[1]);
    recorder.signal(libc::SIGCONT);
    recorder.finish().succeeded();

    let whole = lab.summary("out.data");
    let lost_ms = whole["unsampled_by_cause"]["lost"].as_f64().unwrap_or(0.0) / 1e6;
    assert_at_least(lost_ms, 400.0);
    assert_near(lost_ms, whole["lost_samples"].as_f64().unwrap(), 100.0);
    // A few periods that the kernel skipped may count as lost in the end.
    assert_near(lab.summary("out.data --time 2.5s..")["lost_samples"].as_f64().unwrap(), 0.0, 30.0);
}

#[test]
fn what_several_inputs_hold_counts_once() {
    let lab = Lab::new();
    lab.build("workers.c", "");
    let target = lab.start("./workers");
    let twin = lab.start(&format!("nperf record --off-cpu -o twin.data -p {}", target.pid())).until_sampling();
    lab.out(&format!("nperf record --off-cpu -d 1.5 -o out.data -p {}", target.pid()));
    twin.interrupt().succeeded();
    for (name, filter) in [
        ("a", "--time ..0.9s"),
        ("b", "--time 0.3s..1.2s"),
        ("c", "--time 0.6s.."),
        ("some", "--focus sign_batch"),
        ("rest", "--ignore sign_batch"),
    ] {
        lab.out(&format!("nperf report -i out.data {filter} -o {name}.data"));
    }
    let figures = |inputs: &str| {
        let summary = lab.summary(inputs);
        ["samples", "on_cpu_ns", "off_cpu_ns"].map(|key| summary[key].as_f64().unwrap())
    };
    for inputs in ["c.data -i a.data -i b.data", "some.data -i rest.data", "out.data -i out.data"] {
        for (merged, whole) in figures(inputs).into_iter().zip(figures("out.data")) {
            assert_near(merged / whole, 1.0, 0.002);
        }
    }
    // The twin is another recording of the same threads, and a longer one.
    assert_near(figures("out.data -i twin.data")[0] / figures("twin.data")[0], 1.0, 0.05);
}

#[test]
fn a_filter_and_chosen_threads_show_their_denominator() {
    let lab = Lab::new();
    lab.build("lives.c", "");
    lab.record("./lives beside-exits");
    let all = lab.summary("out.data");
    let some = lab.summary("out.data --focus compute");
    assert_eq!(some["unfiltered_samples"], all["samples"]);
    let overview = lab.out("nperf report -i out.data --focus compute").replace(',', "");
    assert!(overview.starts_with(&format!("{} of {} samples", some["samples"], all["samples"])), "{overview}");
    let said = lab.run("nperf report -i out.data --focus compute -o some.svg").succeeded().err.replace(',', "");
    assert!(said.contains(&format!("keep {} of {} samples", some["samples"], all["samples"])), "{said}");

    let threads = all["threads"].as_array().unwrap();
    let time = |thread: &serde_json::Value| thread["on_cpu_ns"].as_f64().unwrap();
    let share = 100.0 * time(&threads[0]) / threads.iter().map(time).sum::<f64>();
    let said = lab.run(&format!("nperf report -i out.data --tid {}", threads[0]["tid"])).succeeded().err;
    assert!(said.contains(&format!("the chosen threads had {share:.1}% of")), "{said}");

    let target = lab.start("./lives beside-exits");
    let pid = Pid(target.pid());
    let clocks = || [procfs::run_time(Task::main(pid)), sys::process_cpu_time(pid)].map(Option::unwrap);
    let [thread_before, process_before] = clocks();
    let said = lab.run(&format!("nperf record -d 0.8 -o one.data -t {}", target.pid())).succeeded().err;
    let [thread_after, process_after] = clocks();
    let truth = (thread_after - thread_before).div_duration_f64(process_after - process_before);
    assert!(said.contains("the chosen threads had"), "{said}");
    let one = lab.summary("one.data");
    assert_near(one["on_cpu_ns"].as_f64().unwrap() / one["process_cpu_ns"].as_f64().unwrap(), truth, 0.15);
}

#[test]
#[ignore = "needs root and a writable cgroup hierarchy"]
fn a_cgroup_balances_even_when_samples_are_lost() {
    let lab = lives(Lab::new());
    let cgroup = Cgroup::new();
    let recorder = lab.start(&format!("nperf record -m 1M -G {} -o out.data", cgroup.name)).until_sampling();
    let target = lab.start(&cgroup.inside("exec ./lives random 7"));
    recorder.signal(libc::SIGSTOP);
    sleep_ms(400);
    recorder.signal(libc::SIGCONT);
    let printed = target.finish().succeeded().out;
    recorder.interrupt().succeeded();
    let books = Books::new(&printed, lab.summary("out.data"));
    books.assert_balanced(3.0);
    assert_at_least(books.unsampled("lost"), 300.0);
}

#[test]
#[ignore = "needs root and a writable cgroup hierarchy"]
fn samples_from_outside_the_pid_namespace_are_counted() {
    let lab = Lab::new();
    let cgroup = Cgroup::new();
    lab.build("shares.c", "");
    let _outsider = lab.start(&cgroup.inside("exec ./shares 60000"));
    let record = format!("./nperf record -d 1 -G {} -o out.data", cgroup.name);
    let said = lab.run(&format!("unshare --pid --fork --mount-proc {record}")).succeeded().err;
    assert!(said.contains("PID namespace") && !said.contains("probably idle"), "{said}");
    let summary = lab.summary("out.data");
    assert_near(summary["unsampled_by_cause"]["other_namespace"].as_f64().unwrap() / 1e9, 1.0, 0.15);
}

//! The three ways to open events: each sees all that a node does, at a cost that does not grow with its threads.

use std::fs;

use crate::harness::{Books, Cgroup, EACH_USER, Folded, Lab, Outcome, Running, assert_at_least, assert_near, sleep_ms};

fn build_node(lab: &Lab) {
    lab.build("node.c", "");
    lab.build("plugin.c", "-shared -fPIC -DNAME=first_work -o first.so");
    lab.build("plugin.c", "-shared -fPIC -DNAME=other_work -o other.so");
}

fn start_recorder(lab: &Lab, flags: &str) -> Running {
    lab.start(&format!("nperf record -v -o out.folded -o out.data {flags}")).until_sampling()
}

/// Has the node go through its scenes while it is recorded.
fn record_scenes(lab: &Lab, mut node: Running, recorder: Running) -> (Folded, Outcome) {
    node.nudge();
    assert_eq!(node.read_line(), "done");
    let outcome = recorder.interrupt().succeeded();
    fs::remove_file(format!("/tmp/perf-{}.map", node.pid())).unwrap();
    (lab.folded("out.folded"), outcome)
}

fn on_cpu(stacks: &Folded) -> Folded {
    stacks.only(|frames| !["[off-cpu]", "[preempted]"].contains(&frames.last().unwrap().as_str()))
}

/// Each scene takes 0.3 s. Up to `missed` seconds of a new thread's or child's may have no samples.
#[track_caller]
fn assert_has_scenes(stacks: &Folded, missed: f64) {
    const MARGIN: f64 = 0.06;
    let running = on_cpu(stacks);
    let late = running.under(&["late", "descend", "deep_work"]);
    assert_near(late.seconds(), 0.3 - missed / 2.0, MARGIN + missed / 2.0);
    assert_at_least(late.whole().percent_of(&late), 70.0);
    assert_near(running.under(&["main", "child_work"]).seconds(), 0.3 - missed / 2.0, MARGIN + missed / 2.0);
    for function in ["first_work", "other_work", "generated_work"] {
        assert_near(running.under(&["runner", function]).seconds(), 0.3, MARGIN);
    }
}

#[track_caller]
fn assert_steady_thread_adds_up(lab: &Lab, stacks: &Folded) {
    let steady = stacks.only(|frames| frames[0] == "steady");
    let duration = lab.summary("out.data")["duration_ns"].as_f64().unwrap() / 1e9;
    assert_near(steady.seconds(), duration, 0.08 * duration);
    assert_at_least(steady.under(&["[off-cpu]"]).share(&["steady", "steady_nap"]), 85.0);
}

#[test]
fn inherited_and_per_thread_events_see_all_that_a_node_does() {
    for make_lab in EACH_USER {
        let lab = make_lab();
        build_node(&lab);
        for (flag, layout, missed) in [("", "inherited", 0.0), ("--per-thread", "per-thread", 0.1)] {
            let node = lab.start("./node 3").with_threads(2);
            let recorder = start_recorder(&lab, &format!("--off-cpu {flag} -p {}", node.pid()));
            let (stacks, outcome) = record_scenes(&lab, node, recorder);
            assert!(outcome.err.contains(&format!("{layout} events, because")), "{}", outcome.err);
            assert_has_scenes(&stacks, missed);
            assert_steady_thread_adds_up(&lab, &stacks);
            // What a new thread did before it was attached is counted.
            assert_near(on_cpu(&stacks).only(|frames| frames[0] == "late").seconds(), 0.3, 0.03);
        }
    }
}

#[test]
#[ignore = "needs root and a writable cgroup hierarchy"]
fn per_cpu_events_see_all_that_a_crowded_node_does_and_keep_nothing_of_a_bystander() {
    let lab = Lab::new();
    let cgroup = Cgroup::new();
    build_node(&lab);
    lab.build("workers.c", "-o bystander");
    let _bystander = lab.start(&cgroup.inside("exec ./bystander")).with_threads(3);
    let node = lab.start(&cgroup.inside("exec ./node 500")).with_threads(2);
    let recorder = start_recorder(&lab, &format!("--off-cpu -p {}", node.pid()));
    assert!(recorder.descriptors() < 50 + 4 * std::thread::available_parallelism().unwrap().get());
    let (stacks, outcome) = record_scenes(&lab, node, recorder);

    assert!(outcome.err.contains("per-CPU events, because the targets have many threads"), "{}", outcome.err);
    assert_has_scenes(&stacks, 0.0);
    assert_steady_thread_adds_up(&lab, &stacks);
    let duration = lab.summary("out.data")["duration_ns"].as_f64().unwrap() / 1e9;
    assert_near(stacks.whole().under(&["parked", "[off-cpu]"]).seconds(), 500.0 * duration, 5.0 * duration);
    let everything = lab.out("nperf script -i out.data") + &lab.out("nperf report --summary -i out.data");
    for trace in ["bystander", "sign_batch", "store:0"] {
        assert!(!everything.contains(trace), "{trace}");
    }
}

#[test]
fn one_thread_of_many_takes_few_descriptors_and_sees_what_its_siblings_load() {
    for make_lab in EACH_USER {
        let lab = make_lab();
        build_node(&lab);
        let node = lab.start("./node 500").with_threads(2);
        let recorder = start_recorder(&lab, &format!("-t {}", node.tids["runner"]));
        assert!(recorder.descriptors() < 40, "{}", recorder.descriptors());
        let (stacks, _) = record_scenes(&lab, node, recorder);
        assert_eq!(stacks.threads(), ["runner"]);
        // Around the change of libraries, some samples are cut. None is given to the wrong one.
        for function in ["first_work", "other_work"] {
            assert_near(stacks.under(&["runner", function]).seconds(), 0.24, 0.075);
        }
        assert_near(stacks.under(&["generated_work"]).seconds(), 0.24, 0.075);
    }
}

#[test]
fn a_thread_that_moves_between_cpus_has_one_timer() {
    let lab = Lab::new();
    lab.build("movers.c", "");
    let mut movers = lab.start("./movers").with_threads(4);
    let tids: Vec<_> = movers.tids.values().map(u32::to_string).collect();
    let recorder = start_recorder(&lab, &format!("-F 10 -t {}", tids.join(",")));
    movers.nudge();
    assert_eq!(movers.read_line(), "done");
    recorder.interrupt().succeeded();
    assert_eq!(lab.folded("out.folded").sampled().threads(), ["a", "b", "c", "d"]);
}

#[test]
fn a_plain_user_with_too_few_descriptors_gets_a_ring_for_each_thread_and_is_told_the_price() {
    let lab = Lab::new().unprivileged();
    build_node(&lab);
    let node = lab.start("./node 15").with_threads(2);
    let line = format!("prlimit --nofile=100:100 ./nperf record -d 1 -o out.folded -p {}", node.pid());
    let said = lab.run(&line).succeeded().err;
    assert!(said.contains("each of 18 threads") && said.contains("only once it has been seen"), "{said}");
    assert_near(lab.folded("out.folded").whole().under(&["steady_work"]).seconds(), 0.48, 0.1);
}

fn books_of(lab: &Lab, flag: &str, scene: &str) -> Books {
    let printed = lab.out(&format!("nperf record -q {flag} -o out.data ./lives {scene}"));
    Books::new(&printed, lab.summary("out.data"))
}

#[test]
fn with_per_thread_events_the_time_of_threads_that_were_seen_late_or_never_is_counted() {
    let lab = Lab::new();
    lab.build("lives.c", "");
    for scene in ["threads", "forks", "later", "random 1"] {
        let books = books_of(&lab, "--per-thread", scene);
        books.assert_balanced(5.0);
        assert!(books.unsampled("attached_late") > 0.0, "{scene}: {}", books.summary);
    }
}

#[test]
#[ignore = "needs root and a writable cgroup hierarchy"]
fn with_per_cpu_events_brief_threads_and_children_are_sampled() {
    let lab = Lab::new();
    let cgroup = Cgroup::new();
    lab.build("lives.c", "");
    for scene in ["threads", "forks", "random 1"] {
        let printed = lab.out(&cgroup.inside(&format!("exec ./nperf record -q --per-cpu -o out.data ./lives {scene}")));
        let books = Books::new(&printed, lab.summary("out.data"));
        books.assert_balanced(8.0);
        assert_at_least(books.sampled_of_all(), 88.0);
    }
}

#[test]
#[ignore = "needs root and a writable cgroup hierarchy"]
fn threads_and_children_that_begin_during_a_delay_are_sampled_in_each_layout() {
    let lab = Lab::new();
    let cgroup = Cgroup::new();
    lab.build("workers.c", "");
    lab.write("parent", "read line; ./workers; true");
    for flag in ["", "--per-thread", "--per-cpu"] {
        let mut parent = lab.start(&cgroup.inside("echo sh $$; exec sh parent")).with_threads(1);
        let recorder = lab.start(&format!("nperf record {flag} -D 1000 -d 1 -o out.folded -p {}", parent.pid()));
        sleep_ms(500);
        parent.nudge();
        recorder.finish().succeeded();
        let stacks = lab.folded("out.folded");
        assert_near(stacks.whole().under(&["signer", "sign_batch"]).seconds(), 0.6, 0.15);
    }
}

#[test]
#[ignore = "needs root and a writable cgroup hierarchy"]
fn per_cpu_events_cover_targets_in_two_cgroups_from_the_start() {
    let lab = Lab::new();
    let cgroup = Cgroup::new();
    let folders = ["first", "second"].map(|name| cgroup.folder.join(name));
    lab.build("shares.c", "");
    let targets = folders.each_ref().map(|folder| {
        let target = lab.start("./shares 60000").with_threads(1);
        fs::create_dir(folder).unwrap();
        fs::write(folder.join("cgroup.procs"), target.pid().to_string()).unwrap();
        target
    });
    let recorder = start_recorder(&lab, &format!("--per-cpu -d 2 -p {},{}", targets[0].pid(), targets[1].pid()));
    let said = recorder.finish().succeeded().err;
    drop(targets);
    for folder in &folders {
        fs::remove_dir(folder).unwrap();
    }

    assert!(!said.contains("moved to another cgroup"), "{said}");
    let stacks = lab.folded("out.folded");
    assert_at_least(stacks.sampled().percent_of(&stacks), 80.0);
}

#[test]
#[ignore = "needs root and a writable cgroup hierarchy"]
fn per_cpu_events_follow_a_target_that_moves_out_of_its_cgroup() {
    let lab = Lab::new();
    let cgroup = Cgroup::new();
    let [first, second] = ["first", "second"].map(|name| cgroup.folder.join(name));
    for folder in [&first, &second] {
        fs::create_dir(folder).unwrap();
    }
    lab.build("shares.c", "");
    let target = lab.start("./shares 60000").with_threads(1);
    fs::write(first.join("cgroup.procs"), target.pid().to_string()).unwrap();
    let recorder = start_recorder(&lab, &format!("--per-cpu -d 3 -p {}", target.pid()));
    sleep_ms(500);
    fs::write(second.join("cgroup.procs"), target.pid().to_string()).unwrap();
    fs::remove_dir(&first).unwrap();
    let said = recorder.finish().succeeded().err;
    drop(target);
    fs::remove_dir(&second).unwrap();

    assert_eq!(said.matches("moved to another cgroup").count(), 1, "{said}");
    let stacks = lab.folded("out.folded");
    assert_near(stacks.seconds(), 3.0, 0.3);
    assert_at_least(stacks.sampled().seconds(), 2.0);
    assert_at_least(lab.summary("out.data")["unsampled_by_cause"]["moved"].as_f64().unwrap(), 1e7);
}

#[test]
#[ignore = "needs root and a writable cgroup hierarchy"]
fn a_cgroup_that_is_removed_ends_the_recording_with_one_warning() {
    let lab = Lab::new();
    let cgroup = Cgroup::new();
    lab.build("shares.c", "");
    let recorder = start_recorder(&lab, &format!("-G {}", cgroup.name));
    lab.out(&cgroup.inside("exec ./shares 300"));
    drop(cgroup);
    let said = recorder.finish().succeeded().err;
    assert_eq!(said.matches("warning: ").count(), 1, "{said}");
    assert!(said.contains("the cgroup was removed"), "{said}");
    assert_near(lab.folded("out.folded").under(&["round_trip"]).seconds(), 0.3, 0.06);
}

#[test]
fn an_idle_target_wakes_nperf_seldom_and_its_exit_at_once() {
    let lab = Lab::new();
    let target = lab.start("sleep 600");
    let recorder = start_recorder(&lab, &format!("-p {}", target.pid()));
    let wakes = || {
        let tasks = fs::read_dir(format!("/proc/{}/task", recorder.pid())).unwrap().flatten();
        let schedstats = tasks.map(|task| fs::read_to_string(task.path().join("schedstat")).unwrap());
        schedstats.map(|text| text.split_whitespace().nth(2).unwrap().parse::<u64>().unwrap()).sum::<u64>()
    };
    sleep_ms(2600);
    let before = wakes();
    sleep_ms(4000);
    assert!((1..=12).contains(&(wakes() - before)), "{} wakes in 4 s", wakes() - before);

    let killed = std::time::Instant::now();
    drop(target);
    recorder.finish().succeeded();
    assert!(killed.elapsed().as_millis() < 600, "{:?}", killed.elapsed());
}

#[test]
fn doctor_says_which_layout_a_process_would_get() {
    let lab = Lab::new();
    let target = lab.start("sleep 600");
    let report = lab.out(&format!("nperf doctor -p {}", target.pid()));
    assert!(report.contains("inherited events, because the targets have few threads"), "{report}");
}

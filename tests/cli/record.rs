//! `nperf record`: the right threads in the right proportions, stopping, and refusals.

use std::time::{Duration, SystemTime};

use nperf_sampler::{Pid, procfs, sys};

use crate::harness::{EACH_USER, Folded, Lab, assert_near, is_root, sleep_ms, wait_until};

#[track_caller]
fn assert_true_shares(stacks: &Folded) {
    assert_near(stacks.share(&["main", "round_trip", "wrapper", "major_part"]), 70.0, 5.0);
    assert_near(stacks.share(&["main", "round_trip", "minor_part"]), 30.0, 5.0);
}

#[test]
fn a_launched_command_gets_whole_stacks_in_true_shares_for_any_user() {
    for make in EACH_USER {
        let lab = make();
        lab.build("shares.c", "");
        let stacks = lab.record("-- ./shares 800");
        assert_true_shares(&stacks);
        assert_near(stacks.seconds(), 0.8, 0.08);
    }
}

#[test]
fn every_way_of_unwinding_gives_the_same_shares() {
    let lab = Lab::new();
    lab.build("shares.c", "-fno-omit-frame-pointer");
    for flags in ["--call-graph fp", "--call-graph dwarf,4096 -g", "--no-stitch -F 5000", "-e cpu-clock -c 500000"] {
        assert_true_shares(&lab.record(&format!("{flags} ./shares 500")));
    }
}

#[test]
fn the_default_outputs_are_a_profile_and_a_page_with_a_summary() {
    let lab = Lab::new();
    lab.build("shares.c", "");
    let said = lab.run("nperf record ./shares 300").succeeded().err;
    for word in ["samples", "whole", "major_part", "nperf.data", "nperf.html"] {
        assert!(said.contains(word), "`{word}` is not in: {said}");
    }
    assert!(lab.read("nperf.html").contains("<canvas"));
    assert_eq!(lab.run("nperf record -q ./shares 50").succeeded().err, "");
}

#[test]
fn a_stored_profile_opens_the_same_without_the_binary() {
    let lab = Lab::new();
    lab.build("shares.c", "");
    let live = lab.record("./shares 1000");
    std::fs::remove_file(lab.path("shares")).unwrap();
    lab.out("nperf report -i out.data -o later.folded");
    assert_eq!(lab.folded("later.folded"), live);
    assert_near(lab.summary("out.data")["samples"].as_f64().unwrap(), 997.0, 100.0);
}

#[test]
fn thread_ids_span_processes_and_a_dead_one_costs_a_warning() {
    let lab = Lab::new();
    lab.build("workers.c", "");
    let first = lab.start("./workers").with_threads(3);
    let second = lab.start("./workers").with_threads(3);
    let tids = format!("{},4194303,{},", first.tids["sign:1"], second.tids["store:0"]);
    let said = lab.run(&format!("nperf record -q -d 0.7 -o out.folded -t {tids}")).succeeded().err;
    assert!(said.contains("4194303"), "{said}");
    let stacks = lab.folded("out.folded");
    assert_eq!(stacks.threads(), ["sign:1", "store:0"]);
    assert!(stacks.share(&["signer", "sign_batch"]) + stacks.share(&["storer", "write_batch"]) > 93.0);
}

#[test]
fn a_long_name_is_waited_for_and_a_glob_picks_its_threads() {
    let lab = Lab::new();
    let name = format!("workers-of-test-{}", std::process::id());
    lab.build("workers.c", &format!("-o {name}"));
    let recorder = lab.start(&format!("nperf record --name {name} --wait --thread sign:* -d 0.6 -o out.folded"));
    sleep_ms(200);
    let _target = lab.start(&format!("./{name}"));
    recorder.finish().succeeded();
    assert_eq!(lab.folded("out.folded").threads(), ["sign:0", "sign:1"]);
}

#[test]
fn later_threads_forks_and_programs_are_followed_beside_a_thousand_threads() {
    let lab = Lab::new();
    lab.build("shares.c", "");
    lab.build("spawner.c", "");
    let mut target = lab.start("./spawner 1000").with_threads(1);
    let line = format!("sh -c 'ulimit -Sn 256; exec ./nperf record -o out.folded -p {}'", target.pid());
    let recorder = lab.start(&line).until_sampling();
    target.nudge();
    while target.read_line() != "done" {}
    recorder.interrupt().succeeded();
    let stacks = lab.folded("out.folded");
    assert_near(stacks.under(&["brief"]).seconds(), 0.41, 0.07);
    assert!(stacks.whole().under(&["brief", "brief_thread"]).seconds() > 0.27);
    assert_near(stacks.whole().under(&["spawner", "main", "in_fork"]).seconds(), 0.2, 0.04);
    assert_near(stacks.whole().under(&["shares", "main", "round_trip"]).seconds(), 0.2, 0.04);
}

#[test]
fn a_delay_leaves_out_the_start_and_the_duration_counts_from_its_end() {
    let lab = Lab::new();
    lab.build("shares.c", "");
    lab.build("workers.c", "");
    let stacks = lab.record("-D 1200 -d 0.5 -- sh -c './shares 200; ./workers'");
    assert_eq!(stacks.mentioning("round_trip").weight(), 0);
    assert!(stacks.share(&["signer", "sign_batch"]) > 50.0);
    assert_near(lab.summary("out.data")["duration_ns"].as_f64().unwrap() / 1e9, 0.5, 0.1);
}

#[test]
fn the_commands_status_or_signal_is_passed_on_unless_it_was_stopped() {
    let lab = Lab::new();
    assert_eq!(lab.run("nperf record -o a.folded -- sh -c 'exit 9'").code, Some(9));
    assert_eq!(lab.run("nperf record -o a.folded -- sh -c 'kill -USR2 $$'").signal, Some(libc::SIGUSR2));
    assert_eq!(lab.run("nperf record -o a.folded -d 0.1 -- sleep 300").code, Some(0));
}

#[test]
fn a_repeated_signal_ends_the_recording_and_spares_outputs_and_target() {
    let lab = Lab::new();
    lab.build("shares.c", "");
    let mut target = lab.start("./shares 60000").with_threads(1);
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // The tests themselves may run under `nohup`.
        let line = format!("env --default-signal=HUP ./nperf record -o {signal}.folded -p {}", target.pid());
        let recorder = lab.start(&line).until_sampling();
        for _ in 0..3 {
            recorder.signal(signal);
        }
        recorder.finish().succeeded();
        assert!(lab.folded(&format!("{signal}.folded")).share(&["main", "round_trip"]) > 90.0);
    }
    let mut recorder = lab.start(&format!("nohup ./nperf record -o a.folded -p {}", target.pid())).until_sampling();
    recorder.signal(libc::SIGHUP);
    sleep_ms(300);
    assert!(recorder.is_alive() && target.is_alive());
    target.signal(libc::SIGKILL);
    recorder.finish().succeeded();
}

#[test]
fn a_history_keeps_the_last_stretch_and_is_written_on_sigusr1() {
    let lab = Lab::new();
    lab.build("shares.c", "");
    let target = lab.start("./shares 60000").with_threads(1);
    let recorder = lab.start(&format!("nperf record --history 0.5s -o last.data -p {}", target.pid())).until_sampling();
    sleep_ms(1200);
    let signalled = SystemTime::now();
    recorder.signal(libc::SIGUSR1);
    let is_dump = |name: &String| name.starts_with("last") && name.ends_with(".data") && name != "last.data";
    let dump = || lab.file_names().into_iter().find(is_dump);
    wait_until("the dump is written", || dump().is_some());
    let written = SystemTime::now();
    recorder.interrupt().succeeded();
    for name in [dump().unwrap(), "last.data".into()] {
        let summary = lab.summary(&name);
        assert_near(summary["duration_ns"].as_f64().unwrap(), 5e8, 1e6);
        assert!((150..=505).contains(&summary["samples"].as_u64().unwrap()), "{summary}");
    }
    // The name has the moment of the signal, in whole seconds.
    let named = jiff::civil::DateTime::strptime("last-%Y%m%dT%H%M%SZ.data", dump().unwrap()).unwrap();
    let named = SystemTime::from(jiff::tz::Offset::UTC.to_timestamp(named).unwrap());
    assert!(signalled - Duration::from_secs(1) < named && named <= written, "{named:?} for {signalled:?}");
}

#[test]
fn data_on_stdout_pushes_the_commands_output_to_stderr() {
    let lab = Lab::new();
    lab.build("shares.c", "");
    let outcome = lab.run("nperf record -q -o - --format folded --focus minor_ ./shares 300").succeeded();
    assert!(outcome.err.starts_with("shares "));
    assert_eq!(Folded::parse(&outcome.out).share(&["minor_part"]), 100.0);
}

#[test]
fn own_threads_keep_off_a_pinned_targets_cpu() {
    let cpus = sys::affinity(sys::thread_id()).unwrap();
    let [pinned, _, ..] = cpus[..] else { panic!("this test needs two CPUs") };
    let lab = Lab::new();
    lab.build("shares.c", "");
    let target = lab.start(&format!("taskset -c {pinned} ./shares 60000")).with_threads(1);
    for (flags, expected) in [(String::new(), &cpus[1..]), (format!("--own-cpus {pinned}"), &cpus[..1])] {
        let recorder = lab.start(&format!("nperf record -o a.folded {flags} -p {}", target.pid())).until_sampling();
        let threads = procfs::threads(Pid(recorder.pid()));
        assert!(threads.len() > 1, "nperf is not sampling");
        for task in threads {
            assert_eq!(sys::affinity(task.tid).unwrap(), expected);
        }
    }
}

#[test]
fn bad_input_is_refused_by_name_before_the_command_runs() {
    let lab = Lab::new();
    lab.write("nperf.data", "PERFILE2 earlier");
    for (arguments, code, culprit) in [
        ("-F 0", 2, "-F"),
        ("-c 0", 2, "-c"),
        ("-e nonsense", 2, "nonsense"),
        ("-e faults,page-faults", 2, "twice"),
        ("-e page-fualts", 2, "page-faults"),
        ("-e faults --off-cpu", 2, "faults"),
        ("-t 12,1x", 2, "1x"),
        ("--thread [a", 2, "character 1"),
        ("--call-graph lbr", 2, "branch"),
        ("-b", 2, "--branch-any"),
        ("-o a.png", 2, ".svg"),
        ("-p 4194303", 1, "4194303"),
        ("-t 4194303", 1, "4194303"),
        ("--name no-such-name", 1, "--wait"),
        ("-C 8000", 1, "8000"),
        ("-G no/such/group", 1, "no/such/group"),
        ("-o no/folder/a.svg", 1, "no/folder"),
        ("./no-such-program", 1, "no-such-program"),
        ("-d 0 ./no-such-program", 1, "no-such-program"),
    ] {
        let outcome = lab.run(&format!("nperf record {arguments} -- touch ran"));
        assert!(outcome.code == Some(code) && outcome.err.contains(culprit), "{arguments}: {outcome:?}");
        assert!(!lab.path("ran").exists() && lab.read("nperf.data") == "PERFILE2 earlier", "{arguments}");
    }
}

#[test]
fn another_users_process_is_refused_with_the_cure() {
    let lab = Lab::new();
    let target = lab.start("sleep 60");
    let lab = lab.unprivileged();
    let outcome = lab.run(&format!("nperf record -d 0.1 -p {}", if is_root() { target.pid() } else { 1 }));
    assert!(
        outcome.code == Some(1) && outcome.err.contains("belongs to user") && outcome.err.contains("setcap"),
        "{outcome:?}"
    );
}

#[test]
fn a_rate_above_the_kernels_maximum_is_lowered_with_a_notice() {
    let said = Lab::new().run("nperf record -q -F 10000000 -o a.folded true").succeeded().err;
    assert!(said.contains("perf_event_max_sample_rate"), "{said}");
}

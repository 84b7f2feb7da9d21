//! Generated code: named from jitdumps and perf maps, and only from those that are the process's own.

#![cfg(target_arch = "x86_64")]

use crate::harness::{EACH_USER, Folded, Lab, assert_at_least, assert_near, fixture};

fn runtime(lab: Lab) -> Lab {
    lab.build("runtime.c", "");
    lab
}

fn remove_perf_map(pid: impl std::fmt::Display) {
    let _ = std::fs::remove_file(format!("/tmp/perf-{pid}.map"));
}

/// Records a command that announces itself, and returns its stacks and nperf's warnings.
#[track_caller]
fn record(lab: &Lab, command: &str) -> (Folded, String) {
    let outcome = lab.run(&format!("nperf record -q -o out.folded -o out.data -- {command}")).succeeded();
    remove_perf_map(outcome.out.split_whitespace().nth(1).unwrap());
    (lab.folded("out.folded"), outcome.err)
}

#[track_caller]
fn assert_all_named(lab: &Lab, case: &str) {
    let (stacks, said) = record(lab, &format!("./runtime {case}"));
    let share = stacks.share(&["main", "enter", "first"]);
    assert!(share > 93.0 && !said.contains("code"), "{case}: {share}% {said}");
}

#[test]
fn a_jitdump_names_code_that_moves_is_in_a_memfd_or_is_mapped_again() {
    for make in EACH_USER {
        let lab = runtime(make());
        for case in ["move", "memfd", "remapped"] {
            assert_all_named(&lab, case);
        }
    }
}

#[test]
fn a_jitdump_gives_lines_and_unwinds_code_without_frame_pointers() {
    let lab = runtime(Lab::new());
    assert_all_named(&lab, "lines");
    let listing = lab.run("nperf annotate -i out.data first").succeeded();
    assert!(listing.out.lines().any(|line| line.ends_with("  ret")) && listing.out.contains('→'), "{listing:?}");
    let lines = lab.out("nperf report -i out.data --lines first");
    assert!(lines.contains("script.toy") && lines.contains("42"), "{lines}");
    assert_at_least(record(&lab, "./runtime unwinding").0.share(&["main", "enter", "first", "callback"]), 93.0);
}

#[test]
fn a_perf_map_may_be_written_during_the_run_or_at_exit() {
    for make in EACH_USER {
        let lab = runtime(make());
        for case in ["map", "map_at_exit"] {
            assert_all_named(&lab, case);
        }
    }
}

#[test]
#[ignore = "needs a plain user to be allowed to make namespaces"]
fn generated_code_is_named_in_other_namespaces() {
    for make in EACH_USER {
        let lab = runtime(make());
        lab.build("confine.c", "");
        for case in ["map", "map_at_exit", "move"] {
            let outcome = lab.run(&format!("nperf record -o out.folded ./confine tmp runtime {case}"));
            assert_eq!(outcome.succeeded().out, "runtime 1\n");
            assert_at_least(lab.folded("out.folded").share(&["main", "enter", "first"]), 90.0);
        }
    }
}

#[test]
fn a_reused_address_is_named_by_time() {
    let lab = runtime(Lab::new());
    // A perf map has no times, so its lines are dated by when they were read.
    for (case, margin) in [("reuse", 4.0), ("map_reuse", 15.0), ("map_replaced", 4.0)] {
        let (stacks, _) = record(&lab, &format!("./runtime {case}"));
        for name in ["first", "second"] {
            assert_near(stacks.share(&["main", "enter", name]), 50.0, margin);
        }
    }
}

#[test]
fn a_child_has_the_names_that_its_parent_had_at_the_fork() {
    let lab = runtime(Lab::new());
    for case in ["fork", "fork_reuse", "map_fork", "map_fork_reuse", "map_fork_twice", "map_fork_late"] {
        assert_all_named(&lab, case);
    }
    assert_at_least(record(&lab, "./runtime fork_unwinding").0.share(&["main", "enter", "first", "callback"]), 93.0);
    assert_at_least(record(&lab, "./runtime map_fork_own").0.share(&["main", "enter", "second"]), 93.0);

    // The pipe keeps the shell waiting for the child, which outlives its parent.
    let (stacks, said) = record(&lab, "sh -c './runtime map_fork_exit | cat'");
    assert_at_least(stacks.share(&["main", "enter", "first"]), 90.0);
    assert!(!said.contains("code"), "{said}");
}

#[test]
fn a_child_from_before_the_recording_has_its_parents_names() {
    let lab = runtime(Lab::new());
    let parent = lab.start("./runtime map_fork_attached").with_threads(1);
    let said = lab.run(&format!("nperf record -q -o out.folded -d 0.4 -p {}", parent.tids["child"])).succeeded().err;
    parent.finish();
    assert_eq!(said, "");
    assert_at_least(lab.folded("out.folded").share(&["main", "enter", "first"]), 93.0);
}

#[test]
#[ignore = "needs python3.12 and python3.13"]
fn python_functions_have_their_callers() {
    let lab = Lab::new();
    let script = fixture("calls.py");
    let frame = |function: &str| format!("py::{function}:{}", script.display());
    for python in ["python3.12 -X perf", "python3.13 -X perf", "python3.13 -X perf_jit"] {
        for case in ["", "fork"] {
            let outcome =
                lab.run(&format!("nperf record -q -o out.folded -- {python} '{}' 1.5 {case}", script.display()));
            let outcome = outcome.succeeded();
            for pid in outcome.out.split_whitespace().skip(1) {
                remove_perf_map(pid);
                let _ = std::fs::remove_file(format!("/tmp/jit-{pid}.dump"));
            }
            // The rest is the interpreter's start.
            let share = lab.folded("out.folded").share(&[&frame("<module>"), &frame("serve"), &frame("handle")]);
            assert!(share > 93.0 && !outcome.err.contains("code"), "{python} {case}: {share}% {}", outcome.err);
        }
    }
}

#[track_caller]
fn assert_map_is_refused(lab: &Lab, case: &str, warning: &str) {
    let (stacks, said) = record(lab, &format!("./runtime {case}"));
    assert!(said.contains(warning), "{case}: {said}");
    assert_eq!(stacks.mentioning("first").weight(), 0);
    assert_at_least(stacks.share(&["main", "enter"]), 93.0);
}

#[test]
fn a_file_that_the_process_has_no_claim_to_is_not_used() {
    let lab = runtime(Lab::new());
    assert_map_is_refused(&lab, "map_fifo", "not a regular file");
    assert_map_is_refused(&lab, "map_link", "not a regular file");
    assert_map_is_refused(&lab, "map_old", "wrote no perf map");
    assert_map_is_refused(&lab, "unannounced", "wrote no perf map");
}

#[test]
#[ignore = "needs root, to give a file to another user"]
fn another_users_perf_map_is_not_used() {
    assert_map_is_refused(&runtime(Lab::new()), "map_foreign", "belongs to user 12345");
}

#[test]
fn a_fifo_or_a_link_in_place_of_a_jitdump_is_passed_over() {
    for make in EACH_USER {
        let lab = runtime(make());
        for case in ["fifo", "link"] {
            assert_all_named(&lab, case);
        }
    }
}

#[test]
fn half_a_record_is_damage_only_once_its_writer_is_gone() {
    let lab = runtime(Lab::new());
    let (stacks, said) = record(&lab, "./runtime half");
    assert!(said.contains("inside a record"), "{said}");
    assert_at_least(stacks.share(&["first"]), 93.0);

    let target = lab.start("./runtime half_running").with_threads(1);
    assert_eq!(lab.run(&format!("nperf record -q -o out.folded -d 0.4 -p {}", target.pid())).succeeded().err, "");
    assert_at_least(lab.folded("out.folded").share(&["main", "enter", "first"]), 93.0);
}

#[test]
#[ignore = "needs node"]
fn node_is_named_when_launched_or_attached_to() {
    let lab = Lab::new();
    let script = fixture("primes.js");
    for flags in ["--perf-basic-prof", "--perf-prof", "--perf-prof --perf-prof-unwinding-info"] {
        let (stacks, _) = record(&lab, &format!("node {flags} '{}' 1000", script.display()));
        let hot = stacks.mentioning("Prime");
        assert_at_least(hot.percent_of(&stacks.sampled()), 50.0);
        assert_at_least(hot.share(&["node::Start"]), 95.0);

        let target = lab.start(&format!("node {flags} '{}' 60000", script.display())).with_threads(1);
        let said = lab.run(&format!("nperf record -q -o out.folded -d 0.7 -p {}", target.pid())).succeeded().err;
        remove_perf_map(target.pid());
        // node holds the end of its jitdump in a buffer, which may cost names, but not without a word.
        let stacks = lab.folded("out.folded").sampled();
        let named = stacks.mentioning("Prime").percent_of(&stacks);
        assert!(!said.contains("inside a record") && (named > 80.0 || said.contains("not written")), "{named}% {said}");
        assert_at_least(stacks.only(|frames| frames[0] == "node").whole().percent_of(&stacks), 90.0);
    }
}

#[test]
#[ignore = "needs the wasmtime package for Python"]
fn wasmtime_is_followed_through_to_its_host() {
    let lab = Lab::new();
    for kind in ["jitdump", "perfmap"] {
        let (stacks, _) = record(&lab, &format!("python3 '{}' {kind}", fixture("guest.py").display()));
        let is_inner = |frame: &String| frame == "inner" || (frame.starts_with("wasm[") && frame.ends_with("::inner"));
        let hot = stacks.only(|frames| frames.iter().any(is_inner));
        assert_at_least(hot.seconds(), 0.8);
        assert_at_least(hot.mentioning("outer").mentioning("Py").whole().percent_of(&hot), 98.0);
    }
}

//! Code that cannot be found by its path: in containers, deleted, replaced, moved or unloaded.

use std::fs;

use crate::harness::{EACH_USER, Folded, Lab, NOT_ALLOWED, Running, assert_at_least, assert_near, is_root, sleep_ms};

fn elusive(lab: Lab) -> Lab {
    lab.build("elusive.c", "-ldl");
    lab.build("plugin.c", "-shared -fPIC -DNAME=first_work -o first.so");
    lab.build("plugin.c", "-shared -fPIC -DNAME=other_work -o other.so");
    lab
}

#[track_caller]
fn assert_named(stacks: &Folded) {
    assert_near(stacks.share(&["serve", "own_work"]), 50.0, 8.0);
    assert_near(stacks.share(&["serve", "run", "first_work"]), 50.0, 8.0);
}

fn start(lab: &Lab, case: &str) -> Running {
    lab.start(&format!("./elusive {case} 60000")).with_threads(1)
}

/// Returns the stacks and the warnings.
fn attach(lab: &Lab, pid: u32) -> (Folded, String) {
    let said = lab.run(&format!("nperf record -q -o out.folded -d 0.5 -p {pid}")).succeeded().err;
    (lab.folded("out.folded"), said)
}

fn replace_files(lab: &Lab) {
    fs::rename(lab.path("other.so"), lab.path("first.so")).unwrap();
    fs::remove_file(lab.path("elusive")).unwrap();
}

#[test]
fn moved_code_a_new_root_and_a_dead_main_thread_cost_no_names() {
    for make in EACH_USER {
        let lab = elusive(make());
        for case in ["moved", "pivot", "orphan"] {
            println!("{case}");
            let launched = lab.run(&format!("nperf record -o out.folded ./elusive {case} 300"));
            if launched.code != Some(NOT_ALLOWED) {
                launched.succeeded();
                assert_named(&lab.folded("out.folded"));
                let target = start(&lab, case);
                assert_named(&attach(&lab, target.pid()).0);
            }
        }
    }
}

#[test]
fn a_program_in_other_namespaces_or_in_a_memfd_is_named() {
    for make in EACH_USER {
        let lab = elusive(make());
        lab.build("confine.c", "");
        for place in ["memfd", "tmp"] {
            println!("{place}");
            let launched = lab.run(&format!("nperf record -o out.folded ./confine {place} elusive plain 400"));
            if launched.code != Some(NOT_ALLOWED) {
                launched.succeeded();
                assert_named(&lab.folded("out.folded"));
                let outer = lab.start(&format!("./confine {place} elusive plain 60000")).with_threads(1);
                let child = fs::read_to_string(format!("/proc/{0}/task/{0}/children", outer.pid())).unwrap();
                assert_named(&attach(&lab, child.trim().parse().unwrap_or(outer.pid())).0);
            }
        }
    }
}

#[test]
fn files_replaced_during_the_recording_keep_their_names() {
    for make in EACH_USER {
        let lab = elusive(make());
        let target = start(&lab, "plain");
        let recorder = lab.start(&format!("nperf record -o out.folded -p {}", target.pid())).until_sampling();
        replace_files(&lab);
        sleep_ms(500);
        recorder.interrupt().succeeded();
        assert_named(&lab.folded("out.folded"));
    }
}

#[test]
fn files_replaced_earlier_are_named_for_root_and_never_misnamed() {
    for (make, is_privileged) in EACH_USER.into_iter().zip([is_root(), false]) {
        let lab = elusive(make());
        let target = start(&lab, "plain");
        replace_files(&lab);
        let (stacks, said) = attach(&lab, target.pid());
        assert_eq!(stacks.mentioning("other_work").weight(), 0);
        assert_near(stacks.share(&["serve", "own_work"]), 50.0, 8.0);
        if is_privileged && !said.contains("first.so") {
            assert_named(&stacks);
        } else {
            assert!(said.contains("first.so cannot be read"), "{said}");
            assert_at_least(stacks.under(&["[truncated]"]).percent_of(&stacks.sampled()), 40.0);
        }
    }
}

#[test]
fn a_file_overwritten_in_place_lends_no_names_to_the_old_one() {
    let lab = elusive(Lab::new());
    let recorder =
        lab.start("nperf record -o out.folded sh -c './elusive plain 300; cp other.so first.so; ./elusive plain 600'");
    let said = recorder.finish().succeeded().err;
    let stacks = lab.folded("out.folded");
    assert_near(stacks.under(&["serve", "other_work"]).seconds(), 0.3, 0.05);
    let (first, was_lost) = (stacks.under(&["serve", "first_work"]).seconds(), said.contains("first.so"));
    assert!(first < 0.19 && (first > 0.11 || was_lost), "{first} s; {said}");
}

#[test]
fn nor_does_one_that_was_overwritten_before_nperf_could_open_it() {
    let lab = elusive(Lab::new());
    for id in ["sha1", "none"] {
        lab.build("plugin.c", &format!("-shared -fPIC -DNAME=first_work -Wl,--build-id={id} -o first.so"));
        let script = "echo waiting; read line; ./elusive plain 40; cp other.so first.so; echo done; read line";
        let mut recorder = lab.start(&format!("nperf record -F 499 -o out.folded sh -c '{script}'"));
        recorder.read_line();
        recorder.signal(libc::SIGSTOP);
        recorder.nudge();
        while !["done", ""].contains(&recorder.read_line().as_str()) {}
        recorder.signal(libc::SIGCONT);
        recorder.nudge();
        let said = recorder.finish().succeeded().err;
        assert!(said.contains("first.so cannot be read"), "{said}");
        assert_eq!(lab.folded("out.folded").mentioning("other_work").weight(), 0);
    }
}

#[test]
fn a_library_at_the_address_of_an_unloaded_one_has_its_own_names() {
    let lab = elusive(Lab::new());
    assert!(lab.out("nperf record -o out.folded ./elusive reload 300").contains("same address"));
    let stacks = lab.folded("out.folded");
    ["first_work", "other_work"].iter().for_each(|name| assert_near(stacks.share(&["main", "run", name]), 25.0, 6.0));
}

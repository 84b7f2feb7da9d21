//! Code that cannot be found by its path: in containers, deleted, replaced, moved or unloaded.

use std::fs;

use crate::harness::{EACH_USER, Folded, Lab, Running, assert_at_least, assert_near, sleep_ms};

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

/// Launches one case of `elusive` and then attaches to it, for each user.
fn assert_case_is_named(case: &str) {
    for make in EACH_USER {
        let lab = elusive(make());
        lab.out(&format!("nperf record -o out.folded ./elusive {case} 300"));
        assert_named(&lab.folded("out.folded"));
        let target = start(&lab, case);
        let (stacks, _) = attach(&lab, target.pid());
        assert_named(&stacks);
    }
}

#[test]
fn moved_code_costs_no_names() {
    assert_case_is_named("moved");
}

#[test]
fn a_dead_main_thread_costs_no_names() {
    assert_case_is_named("orphan");
}

#[test]
#[ignore = "needs a plain user to be allowed to make namespaces"]
fn a_new_root_costs_no_names() {
    assert_case_is_named("pivot");
}

/// Launches `elusive` from one of the places that `confine` knows and then attaches to it, for each user.
fn assert_named_when_confined_to(place: &str) {
    for make in EACH_USER {
        let lab = elusive(make());
        lab.build("confine.c", "");
        lab.out(&format!("nperf record -o out.folded ./confine {place} elusive plain 400"));
        assert_named(&lab.folded("out.folded"));

        let outer = lab.start(&format!("./confine {place} elusive plain 60000")).with_threads(1);
        // In new namespaces the program is a child of `confine`, and otherwise it takes its place.
        let child = fs::read_to_string(format!("/proc/{0}/task/{0}/children", outer.pid())).unwrap();
        let (stacks, _) = attach(&lab, child.trim().parse().unwrap_or(outer.pid()));
        assert_named(&stacks);
    }
}

#[test]
fn a_program_in_a_memfd_is_named() {
    assert_named_when_confined_to("memfd");
}

#[test]
#[ignore = "needs a plain user to be allowed to make namespaces"]
fn a_program_in_other_namespaces_is_named() {
    assert_named_when_confined_to("tmp");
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
#[ignore = "needs root, to open a deleted file through /proc"]
fn files_replaced_earlier_are_named_for_root() {
    let lab = elusive(Lab::new());
    let target = start(&lab, "plain");
    replace_files(&lab);
    let (stacks, said) = attach(&lab, target.pid());
    assert!(!said.contains("first.so"), "{said}");
    assert_eq!(stacks.mentioning("other_work").weight(), 0);
    assert_named(&stacks);
}

#[test]
fn files_replaced_earlier_are_not_misnamed_for_a_plain_user() {
    let lab = elusive(Lab::new().unprivileged());
    let target = start(&lab, "plain");
    replace_files(&lab);
    let (stacks, said) = attach(&lab, target.pid());
    assert!(said.contains("first.so cannot be read"), "{said}");
    assert_eq!(stacks.mentioning("other_work").weight(), 0);
    assert_near(stacks.share(&["serve", "own_work"]), 50.0, 8.0);
    assert_at_least(stacks.under(&["[truncated]"]).percent_of(&stacks.sampled()), 40.0);
}

#[test]
fn a_file_overwritten_in_place_lends_no_names_to_the_old_one() {
    let lab = elusive(Lab::new());
    let recorder =
        lab.start("nperf record -o out.folded sh -c './elusive plain 300; cp other.so first.so; ./elusive plain 600'");
    let said = recorder.finish().succeeded().err;
    let stacks = lab.folded("out.folded");
    assert_near(stacks.under(&["serve", "other_work"]).seconds(), 0.3, 0.05);
    let first = stacks.under(&["serve", "first_work"]).seconds();
    let was_lost = said.contains("first.so");
    assert!(first < 0.19 && (first > 0.11 || was_lost), "{first} s; {said}");
}

#[test]
fn a_file_overwritten_before_nperf_could_open_it_lends_no_names() {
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
        let stacks = lab.folded("out.folded");
        assert!(stacks.mentioning("first.so").weight() > 0, "no sample fell in the library: {stacks:?}");
        assert_eq!(stacks.mentioning("other_work").weight(), 0);
    }
}

#[test]
fn a_library_at_the_address_of_an_unloaded_one_has_its_own_names() {
    let lab = elusive(Lab::new());
    assert!(lab.out("nperf record -o out.folded ./elusive reload 300").contains("same address"));
    let stacks = lab.folded("out.folded");
    for name in ["first_work", "other_work"] {
        assert_near(stacks.share(&["main", "run", name]), 25.0, 6.0);
    }
}

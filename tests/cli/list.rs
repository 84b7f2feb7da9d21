//! `nperf list`, and the tracepoints that it finds.

use crate::harness::Lab;

fn names(listing: &str) -> Vec<&str> {
    listing.lines().filter_map(|line| line.split_whitespace().next()).collect()
}

#[test]
fn a_kind_or_a_word_picks_events() {
    let lab = Lab::offline().unprivileged();
    let software = lab.out("nperf list sw");
    assert!(names(&software).contains(&"task-clock") && names(&software).contains(&"duration_time"), "{software}");
    assert!(!lab.out("nperf list hw pmu").contains("task-clock"));
    assert!(lab.out("nperf list --no-desc m??or-faul").starts_with("  minor-faults "));
}

#[test]
#[ignore = "needs root, to read tracefs"]
fn tracepoints_are_listed_without_mounting_anything_and_a_plain_user_hears_what_they_take() {
    let lab = Lab::offline();
    let mounts = || lab.out("grep -c tracefs /proc/self/mounts /proc/filesystems");
    let before = mounts();
    let listing = lab.out("nperf list sched:sched_wakeup*");
    assert_eq!(names(&listing), ["sched:sched_wakeup", "sched:sched_wakeup_new"]);
    assert_eq!(mounts(), before);

    let lab = lab.unprivileged();
    for line in ["list tracepoint", "stat -e sched:sched_switch true", "record -e sched:sched_switch true"] {
        let said = lab.run(&format!("nperf {line}")).err;
        assert!(said.contains("takes CAP_") && said.contains("run as root"), "{said}");
    }
}

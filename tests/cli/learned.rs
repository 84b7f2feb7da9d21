//! Stacks that are gone before they can be stitched get their callers from other samples, unless those disagree.

use crate::harness::{EACH_USER, Lab, assert_at_least};

fn depths(lab: Lab) -> Lab {
    lab.build("depths.c", "-fstack-clash-protection");
    lab
}

fn learned_samples(lab: &Lab) -> f64 {
    lab.summary("out.data")["learned_samples"].as_f64().unwrap()
}

#[test]
fn brief_calls_under_a_frame_larger_than_the_copy_are_whole_and_counted_apart() {
    for make in EACH_USER {
        let lab = depths(make());
        let said = lab.run("nperf record -o out.folded -o out.data ./depths polls 1000").succeeded().err;
        assert_at_least(lab.folded("out.folded").share(&["_start", "main", "polls", "future"]), 98.0);
        assert_at_least(learned_samples(&lab), 50.0);
        assert!(said.contains("completed with the only callers"), "{said}");
    }
}

#[test]
fn a_brief_deep_recursion_is_whole_and_no_deeper_than_it_was() {
    let stacks = depths(Lab::new()).record("./depths nested 1500");
    assert_at_least(stacks.share(&["main", "nested"]), 98.0);
    let depth = |frames: &[String]| frames.iter().filter(|frame| *frame == "encode").count();
    // The copy holds fewer frames than this. The true share depends on the CPU, and is 17% to 25%.
    assert_at_least(stacks.only(|frames| depth(frames) > 200).percent_of(&stacks), 10.0);
    assert_eq!(stacks.only(|frames| depth(frames) > 301).weight(), 0);
}

#[test]
fn two_callers_above_a_large_frame_are_not_mistaken_for_each_other() {
    let lab = depths(Lab::new());
    for case in ["even_turns", "uneven_turns", "sleepy_turns", "turns_by_pointer"] {
        // The brief caller has to be caught in a look at the live stack, and a build without optimisation takes few.
        let stacks = lab.record(&format!("-F 3000 ./depths {case} 3000")).under(&["future"]);
        let wrong = stacks.share(&["left_polls", "right_flash"])
            + stacks.share(&["first_by_pointer", "right_flash"])
            + stacks.share(&["right_polls", "left_flash"])
            + stacks.share(&["right_polls", "left_leaf"]);
        assert_at_least(stacks.under(&["right_flash"]).percent_of(&stacks), 1.5);
        assert!(wrong <= 1.0, "{case}: {wrong}% wrong");
        assert_eq!(learned_samples(&lab), 0.0, "{case}");
    }
}

#[test]
fn what_was_learned_is_taken_back_from_the_file_when_a_second_caller_shows() {
    let lab = depths(Lab::new());
    lab.record("./depths phases 4000");
    assert_eq!(learned_samples(&lab), 0.0);
    lab.out("nperf report -i out.data -o stored.folded");
    let stacks = lab.folded("stored.folded");
    assert_eq!(stacks, lab.folded("out.folded"));
    assert_at_least(stacks.under(&["[truncated]", "left_flash"]).seconds(), 0.1);
    assert!(stacks.share(&["left_polls", "right_flash"]) <= 1.0);
}

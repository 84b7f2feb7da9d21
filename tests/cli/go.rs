//! Go programs, built by whichever `go` is on the path. `.ci/test` runs these with an old and a new one.

use crate::harness::{Folded, Lab, assert_at_least, assert_near, fixture};

/// The lengths of a call to C of some microseconds, and of some milliseconds.
const BRIEF: u32 = 20_000;
const LONG: u32 = 20_000_000;
const KEEPS_FRAME_POINTER: &str = "-fno-omit-frame-pointer";
const TAKES_FRAME_POINTER: &str = "-DTAKES_FRAME_POINTER";

fn build(lab: &Lab, name: &str, c_flags: &str, go_flags: &str) {
    let source = fixture(&format!("{name}.go"));
    lab.out(&format!(
        "env CGO_ENABLED=1 CC=gcc 'CGO_CFLAGS=-O2 -g {c_flags}' go build {go_flags} '{}'",
        source.display()
    ));
}

/// The percentages of the stacks in the two functions at the bottom that are whole with the caller of their own colour, and that have the other one.
fn right_and_wrong(stacks: &Folded, [red, blue]: [&str; 2]) -> (f64, f64) {
    let total = stacks.under(&[red]).weight() + stacks.under(&[blue]).weight();
    assert!(total > 300_000_000, "only {total} ns were spent at the bottom");
    let percent = |stacks: &Folded, [for_red, for_blue]: [&str; 2]| {
        let weight = stacks.under(&[for_red, red]).weight() + stacks.under(&[for_blue, blue]).weight();
        100.0 * weight as f64 / total as f64
    };
    (percent(&stacks.whole(), ["main.red", "main.blue"]), percent(stacks, ["main.blue", "main.red"]))
}

#[track_caller]
fn assert_callers(stacks: &Folded, bottom: [&str; 2], least_right: f64, case: &str) {
    let (right, wrong) = right_and_wrong(stacks, bottom);
    println!("{case}: {right:.1}% right, {wrong:.1}% wrong");
    assert!(right >= least_right && wrong <= 1.0, "{case}: {right:.1}% are right, and {wrong:.1}% wrong");
}

const IN_C: [&str; 2] = ["red_in_c", "blue_in_c"];

#[test]
#[ignore = "needs go"]
#[cfg(target_arch = "x86_64")]
fn c_has_the_frames_of_the_goroutine_that_called_it() {
    let lab = Lab::new();
    build(&lab, "colours", KEEPS_FRAME_POINTER, "");
    let lab = lab.unprivileged();
    for (scene, rounds) in [("turns", BRIEF), ("turns", LONG), ("newcomers", BRIEF)] {
        let command = format!("./colours {scene} 16 {rounds} 2");
        assert_callers(&lab.record(&command), IN_C, 98.0, &command);
    }
}

#[test]
#[ignore = "needs go"]
fn c_that_takes_the_frame_pointer_gets_its_own_goroutine_or_none() {
    let lab = Lab::new();
    build(&lab, "colours", TAKES_FRAME_POINTER, "");
    for (scene, goroutines, rounds, least_right) in [
        ("apart", 1, BRIEF, 70.0),
        ("apart", 64, BRIEF, 60.0),
        ("last", 1, BRIEF, 0.0),
        ("steady", 2, BRIEF, 50.0),
        ("steady", 4, LONG, 50.0),
        ("steady", 64, BRIEF, 0.0),
        ("turns", 1, BRIEF, 0.0),
        ("turns", 64, BRIEF, 0.0),
        ("turns", 4, LONG, 0.0),
        ("newcomers", 16, BRIEF, 0.0),
        ("newcomers", 4, LONG / 10, 0.0),
    ] {
        // Where callers can be learned, the learning is to be a small part of the run. It mostly takes under a second,
        // but a read must fit inside a call, so on a busy host it can take several.
        let seconds = if least_right > 0.0 { 24 } else { 4 };
        let command = format!("./colours {scene} {goroutines} {rounds} {seconds}");
        assert_callers(&lab.record(&command), IN_C, least_right, &command);
        let summary = lab.summary("out.data");
        let learned = summary["learned_samples"].as_f64().unwrap() / summary["samples"].as_f64().unwrap();
        assert_at_least(100.0 * learned, least_right / 2.0);
    }
}

#[test]
#[ignore = "needs go"]
fn a_callback_that_moves_the_stack_keeps_its_callers_and_gives_c_no_others() {
    let lab = Lab::new();
    build(&lab, "colours", KEEPS_FRAME_POINTER, "");
    for rounds in [10 * BRIEF, LONG] {
        let command = format!("./colours callbacks 8 {rounds} 3");
        let stacks = lab.record(&command);
        assert_callers(&stacks, ["main.redInGo", "main.blueInGo"], 98.0, &command);
        assert_callers(&stacks, IN_C, 0.0, &command);
    }
}

#[test]
#[ignore = "needs go"]
fn callers_that_read_the_clock_have_their_shares_in_a_stripped_program() {
    let lab = Lab::new();
    build(&lab, "colours", "", "-buildmode=pie '-ldflags=-s -w'");
    // A shell hides the program, and at a high rate it has to be known beforehand.
    for command in [
        "sh -c './colours clock 1 1000 3'",
        "-F 5000 ./colours clock 1 1000 3",
        "--call-graph fp ./colours clock 1 1000 3",
    ] {
        let stacks = lab.record(command);
        assert_at_least(stacks.share(&["runtime.goexit", "main.serve"]), 95.0);
        assert_near(stacks.share(&["main.red", "main.act", "time.Now"]), 72.0, 7.0);
        assert_near(stacks.share(&["main.blue", "main.act", "time.Now"]), 24.0, 7.0);
    }
}

#[test]
#[ignore = "needs go"]
fn the_collector_and_the_scheduler_have_whole_stacks() {
    let lab = Lab::new();
    build(&lab, "garbage", "", "'-ldflags=-s -w'");
    let stacks = lab.record("./garbage").sampled();
    assert_at_least(stacks.whole().percent_of(&stacks), 98.0);
    let marking = stacks.mentioning("runtime.gcBgMarkWorker.func");
    assert_at_least(marking.share(&["runtime.goexit", "runtime.gcBgMarkWorker", "runtime.systemstack"]), 98.0);
    let allocating = stacks.under(&["runtime.systemstack"]).mentioning("runtime.(*mheap).alloc.func");
    assert_at_least(allocating.share(&["runtime.goexit", "runtime.(*mheap).alloc", "runtime.systemstack"]), 95.0);
    let growing = stacks.under(&["runtime.newstack"]);
    assert_at_least(growing.only(|frames| frames[1] == "runtime.morestack").percent_of(&growing), 95.0);
}

#[test]
#[ignore = "needs go"]
fn the_waits_of_go_threads_have_whole_stacks() {
    let lab = Lab::new();
    build(&lab, "garbage", "", "'-ldflags=-s -w'");
    let waits = lab.record("--off-cpu ./garbage").under(&["[off-cpu]"]);
    assert_at_least(waits.whole().mentioning("runtime.").percent_of(&waits), 95.0);
}

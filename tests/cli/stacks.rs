//! Whole stacks: deeper than the kernel's copy, through odd frames, and never with an invented caller.

use std::collections::BTreeSet;

use crate::harness::{EACH_USER, Folded, Lab, assert_at_least, assert_near};

fn depths(lab: Lab) -> Lab {
    lab.build("depths.c", "-fno-stack-clash-protection");
    lab
}

fn with_descents(stacks: &Folded, count: usize) -> Folded {
    stacks.whole().only(|frames| frames.iter().filter(|frame| *frame == "descend").count() == count)
}

fn cut_samples(lab: &Lab, reason: &str) -> f64 {
    let summary = lab.summary("out.data");
    100.0 * summary["truncated_by_reason"][reason].as_f64().unwrap_or(0.0) / summary["samples"].as_f64().unwrap()
}

#[test]
fn a_recursion_of_300_frames_and_300_kib_is_exact() {
    for make in EACH_USER {
        let stacks = depths(make()).record("./depths deep 800").under(&["long_leaf"]);
        assert_at_least(with_descents(&stacks, 300).under(&["main", "deep"]).percent_of(&stacks), 95.0);
    }
}

#[test]
fn a_copy_that_ends_at_an_untouched_page_is_completed() {
    for make in EACH_USER {
        let lab = depths(make());
        assert_at_least(lab.record("./depths sparse 400").share(&["main", "sparse", "leaf"]), 93.0);
        assert_at_least(lab.record("./depths sparse_leaf 400").share(&["main", "sparse_leaf"]), 93.0);
    }
}

/// The different chains of callers that `leaf` has, when recorded with these flags.
fn callers_of_leaf(lab: &Lab, flags: &str) -> BTreeSet<Vec<String>> {
    let stacks = lab.record(&format!("{flags} ./depths middling 400")).under(&["leaf"]);
    assert_at_least(stacks.whole().percent_of(&stacks), 90.0);
    let mut chains = BTreeSet::new();
    for (frames, _) in stacks.whole().0 {
        chains.insert(frames.into_iter().take_while(|frame| frame != "leaf").collect());
    }
    chains
}

#[test]
fn small_copies_give_the_stacks_that_full_ones_do() {
    let lab = depths(Lab::new());
    let full = callers_of_leaf(&lab, "--call-graph dwarf,65528 --no-stitch");
    let small = callers_of_leaf(&lab, "--call-graph dwarf,4096");
    assert_eq!(full.len(), 1);
    assert_eq!(small, full);
    assert_at_least(lab.summary("out.data")["stitched_samples"].as_f64().unwrap(), 200.0);
}

#[test]
fn without_stitching_a_deep_stack_is_marked_and_keeps_its_inner_frames() {
    let lab = depths(Lab::new());
    let stacks = lab.record("--no-stitch ./depths deep 200").under(&["long_leaf"]);
    assert_at_least(stacks.seconds(), 0.15);
    assert_eq!(stacks.under(&["[truncated]", "descend", "descend", "long_leaf"]), stacks);
    assert_at_least(cut_samples(&lab, "copy_too_short"), 90.0);
}

#[test]
fn a_stack_past_the_limit_is_marked() {
    let lab = depths(Lab::new());
    let stacks = lab.record("-F 8 ./depths endless 2500").under(&["last_leaf"]);
    assert_at_least(stacks.seconds(), 1.5);
    assert_eq!(stacks.under(&["[truncated]", "plunge"]), stacks);
    assert_at_least(cut_samples(&lab, "too_deep"), 50.0);
}

#[test]
fn twins_are_not_mistaken_for_each_other() {
    let stacks = depths(Lab::new()).record("./depths twins 1000").mentioning("_leaf");
    let wrong = stacks.share(&["left", "right_leaf"]) + stacks.share(&["right", "left_leaf"]);
    assert!(stacks.seconds() > 0.8 && wrong <= 1.0, "{wrong}% wrong");
    assert_eq!(stacks.only(|frames| frames.iter().any(|frame| frame == "main" || frame == "[truncated]")), stacks);
}

#[test]
fn frames_left_by_a_call_that_has_returned_get_no_later_caller() {
    let lab = depths(Lab::new());
    for case in ["stale 1500", "stale_by_pointer 1500", "stale_then_asleep 200", "stale_burst 1500"] {
        let stacks = lab.record(&format!("./depths {case}")).under(&["brief_leaf"]);
        let wrong = stacks.mentioning("usual").percent_of(&stacks);
        assert!(stacks.seconds() > 0.05 && wrong <= 1.0, "{case}: {wrong}% of {} s wrong", stacks.seconds());
    }
}

#[test]
fn odd_frames_are_walked_through() {
    let paths: [&[&str]; 6] = [
        &["main", "via_signal", "raise_with", "in_handler"],
        &["main", "via_signal_stack", "raise_with", "in_handler"],
        &["main", "via_realigned", "realigned", "worker"],
        &["main", "via_vdso"],
        &["main", "via_plt"],
        &["main", "via_assembly", "assembly", "worker"],
    ];
    let builds = ["", "-static", "-fno-asynchronous-unwind-tables"];
    let mut weight_in_plt = 0;
    for (make, flags) in EACH_USER.into_iter().cycle().zip(builds) {
        let lab = make();
        lab.build("frames.c", flags);
        let stacks = lab.record("-F 2000 ./frames 120");
        for path in paths {
            assert!((stacks.share(path) - 16.7).abs() < 3.5, "{flags}: {path:?} has {}%", stacks.share(path));
        }
        let in_plt = stacks.mentioning("@plt");
        assert_eq!(in_plt.whole(), in_plt);
        weight_in_plt += in_plt.weight();
    }
    // A static build has no such frames.
    assert!(weight_in_plt > 0, "no sample fell in the PLT");
}

#[test]
fn a_file_without_section_headers_is_walked_and_named_by_its_exports() {
    let lab = Lab::new();
    lab.build("shares.c", "-rdynamic");
    let mut bytes = std::fs::read(lab.path("shares")).unwrap();
    // e_shoff, then e_shnum and e_shstrndx.
    bytes[0x28..0x30].fill(0);
    bytes[0x3c..0x40].fill(0);
    lab.write("shares", bytes);
    assert_at_least(lab.record("./shares 300").share(&["main"]), 95.0);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_zero_frame_pointer_is_not_taken_for_a_root() {
    let lab = Lab::new();
    lab.build("dead_end.c", "-fno-omit-frame-pointer");
    lab.out("objcopy -R .eh_frame -R .eh_frame_hdr dead_end");
    let stacks = lab.record("./dead_end").under(&["framed", "worker"]);
    assert_near(stacks.under(&["[truncated]"]).seconds(), 0.2, 0.05);
}

#[test]
fn with_frame_pointers_a_deep_stack_is_whole_from_a_small_copy_and_without_them_no_caller_is_skipped() {
    let lab = Lab::new();
    let path = [&["_start", "main"][..], &["descend"; 100], &["bottom"]].concat();
    for flags in ["-fno-omit-frame-pointer", "-fomit-frame-pointer"] {
        lab.build("../guest/fixtures/scenes.c", &format!("-o scenes {flags}"));
        let stacks = lab.record("--call-graph fp ./scenes descend 600");
        let at_bottom = stacks.whole().under(&["bottom"]);
        assert_at_least(at_bottom.percent_of(&stacks.sampled()), 85.0);
        assert_eq!(at_bottom.under(&path).weight(), at_bottom.weight());

        let summary = lab.summary("out.data");
        let share_stitched = summary["stitched_samples"].as_f64().unwrap() / summary["samples"].as_f64().unwrap();
        assert_eq!(share_stitched < 0.05, flags == "-fno-omit-frame-pointer", "{summary}");
    }
}

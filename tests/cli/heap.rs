//! `--heap` on programs that know nothing of nperf, and the commands that read its series.

use crate::harness::{Folded, Lab, assert_at_least, assert_near, sleep_ms, wait_until};

fn series(lab: &Lab, event: &str, arguments: &str) -> Folded {
    Folded::parse(&lab.out(&format!("nperf report -o - --format folded --show {event} {arguments}")))
}

/// Records to `out.data`, and returns what was allocated and what lives.
fn record(lab: &Lab, arguments: &str) -> [Folded; 2] {
    let said = lab.run(&format!("nperf record -o out.data {arguments}")).succeeded().err;
    assert!(!said.contains("cannot sample") && !said.contains("is missing") && !said.contains("too low"), "{said}");
    ["alloc-bytes", "live-bytes"].map(|event| series(lab, event, "-i out.data"))
}

/// Of the whole stacks that end in that function.
fn megabytes(stacks: &Folded, function: &str) -> f64 {
    stacks.whole().only(|frames| frames.last().is_some_and(|leaf| leaf == function)).weight() as f64 / 1e6
}

#[test]
fn blocks_of_every_size_are_weighed_without_bias() {
    let lab = Lab::new().unprivileged();
    lab.build("allocations.c", "");
    let [allocated, live] = record(&lab, "--heap=50000 -- ./allocations sizes");
    let blocks = series(&lab, "alloc-count", "-i out.data");
    // The margins are five standard deviations, of 4,000 and of 1,000 samples.
    for (function, size) in [("tiny", 16.0), ("small", 1e3), ("middling", 5e4), ("huge", 1e7)] {
        let megabytes = |stacks: &Folded| stacks.whole().under(&["main", function]).weight() as f64 / 1e6;
        assert_near(megabytes(&allocated), 200.0, 16.0);
        assert_near(megabytes(&blocks) * size, 200.0, 16.0);
        assert_near(megabytes(&live), 50.0, 8.0);
    }
    assert!(lab.summary("out.data")["event"].as_str().unwrap().starts_with("task-clock"));
}

fn assert_relatives_are_counted_once(lab: &Lab, interval: &str) {
    let [allocated, live] = record(lab, &format!("--heap={interval} -- ./allocations relatives"));
    let usual = ["malloc", "calloc", "realloc", "posix_memalign", "aligned_alloc", "memalign", "failing"];
    for relative in usual.iter().chain(&["reallocarray", "valloc", "pvalloc"]) {
        let megabytes = |stacks: &Folded| stacks.under(&[&format!("by_{relative}")]).weight() as f64 / 1e6;
        assert!((megabytes(&allocated) - 40.0).abs() < 2.0, "{relative}: {allocated:?}");
        assert!((megabytes(&live) - 20.0).abs() < 2.0, "{relative}: {live:?}");
    }
}

#[test]
fn each_relative_of_malloc_is_counted_once_and_fails_as_it_did() {
    let lab = Lab::new();
    lab.build("allocations.c", "");
    for interval in ["512K", "1"] {
        assert_relatives_are_counted_once(&lab, interval);
    }
}

#[test]
#[ignore = "needs musl-gcc"]
fn the_preloaded_library_loads_with_musl() {
    let lab = Lab::new();
    lab.out(&format!("musl-gcc -O2 -g '{}' -o allocations", crate::harness::fixture("allocations.c").display()));
    let said = lab.run("nperf record --heap -o out.data -- ./allocations relatives").succeeded().err;
    assert!(!said.contains("cannot sample"), "{said}");
    // musl has no unwind tables, so only the totals are known.
    assert_near(series(&lab, "alloc-bytes", "-i out.data").weight() as f64 / 1e6, 360.0, 3.0);
    assert_near(series(&lab, "live-bytes", "-i out.data").weight() as f64 / 1e6, 180.0, 3.0);
}

#[test]
fn it_survives_fork_exec_dlopen_signals_fibers_and_the_end_of_a_thread() {
    let lab = Lab::new().unprivileged();
    lab.build("allocations.c", "");
    lab.build("allocations.c", "-shared -fPIC -o liballocations.so");
    let [allocated, live] = record(&lab, "--heap -- ./allocations lives");
    let keepers =
        ["in_parent", "after_exec", "in_handler", "at_thread_exit", "on_fiber", "in_library", "under_large_frame"];
    for function in keepers {
        assert!((megabytes(&live, function) - 20.0).abs() < 1.0, "{function}: {live:?}");
    }
    assert_eq!([&allocated, &live].map(|stacks| megabytes(stacks, "before_exec").round()), [20.0, 0.0]);
}

#[test]
fn a_librarys_constructor_is_sampled_whatever_the_method_of_unwinding() {
    let lab = Lab::new();
    lab.build("allocations.c", "-shared -fPIC -DEARLY -o libearly.so");
    lab.build("allocations.c", "-Wl,--no-as-needed ./libearly.so");
    let [_, live] = record(&lab, "--heap --call-graph fp -- ./allocations leak 1");
    assert_near(live.under(&["before_main"]).weight() as f64 / 1e6, 20.0, 1.0);
    assert_near(megabytes(&live.under(&["main"]), "remember"), 10.0, 1.0);
}

#[test]
fn new_is_sampled_and_still_throws() {
    let lab = Lab::new();
    lab.build("containers.cpp", "");
    let [_, live] = record(&lab, "--heap -- ./containers");
    assert_near(live.whole().under(&["main", "keep_rows"]).weight() as f64 / 1e6, 40.0, 1.0);
    assert_eq!(live.mentioning("operator new").weight(), 0);
}

#[test]
fn a_flood_is_dropped_and_counted_and_leaves_no_leak() {
    let lab = Lab::new();
    lab.build("allocations.c", "");
    let mut recorder = lab.start("nperf record --heap=1 -o out.data -- ./allocations flood").with_threads(1);
    recorder.nudge();
    let said = recorder.finish().succeeded().err;
    assert!(said.contains("heap's samples were lost") && said.contains("--heap=BYTES"), "{said}");
    let summary = lab.summary("out.data --show alloc-count");
    let [taken, lost] = ["samples", "lost_samples"].map(|key| summary[key].as_f64().unwrap());
    assert!(taken > 2000.0 && lost > 0.0, "{summary}");
    assert_near(taken + lost, 600_000.0, 100.0);
    assert_eq!(series(&lab, "live-bytes", "-i out.data").under(&["flood"]).weight(), 0);
}

#[test]
fn the_program_runs_on_when_nperf_is_killed() {
    let lab = Lab::new();
    lab.build("allocations.c", "");
    let mut recorder = lab.start("nperf record --heap=1 -o out.data -- ./allocations flood").with_threads(1);
    recorder.signal(libc::SIGKILL);
    recorder.nudge();
    assert_eq!(recorder.read_line(), "done");
}

#[test]
fn a_program_that_is_out_of_reach_is_named_with_the_cause_and_the_cure() {
    let lab = Lab::new();
    lab.build("allocations.c", "");
    lab.build("shares.c", "-static -o fixed");
    lab.build("own_malloc.c", "-fno-builtin");
    lab.build("own_malloc.c", "-fno-builtin -DSIGN -o signed");
    lab.build("shares.c", "-shared -fPIC -Dmain=unused -o libmimalloc.so");
    lab.write("twice", "./allocations none; sleep 0.3; LD_PRELOAD=$LD_PRELOAD:./libmimalloc.so ./allocations none");
    for (command, cause, cure) in [
        ("./fixed 10", "allocations of fixed: it is linked statically", "link it dynamically"),
        ("env -i ./allocations none", "without nperf's environment", "LD_PRELOAD"),
        ("./own_malloc", "own_malloc has a `malloc` built in", "system's allocator"),
        ("sh -c './signed; true'", "signed has jemalloc built in", "nperf::Heap"),
        ("sh twice", "allocations loads mimalloc", "without that library"),
    ] {
        let said = lab.run(&format!("nperf record --heap -o out.data -- {command}")).succeeded().err;
        assert!(said.contains(cause) && said.contains(cure), "{said}");
        assert!(lab.run("nperf report -i out.data --show live-bytes").err.contains(cause));
    }
    // It knows the signs of allocators and the names of Go's, and has none of them.
    record(&lab, "--heap -- ./nperf --version");
    let running = lab.start("./allocations leak 600").with_threads(1);
    let refused = lab.run(&format!("nperf record --heap -o out.data -p {}", running.pid()));
    assert!(refused.code == Some(1) && refused.err.contains("launch it under nperf"), "{refused:?}");
}

#[test]
#[ignore = "needs root, to make a set-uid program"]
fn a_set_uid_program_is_named() {
    let lab = Lab::new();
    lab.build("allocations.c", "");
    lab.out("chmod u+s allocations");
    let said = lab.unprivileged().run("nperf record --heap -o out.data -- ./allocations none").succeeded().err;
    assert!(said.contains("allocations of allocations: it is set-uid"), "{said}");
}

#[test]
fn two_moments_show_what_grew_in_every_output() {
    let lab = Lab::new();
    lab.build("allocations.c", "");
    let [allocated, live] = record(&lab, "--heap -- ./allocations leak 20");
    assert_eq!([megabytes(&allocated, "decode"), megabytes(&live, "remember")].map(f64::round), [600.0, 200.0]);
    let so_far = megabytes(&series(&lab, "alloc-bytes", "-i out.data --time ..1s"), "remember");
    assert!((10.0..=110.0).contains(&so_far), "{so_far}");
    assert_eq!(megabytes(&series(&lab, "live-bytes", "-i out.data --time 0.8s..1s"), "remember"), so_far);

    let table = lab.out("nperf diff out.data --show live-bytes --time ..1s --time 1s..");
    assert!(table.contains("live at the end") && table.contains("remember"), "{table}");
    assert!(lab.out("nperf report -i out.data --show live-bytes").contains(" MB"));
    let outputs = ["live.svg", "live.speedscope.json", "live.html", "live.data"];
    lab.out(&format!("nperf report -i out.data --show live-bytes -o {}", outputs.join(" -o ")));
    assert!(
        lab.read("live.svg").contains("remember (200,000 kB") && lab.read(outputs[1]).contains(r#""unit":"bytes""#)
    );
    assert_eq!(series(&lab, "live-bytes", "-i live.data").weight(), live.weight());
    lab.write("printed.txt", lab.out("nperf script -i out.data"));
    assert_eq!(series(&lab, "live-bytes", "-i printed.txt").weight(), live.weight());
}

#[test]
fn the_agent_carries_the_live_heap_from_file_to_file() {
    let lab = Lab::new();
    lab.build("allocations.c", "");
    lab.out("nperf agent --dir dir --every 500ms --heap -- ./allocations leak 25");
    let mut files: Vec<_> = glob::glob(&format!("{}/*.data", lab.path("dir").display())).unwrap().flatten().collect();
    files.sort();
    let mut so_far = 0.0;
    for file in &files {
        let input = format!("-i {}", file.display());
        so_far += megabytes(&series(&lab, "alloc-bytes", &input), "remember");
        assert_near(megabytes(&series(&lab, "live-bytes", &input), "remember"), so_far, 0.01);
    }
    assert!(files.len() >= 5, "{files:?}");
    assert_near(megabytes(&series(&lab, "live-bytes", "-i dir"), "remember"), 250.0, 0.01);
}

#[test]
fn a_killed_history_still_has_what_was_allocated_before_it() {
    let lab = Lab::new();
    lab.build("allocations.c", "");
    let recorder = lab.start("nperf record --heap --history 1s -o out.data -- ./allocations leak 600").with_threads(1);
    sleep_ms(5000);
    recorder.signal(libc::SIGKILL);
    wait_until("nperf is gone", || std::fs::read_link(format!("/proc/{}/exe", recorder.pid())).is_err());
    let allocated = megabytes(&series(&lab, "alloc-bytes", "-i out.data"), "remember");
    assert_at_least(megabytes(&series(&lab, "live-bytes", "-i out.data"), "remember"), allocated + 100.0);
}

#[test]
fn a_program_with_address_sanitizer_runs_and_is_sampled() {
    let lab = Lab::new();
    lab.build("allocations.c", "-fsanitize=address -no-pie");
    // Without the user's own option, its leak would make the program fail.
    lab.out("env ASAN_OPTIONS=detect_leaks=0 ./nperf record --heap -o out.data -- ./allocations leak 2");
    assert_near(megabytes(&series(&lab, "live-bytes", "-i out.data"), "remember"), 20.0, 0.1);
}

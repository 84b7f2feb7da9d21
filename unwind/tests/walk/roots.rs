//! Stacks that pass through signal frames, or end somewhere other than under `main`.

use nperf_unwind::{End, Method, Walker};

use crate::recording::Recording;

const OWN: [&str; 7] = ["sample", "early", "in_handler", "interrupted", "in_context", "in_thread", "main"];

fn check(flags: &str) {
    let recording = Recording::new("roots", flags);
    let (process, mut walker) = (recording.process(|_| {}), Walker::new(Method::Auto));
    let signal = "sample in_handler interrupted main";
    let expected = ["sample early", signal, signal, "sample in_context", "sample in_thread"];
    assert_eq!(recording.samples.len(), expected.len());
    for (sample, expected) in recording.samples.iter().zip(expected) {
        for size in [usize::MAX, 0, 200] {
            let (frames, end) = sample.walk(&mut walker, &process, size);
            let mut names = process.names(&frames);
            assert!(matches!(end, End::Root), "{names:?} {end:x?}");
            names.retain(|name| OWN.contains(name));
            assert_eq!(names.join(" "), expected);
        }
    }
}

#[test]
fn handlers_contexts_threads_and_constructors_reach_their_roots() {
    check("-O2");
}

#[test]
fn so_they_do_in_a_static_program() {
    check("-O2 -static");
}

#[test]
fn so_they_do_with_no_unwind_entries() {
    check("-O2 -fno-asynchronous-unwind-tables -fno-unwind-tables");
}

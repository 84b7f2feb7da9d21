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

#[test]
#[cfg(target_arch = "x86_64")]
fn a_thread_just_cloned_is_at_its_root() {
    let recording = Recording::new("roots", "-O2 -static");
    let mut code = Vec::new();
    let process = recording.process(|sections| code.extend(sections.code.clone()));
    let (thread, mut walker) = (recording.samples.last().unwrap(), Walker::new(Method::Auto));
    let root = thread.walk(&mut walker, &process, usize::MAX).0.last().unwrap().address;
    let before = &(*code[0].data).as_ref()[..(root - code[0].address) as usize];
    let after_syscall =
        code[0].address + 2 + before.windows(2).rposition(|bytes| bytes == [0x0f, 0x05]).unwrap() as u64;
    // rax, which is zero in the child, the stack pointer and the program counter.
    let values = [0, thread.low, after_syscall].map(u64::to_ne_bytes);
    let registers = nperf_unwind::Registers::from_perf(0x181, values.as_flattened()).unwrap();
    let (mut stack, mut frames) = (nperf_unwind::StackCopy::new(thread.low, &thread.stack), Vec::new());
    assert!(matches!(walker.walk(&process, &registers, &mut stack, &mut frames), End::Root));
    assert_eq!(frames.len(), 1);
}

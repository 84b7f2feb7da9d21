//! Walks stacks that pass through signal frames, or end somewhere other than under `main`.

use nperf_unwind::{Method, StepCounts, Walker};

use crate::recording::Recording;

const FIXTURE_FUNCTIONS: [&str; 7] =
    ["sample", "early", "in_handler", "interrupted", "in_context", "in_thread", "main"];

/// The fixture's own functions in each of its samples, leaf first.
const EXPECTED: [&str; 5] = [
    "sample early",
    "sample in_handler interrupted main",
    "sample in_handler interrupted main",
    "sample in_context",
    "sample in_thread",
];

/// Checks every sample with a whole copy of its stack, with none, and with one that ends among its frames.
fn check(flags: &str) -> StepCounts {
    let recording = Recording::new("roots", flags);
    let process = recording.process();
    let mut walker = Walker::new(Method::Auto);
    assert_eq!(recording.samples.len(), EXPECTED.len());
    for (sample, expected) in recording.samples.iter().zip(EXPECTED) {
        for copy_size in [usize::MAX, 0, 200] {
            let walk = sample.walk_short_copy(&mut walker, &process, copy_size);
            let mut names = process.names(&walk.frames);
            assert!(walk.is_whole(), "{names:?} {:x?}", walk.end);
            names.retain(|name| FIXTURE_FUNCTIONS.contains(name));
            assert_eq!(names.join(" "), expected);
        }
    }
    let counts = walker.step_counts();
    assert!(counts.signal > 0, "{counts:?}");
    counts
}

#[test]
fn handlers_contexts_threads_and_constructors_reach_their_roots() {
    let counts = check("-O2");
    assert!(counts.framehop > 0 && counts.all_registers > 0, "{counts:?}");
}

#[test]
fn a_static_program_reaches_the_same_roots() {
    let counts = check("-O2 -static");
    assert!(counts.framehop > 0, "{counts:?}");
}

#[test]
fn a_program_with_no_unwind_entries_reaches_the_same_roots() {
    let counts = check("-O2 -fno-asynchronous-unwind-tables -fno-unwind-tables");
    assert!(counts.instructions > 0, "{counts:?}");
}

#[test]
#[cfg(target_arch = "aarch64")]
fn a_program_that_signs_its_return_addresses_reaches_the_same_roots() {
    let counts = check("-O2 -mbranch-protection=standard");
    assert!(counts.unusual_entry > 0, "{counts:?}");
}

#[test]
fn framehop_steps_an_ordinary_thread() {
    // On aarch64 framehop gives up in glibc's `start_thread`, whose caller has a frame pointer of zero.
    let most_own_steps = if cfg!(target_arch = "aarch64") { 1 } else { 0 };
    for flags in ["-O2", "-O2 -static"] {
        let recording = Recording::new("roots", flags);
        let mut walker = Walker::new(Method::Auto);
        let walk = recording.samples.last().unwrap().walk(&mut walker, &recording.process());
        assert!(walk.is_whole() && walk.frames.len() > 4, "{flags}: {:x?}", walk.frames);
        let counts = walker.step_counts();
        assert_eq!(counts.total(), walk.frames.len() as u64 - 1);
        assert!(counts.total() - counts.framehop <= most_own_steps, "{flags}: {counts:?}");
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_thread_just_cloned_is_at_its_root() {
    use nperf_unwind::{End, Registers};

    const SYSCALL: [u8; 2] = [0x0f, 0x05];
    /// perf's bits for rax, the stack pointer and the program counter.
    const RAX_SP_PC: u64 = 1 | 1 << 7 | 1 << 8;

    let recording = Recording::new("roots", "-O2 -static");
    let mut segments = Vec::new();
    let process = recording.edited_process(|sections| segments.extend(sections.code.clone()));
    let mut walker = Walker::new(Method::Auto);
    let thread = recording.samples.last().unwrap();

    // The thread's root is in `clone`, a little past the system call.
    let root = thread.walk(&mut walker, &process).frames.last().unwrap().address;
    let text = &segments[0];
    let before_root = &(*text.data).as_ref()[..(root - text.address) as usize];
    let syscall = before_root.windows(SYSCALL.len()).rposition(|bytes| bytes == SYSCALL).unwrap();
    let after_syscall = text.address + (syscall + SYSCALL.len()) as u64;

    let result_in_child = 0;
    let values = [result_in_child, thread.stack_start, after_syscall].map(u64::to_ne_bytes);
    let registers = Registers::from_perf(RAX_SP_PC, values.as_flattened()).unwrap();
    let mut frames = Vec::new();
    assert!(matches!(walker.walk(&process, &registers, &mut thread.whole_stack(), &mut frames), End::Root));
    assert_eq!(frames.len(), 1);
}

//! This process exposes its spans, and the command reads them from outside.

#![cfg(feature = "cli")]

use std::hint::black_box;
use std::process::{Command, Output};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use nperf::Profile;

fn nperf(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_nperf"));
    command.args(arguments.split(' '));
    command
}

#[inline(never)]
fn compute(milliseconds: u64) {
    let end = Instant::now() + Duration::from_millis(milliseconds);
    while Instant::now() < end {
        (0..5000).for_each(|round| _ = black_box(round));
    }
}

/// Every tenth block waits for another thread.
fn produce_block(height: u64) {
    let _span = nperf::span_with("produce_block", height);
    compute(10);
    if height.is_multiple_of(10) {
        let (done, is_done) = mpsc::channel();
        let compact = move || {
            compute(100);
            done.send(()).unwrap();
        };
        thread::Builder::new().name("compactor".into()).spawn(compact).unwrap();
        is_done.recv().unwrap();
    }
}

/// A child that leaves a span which its parent is still in, and enters another.
fn fork_inside_a_span() {
    let span = nperf::span("parent");
    // SAFETY: the child only enters and leaves spans, which takes no lock, and then exits.
    match unsafe { libc::fork() } {
        0 => {
            drop(span);
            drop(nperf::span_with("child", 1));
            // SAFETY: the call takes no pointer.
            unsafe { libc::_exit(0) }
        }
        child => {
            let mut status = 1;
            // SAFETY: the pointer is to a live integer.
            unsafe { libc::waitpid(child, &mut status, 0) };
            assert_eq!(status, 0);
        }
    }
    compute(10);
}

/// Records this process while it produces blocks. `meanwhile` runs once the recording has begun.
fn record(file: &str, meanwhile: impl FnOnce()) -> Profile {
    let mut recorder =
        nperf(&format!("record -q --wakers -d 2.5 -o {file} -p {}", std::process::id())).spawn().unwrap();
    let tasks = format!("/proc/{}/task", recorder.id());
    let is_naming =
        |task: std::fs::DirEntry| std::fs::read(task.path().join("comm")).is_ok_and(|name| name == b"nperf:name\n");
    while !std::fs::read_dir(&tasks).unwrap().flatten().any(is_naming) {
        assert_eq!(recorder.try_wait().unwrap(), None);
        compute(10);
    }
    compute(300);
    meanwhile();
    (1..=25).for_each(produce_block);
    assert!(recorder.wait().unwrap().success());
    Profile::open(file).unwrap()
}

fn values(profile: &Profile, name: &str) -> Vec<Option<u64>> {
    profile.span_instances().filter(|instance| instance.name() == name).map(|instance| instance.value()).collect()
}

#[test]
fn spans_are_seen_whether_they_were_exposed_during_the_recording_or_before() {
    let folder = tempfile::tempdir().unwrap();
    std::env::set_current_dir(&folder).unwrap();
    let during = record("during.data", || nperf::expose().unwrap());
    let before = record("before.data", fork_inside_a_span);
    for profile in [&during, &before] {
        assert_eq!(values(profile, "produce_block"), (1..=25).map(Some).collect::<Vec<_>>());
        assert!(profile.stacks().any(|stack| stack.spans().eq(["produce_block"])));
        assert!(profile.stacks().all(|stack| !stack.thread_name().starts_with("nperf@")));
    }
    assert_eq!((values(&before, "parent").len(), values(&before, "child").len()), (1, 0));

    let text = |bytes| String::from_utf8(bytes).unwrap();
    let why = |arguments: &str| {
        let Output { stdout, stderr, .. } = nperf(&format!("why -i before.data --span {arguments}")).output().unwrap();
        text(stdout) + &text(stderr)
    };
    let said = why("produce_block --slowest 2");
    assert!(said.contains("produce_block 10 took") && said.contains("produce_block 20 took"), "{said}");
    assert!(said.contains("running on compactor"), "{said}");
    assert!(why("produce_block --value 99").contains("from 1 to 25"));
    assert!(why("block").contains("parent, produce_block"));
}

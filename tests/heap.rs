//! This process has `nperf::Heap`, and is sampled from inside, from outside, and by a profiler that has launched it.

use std::alloc::System;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use nperf::Profiler;

#[path = "fixtures/node.rs"]
mod node;

#[global_allocator]
static HEAP: nperf::Heap<System> = nperf::Heap::new(System);

/// A process has one heap.
fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs [`a_node_that_exposes_itself`] in another process.
fn node() -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "a_node_that_exposes_itself", "--nocapture"]).env("NODE", "1");
    command.stdin(std::process::Stdio::piped()).stdout(std::process::Stdio::piped());
    command
}

#[test]
fn a_node_that_exposes_itself() {
    let _turn = alone();
    nperf::expose().unwrap();
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    assert!(maps.contains("/memfd:nperf-heap") || maps.contains("/SYSV"), "{maps}");
    if std::env::var_os("NODE").is_some() {
        println!("exposed");
        std::io::stdin().read_line(&mut String::new()).unwrap();
        node::run();
    }
}

#[test]
fn each_profiler_in_turn_has_only_the_blocks_of_its_own_time() {
    let _turn = alone();
    node::assert_leak_is_found(&node::profile_itself());
    let first = Profiler::builder().heap(true).heap_interval(node::INTERVAL).start().unwrap();
    let refused = Profiler::builder().heap(true).start().unwrap_err().to_string();
    assert!(refused.contains("another profiler"), "{refused}");
    drop(first);
    node::assert_leak_is_found(&node::profile_itself());
}

#[test]
fn a_running_process_is_sampled_from_outside() {
    use std::io::BufRead;
    let _turn = alone();
    let mut child = node().spawn().unwrap();
    let mut lines = std::io::BufReader::new(child.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().ends_with("exposed")));
    let builder = Profiler::builder().frequency(99).heap(true).heap_interval(node::INTERVAL);
    let profiler = builder.process(child.id()).start().unwrap();
    assert!(child.wait().unwrap().success());
    node::assert_leak_is_found(&profiler.stop().unwrap());
}

#[test]
#[cfg(feature = "preload")]
fn blocks_that_pass_both_the_wrapper_and_the_preloaded_library_count_once() {
    let _turn = alone();
    let builder = Profiler::builder().frequency(99).heap(true).heap_interval(node::INTERVAL);
    let (profiler, mut child) = builder.spawn(node()).unwrap();
    assert!(child.wait().unwrap().success());
    node::assert_leak_is_found(&profiler.stop().unwrap());
}

#[test]
#[cfg(feature = "preload")]
fn a_launched_program_that_the_preloaded_library_misses_sends_its_own_samples() {
    let _turn = alone();
    let inner = node();
    let mut command = Command::new("env");
    command.args(["-u", "LD_PRELOAD", "NODE=1"]).arg(inner.get_program()).args(inner.get_args());
    command.stdin(std::process::Stdio::null()).stdout(std::process::Stdio::null());
    let builder = Profiler::builder().frequency(99).heap(true).heap_interval(node::INTERVAL);
    let (profiler, mut child) = builder.spawn(command).unwrap();
    assert!(child.wait().unwrap().success());
    let profile = profiler.stop().unwrap();
    node::assert_leak_is_found(&profile);
    assert!(profile.warnings().all(|warning| !warning.contains("allocations")));
}

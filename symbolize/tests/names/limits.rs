//! The bounds on the stack and the memory that naming takes.

use std::fs::File;
use std::process::Command;
use std::sync::Arc;

use nperf_symbolize::{Access, Elf, Frame, Search, Symbols};

use crate::lab::{Lab, assert_one_warning, frames};

const MAX_INLINE_DEPTH: usize = 256;
const MAX_MEMORY: u64 = 100_000_000;

/// Names `crafted.s` on a thread with a quarter of the usual stack.
fn name_crafted(depth: usize, ranges: usize) -> (Vec<Frame>, Symbols) {
    let lab = Lab::new();
    lab.sh(&format!("gcc -shared -nostdlib -Wa,--defsym,DEPTH={depth},--defsym,RANGES={ranges} crafted.s -o prog"));
    let address = lab.address_of("crafted");
    let symbols = lab.symbols();
    let thread = std::thread::Builder::new().stack_size(512 << 10);
    thread.spawn(move || (frames(&symbols, address), symbols)).unwrap().join().unwrap()
}

#[test]
fn inlined_calls_past_the_limit_are_left_out_however_deep_they_go() {
    for depth in [3, MAX_INLINE_DEPTH, MAX_INLINE_DEPTH + 1, 200_000] {
        let (frames, symbols) = name_crafted(depth, 1);
        assert_eq!(frames.len(), 1 + depth.min(MAX_INLINE_DEPTH), "{depth}");
        assert_eq!(&*frames[0].function, "crafted");
        assert!(frames[1..].iter().all(|frame| &*frame.function == "call"));
        // Every call is made from line 7, and there is no line program to give the innermost one a line.
        let call_sites = frames.iter().filter(|frame| frame.line == 7).count();
        assert_eq!(call_sites, depth.min(MAX_INLINE_DEPTH + 1), "{depth}");
        assert_eq!(symbols.take_warnings(), [""; 0]);
    }
}

#[test]
fn calls_that_share_a_huge_list_of_ranges_cost_only_the_inlined_frames() {
    let (frames, symbols) = name_crafted(250, 100_000);
    assert_eq!(frames.len(), 1);
    assert_eq!(&*frames[0].function, "crafted");
    assert_one_warning(&symbols, "repeats itself");
}

/// These tell a child process which binary to name, and whether to map it.
const BINARY: &str = "NPERF_TEST_BINARY";
const ACCESS: &str = "NPERF_TEST_ACCESS";

/// Links `copies` of a unit that is full of inlined calls, and has a child process name addresses all over it.
/// The child runs `test` again, alone, so that its peak of memory is the naming's own.
fn check_memory(test: &str, linker: &str, copies: usize, min_size: u64) {
    if let Ok(path) = std::env::var(BINARY) {
        let access = if std::env::var(ACCESS).unwrap() == "map" { Access::Map } else { Access::Read };
        name_all_over(&path, access);
        println!("peak {}", peak_memory());
        return;
    }
    let lab = Lab::new();
    lab.sh("gcc -O1 -g -ffunction-sections -c inlined.c");
    lab.sh(&format!("gcc -fuse-ld={linker} -shared -nostdlib $(yes inlined.o | head -{copies}) -o prog"));
    let size = lab.path("prog").metadata().unwrap().len();
    assert!(size >= min_size, "the binary has only {size} bytes");
    for access in ["map", "read"] {
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args([test, "--include-ignored", "--nocapture"]).env(BINARY, lab.path("prog")).env(ACCESS, access);
        let output = child.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let text = String::from_utf8(output.stdout).unwrap();
        let (_, after) = text.split_once("peak ").unwrap();
        let peak: u64 = after.lines().next().unwrap().parse().unwrap();
        println!("{size} bytes, {access}: {peak} bytes at the peak");
        assert!(peak < MAX_MEMORY, "{access}: {peak} bytes");
    }
}

fn name_all_over(path: &str, access: Access) {
    const LOOKUPS: usize = 15_000;
    let source = include_str!("../fixtures/inlined.c");
    let statement = source.lines().position(|line| line.contains("the only statement")).unwrap() as u32 + 1;
    let elf = Arc::new(Elf::open(File::open(path).unwrap(), access).unwrap());
    let code = elf.code_ranges().next().unwrap();
    let symbols = Symbols::new(elf, Search::default(), access);
    let mut random = fastrand::Rng::with_seed(1);
    let mut whole = 0;
    for _ in 0..LOOKUPS {
        if let [work, branch, leaf] = &frames(&symbols, random.u64(code.clone()))[..] {
            assert!(work.function.starts_with("work_"), "{work:?}");
            assert_eq!((&*branch.function, branch.line), ("branch", statement + 1));
            assert_eq!((&*leaf.function, leaf.line), ("leaf", statement));
            whole += 1;
        }
    }
    // The other addresses are at the start or the end of a function, or between two.
    assert!(whole > LOOKUPS * 9 / 10, "only {whole} addresses had their inlined frames");
    assert_eq!(symbols.take_warnings(), [""; 0]);
}

/// The most resident memory that this process has had, in bytes. Its private memory is part of that.
fn peak_memory() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let kibibytes: u64 = value.trim_end_matches("kB").trim().parse().unwrap();
    kibibytes * 1024
}

/// This binary is small, but what addr2line makes of its functions would pass the bound if all of it were kept.
#[test]
fn memory_stays_bounded_when_addresses_fall_in_every_unit() {
    check_memory("memory_stays_bounded_when_addresses_fall_in_every_unit", "bfd", 80, 50_000_000);
}

#[test]
#[ignore = "needs lld and 1 GB of disk"]
fn a_binary_of_a_gigabyte_is_named_in_under_100_megabytes() {
    check_memory("a_binary_of_a_gigabyte_is_named_in_under_100_megabytes", "lld", 1500, 1_000_000_000);
}

//! The files that real runtimes write.

use std::fs::File;
use std::sync::Arc;

use gimli::UnwindSection;
use nperf_symbolize::{JitCode, JitLoad};

use crate::lab::Lab;

/// Runs a command, and moves its perf map and jitdump to `map` and `dump`.
fn run(command: &str) -> Lab {
    let lab = Lab::new();
    lab.sh(&format!("{command} & pid=$!; wait $pid; mv /tmp/perf-$pid.map map || true; mv jit-$pid.dump dump || true"));
    lab
}

/// The code that the perf map's last line with `name` in it describes.
fn mapped(lab: &Lab, name: &str) -> Arc<JitLoad> {
    let text = std::fs::read_to_string(lab.path("map")).unwrap();
    let line = text.lines().rfind(|line| line.contains(name)).unwrap();
    let (start, _) = line.split_once(' ').unwrap();
    let mut code = JitCode::default();
    code.set_perf_map(File::open(lab.path("map")).unwrap());
    load_at(code, u64::from_str_radix(start.trim_start_matches("0x"), 16).unwrap(), name)
}

/// The code of the jitdump's last load whose name starts with `name`.
fn dumped(lab: &Lab, name: &str) -> Arc<JitLoad> {
    let bytes = std::fs::read(lab.path("dump")).unwrap();
    let at = bytes.windows(name.len()).rposition(|window| window == name.as_bytes()).unwrap();
    let mut code = JitCode::default();
    code.add_jitdump(File::open(lab.path("dump")).unwrap());
    // The code's address, its size and an index come just before the name.
    let address = bytes[at - 3 * size_of::<u64>()..].first_chunk().unwrap();
    load_at(code, u64::from_le_bytes(*address), name)
}

fn load_at(mut code: JitCode, address: u64, name: &str) -> Arc<JitLoad> {
    let is_last = true;
    assert!(code.refresh(1, is_last));
    assert_eq!(code.take_warnings(), [""; 0]);
    let load = code.lookup(address, u64::MAX).unwrap();
    assert!(load.name.contains(name), "{}", load.name);
    load.clone()
}

#[test]
#[ignore = "needs node"]
fn nodes_code_has_names_lines_and_unwinding_info() {
    assert!(mapped(&run("node --perf-basic-prof hot.js"), "hot ").name.contains("hot.js"));

    let load = dumped(&run("node --perf-prof --perf-prof-unwinding-info hot.js"), "JS:*hot ");
    let mut frames = Vec::new();
    for address in load.start..load.start + load.len {
        load.frames(address, &mut frames);
    }
    assert_eq!(frames[0].line, 1);
    assert!(frames.iter().any(|frame| frame.line == 3));

    let (table, _) = load.unwind_info().unwrap();
    let bases = gimli::BaseAddresses::default().set_eh_frame(table.address);
    let table = gimli::EhFrame::new(&table.data, gimli::LittleEndian);
    let entry = table.fde_for_address(&bases, load.start, gimli::EhFrame::cie_from_offset).unwrap();
    assert_eq!(entry.initial_address(), load.start);
}

#[test]
#[ignore = "needs the wasmtime package for Python"]
fn wasmtimes_code_is_named() {
    assert!(dumped(&run("python3 hot.py jitdump"), "hot").len > 0);
}

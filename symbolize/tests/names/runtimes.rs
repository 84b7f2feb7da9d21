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
    let start = text.lines().rfind(|line| line.contains(name)).unwrap().split(' ').next().unwrap();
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
    load_at(code, u64::from_le_bytes(*bytes[at - 24..].first_chunk().unwrap()), name)
}

fn load_at(mut code: JitCode, address: u64, name: &str) -> Arc<JitLoad> {
    assert!(code.refresh(1, true));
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
    (load.start..load.start + load.len).for_each(|address| load.frames(address, &mut frames));
    assert!(frames[0].line == 1 && frames.iter().any(|frame| frame.line == 3), "{:?}", frames[0]);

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

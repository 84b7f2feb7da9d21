//! Builds the library that is preloaded to sample a program's heap, which the crate then carries as bytes.
//!
//! Stable cargo cannot depend on a shared library, so this calls the compiler itself. The library is linked against no C
//! library, and so loads with any: an old glibc, a new one, or musl.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=preload");
    println!("cargo::rerun-if-changed=src/instrument/heap/hooks");
    if env::var_os("CARGO_FEATURE_PRELOAD").is_none() || variable("CARGO_CFG_TARGET_OS") != "linux" {
        return;
    }
    let folder = PathBuf::from(variable("OUT_DIR"));
    let libdl = folder.join("libdl.so.2");
    build("preload/libdl.rs", "libdl", &libdl, &["-Wl,-soname,libdl.so.2".into()]);
    let links = ["-Wl,--no-as-needed".into(), libdl.into()];
    build("preload/lib.rs", "nperf_heap", &folder.join("libnperf-heap.so"), &links);
}

fn variable(name: &str) -> OsString {
    env::var_os(name).unwrap_or_else(|| panic!("cargo has not set {name}"))
}

fn build(source: &str, name: &str, output: &Path, link_arguments: &[OsString]) {
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args([source, "--crate-name", name, "--crate-type=cdylib", "--edition=2024", "--cap-lints=allow"]);
    rustc.arg("--target").arg(variable("TARGET")).arg("-o").arg(output);
    rustc.args(["-Copt-level=3", "-Ccodegen-units=1", "-Cpanic=abort", "-Cforce-unwind-tables", "-Cstrip=debuginfo"]);
    rustc.args(["-Ctarget-feature=-crt-static", "-Clink-arg=-nostdlib"]);
    let linker = env::var_os("RUSTC_LINKER");
    let values = linker.iter().map(|path| ("-Clinker=", path));
    for (option, value) in values.chain(link_arguments.iter().map(|argument| ("-Clink-arg=", argument))) {
        let mut argument = OsString::from(option);
        argument.push(value);
        rustc.arg(argument);
    }
    let status = rustc.status().unwrap_or_else(|cause| panic!("cannot run the compiler: {cause}"));
    assert!(status.success(), "cannot build {source}");
}

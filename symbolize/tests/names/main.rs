//! The crate's behaviour on programs that are built from `tests/fixtures`.

mod cpp;
mod damage;
mod debug_files;
#[cfg(feature = "debuginfod")]
mod debuginfod;
mod files;
mod folding;
mod go;
mod jit;
mod kernel;
mod lab;
mod limits;
mod programs;
mod runtimes;

//! The `nperf` command.

fn main() {}

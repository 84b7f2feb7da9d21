//! The `nperf` command.

fn main() -> std::process::ExitCode {
    nperf::cli::main()
}

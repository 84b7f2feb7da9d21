//! nperf's costs, beside perf's and samply's, as ratios from one run. It needs a quiet machine.
//!
//!     cargo bench --bench speed -- [SECTION]…
//!
//! `pipeline`, `high-rate` and `steps` need ripgrep built with debug info as `rg` on PATH. `pipeline` also needs
//! perf, inferno and gimli's `addr2line` there, and takes in samply if that is there and starts.
//! `slowdown` and `stalls` need perf, `wakers` perf and root, `why` root, and `debug-info` gcc and 1 GB of disk.

mod beside_perf;
mod on_target;
mod run;
mod scaling;
mod workloads;

const SECTIONS: [(&str, fn()); 12] = [
    ("pipeline", beside_perf::pipeline),
    ("high-rate", beside_perf::high_rate),
    ("steps", beside_perf::steps),
    ("slowdown", on_target::slowdown),
    ("stalls", on_target::stalls),
    ("off-cpu", on_target::off_cpu),
    ("wakers", on_target::wakers),
    ("left-on", scaling::left_on),
    ("threads", scaling::threads),
    ("length", scaling::length),
    ("why", scaling::why),
    ("debug-info", scaling::debug_info),
];

fn main() -> std::io::Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    if let [flag, workload @ ..] = &arguments[..]
        && flag == "--workload"
    {
        workloads::run(workload);
        return Ok(());
    }
    let folder = tempfile::tempdir()?;
    std::env::set_current_dir(&folder)?;
    for (name, section) in SECTIONS {
        if arguments.is_empty() || arguments.iter().any(|word| word == name) {
            println!("\n{name}");
            section();
        }
    }
    Ok(())
}

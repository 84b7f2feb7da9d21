//! Measures the CPU time and peak memory of naming addresses from cold.
//!
//!     cargo bench -p nperf-symbolize -- [--read] [--print] [LIST]
//!
//! LIST has a line `PATH ADDRESS` for each ELF address, in hexadecimal. Without it, addresses are spread over this
//! program's own code. `--read` reads files instead of mapping them, and `--print` prints the frames.

use std::collections::HashMap;
use std::error::Error;
use std::fs::File;
use std::sync::Arc;

use nperf_symbolize::{Access, Elf, ElfAddress, Frame, KernelSymbols, Search, Symbols};
use rustix::time::{ClockId, clock_gettime};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// How many addresses are named when no list is given.
const OWN_ADDRESSES: usize = 6000;

struct Lookup {
    path: String,
    address: u64,
}

fn main() -> Result<()> {
    let mut access = Access::Map;
    let mut print = false;
    let mut list = None;
    for argument in std::env::args().skip(1) {
        match argument.as_str() {
            "--read" => access = Access::Read,
            "--print" => print = true,
            // cargo passes this to every benchmark.
            "--bench" => {}
            _ => list = Some(argument),
        }
    }
    let lookups = match list {
        Some(list) => parse_list(&std::fs::read_to_string(list)?).ok_or("each line must be: PATH ADDRESS")?,
        None => own_addresses()?,
    };

    let mut files = HashMap::new();
    let mut frames = Vec::new();
    for pass in ["cold", "warm"] {
        let started = cpu_ms();
        let mut named = 0;
        let mut frame_count = 0;
        for Lookup { path, address } in &lookups {
            if !files.contains_key(path) {
                let elf = Arc::new(Elf::open(File::open(path)?, access)?);
                files.insert(path, Symbols::new(elf, Search { path: path.into(), ..Search::default() }, access));
            }
            frames.clear();
            if files[path].lookup(ElfAddress(*address), None, &mut frames).is_some() {
                named += 1;
            }
            frame_count += frames.len();
            if print && pass == "cold" {
                print_frames(*address, &frames);
            }
        }
        let time = cpu_ms() - started;
        eprintln!("{pass}: {named} of {} addresses named, {frame_count} frames, {time:.1} ms of CPU", lookups.len());
    }
    for line in std::fs::read_to_string("/proc/self/status")?.lines() {
        if line.starts_with("VmHWM") || line.starts_with("Rss") {
            eprintln!("{line}");
        }
    }
    for warning in files.values().flat_map(Symbols::take_warnings) {
        eprintln!("warning: {warning}");
    }

    let started = cpu_ms();
    match KernelSymbols::load() {
        Ok(_) => eprintln!("kernel symbols: {:.1} ms of CPU", cpu_ms() - started),
        Err(error) => eprintln!("kernel symbols: {error}"),
    }
    Ok(())
}

fn print_frames(address: u64, frames: &[Frame]) {
    for frame in frames {
        println!("{address:x}\t{}\t{}:{}", frame.function, frame.file.as_deref().unwrap_or("??"), frame.line);
    }
}

fn parse_list(text: &str) -> Option<Vec<Lookup>> {
    let mut lookups = Vec::new();
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (path, address) = line.rsplit_once(' ')?;
        let address = u64::from_str_radix(address.trim_start_matches("0x"), 16).ok()?;
        lookups.push(Lookup { path: path.to_owned(), address });
    }
    Some(lookups)
}

fn own_addresses() -> Result<Vec<Lookup>> {
    let path = std::env::current_exe()?.to_string_lossy().into_owned();
    let code = Elf::open(File::open(&path)?, Access::Map)?.code_ranges().last().ok_or("no code")?;
    let mut random = fastrand::Rng::with_seed(1);
    Ok((0..OWN_ADDRESSES).map(|_| Lookup { path: path.clone(), address: random.u64(code.clone()) }).collect())
}

fn cpu_ms() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 * 1e3 + time.tv_nsec as f64 / 1e6
}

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

use nperf_symbolize::{Access, Elf, ElfAddress, KernelSymbols, Search, Symbols};

fn main() -> Result<(), Box<dyn Error>> {
    let (flags, lists): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|argument| argument.starts_with("--"));
    let has = |flag: &str| flags.iter().any(|given| given == flag);
    let (access, print) = (if has("--read") { Access::Read } else { Access::Map }, has("--print"));
    let addresses = match lists.first() {
        Some(list) => listed(&std::fs::read_to_string(list)?).ok_or("each line must be: PATH ADDRESS")?,
        None => own_addresses()?,
    };

    let mut files = HashMap::new();
    let mut frames = Vec::new();
    for pass in ["cold", "warm"] {
        let started = cpu_ms();
        let (mut named, mut frame_count) = (0, 0);
        for (path, address) in &addresses {
            if !files.contains_key(path) {
                let elf = Arc::new(Elf::open(File::open(path)?, access)?);
                files.insert(path, Symbols::new(elf, Search { path: path.into(), ..Search::default() }, access));
            }
            frames.clear();
            named += usize::from(files[path].lookup(ElfAddress(*address), None, &mut frames).is_some());
            frame_count += frames.len();
            for frame in frames.iter().filter(|_| print && pass == "cold") {
                println!("{address:x}\t{}\t{}:{}", frame.function, frame.file.as_deref().unwrap_or("??"), frame.line);
            }
        }
        let (time, total) = (cpu_ms() - started, addresses.len());
        eprintln!("{pass}: {named} of {total} addresses named, {frame_count} frames, {time:.1} ms of CPU");
    }
    let status = std::fs::read_to_string("/proc/self/status")?;
    status.lines().filter(|line| line.starts_with("VmHWM") || line.starts_with("Rss")).for_each(|l| eprintln!("{l}"));
    files.values().flat_map(Symbols::take_warnings).for_each(|warning| eprintln!("warning: {warning}"));

    let started = cpu_ms();
    match KernelSymbols::load() {
        Ok(_) => eprintln!("kernel symbols: {:.1} ms of CPU", cpu_ms() - started),
        Err(error) => eprintln!("kernel symbols: {error}"),
    }
    Ok(())
}

fn listed(text: &str) -> Option<Vec<(String, u64)>> {
    let parse = |line: &str| {
        let (path, address) = line.rsplit_once(' ')?;
        Some((path.to_owned(), u64::from_str_radix(address.trim_start_matches("0x"), 16).ok()?))
    };
    text.lines().map(str::trim).filter(|line| !line.is_empty()).map(parse).collect()
}

fn own_addresses() -> Result<Vec<(String, u64)>, Box<dyn Error>> {
    let path = std::env::current_exe()?.to_string_lossy().into_owned();
    let code = Elf::open(File::open(&path)?, Access::Map)?.code().pop().ok_or("no code")?;
    let mut random = fastrand::Rng::with_seed(1);
    Ok((0..6000).map(|_| (path.clone(), code.address + random.u64(..code.data.len() as u64))).collect())
}

fn cpu_ms() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for the call.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 * 1e3 + time.tv_nsec as f64 / 1e6
}

//! Decides whether to ask for the kernel's chain of frame pointers, which Go needs where it switches stacks.
//!
//! That cannot be changed once the events are open, and any target may later start a Go program.

use std::path::{Path, PathBuf};

use nperf_sampler::{Config, Sampled, Scope};
use nperf_symbolize::{Access, Elf, is_go, open_regular};

use super::targets::Resolved;

/// The longest chain takes the kernel about 8 µs. Up to this many samples a second, that is under 1% of the time.
const CHEAP_FREQUENCY: u64 = 1000;

/// `command` has the words of a launched command.
pub(super) fn wants_user_chains(config: &Config, targets: &Resolved, command: &[String]) -> bool {
    let frequency: u64 = [&config.main].into_iter().chain(&config.further).map(Sampled::expected_frequency).sum();
    if frequency <= CHEAP_FREQUENCY {
        return true;
    }
    if let Scope::Launched { .. } = targets.scope {
        // A wrapper such as `env` or `taskset` has the real program among its arguments.
        return command.iter().any(|word| places_of(word).iter().any(|path| is_go_program(path)));
    }
    targets.processes().keys().any(|pid| is_go_program(Path::new(&format!("/proc/{pid}/exe"))))
}

/// Where a shell might find a program of this name.
fn places_of(word: &str) -> Vec<PathBuf> {
    if word.contains('/') {
        return vec![word.into()];
    }
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).map(|folder| folder.join(word)).collect()
}

fn is_go_program(path: &Path) -> bool {
    let Ok(file) = open_regular(path, None) else { return false };
    Elf::open(file, Access::Read).is_ok_and(|elf| is_go(&elf))
}

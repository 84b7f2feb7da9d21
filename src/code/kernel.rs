//! Names addresses in the running kernel, whose modules and BPF programs come and go.
//!
//! The kernel's list gives no sizes, so in an old list new code seems to belong to the symbol before it. An address is
//! therefore named from an old list only where nothing new can be. Any other waits for the list to be read again.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use nperf_sampler::sys;
use nperf_symbolize::{KernelSymbol, KernelSymbols};

use super::kernel_modules::LoadedModules;
use super::naming::{Answers, KERNEL_MODULE};
use crate::base::{KernelAddress, Notice};
use crate::profile::tables::LocationId;

/// After a reading of the list, the next waits this long, and this many times as long as that one took.
const MIN_READ_PAUSE: Duration = Duration::from_secs(1);
const READ_BUDGET: u32 = 20;

/// Where the names of kernel addresses come from.
#[derive(Clone)]
pub(crate) enum KernelNames {
    /// The running kernel. Its symbols are kept between runs in `cache`, a folder that lasts until the next boot.
    Running { cache: Option<PathBuf> },
    /// The files `kallsyms` and `modules` in the folder `proc`.
    #[cfg(test)]
    MadeUp { proc: PathBuf, cache: Option<PathBuf> },
    /// The caller, afterwards.
    #[cfg(any(test, feature = "perf-data"))]
    Later,
}

/// A location in the kernel that needs a name.
#[derive(Clone, Copy)]
pub(super) struct KernelQuestion {
    pub location: LocationId,
    pub address: KernelAddress,
}

/// The kernel's symbols at one time.
struct Listing {
    symbols: KernelSymbols,
    modules: LoadedModules,
}

impl Listing {
    fn lookup(&self, address: KernelAddress) -> Option<KernelSymbol<'_>> {
        let symbol = self.symbols.lookup(address.0)?;
        let range = symbol.module.and_then(|module| self.modules.range_of(module));
        range.is_none_or(|range| range.contains(&address)).then_some(symbol)
    }

    /// The symbol, if no code can have been loaded at that address since. BPF programs are in no list of modules.
    fn lookup_unchanged(&self, address: KernelAddress, loaded: &LoadedModules) -> Option<KernelSymbol<'_>> {
        let symbol = self.lookup(address).filter(|symbol| symbol.has_known_end)?;
        let Some(module) = symbol.module else { return Some(symbol) };
        (self.modules.range_of(module)? == loaded.range_of(module)?).then_some(symbol)
    }

    fn has(&self, symbol: KernelSymbol<'_>) -> bool {
        self.symbols.lookup(symbol.start).is_some_and(|own| own.start == symbol.start && own.name == symbol.name)
    }
}

/// The running kernel's symbols, read when they are needed.
pub(super) struct RunningKernel {
    proc: PathBuf,
    cache: Option<PathBuf>,
    /// What an earlier run left in `cache`, which mostly spares reading the kernel's list. It has no modules.
    cached: Option<KernelSymbols>,
    has_read_cache: bool,
    listing: Option<Listing>,
    next_read: Instant,
    /// The questions that wait for the next reading, with the numbers of their batches.
    postponed: Vec<(u64, Vec<KernelQuestion>)>,
}

impl RunningKernel {
    pub fn new(names: KernelNames) -> Option<Self> {
        match names {
            KernelNames::Running { cache } => Some(Self::reading("/proc".into(), cache)),
            #[cfg(test)]
            KernelNames::MadeUp { proc, cache } => Some(Self::reading(proc, cache)),
            #[cfg(any(test, feature = "perf-data"))]
            KernelNames::Later => None,
        }
    }

    fn reading(proc: PathBuf, cache: Option<PathBuf>) -> Self {
        let next_read = Instant::now();
        Self { proc, cache, cached: None, has_read_cache: false, listing: None, next_read, postponed: Vec::new() }
    }

    /// Answers the questions that need no new list, and postpones the others.
    pub fn name(&mut self, batch: u64, questions: &[KernelQuestion], answers: &mut Answers) {
        if questions.is_empty() {
            return;
        }
        if !self.has_read_cache {
            self.has_read_cache = true;
            self.cached = self.cache.as_deref().and_then(KernelSymbols::kept_in);
        }
        let mut loaded = None;
        let mut unknown = Vec::new();
        for &question in questions {
            let mut symbol = self.cached.as_ref().and_then(|symbols| symbols.lookup(question.address.0));
            if symbol.is_none()
                && let Some(listing) = &self.listing
            {
                let loaded = loaded.get_or_insert_with(|| LoadedModules::read(&self.proc.join("modules")));
                symbol = listing.lookup_unchanged(question.address, loaded);
            }
            match symbol {
                Some(symbol) => answers.name_in_kernel(question.location, question.address, symbol),
                None => unknown.push(question),
            }
        }
        if !unknown.is_empty() {
            self.postponed.push((batch, unknown));
        }
    }

    /// How long until [`Self::name_postponed`] is due, if any question waits for it.
    pub fn time_to_next_read(&self) -> Option<Duration> {
        (!self.postponed.is_empty()).then(|| self.next_read.saturating_duration_since(Instant::now()))
    }

    /// Reads the list, and gives the answers for each batch that waited for it.
    pub fn name_postponed(&mut self) -> Vec<(u64, Answers)> {
        let postponed = std::mem::take(&mut self.postponed);
        let Some(&(last_batch, _)) = postponed.last() else { return Vec::new() };
        let new = match self.read_listing() {
            Ok(listing) => listing,
            Err(cause) => {
                let mut answers = Answers::default();
                answers.notify(KERNEL_MODULE, Notice::KernelUnnamed { why: cause.to_string() });
                return vec![(last_batch, answers)];
            }
        };
        let mut replies = Vec::new();
        for (batch, questions) in postponed {
            let mut answers = Answers::default();
            for KernelQuestion { location, address } in questions {
                if let Some(symbol) = symbol_between(self.listing.as_ref(), &new, address) {
                    answers.name_in_kernel(location, address, symbol);
                }
            }
            replies.push((batch, answers));
        }
        self.listing = Some(new);
        replies
    }

    fn read_listing(&mut self) -> Result<Listing, nperf_symbolize::Error> {
        let spent_before = sys::thread_cpu_time();
        let modules = LoadedModules::read(&self.proc.join("modules"));
        let symbols = KernelSymbols::load_from(&self.proc.join("kallsyms"));
        self.next_read = Instant::now() + MIN_READ_PAUSE.max(READ_BUDGET * (sys::thread_cpu_time() - spent_before));
        let symbols = symbols?;
        if let Some(folder) = &self.cache
            && self.cached.is_none()
            && self.listing.is_none()
        {
            symbols.keep_in(folder);
        }
        Ok(Listing { symbols, modules })
    }
}

/// The symbol for an address that was sampled between two readings of the list.
fn symbol_between<'a>(old: Option<&'a Listing>, new: &'a Listing, address: KernelAddress) -> Option<KernelSymbol<'a>> {
    let now = new.lookup(address);
    let Some(old) = old else { return now };
    match now {
        Some(symbol) if !old.has(symbol) => now,
        // Nothing new is there. If the old list differs, the code was unloaded after the sample.
        _ => old.lookup(address).filter(|&symbol| !new.has(symbol)).or(now),
    }
}

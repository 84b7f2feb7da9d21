//! Works out what lives on the heap at a moment, from what was carried, allocated and freed.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use crate::base::Time;
use crate::profile::log::Entry;
use crate::profile::tables::TraceId;
use crate::profile::{Ledger, Meta, Profile, SeriesId};

const INSTANT: Duration = Duration::from_nanos(1);
/// The end of one stretch and the start of the next are this close on the wall clock, even if it was read twice.
const SAME_MOMENT: Duration = Duration::from_millis(100);

impl Profile {
    /// An entry at `time` for each trace with blocks that lived just before it.
    ///
    /// It counts back from the totals, which still hold the entries that a history has dropped from the log.
    pub(crate) fn live_at(&self, ledger: Ledger, time: Time) -> io::Result<Vec<Entry>> {
        let mut levels = BTreeMap::<TraceId, i128>::new();
        // What is carried at the very start was there before.
        let carried_after = time.max(self.meta.start + INSTANT);
        for (series, sign, later) in
            [(ledger.allocated, 1, time), (ledger.freed, -1, time), (ledger.carried, 1, carried_after)]
        {
            for (trace, total) in self.totals_of(series) {
                *levels.entry(trace).or_default() += sign * i128::from(total.weight);
            }
            self.log(series).replay_since(later, |entry| {
                if entry.time >= later {
                    *levels.entry(entry.trace).or_default() -= sign * i128::from(entry.weight);
                }
                Ok(())
            })?;
        }
        let entry = |(trace, level)| Some(Entry { time, trace, cpu: None, weight: u64::try_from(level).ok()? });
        Ok(levels.into_iter().filter_map(entry).filter(|entry| entry.weight > 0).collect())
    }

    /// The entries that a copy from `start` on needs beside its own, and their series.
    pub(crate) fn carried_to(&self, start: Time) -> io::Result<Vec<(SeriesId, Vec<Entry>)>> {
        let ledgers = self.ledgers().filter(|_| start > self.meta.start).into_iter().flatten();
        ledgers.map(|ledger| Ok((ledger.carried, self.live_at(ledger, start)?))).collect()
    }

    /// The profile with those entries in its logs. It is fit only to be copied from `start` on.
    pub(super) fn carrying_to(&self, start: Time) -> io::Result<Cow<'_, Self>> {
        let mut profile = Cow::Borrowed(self);
        for (series, entries) in self.carried_to(start)? {
            profile.to_mut().log_of(series).extend(&entries);
        }
        Ok(profile)
    }

    /// Fills in what lives at the end.
    pub(super) fn settle_live_heap(&mut self) -> io::Result<()> {
        let last_moment = self.meta.end() - INSTANT;
        for ledger in self.ledgers().into_iter().flatten() {
            let live = self.live_at(ledger, Time::MAX)?.into_iter().map(|entry| Entry { time: last_moment, ..entry });
            self.replace_entries(ledger.live, &live.collect::<Vec<_>>());
        }
        Ok(())
    }

    /// If one of the `later` inputs of a merge goes on from this one, it has carried what lived at its start. So that is
    /// logged as freed here, and the profile is then fit only to be merged.
    pub(super) fn hand_heap_on<'a>(&mut self, later: impl Iterator<Item = &'a Self>) -> io::Result<()> {
        let Some(ledgers) = self.ledgers().filter(|_| self.meta.is_stretch) else { return Ok(()) };
        let mut successors = later.filter(|later| later.ledgers().is_some());
        let Some(time) = successors.find_map(|later| start_of_successor(&self.meta, &later.meta)) else {
            return Ok(());
        };
        for ledger in ledgers {
            let entries = self.live_at(ledger, time)?;
            self.log_of(ledger.freed).extend(&entries);
        }
        Ok(())
    }
}

/// On the clock of `earlier`. A successor is a later part of the same recording, or begins on the same host after its end.
fn start_of_successor(earlier: &Meta, later: &Meta) -> Option<Time> {
    let delay = later.started_at?.duration_since(earlier.started_at?).ok().filter(|delay| !delay.is_zero())?;
    let start = earlier.start + delay;
    let goes_on = start == later.start || start + SAME_MOMENT >= earlier.end();
    (earlier.host == later.host && goes_on).then_some(start)
}

/// Whether a function is only the way to the allocator. Without these, a stack ends in the code that wanted the memory.
pub(super) fn is_allocator_frame(name: &str) -> bool {
    const NAMES: [&str; 12] = [
        "malloc",
        "calloc",
        "realloc",
        "reallocarray",
        "posix_memalign",
        "aligned_alloc",
        "memalign",
        "valloc",
        "pvalloc",
        "__libc_reallocarray",
        "operator new",
        "operator new[]",
    ];
    const PREFIXES: [&str; 15] = [
        "nperf_heap::",
        "nperf::instrument::heap::",
        "__rust_alloc",
        "__rust_realloc",
        "__rustc::__r",
        "__rdl_",
        "std::sys::alloc::",
        "std::alloc::",
        "alloc::alloc::",
        "alloc::raw_vec::",
        "std::allocator<",
        "std::allocator_traits<",
        "std::__new_allocator<",
        "__gnu_cxx::new_allocator<",
        "std::__1::__libcpp_operator_new",
    ];
    let path = name.trim_start_matches('<');
    NAMES.contains(&name) || PREFIXES.iter().any(|prefix| path.starts_with(prefix))
}

//! Cuts the profiles that clients have asked for, on the worker's thread.

use std::ops::Range;

use super::http::Wanted;
use crate::base::Time;
use crate::cli::ui::{Console, summary, warnings};
use crate::format::pprof::heap::HeapTotals;
use crate::profiler::Link;
use crate::{Error, Format, Result};

/// What has been allocated since sampling began. It has to be brought up to date before the history drops any of that.
pub(super) struct HeapSoFar {
    totals: HeapTotals,
    until: Time,
}

impl HeapSoFar {
    pub fn new() -> Self {
        Self { totals: HeapTotals::new(), until: Time::ZERO }
    }

    pub fn catch_up(&mut self, link: &Link) -> Result<()> {
        let snapshot = link.snapshot()?;
        if snapshot.end > self.until {
            self.totals.add(&snapshot.since(self.until)?);
            self.until = snapshot.end;
        }
        Ok(())
    }
}

pub(super) fn pprof(
    link: &Link,
    wanted: Wanted,
    times: Range<Time>,
    heap: &mut HeapSoFar,
    console: Console,
) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let failed = |cause| Error::io("write the profile", &cause);
    match wanted {
        Wanted::Heap(emphasis) if times.is_empty() => {
            heap.catch_up(link)?;
            heap.totals.write(emphasis, &mut bytes).map_err(failed)?;
        }
        Wanted::Heap(emphasis) => {
            let change = HeapTotals::of_change(&link.snapshot()?.between(times)?);
            change.and_then(|change| change.write(emphasis, &mut bytes)).map_err(failed)?;
        }
        Wanted::Events => {
            let profile = link.snapshot()?.between(times)?.without_heap();
            let summary = profile.summary();
            warnings::warn_of_loss(&profile, &summary, console);
            if console.verbose > 0 {
                console.detail(format_args!("served {}", summary::overview(&profile, &summary, None).trim_end()));
            }
            profile.write(Format::Pprof, &mut bytes)?;
        }
    }
    Ok(bytes)
}

//! Downloads debug files for the commands, and tells the user how that goes.

use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nperf_symbolize::{Debuginfod, Fetch};

use super::Console;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);

/// `None` unless `DEBUGINFOD_URLS` names a server. Only the thread that names frames calls it, so no sample waits.
pub(super) fn fetcher(console: Console) -> Option<Fetch> {
    let client = Debuginfod::from_env()?;
    Some(Arc::new(move |build_id| {
        let id: String = build_id.iter().map(|byte| format!("{byte:02x}")).collect();
        let last_said = Cell::new(None::<Instant>);
        let progress = |done: u64, total: Option<u64>| {
            if last_said.get().is_none_or(|time| time.elapsed() >= PROGRESS_INTERVAL) {
                last_said.set(Some(Instant::now()));
                let of = total.map(|total| format!(" of {:.1}", total as f64 / 1e6)).unwrap_or_default();
                console.say(format_args!("downloading debug info for build {id}: {:.1}{of} MB", done as f64 / 1e6));
            }
        };
        client.fetch(build_id, &progress).unwrap_or_else(|cause| {
            console.warn(format_args!("no debug info for build {id}: {cause}"));
            None
        })
    }))
}

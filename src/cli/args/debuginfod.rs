//! Downloads debug files for the commands, and tells the user how that goes.

use std::cell::Cell;
use std::path::PathBuf;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use nperf_sampler::spawn_thread;
use nperf_symbolize::{Debuginfod, Fetch};

use crate::cli::os::termination;
use crate::cli::ui::Console;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);
const SIGTERM_CHECK_INTERVAL: Duration = Duration::from_millis(200);
const BYTES_A_MEGABYTE: f64 = 1e6;

/// `None` unless `DEBUGINFOD_URLS` names a server. Only the thread that names frames calls it, so no sample waits.
pub(super) fn fetcher(console: Console) -> Option<Fetch> {
    let client = Arc::new(Debuginfod::from_env()?);
    let has_warned = Once::new();
    let has_checked_headers = Once::new();
    Some(Arc::new(move |build_id| {
        has_checked_headers.call_once(|| {
            if let Some(warning) = client.headers_warning() {
                console.warn(warning);
            }
        });
        let found = fetch_until_terminated(client.clone(), build_id.to_vec(), console);
        if found.is_none() && !client.unused_servers().is_empty() {
            has_warned.call_once(|| {
                console.warn(format_args!(
                    "{} is not asked for debug info, as its policy needs IMA signatures checked and nperf cannot\n  \
                     `debuginfod-find debuginfo FILE` checks them, and leaves the file where nperf finds it",
                    client.unused_servers().join(", ")
                ));
            });
        }
        found
    }))
}

/// A download can take minutes, which is longer than SIGTERM allows.
fn fetch_until_terminated(client: Arc<Debuginfod>, build_id: Vec<u8>, console: Console) -> Option<PathBuf> {
    let (send, answer) = channel();
    let download = move || {
        let _ = send.send(fetch(&client, &build_id, console));
    };
    spawn_thread("fetch", download).ok()?;
    loop {
        match answer.recv_timeout(SIGTERM_CHECK_INTERVAL) {
            Err(RecvTimeoutError::Timeout) if termination::has_come() => {
                console.warn("SIGTERM has cut a download of debug info short, so some frames may have no names");
                return None;
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return None,
            Ok(found) => return found,
        }
    }
}

fn fetch(client: &Debuginfod, build_id: &[u8], console: Console) -> Option<PathBuf> {
    let id: String = build_id.iter().map(|byte| format!("{byte:02x}")).collect();
    let last_said = Cell::new(None::<Instant>);
    let progress = |done: u64, total: Option<u64>| {
        if last_said.get().is_none_or(|time| time.elapsed() >= PROGRESS_INTERVAL) {
            last_said.set(Some(Instant::now()));
            let of = total.map(|total| format!(" of {:.1}", total as f64 / BYTES_A_MEGABYTE)).unwrap_or_default();
            console.say(format_args!(
                "downloading debug info for build {id}: {:.1}{of} MB",
                done as f64 / BYTES_A_MEGABYTE
            ));
        }
    };
    client.fetch(build_id, &progress).unwrap_or_else(|cause| {
        console.warn(format_args!("no debug info for build {id}: {cause}"));
        None
    })
}

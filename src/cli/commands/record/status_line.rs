//! One line on a terminal that shows how the recording goes.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::Ordering;
use std::time::Duration;

use nperf_sampler::sys;

use crate::base::text::count;
use crate::cli::ui::Console;
use crate::profiler::Shared;

const REFRESH_INTERVAL: Duration = Duration::from_millis(250);
const ERASE_TO_END_OF_LINE: &str = "\x1b[K";

pub(super) struct StatusLine {
    is_shown: bool,
}

impl StatusLine {
    pub fn new(console: Console) -> Self {
        Self { is_shown: !console.quiet && io::stderr().is_terminal() }
    }

    /// How often to show it again, if it is shown at all.
    pub fn refresh_interval(&self) -> Option<Duration> {
        self.is_shown.then_some(REFRESH_INTERVAL)
    }

    pub fn show(&self, shared: &Shared) {
        let line = match shared.start() {
            None => "waiting to sample".into(),
            Some(start) => format!(
                "recording: {:.1} s, {} samples, {} lost; Ctrl-C stops",
                sys::now().since(start).as_secs_f64(),
                count(shared.samples.load(Ordering::Relaxed)),
                count(shared.lost_samples.load(Ordering::Relaxed)),
            ),
        };
        // The cursor goes back to the margin, so that what a launched command prints starts there.
        self.print(&format!("{line}{ERASE_TO_END_OF_LINE}\r"));
    }

    pub fn clear(&self) {
        self.print(ERASE_TO_END_OF_LINE);
    }

    fn print(&self, text: &str) {
        if self.is_shown {
            let _ = io::stderr().write_all(text.as_bytes());
        }
    }
}

//! The agent's warnings. Only the main thread prints, and a fault that lasts does not fill the log.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::{Duration, Instant};

use crate::archive::Messenger;
use crate::cli::os::Signals;
use crate::cli::ui::Console;

/// While stderr takes nothing, further warnings are dropped.
const MOST_WAITING: usize = 1024;
/// How long the same warning is not printed again.
const QUIET_TIME: Duration = Duration::from_secs(3600);

pub(super) struct Messages {
    console: Console,
    waiting: Receiver<String>,
    printed: HashMap<String, Instant>,
}

impl Messages {
    /// With the way for other threads to add to them.
    pub fn new(signals: &Signals, console: Console) -> (Self, Messenger) {
        let (sender, waiting) = sync_channel(MOST_WAITING);
        let wakeup = signals.wakeup();
        let messenger = move |warning| {
            let _ = sender.try_send(warning);
            wakeup.wake();
        };
        (Self { console, waiting, printed: HashMap::new() }, Arc::new(messenger))
    }

    pub fn warn(&mut self, warning: impl ToString) {
        let warning = warning.to_string();
        if self.printed.get(&warning).is_some_and(|time| time.elapsed() < QUIET_TIME) {
            return;
        }
        self.console.warn(&warning);
        if self.printed.len() == MOST_WAITING {
            self.printed.clear();
        }
        self.printed.insert(warning, Instant::now());
    }

    pub fn print_waiting(&mut self) {
        while let Ok(warning) = self.waiting.try_recv() {
            self.warn(warning);
        }
    }
}

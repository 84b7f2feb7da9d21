//! Takes the terminal over, and gives it back on every way out.

use std::ffi::c_int;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use ratatui::backend::{Backend, CrosstermBackend};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use rustix::event::{PollFd, PollFlags};
use signal_hook::consts::signal::*;

use super::keys::{self, Key};
use crate::cli::os::{Signals, dispositions, terminal_modes, termination};
use crate::cli::ui::stdout::TerminalSize;

/// The signals that kill the process, and that nothing else in it handles.
const FATAL_SIGNALS: [c_int; 8] = [SIGQUIT, SIGABRT, SIGUSR2, SIGALRM, SIGVTALRM, SIGPROF, SIGXCPU, SIGSYS];
const CLEAR_SCREEN: &[u8] = b"\x1b[2J";
/// Each cell takes memory, and a terminal can claim any size.
const LARGEST: TerminalSize = TerminalSize { columns: 1000, rows: 500 };

/// The terminal's input, if stdout is a terminal that can be drawn on.
pub(super) fn keyboard() -> Option<File> {
    if !io::stdout().is_terminal() || std::env::var_os("TERM").is_some_and(|name| name == "dumb") {
        return None;
    }
    if io::stdin().is_terminal() {
        io::stdin().as_fd().try_clone_to_owned().ok().map(File::from)
    } else {
        File::open("/dev/tty").ok()
    }
}

pub(super) struct Terminal {
    keyboard: File,
    /// What is on the screen, if that is known.
    shown: Option<Buffer>,
    suspended: Arc<AtomicBool>,
    resumed: Arc<AtomicBool>,
    resized: Arc<AtomicBool>,
}

impl Terminal {
    /// Call this once.
    pub fn take(keyboard: File, signals: &Signals) -> io::Result<Self> {
        terminal_modes::save(keyboard.as_fd())?;
        let report_panic = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            terminal_modes::restore();
            report_panic(panic);
        }));
        for signal in FATAL_SIGNALS {
            if !dispositions::is_ignored(signal) {
                dispositions::restore_terminal_before_dying_of(signal)?;
            }
        }
        let mut terminal = Self {
            keyboard,
            shown: None,
            suspended: signals.watch(SIGTSTP)?,
            resumed: signals.watch(SIGCONT)?,
            resized: signals.watch(SIGWINCH)?,
        };
        terminal.enter()?;
        Ok(terminal)
    }

    fn enter(&mut self) -> io::Result<()> {
        self.forget_screen();
        terminal_modes::enter_full_screen()
    }

    /// Has the next [`Terminal::draw`] draw everything.
    pub fn forget_screen(&mut self) {
        self.shown = None;
    }

    /// Sleeps as [`Signals::wait`] does, or until a key is pressed. `None` means that the terminal is gone, or that
    /// SIGTERM has come.
    pub fn wait(&mut self, signals: &Signals, timeout: Duration) -> io::Result<Option<Vec<Key>>> {
        let events = signals.wait_with(PollFd::new(&self.keyboard, PollFlags::IN), timeout);
        let has_hung_up = !PollFlags::IN.contains(events);
        if has_hung_up {
            return Ok(None);
        }
        // Only the panic hook can have restored it.
        if !terminal_modes::is_full_screen() {
            return Err(io::Error::other("one of nperf's threads has died"));
        }
        if self.suspended.swap(false, SeqCst) {
            terminal_modes::restore();
            dispositions::stop_until_resumed();
            self.resumed.store(true, SeqCst);
        }
        if termination::has_come() {
            return Ok(None);
        }
        if self.resumed.swap(false, SeqCst) {
            self.enter()?;
        }
        if self.resized.swap(false, SeqCst) {
            self.forget_screen();
        }
        let mut bytes = [0; 1024];
        let length = if events.is_empty() { 0 } else { self.keyboard.read(&mut bytes).unwrap_or(0) };
        Ok(Some(keys::parse(&bytes[..length])))
    }

    /// Sends only the cells that `paint` has changed.
    pub fn draw(&mut self, paint: impl FnOnce(&mut Buffer)) -> io::Result<()> {
        let size = TerminalSize::of(&io::stdout()).unwrap_or(TerminalSize::USUAL);
        let area = Rect::new(0, 0, size.columns.min(LARGEST.columns) as u16, size.rows.min(LARGEST.rows) as u16);
        let mut next = Buffer::empty(area);
        paint(&mut next);

        let mut bytes = Vec::new();
        let shown = match self.shown.take() {
            Some(shown) if shown.area == area => shown,
            _ => {
                bytes.extend(CLEAR_SCREEN);
                Buffer::empty(area)
            }
        };
        let changes = shown.diff(&next);
        if !changes.is_empty() {
            CrosstermBackend::new(&mut bytes).draw(changes.into_iter())?;
        }
        self.shown = Some(next);

        let mut out = io::stdout().lock();
        out.write_all(&bytes)?;
        out.flush()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        terminal_modes::restore();
    }
}

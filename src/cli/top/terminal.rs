//! Takes the terminal over, and gives it back on every way out.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ratatui::backend::{Backend, CrosstermBackend};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use signal_hook::consts::signal::*;
use signal_hook::low_level;

use super::keys::{self, Key};
use crate::cli::signals::{Signals, interest, is_ignored};
use crate::cli::table::terminal_size;
use crate::cli::termination;

/// The other screen, no cursor, and no wrapping, which a character of disputed width could set off.
const ENTER: &[u8] = b"\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &[u8] = b"\x1b[0m\x1b[?7h\x1b[?25h\x1b[?1049l";

/// These are static so that a signal handler and the panic hook can reach them.
static ORIGINAL: OnceLock<(RawFd, libc::termios)> = OnceLock::new();
static IS_TAKEN: AtomicBool = AtomicBool::new(false);

/// Safe in a signal handler.
fn give_back() {
    if let Some((keyboard, modes)) = ORIGINAL.get().filter(|_| IS_TAKEN.swap(false, SeqCst)) {
        // SAFETY: both pointers are to statics, and the descriptor is open for as long as the terminal is taken.
        unsafe {
            libc::tcsetattr(*keyboard, libc::TCSANOW, modes);
            libc::write(libc::STDOUT_FILENO, LEAVE.as_ptr().cast(), LEAVE.len());
        }
    }
}

/// The terminal's input, if stdout is a terminal that can be drawn on.
pub(super) fn keyboard() -> Option<File> {
    if !io::stdout().is_terminal() || std::env::var_os("TERM").is_some_and(|name| name == "dumb") {
        return None;
    }
    match io::stdin().is_terminal() {
        true => io::stdin().as_fd().try_clone_to_owned().ok().map(File::from),
        false => File::open("/dev/tty").ok(),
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
        // SAFETY: all zeros is a valid `termios`, which the call fills in.
        let (failed, modes) = unsafe {
            let mut modes = std::mem::zeroed();
            (libc::tcgetattr(keyboard.as_raw_fd(), &mut modes) != 0, modes)
        };
        if failed {
            return Err(io::Error::last_os_error());
        }
        ORIGINAL.get_or_init(|| (keyboard.as_raw_fd(), modes));
        let report_panic = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            give_back();
            report_panic(panic);
        }));
        for signal in [SIGQUIT, SIGABRT, SIGUSR2, SIGALRM, SIGVTALRM, SIGPROF, SIGXCPU, SIGSYS] {
            let die = move || {
                give_back();
                let _ = low_level::emulate_default_handler(signal);
            };
            if !is_ignored(signal) {
                // SAFETY: both functions make only calls that are safe in a signal handler.
                unsafe { low_level::register(signal, die) }?;
            }
        }
        let (suspended, resumed, resized) =
            (signals.watch(SIGTSTP)?, signals.watch(SIGCONT)?, signals.watch(SIGWINCH)?);
        let mut terminal = Self { keyboard, shown: None, suspended, resumed, resized };
        terminal.enter().map(|()| terminal)
    }

    /// Ctrl-C and Ctrl-Z stay signals, so that they reach a launched command too.
    fn enter(&mut self) -> io::Result<()> {
        let Some(&(keyboard, mut modes)) = ORIGINAL.get() else { return Ok(()) };
        modes.c_lflag &= !(libc::ICANON | libc::ECHO | libc::IEXTEN);
        modes.c_iflag &= !libc::IXON;
        (modes.c_cc[libc::VMIN], modes.c_cc[libc::VTIME]) = (0, 0);
        // SAFETY: the pointer is to a live `termios`. In the background, the call stops us until `fg`.
        if unsafe { libc::tcsetattr(keyboard, libc::TCSANOW, &modes) } != 0 {
            return Err(io::Error::last_os_error());
        }
        IS_TAKEN.store(true, SeqCst);
        self.forget_screen();
        write(ENTER)
    }

    /// Has the next [`Terminal::draw`] draw everything.
    pub fn forget_screen(&mut self) {
        self.shown = None;
    }

    /// Sleeps as [`Signals::wait`] does, or until a key is pressed. `None` means that the terminal is gone, or that
    /// SIGTERM has come.
    pub fn wait(&mut self, signals: &Signals, timeout: Duration) -> io::Result<Option<Vec<Key>>> {
        let mut events = vec![interest(&self.keyboard, libc::POLLIN)];
        signals.wait_with(&mut events, timeout);
        if events[0].revents & !libc::POLLIN != 0 {
            return Ok(None);
        }
        if !IS_TAKEN.load(SeqCst) {
            return Err(io::Error::other("one of nperf's threads has died"));
        }
        if self.suspended.swap(false, SeqCst) {
            give_back();
            stop_until_resumed();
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
        let length = if events[0].revents == 0 { 0 } else { self.keyboard.read(&mut bytes).unwrap_or(0) };
        Ok(Some(keys::parse(&bytes[..length])))
    }

    /// Sends only the cells that `paint` has changed.
    pub fn draw(&mut self, paint: impl FnOnce(&mut Buffer)) -> io::Result<()> {
        let (columns, rows) = terminal_size(&io::stdout()).unwrap_or((80, 24));
        let area = Rect::new(0, 0, columns.min(1000) as u16, rows.min(500) as u16);
        let (mut next, mut bytes) = (Buffer::empty(area), Vec::new());
        paint(&mut next);
        let shown = self.shown.take().filter(|shown| shown.area == area).unwrap_or_else(|| {
            bytes.extend(b"\x1b[2J");
            Buffer::empty(area)
        });
        let changes = shown.diff(&next);
        if !changes.is_empty() {
            CrosstermBackend::new(&mut bytes).draw(changes.into_iter())?;
        }
        self.shown = Some(next);
        write(&bytes)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        give_back();
    }
}

fn write(bytes: &[u8]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(bytes).and_then(|()| out.flush())
}

/// Unlike SIGSTOP, SIGTSTP's own action does nothing where no shell could resume us.
fn stop_until_resumed() {
    // SAFETY: all zeros is the default action, and the handler that is put back is the one that was there.
    unsafe {
        let (default, mut handler): (libc::sigaction, libc::sigaction) = std::mem::zeroed();
        libc::sigaction(SIGTSTP, &default, &mut handler);
        libc::raise(SIGTSTP);
        libc::sigaction(SIGTSTP, &handler, std::ptr::null_mut());
    }
}

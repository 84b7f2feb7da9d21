//! Switches the terminal to a full screen with single key presses, and back.

use std::io::{self, Write};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::termios::{InputModes, LocalModes, OptionalActions, SpecialCodeIndex, Termios, tcgetattr, tcsetattr};

/// The other screen, no cursor, and no wrapping, which a character of disputed width could set off.
const ENTER: &[u8] = b"\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &[u8] = b"\x1b[0m\x1b[?7h\x1b[?25h\x1b[?1049l";

struct Original {
    keyboard: OwnedFd,
    modes: Termios,
}

// These are static so that a signal handler and the panic hook can reach them.
static ORIGINAL: OnceLock<Original> = OnceLock::new();
static IS_FULL_SCREEN: AtomicBool = AtomicBool::new(false);

/// Notes the modes that [`restore`] goes back to. Only the first call counts.
pub(crate) fn save(keyboard: BorrowedFd<'_>) -> io::Result<()> {
    let original = Original { modes: tcgetattr(keyboard)?, keyboard: keyboard.try_clone_to_owned()? };
    let _ = ORIGINAL.set(original);
    Ok(())
}

/// Ctrl-C and Ctrl-Z stay signals, so that they reach a launched command too.
pub(crate) fn enter_full_screen() -> io::Result<()> {
    let Some(original) = ORIGINAL.get() else { return Ok(()) };
    let mut modes = original.modes.clone();
    modes.local_modes -= LocalModes::ICANON | LocalModes::ECHO | LocalModes::IEXTEN;
    modes.input_modes -= InputModes::IXON;
    // A read returns at once, with whatever has been typed.
    modes.special_codes[SpecialCodeIndex::VMIN] = 0;
    modes.special_codes[SpecialCodeIndex::VTIME] = 0;
    // In the background, this call stops us until `fg`.
    tcsetattr(&original.keyboard, OptionalActions::Now, &modes)?;
    IS_FULL_SCREEN.store(true, Ordering::SeqCst);

    let mut out = io::stdout().lock();
    out.write_all(ENTER)?;
    out.flush()
}

pub(crate) fn is_full_screen() -> bool {
    IS_FULL_SCREEN.load(Ordering::SeqCst)
}

/// Undoes [`enter_full_screen`]. Signal handlers call this, so it must take no lock and allocate nothing.
pub(crate) fn restore() {
    if IS_FULL_SCREEN.swap(false, Ordering::SeqCst)
        && let Some(original) = ORIGINAL.get()
    {
        let _ = tcsetattr(&original.keyboard, OptionalActions::Now, &original.modes);
        let _ = rustix::io::write(rustix::stdio::stdout(), LEAVE);
    }
}

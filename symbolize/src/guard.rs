//! An optional SIGBUS handler that makes our mappings of truncated files read as zeros.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Once, OnceLock};

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

/// Files past this many are read instead of mapped.
const MAX_MAPPINGS: usize = 8192;

/// A mapping's bounds. A slot is free while `start` is 0, and matches no address while `end` is 0.
struct Slot {
    start: AtomicUsize,
    end: AtomicUsize,
}

static SLOTS: [Slot; MAX_MAPPINGS] =
    [const { Slot { start: AtomicUsize::new(0), end: AtomicUsize::new(0) } }; MAX_MAPPINGS];
/// What SIGBUS did before. rustix has no `sigaction`, so that comes from libc.
static PREVIOUS: OnceLock<libc::sigaction> = OnceLock::new();
/// Kept here because finding it out is not safe in a signal handler.
static PAGE_SIZE: AtomicUsize = AtomicUsize::new(0);
static GUARDED: AtomicBool = AtomicBool::new(false);

impl Slot {
    /// The end of the mapping, if it holds `address`.
    fn end_if_holding(&self, address: usize) -> Option<usize> {
        let start = self.start.load(SeqCst);
        let end = self.end.load(SeqCst);
        // The second look at `start` rejects a slot that changed hands between the two loads.
        let is_consistent = start != 0 && self.start.load(SeqCst) == start;
        (is_consistent && (start..end).contains(&address)).then_some(end)
    }
}

/// Tells the handler about one mapping until dropped.
pub(crate) struct Registration(&'static Slot);

impl Registration {
    pub fn new(map: &[u8]) -> Option<Registration> {
        let start = map.as_ptr() as usize;
        let slot = SLOTS.iter().find(|slot| slot.start.compare_exchange(0, start, SeqCst, SeqCst).is_ok())?;
        slot.end.store(start + map.len(), SeqCst);
        Some(Registration(slot))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.0.end.store(0, SeqCst);
        self.0.start.store(0, SeqCst);
    }
}

/// Installs a SIGBUS handler that turns a read past the end of one of this crate's mappings into zeros.
/// Other faults stay fatal. For a program to call, never a library.
pub fn guard_mappings() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        PAGE_SIZE.store(rustix::param::page_size(), SeqCst);
        // SAFETY: all zeros is a valid `sigaction`, the pointers outlive the calls, and the handler is
        // async-signal-safe: it uses atomics and system calls only.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            if libc::sigaction(libc::SIGBUS, std::ptr::null(), &mut action) != 0 {
                return;
            }
            PREVIOUS.get_or_init(|| action);
            action.sa_sigaction = on_bus_error as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
            let is_installed = libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut()) == 0;
            GUARDED.store(is_installed, SeqCst);
        }
    });
}

/// Whether [`guard_mappings`] is in force, so that any file may be mapped.
pub fn mappings_are_guarded() -> bool {
    GUARDED.load(SeqCst)
}

extern "C" fn on_bus_error(signal: c_int, info: *mut libc::siginfo_t, _context: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t` to an SA_SIGINFO handler.
    let info = unsafe { &*info };
    // SAFETY: this reads plain bytes of that `siginfo_t`, and the address is used only if the signal is a fault.
    let address = unsafe { info.si_addr() } as usize;
    if info.si_code == libc::BUS_ADRERR && fill_with_zeros(address) {
        return;
    }
    // The kernel's own codes are positive. Those of a signal that a process sent are not.
    let is_fault = info.si_code > 0;
    // SAFETY: `PREVIOUS` is what `sigaction` gave us. On return a fault repeats under that action; a signal that
    // was sent does not repeat, so it is raised again with the default one.
    unsafe {
        match PREVIOUS.get() {
            Some(previous) if is_fault => libc::sigaction(signal, previous, std::ptr::null_mut()),
            _ => {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal)
            }
        };
    }
}

/// Replaces the rest of our mapping at `address`, if there is one.
fn fill_with_zeros(address: usize) -> bool {
    let Some(end) = SLOTS.iter().find_map(|slot| slot.end_if_holding(address)) else { return false };
    let page = address - address % PAGE_SIZE.load(SeqCst);
    let flags = MapFlags::PRIVATE | MapFlags::FIXED;
    // SAFETY: the range lies in a read-only mapping of ours, which the faulting reader keeps alive.
    unsafe { mmap_anonymous(page as *mut c_void, end - page, ProtFlags::READ, flags) }.is_ok()
}

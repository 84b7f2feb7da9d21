//! One perf event's descriptor, and the system calls on it.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, RawFd};

use perf_event_open_sys::bindings::*;
use perf_event_open_sys::ioctls;

use crate::ids::{EventId, Tid};
use crate::sys::check;

/// Whose execution an event follows.
#[derive(Clone, Copy)]
pub(crate) enum Follow<'a> {
    CallingThread,
    Thread(Tid),
    Everything,
    Cgroup(BorrowedFd<'a>),
}

/// What an event and its inherited copies have counted.
#[derive(Clone, Copy, Default)]
pub(crate) struct Counts {
    pub value: u64,
    /// The records that it could not write.
    pub lost: u64,
}

impl Counts {
    pub fn plus(self, other: Self) -> Self {
        Self { value: self.value.saturating_add(other.value), lost: self.lost.saturating_add(other.lost) }
    }
}

pub(crate) struct EventFd(File);

impl EventFd {
    /// With no `cpu`, it follows the thread on all of them.
    pub fn open(attr: &perf_event_attr, follow: Follow<'_>, cpu: Option<u32>) -> io::Result<Self> {
        let (pid, flags) = match follow {
            Follow::CallingThread => (0, 0),
            Follow::Thread(tid) => (tid.0.cast_signed(), 0),
            Follow::Everything => (-1, 0),
            Follow::Cgroup(folder) => (folder.as_raw_fd(), PERF_FLAG_PID_CGROUP),
        };
        let cpu = cpu.map_or(-1, u32::cast_signed);
        let mut attr = *attr;
        attr.size = size_of::<perf_event_attr>() as u32;
        // SAFETY: `attr` is a live, writable struct of the size that it states.
        let fd = check(unsafe {
            perf_event_open_sys::perf_event_open(&mut attr, pid, cpu, -1, (flags | PERF_FLAG_FD_CLOEXEC).into())
        })?;
        // SAFETY: the kernel has just given out this descriptor, and nothing else owns it.
        Ok(Self(unsafe { File::from_raw_fd(fd) }))
    }

    /// Applies to the inherited copies too.
    pub fn set_enabled(&self, enabled: bool) -> io::Result<()> {
        let request = if enabled { ioctls::ENABLE } else { ioctls::DISABLE };
        // SAFETY: the descriptor is open, and these requests take no pointer.
        check(unsafe { request(self.raw(), 0) }).map(drop)
    }

    /// Sends this event's records to the ring of `owner`.
    pub fn redirect(&self, owner: &Self) -> io::Result<()> {
        // SAFETY: both descriptors are open, and the request takes no pointer.
        check(unsafe { ioctls::SET_OUTPUT(self.raw(), owner.raw()) }).map(drop)
    }

    /// The id in this event's records, and in those of its inherited copies.
    pub fn id(&self) -> io::Result<EventId> {
        let mut id = 0;
        // SAFETY: the descriptor is open, and the kernel writes one `u64` through the pointer.
        check(unsafe { ioctls::ID(self.raw(), &mut id) })?;
        Ok(EventId(id))
    }

    /// Interrupts the CPUs where the event and its inherited copies are running.
    pub fn counts(&self) -> io::Result<Counts> {
        let mut words = [[0; 8]; 2];
        // The second word is there only with `PERF_FORMAT_LOST`, the one format that nperf asks for.
        let _length = (&self.0).read(words.as_flattened_mut())?;
        let [value, lost] = words.map(u64::from_ne_bytes);
        Ok(Counts { value, lost })
    }

    /// The kernel gives out the lowest free number, so this many other descriptors were open when it was opened.
    pub fn number(&self) -> u64 {
        self.raw().unsigned_abs().into()
    }

    fn raw(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

impl AsFd for EventFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

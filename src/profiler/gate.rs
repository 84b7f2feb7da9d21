//! Holds a launched command between `fork` and `exec`, until its first instruction can be sampled.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::base::{Error, Pid, Result};
use crate::instrument::HeapReader;

/// Dropped unopened, it makes the child give up.
pub(super) struct Gate {
    socket: UnixStream,
    /// Reads the samples of the command's allocations, if it has been told to take some.
    pub heap: Option<HeapReader>,
}

impl Gate {
    /// Has the command's child wait at the gate.
    pub fn before(command: &mut Command) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let our_copy = ours.as_raw_fd();
        let wait_at_gate = move || {
            // SAFETY: in the child, nothing else uses this copy of the parent's end. Closing it lets the read
            // below end if the parent is killed.
            unsafe { rustix::io::close(our_copy) };
            (&theirs).write_all(&Pid::own().0.to_ne_bytes())?;
            (&theirs).read_exact(&mut [0])
        };
        // SAFETY: the closure only makes system calls. It takes no lock and does not allocate.
        unsafe { command.pre_exec(wait_at_gate) };
        Ok(Self { socket: ours, heap: None })
    }

    /// Waits for the child to tell its id.
    pub fn child(&mut self) -> Result<Pid> {
        let mut pid = [0; 4];
        self.socket.read_exact(&mut pid).map_err(|cause| Error::io("start the command", &cause))?;
        Ok(Pid(u32::from_ne_bytes(pid)))
    }

    pub fn open(mut self) {
        let _ = self.socket.write_all(&[1]);
    }
}

impl Drop for Gate {
    /// Closing would not do, since the child has a copy of this end.
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Write);
    }
}

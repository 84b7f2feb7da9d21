//! Starts a command so that it is sampled from its first instruction.

use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use nperf_sampler::sys;

use super::{Builder, Profiler};
use crate::{Error, ErrorKind, Result};

/// Holds the child between `fork` and `exec`. Dropped unopened, it makes the child give up.
pub(super) struct Gate(UnixStream);

impl Gate {
    /// Waits for the child to tell its id.
    pub fn child(&mut self) -> Result<u32> {
        let mut pid = [0; 4];
        self.0.read_exact(&mut pid).map_err(|cause| Error::io("start the command", &cause))?;
        Ok(u32::from_ne_bytes(pid))
    }

    pub fn open(mut self) {
        let _ = self.0.write_all(&[1]);
    }
}

impl Drop for Gate {
    /// Closing would not do, since the child has a copy of this end.
    fn drop(&mut self) {
        let _ = self.0.shutdown(std::net::Shutdown::Write);
    }
}

pub(super) fn launch(mut builder: Builder, mut command: Command) -> Result<(Profiler, Child)> {
    let program = command.get_program().to_string_lossy().into_owned();
    let cannot_run = |cause: io::Error| match cause.kind() {
        io::ErrorKind::NotFound => {
            Error::new(ErrorKind::NotFound, format!("cannot run `{program}`: there is no such program"))
                .with_cure("check its name and PATH; one in this folder needs ./ before it")
        }
        _ => Error::io(format_args!("run `{program}`"), &cause).with_cure("check that it is a program, and executable"),
    };
    // Starting may move this thread to other CPUs and raise a limit, and the command should inherit neither.
    let own_cpus = sys::affinity(0).unwrap_or_default();
    let undo_changes = move || {
        let _ = sys::set_affinity(0, &own_cpus);
        sys::restore_descriptor_limit();
        Ok(())
    };
    // SAFETY: the closure only makes system calls. It takes no lock and does not allocate.
    unsafe { command.pre_exec(undo_changes) };
    if !builder.options.targets.is_empty() {
        let profiler = builder.start()?;
        return Ok((profiler, command.spawn().map_err(cannot_run)?));
    }
    let words = [command.get_program()].into_iter().chain(command.get_args());
    builder.options.targets.command = words.map(|word| word.to_string_lossy().into_owned()).collect();
    let (ours, theirs) = UnixStream::pair().map_err(cannot_run)?;
    let our_copy = ours.as_raw_fd();
    let wait_at_gate = move || {
        // SAFETY: in the child, nothing else uses this copy of the parent's end. Closing it lets the read
        // below end if the parent is killed.
        unsafe { libc::close(our_copy) };
        (&theirs).write_all(&std::process::id().to_ne_bytes())?;
        (&theirs).read_exact(&mut [0])
    };
    // SAFETY: the closure only makes system calls. It takes no lock and does not allocate.
    unsafe { command.pre_exec(wait_at_gate) };
    let starting = Profiler::begin(builder, Some(Gate(ours)))?;
    let child = command.spawn();
    // If there never was a child, this ends the session's wait for one.
    drop(command);
    match (starting.wait(), child) {
        (Ok(profiler), Ok(child)) => Ok((profiler, child)),
        (Err(error), _) => Err(error),
        (Ok(_), Err(cause)) => Err(cannot_run(cause)),
    }
}

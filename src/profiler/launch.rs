//! Starts a command so that it is sampled from its first instruction.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use nperf_sampler::sys;

use super::gate::Gate;
use super::handle::{Hooks, Profiler, Starting};
use super::options::Options;
use crate::base::{Error, ErrorKind, Result};

pub(super) fn launch(mut options: Options, hooks: Hooks, mut command: Command) -> Result<(Profiler, Child)> {
    let program = command.get_program().to_string_lossy().into_owned();
    let cannot_run = |cause: io::Error| match cause.kind() {
        io::ErrorKind::NotFound => {
            Error::new(ErrorKind::NotFound, format!("cannot run `{program}`: there is no such program"))
                .with_cure("check its name and PATH; one in this folder needs ./ before it")
        }
        _ => Error::io(format_args!("run `{program}`"), &cause).with_cure("check that it is a program, and executable"),
    };
    // Starting may move this thread to other CPUs and raise a limit, and the command should inherit neither.
    let own_cpus = sys::affinity(sys::thread_id()).unwrap_or_default();
    let undo_changes = move || {
        let _ = sys::set_affinity(sys::thread_id(), &own_cpus);
        sys::restore_descriptor_limit();
        Ok(())
    };
    // SAFETY: the closure only makes system calls. It takes no lock and does not allocate.
    unsafe { command.pre_exec(undo_changes) };
    if !options.targets.is_empty() {
        let profiler = Starting::begin(options, hooks, None)?.wait()?;
        return Ok((profiler, command.spawn().map_err(cannot_run)?));
    }

    let words = [command.get_program()].into_iter().chain(command.get_args());
    options.targets.command = words.map(|word| word.to_string_lossy().into_owned()).collect();
    let gate = Gate::before(&mut command).map_err(cannot_run)?;
    let starting = Starting::begin(options, hooks, Some(gate))?;
    let child = command.spawn();
    // If there never was a child, this ends the session's wait for one.
    drop(command);
    let profiler = starting.wait()?;
    Ok((profiler, child.map_err(cannot_run)?))
}

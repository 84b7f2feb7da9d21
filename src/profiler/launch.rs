//! Starts a command so that it is sampled or counted from its first instruction.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use nperf_sampler::sys;

use super::gate::Gate;
use super::handle::{Hooks, Profiler, Starting};
use super::heap;
use super::options::Options;
use crate::base::{Error, ErrorKind, Pid, Result};

fn cannot_run(program: &str, cause: &io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::NotFound => {
            Error::new(ErrorKind::NotFound, format!("cannot run `{program}`: there is no such program"))
                .with_cure("check its name and PATH; one in this folder needs ./ before it")
        }
        _ => Error::io(format_args!("run `{program}`"), cause).with_cure("check that it is a program, and executable"),
    }
}

/// Starting may move this thread to other CPUs and raise a limit, and the command should inherit neither.
fn undo_changes_in(command: &mut Command) {
    let own_cpus = sys::affinity(sys::thread_id()).unwrap_or_default();
    let undo_changes = move || {
        let _ = sys::set_affinity(sys::thread_id(), &own_cpus);
        sys::restore_descriptor_limit();
        Ok(())
    };
    // SAFETY: the closure only makes system calls. It takes no lock and does not allocate.
    unsafe { command.pre_exec(undo_changes) };
}

pub(super) fn launch(mut options: Options, hooks: Hooks, mut command: Command) -> Result<(Profiler, Child)> {
    let program = command.get_program().to_string_lossy().into_owned();
    let cannot_run = |cause| cannot_run(&program, &cause);
    undo_changes_in(&mut command);
    if !options.targets.is_empty() {
        let profiler = Starting::begin(options, hooks, None)?.wait()?;
        return Ok((profiler, command.spawn().map_err(cannot_run)?));
    }

    let words = [command.get_program()].into_iter().chain(command.get_args());
    options.targets.command = words.map(|word| word.to_string_lossy().into_owned()).collect();
    let mut gate = Gate::before(&mut command).map_err(cannot_run)?;
    gate.heap = heap::prepare_command(&options, &mut command)?;
    let starting = Starting::begin(options, hooks, Some(gate))?;
    let child = command.spawn();
    // If there never was a child, this ends the session's wait for one.
    drop(command);
    let profiler = starting.wait()?;
    Ok((profiler, child.map_err(cannot_run)?))
}

/// Holds the command before its `exec` until `prepare` has succeeded. If that fails, the command never runs.
pub(crate) fn launch_after<T: Send>(
    mut command: Command,
    prepare: impl FnOnce(Pid) -> Result<T> + Send,
) -> Result<(T, Child)> {
    let program = command.get_program().to_string_lossy().into_owned();
    let cannot_run = |cause| cannot_run(&program, &cause);
    undo_changes_in(&mut command);
    let mut gate = Gate::before(&mut command).map_err(cannot_run)?;
    // `spawn` returns only after the `exec`, so another thread has to prepare.
    std::thread::scope(|scope| {
        let preparing = std::thread::Builder::new().spawn_scoped(scope, move || {
            let prepared = prepare(gate.child()?)?;
            gate.open();
            Ok(prepared)
        });
        let preparing = preparing.map_err(|cause| Error::io("start a thread", &cause))?;
        let child = command.spawn();
        // If there never was a child, this ends the wait for one.
        drop(command);
        let prepared: Result<T> = preparing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        Ok((prepared?, child.map_err(cannot_run)?))
    })
}

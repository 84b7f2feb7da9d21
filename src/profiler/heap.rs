//! Sets up the sampling of allocations: in this process, in running ones, or in a command that is launched.

use std::process::Command;

use super::options::Options;
use super::targets::Resolved;
use crate::account::{Heap, HeapSettings, obstacle_of};
use crate::base::{Error, ErrorKind, HeapObstacle, Notice, Pid, Result};
use crate::instrument::{HeapReader, Refusal, leave_thread_out};

fn error(program: &str, obstacle: &HeapObstacle) -> Error {
    let kind = if *obstacle == HeapObstacle::Denied { ErrorKind::PermissionDenied } else { ErrorKind::Unsupported };
    Error::new(kind, obstacle.cause(program)).with_cure(obstacle.cure())
}

/// Has the command and its descendants send their samples to the reader that this returns.
pub(super) fn prepare_command(options: &Options, command: &mut Command) -> Result<Option<HeapReader>> {
    if !options.heap {
        return Ok(None);
    }
    super::preload::add_to(command)?;
    HeapReader::of_command(command, options.heap_interval).map(Some).map_err(|refusal| match refusal {
        Refusal::Failed(cause) => Error::io("make shared memory for the heap's samples", &cause)
            .with_cure("check the sysctls kernel.shmmax and kernel.shmmni, and that a sandbox allows `shmget`"),
        refusal => error("the command", &obstacle_of(refusal)),
    })
}

/// Call this on the session's thread.
pub(super) fn settings(options: &Options, targets: &Resolved, launch: Option<HeapReader>) -> Result<HeapSettings> {
    let has_own = !options.owns_process && targets.includes(Pid::own());
    let own = match has_own.then(|| HeapReader::of_own_process(options.heap_interval)).transpose() {
        Err(refusal) if targets.is_own_process => return Err(error("this program", &obstacle_of(refusal))),
        own => own.ok().flatten(),
    };
    leave_thread_out();
    Ok(HeapSettings {
        interval: options.heap_interval,
        launch,
        own,
        has_history: options.history.is_some(),
        expects_samples: !targets.is_system_wide(),
    })
}

/// Fails if none of the targets has samples to give. An agent and the whole machine can wait for one that has.
pub(super) fn check(heap: &Heap, options: &Options) -> Result<Option<Notice>> {
    match heap.first_obstacle() {
        _ if heap.is_active() => Ok(None),
        Some(_) if options.is_for_an_agent => Ok(None),
        Some((program, obstacle)) => Err(error(&program, &obstacle)),
        None => {
            Ok(Some(Notice::HeapOutOfReach { program: "any target yet".into(), obstacle: HeapObstacle::NotExposed }))
        }
    }
}

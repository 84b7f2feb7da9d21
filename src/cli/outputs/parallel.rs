//! Writes several outputs at once, so that one which nobody reads holds up no other.

use std::sync::mpsc::channel;
use std::thread;

use nperf_sampler::THREAD_PREFIX;

/// As much as a main thread usually has, so that a writer works the same on either.
const STACK_BYTES: usize = 8 << 20;

/// Calls `write` for each output on a thread of its own, and returns when all are done.
///
/// `on_done` gets each output's index and outcome as soon as that is known, on the calling thread.
pub(crate) fn write_each<O: Sync, R: Send>(
    outputs: &[O],
    write: impl Fn(&O) -> R + Sync,
    mut on_done: impl FnMut(usize, R),
) {
    if let [only] = outputs {
        on_done(0, write(only));
        return;
    }
    let write = &write;
    thread::scope(|scope| {
        let (sender, outcomes) = channel();
        let mut without_thread = Vec::new();
        for (index, output) in outputs.iter().enumerate() {
            let sender = sender.clone();
            let thread = thread::Builder::new().name(format!("{THREAD_PREFIX}save")).stack_size(STACK_BYTES);
            let started = thread.spawn_scoped(scope, move || {
                let _ = sender.send((index, write(output)));
            });
            if started.is_err() {
                without_thread.push(index);
            }
        }
        drop(sender);

        // A limit on threads must not cost an output.
        for index in without_thread {
            on_done(index, write(&outputs[index]));
        }
        for (index, outcome) in outcomes {
            on_done(index, outcome);
        }
    });
}

/// As [`write_each`], but returns the outcomes together, in the order of the outputs.
pub(crate) fn write_all<O: Sync, R: Send>(outputs: &[O], write: impl Fn(&O) -> R + Sync) -> Vec<R> {
    let mut outcomes = Vec::new();
    write_each(outputs, write, |index, outcome| outcomes.push((index, outcome)));
    outcomes.sort_by_key(|&(index, _)| index);
    outcomes.into_iter().map(|(_, outcome)| outcome).collect()
}

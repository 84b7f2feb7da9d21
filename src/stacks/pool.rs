//! The threads that help with walking. They start when unwinding first falls behind, and sleep while it keeps up.
//!
//! rayon would do, but it would take the bare library past its budget of crates.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;

use nperf_sampler::spawn_thread;

use crate::base::Tid;

pub(super) type Work<'a> = Box<dyn FnOnce() + Send + 'a>;

/// `done` comes last, so that even an errand that is never run has dropped its work before it says so.
struct Errand {
    work: Work<'static>,
    done: Sender<()>,
}

struct Helper {
    errands: Sender<Errand>,
    thread: JoinHandle<()>,
}

#[derive(Default)]
pub(super) struct Pool {
    helpers: Vec<Helper>,
    /// The threads that have been started since the caller last emptied this.
    pub new_threads: Vec<Tid>,
}

/// Waits, when it is dropped, until every errand has been run or dropped.
struct Outstanding(Receiver<()>);

impl Drop for Outstanding {
    fn drop(&mut self) {
        while self.0.recv().is_ok() {}
    }
}

impl Pool {
    /// Starts helpers until there are that many, or one fails to start. Returns how many of them there are.
    pub fn grow_to(&mut self, count: usize) -> usize {
        while self.helpers.len() < count {
            let (errands, inbox) = channel::<Errand>();
            let serve = move || {
                for Errand { work, done } in inbox {
                    work();
                    let _ = done.send(());
                }
            };
            let Ok((thread, tid)) = spawn_thread("walk", serve) else { break };
            self.helpers.push(Helper { errands, thread });
            self.new_threads.push(tid);
        }
        self.helpers.len().min(count)
    }

    /// Gives each helper one of `shares`, does `own` meanwhile, and returns when all are done.
    pub fn run<'a>(&self, shares: Vec<Work<'a>>, own: impl FnOnce()) {
        let (sender, receiver) = channel();
        let outstanding = Outstanding(receiver);
        // Declared after `outstanding`, so that a panic drops it first.
        let done = sender;
        let count = shares.len();
        for (helper, work) in self.helpers.iter().zip(shares) {
            // SAFETY: only the lifetime changes. Even after a panic, this function does not return before each clone of
            // `done` is gone, and each is dropped only after its work has ended or has been dropped.
            let work = unsafe { std::mem::transmute::<Work<'a>, Work<'static>>(work) };
            let _ = helper.errands.send(Errand { work, done: done.clone() });
        }
        drop(done);
        own();
        assert_eq!(outstanding.0.iter().count(), count, "a thread that walks stacks has panicked");
    }
}

impl Drop for Pool {
    /// A profiler that has stopped leaves no thread in its host.
    fn drop(&mut self) {
        for Helper { errands, thread } in self.helpers.drain(..) {
            drop(errands);
            let _ = thread.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_helpers_have_finished_with_what_they_borrowed_even_if_the_caller_panics() {
        let mut pool = Pool::default();
        assert_eq!(pool.grow_to(2), 2);
        let mut results = [0; 2];
        let mut shares: Vec<Work<'_>> = Vec::new();
        for result in &mut results {
            shares.push(Box::new(|| {
                std::thread::sleep(Duration::from_millis(50));
                *result = 7;
            }));
        }
        assert!(catch_unwind(AssertUnwindSafe(|| pool.run(shares, || panic!("on purpose")))).is_err());
        assert_eq!(results, [7, 7]);
    }
}

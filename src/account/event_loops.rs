//! Remembers which epoll sets watch only sockets. A wait in one of those was for the network, unless a recorded thread
//! or its timeout ended it.

use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::base::{Pid, Task, Time};
use crate::machine::Proc;

/// A set changes, so an answer is kept for only this long.
const SHORTEST_VALIDITY: Duration = Duration::from_secs(1);
/// A look at a large set delays its loop, so the answer is kept for this many times as long as the look took.
const VALIDITY_PER_LOOK: u32 = 1000;
/// All answers are forgotten at this many.
const MOST_ANSWERS: usize = 100_000;

#[derive(Clone, Copy)]
struct Answer {
    has_only_sockets: bool,
    valid_until: Time,
}

#[derive(Default)]
pub(crate) struct EventLoops {
    answers: FxHashMap<(Pid, u32), Answer>,
}

impl EventLoops {
    /// For a wait that ended at `time`. `set` may be any number, since the wait may have been in another call.
    pub fn watches_only_sockets(&mut self, task: Task, set: u32, time: Time, proc: &dyn Proc) -> bool {
        if let Some(answer) = self.answers.get(&(task.pid, set))
            && time < answer.valid_until
        {
            return answer.has_only_sockets;
        }
        if self.answers.len() >= MOST_ANSWERS {
            self.answers.clear();
        }
        let began = proc.now();
        let has_only_sockets = proc.watches_only_sockets(task, set);
        let validity = SHORTEST_VALIDITY.max(VALIDITY_PER_LOOK * proc.now().since(began));
        self.answers.insert((task.pid, set), Answer { has_only_sockets, valid_until: began + validity });
        has_only_sockets
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering};

    use super::*;

    /// Each look takes 5 ms, and only the first finds nothing but sockets.
    #[derive(Default)]
    struct LargeSet {
        looks: AtomicU64,
    }

    impl Proc for LargeSet {
        fn now(&self) -> Time {
            Time::ZERO + Duration::from_millis(5 * self.looks.load(Ordering::Relaxed))
        }

        fn watches_only_sockets(&self, _: Task, _: u32) -> bool {
            self.looks.fetch_add(1, Ordering::Relaxed) == 0
        }
    }

    #[test]
    fn a_set_that_is_slow_to_list_is_listed_again_only_after_a_long_time() {
        let proc = LargeSet::default();
        let mut loops = EventLoops::default();
        let answers = [0, 4, 6].map(|seconds| {
            loops.watches_only_sockets(Task::default(), 3, Time::ZERO + Duration::from_secs(seconds), &proc)
        });
        assert_eq!(answers, [true, true, false]);
    }
}

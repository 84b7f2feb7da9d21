//! Keeps each thread's half-spent sampling period with that thread.
//!
//! A thread's inherited events are a clone of its parent's, and on a switch between clones the kernel swaps them
//! instead of stopping one and starting the other. The parent's period then dies with a brief child, and a thread
//! that keeps starting such children is never sampled. One idle event among a thread's others, its guard, stops that.

use std::collections::HashMap;

use crate::config::dummy;
use crate::fd::{EventFd, Follow};
use crate::ids::Tid;
use crate::record::{Body, Record};

/// Each takes a descriptor, and programs start their threads from far fewer places.
const MAX_LATE_GUARDS: usize = 64;

/// Before Linux 6.12 a guard cannot be inherited, so a later thread gets its own once it is seen to start another.
#[derive(Default)]
pub(super) struct LateGuards(HashMap<Tid, EventFd>);

impl LateGuards {
    pub fn observe(&mut self, record: &Record<'_>) {
        match record.body {
            Body::Fork { parent } => self.guard(parent.tid),
            Body::Exit => drop(self.0.remove(&record.task.tid)),
            _ => {}
        }
    }

    fn guard(&mut self, tid: Tid) {
        // An id of 0 would mean the calling thread.
        if tid == Tid::NONE || self.0.contains_key(&tid) || self.0.len() == MAX_LATE_GUARDS {
            return;
        }
        // If this fails, the thread is gone, or the time that it loses shows as unsampled.
        if let Ok(guard) = EventFd::open(&dummy(), Follow::Thread(tid), None) {
            self.0.insert(tid, guard);
        }
    }
}

//! Drops the second copy of each record for a thread that both inherited an event and was attached to.

use nperf_sampler::{Body, EventId, Record, Role};
use rustc_hash::FxHashMap;

use crate::base::Tid;

/// Forgetting a thread costs at most one repeated sample, so the dead are simply forgotten with everyone else.
const MAX_THREADS: usize = 20_000;

/// For each thread, the first event that spoke for it in each role on each CPU.
#[derive(Default)]
pub(super) struct Repeats(FxHashMap<Tid, FxHashMap<(Option<u32>, Role), EventId>>);

impl Repeats {
    /// `cpu` is the one that the record's event counts on.
    pub fn is_repeat(&mut self, record: &Record<'_>, cpu: Option<u32>, role: Role) -> bool {
        match record.body {
            // A wake may come through the event of either thread, and its second copy does no harm.
            Body::Sample(_) if role == Role::Wakes => false,
            Body::Sample(_) | Body::SwitchIn | Body::SwitchOut { .. } => {
                let first_events = self.0.entry(record.task.tid).or_default();
                *first_events.entry((cpu, role)).or_insert(record.event) != record.event
            }
            Body::Fork { .. } => {
                self.0.remove(&record.task.tid);
                if self.0.len() > MAX_THREADS {
                    self.0.clear();
                }
                false
            }
            _ => false,
        }
    }
}

//! Drops the second copy of each record for a thread that both inherited an event and was attached to.

use nperf_sampler::{Body, Record, Role};
use rustc_hash::FxHashMap;

/// Forgetting a thread costs at most one repeated sample, so the dead are simply forgotten with everyone else.
const MAX_THREADS: usize = 20_000;

/// For each thread, the first event that spoke for it in each role on each CPU.
#[derive(Default)]
pub(super) struct Repeats(FxHashMap<u32, FxHashMap<(u32, Role), u64>>);

impl Repeats {
    /// `cpu` is the one that the record's event counts on.
    pub fn is_repeat(&mut self, record: &Record<'_>, cpu: u32, role: Role) -> bool {
        match record.body {
            Body::Sample(_) | Body::SwitchIn | Body::SwitchOut { .. } => {
                *self.0.entry(record.tid).or_default().entry((cpu, role)).or_insert(record.event) != record.event
            }
            Body::Fork { .. } => {
                self.0.remove(&record.tid);
                if self.0.len() > MAX_THREADS {
                    self.0.clear();
                }
                false
            }
            _ => false,
        }
    }
}

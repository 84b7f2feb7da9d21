//! The long waits that have not ended, kept up to date for the sinks at a cost that follows what changes.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::base::Tid;
use crate::profile::log::Entry;

#[derive(Default)]
pub(crate) struct OpenWaits {
    /// Their lengths are those that they had when they were last set.
    by_thread: BTreeMap<Tid, Entry>,
    /// The threads whose waits were too young to be listed.
    pub young: Vec<Tid>,
    list: Option<Arc<[Entry]>>,
}

impl OpenWaits {
    pub fn set(&mut self, tid: Tid, wait: Option<Entry>) {
        let earlier = match wait {
            Some(wait) => self.by_thread.insert(tid, wait),
            None => self.by_thread.remove(&tid),
        };
        if earlier != wait {
            self.list = None;
        }
    }

    pub fn list(&mut self) -> Arc<[Entry]> {
        self.list.get_or_insert_with(|| self.by_thread.values().copied().collect()).clone()
    }
}

//! Visits the entries of all of a profile's series in one order of time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread;

use super::data::Profile;
use super::log::{Entry, Log};

/// Entries go from thread to thread this many at a time.
const BATCH: usize = 1024;

impl Profile {
    /// `visit` also gets the place of the entry's series, as in [`Profile::events`].
    ///
    /// A log can only push its entries, so each series has a thread, which stays a batch or two ahead of the merge.
    pub(crate) fn replay_all_in_order(&self, mut visit: impl FnMut(usize, Entry) -> io::Result<()>) -> io::Result<()> {
        if self.others.is_empty() {
            return self.log.replay_in_order(|entry| visit(0, entry));
        }
        thread::scope(|scope| {
            let mut sources = Vec::new();
            let mut readers = Vec::new();
            for log in self.series_ids().map(|id| self.log(id)) {
                let (sender, receiver) = sync_channel(1);
                let reader = thread::Builder::new().name("nperf:replay".into());
                readers.push(reader.spawn_scoped(scope, move || send_in_order(log, &sender))?);
                sources.push(receiver.into_iter().flatten().peekable());
            }

            // The time of each series' next entry.
            let mut next = BinaryHeap::new();
            for (place, source) in sources.iter_mut().enumerate() {
                next.extend(source.peek().map(|entry| Reverse((entry.time, place))));
            }
            while let Some(Reverse((_, place))) = next.pop() {
                let source = &mut sources[place];
                if let Some(entry) = source.next() {
                    visit(place, entry)?;
                }
                next.extend(source.peek().map(|entry| Reverse((entry.time, place))));
            }
            for reader in readers {
                reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            }
            Ok(())
        })
    }
}

fn send_in_order(log: &Log, sender: &SyncSender<Vec<Entry>>) -> io::Result<()> {
    let send = |batch| sender.send(batch).map_err(|_| io::Error::other("the merge has stopped"));
    let mut batch = Vec::new();
    log.replay_in_order(|entry| {
        batch.push(entry);
        if batch.len() == BATCH {
            send(std::mem::take(&mut batch))?;
        }
        Ok(())
    })?;
    send(batch)
}

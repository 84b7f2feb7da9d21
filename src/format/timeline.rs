//! Sorts a profile's log by thread and time, for the formats that show samples in order.

use std::cmp::Reverse;
use std::io;

use rustc_hash::FxHashMap;

use crate::Profile;
use crate::profile::log::Entry;
use crate::profile::tables::{Id, Thread};

/// One thread id, under whatever names it had.
pub(crate) struct Track<'a> {
    /// Under its last name.
    pub thread: &'a Thread,
    /// In time order.
    pub entries: Vec<Entry>,
    count: u64,
    /// Its weight on a CPU, then off it.
    busy: (u64, u64),
}

impl Track<'_> {
    pub fn name(&self) -> &str {
        // Folded text that does not tell threads from functions is all one track.
        if self.thread.is_known() { &self.thread.name } else { "all stacks" }
    }
}

/// Visits the threads that have entries, busiest first.
pub(crate) fn each_track(profile: &Profile, mut visit: impl FnMut(&Track) -> io::Result<()>) -> io::Result<()> {
    let tables = &profile.tables;
    let (mut tracks, mut by_id) = (Vec::new(), FxHashMap::default());
    let mut track_of = Vec::new();
    for thread in tables.threads.rows() {
        let key = (thread.pid, thread.tid, (!thread.has_ids()).then_some(&thread.process));
        let at = *by_id.entry(key).or_insert(tracks.len());
        match tracks.get_mut(at) {
            None => tracks.push(Track { thread, entries: Vec::new(), count: 0, busy: (0, 0) }),
            Some(track) => track.thread = thread,
        }
        track_of.push(at);
    }
    for (_, trace, total) in profile.traces() {
        let track = &mut tracks[track_of[trace.thread.index()]];
        let weight = if trace.state.is_on_cpu() { &mut track.busy.0 } else { &mut track.busy.1 };
        *weight = weight.saturating_add(total.weight);
        track.count += total.entries;
    }
    let mut order: Vec<_> = (0..tracks.len()).filter(|&at| tracks[at].count > 0).collect();
    order.sort_by_key(|&at| Reverse(tracks[at].busy));

    // The log is read once for each batch of threads: a few passes, each of which holds a part of a long recording.
    let batch_entries = (tracks.iter().map(|track| track.count).sum::<u64>() / 16).max(250_000);
    let mut order = order.into_iter().peekable();
    let mut is_wanted = vec![false; tracks.len()];
    while order.peek().is_some() {
        let (mut batch, mut count) = (Vec::new(), 0);
        while let Some(at) = order.next_if(|_| count < batch_entries) {
            count += tracks[at].count;
            is_wanted[at] = true;
            batch.push(at);
        }
        profile.log.replay(|entry| {
            let at = track_of[tables.traces[entry.trace].thread.index()];
            if is_wanted[at] {
                tracks[at].entries.try_reserve(1)?;
                tracks[at].entries.push(entry);
            }
            Ok(())
        })?;
        for at in batch {
            tracks[at].entries.sort_by_key(|entry| entry.time);
            visit(&tracks[at])?;
            (tracks[at].entries, is_wanted[at]) = (Vec::new(), false);
        }
    }
    Ok(())
}

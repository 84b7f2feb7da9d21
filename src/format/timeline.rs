//! Sorts a profile's log by thread and time, for the formats that show samples in order.

use std::cmp::Reverse;
use std::io;

use rustc_hash::FxHashMap;

use crate::profile::Profile;
use crate::profile::log::Entry;
use crate::profile::tables::{Table, Thread, ThreadId};

/// The log is read once for each batch of threads, so that only a part of a long recording is in memory at a time.
/// This is about how many batches there are.
const BATCHES: u64 = 16;
/// A batch takes on threads until it has this many entries, so a short recording is read only once.
const MIN_BATCH_ENTRIES: u64 = 250_000;

/// One thread id, under whatever names it had.
pub(crate) struct Track<'a> {
    /// Under its last name.
    pub thread: &'a Thread,
    /// In time order.
    pub entries: Vec<Entry>,
}

impl Track<'_> {
    pub fn name(&self) -> &str {
        // Folded text that does not tell threads from functions is all one track.
        if self.thread.is_known() { &self.thread.name } else { "all stacks" }
    }
}

/// What is known of a track before its entries are read.
struct TrackTotals<'a> {
    thread: &'a Thread,
    entries: u64,
    on_cpu: u64,
    off_cpu: u64,
}

/// Visits the threads that have entries, busiest first.
pub(crate) fn each_track(profile: &Profile, mut visit: impl FnMut(&Track) -> io::Result<()>) -> io::Result<()> {
    let (tracks, track_of_thread) = add_up_tracks(profile);
    for batch in batches(&tracks) {
        let mut entries_of_track: Vec<Option<Vec<Entry>>> = vec![None; tracks.len()];
        for &track in &batch {
            entries_of_track[track] = Some(Vec::new());
        }
        profile.log.replay(|entry| {
            let track = track_of_thread[profile.tables.traces[entry.trace].thread];
            if let Some(entries) = &mut entries_of_track[track] {
                entries.try_reserve(1)?;
                entries.push(entry);
            }
            Ok(())
        })?;
        for track in batch {
            let mut entries = entries_of_track[track].take().unwrap_or_default();
            entries.sort_by_key(|entry| entry.time);
            visit(&Track { thread: tracks[track].thread, entries })?;
        }
    }
    Ok(())
}

/// The tracks, and the index of each thread's.
fn add_up_tracks(profile: &Profile) -> (Vec<TrackTotals<'_>>, Table<ThreadId, usize>) {
    let mut tracks: Vec<TrackTotals> = Vec::new();
    let mut track_of_thread = Table::default();
    let mut track_of_key = FxHashMap::default();
    for thread in profile.tables.threads.rows() {
        // Threads from folded text have no ids, and are told apart by name.
        let name = if thread.has_ids() { None } else { Some(&thread.process) };
        let track = *track_of_key.entry((thread.pid, thread.tid, name)).or_insert(tracks.len());
        if track == tracks.len() {
            tracks.push(TrackTotals { thread, entries: 0, on_cpu: 0, off_cpu: 0 });
        } else {
            tracks[track].thread = thread;
        }
        track_of_thread.push(track);
    }

    for (_, trace, total) in profile.traces() {
        let track = &mut tracks[track_of_thread[trace.thread]];
        track.entries += total.entries;
        if trace.state.is_on_cpu() {
            track.on_cpu = track.on_cpu.saturating_add(total.weight);
        } else {
            track.off_cpu = track.off_cpu.saturating_add(total.weight);
        }
    }
    (tracks, track_of_thread)
}

/// The indices of the tracks that have entries, busiest first, split into batches.
fn batches(tracks: &[TrackTotals]) -> Vec<Vec<usize>> {
    let mut order: Vec<usize> = (0..tracks.len()).filter(|&track| tracks[track].entries > 0).collect();
    order.sort_by_key(|&track| Reverse((tracks[track].on_cpu, tracks[track].off_cpu)));

    let all_entries: u64 = tracks.iter().map(|track| track.entries).sum();
    let full_batch = (all_entries / BATCHES).max(MIN_BATCH_ENTRIES);
    let mut batches = Vec::new();
    let mut batch = Vec::new();
    let mut batch_entries = 0;
    for track in order {
        batch.push(track);
        batch_entries += tracks[track].entries;
        if batch_entries >= full_batch {
            batches.push(std::mem::take(&mut batch));
            batch_entries = 0;
        }
    }
    if !batch.is_empty() {
        batches.push(batch);
    }
    batches
}

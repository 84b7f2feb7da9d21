//! A process that scribbles on the memory that it has exposed, for tests and for the fuzzer.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering;

use nperf_sampler::sys;

use super::expose::create_named_memory;
use super::mapping::Mapping;
use super::paths::MAX_DEPTH;
use super::reader::SpanReader;
use super::region::{MAGIC, Region};
use super::rings::{CHANGES, Change, NOTES, Note, PathId, Rings};
use crate::base::{Tid, Time};
use crate::profile::marks::FutureId;

/// The memory of a process whose thread 7 was in `verify`, inside `block`, from time 100 to 200.
pub(super) fn exposed() -> (File, Mapping<Region>) {
    let (file, _) = create_named_memory().unwrap();
    let mapping = Mapping::<Region>::new(&file).unwrap();
    let region = &*mapping;
    region.magic.store(MAGIC, Ordering::Relaxed);
    region.share_path(PathId(1), PathId::NONE, "block");
    region.share_path(PathId(2), PathId(1), "verify");
    let rings = &region.threads[0];
    rings.tid.store(7, Ordering::Relaxed);
    for counter in [&rings.tenant, &region.used, &region.arrivals] {
        counter.store(1, Ordering::Relaxed);
    }
    let [start, end] = [100, 200].map(Time::from_nanos);
    rings.push_change(Change::new(start, PathId(2)));
    rings.push_change(Change::new(end, PathId::NONE));
    rings.push_note(Note::Poll { future: FutureId(4), start, end });
    rings.push_note(Note::Instance { path: PathId(2), start, end, value: Some(20), future: None, skipped: 3 });
    (file, mapping)
}

/// Reads that memory after each scribble. One is two bytes that say where, and the word to put there.
pub fn read_scribbles(scribbles: &[u8]) {
    const WORD: usize = size_of::<u64>();
    let thread = std::mem::offset_of!(Region, threads);
    // The counters and the first paths, the start of both rings of one thread, and another thread.
    let places = [0, thread, thread + WORD * CHANGES as usize, thread + size_of::<Rings>()];
    let (file, _mapping) = exposed();
    let mut reader = SpanReader::of_other_process(&file, true).unwrap();
    for (round, [place, word_there, word @ ..]) in (0..).zip(scribbles.as_chunks::<{ 2 + WORD }>().0) {
        let offset = places[usize::from(*place) % places.len()] + WORD * usize::from(word_there % 48);
        file.write_all_at(word, offset as u64).unwrap();

        let now = Time::from_nanos(10 * round);
        reader.find_new_threads(Some);
        let path = reader.path_at(Tid(7), now);
        assert!(reader.names(path).len() <= MAX_DEPTH.into());
        let mut marks = 0;
        reader.catch_up(now, |mark| {
            assert!(mark.during().end <= sys::now());
            marks += 1;
        });
        assert!(marks <= 2 * NOTES);
    }
}

//! The reader of another process's spans, on memory that is written here.

use std::os::unix::fs::FileExt;

use super::reader::SpanReader;
use super::region::{MAGIC, Region, exposed_in_maps};
use super::scribble::{exposed, read_scribbles};
use crate::base::{Tid, Time};
use crate::profile::marks::Mark;

fn at(nanoseconds: u64) -> Time {
    Time::from_nanos(nanoseconds)
}

#[test]
fn spans_are_read_under_the_ids_that_the_profiler_knows() {
    let (file, mapping) = exposed();
    assert!(exposed_in_maps(&std::fs::read("/proc/self/maps").unwrap()).is_some());
    let mut reader = SpanReader::of_other_process(&file, false).unwrap();
    reader.find_new_threads(|inner| Some(Tid(inner.0 + 1000)));
    assert!(mapping.spans.is_held() && !mapping.wakers.is_held());

    let path = reader.path_at(Tid(1007), at(150));
    assert_eq!(reader.names(path), ["verify", "block"]);
    let mut marks = Vec::new();
    reader.catch_up(at(300), |mark| marks.push(mark));
    let [Mark::Poll { tid: Tid(1007), .. }, Mark::Instance(instance)] = &marks[..] else { panic!("{marks:?}") };
    assert_eq!((&*instance.name, instance.value, instance.skipped), ("verify", Some(20), 3));
    assert_eq!(reader.notices().count(), 0);
}

#[test]
fn memory_that_could_shrink_is_refused() {
    let file = tempfile::tempfile().unwrap();
    file.set_len(size_of::<Region>() as u64).unwrap();
    file.write_all_at(&MAGIC.to_le_bytes(), 0).unwrap();
    assert!(SpanReader::of_other_process(&file, true).is_err());
}

#[test]
fn scribbles_neither_panic_nor_keep_the_reader() {
    let mut dice = fastrand::Rng::with_seed(19);
    for _ in 0..30 {
        let mut scribbles = Vec::new();
        for _ in 0..40 {
            let words = [0, 1, 2, u64::MAX, 1 << 32 | 2, dice.u64(..)];
            scribbles.extend([dice.u8(..), dice.u8(..12)]);
            scribbles.extend(dice.choice(words).unwrap().to_le_bytes());
        }
        read_scribbles(&scribbles);
    }
}

//! A process that scribbles on the channel of its heap samples, for tests and for the fuzzer.

use std::fs::File;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;

use rustc_hash::FxHashSet;

use super::hooks::channel::{Channel, SHELVES};
use super::own::prepare;
use super::reader::HeapReader;
use crate::instrument::mapping::{Mapping, create_memory};

fn new_channel() -> (File, Mapping<Channel>) {
    let file = create_memory::<Channel>(c"scribbled").unwrap();
    let mapping = Mapping::new(&file).unwrap();
    prepare(&mapping);
    (file, mapping)
}

/// Reads a channel after each scribble. One is two bytes that say where, and the word to put there.
pub fn read_heap_scribbles(scribbles: &[u8]) {
    const WORD: usize = size_of::<u64>();
    let places = [
        offset_of!(Channel, stamps),
        offset_of!(Channel, ready),
        offset_of!(Channel, slots),
        offset_of!(Channel, freed),
        offset_of!(Channel, tickets),
    ];
    let (file, _mapping) = new_channel();
    let mut reader = HeapReader::of_memory(&file, 1000).unwrap();
    let mut live = FxHashSet::default();
    let [mut registers, mut stack] = [Vec::new(), Vec::new()];
    for [place, word_there, word @ ..] in scribbles.as_chunks::<{ 2 + WORD }>().0 {
        let offset = places[usize::from(*place) % places.len()] + WORD * usize::from(word_there % 48);
        file.write_all_at(word, offset as u64).unwrap();

        for allocation in reader.new_allocations() {
            reader.vacate(&allocation, &mut registers, &mut stack);
            assert!(SHELVES.iter().any(|shelf| stack.len() <= shelf.stack_bytes));
            assert!(live.insert(allocation.ticket), "a ticket is out twice");
        }
        for ticket in reader.new_frees() {
            if reader.freed_at(ticket).is_some() && live.remove(&ticket) {
                reader.give_back(ticket);
            }
        }
        reader.newly_dropped();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering;

    use super::super::hooks::channel::{SLOTS, Stamp, set_bit};
    use super::super::reader::Refusal;
    use super::*;
    use crate::base::Time;

    /// Does what an allocating thread does.
    fn sample(channel: &Channel) -> Option<Stamp> {
        let slot = channel.claim(100)?;
        set_bit(&channel.ready, slot);
        Some(Stamp(channel.slots[slot].stamp.load(Ordering::Relaxed)))
    }

    #[test]
    fn no_scribble_confuses_the_reader() {
        let mut dice = fastrand::Rng::with_seed(9);
        read_heap_scribbles(&std::iter::repeat_with(|| dice.u8(..)).take(20_000).collect::<Vec<_>>());
    }

    #[test]
    fn a_free_gets_through_a_channel_that_is_full() {
        let (file, channel) = new_channel();
        let mut reader = HeapReader::of_memory(&file, 1000).unwrap();
        let stamps: Vec<_> = std::iter::from_fn(|| sample(&channel)).collect();
        assert_eq!(stamps.len(), SLOTS);
        for &stamp in &stamps {
            channel.note_free(stamp, 77);
        }
        let allocations = reader.new_allocations();
        assert!(allocations.iter().all(|allocation| reader.freed_at(allocation.ticket) == Some(Time::from_nanos(77))));
        assert_eq!([allocations.len(), reader.new_frees().count()], [SLOTS; 2]);
    }

    #[test]
    fn a_channel_has_one_reader_and_the_next_hears_nothing_of_its_blocks() {
        let (file, channel) = new_channel();
        let first = HeapReader::of_memory(&file, 1000).unwrap();
        assert!(matches!(HeapReader::of_memory(&file, 1000), Err(Refusal::Busy)));
        let old = sample(&channel).unwrap();
        drop(first);
        assert_eq!(channel.interval.load(Ordering::Relaxed), 0);

        let mut second = HeapReader::of_memory(&file, 1000).unwrap();
        assert_eq!(std::iter::from_fn(|| sample(&channel)).count(), SLOTS);
        channel.note_free(old, 77);
        assert_eq!([second.new_allocations().len(), second.new_frees().count()], [SLOTS, 0]);
    }
}

//! Takes records out of a ring, without the part of each stack copy that is of no use.
//!
//! This runs on the drain's thread, so it finds its few fields by their places in [`Layout::of_own_events`].

use perf_event_open_sys::bindings::{PERF_RECORD_SAMPLE, PERF_SAMPLE_ADDR, PERF_SAMPLE_PERIOD};

use crate::fields::RecordHeader;
use crate::ids::{ProcessAddress, Task};
use crate::layout::{Layout, task_of};
use crate::ring::Window;
use crate::time::Time;
use crate::tops::StackTops;

const WORD: usize = 8;
/// Offsets in a sample, which begins with its header, id, address, thread, time and CPU.
const TASK_AT: usize = 3 * WORD;
const TIME_AT: usize = 4 * WORD;
const AFTER_CPU: usize = 6 * WORD;
/// Every other record ends in its thread, its time, its CPU and its event's id.
const TASK_FROM_END: usize = 4 * WORD;
const TIME_FROM_END: usize = 3 * WORD;
/// The offset of the length in a record's header.
const LEN_AT: usize = 6;

/// The stack pointer's bit in a mask of registers.
const STACK_POINTER: u64 = 1 << if cfg!(target_arch = "aarch64") { 31 } else { 7 };

/// The length and time of the first record, unless there is none that is whole.
pub(crate) fn peek(window: Window<'_>) -> Option<(usize, Time)> {
    let header = RecordHeader::from_word(window.word(0)?);
    let len = usize::from(header.len);
    if len < WORD || len > window.len() || !len.is_multiple_of(WORD) {
        return None;
    }
    let time_at = if header.kind == PERF_RECORD_SAMPLE { TIME_AT } else { len.saturating_sub(TIME_FROM_END) };
    let time = if (WORD..len).contains(&time_at) { window.word(time_at)? } else { 0 };
    Some((len, Time::from_nanos(time)))
}

/// The kind of the first record.
pub(crate) fn kind_of(window: Window<'_>) -> Option<u32> {
    Some(RecordHeader::from_word(window.word(0)?).kind)
}

/// The thread that was running when the first record was written, which is `len` bytes long.
pub(crate) fn task_in(window: Window<'_>, len: usize) -> Option<Task> {
    let task_at = if kind_of(window)? == PERF_RECORD_SAMPLE { TASK_AT } else { len.checked_sub(TASK_FROM_END)? };
    window.word(task_at).map(task_of)
}

/// Appends the first record, which is `len` bytes long. Of a sample's stack it leaves out what the kernel reserved
/// but did not fill, and what lies above the thread's top.
pub(crate) fn copy_record(layout: &Layout, window: Window<'_>, len: usize, tops: &StackTops, out: &mut Vec<u8>) {
    let Some(StackField { size_at, useful_len }) = find_stack(layout, window, len, tops) else {
        return window.copy_to(len, out);
    };
    let start = out.len();
    let kept_len = useful_len.next_multiple_of(WORD);
    window.copy_to(size_at + WORD + kept_len, out);
    out.extend_from_slice(&(useful_len as u64).to_le_bytes());

    let new_len = (out.len() - start) as u16;
    out[start + size_at..][..WORD].copy_from_slice(&(kept_len as u64).to_le_bytes());
    out[start + LEN_AT..][..2].copy_from_slice(&new_len.to_le_bytes());
}

/// A sample's stack is its size, that many bytes, and how many of them were filled.
struct StackField {
    size_at: usize,
    useful_len: usize,
}

/// Gives `None` unless the record is a well-formed sample with a stack.
fn find_stack(layout: &Layout, window: Window<'_>, len: usize, tops: &StackTops) -> Option<StackField> {
    if kind_of(window)? != PERF_RECORD_SAMPLE {
        return None;
    }
    // No count or size in a record can be as large as the record.
    let number_at = |at| window.word(at).filter(|&word| word < len as u64).map(|word| word as usize);
    let chain_at = AFTER_CPU + if layout.has(PERF_SAMPLE_PERIOD | PERF_SAMPLE_ADDR) { WORD } else { 0 };
    let abi_at = chain_at + WORD + WORD * number_at(chain_at)?;
    let registers_at = abi_at + WORD;
    let has_registers = number_at(abi_at)? != 0;
    let size_at = registers_at + if has_registers { WORD * layout.register_mask.count_ones() as usize } else { 0 };
    let reserved_len = number_at(size_at)?;
    let filled_len = number_at(len - WORD)?;
    if reserved_len == 0 || size_at + WORD + reserved_len + WORD != len || filled_len > reserved_len {
        return None;
    }

    let mut useful_len = filled_len;
    if has_registers && layout.register_mask & STACK_POINTER != 0 {
        let registers_before = (layout.register_mask & (STACK_POINTER - 1)).count_ones() as usize;
        let stack_pointer = ProcessAddress(window.word(registers_at + WORD * registers_before)?);
        if let Some(below_top) = tops.useful_bytes(task_of(window.word(TASK_AT)?).tid, stack_pointer) {
            useful_len = below_top.min(filled_len as u64) as usize;
        }
    }
    Some(StackField { size_at, useful_len })
}

#[cfg(test)]
mod tests {
    use perf_event_open_sys::bindings::PERF_CONTEXT_KERNEL;

    use super::*;
    use crate::ids::{EventId, KernelAddress, Pid, Task, Tid};
    use crate::layout::tests::record;
    use crate::record::{Body, Record};

    #[test]
    fn a_sample_is_the_same_wherever_it_wraps_and_loses_only_its_padding() {
        let layout = Layout::of_own_events(0b11).with_period();
        let head = [9, 0x1000, 7 << 32 | 5, 123, 1, 1000, 2, PERF_CONTEXT_KERNEL, 0xff, 2, 10, 11];
        let sample = record(PERF_RECORD_SAMPLE, &[&head[..], &[64, 1, 2, 3, 0, 0, 0, 0, 0, 20]].concat());
        for end in (0..=sample.len()).step_by(WORD) {
            let window = Window(&sample[..end], &sample[end..]);
            assert_eq!(peek(window), Some((sample.len(), Time::from_nanos(123))));
            let mut copy = Vec::new();
            copy_record(&layout, window, sample.len(), &StackTops::default(), &mut copy);
            assert_eq!(copy.len(), sample.len() - 40);

            let records: Vec<_> = layout.records(&copy).collect();
            let [Record { task, event: EventId(9), body: Body::Sample(parsed), .. }] = records[..] else {
                panic!("{records:?}")
            };
            assert_eq!(task, Task { pid: Pid(5), tid: Tid(7) });
            assert_eq!(parsed.stack, &sample[112..132]);
            assert_eq!(parsed.kernel_chain().collect::<Vec<_>>(), [KernelAddress(0xff)]);
        }
    }

    #[test]
    fn only_the_named_threads_stack_is_cut_at_its_top() {
        let layout = Layout::of_own_events(1 | STACK_POINTER);
        let tops = StackTops::default();
        tops.set(Tid(7), Some(ProcessAddress(0x5010)));
        for (tid, sp, expected) in [(7, 0x5000, 16), (7, 0x4000, 32), (7, 0x6000, 32), (7 + 4096, 0x5000, 32)] {
            let sample = record(PERF_RECORD_SAMPLE, &[9, 0x1000, tid << 32, 123, 1, 0, 2, 0, sp, 32, 1, 2, 3, 4, 32]);
            let mut copy = Vec::new();
            copy_record(&layout, Window(&sample, &[]), sample.len(), &tops, &mut copy);
            let body = layout.records(&copy).next().unwrap().body;
            assert!(matches!(body, Body::Sample(sample) if sample.stack.len() == expected), "{body:?}");
        }
    }

    #[test]
    fn random_records_never_panic_or_grow() {
        let layout = Layout::of_own_events(0b11).with_period();
        let tops = StackTops::default();
        let mut dice = fastrand::Rng::with_seed(2);
        for _ in 0..20_000 {
            // Most words are small, as counts and sizes are.
            let words: Vec<_> =
                (0..dice.usize(..30)).map(|_| dice.u64(..) >> dice.choice([0, 58, 62]).unwrap()).collect();
            let kind = if dice.bool() { dice.u32(..22) } else { PERF_RECORD_SAMPLE };
            let bytes = record(kind, &words);
            let mut copy = Vec::new();
            copy_record(&layout, Window(&bytes, &[]), bytes.len(), &tops, &mut copy);
            assert!(copy.len() <= bytes.len());
            assert!(layout.records(&copy).count() <= 1);
        }
    }
}

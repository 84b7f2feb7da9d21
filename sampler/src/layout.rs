//! Parses the kernel's records, from a ring or from a `perf.data`, by the attributes of the event that wrote them.
//!
//! The layouts are described in the kernel's `include/uapi/linux/perf_event.h`.

use perf_event_open_sys::bindings::*;

use crate::fields::{Fields, RawRecord};
use crate::ids::{EventId, Pid, ProcessAddress, Task, Tid};
use crate::record::{Body, FileIdentity, Mmap, Record, Sample};
use crate::time::Time;

/// The attributes of an event that decide how its records are laid out.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// The `PERF_SAMPLE_*` fields that a sample has.
    pub sample_type: u64,
    /// The `PERF_FORMAT_*` fields of the counts in a sample.
    pub read_format: u64,
    /// The `PERF_SAMPLE_BRANCH_*` options of the branch records in a sample.
    pub branch_type: u64,
    /// Which user registers a sample holds.
    pub register_mask: u64,
    /// Every other record ends in the thread, time, CPU and id that a sample would have (`sample_id_all`).
    pub has_trailer: bool,
}

/// The fields of a trailer, in their order.
const TRAILER_FIELDS: u32 = PERF_SAMPLE_TID
    | PERF_SAMPLE_TIME
    | PERF_SAMPLE_ID
    | PERF_SAMPLE_STREAM_ID
    | PERF_SAMPLE_CPU
    | PERF_SAMPLE_IDENTIFIER;

impl Layout {
    /// That of the events which nperf opens. They share their rings, and differ at most in stating a period.
    pub fn of_own_events(register_mask: u64) -> Self {
        let fields = PERF_SAMPLE_IDENTIFIER
            | PERF_SAMPLE_IP
            | PERF_SAMPLE_TID
            | PERF_SAMPLE_TIME
            | PERF_SAMPLE_CPU
            | PERF_SAMPLE_CALLCHAIN
            | PERF_SAMPLE_REGS_USER
            | PERF_SAMPLE_STACK_USER;
        Self { sample_type: fields.into(), read_format: 0, branch_type: 0, register_mask, has_trailer: true }
    }

    /// The same, with each sample stating its period.
    pub fn with_period(self) -> Self {
        Self { sample_type: self.sample_type | u64::from(PERF_SAMPLE_PERIOD), ..self }
    }

    /// The same with another word before the chain, so that the drain finds the stack where a sample with a period has it.
    pub(crate) fn as_long_as_with_period(self) -> Self {
        Self { sample_type: self.sample_type | u64::from(PERF_SAMPLE_ADDR), ..self }
    }

    /// The same with a tracepoint's fields in place of the user's registers and stack. Those fields begin with the
    /// tracepoint's id, which the drain cannot take for the count of anything, so it copies such a sample whole.
    pub(crate) fn with_raw_data_alone(self) -> Self {
        let user_state = u64::from(PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER);
        Self { sample_type: self.sample_type & !user_state | u64::from(PERF_SAMPLE_RAW), register_mask: 0, ..self }
    }

    /// Whether samples hold a copy of the user stack.
    pub fn copies_stacks(&self) -> bool {
        self.has(PERF_SAMPLE_STACK_USER)
    }

    /// The records in `bytes`, which are all of this layout. One that is malformed is skipped.
    pub fn records(self, bytes: &[u8]) -> impl Iterator<Item = Record<'_>> {
        let mut rest = Fields(bytes);
        std::iter::from_fn(move || RawRecord::take(&mut rest)).filter_map(move |raw| self.parse(raw))
    }

    /// Gives `None` for a record that is malformed.
    #[inline]
    pub fn parse<'a>(&self, raw: RawRecord<'a>) -> Option<Record<'a>> {
        if raw.kind == PERF_RECORD_SAMPLE { self.parse_sample(raw) } else { self.parse_other(raw) }
    }

    /// The event that wrote a record. perf gives all events of a recording their id in the same place, so any of
    /// their layouts will find it.
    pub fn event_of(&self, raw: RawRecord<'_>) -> Option<EventId> {
        let index = match raw.kind {
            PERF_RECORD_SAMPLE if self.has(PERF_SAMPLE_IDENTIFIER) => 0,
            PERF_RECORD_SAMPLE if self.has(PERF_SAMPLE_ID) => {
                self.count(PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR)
            }
            _ if self.has_trailer && self.has(PERF_SAMPLE_IDENTIFIER) => (raw.body.len() as u64 / 8).checked_sub(1)?,
            _ if self.has_trailer && self.has(PERF_SAMPLE_ID) => {
                let from_end = self.count(PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU);
                (raw.body.len() as u64 / 8).checked_sub(from_end)?
            }
            _ => return None,
        };
        Fields(raw.body).word_at(index).map(EventId)
    }

    /// The counts of a group's events, each with its id, if a sample has them. perf asks for that with `:S`.
    pub fn group_counts(&self, raw: RawRecord<'_>) -> impl Iterator<Item = (EventId, u64)> {
        const BEFORE_COUNTS: u32 = TRAILER_FIELDS | PERF_SAMPLE_IP | PERF_SAMPLE_ADDR | PERF_SAMPLE_PERIOD;
        let count = |formats: u32| u64::from((self.read_format & u64::from(formats)).count_ones());
        let has_counts = raw.kind == PERF_RECORD_SAMPLE
            && self.has(PERF_SAMPLE_READ)
            && count(PERF_FORMAT_GROUP | PERF_FORMAT_ID) == 2;
        let fields = Fields(raw.body);
        let start = self.count(BEFORE_COUNTS);
        let members = if has_counts { fields.word_at(start).unwrap_or(0) } else { 0 };
        let first = start + 1 + count(PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING);
        let words_per_member = 2 + count(PERF_FORMAT_LOST);
        (0..members).map_while(move |member| {
            let value_at = first + member * words_per_member;
            Some((EventId(fields.word_at(value_at + 1)?), fields.word_at(value_at)?))
        })
    }

    #[inline]
    pub(crate) fn has(&self, field: u32) -> bool {
        self.sample_type & u64::from(field) != 0
    }

    /// How many of these fields a sample has.
    fn count(&self, fields: u32) -> u64 {
        (self.sample_type & u64::from(fields)).count_ones().into()
    }

    /// Takes the word of `field`, or gives 0 if the layout lacks that field.
    #[inline]
    fn word(&self, field: u32, fields: &mut Fields<'_>) -> Option<u64> {
        if self.has(field) { fields.u64() } else { Some(0) }
    }

    #[inline]
    fn parse_sample<'a>(&self, raw: RawRecord<'a>) -> Option<Record<'a>> {
        let fields = &mut Fields(raw.body);
        let identifier = self.word(PERF_SAMPLE_IDENTIFIER, fields)?;
        let ip = self.word(PERF_SAMPLE_IP, fields)?;
        let task = self.word(PERF_SAMPLE_TID, fields)?;
        let time = self.word(PERF_SAMPLE_TIME, fields)?;
        self.word(PERF_SAMPLE_ADDR, fields)?;
        let id = self.word(PERF_SAMPLE_ID, fields)?;
        self.word(PERF_SAMPLE_STREAM_ID, fields)?;
        let cpu = self.word(PERF_SAMPLE_CPU, fields)?;
        let period = self.word(PERF_SAMPLE_PERIOD, fields)?;

        let mut sample = Sample {
            ip,
            in_kernel: mode_of(raw) == PERF_RECORD_MISC_KERNEL,
            period: self.has(PERF_SAMPLE_PERIOD).then_some(period),
            ..Sample::default()
        };
        if self.has(PERF_SAMPLE_READ) {
            self.skip_counts(fields)?;
        }
        if self.has(PERF_SAMPLE_CALLCHAIN) {
            let depth = fields.u64()?;
            sample.chain = fields.words(depth)?;
        }
        if self.has(PERF_SAMPLE_RAW) {
            let len = fields.u32()?;
            sample.raw = fields.bytes(len.into())?;
        }
        if self.has(PERF_SAMPLE_REGS_USER) && self.has(PERF_SAMPLE_STACK_USER) {
            self.skip_branches(fields)?;
            self.parse_user_state(fields, &mut sample)?;
        }
        Some(Record {
            time: Time::from_nanos(time),
            task: task_of(task),
            cpu: self.has(PERF_SAMPLE_CPU).then_some(cpu as u32),
            // The two fields are the same id, in different places.
            event: EventId(identifier.max(id)),
            body: Body::Sample(sample),
        })
    }

    fn skip_counts(&self, fields: &mut Fields<'_>) -> Option<()> {
        let count = |formats: u32| u64::from((self.read_format & u64::from(formats)).count_ones());
        let members = if count(PERF_FORMAT_GROUP) == 0 { 1 } else { fields.u64()? };
        fields.words(count(PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING))?;
        let words_per_member = 1 + count(PERF_FORMAT_ID | PERF_FORMAT_LOST);
        fields.words(members.checked_mul(words_per_member)?)?;
        Some(())
    }

    #[inline]
    fn skip_branches(&self, fields: &mut Fields<'_>) -> Option<()> {
        if self.has(PERF_SAMPLE_BRANCH_STACK) {
            let words_for = |option: u32| u64::from(self.branch_type & u64::from(option) != 0);
            let branches = fields.u64()?;
            fields.words(words_for(PERF_SAMPLE_BRANCH_HW_INDEX))?;
            // A branch is its source, its target and its flags.
            fields.words(branches.checked_mul(3 + words_for(PERF_SAMPLE_BRANCH_COUNTERS))?)?;
        }
        Some(())
    }

    /// Takes the registers and the stack. They are kept only for 64-bit code.
    #[inline]
    fn parse_user_state<'a>(&self, fields: &mut Fields<'a>, sample: &mut Sample<'a>) -> Option<()> {
        let abi = fields.u64()?;
        let register_count = if abi == PERF_SAMPLE_REGS_ABI_NONE.into() { 0 } else { self.register_mask.count_ones() };
        let registers = fields.words(register_count.into())?;
        let reserved_len = fields.u64()?;
        let reserved = fields.bytes(reserved_len)?;
        if abi == PERF_SAMPLE_REGS_ABI_64.into() {
            let filled_len = if reserved.is_empty() { 0 } else { fields.u64()? };
            sample.register_mask = self.register_mask;
            sample.registers = registers;
            sample.stack = Fields(reserved).bytes(filled_len)?;
        }
        Some(())
    }

    #[inline]
    fn parse_other<'a>(&self, raw: RawRecord<'a>) -> Option<Record<'a>> {
        let mut record = self.parse_trailer(raw.body)?;
        let mut fields = Fields(raw.body);
        let has_flag = |flag: u32| u32::from(raw.flags) & flag != 0;
        record.body = match raw.kind {
            PERF_RECORD_MMAP | PERF_RECORD_MMAP2 if !has_flag(PERF_RECORD_MISC_MMAP_DATA) => {
                record.task = task_of(fields.u64()?);
                let map = parse_mmap(raw, fields)?;
                match mode_of(raw) {
                    PERF_RECORD_MISC_USER => Body::Mmap(map),
                    PERF_RECORD_MISC_KERNEL => Body::KernelMmap(map),
                    _ => Body::Other,
                }
            }
            PERF_RECORD_COMM => {
                record.task = task_of(fields.u64()?);
                Body::Comm { name: fields.name(), exec: has_flag(PERF_RECORD_MISC_COMM_EXEC) }
            }
            // perf makes up a fork for each task that it finds in /proc. That task's own name and mappings follow.
            PERF_RECORD_FORK if has_flag(PERF_RECORD_MISC_FORK_EXEC) => Body::Other,
            PERF_RECORD_FORK | PERF_RECORD_EXIT => {
                let pid = Pid(fields.u32()?);
                let parent_pid = Pid(fields.u32()?);
                let tid = Tid(fields.u32()?);
                let parent = Task { pid: parent_pid, tid: Tid(fields.u32()?) };
                record.task = Task { pid, tid };
                if raw.kind == PERF_RECORD_FORK { Body::Fork { parent } } else { Body::Exit }
            }
            PERF_RECORD_SWITCH | PERF_RECORD_SWITCH_CPU_WIDE if has_flag(PERF_RECORD_MISC_SWITCH_OUT) => {
                Body::SwitchOut { preempted: has_flag(PERF_RECORD_MISC_SWITCH_OUT_PREEMPT) }
            }
            PERF_RECORD_SWITCH | PERF_RECORD_SWITCH_CPU_WIDE => Body::SwitchIn,
            // The count follows the event's id.
            PERF_RECORD_LOST => Body::Lost(fields.word_at(1)?),
            PERF_RECORD_LOST_SAMPLES => Body::LostSamples(fields.u64()?),
            PERF_RECORD_THROTTLE => Body::Throttle,
            _ => Body::Other,
        };
        Some(record)
    }

    /// A record with what the end of `body` says, and nothing else yet.
    #[inline]
    fn parse_trailer<'a>(&self, body: &[u8]) -> Option<Record<'a>> {
        if !self.has_trailer {
            let task = Task::default();
            return Some(Record { time: Time::ZERO, task, cpu: None, event: EventId::default(), body: Body::Other });
        }
        let start = body.len().checked_sub(8 * self.count(TRAILER_FIELDS) as usize)?;
        let fields = &mut Fields(&body[start..]);
        let task = self.word(PERF_SAMPLE_TID, fields)?;
        let time = self.word(PERF_SAMPLE_TIME, fields)?;
        let id = self.word(PERF_SAMPLE_ID, fields)?;
        self.word(PERF_SAMPLE_STREAM_ID, fields)?;
        let cpu = self.word(PERF_SAMPLE_CPU, fields)?;
        let identifier = self.word(PERF_SAMPLE_IDENTIFIER, fields)?;
        Some(Record {
            time: Time::from_nanos(time),
            task: task_of(task),
            cpu: self.has(PERF_SAMPLE_CPU).then_some(cpu as u32),
            event: EventId(identifier.max(id)),
            body: Body::Other,
        })
    }
}

/// Whether a record is about the kernel, user code or a guest.
fn mode_of(raw: RawRecord<'_>) -> u32 {
    u32::from(raw.flags) & PERF_RECORD_MISC_CPUMODE_MASK
}

/// From a word that holds the pid and then the tid.
pub(crate) fn task_of(word: u64) -> Task {
    Task { pid: Pid(word as u32), tid: Tid((word >> 32) as u32) }
}

/// `fields` begins at the mapping's address.
fn parse_mmap<'a>(raw: RawRecord<'a>, mut fields: Fields<'a>) -> Option<Mmap<'a>> {
    const LONGEST_BUILD_ID: u64 = 20;
    let start = ProcessAddress(fields.u64()?);
    let len = fields.u64()?;
    let offset = fields.u64()?;
    let mut identity = FileIdentity::Inode(0);
    let mut generation = 0;
    if raw.kind == PERF_RECORD_MMAP2 {
        if u32::from(raw.flags) & PERF_RECORD_MISC_MMAP_BUILD_ID == 0 {
            let _device = fields.u64()?;
            identity = FileIdentity::Inode(fields.u64()?);
            generation = fields.u64()?;
        } else {
            // The length is one byte, with three reserved ones after it.
            let id_len = fields.u32()? as u8;
            identity = FileIdentity::BuildId(fields.bytes(LONGEST_BUILD_ID)?.get(..id_len.into())?);
        }
        let _protection_and_flags = fields.u64()?;
    }
    Some(Mmap { start, len, offset, identity, generation, path: fields.name() })
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub fn record(kind: u32, words: &[u64]) -> Vec<u8> {
        let header = u64::from(kind) | (8 + 8 * words.len() as u64) << 48;
        [header].iter().chain(words).flat_map(|word| word.to_le_bytes()).collect()
    }

    #[test]
    fn a_record_of_unknown_kind_does_not_hide_the_next() {
        let bytes = [record(999, &[1, 2, 3, 4, 5]), record(998, &[]), record(PERF_RECORD_LOST, &[1, 42, 0, 0, 0, 0])];
        let bytes = bytes.concat();
        let bodies: Vec<_> = Layout::of_own_events(0b11).records(&bytes).map(|record| record.body).collect();
        assert!(matches!(bodies[..], [Body::Other, Body::Lost(42)]), "{bodies:?}");
    }

    #[test]
    fn fields_that_only_perf_asks_for_are_stepped_over() {
        let fields = PERF_SAMPLE_IP
            | PERF_SAMPLE_TID
            | PERF_SAMPLE_ADDR
            | PERF_SAMPLE_ID
            | PERF_SAMPLE_READ
            | PERF_SAMPLE_BRANCH_STACK
            | PERF_SAMPLE_REGS_USER
            | PERF_SAMPLE_STACK_USER;
        let layout = Layout {
            sample_type: fields.into(),
            read_format: (PERF_FORMAT_GROUP | PERF_FORMAT_ID).into(),
            branch_type: 0,
            register_mask: 1,
            has_trailer: true,
        };
        let head = [0x1000, 7 << 32 | 5, 0xdead, 33];
        let counts = [2, 100, 33, 200, 34];
        let branches = [1, 0x10, 0x20, 0];
        let user_state = [PERF_SAMPLE_REGS_ABI_64.into(), 0xaa, 16, 1, 2, 8];
        let bytes = record(PERF_RECORD_SAMPLE, &[&head[..], &counts, &branches, &user_state].concat());

        let raw = RawRecord::take(&mut Fields(&bytes)).unwrap();
        let parsed = layout.parse(raw).unwrap();
        assert_eq!(parsed.task, Task { pid: Pid(5), tid: Tid(7) });
        assert_eq!(layout.event_of(raw), Some(EventId(33)));
        let Body::Sample(sample) = parsed.body else { panic!("{parsed:?}") };
        assert_eq!(sample.registers, 0xaa_u64.to_le_bytes());
        assert_eq!(sample.stack, 1_u64.to_le_bytes());
    }
}

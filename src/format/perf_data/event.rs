//! One of a recording's events, and how the records that it wrote are laid out.

use nperf_sampler::{Body, EventKind, FileIdentity, Mmap, Record, Sample};

use super::fields::{Fields, Raw};
use crate::Unit;
use crate::pipeline::SECOND;
use crate::profile::Meta;

pub(super) const MMAP: u32 = 1;
pub(super) const LOST: u32 = 2;
pub(super) const COMM: u32 = 3;
pub(super) const EXIT: u32 = 4;
pub(super) const THROTTLE: u32 = 5;
pub(super) const FORK: u32 = 7;
pub(super) const SAMPLE: u32 = 9;
pub(super) const MMAP2: u32 = 10;
pub(super) const LOST_SAMPLES: u32 = 13;

// The bits of `sample_type`.
const IP: u64 = 1 << 0;
const TID: u64 = 1 << 1;
const TIME: u64 = 1 << 2;
const ADDR: u64 = 1 << 3;
const READ: u64 = 1 << 4;
const CALLCHAIN: u64 = 1 << 5;
const ID: u64 = 1 << 6;
const CPU: u64 = 1 << 7;
const PERIOD: u64 = 1 << 8;
const STREAM_ID: u64 = 1 << 9;
const RAW: u64 = 1 << 10;
const BRANCH_STACK: u64 = 1 << 11;
const REGS_USER: u64 = 1 << 12;
const STACK_USER: u64 = 1 << 13;
const IDENTIFIER: u64 = 1 << 16;

// The bits of the attribute's flags.
const EXCLUDE_USER: u64 = 1 << 4;
const EXCLUDE_KERNEL: u64 = 1 << 5;
const BY_FREQUENCY: u64 = 1 << 10;
const SAMPLE_ID_ALL: u64 = 1 << 18;
const USE_CLOCK_ID: u64 = 1 << 25;

// The flags of a record. Bit 13 means something else to each kind.
const MODE: u16 = 7;
const MODE_KERNEL: u16 = 1;
const MODE_USER: u16 = 2;
const MMAP_DATA: u16 = 1 << 13;
const COMM_EXEC: u16 = 1 << 13;
const FORK_MADE_UP: u16 = 1 << 13;
const MMAP_BUILD_ID: u16 = 1 << 14;

/// No clock and no period comes near these, and sums of larger ones would overflow.
const MAX_TIME: u64 = 1 << 62;
const MAX_PERIOD: u64 = 1 << 44;

#[derive(Clone)]
pub(super) struct Event {
    /// As the user spelled it, if the recording tells.
    pub stated_name: String,
    type_: u32,
    config: u64,
    /// A period or a frequency.
    rate: u64,
    sample_type: u64,
    read_format: u64,
    flags: u64,
    branch_type: u64,
    register_mask: u64,
    stack_bytes: u32,
    clock: u32,
}

impl Event {
    /// From a `perf_event_attr`, which has grown over the years.
    pub fn parse(attr: Fields<'_>) -> Option<Self> {
        Some(Self {
            stated_name: String::new(),
            type_: attr.word_at(0)? as u32,
            config: attr.word_at(1)?,
            rate: attr.word_at(2)?.min(MAX_PERIOD),
            sample_type: attr.word_at(3)?,
            read_format: attr.word_at(4)?,
            flags: attr.word_at(5)?,
            branch_type: attr.word_at(9).unwrap_or(0),
            register_mask: attr.word_at(10).unwrap_or(0),
            stack_bytes: attr.word_at(11).unwrap_or(0) as u32,
            clock: (attr.word_at(11).unwrap_or(0) >> 32) as u32,
        })
    }

    /// perf adds this one to learn of threads and mappings.
    pub fn is_dummy(&self) -> bool {
        (self.type_, self.config) == (1, 9)
    }

    /// On a hybrid CPU perf opens an event once for each type of core, under the PMU of that type.
    pub fn is_on_other_cores(&self, other: &Self) -> bool {
        let is_another_pmu = (self.type_, self.config >> 32) != (other.type_, other.config >> 32);
        is_another_pmu && self.name() == other.name()
    }

    pub fn is_monotonic(&self) -> bool {
        self.flags & USE_CLOCK_ID != 0 && self.clock == libc::CLOCK_MONOTONIC as u32
    }

    pub fn copies_stacks(&self) -> bool {
        self.has(STACK_USER)
    }

    pub fn name(&self) -> String {
        let modifier = match self.flags & (EXCLUDE_USER | EXCLUDE_KERNEL) {
            EXCLUDE_KERNEL => ":u",
            EXCLUDE_USER => ":k",
            _ => "",
        };
        match nperf_sampler::Event::numbered(self.type_, self.config) {
            Some(event) => event.name + modifier,
            None if self.stated_name.is_empty() => format!("event-{}-{:#x}{modifier}", self.type_, self.config),
            None => without_core_pmu(&self.stated_name),
        }
    }

    /// What the event tells of a profile.
    pub fn meta(&self) -> Meta {
        let known = nperf_sampler::Event::numbered(self.type_, self.config);
        let is_clock = known.is_some_and(|event| event.kind == EventKind::Clock);
        let (period, frequency) = match self.flags & BY_FREQUENCY {
            0 => (self.rate, 0),
            _ if is_clock => (SECOND.checked_div(self.rate).unwrap_or(0), self.rate),
            _ => (0, self.rate),
        };
        let unit = if is_clock { Unit::Nanoseconds } else { Unit::Events };
        Meta { event: self.name(), unit, period, frequency, stack_bytes: self.stack_bytes.into(), ..Meta::default() }
    }

    fn has(&self, field: u64) -> bool {
        self.sample_type & field != 0
    }

    /// A field that has these others before it in a sample, and those after it at the end of any other record.
    fn find(&self, record: Raw<'_>, field: u64, before: u64, after: u64) -> Option<u64> {
        let count = |fields: u64| u64::from((self.sample_type & fields).count_ones());
        let index = match record.kind {
            _ if !self.has(field) => return None,
            SAMPLE => count(before),
            _ if self.flags & SAMPLE_ID_ALL == 0 => return None,
            _ => (record.body.len() as u64 / 8).checked_sub(count(after) + 1)?,
        };
        Fields(record.body).word_at(index)
    }

    /// The id of the event that wrote a record. perf sees to it that all its events have that in the same place.
    pub fn id_in(&self, record: Raw<'_>) -> Option<u64> {
        self.find(record, IDENTIFIER, 0, 0).or_else(|| self.find(record, ID, IP | TID | TIME | ADDR, STREAM_ID | CPU))
    }

    /// 0 for what perf made up from /proc, and `None` for a time that cannot be.
    pub fn time_in(&self, record: Raw<'_>) -> Option<u64> {
        match self.find(record, TIME, IDENTIFIER | IP | TID, ID | STREAM_ID | CPU | IDENTIFIER) {
            None | Some(u64::MAX) => Some(0),
            time => time.filter(|&time| time < MAX_TIME),
        }
    }

    /// `walks` is whether its registers and its copy of the stack are of use.
    pub fn sample<'a>(&self, raw: Raw<'a>, time: u64, walks: bool) -> Option<Record<'a>> {
        let mut fields = Fields(raw.body);
        let mut next = |field| if self.has(field) { fields.u64().map(Some) } else { Some(None) };
        let (_, ip, task, _, _) = (next(IDENTIFIER)?, next(IP)?, next(TID)?.unwrap_or(0), next(TIME)?, next(ADDR)?);
        let (_, _, cpu, period) = (next(ID)?, next(STREAM_ID)?, next(CPU)?, next(PERIOD)?);
        if period.is_some_and(|period| period > MAX_PERIOD) {
            return None;
        }
        let in_kernel = raw.flags & MODE == MODE_KERNEL;
        let mut sample = Sample { ip: ip.unwrap_or(0), in_kernel, period, ..Sample::default() };
        if self.has(READ) {
            self.skip_counts(&mut fields)?;
        }
        if self.has(CALLCHAIN) {
            sample.chain = fields.u64().and_then(|count| fields.words(count))?;
        }
        if walks && self.has(REGS_USER) && self.has(STACK_USER) {
            self.skip_raw_and_branches(&mut fields)?;
            const ABI_64: u64 = 2;
            let abi = fields.u64()?;
            let registers = fields.words(if abi == 0 { 0 } else { self.register_mask.count_ones().into() })?;
            let stack = fields.u64().and_then(|len| fields.bytes(len))?;
            if abi == ABI_64 {
                let valid = if stack.is_empty() { 0 } else { fields.u64()? };
                (sample.register_mask, sample.registers) = (self.register_mask, registers);
                sample.stack = Fields(stack).bytes(valid)?;
            }
        }
        let (pid, tid) = match (task as i32, (task >> 32) as i32) {
            (..0, _) | (_, ..0) => (u32::MAX, u32::MAX),
            (0, _) | (_, 0) => (0, 0),
            (pid, tid) => (pid as u32, tid as u32),
        };
        let cpu = cpu.and_then(|cpu| u16::try_from(cpu as u32).ok()).map(u32::from);
        Some(Record { time, pid, tid, cpu, event: 0, body: Body::Sample(sample) })
    }

    fn skip_counts(&self, fields: &mut Fields<'_>) -> Option<()> {
        const TIMES: u64 = 0b11;
        const ID_AND_LOST: u64 = 0b1_0100;
        const GROUP: u64 = 0b1000;
        let count = |bits: u64| u64::from((self.read_format & bits).count_ones());
        let members = if count(GROUP) == 0 { 1 } else { fields.u64()? };
        fields.words(count(TIMES))?;
        fields.words(members.checked_mul(1 + count(ID_AND_LOST))?).map(drop)
    }

    fn skip_raw_and_branches(&self, fields: &mut Fields<'_>) -> Option<()> {
        const HARDWARE_INDEX: u32 = 17;
        const COUNTERS: u32 = 19;
        if self.has(RAW) {
            fields.u32().and_then(|len| fields.bytes(len.into()))?;
        }
        if self.has(BRANCH_STACK) {
            let branches = fields.u64()?;
            fields.words(self.branch_type >> HARDWARE_INDEX & 1)?;
            fields.words(branches.checked_mul(3 + (self.branch_type >> COUNTERS & 1))?)?;
        }
        Some(())
    }
}

/// `cpu_atom/inst_retired.any/u` becomes `inst_retired.any:u`.
fn without_core_pmu(name: &str) -> String {
    match name.split('/').collect::<Vec<_>>()[..] {
        [pmu, event, modifiers] if pmu.starts_with("cpu_") || pmu.starts_with("armv") => {
            if modifiers.is_empty() {
                event.into()
            } else {
                format!("{event}:{modifiers}")
            }
        }
        _ => name.into(),
    }
}

/// A record other than a sample.
pub(super) enum Change<'a> {
    Task(Record<'a>),
    /// With the generation of the file's inode, or 0.
    Mapping(Record<'a>, Mmap<'a>, u64),
    KernelMapping(Mmap<'a>),
    None,
}

impl<'a> Change<'a> {
    pub fn parse(raw: Raw<'a>, time: u64) -> Option<Self> {
        let mut fields = Fields(raw.body);
        let record = |pid, tid, body| Record { time, pid, tid, cpu: None, event: 0, body };
        let (first, second) = (fields.u32()?, fields.u32()?);
        Some(match raw.kind {
            COMM => {
                let name = fields.name();
                Self::Task(record(first, second, Body::Comm { name, exec: raw.flags & COMM_EXEC != 0 }))
            }
            EXIT => Self::Task(record(first, fields.u32()?, Body::Exit)),
            // A task that perf found in /proc has long had its own name and mappings, and they follow.
            FORK if raw.flags & FORK_MADE_UP == 0 => {
                let (tid, parent_tid) = (fields.u32()?, fields.u32()?);
                Self::Task(record(first, tid, Body::Fork { parent_pid: second, parent_tid }))
            }
            MMAP | MMAP2 if raw.flags & MMAP_DATA == 0 => {
                let (start, len, offset) = (fields.u64()?, fields.u64()?, fields.u64()?);
                let (identity, generation) = match raw.kind {
                    MMAP => (FileIdentity::Inode(0), 0),
                    _ => match fields.bytes(32)? {
                        [len, _, _, _, id @ ..] if raw.flags & MMAP_BUILD_ID != 0 => {
                            (FileIdentity::BuildId(id[..20].get(..usize::from(*len))?), 0)
                        }
                        file => (FileIdentity::Inode(Fields(file).word_at(1)?), Fields(file).word_at(2)?),
                    },
                };
                let map = Mmap { start, len, offset, identity, path: fields.name() };
                match raw.flags & MODE {
                    MODE_USER => Self::Mapping(record(first, second, Body::Other), map, generation),
                    MODE_KERNEL => Self::KernelMapping(map),
                    _ => Self::None,
                }
            }
            _ => Self::None,
        })
    }
}

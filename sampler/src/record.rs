//! The kernel's records: how they are laid out, and their typed form.

use perf_event_open_sys::bindings::*;

use crate::ring::Window;
use crate::tops::StackTops;

/// Something that happened to a thread.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    /// CLOCK_MONOTONIC, in nanoseconds.
    pub time: u64,
    /// The process; 0 for the idle task, or one outside this PID namespace.
    pub pid: u32,
    /// The thread.
    pub tid: u32,
    /// Where it happened.
    pub cpu: Option<u32>,
    /// The id of the event that wrote it.
    pub event: u64,
    /// What happened.
    pub body: Body<'a>,
}

/// What a [`Record`] says.
#[derive(Clone, Copy, Debug)]
pub enum Body<'a> {
    /// The thread was sampled.
    Sample(Sample<'a>),
    /// The process mapped code.
    Mmap(Mmap<'a>),
    /// The thread has a new name.
    Comm {
        /// At most 15 bytes, of any kind.
        name: &'a [u8],
        /// The process began another program.
        exec: bool,
    },
    /// The thread is new, and its process too unless that is the parent's.
    Fork {
        /// The process that started it.
        parent_pid: u32,
        /// The thread that started it.
        parent_tid: u32,
    },
    /// The thread is ending.
    Exit,
    /// The thread got a CPU.
    SwitchIn,
    /// The thread left its CPU.
    SwitchOut {
        /// It was still runnable.
        preempted: bool,
    },
    /// The ring was full, and that many records of any kind were dropped.
    Lost(u64),
    /// The kernel paused the event until its next tick.
    Throttle,
    /// A kind that nperf has no use for, or does not know.
    Other,
}

/// A thread's state at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sample<'a> {
    /// Where it was executing, in user code or the kernel.
    pub ip: u64,
    /// Whether `ip` is in the kernel.
    pub in_kernel: bool,
    /// How much of the event the sample stands for, unless the period is fixed.
    pub period: Option<u64>,
    /// The kernel's own walk: native-endian addresses, leaf first, with `PERF_CONTEXT_*` markers.
    pub chain: &'a [u8],
    /// Which registers `registers` holds.
    pub register_mask: u64,
    /// The user registers. Empty for a kernel thread or 32-bit code.
    pub registers: &'a [u8],
    /// The user stack, from the stack pointer up.
    pub stack: &'a [u8],
}

impl Sample<'_> {
    fn chain_in(&self, context: u64) -> impl Iterator<Item = u64> {
        let words = self.chain.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word));
        words.skip_while(move |&word| word != context).skip(1).take_while(|&word| word < PERF_CONTEXT_MAX)
    }

    /// The kernel's frames, leaf first. All but the first are return addresses.
    pub fn kernel_chain(&self) -> impl Iterator<Item = u64> {
        self.chain_in(PERF_CONTEXT_KERNEL)
    }

    /// The user frames that the kernel found by frame pointers, leaf first. Only perf asks for these.
    pub fn user_chain(&self) -> impl Iterator<Item = u64> {
        self.chain_in(PERF_CONTEXT_USER)
    }
}

/// What tells a mapped file from another one at the same path.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Copy)]
pub enum FileIdentity<'a> {
    /// The id in its ELF note.
    BuildId(&'a [u8]),
    /// Its inode number, which is 0 for anonymous memory.
    Inode(u64),
}

/// A range of executable memory.
#[derive(Clone, Copy, Debug)]
pub struct Mmap<'a> {
    /// Its first address.
    pub start: u64,
    /// Its length in bytes.
    pub len: u64,
    /// Where in the file it starts.
    pub offset: u64,
    /// Which file.
    pub identity: FileIdentity<'a>,
    /// As the process sees it. Anonymous memory has `//anon`, a name in brackets or nothing.
    pub path: &'a [u8],
}

/// What all the events of one sampler put in their samples.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// Whether they state their period.
    pub has_period: bool,
    /// Which user registers they hold.
    pub register_mask: u64,
}

/// A record's header: kind, flags and length in bytes.
fn split_header(word: u64) -> (u32, u32, usize) {
    (word as u32, (word >> 32) as u16 as u32, (word >> 48) as usize)
}

/// The stack pointer's bit in a mask of registers.
const STACK_POINTER: u64 = 1 << if cfg!(target_arch = "aarch64") { 31 } else { 7 };

/// Every record but a sample ends in these words: thread, time, CPU and event id.
const TRAILER: usize = 32;

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn bytes(&mut self, len: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(len).ok()?)
    }

    fn word(&mut self) -> Option<u64> {
        self.bytes(8)?.first_chunk().copied().map(u64::from_ne_bytes)
    }

    fn pair(&mut self) -> Option<(u32, u32)> {
        self.word().map(|word| (word as u32, (word >> 32) as u32))
    }

    fn text(&mut self) -> &'a [u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

impl Layout {
    pub(crate) fn sample_type(self) -> u64 {
        let period = if self.has_period { PERF_SAMPLE_PERIOD } else { 0 };
        let fields = PERF_SAMPLE_IDENTIFIER
            | PERF_SAMPLE_IP
            | PERF_SAMPLE_TID
            | PERF_SAMPLE_TIME
            | PERF_SAMPLE_CPU
            | period
            | PERF_SAMPLE_CALLCHAIN
            | PERF_SAMPLE_REGS_USER
            | PERF_SAMPLE_STACK_USER;
        fields.into()
    }

    fn register_bytes(self) -> u64 {
        8 * u64::from(self.register_mask.count_ones())
    }

    /// The length and time of the first record, unless there is none that is whole.
    pub(crate) fn peek(window: Window<'_>) -> Option<(usize, u64)> {
        let (kind, _, len) = split_header(window.word(0)?);
        if len < 8 || len > window.len() || !len.is_multiple_of(8) {
            return None;
        }
        let time_at = if kind == PERF_RECORD_SAMPLE { Some(32) } else { len.checked_sub(TRAILER - 8) };
        Some((len, time_at.filter(|&at| at >= 8 && at < len).and_then(|at| window.word(at)).unwrap_or(0)))
    }

    /// Appends the first record, which is `len` bytes long, less the part of a sample's stack that the kernel
    /// reserved but did not fill, or that lies above the thread's top.
    pub(crate) fn copy(self, window: Window<'_>, len: usize, tops: &StackTops, out: &mut Vec<u8>) {
        let Some((size_at, valid)) = self.useful_stack(window, len, tops) else {
            return window.copy_to(len, out);
        };
        let (start, kept) = (out.len(), valid.next_multiple_of(8));
        window.copy_to(size_at + 8 + kept, out);
        out.extend_from_slice(&(valid as u64).to_ne_bytes());
        out[start + size_at..][..8].copy_from_slice(&(kept as u64).to_ne_bytes());
        out[start + 6..][..2].copy_from_slice(&((size_at + 16 + kept) as u16).to_ne_bytes());
    }

    /// Where a sample states the size of its stack, and how much of that is of use.
    fn useful_stack(self, window: Window<'_>, len: usize, tops: &StackTops) -> Option<(usize, usize)> {
        let small = |at| window.word(at).filter(|&word| word < len as u64).map(|word| word as usize);
        if split_header(window.word(0)?).0 != PERF_RECORD_SAMPLE {
            return None;
        }
        let chain_at = if self.has_period { 56 } else { 48 };
        let abi_at = chain_at + 8 + 8 * small(chain_at)?;
        let size_at = abi_at + 8 + if small(abi_at)? == 0 { 0 } else { self.register_bytes() as usize };
        let (size, valid) = (small(size_at)?, small(len - 8)?);
        let sp_at = abi_at + 8 + 8 * (self.register_mask & (STACK_POINTER - 1)).count_ones() as usize;
        let sp = window.word(sp_at).filter(|_| self.register_mask & STACK_POINTER != 0 && sp_at < size_at);
        let below_top = sp.and_then(|sp| tops.useful_bytes((window.word(24)? >> 32) as u32, sp));
        let useful = below_top.map_or(valid, |bytes| bytes.min(valid as u64) as usize);
        (size > 0 && size_at + 16 + size == len && valid <= size).then_some((size_at, useful))
    }

    /// The records in `bytes`. One that is malformed is skipped.
    pub fn records(self, mut bytes: &[u8]) -> impl Iterator<Item = Record<'_>> {
        let next = move || {
            let (kind, flags, len) = split_header(Reader(bytes).word()?);
            Some(self.parse(kind, flags, bytes.split_off(..len)?.get(8..)?))
        };
        std::iter::from_fn(next).flatten()
    }

    fn parse(self, kind: u32, flags: u32, bytes: &[u8]) -> Option<Record<'_>> {
        if kind == PERF_RECORD_SAMPLE {
            return self.parse_sample(flags, Reader(bytes));
        }
        let (fields, trailer) = bytes.split_at_checked(bytes.len().checked_sub(TRAILER)?)?;
        let (mut fields, mut trailer) = (Reader(fields), Reader(trailer));
        let ((mut pid, mut tid), time, (cpu, _), event) =
            (trailer.pair()?, trailer.word()?, trailer.pair()?, trailer.word()?);
        let body = match kind {
            PERF_RECORD_MMAP2 => {
                (pid, tid) = fields.pair()?;
                Body::Mmap(parse_mmap(flags, fields)?)
            }
            PERF_RECORD_COMM => {
                (pid, tid) = fields.pair()?;
                Body::Comm { name: fields.text(), exec: flags & PERF_RECORD_MISC_COMM_EXEC != 0 }
            }
            PERF_RECORD_FORK | PERF_RECORD_EXIT => {
                let (parent_pid, parent_tid);
                ((pid, parent_pid), (tid, parent_tid)) = (fields.pair()?, fields.pair()?);
                if kind == PERF_RECORD_FORK { Body::Fork { parent_pid, parent_tid } } else { Body::Exit }
            }
            PERF_RECORD_SWITCH | PERF_RECORD_SWITCH_CPU_WIDE if flags & PERF_RECORD_MISC_SWITCH_OUT == 0 => {
                Body::SwitchIn
            }
            PERF_RECORD_SWITCH | PERF_RECORD_SWITCH_CPU_WIDE => {
                Body::SwitchOut { preempted: flags & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT != 0 }
            }
            PERF_RECORD_LOST => Body::Lost(fields.word().and(fields.word())?),
            PERF_RECORD_LOST_SAMPLES => Body::Lost(fields.word()?),
            PERF_RECORD_THROTTLE => Body::Throttle,
            _ => Body::Other,
        };
        Some(Record { time, pid, tid, cpu: Some(cpu), event, body })
    }

    fn parse_sample(self, flags: u32, mut fields: Reader<'_>) -> Option<Record<'_>> {
        let (event, ip, (pid, tid), time, (cpu, _)) =
            (fields.word()?, fields.word()?, fields.pair()?, fields.word()?, fields.pair()?);
        let period = if self.has_period { Some(fields.word()?) } else { None };
        let chain_len = fields.word()?.checked_mul(8)?;
        let chain = fields.bytes(chain_len)?;
        let abi = fields.word()?;
        let registers = fields.bytes(if abi == 0 { 0 } else { self.register_bytes() })?;
        let size = fields.word()?;
        let stack = fields.bytes(size)?;
        let valid = if size == 0 { 0 } else { fields.word()?.min(size) };
        let sample = Sample {
            ip,
            in_kernel: flags & PERF_RECORD_MISC_CPUMODE_MASK == PERF_RECORD_MISC_KERNEL,
            period,
            chain,
            register_mask: self.register_mask,
            registers: if abi == PERF_SAMPLE_REGS_ABI_64.into() { registers } else { &[] },
            stack: &stack[..valid as usize],
        };
        Some(Record { time, pid, tid, cpu: Some(cpu), event, body: Body::Sample(sample) })
    }
}

fn parse_mmap(flags: u32, mut fields: Reader<'_>) -> Option<Mmap<'_>> {
    let (start, len, offset) = (fields.word()?, fields.word()?, fields.word()?);
    let identity = fields.bytes(24)?;
    let identity = if flags & PERF_RECORD_MISC_MMAP_BUILD_ID == 0 {
        FileIdentity::Inode(Reader(&identity[8..]).word()?)
    } else {
        FileIdentity::BuildId(identity[4..].get(..identity[0].into())?)
    };
    let _protection_and_flags = fields.word()?;
    Some(Mmap { start, len, offset, identity, path: fields.text() })
}

#[cfg(test)]
mod tests {
    use super::*;

    const LAYOUT: Layout = Layout { has_period: true, register_mask: 0b11 };

    fn record(kind: u32, words: &[u64]) -> Vec<u8> {
        let header = u64::from(kind) | (8 + 8 * words.len() as u64) << 48;
        [header].iter().chain(words).flat_map(|word| word.to_ne_bytes()).collect()
    }

    #[test]
    fn a_sample_is_the_same_wherever_it_wraps_and_loses_only_its_padding() {
        let head = [9, 0x1000, 7 << 32 | 5, 123, 1, 1000, 2, PERF_CONTEXT_KERNEL, 0xff, 2, 10, 11];
        let sample = record(PERF_RECORD_SAMPLE, &[&head[..], &[64, 1, 2, 3, 0, 0, 0, 0, 0, 20]].concat());
        for end in (0..=sample.len()).step_by(8) {
            let (window, mut copy) = (Window(&sample[..end], &sample[end..]), Vec::new());
            assert_eq!(Layout::peek(window), Some((sample.len(), 123)));
            LAYOUT.copy(window, sample.len(), &StackTops::default(), &mut copy);
            assert_eq!(copy.len(), sample.len() - 40);
            let records: Vec<_> = LAYOUT.records(&copy).collect();
            let [Record { pid: 5, tid: 7, event: 9, body: Body::Sample(parsed), .. }] = records[..] else {
                panic!("{records:?}")
            };
            assert_eq!(parsed.stack, &sample[112..132]);
            assert_eq!(parsed.kernel_chain().collect::<Vec<_>>(), [0xff]);
        }
    }

    #[test]
    fn only_the_named_threads_stack_is_cut_at_its_top() {
        let (layout, tops) = (Layout { has_period: false, register_mask: 1 | STACK_POINTER }, StackTops::default());
        tops.set(7, Some(0x5010));
        for (tid, sp, expected) in [(7, 0x5000, 16), (7, 0x4000, 32), (7, 0x6000, 32), (7 + 4096, 0x5000, 32)] {
            let sample = record(PERF_RECORD_SAMPLE, &[9, 0x1000, tid << 32, 123, 1, 0, 2, 0, sp, 32, 1, 2, 3, 4, 32]);
            let mut copy = Vec::new();
            layout.copy(Window(&sample, &[]), sample.len(), &tops, &mut copy);
            let body = layout.records(&copy).next().unwrap().body;
            assert!(matches!(body, Body::Sample(sample) if sample.stack.len() == expected), "{body:?}");
        }
    }

    #[test]
    fn a_record_of_unknown_kind_does_not_hide_the_next() {
        let bytes = [record(999, &[1, 2, 3, 4, 5]), record(998, &[]), record(PERF_RECORD_LOST, &[1, 42, 0, 0, 0, 0])];
        let bytes = bytes.concat();
        let bodies: Vec<_> = LAYOUT.records(&bytes).map(|record| record.body).collect();
        assert!(matches!(bodies[..], [Body::Other, Body::Lost(42)]), "{bodies:?}");
    }

    #[test]
    fn random_records_never_panic_or_grow() {
        let (mut dice, tops) = (fastrand::Rng::with_seed(2), StackTops::default());
        for _ in 0..20_000 {
            let words: Vec<_> =
                (0..dice.usize(..30)).map(|_| dice.u64(..) >> dice.choice([0, 58, 62]).unwrap()).collect();
            let bytes = record(dice.choice([dice.clone().u32(..22), PERF_RECORD_SAMPLE]).unwrap(), &words);
            let mut copy = Vec::new();
            LAYOUT.copy(Window(&bytes, &[]), bytes.len(), &tops, &mut copy);
            assert!(copy.len() <= bytes.len() && LAYOUT.records(&copy).count() <= 1);
        }
    }
}

//! The tracepoint `sched:sched_waking`, which fires on the thread that makes another runnable.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;

use crate::event::Tracefs;
use crate::ids::{KernelAddress, Tid};
use crate::record::Sample;

const NAME: &str = "sched:sched_waking";
/// The bits of `common_flags`, as in the kernel's `include/linux/trace_events.h`.
const IN_INTERRUPT: u8 = 0x08 | 0x40;
const IN_SOFT_INTERRUPT: u8 = 0x10;
/// A packet for this machine is received under one of these, before its sender returns. Which it is depends on the kernel.
const SENDING_FUNCTIONS: [&[u8]; 3] = [b"__dev_queue_xmit", b"ip_finish_output2", b"ip6_finish_output2"];
/// None of those is longer. A module's symbols are in no order, so the next one may be anywhere.
const LONGEST_FUNCTION: u64 = 16 << 10;

/// How to open the tracepoint, and how to read its records.
#[derive(Clone, Debug)]
pub struct Waking {
    pub(crate) id: u64,
    /// Offsets in a sample's raw data.
    flags_at: usize,
    current_at: usize,
    woken_at: usize,
    /// Where the [`SENDING_FUNCTIONS`] are, if the kernel says.
    sending: Vec<Range<KernelAddress>>,
}

/// One firing of the tracepoint. Its ids are those of the root PID namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wake {
    /// The thread that was on the CPU.
    pub current: Tid,
    /// The thread that becomes runnable.
    pub woken: Tid,
    /// Whose doing it was.
    pub context: WakeContext,
}

/// What the CPU was doing when it woke a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WakeContext {
    /// The current thread's own work.
    Thread,
    /// An interrupt, such as a timer's. The current thread is a bystander.
    Interrupt,
    /// The deferred part of one, as for a packet from another machine.
    SoftInterrupt,
}

impl Waking {
    /// Fails unless this process may read tracefs.
    pub fn find() -> io::Result<Self> {
        let tracefs = Tracefs::open()?;
        let sending = File::open("/proc/kallsyms").map(|list| sending_functions_in(BufReader::new(list)));
        Self::new(tracefs.id(NAME)?, &tracefs.format(NAME)?, sending.unwrap_or_default())
            .ok_or_else(|| io::ErrorKind::InvalidData.into())
    }

    /// `format` is the text of the tracepoint's file of that name.
    pub fn new(id: u64, format: &str, sending: Vec<Range<KernelAddress>>) -> Option<Self> {
        Some(Self {
            id,
            flags_at: offset_of("common_flags", format)?,
            current_at: offset_of("common_pid", format)?,
            woken_at: offset_of("pid", format)?,
            sending,
        })
    }

    /// Gives `None` for a sample that is too short.
    pub fn read(&self, sample: &Sample<'_>) -> Option<Wake> {
        let tid_at = |at| Some(Tid(u32::from_ne_bytes(*sample.raw.get(at..)?.first_chunk()?)));
        let flags = sample.raw.get(self.flags_at)?;
        let is_sending =
            || sample.kernel_chain().any(|address| self.sending.iter().any(|function| function.contains(&address)));
        let context = if flags & IN_INTERRUPT != 0 {
            WakeContext::Interrupt
        } else if flags & IN_SOFT_INTERRUPT != 0 && !is_sending() {
            WakeContext::SoftInterrupt
        } else {
            WakeContext::Thread
        };
        Some(Wake { current: tid_at(self.current_at)?, woken: tid_at(self.woken_at)?, context })
    }
}

/// A field's line reads like `field:pid_t pid; offset:24; size:4; signed:1;`.
fn offset_of(field: &str, format: &str) -> Option<usize> {
    format.lines().find_map(|line| {
        let (declaration, rest) = line.split_once(';')?;
        let (offset, _) = rest.trim_start().strip_prefix("offset:")?.split_once(';')?;
        (declaration.rsplit(' ').next() == Some(field)).then(|| offset.parse().ok())?
    })
}

/// A line of `kallsyms` reads `ADDRESS KIND NAME`, and a function ends where the next line's begins.
fn sending_functions_in(list: impl BufRead) -> Vec<Range<KernelAddress>> {
    let mut functions = Vec::new();
    let mut open: Option<u64> = None;
    for line in list.split(b'\n').map_while(Result::ok) {
        // The compiler may have added a suffix such as `.isra.0` to the name.
        let mut fields = line.split(|&byte| byte.is_ascii_whitespace() || byte == b'.');
        let (Some(digits), Some(name)) = (fields.next(), fields.nth(1)) else { continue };
        let address = || u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
        if let Some(start) = open.take()
            && let Some(end) = address().filter(|end| end.wrapping_sub(start) <= LONGEST_FUNCTION)
        {
            functions.push(KernelAddress(start)..KernelAddress(end));
        }
        if SENDING_FUNCTIONS.contains(&name) {
            open = address();
        }
    }
    functions
}

#[cfg(test)]
mod tests {
    use perf_event_open_sys::bindings::PERF_CONTEXT_KERNEL;

    use super::*;

    const FORMAT: &str = "name: sched_waking\nformat:\n\
        \tfield:unsigned char common_flags;\toffset:2;\tsize:1;\tsigned:0;\n\
        \tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;\n\n\
        \tfield:pid_t pid;\toffset:8;\tsize:4;\tsigned:1;\n";

    #[test]
    fn an_interrupt_is_not_its_bystanders_doing_but_a_local_packet_is_its_senders() {
        let symbols =
            "0100 T __pfx___dev_queue_xmit\n0110 T __dev_queue_xmit\n0200 t ip_finish_output2.isra.0\n0280 t next\n";
        let waking = Waking::new(1, FORMAT, sending_functions_in(symbols.as_bytes())).unwrap();
        for (flags, caller, context) in [
            (0x01, 0x300, WakeContext::Thread),
            (0x09, 0x150, WakeContext::Interrupt),
            (0x11, 0x300, WakeContext::SoftInterrupt),
            (0x11, 0x150, WakeContext::Thread),
            (0x11, 0x250, WakeContext::Thread),
        ] {
            let raw = [0, 0, flags, 0, 7, 0, 0, 0, 9, 0, 0, 0];
            let chain = [PERF_CONTEXT_KERNEL, 0x900, caller].map(u64::to_le_bytes);
            let sample = Sample { raw: &raw, chain: chain.as_flattened(), ..Sample::default() };
            assert_eq!(waking.read(&sample), Some(Wake { current: Tid(7), woken: Tid(9), context }));
            assert_eq!(waking.read(&Sample { raw: &raw[..11], ..sample }), None);
        }
    }
}

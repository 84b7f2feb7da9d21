//! A made-up program for tests, whose functions are numbers and whose stacks are chains of frame pointers.

use nperf_sampler::Sample;
use nperf_sampler::procfs::BlockedAt;

use super::scripted::Script;
use crate::base::{ModuleAddress, ProcessAddress, Tid};

/// Its `maps` file. No such file exists, so a walk has only frame pointers to go by.
pub(crate) const MAPS: &str = "400000-500000 r-xp 0 8:1 7 /nonexistent/app\n";
const CODE: u64 = 0x40_0000;
const FUNCTION_BYTES: u64 = 0x100;
const STACK_TOP: u64 = 0x7000_0000;
/// Each frame has only its caller's frame pointer and the return address.
pub(crate) const FRAME_BYTES: usize = 16;

/// perf's bits for the frame pointer, the stack pointer and the program counter, which come in that order.
#[cfg(target_arch = "x86_64")]
const REGISTER_MASK: u64 = 1 << 6 | 1 << 7 | 1 << 8;
#[cfg(target_arch = "aarch64")]
const REGISTER_MASK: u64 = 1 << 29 | 1 << 31 | 1 << 32;

/// The number of the function at an offset in the program's file.
pub(crate) fn function_at(address: ModuleAddress) -> u64 {
    address.0 / FUNCTION_BYTES
}

/// A thread's registers and stack at one moment.
#[derive(Clone)]
pub(crate) struct ThreadImage {
    place: BlockedAt,
    registers: Vec<u8>,
    stack: Vec<u8>,
}

impl ThreadImage {
    /// A thread in those functions, outermost first. There are at least two.
    pub fn calling(functions: &[u64]) -> Self {
        let middle_of = |function: u64| CODE + function * FUNCTION_BYTES + FUNCTION_BYTES / 2;
        let (&leaf, callers) = functions.split_last().unwrap();
        let mut words_from_top = Vec::new();
        let mut frame_pointer = 0;
        for &caller in callers {
            words_from_top.extend([middle_of(caller), frame_pointer]);
            frame_pointer = STACK_TOP - size_of_val(&words_from_top[..]) as u64;
        }
        Self {
            place: BlockedAt {
                pc: ProcessAddress(middle_of(leaf)),
                sp: ProcessAddress(frame_pointer),
                arguments: None,
            },
            registers: [frame_pointer, frame_pointer, middle_of(leaf)].into_iter().flat_map(u64::to_ne_bytes).collect(),
            stack: words_from_top.into_iter().rev().flat_map(u64::to_ne_bytes).collect(),
        }
    }

    /// A sample of it, for which the kernel copied up to that many bytes of the stack.
    pub fn sample(&self, copied_bytes: usize) -> Sample<'_> {
        Sample {
            ip: self.place.pc.0,
            register_mask: REGISTER_MASK,
            registers: &self.registers,
            stack: &self.stack[..copied_bytes.min(self.stack.len())],
            ..Sample::default()
        }
    }

    /// Makes it what the machine shows of that thread's memory.
    pub fn show(&self, script: &Script, tid: Tid) {
        script.set_stack(tid, self.place.sp, &self.stack);
    }

    /// Also has /proc say that the thread is asleep there.
    pub fn show_asleep(&self, script: &Script, tid: Tid) {
        self.show(script, tid);
        script.set_blocked(tid, Some(self.place));
    }
}

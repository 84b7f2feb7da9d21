//! The register values of one frame, and which of them are known.

use crate::arch::{ARM, COUNT, PC, PERF_ORDER, SP};

/// The user registers of a thread.
#[derive(Clone, Copy, Debug)]
pub struct Registers {
    values: [u64; COUNT],
    known: u32,
    pc: u64,
}

impl Registers {
    /// What to ask for in `sample_regs_user`: the general registers and the program counter.
    pub const PERF_MASK: u64 = if ARM { (1 << 33) - 1 } else { 0xff_01ff };

    /// Reads a sample's registers: one native-endian word for each bit of `mask`.
    ///
    /// Gives `None` if `values` is too short, or the program counter or stack pointer is not among them.
    pub fn from_perf(mask: u64, values: &[u8]) -> Option<Self> {
        let mut registers = Self { values: [0; COUNT], known: 0, pc: 0 };
        let mut words = values.as_chunks::<8>().0.iter();
        let mut pc = None;
        for (bit, &register) in PERF_ORDER.iter().enumerate() {
            if mask >> bit & 1 == 1 {
                let value = u64::from_ne_bytes(*words.next()?);
                if register == PC { pc = Some(value) } else { registers.set(register, Some(value)) }
            }
        }
        registers.pc = pc?;
        registers.get(SP).map(|_| registers)
    }

    /// The registers of a blocked thread, as far as `/proc/PID/task/TID/syscall` tells them.
    pub fn from_pc_sp(pc: u64, sp: u64) -> Self {
        let mut registers = Self { values: [0; COUNT], known: 0, pc };
        registers.set(SP, Some(sp));
        registers
    }

    /// The program counter.
    #[inline]
    pub fn pc(&self) -> u64 {
        self.pc
    }

    /// The stack pointer.
    #[inline]
    pub fn sp(&self) -> u64 {
        self.values[usize::from(SP)]
    }

    #[inline]
    pub(crate) fn set_pc(&mut self, pc: u64) {
        self.pc = pc;
    }

    #[inline]
    pub(crate) fn get(&self, register: u8) -> Option<u64> {
        self.values.get(usize::from(register)).copied().filter(|_| self.known >> register & 1 == 1)
    }

    /// Ignores registers that are not tracked. A forgotten stack pointer keeps its value, as a lower bound.
    #[inline]
    pub(crate) fn set(&mut self, register: u8, value: Option<u64>) {
        let Some(stored) = self.values.get_mut(usize::from(register)) else { return };
        *stored = value.unwrap_or(*stored);
        self.known = self.known & !(1 << register) | u32::from(value.is_some()) << register;
    }

    /// Forgets every register outside the bit set.
    #[inline]
    pub(crate) fn keep(&mut self, set: u32) {
        self.known &= set;
    }
}

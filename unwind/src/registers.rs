//! Holds the register values of one frame, and which of them are known.

use crate::arch::{self, COUNT, PC, PERF_ORDER, SP};

/// A set of general registers.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub(crate) struct RegisterSet(u32);

impl RegisterSet {
    pub const EMPTY: Self = Self(0);

    /// The registers that a function must hand back unchanged.
    pub const PRESERVED: Self = {
        let mut set = Self::EMPTY;
        let mut index = 0;
        while index < arch::PRESERVED.len() {
            set = set.with(arch::PRESERVED[index]);
            index += 1;
        }
        set
    };

    #[inline]
    pub const fn with(self, register: u8) -> Self {
        Self(self.0 | 1 << register)
    }

    #[inline]
    fn without(self, register: u8) -> Self {
        Self(self.0 & !(1 << register))
    }

    #[inline]
    pub fn contains(self, register: u8) -> bool {
        self.0 & 1 << register != 0
    }
}

/// The user registers of a thread.
#[derive(Clone, Copy, Debug)]
pub struct Registers {
    values: [u64; COUNT],
    known: RegisterSet,
    pc: u64,
}

impl Registers {
    /// What to ask for in `sample_regs_user`: the general registers and the program counter.
    pub const PERF_MASK: u64 = arch::PERF_MASK;

    const UNKNOWN: Self = Self { values: [0; COUNT], known: RegisterSet::EMPTY, pc: 0 };

    /// Reads a sample's registers: one native-endian word for each bit of `mask`.
    ///
    /// Gives `None` if `values` is too short, or the program counter or stack pointer is not among them.
    pub fn from_perf(mask: u64, values: &[u8]) -> Option<Self> {
        let (words, _) = values.as_chunks();
        let mut words = words.iter();
        let mut registers = Self::UNKNOWN;
        let mut pc = None;
        for (bit, &register) in PERF_ORDER.iter().enumerate() {
            if mask & 1 << bit == 0 {
                continue;
            }
            let value = u64::from_ne_bytes(*words.next()?);
            if register == PC {
                pc = Some(value);
            } else {
                registers.set(register, Some(value));
            }
        }
        registers.pc = pc?;
        registers.known.contains(SP).then_some(registers)
    }

    /// The registers of a blocked thread, as far as `/proc/PID/task/TID/syscall` tells them.
    pub fn from_pc_sp(pc: u64, sp: u64) -> Self {
        let mut registers = Self { pc, ..Self::UNKNOWN };
        registers.set(SP, Some(sp));
        registers
    }

    /// Adds the arguments of the system call that the thread is in. `vfork` keeps its return address among them.
    pub fn with_arguments(mut self, arguments: [u64; 6]) -> Self {
        for (register, value) in arch::SYSCALL_ARGUMENTS.into_iter().zip(arguments) {
            self.set(register, Some(value));
        }
        self
    }

    /// An argument of the system call that the thread is in, counted from 0.
    pub fn syscall_argument(&self, index: usize) -> Option<u64> {
        self.get(*arch::SYSCALL_ARGUMENTS.get(index)?)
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
        let value = *self.values.get(usize::from(register))?;
        self.known.contains(register).then_some(value)
    }

    /// Ignores registers that are not tracked. A forgotten stack pointer keeps its value, as a lower bound.
    #[inline]
    pub(crate) fn set(&mut self, register: u8, value: Option<u64>) {
        let Some(stored) = self.values.get_mut(usize::from(register)) else { return };
        match value {
            Some(value) => {
                *stored = value;
                self.known = self.known.with(register);
            }
            None => self.known = self.known.without(register),
        }
    }

    /// Forgets every register outside the set.
    #[inline]
    pub(crate) fn keep_only(&mut self, set: RegisterSet) {
        self.known.0 &= set.0;
    }
}

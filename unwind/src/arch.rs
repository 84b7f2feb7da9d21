//! Describes the registers and the stack of the build target. Registers go by their DWARF numbers.

/// Whether the target is aarch64; otherwise it is x86-64.
pub const ARM: bool = cfg!(target_arch = "aarch64");

/// The size of a register, and of a slot on the stack.
pub const WORD: u8 = 8;
/// The size of a frame record: the caller's frame pointer, and above it the return address.
pub const RECORD_SIZE: u8 = 2 * WORD;

/// How many general registers there are, the stack pointer included.
pub const COUNT: usize = if ARM { 32 } else { 16 };
pub const SP: u8 = if ARM { 31 } else { 7 };
pub const FP: u8 = if ARM { 29 } else { 6 };
/// The link register of aarch64.
pub const LR: u8 = 30;
/// The register in which a system call returns its result.
pub const SYSCALL_RESULT: u8 = 0;
/// The registers with a system call's arguments, in order. The kernel hands back all but the result's unchanged.
pub const SYSCALL_ARGUMENTS: [u8; 6] = if ARM { [0, 1, 2, 3, 4, 5] } else { [5, 4, 1, 10, 8, 9] };
/// Stands for the program counter in the tables below.
pub const PC: u8 = COUNT as u8;
/// A register that is not tracked.
const OTHER: u8 = u8::MAX;

/// The registers that a function must hand back unchanged, the frame pointer first.
pub const PRESERVED: &[u8] = if ARM { &[FP, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28] } else { &[FP, 3, 12, 13, 14, 15] };

/// x0 to x30, the stack pointer and the program counter.
const ARM_ORDER: &[u8] = &[
    0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30,
    31, 32,
];

/// The register behind each bit of perf's `sample_regs_user`.
pub const PERF_ORDER: &[u8] = if ARM {
    ARM_ORDER
} else {
    &[0, 3, 2, 1, 4, 5, FP, SP, PC, OTHER, OTHER, OTHER, OTHER, OTHER, OTHER, OTHER, 8, 9, 10, 11, 12, 13, 14, 15]
};

/// The bits of `sample_regs_user` for all of those but x86-64's flags and segment registers.
pub const PERF_MASK: u64 = if ARM { (1 << ARM_ORDER.len()) - 1 } else { 0xff_01ff };

/// The registers in the kernel's `sigcontext`.
pub const SIGNAL_ORDER: &[u8] =
    if ARM { ARM_ORDER } else { &[8, 9, 10, 11, 12, 13, 14, 15, 5, 4, FP, 3, 1, 0, 2, SP, PC] };

/// How far those lie above the stack pointer of the signal trampoline.
pub const SIGNAL_OFFSET: u64 = if ARM { 312 } else { 40 };

/// The bits of a signed return address that may be address, for each size of address space that kernels are built
/// with, the commonest first. Pointer authentication uses the rest.
pub const ADDRESS_MASKS: &[u64] = if ARM { &[(1 << 48) - 1, (1 << 42) - 1, (1 << 39) - 1] } else { &[u64::MAX] };

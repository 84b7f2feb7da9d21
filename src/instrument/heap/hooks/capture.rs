//! Reads the calling thread's registers: those that a function must preserve, the stack pointer and the program counter.

use core::arch::asm;

const IS_ARM: bool = cfg!(target_arch = "aarch64");

/// Which they are, as perf's `sample_regs_user` has it. They are stored in the order of these bits.
pub const REGISTER_MASK: u64 = if IS_ARM { 0x1_fff8_0000 } else { 0xf0_01c2 };
pub const REGISTERS: usize = REGISTER_MASK.count_ones() as usize;
pub(super) const STACK_POINTER: usize = if IS_ARM { 12 } else { 2 };

/// They are those of the caller's own frame, which has to last until its stack has been copied.
#[inline(always)]
pub(super) fn read_registers(into: &mut [u64; REGISTERS]) {
    // SAFETY: this writes the eight words of `into`, and changes only the register that it names.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        asm!(
            "mov [rdi], rbx",
            "mov [rdi + 8], rbp",
            "mov [rdi + 16], rsp",
            "lea rax, [rip]",
            "mov [rdi + 24], rax",
            "mov [rdi + 32], r12",
            "mov [rdi + 40], r13",
            "mov [rdi + 48], r14",
            "mov [rdi + 56], r15",
            in("rdi") into.as_mut_ptr(),
            out("rax") _,
            options(nostack, preserves_flags),
        );
    }
    // SAFETY: this writes the fourteen words of `into`, and changes only the registers that it names.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        asm!(
            "stp x19, x20, [x0]",
            "stp x21, x22, [x0, 16]",
            "stp x23, x24, [x0, 32]",
            "stp x25, x26, [x0, 48]",
            "stp x27, x28, [x0, 64]",
            "stp x29, x30, [x0, 80]",
            "mov x1, sp",
            "adr x2, .",
            "stp x1, x2, [x0, 96]",
            in("x0") into.as_mut_ptr(),
            out("x1") _,
            out("x2") _,
            options(nostack, preserves_flags),
        );
    }
}

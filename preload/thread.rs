//! Each thread's variables. Stable Rust has none without `std`, and the usual way to reach a library's may allocate. So
//! these are at a fixed distance from the thread pointer, which a library that is loaded at the start can have.

use core::arch::{asm, global_asm};
use core::cell::Cell;

use crate::hooks::Countdown;

/// Zeros are its first value.
#[repr(C)]
struct Variables {
    countdown: Countdown,
    is_looking_up: Cell<bool>,
}

global_asm!(
    ".pushsection .tbss, \"awT\", %nobits",
    ".globl nperf_heap_variables",
    ".hidden nperf_heap_variables",
    ".type nperf_heap_variables, %tls_object",
    ".balign 8",
    "nperf_heap_variables:",
    ".zero {size}",
    ".popsection",
    size = const size_of::<Variables>(),
);

/// They last as long as the thread, and being cells they cannot be handed to another.
#[inline(always)]
fn variables() -> &'static Variables {
    let address: *const Variables;
    // SAFETY: this adds the variables' offset to the thread pointer, as the ELF ABI's initial-exec model has it.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "mov {address}, qword ptr fs:[0]",
            "add {address}, qword ptr [rip + nperf_heap_variables@GOTTPOFF]",
            address = out(reg) address,
            options(nostack, pure, nomem),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "adrp {offset}, :gottprel:nperf_heap_variables",
            "ldr {offset}, [{offset}, :gottprel_lo12:nperf_heap_variables]",
            "mrs {address}, tpidr_el0",
            "add {address}, {address}, {offset}",
            address = out(reg) address,
            offset = out(reg) _,
            options(nostack, pure, nomem),
        );
        &*address
    }
}

#[inline(always)]
pub fn countdown() -> &'static Countdown {
    &variables().countdown
}

/// Whether the thread is inside `dlsym`.
pub fn is_looking_up() -> &'static Cell<bool> {
    &variables().is_looking_up
}

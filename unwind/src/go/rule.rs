//! Decides how to step out of a place in Go code.

use crate::arch::{ARM, WORD};
use crate::decode::{Flow, NATIVE};
use crate::module::{GoFunction, Site};
use crate::trace;

/// No function has switched stacks this few bytes after its start, and by then each has made its frame record.
const PROLOGUE_LENGTH: u64 = if ARM { 12 } else { 14 };

#[derive(Clone, Copy)]
pub struct GoRule {
    pub kind: Kind,
    /// How far the stack pointer is below where it was when the function began, unless it is on another stack.
    pub frame_size: u64,
    /// The ELF address of the function.
    pub start: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Ordinary,
    /// A goroutine or a thread begins here.
    Root,
    /// Leaves its caller's stack for good, and is a root from then on.
    LeavesStack,
    /// A signal handler made it look as if the interrupted instruction had called this function.
    Injected,
    /// Stands on a goroutine's stack for the function that has switched away from it. It has made no call.
    Placeholder,
    /// Calls Go from C. Its frame pointer is on the thread's stack, but it has a second frame on the goroutine's.
    Callback,
    /// On x86-64, the return address is in r12 while `vfork` lends the stack to a child.
    Vfork,
    /// Goes to the thread's stack, and comes back.
    Switches(Purpose),
}

/// Why a function switches stacks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// To call C. It keeps the goroutine's address this far above the stack pointer, if that is known.
    C { goroutine_offset: Option<u8> },
    /// To run a part of Go's runtime.
    Runtime,
    /// For a moment, as to read the clock.
    Brief,
}

/// Gives `None` unless the site is in Go code, other than the trampoline that its signal handler returns to.
pub fn classify(site: Site) -> Option<GoRule> {
    let function = function_of(site)?;
    let (before, after) = site.text().split_at(site.pc());
    if (NATIVE.is_sigreturn)(before, after) {
        return None;
    }
    let kind = match &*function.name {
        "runtime.goexit" | "runtime.mstart" | "runtime.rt0_go" => Kind::Root,
        "runtime.mcall" | "runtime.morestack" | "runtime.clone" | "gogo" => Kind::LeavesStack,
        "runtime.asyncPreempt" | "runtime.sigpanic" => Kind::Injected,
        PLACEHOLDER => Kind::Placeholder,
        "runtime.cgocallback" => Kind::Callback,
        "syscall.rawVforkSyscall" if !ARM && function.frame_size == -i32::from(WORD) => {
            return Some(GoRule { kind: Kind::Vfork, frame_size: 0, start: function.range.start });
        }
        // A wrapper between Go's two calling conventions has the name of the function that it calls.
        _ if !function.writes_stack_pointer || is_entering_or_leaving(site, &function) => Kind::Ordinary,
        "runtime.asmcgocall" => Kind::Switches(Purpose::C { goroutine_offset: goroutine_offset(site) }),
        "runtime.systemstack" => Kind::Switches(Purpose::Runtime),
        _ => Kind::Switches(Purpose::Brief),
    };
    Some(GoRule { kind, frame_size: function.frame_size.try_into().ok()?, start: function.range.start })
}

const PLACEHOLDER: &str = "runtime.systemstack_switch";

fn function_of(site: Site) -> Option<GoFunction> {
    // Before Go 1.21, the placeholder's return address is its first instruction.
    if let Some(function) = site.module.go_function(site.pc())
        && (&*function.name == PLACEHOLDER || site.interrupted)
    {
        return Some(function);
    }
    site.module.go_function(site.address)
}

/// Whether the frame record may not be in place yet, or no longer. The function is on its caller's stack there.
fn is_entering_or_leaving(site: Site, function: &GoFunction) -> bool {
    if !site.interrupted {
        return false;
    }
    let returns_at =
        |address| trace::decode(site.text(), address).is_some_and(|next| matches!(next.flow, Flow::Leave(_)));
    let length = trace::decode(site.text(), site.address).map_or(0, |instruction| instruction.length);
    // A function without a frame may switch stacks in its last instruction but one.
    let frees_frame = function.frame_size != 0 && returns_at(site.address.wrapping_add(length));
    site.address - function.range.start < PROLOGUE_LENGTH || returns_at(site.address) || frees_frame
}

/// Where `asmcgocall` has kept the goroutine while C runs. On x86-64 that differs between releases, and the first load
/// after the call tells.
fn goroutine_offset(site: Site) -> Option<u8> {
    /// `mov OFFSET(%rsp), %rdi`, which comes within `REACH` bytes.
    const LOAD_TO_RDI: [u8; 4] = [0x48, 0x8b, 0x7c, 0x24];
    /// `mov OFFSET(%rsp), %rsi`, which loads the word below it if the call was made from the thread's own stack.
    const LOAD_TO_RSI: [u8; 4] = [0x48, 0x8b, 0x74, 0x24];
    const REACH: usize = 24;

    if site.interrupted {
        return None;
    }
    if ARM {
        return Some(0);
    }
    site.text().after(site.pc()).windows(LOAD_TO_RDI.len() + 1).take(REACH).find_map(|bytes| {
        match bytes.split_last()? {
            (&offset, load) if load == LOAD_TO_RDI => Some(offset),
            (&offset, load) if load == LOAD_TO_RSI => offset.checked_add(WORD),
            _ => None,
        }
    })
}

//! Finds the code at a process address, and tells whether a word can be a return address.

use crate::arch::ADDRESS_MASKS;
use crate::decode::{Call, NATIVE};
use crate::module::Module;

/// What is mapped at an executable address.
#[derive(Clone, Copy)]
pub enum Code<'a> {
    /// A file, or one load of JIT code.
    Module {
        /// Its unwind information.
        module: &'a Module,
        /// The ELF address.
        address: u64,
    },
    /// Executable memory of which nothing is known, as a JIT makes.
    Anonymous,
    /// A file that could not be opened.
    Unreadable,
}

/// The executable mappings of a process.
pub trait AddressSpace {
    /// The code at a process address, or `None` if it is not executable.
    fn code_at(&self, address: u64) -> Option<Code<'_>>;

    /// Reads [`Code::Anonymous`] code, or a pointer to code, and returns how many bytes it got. A walk calls it at most
    /// once for an interrupted frame.
    fn read_code(&self, address: u64, into: &mut [u8]) -> usize;
}

/// The process address at which the function around another one starts, by its unwind entry.
pub fn function_start(space: &impl AddressSpace, process_address: u64) -> Option<u64> {
    let Code::Module { module, address } = space.code_at(process_address)? else { return None };
    Some(process_address.wrapping_sub(address).wrapping_add(module.function_start(address)?))
}

/// Strips a return address of its signature, and finds the code of the call just before it.
#[inline]
pub(crate) fn resolve_return(space: &impl AddressSpace, raw: u64) -> Option<(u64, Code<'_>)> {
    for mask in ADDRESS_MASKS {
        let pc = raw & mask;
        if let Some(code) = space.code_at(pc.checked_sub(1)?) {
            return Some((pc, code));
        }
    }
    None
}

/// The call that a word would return from, if it points just past one in a module.
pub(crate) fn call_site(space: &impl AddressSpace, raw: u64) -> Option<(&Module, Call)> {
    let (_, Code::Module { module, address }) = resolve_return(space, raw)? else { return None };
    let pc = address.wrapping_add(1);
    let call = (NATIVE.call_before)(module.text(address).before(pc), pc)?;
    Some((module, call))
}

/// Whether a word points past a call, at a trampoline, or into code that cannot be read.
pub(crate) fn could_be_return_address(space: &impl AddressSpace, raw: u64) -> bool {
    let Some((_, code)) = resolve_return(space, raw) else { return false };
    let Code::Module { module, address } = code else { return true };
    let pc = address.wrapping_add(1);
    let (before, after) = module.text(address).split_at(pc);
    before.is_empty()
        || (NATIVE.call_before)(before, pc).is_some()
        || (NATIVE.is_sigreturn)(before, after)
        || (NATIVE.is_stack_base)(before, after)
}

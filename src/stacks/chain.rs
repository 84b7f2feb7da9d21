//! The user stack of a sample in a `perf.data` that has no registers: its chain of frame pointers, or its one address.

use std::sync::Arc;

use nperf_sampler::Sample;
use nperf_unwind::{End, Frame, Registers, StackCopy, Walker};
use rustc_hash::FxHashMap;

use crate::base::{ElfAddress, ProcessAddress};
use crate::code::{Backing, CodeAt, Object, ObjectKey};
use crate::profile::Cut;

#[derive(Default)]
pub(super) struct Chains {
    /// Whether a chain that ends at this address is whole.
    is_root: FxHashMap<(ObjectKey, ElfAddress), bool>,
}

impl Chains {
    /// Replaces `frames` with the sample's, and says why they do not reach the root, if they do not.
    pub fn read(
        &mut self,
        sample: &Sample<'_>,
        code: &CodeAt<'_>,
        walker: &mut Walker,
        frames: &mut Vec<Frame>,
    ) -> Option<Cut> {
        let space = &code.code.space;
        let frame_at = |address: u64| Frame { address, sp: 0, slot: 0, raw: 0 };
        let mut chain = sample.user_chain();
        frames.clear();
        frames.extend(chain.next().map(|leaf| frame_at(leaf.0)));
        // A return address less one lies in the call instruction.
        frames.extend(chain.map(|address| frame_at(address.0.wrapping_sub(1))));

        let is_kernel_thread = sample.in_kernel && space.is_empty();
        let why = match frames.len() {
            0 if sample.chain.is_empty() => Cut::NotRecorded,
            0 if is_kernel_thread => return None,
            0 => Cut::NoUserStack,
            _ => Cut::FramePointerChain,
        };
        if frames.is_empty() {
            frames.extend(sample.user_ip().map(|leaf| frame_at(leaf.0)));
        }
        // Past code that keeps no frame pointer, the kernel takes any data for return addresses.
        let last_known = frames.iter().rposition(|frame| space.find(ProcessAddress(frame.address)).is_some());
        frames.truncate(last_known.unwrap_or(0) + 1);
        let is_whole =
            frames.last().is_some_and(|outermost| self.is_root(ProcessAddress(outermost.address), code, walker));
        (!is_whole).then_some(why)
    }

    fn is_root(&mut self, address: ProcessAddress, code: &CodeAt<'_>, walker: &mut Walker) -> bool {
        let Some(Backing::Object { object, bias }) = code.code.space.find(address).map(|mapping| &mapping.backing)
        else {
            return false;
        };
        let in_object = bias.to_elf(address);
        *self.is_root.entry((object.key, in_object)).or_insert_with(|| {
            let registers = Registers::from_pc_sp(address.0, 0);
            let end = walker.walk(code, &registers, &mut StackCopy::new(0, &[]), &mut Vec::new());
            matches!(end, End::Root) || starts_threads(object, in_object)
        })
    }
}

fn function_at(object: &Object, address: ElfAddress) -> Option<Arc<str>> {
    let mut frames = Vec::new();
    object.symbols.lookup(address, None, &mut frames);
    frames.into_iter().next().map(|frame| frame.function)
}

/// Whether this is the code that calls `main` or a thread's function, where a C library's frame pointers end.
fn starts_threads(object: &Object, address: ElfAddress) -> bool {
    const NAMES: [&str; 6] = ["_start", "start_thread", "thread_start", "clone", "clone3", "runtime.goexit"];
    match function_at(object, address) {
        Some(name) => name.contains("libc_start_") || NAMES.contains(&name.strip_prefix("__").unwrap_or(&name)),
        // A stripped glibc has no names for those two functions, but they are the ones that call `_setjmp` first.
        None if object.module.path.ends_with("/libc.so.6") => {
            let is_setjmp = |callee| function_at(object, callee).is_some_and(|name| name.ends_with("_setjmp"));
            earlier_callees(object, address).unwrap_or_default().into_iter().any(is_setjmp)
        }
        None => false,
    }
}

/// The targets of whatever looks like an x86 call between the start of a function and `address`.
fn earlier_callees(object: &Object, address: ElfAddress) -> Option<Vec<ElfAddress>> {
    const CALL: u8 = 0xe8;
    const CALL_LEN: usize = 5;
    const LONGEST_FUNCTION: u64 = 4096;
    let start = object.function_start(address)?.0;
    if address.0.wrapping_sub(start) >= LONGEST_FUNCTION {
        return None;
    }
    let code = object.elf.code().into_iter().rfind(|code| code.address <= start)?;
    let before = code.data.get((start - code.address) as usize..(address.0 - code.address) as usize)?;
    let mut callees = Vec::new();
    for (offset, bytes) in (0..).zip(before.windows(CALL_LEN)) {
        if let [CALL, a, b, c, d] = *bytes {
            let next_instruction = start + offset + CALL_LEN as u64;
            callees
                .extend(next_instruction.checked_add_signed(i32::from_le_bytes([a, b, c, d]).into()).map(ElfAddress));
        }
    }
    Some(callees)
}

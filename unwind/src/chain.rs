//! Goes on with a walk that ran out of stack, by the return addresses that the kernel found through frame pointers.
//!
//! Such a chain skips the caller of every function that keeps no frame pointer, so it is followed only through functions
//! that are known to keep one.

use crate::arch::{ARM, FP};
use crate::frame::{Cursor, Frame};
use crate::layout::Layout;
use crate::memory::Memory;
use crate::module::Site;
use crate::registers::Registers;
use crate::rule::{Rule, Rules};
use crate::space::{AddressSpace, Code, resolve_return};
use crate::trace::Tracer;

/// Why a chain was followed no further.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChainEnd {
    /// The last frame is the root.
    Root,
    /// The last frame keeps no frame pointer, so the chain does not have its caller.
    NoFramePointer,
    /// The chain has ended, leads to no code, or is not that of the walk.
    Broken,
}

/// The kernel's chain for a sample, which begins with the program counter, and the registers that it started from.
pub struct Chain<'a, I> {
    /// The sample's.
    pub registers: &'a Registers,
    /// Leaf first.
    pub addresses: I,
}

pub(crate) fn follow(
    rules: &mut Rules,
    tracer: &mut Tracer,
    space: &impl AddressSpace,
    cursor: &Cursor,
    chain: Chain<'_, impl Iterator<Item = u64>>,
    memory: &mut impl Memory,
    frames: &mut Vec<Frame>,
) -> ChainEnd {
    let Some(records_passed) = records_before(cursor, chain.registers, memory) else { return ChainEnd::Broken };
    let mut return_addresses = chain.addresses.skip(1 + records_passed);
    let Some(mut code) = space.code_at(cursor.address()) else { return ChainEnd::Broken };
    let mut interrupted = cursor.interrupted;
    loop {
        // Of code that cannot be read, nothing is known but that the user asked for frame pointers.
        if let Code::Module { module, address } = code {
            let keeps_frame_pointer = match rules.get(Site { module, address, interrupted }, tracer).0 {
                Rule::Root | Rule::RootTrampoline => return ChainEnd::Root,
                Rule::Fixed(fixed) => has_record(&fixed.layout),
                Rule::Inferred(inferred) => {
                    inferred.layouts.iter().flatten().any(|layout| layout.record_offset().is_some())
                }
                _ => false,
            };
            if !keeps_frame_pointer {
                return ChainEnd::NoFramePointer;
            }
        }
        let Some(raw) = return_addresses.next() else { return ChainEnd::Broken };
        let Some((pc, caller_code)) = resolve_return(space, raw) else { return ChainEnd::Broken };
        frames.push(Frame { address: pc - 1, sp: 0, slot: 0, raw });
        code = caller_code;
        interrupted = false;
    }
}

/// On x86-64, a function that only saves the frame pointer first, like any other register, looks as if it had a record.
fn has_record(layout: &Layout) -> bool {
    layout.record_offset().is_some() && (ARM || layout.base == FP)
}

/// How many frame records the kernel passed before it came to that of the cursor's frame.
fn records_before(cursor: &Cursor, registers: &Registers, memory: &mut impl Memory) -> Option<usize> {
    let wanted = cursor.registers.get(FP)?;
    let mut record = registers.get(FP)?;
    let mut count = 0;
    while record != wanted {
        record = memory.read(record).filter(|&next| next > record)?;
        count += 1;
    }
    Some(count)
}

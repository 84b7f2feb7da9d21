//! The walk from a thread's registers to its root.

use rustc_hash::FxHashMap;

use crate::frame::Stop;
use crate::rule::{self, Rule};
use crate::{AddressSpace, Code, Cursor, End, Frame, MAX_FRAMES, Memory, Reason, Registers};

/// How a walker finds callers.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Method {
    /// The best that each frame offers.
    Auto,
    /// The chain of frame pointers.
    FramePointers,
}

/// Walks stacks, and caches what it learns of each address.
pub struct Walker {
    rules: FxHashMap<(u64, u64), Rule>,
    context: gimli::UnwindContext<usize>,
}

impl Walker {
    /// A walker with empty caches.
    pub fn new(_method: Method) -> Self {
        Self { rules: FxHashMap::default(), context: gimli::UnwindContext::new() }
    }

    /// Appends the frames of a stack, leaf first.
    pub fn walk(
        &mut self,
        space: &impl AddressSpace,
        regs: &Registers,
        memory: &mut impl Memory,
        frames: &mut Vec<Frame>,
    ) -> End {
        frames.push(Frame { address: regs.pc(), sp: regs.sp(), slot: 0, raw: 0 });
        self.resume(space, &Cursor::new(regs), memory, frames)
    }

    /// Appends the callers of the last frame of a walk that ran out of stack.
    pub fn resume(
        &mut self,
        space: &impl AddressSpace,
        cursor: &Cursor,
        memory: &mut impl Memory,
        frames: &mut Vec<Frame>,
    ) -> End {
        let mut cursor = *cursor;
        while (cursor.depth as usize) < MAX_FRAMES {
            let (module, address) = match space.code_at(cursor.address()) {
                Some(Code::Module { module, address }) => (module, address),
                Some(Code::Anonymous) => return End::Cut(Reason::NoUnwindInfo),
                Some(Code::Unreadable) => return End::Cut(Reason::UnreadableFile),
                None => return End::Cut(Reason::UnknownCode),
            };
            let rule = self
                .rules
                .entry((module.id, address))
                .or_insert_with(|| rule::find(module, address, &mut self.context));
            let step = match rule {
                Rule::Root => Err(Stop::Root),
                Rule::Plain(layout) => layout.step(&mut cursor, memory),
                Rule::General(row) => row.step(&module.tables, &mut cursor, memory),
                Rule::Unknown => Err(Reason::NoUnwindInfo.into()),
                Rule::Damaged => Err(Reason::BadUnwindInfo.into()),
            };
            let link = match step {
                Ok(link) => link,
                Err(Stop::Root) => return End::Root,
                Err(Stop::OutOfStack) => return End::OutOfStack(cursor),
                Err(Stop::Cut(reason)) => return End::Cut(reason),
            };
            cursor.interrupted = matches!(rule, Rule::General(row) if row.signal);
            cursor.registers.set_pc(link.raw);
            cursor.depth += 1;
            if space.code_at(cursor.address()).is_none() {
                return End::Cut(Reason::UnknownCode);
            }
            frames.push(Frame { address: cursor.address(), sp: cursor.sp(), slot: link.slot, raw: link.raw });
        }
        End::Cut(Reason::TooDeep)
    }
}

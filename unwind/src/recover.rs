//! Finds the frame pointer of a frame that needs one when the registers do not hold it, as for a blocked thread.

use rustc_hash::FxHashMap;

use crate::arch::WORD;
use crate::decode::{Call, Flow};
use crate::memory::Memory;
use crate::module::{Module, Site, SiteKey};
use crate::space::{AddressSpace, call_site, could_be_return_address};
use crate::state::RecordDistance;
use crate::trace::{self, Tracer};

/// Both ABIs keep the stack, and with it the record, aligned like this.
const ALIGNMENT: u64 = 16;
/// The cache of prologues starts afresh at this size.
const MAX_PROLOGUES: usize = 4096;
/// How far past the fixed part of a frame a call to the function itself is looked for.
const DIRECT_REACH: u64 = 128 << 10;
/// The same for a call whose target cannot be told, which stale frames imitate more easily.
const INDIRECT_REACH: u64 = 4096;
/// A stub jumps within this many instructions.
const STUB_LENGTH: usize = 5;

/// What a function's prologue tells of its frame.
#[derive(Clone, Copy)]
pub struct Prologue {
    function_start: u64,
    record: RecordDistance,
}

impl Prologue {
    fn read(site: Site, tracer: &mut Tracer) -> Option<Self> {
        let function = site.module.entry_range(site.address)?;
        let record = match tracer.state_at(site.text(), &function, site.pc()) {
            Some(state) => state.record_distance(),
            // Code behind a jump table is not reached, but has the frame of the rest of the body.
            None => tracer.record_distance_in_body(site.text(), &function),
        };
        Some(Self { function_start: function.start, record: record.unwrap_or_default() })
    }
}

/// The prologues that a walker has read.
#[derive(Default)]
pub struct Prologues(FxHashMap<SiteKey, Option<Prologue>>);

impl Prologues {
    pub fn get(&mut self, site: Site, tracer: &mut Tracer) -> Option<Prologue> {
        if self.0.len() >= MAX_PROLOGUES {
            self.0.clear();
        }
        *self.0.entry(site.key()).or_insert_with(|| Prologue::read(site, tracer))
    }
}

/// What the return address in a supposed frame record says of that record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Evidence {
    /// It returns from a call to this very function.
    Proven,
    /// It returns from a call through a pointer or a stub.
    Possible,
    /// It returns from a call to another function, which might have jumped here.
    Doubtful,
}

/// A search up one frame for its record. Each place that it looks at costs one of a `budget`.
pub struct Search<'a> {
    module: &'a Module,
    prologue: Prologue,
    /// The lowest address that the record can have.
    lowest: u64,
    /// How far above that the next candidate is looked for.
    next_offset: u64,
    /// Part of the frame could not be read.
    pub ran_out_of_stack: bool,
}

impl<'a> Search<'a> {
    pub fn new(module: &'a Module, prologue: Prologue, sp: u64) -> Self {
        let lowest = sp.wrapping_add(prologue.record.at_least.into());
        Self { module, prologue, lowest, next_offset: 0, ran_out_of_stack: false }
    }

    /// The record, if it is where the prologue put it or its caller is proven.
    pub fn certain(&mut self, space: &impl AddressSpace, memory: &mut impl Memory, budget: &mut u32) -> Option<u64> {
        if self.prologue.record.is_exact {
            let word = self.return_address_in(self.lowest, memory, budget)?;
            if could_be_return_address(space, word) {
                return Some(self.lowest);
            }
        }
        for offset in (0..DIRECT_REACH).step_by(ALIGNMENT as usize) {
            let record = self.record_at(offset)?;
            let word = self.return_address_in(record, memory, budget)?;
            if self.evidence(word, space) == Some(Evidence::Proven) {
                return Some(record);
            }
        }
        None
    }

    /// The next place that may hold the record.
    pub fn next_candidate(
        &mut self,
        space: &impl AddressSpace,
        memory: &mut impl Memory,
        budget: &mut u32,
    ) -> Option<(u64, Evidence)> {
        while self.next_offset < INDIRECT_REACH {
            let record = self.record_at(self.next_offset)?;
            self.next_offset += ALIGNMENT;
            let word = self.return_address_in(record, memory, budget)?;
            if let Some(evidence) = self.evidence(word, space) {
                return Some((record, evidence));
            }
        }
        None
    }

    fn record_at(&self, offset: u64) -> Option<u64> {
        self.lowest.checked_add(offset)?.checked_next_multiple_of(ALIGNMENT)
    }

    fn return_address_in(&mut self, record: u64, memory: &mut impl Memory, budget: &mut u32) -> Option<u64> {
        *budget = budget.checked_sub(1)?;
        let word = memory.read(record.wrapping_add(WORD.into()));
        if word.is_none() {
            self.ran_out_of_stack = true;
        }
        word
    }

    /// Gives `None` if the word is no return address at all.
    fn evidence(&self, word: u64, space: &impl AddressSpace) -> Option<Evidence> {
        if let Some((module, Call::Direct(target))) = call_site(space, word) {
            if module.id == self.module.id && target == self.prologue.function_start {
                return Some(Evidence::Proven);
            }
            if !is_stub(module, target) {
                return Some(Evidence::Doubtful);
            }
        }
        could_be_return_address(space, word).then_some(Evidence::Possible)
    }
}

/// Whether the code at `address` only passes control on, as a PLT entry does.
fn is_stub(module: &Module, mut address: u64) -> bool {
    let text = module.text(address);
    for _ in 0..STUB_LENGTH {
        let Some(instruction) = trace::decode(text, address) else { break };
        match instruction.flow {
            Flow::Next | Flow::Padding => address = address.wrapping_add(instruction.length),
            Flow::Jump(_) | Flow::Leave(_) => return true,
            Flow::Call | Flow::Branch(_) | Flow::Stop => break,
        }
    }
    false
}

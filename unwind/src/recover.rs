//! Finds the frame pointer of a frame that needs one when the registers do not hold it, as for a blocked thread.

use rustc_hash::FxHashMap;

use crate::decode::{Call, Flow, NATIVE};
use crate::guess::{call_site, could_be_return_address};
use crate::rule::Site;
use crate::trace::Tracer;
use crate::{AddressSpace, Memory, Module};

/// Both ABIs keep the stack, and with it the record, aligned like this.
const ALIGNMENT: u64 = 16;
const MAX_SHAPES: usize = 4096;
/// How far past the fixed part of a frame a call to the function itself is looked for.
const DIRECT_REACH: u64 = 128 << 10;
/// The same for a call whose target cannot be told, which stale frames imitate more easily.
const INDIRECT_REACH: u64 = 4096;

/// What a function's prologue tells of its frame.
#[derive(Clone, Copy)]
pub struct Shape {
    start: u64,
    /// The least distance from the stack pointer to the frame record.
    distance: u32,
    /// The frame is neither realigned nor grown by `alloca`.
    fixed: bool,
}

#[derive(Default)]
pub struct Shapes(FxHashMap<(u64, u64), Option<Shape>>);

impl Shapes {
    pub fn get(&mut self, site: Site, tracer: &mut Tracer) -> Option<Shape> {
        if self.0.len() >= MAX_SHAPES {
            self.0.clear();
        }
        *self.0.entry(site.key()).or_insert_with(|| {
            let function = site.module.tables.find(site.address)?.range();
            let text = site.module.text(site.address);
            // Code behind a jump table is not reached, but has the frame of the rest of the body.
            let state = tracer.reach(text, &function, site.pc()).or_else(|| tracer.body(text, &function));
            let (distance, fixed) = state.and_then(|state| state.record_distance()).unwrap_or((0, false));
            Some(Shape { start: function.start, distance, fixed })
        })
    }
}

/// How well the word above a supposed frame record fits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fit {
    /// It returns from a call to this very function.
    Proven,
    /// It returns from a call through a pointer or a stub.
    Possible,
    /// It returns from a call to another function, which might have jumped here.
    Doubtful,
}

/// A search up one frame for its record. Each place looked at costs one of a `budget`.
pub struct Search<'a> {
    module: &'a Module,
    shape: Shape,
    lowest: u64,
    /// How far above `lowest` candidates have been given.
    tried: u64,
    /// Part of the frame could not be read.
    pub ran_out: bool,
}

impl<'a> Search<'a> {
    pub fn new(module: &'a Module, shape: Shape, sp: u64) -> Self {
        Self { module, shape, lowest: sp.wrapping_add(shape.distance.into()), tried: 0, ran_out: false }
    }

    /// The record, if it is where the prologue put it or its caller is proven.
    pub fn certain(&mut self, space: &impl AddressSpace, memory: &mut impl Memory, budget: &mut u32) -> Option<u64> {
        if self.shape.fixed && could_be_return_address(space, self.word_above(self.lowest, memory, budget)?) {
            return Some(self.lowest);
        }
        for offset in (0..DIRECT_REACH).step_by(ALIGNMENT as usize) {
            let record = self.place(offset)?;
            let word = self.word_above(record, memory, budget)?;
            if self.fit(word, space) == Some(Fit::Proven) {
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
    ) -> Option<(u64, Fit)> {
        while self.tried < INDIRECT_REACH {
            let record = self.place(self.tried)?;
            self.tried += ALIGNMENT;
            let word = self.word_above(record, memory, budget)?;
            if let Some(fit) = self.fit(word, space) {
                return Some((record, fit));
            }
        }
        None
    }

    fn place(&self, offset: u64) -> Option<u64> {
        self.lowest.checked_add(offset)?.checked_next_multiple_of(ALIGNMENT)
    }

    fn word_above(&mut self, record: u64, memory: &mut impl Memory, budget: &mut u32) -> Option<u64> {
        *budget = budget.checked_sub(1)?;
        let word = memory.read(record.wrapping_add(8));
        self.ran_out |= word.is_none();
        word
    }

    fn fit(&self, word: u64, space: &impl AddressSpace) -> Option<Fit> {
        match call_site(space, word) {
            Some((module, Call::Direct(target))) if module.id == self.module.id && target == self.shape.start => {
                Some(Fit::Proven)
            }
            Some((module, Call::Direct(target))) if !is_stub(module, target) => Some(Fit::Doubtful),
            _ => could_be_return_address(space, word).then_some(Fit::Possible),
        }
    }
}

/// Whether the code at `address` only passes control on, as a PLT entry does.
fn is_stub(module: &Module, mut address: u64) -> bool {
    let text = module.text(address);
    for _ in 0..5 {
        let Some(instruction) = (NATIVE.decode)(text.from(address), address) else { break };
        match instruction.flow {
            Flow::Next | Flow::Padding => address = address.wrapping_add(instruction.length),
            flow => return matches!(flow, Flow::Jump(_) | Flow::Leave(_)),
        }
    }
    false
}

//! The registers and stack along one path through some code, in terms of the registers where the path began.

use crate::arch::{ARM, COUNT, FP, LR, PRESERVED, PRESERVED_SET, SP};
use crate::decode::{Effect, SCRATCH};
use crate::layout::{Layout, Place};

/// Registers are saved first, so later stores may go unrecorded.
const MAX_STORES: usize = 24;
/// The base of a constant.
const ZERO: u32 = u32::MAX;

/// The first value of register `base` plus `offset`, or the word at that address. A `base` that is no register
/// stands for a value of which nothing is known.
#[derive(Clone, Copy, PartialEq, Eq, Default)]
struct Value {
    base: u32,
    offset: i32,
    loaded: bool,
}

impl Value {
    fn first(register: u8) -> Self {
        Self { base: register.into(), offset: 0, loaded: false }
    }

    fn plus(self, offset: i64) -> Option<Self> {
        let offset = self.offset.checked_add(offset.try_into().ok()?)?;
        (!self.loaded || offset == self.offset).then_some(Self { offset, ..self })
    }

    fn is_known(self) -> bool {
        (self.base as usize) < COUNT
    }

    /// How far this address lies above another.
    fn above(self, other: Self) -> Option<i32> {
        self.offset.checked_sub(other.offset).filter(|_| self.base == other.base)
    }
}

#[derive(Clone, Copy)]
pub struct State {
    registers: [Value; SCRATCH as usize + 1],
    /// Addresses and what was stored there.
    stores: [(Value, Value); MAX_STORES],
    store_count: usize,
    unknowns: u32,
    /// The path has passed a call, which may never return or may pop its arguments.
    pub called: bool,
}

impl State {
    pub fn new() -> Self {
        let registers = std::array::from_fn(|register| Value::first(register as u8));
        Self { registers, stores: Default::default(), store_count: 0, unknowns: SCRATCH.into(), called: false }
    }

    fn get(&self, register: u8) -> Value {
        self.registers[usize::from(register)]
    }

    /// An unknown value keeps the register's offset: a stack pointer that is realigned or lowered by `alloca` still
    /// tells the least size of the frame.
    fn set(&mut self, register: u8, value: Option<Value>) {
        let value = value.filter(|value| register != SP || !value.loaded).unwrap_or_else(|| {
            self.unknowns += 1;
            Value { base: self.unknowns, offset: self.get(register).offset, loaded: false }
        });
        self.registers[usize::from(register)] = value;
    }

    fn address(&self, base: u8, offset: i64) -> Option<Value> {
        self.get(base).plus(offset).filter(|address| !address.loaded)
    }

    fn stores(&self) -> &[(Value, Value)] {
        &self.stores[..self.store_count]
    }

    fn load(&self, address: Value) -> Value {
        self.stores().iter().find(|store| store.0 == address).map_or(Value { loaded: true, ..address }, |store| store.1)
    }

    pub fn apply(&mut self, effect: Effect) {
        match effect {
            Effect::Add { to, from, offset } => self.set(to, self.get(from).plus(offset)),
            Effect::Load { to, base, offset } => self.set(to, self.address(base, offset).map(|at| self.load(at))),
            Effect::Set { to, value } => self.set(to, Value { base: ZERO, ..Value::default() }.plus(value)),
            Effect::AddRegister { to, from, other, factor } => {
                let constant = self.address(other, 0).filter(|value| value.base == ZERO);
                self.set(to, constant.and_then(|value| self.get(from).plus(factor * i64::from(value.offset))));
            }
            Effect::Clobber(register) => self.set(register, None),
            Effect::Store { from, base, offset } => {
                let Some(address) = self.address(base, offset) else { return };
                let value = self.get(from);
                if let Some(index) = self.stores().iter().position(|store| store.0 == address) {
                    self.stores[index].1 = value;
                } else if (base == SP || base == FP) && value.is_known() && self.store_count < MAX_STORES {
                    self.stores[self.store_count] = (address, value);
                    self.store_count += 1;
                }
            }
        }
    }

    pub fn call(&mut self) {
        self.called = true;
        for register in (0..COUNT as u8).filter(|&register| register != SP && PRESERVED_SET >> register & 1 == 0) {
            self.set(register, None);
        }
    }

    /// Whether the path has restored the caller's frame pointer.
    pub fn popped_frame(&self) -> bool {
        self.get(FP).loaded && self.get(FP).is_known()
    }

    /// The layout where the path began, given that it has now left the function for the address in `register`.
    pub fn layout_by_exit(&self, register: u8) -> Option<Layout> {
        let target = self.get(register);
        // On x86-64 a function may drop its arguments too, so the slot of the return address is the better guide.
        let cfa =
            if ARM { self.get(SP) } else { Value { loaded: false, ..target }.plus(8).filter(|_| target.loaded)? };
        let place = |value: Value| match value.above(cfa) {
            Some(offset) if value.loaded => Place::Stack(offset),
            _ if value.is_known() && !value.loaded && value.offset == 0 => Place::Register(value.base as u8),
            _ => Place::Lost,
        };
        let saved = std::array::from_fn(|i| place(self.get(PRESERVED[i])));
        let layout = Layout { base: cfa.base as u8, offset: cfa.offset, return_address: place(target), saved };
        (cfa.is_known() && layout.return_address != Place::Lost).then_some(layout)
    }

    /// The same, given that it now jumps to the start of another function.
    pub fn layout_by_tail_call(mut self) -> Option<Layout> {
        self.apply(Effect::Load { to: SCRATCH, base: SP, offset: 0 });
        self.layout_by_exit(if ARM { LR } else { SCRATCH })
    }

    /// The layout where the path began, if that was in a prologue which has now linked its frame record.
    pub fn layout_by_prologue(&self) -> Option<Layout> {
        let record = self.get(FP);
        let is_linked = record == self.get(SP) || self.has_record();
        if record.base != u32::from(SP) || !is_linked || self.called {
            return None;
        }
        let mut layout = Layout::RECORD;
        (layout.base, layout.offset) = (SP, record.offset.checked_add(16)?);
        if !self.load(record).loaded {
            layout.saved[0] = Place::Register(FP);
        }
        if ARM && !self.load(record.plus(8)?).loaded {
            layout.return_address = Place::Register(LR);
        }
        Some(layout)
    }

    /// The layout here, given that the path began at the function's first instruction.
    pub fn layout_from_entry(&self) -> Option<Layout> {
        let cfa = Value::first(SP).plus(Layout::at_entry().offset.into())?;
        let place = |register| {
            let first = Value::first(register);
            let slot = self.stores().iter().find(|store| store.1 == first).map(|store| store.0);
            // The slot comes first, since another path to the same place may have overwritten the register.
            let live = slot.filter(|slot| slot.above(self.get(SP)).is_none_or(|height| height >= 0));
            match live.and_then(|slot| slot.above(cfa)) {
                Some(offset) => Place::Stack(offset),
                None if self.get(register) == first => Place::Register(register),
                None => Place::Lost,
            }
        };
        let offset_from = |base| Some((base, cfa.above(self.address(base, 0)?)?));
        let (base, offset) = offset_from(FP).filter(|_| self.has_record()).or_else(|| offset_from(SP))?;
        let return_address = if ARM { place(LR) } else { Place::Stack(-8) };
        Some(Layout { base, offset, return_address, saved: std::array::from_fn(|i| place(PRESERVED[i])) })
    }

    /// Whether the frame pointer points at its own first value.
    fn has_record(&self) -> bool {
        self.address(FP, 0).is_some_and(|record| self.load(record) == Value::first(FP))
    }

    /// How far the frame record lies above the stack pointer at least, and whether it is exactly so far.
    pub fn record_distance(&self) -> Option<(u32, bool)> {
        let (fp, sp) = (self.get(FP), self.get(SP));
        let distance = fp.offset.checked_sub(sp.offset)?.try_into().ok()?;
        self.has_record().then_some((distance, fp.base == sp.base))
    }
}

//! Tracks the registers and the stack along one path through some code, in terms of the registers where it began.

use crate::arch::{ARM, COUNT, FP, LR, PRESERVED, RECORD_SIZE, SP, WORD};
use crate::decode::{Effect, SCRATCH};
use crate::layout::{Layout, Place};
use crate::registers::RegisterSet;

/// A prologue saves its registers first, so it does no harm that later stores go unrecorded.
const MAX_STORES: usize = 24;
/// The `base` of a constant.
const CONSTANT: u32 = u32::MAX;

/// The value that register `base` had where the path began, plus `offset`. A `base` that is no register stands for
/// a value of which nothing is known, and each such value has a number of its own.
#[derive(Clone, Copy, PartialEq, Eq, Default)]
struct Value {
    base: u32,
    offset: i32,
    /// The value is the word at that address, and not the address itself.
    is_loaded: bool,
}

impl Value {
    const ZERO: Self = Self { base: CONSTANT, offset: 0, is_loaded: false };

    fn initial(register: u8) -> Self {
        Self { base: register.into(), offset: 0, is_loaded: false }
    }

    /// Gives `None` if the sum cannot be expressed, as for a loaded word plus anything but zero.
    fn plus(self, amount: i64) -> Option<Self> {
        if self.is_loaded && amount != 0 {
            return None;
        }
        let offset = self.offset.checked_add(amount.try_into().ok()?)?;
        Some(Self { offset, ..self })
    }

    fn is_known(self) -> bool {
        (self.base as usize) < COUNT
    }

    /// How far this address lies above another, if both have the same base.
    fn above(self, other: Self) -> Option<i32> {
        if self.base != other.base {
            return None;
        }
        self.offset.checked_sub(other.offset)
    }
}

#[derive(Clone, Copy, Default)]
struct Store {
    address: Value,
    value: Value,
}

/// How far a frame record lies above the stack pointer.
#[derive(Clone, Copy, Default)]
pub struct RecordDistance {
    pub at_least: u32,
    /// The frame is neither realigned nor grown by `alloca`, so the record is exactly that far.
    pub is_exact: bool,
}

#[derive(Clone, Copy)]
pub struct State {
    registers: [Value; SCRATCH as usize + 1],
    stores: [Store; MAX_STORES],
    store_count: usize,
    /// The `base` that was last given to an unknown value.
    last_unknown: u32,
    /// The path has passed a call, which may never return or may pop its arguments.
    pub has_called: bool,
}

impl State {
    pub fn new() -> Self {
        Self {
            registers: std::array::from_fn(|register| Value::initial(register as u8)),
            stores: Default::default(),
            store_count: 0,
            last_unknown: SCRATCH.into(),
            has_called: false,
        }
    }

    pub fn apply(&mut self, effect: Effect) {
        match effect {
            Effect::Add { to, from, offset } => self.set(to, self.get(from).plus(offset)),
            Effect::Load { to, base, offset } => {
                let value = self.address(base, offset).map(|address| self.load(address));
                self.set(to, value);
            }
            Effect::Store { from, base, offset } => self.store(from, base, offset),
            Effect::Set { to, value } => self.set(to, Value::ZERO.plus(value)),
            Effect::AddRegister { to, from, other, factor } => {
                let sum = match self.get(other) {
                    Value { base: CONSTANT, offset, is_loaded: false } => {
                        self.get(from).plus(factor * i64::from(offset))
                    }
                    _ => None,
                };
                self.set(to, sum);
            }
            Effect::Clobber(register) => self.set(register, None),
        }
    }

    /// Passes a call, which may change any register that is not preserved.
    pub fn call(&mut self) {
        self.has_called = true;
        for register in 0..COUNT as u8 {
            if register != SP && !RegisterSet::PRESERVED.contains(register) {
                self.set(register, None);
            }
        }
    }

    /// Whether the path has loaded the caller's frame pointer from the stack.
    pub fn has_restored_frame_pointer(&self) -> bool {
        let fp = self.get(FP);
        fp.is_loaded && fp.is_known()
    }

    /// The layout where the path began, given that it has now left the function for the address in `register`.
    pub fn layout_by_exit(&self, register: u8) -> Option<Layout> {
        let target = self.get(register);
        let cfa = if ARM {
            self.get(SP)
        } else if target.is_loaded {
            // On x86-64 a function may drop its arguments too, so the slot of the return address is the better guide.
            let slot = Value { is_loaded: false, ..target };
            slot.plus(WORD.into())?
        } else {
            return None;
        };
        let place = |value: Value| match value.above(cfa) {
            Some(offset) if value.is_loaded => Place::Stack(offset),
            _ if value.is_known() && !value.is_loaded && value.offset == 0 => Place::Register(value.base as u8),
            _ => Place::Lost,
        };
        let return_address = place(target);
        if !cfa.is_known() || return_address == Place::Lost {
            return None;
        }
        let saved = std::array::from_fn(|index| place(self.get(PRESERVED[index])));
        Some(Layout { base: cfa.base as u8, offset: cfa.offset, return_address, saved })
    }

    /// The layout where the path began, given that it now jumps to the start of another function.
    pub fn layout_by_tail_call(mut self) -> Option<Layout> {
        if ARM {
            return self.layout_by_exit(LR);
        }
        self.apply(Effect::Load { to: SCRATCH, base: SP, offset: 0 });
        self.layout_by_exit(SCRATCH)
    }

    /// The layout where the path began, if that was in a prologue which has now linked its frame record.
    pub fn layout_by_prologue(&self) -> Option<Layout> {
        let record = self.get(FP);
        let is_linked = record == self.get(SP) || self.has_record();
        if record.base != u32::from(SP) || !is_linked || self.has_called {
            return None;
        }
        let offset = record.offset.checked_add(RECORD_SIZE.into())?;
        let mut layout = Layout { base: SP, offset, ..Layout::RECORD };
        // What the path itself has stored was still in its register where the path began.
        if !self.load(record).is_loaded {
            layout.set_frame_pointer(Place::Register(FP));
        }
        if ARM && !self.load(record.plus(WORD.into())?).is_loaded {
            layout.return_address = Place::Register(LR);
        }
        Some(layout)
    }

    /// The layout here, given that the path began at the function's first instruction.
    pub fn layout_from_entry(&self) -> Option<Layout> {
        let cfa = Value::initial(SP).plus(Layout::at_entry().offset.into())?;
        let offset_from = |base| cfa.above(self.address(base, 0)?);
        let base = if self.has_record() && offset_from(FP).is_some() { FP } else { SP };
        Some(Layout {
            base,
            offset: offset_from(base)?,
            return_address: if ARM { self.place_of_initial(LR, cfa) } else { Place::TOP_OF_FRAME },
            saved: std::array::from_fn(|index| self.place_of_initial(PRESERVED[index], cfa)),
        })
    }

    /// Where the frame record is, if the function has made one.
    pub fn record_distance(&self) -> Option<RecordDistance> {
        if !self.has_record() {
            return None;
        }
        let fp = self.get(FP);
        let sp = self.get(SP);
        let at_least = fp.offset.checked_sub(sp.offset)?.try_into().ok()?;
        Some(RecordDistance { at_least, is_exact: fp.base == sp.base })
    }

    /// Where the value is now that a register had where the path began.
    fn place_of_initial(&self, register: u8, cfa: Value) -> Place {
        let initial = Value::initial(register);
        // The slot comes first, since another path to the same place may have overwritten the register.
        if let Some(store) = self.stores().iter().find(|store| store.value == initial)
            && let Some(offset) = store.address.above(cfa)
        {
            let is_popped = store.address.above(self.get(SP)).is_some_and(|height| height < 0);
            if !is_popped {
                return Place::Stack(offset);
            }
        }
        if self.get(register) == initial { Place::Register(register) } else { Place::Lost }
    }

    /// Whether the frame pointer points at its own initial value.
    fn has_record(&self) -> bool {
        self.address(FP, 0).is_some_and(|record| self.load(record) == Value::initial(FP))
    }

    fn get(&self, register: u8) -> Value {
        self.registers[usize::from(register)]
    }

    /// An unknown value keeps the register's offset: a stack pointer that is realigned or lowered by `alloca` still
    /// tells the least size of the frame. A stack pointer that is loaded from memory counts as unknown.
    fn set(&mut self, register: u8, value: Option<Value>) {
        let value = match value {
            Some(value) if register != SP || !value.is_loaded => value,
            _ => {
                self.last_unknown += 1;
                Value { base: self.last_unknown, offset: self.get(register).offset, is_loaded: false }
            }
        };
        self.registers[usize::from(register)] = value;
    }

    /// Gives `None` for an address that was itself loaded from memory.
    fn address(&self, base: u8, offset: i64) -> Option<Value> {
        let base = self.get(base);
        if base.is_loaded { None } else { base.plus(offset) }
    }

    fn stores(&self) -> &[Store] {
        &self.stores[..self.store_count]
    }

    fn load(&self, address: Value) -> Value {
        match self.stores().iter().find(|store| store.address == address) {
            Some(store) => store.value,
            None => Value { is_loaded: true, ..address },
        }
    }

    fn store(&mut self, from: u8, base: u8, offset: i64) {
        let Some(address) = self.address(base, offset) else { return };
        let value = self.get(from);
        if let Some(index) = self.stores().iter().position(|store| store.address == address) {
            self.stores[index].value = value;
        } else if (base == SP || base == FP) && value.is_known() && self.store_count < MAX_STORES {
            self.stores[self.store_count] = Store { address, value };
            self.store_count += 1;
        }
    }
}

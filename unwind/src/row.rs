//! Interprets one row of call frame information, and steps through the rows that have expressions.

use gimli::{
    CfaRule, CommonInformationEntry, Encoding, EndianSlice, Evaluation, EvaluationResult, EvaluationStorage, Location,
    NativeEndian, Piece, Register, RegisterRule, UnwindExpression, UnwindTableRow, Value,
};

use crate::arch::{ARM, COUNT, PC, PRESERVED, SP, WORD};
use crate::frame::{Cursor, Reason, ReturnAddress, Stop};
use crate::layout::{Layout, Place};
use crate::memory::Memory;
use crate::ordinary::{Native, OrdinaryFrame};
use crate::registers::{RegisterSet, Registers};

pub type Reader<'a> = EndianSlice<'a, NativeEndian>;

/// How a step fails if it needs a word of the red zone. No other failure of a row has this reason.
pub const IN_RED_ZONE: Stop = Stop::Cut(Reason::NoUnwindInfo);
const DAMAGED: Stop = Stop::Cut(Reason::BadUnwindInfo);
/// How much of the stack below its pointer a function may use. The kernel copies none of it.
const RED_ZONE: u64 = 128;
/// An expression can loop. Real ones have about a dozen operations.
const MAX_OPERATIONS: u32 = 256;

/// The section that a row comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
#[allow(clippy::enum_variant_names, reason = "these are the sections' names")]
pub enum Source {
    EhFrame,
    /// See [`crate::augmentation`].
    MendedEhFrame,
    DebugFrame,
}

/// The rules that an unwind entry gives for one address.
pub struct Row<'a> {
    rules: &'a UnwindTableRow<usize>,
    return_column: Register,
    return_address: RegisterRule<usize>,
    encoding: Encoding,
    source: Source,
    is_signal_frame: bool,
}

impl<'a> Row<'a> {
    /// Gives `None` if the row does not say where the return address is.
    pub fn new(rules: &'a UnwindTableRow<usize>, cie: &CommonInformationEntry<Reader>, source: Source) -> Option<Self> {
        let return_column = cie.return_address_register();
        let return_address = match rules.register(return_column) {
            None | Some(RegisterRule::SameValue) if ARM => RegisterRule::Register(return_column),
            rule => rule?,
        };
        let is_signal_frame = cie.is_signal_trampoline();
        Some(Self { rules, return_column, return_address, encoding: cie.encoding(), source, is_signal_frame })
    }

    pub fn is_root(&self) -> bool {
        self.return_address == RegisterRule::Undefined
    }

    /// The row as a layout, if all its parts lie at fixed distances from one register.
    pub fn layout(&self) -> Option<Layout> {
        let CfaRule::RegisterAndOffset { register, offset } = *self.rules.cfa() else { return None };
        if self.is_signal_frame {
            return None;
        }
        let mut saved = Layout::at_entry().saved;
        for (Register(number), rule) in self.rules.registers() {
            // The caller's stack pointer is the CFA, unless the row says something else.
            if *number == SP.into() && *rule != RegisterRule::ValOffset(0) {
                return None;
            }
            if let Some(index) = PRESERVED.iter().position(|&preserved| *number == preserved.into())
                && !matches!(rule, RegisterRule::SameValue)
            {
                saved[index] = place(rule)?;
            }
        }
        Some(Layout {
            base: register.0.try_into().ok()?,
            offset: offset.try_into().ok()?,
            return_address: place(&self.return_address)?,
            saved,
        })
    }

    /// The frame of a row that has a [layout](Self::layout), if framehop can step it. framehop is given only
    /// `.eh_frame`.
    pub fn ordinary_frame(&self) -> Option<OrdinaryFrame> {
        match self.source {
            Source::EhFrame => OrdinaryFrame::new::<Native>(self.rules, self.return_column),
            Source::MendedEhFrame | Source::DebugFrame => None,
        }
    }

    pub fn to_general(&self) -> GeneralRow {
        GeneralRow {
            cfa: self.rules.cfa().clone(),
            return_address: self.return_address.clone(),
            registers: std::array::from_fn(|register| self.rules.register(Register(register as u16))),
            encoding: self.encoding,
            source: self.source,
            is_signal_frame: self.is_signal_frame,
        }
    }
}

fn place(rule: &RegisterRule<usize>) -> Option<Place> {
    match *rule {
        RegisterRule::Undefined => Some(Place::Lost),
        RegisterRule::Offset(offset) => Some(Place::Stack(offset.try_into().ok()?)),
        RegisterRule::Register(other) => Some(Place::Register(other.0.try_into().ok()?)),
        _ => None,
    }
}

/// A row that is more than a layout, in a form that can be kept.
pub struct GeneralRow {
    cfa: CfaRule<usize>,
    return_address: RegisterRule<usize>,
    registers: [Option<RegisterRule<usize>>; COUNT],
    encoding: Encoding,
    pub source: Source,
    /// The caller was interrupted by a signal.
    pub is_signal_frame: bool,
}

impl GeneralRow {
    /// Turns the cursor's registers into the caller's, but for the program counter. A failure changes nothing.
    ///
    /// `section` holds the row's expressions. One that reads the red zone gets `red_zone_word`, or fails with
    /// [`IN_RED_ZONE`].
    pub fn step(
        &self,
        section: &[u8],
        cursor: &mut Cursor,
        memory: &mut impl Memory,
        red_zone_word: Option<u64>,
    ) -> Result<ReturnAddress, Stop> {
        let callee = cursor.registers;
        let mut evaluator = Evaluator { section, encoding: self.encoding, callee, memory, red_zone_word };
        let cfa = match self.cfa {
            CfaRule::RegisterAndOffset { register, offset } => {
                evaluator.register(register)?.wrapping_add_signed(offset)
            }
            CfaRule::Expression(expression) => evaluator.evaluate(expression, None)?,
        };
        let return_address = match evaluator.locate(&self.return_address, cfa)? {
            Saved::At(slot) => ReturnAddress::read(slot, evaluator.memory)?,
            Saved::Value(raw) => ReturnAddress::in_register(raw),
        };
        // In an epilogue, a slot outside the frame has been popped, or was named through a frame pointer that has been.
        let may_be_in_epilogue = cursor.interrupted && !self.is_signal_frame && callee.sp() <= cfa;
        let frame = callee.sp()..cfa;
        let mut caller = callee;
        caller.keep_only(RegisterSet::PRESERVED);
        caller.set(SP, Some(cfa));
        for (register, rule) in (0..).zip(&self.registers) {
            let rule = match rule {
                None | Some(RegisterRule::SameValue) => continue,
                Some(rule) => rule,
            };
            let value = match evaluator.locate(rule, cfa) {
                Ok(Saved::At(slot)) if may_be_in_epilogue && !frame.contains(&slot) => callee.get(register),
                Ok(Saved::At(slot)) => Some(evaluator.memory.read(slot).ok_or(Stop::OutOfStack)?),
                Ok(Saved::Value(value)) => Some(value),
                Err(Stop::OutOfStack) => return Err(Stop::OutOfStack),
                Err(_) => None,
            };
            caller.set(register, value);
        }
        cursor.registers = caller;
        Ok(return_address)
    }
}

/// What a rule says of one of the caller's registers.
enum Saved {
    At(u64),
    Value(u64),
}

/// Evaluates rules against the callee's registers.
struct Evaluator<'a, M> {
    section: &'a [u8],
    encoding: Encoding,
    callee: Registers,
    memory: &'a mut M,
    red_zone_word: Option<u64>,
}

/// Keeps the evaluation of an expression off the heap.
struct InlineStorage;

impl<'a> EvaluationStorage<Reader<'a>> for InlineStorage {
    type Stack = [Value; 16];
    type ExpressionStack = [(Reader<'a>, Reader<'a>); 1];
    type Result = [Piece<Reader<'a>>; 1];
}

impl<M: Memory> Evaluator<'_, M> {
    fn register(&self, register: Register) -> Result<u64, Stop> {
        match u8::try_from(register.0) {
            Ok(PC) => Ok(self.callee.pc()),
            Ok(register) => self.callee.get(register).ok_or(Reason::MissingRegister.into()),
            Err(_) => Err(DAMAGED),
        }
    }

    fn locate(&mut self, rule: &RegisterRule<usize>, cfa: u64) -> Result<Saved, Stop> {
        Ok(match *rule {
            RegisterRule::Offset(offset) => Saved::At(cfa.wrapping_add_signed(offset)),
            RegisterRule::ValOffset(offset) => Saved::Value(cfa.wrapping_add_signed(offset)),
            RegisterRule::Register(register) => Saved::Value(self.register(register)?),
            RegisterRule::Expression(expression) => Saved::At(self.evaluate(expression, Some(cfa))?),
            RegisterRule::ValExpression(expression) => Saved::Value(self.evaluate(expression, Some(cfa))?),
            _ => return Err(DAMAGED),
        })
    }

    /// Reads the first `size` bytes of a word.
    fn read(&mut self, address: u64, size: u8) -> Result<u64, Stop> {
        if !(1..=WORD).contains(&size) {
            return Err(DAMAGED);
        }
        let word = match self.callee.sp().wrapping_sub(address) {
            1..=RED_ZONE => self.red_zone_word.ok_or(IN_RED_ZONE)?,
            _ => self.memory.read(address).ok_or(Stop::OutOfStack)?,
        };
        let unused_bits = u32::from(WORD - size) * u8::BITS;
        Ok(word & u64::MAX >> unused_bits)
    }

    fn evaluate(&mut self, expression: UnwindExpression<usize>, cfa: Option<u64>) -> Result<u64, Stop> {
        let rest = self.section.get(expression.offset..).ok_or(DAMAGED)?;
        let bytes = rest.get(..expression.length).ok_or(DAMAGED)?;
        let mut evaluation = Evaluation::<_, InlineStorage>::new_in(Reader::new(bytes, NativeEndian), self.encoding);
        evaluation.set_max_iterations(MAX_OPERATIONS);
        if let Some(cfa) = cfa {
            evaluation.set_initial_value(cfa);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state {
                Ok(EvaluationResult::Complete) => break,
                Ok(EvaluationResult::RequiresRegister { register, .. }) => {
                    evaluation.resume_with_register(Value::Generic(self.register(register)?))
                }
                Ok(EvaluationResult::RequiresMemory { address, size, .. }) => {
                    evaluation.resume_with_memory(Value::Generic(self.read(address, size)?))
                }
                _ => return Err(DAMAGED),
            };
        }
        match evaluation.as_result() {
            [Piece { location: Location::Address { address }, .. }] => Ok(*address),
            _ => Err(DAMAGED),
        }
    }
}

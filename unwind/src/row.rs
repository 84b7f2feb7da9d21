//! One row of call frame information in its general form, with expressions, and the step through it.

use gimli::{
    CfaRule, CommonInformationEntry, Encoding, Evaluation, EvaluationResult, EvaluationStorage, Location, NativeEndian,
    Piece, RegisterRule, UnwindExpression, UnwindTableRow, Value,
};

use crate::arch::{ARM, COUNT, PC, PRESERVED, PRESERVED_SET, SP};
use crate::cfi::{Reader, Source, Tables};
use crate::frame::{Cursor, Link, Stop};
use crate::layout::{Layout, Place};
use crate::{Memory, Reason, Registers};

const BAD: Stop = Stop::Cut(Reason::BadUnwindInfo);
/// The row needs a word of the red zone.
pub const IN_RED_ZONE: Stop = Stop::Cut(Reason::NoUnwindInfo);
/// How much of the stack below its pointer a function may use. The kernel copies none of it.
const RED_ZONE: u64 = 128;
const MAX_OPERATIONS: u32 = 256;

pub struct Row {
    cfa: CfaRule<usize>,
    return_address: RegisterRule<usize>,
    registers: [Option<RegisterRule<usize>>; COUNT],
    encoding: Encoding,
    source: Source,
    /// The caller was interrupted by a signal.
    pub signal: bool,
}

impl Row {
    pub fn new(row: &UnwindTableRow<usize>, cie: &CommonInformationEntry<Reader>, source: Source) -> Option<Self> {
        let column = cie.return_address_register();
        let return_address = match row.register(column) {
            None | Some(RegisterRule::SameValue) if ARM => RegisterRule::Register(column),
            rule => rule?,
        };
        let mut registers = [const { None }; COUNT];
        for (register, rule) in row.registers() {
            if let Some(place) = registers.get_mut(usize::from(register.0)) {
                *place = Some(rule.clone());
            }
        }
        let (encoding, signal) = (cie.encoding(), cie.is_signal_trampoline());
        Some(Self { cfa: row.cfa().clone(), return_address, registers, encoding, source, signal })
    }

    pub fn is_root(&self) -> bool {
        self.return_address == RegisterRule::Undefined
    }

    /// The row as a plain layout, if it is one.
    pub fn layout(&self) -> Option<Layout> {
        let CfaRule::RegisterAndOffset { register, offset } = self.cfa else { return None };
        if self.signal || !matches!(self.registers[usize::from(SP)], None | Some(RegisterRule::ValOffset(0))) {
            return None;
        }
        let place = |rule: &RegisterRule<usize>| match *rule {
            RegisterRule::Undefined => Some(Place::Lost),
            RegisterRule::Offset(offset) => offset.try_into().ok().map(Place::Stack),
            RegisterRule::Register(other) => other.0.try_into().ok().map(Place::Register),
            _ => None,
        };
        let mut saved = Layout::at_entry().saved;
        for (saved, &register) in saved.iter_mut().zip(PRESERVED) {
            match &self.registers[usize::from(register)] {
                None | Some(RegisterRule::SameValue) => {}
                Some(rule) => *saved = place(rule)?,
            }
        }
        let return_address = place(&self.return_address)?;
        Some(Layout { base: register.0.try_into().ok()?, offset: offset.try_into().ok()?, return_address, saved })
    }

    /// Turns the cursor's registers into the caller's, but for the program counter. A failure changes nothing.
    ///
    /// An expression that reads the red zone gets `red_zone`, or fails with [`IN_RED_ZONE`].
    pub fn step(
        &self,
        tables: &Tables,
        cursor: &mut Cursor,
        memory: &mut impl Memory,
        red_zone: Option<u64>,
    ) -> Result<Link, Stop> {
        let callee = cursor.registers;
        let mut machine =
            Machine { section: tables.bytes(self.source), encoding: self.encoding, callee, memory, red_zone };
        let cfa = match self.cfa {
            CfaRule::RegisterAndOffset { register, offset } => machine.register(register)?.wrapping_add_signed(offset),
            CfaRule::Expression(expression) => machine.evaluate(expression, None)?,
        };
        let link = machine.locate(&self.return_address, cfa).and_then(|found| machine.fetch(found))?;
        let mut caller = callee;
        caller.keep(PRESERVED_SET);
        caller.set(SP, Some(cfa));
        for (register, rule) in (0..).zip(&self.registers) {
            let Some(rule) = rule.as_ref().filter(|rule| **rule != RegisterRule::SameValue) else { continue };
            let value = match machine.locate(rule, cfa) {
                // A slot outside the frame has been popped, or was named through a frame pointer that has been.
                Ok(Found::At(slot)) if cursor.interrupted && !self.signal && is_outside(slot, callee.sp(), cfa) => {
                    callee.get(register)
                }
                Ok(found) => Some(machine.fetch(found)?.raw),
                Err(Stop::OutOfStack) => return Err(Stop::OutOfStack),
                Err(_) => None,
            };
            caller.set(register, value);
        }
        cursor.registers = caller;
        Ok(link)
    }
}

fn is_outside(slot: u64, sp: u64, cfa: u64) -> bool {
    sp <= cfa && !(sp..cfa).contains(&slot)
}

enum Found {
    At(u64),
    Value(u64),
}

/// Evaluates rules against the callee's registers.
struct Machine<'a, M> {
    section: &'a [u8],
    encoding: Encoding,
    callee: Registers,
    memory: &'a mut M,
    red_zone: Option<u64>,
}

/// Keeps the evaluation of an expression off the heap.
struct Inline;

impl<'a> EvaluationStorage<Reader<'a>> for Inline {
    type Stack = [Value; 16];
    type ExpressionStack = [(Reader<'a>, Reader<'a>); 1];
    type Result = [Piece<Reader<'a>>; 1];
}

impl<M: Memory> Machine<'_, M> {
    fn register(&self, register: gimli::Register) -> Result<u64, Stop> {
        match u8::try_from(register.0).map_err(|_| BAD)? {
            PC => Ok(self.callee.pc()),
            register => self.callee.get(register).ok_or(Reason::MissingRegister.into()),
        }
    }

    fn locate(&mut self, rule: &RegisterRule<usize>, cfa: u64) -> Result<Found, Stop> {
        Ok(match *rule {
            RegisterRule::Offset(offset) => Found::At(cfa.wrapping_add_signed(offset)),
            RegisterRule::ValOffset(offset) => Found::Value(cfa.wrapping_add_signed(offset)),
            RegisterRule::Register(register) => Found::Value(self.register(register)?),
            RegisterRule::Expression(expression) => Found::At(self.evaluate(expression, Some(cfa))?),
            RegisterRule::ValExpression(expression) => Found::Value(self.evaluate(expression, Some(cfa))?),
            _ => return Err(BAD),
        })
    }

    fn fetch(&mut self, found: Found) -> Result<Link, Stop> {
        Ok(match found {
            Found::At(slot) => Link { slot, raw: self.memory.read(slot).ok_or(Stop::OutOfStack)? },
            Found::Value(raw) => Link { slot: 0, raw },
        })
    }

    fn evaluate(&mut self, expression: UnwindExpression<usize>, cfa: Option<u64>) -> Result<u64, Stop> {
        let bytes = self.section.get(expression.offset..).and_then(|rest| rest.get(..expression.length)).ok_or(BAD)?;
        let mut evaluation = Evaluation::<_, Inline>::new_in(Reader::new(bytes, NativeEndian), self.encoding);
        evaluation.set_max_iterations(MAX_OPERATIONS);
        if let Some(cfa) = cfa {
            evaluation.set_initial_value(cfa);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.map_err(|_| BAD)? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(self.register(register)?))
                }
                EvaluationResult::RequiresMemory { address, size: size @ 1..=8, .. } => {
                    let word = match self.callee.sp().wrapping_sub(address) {
                        1..=RED_ZONE => self.red_zone.ok_or(IN_RED_ZONE)?,
                        _ => self.memory.read(address).ok_or(Stop::OutOfStack)?,
                    };
                    evaluation.resume_with_memory(Value::Generic(word & u64::MAX >> (64 - 8 * size)))
                }
                _ => return Err(BAD),
            };
        }
        match evaluation.as_result() {
            [Piece { location: Location::Address { address }, .. }] => Ok(*address),
            _ => Err(BAD),
        }
    }
}

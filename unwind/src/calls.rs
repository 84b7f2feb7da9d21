//! Tells whether the call before a return address can have led to the frame inside it.
//!
//! A stack that is read while its thread runs may mix the frames of two moments. Where they meet, there is a call to
//! one function with a frame of another inside it.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::decode::{Call, Flow, IndirectJump, NATIVE};
use crate::frame::Frame;
use crate::module::{Module, ModuleId};
use crate::space::{AddressSpace, Code, resolve_return};
use crate::trace;

/// The cache starts afresh at this size.
const MAX_VERDICTS: usize = 100_000;
/// How many functions one search follows tail calls through, and how much of their code it reads.
const MAX_FUNCTIONS: usize = 48;
const MAX_CODE: u64 = 256 << 10;
/// A stub jumps within this many instructions.
const STUB_LENGTH: usize = 5;

/// What the code says of two neighbouring frames.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Verdict {
    /// The call goes to the inner frame's function, perhaps by stubs and tail calls.
    Fits,
    /// The call goes through a pointer, or the code is not known.
    Unknown,
    /// The call goes to another function, which could lead there only by a jump that cannot be followed.
    Unlikely,
    /// The call cannot lead there.
    Impossible,
}

/// Two neighbouring frames, each by its module and ELF address.
#[derive(PartialEq, Eq, Hash)]
struct FramePair {
    caller: (ModuleId, u64),
    callee: (ModuleId, u64),
}

/// Judges calls, and caches its verdicts.
#[derive(Default)]
pub struct Calls(FxHashMap<FramePair, Verdict>);

impl Calls {
    /// Judges `caller` as the frame just outside `callee`.
    pub fn judge(&mut self, space: &impl AddressSpace, callee: &Frame, caller: &Frame) -> Verdict {
        // An interrupted frame or a trampoline made no call.
        if caller.address == caller.raw {
            return Verdict::Unknown;
        }
        let Some((pc, Code::Module { module, address })) = resolve_return(space, caller.raw) else {
            return Verdict::Unknown;
        };
        let Some(Code::Module { module: callee_module, address: callee_address }) = space.code_at(callee.address)
        else {
            return Verdict::Unknown;
        };
        let pair = FramePair { caller: (module.id, address), callee: (callee_module.id, callee_address) };
        if let Some(&verdict) = self.0.get(&pair) {
            return verdict;
        }

        let before_return = module.text(address).before(address.wrapping_add(1));
        let mut search = Search { space, goal: callee.address, targets: Vec::new(), has_read_pointer: false };
        let verdict = search.run(before_return, pc).unwrap_or(Verdict::Unknown);
        // A pointer may lead elsewhere next time.
        let may_change = matches!(verdict, Verdict::Unlikely | Verdict::Impossible) && search.has_read_pointer;
        if !may_change {
            if self.0.len() >= MAX_VERDICTS {
                self.0.clear();
            }
            self.0.insert(pair, verdict);
        }
        verdict
    }

    /// Whether a call to `function` is shown to lead to the code at `goal`, perhaps by stubs and tail calls.
    pub fn leads_to(&self, space: &impl AddressSpace, function: u64, goal: u64) -> bool {
        let mut search = Search { space, goal, targets: Vec::new(), has_read_pointer: false };
        function == goal || search.run_from(function) == Some(Verdict::Fits)
    }
}

/// Follows jumps from a call's target, in process addresses. Its methods give `None` where a jump cannot be followed.
struct Search<'a, S> {
    space: &'a S,
    /// The address of the inner frame.
    goal: u64,
    /// The places that the call can lead to, in the order in which they were found.
    targets: Vec<u64>,
    has_read_pointer: bool,
}

impl<S: AddressSpace> Search<'_, S> {
    /// `before_return` is the code that ends at the return address `pc`.
    fn run(&mut self, before_return: &[u8], pc: u64) -> Option<Verdict> {
        let call_target = match (NATIVE.call_before)(before_return, pc)? {
            Call::Direct(target) => target,
            Call::Indirect => self.pointer_at((NATIVE.call_slot)(before_return, pc)?)?,
        };
        self.run_from(call_target)
    }

    fn run_from(&mut self, call_target: u64) -> Option<Verdict> {
        self.targets.push(call_target);
        let mut visited = 0;
        let mut code_left = MAX_CODE;
        let mut knows_all_exits = true;
        while let Some(&target) = self.targets.get(visited) {
            visited += 1;
            let Code::Module { module, address } = self.space.code_at(target)? else { return None };
            let bias = target.wrapping_sub(address);
            let function = module.entry_range(address).or_else(|| module.symbol_range(address));
            if let Some(function) = &function
                && function.contains(&self.goal.wrapping_sub(bias))
            {
                return Some(Verdict::Fits);
            }
            if let Some(slot) = stub_slot(module, address) {
                let next = self.pointer_at(slot.wrapping_add(bias))?;
                self.add_target(next)?;
                continue;
            }
            let function = function?;
            // Read backwards, the end of another instruction can look like a call, but hardly one to a function.
            if target == call_target && function.start != address {
                return None;
            }
            code_left = code_left.checked_sub(function.end - function.start)?;
            if self.add_exits(module, &function, bias).is_none() {
                knows_all_exits = false;
            }
        }
        Some(if knows_all_exits { Verdict::Impossible } else { Verdict::Unlikely })
    }

    fn pointer_at(&mut self, slot: u64) -> Option<u64> {
        self.has_read_pointer = true;
        let mut word = [0; size_of::<u64>()];
        let length = self.space.read_code(slot, &mut word);
        (length == word.len()).then_some(u64::from_ne_bytes(word))
    }

    fn add_target(&mut self, target: u64) -> Option<()> {
        if !self.targets.contains(&target) {
            if self.targets.len() >= MAX_FUNCTIONS {
                return None;
            }
            self.targets.push(target);
        }
        Some(())
    }

    /// Adds the places outside a function that it jumps to, and gives `None` if there may be others. `bias` is the
    /// process address less the ELF address.
    fn add_exits(&mut self, module: &Module, function: &Range<u64>, bias: u64) -> Option<()> {
        let text = module.text(function.start);
        let mut knows_all_exits = true;
        // Hand-written code may run on into the next function.
        let mut falls_through = false;
        let mut address = function.start;
        while address < function.end {
            let instruction = trace::decode(text, address)?;
            let next = address.checked_add(instruction.length)?;
            match (instruction.flow, (NATIVE.indirect_jump)(text.after(address), address)) {
                (Flow::Jump(target) | Flow::Branch(target), _) if !function.contains(&target) => {
                    self.add_target(target.wrapping_add(bias))?;
                }
                (_, Some(IndirectJump::Slot(slot))) => {
                    let target = self.pointer_at(slot.wrapping_add(bias))?;
                    self.add_target(target)?;
                }
                (_, Some(IndirectJump::Computed)) => knows_all_exits = false,
                (Flow::Call, _) => {
                    // A retpoline jumps by calling into itself and changing the return address.
                    if let Some(Call::Direct(target)) = (NATIVE.call_before)(text.before(next), next)
                        && function.contains(&target)
                        && target != function.start
                    {
                        knows_all_exits = false;
                    }
                }
                _ => {}
            }
            if instruction.flow != Flow::Padding {
                falls_through = matches!(instruction.flow, Flow::Next | Flow::Branch(_));
            }
            address = next;
        }
        (knows_all_exits && !falls_through).then_some(())
    }
}

/// The table entry that the code at `address` jumps through, if it does nothing else.
fn stub_slot(module: &Module, mut address: u64) -> Option<u64> {
    let text = module.text(address);
    for _ in 0..STUB_LENGTH {
        if let Some(IndirectJump::Slot(slot)) = (NATIVE.indirect_jump)(text.after(address), address) {
            return Some(slot);
        }
        let instruction = trace::decode(text, address)?;
        if instruction.flow != Flow::Padding {
            break;
        }
        address = address.wrapping_add(instruction.length);
    }
    None
}

//! Tells whether the call before a return address can have led to the frame inside it.
//!
//! A stack that is read while its thread runs may mix the frames of two moments. The seam shows as a call to one
//! function under a frame of another.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::decode::{Call, Flow, IndirectJump, NATIVE};
use crate::guess::locate;
use crate::{AddressSpace, Code, Frame, Module};

const MAX_REMEMBERED: usize = 100_000;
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
    /// The call cannot lead there.
    Impossible,
}

/// Judges calls, and caches its verdicts.
#[derive(Default)]
pub struct Calls(FxHashMap<[u64; 4], Verdict>);

impl Calls {
    /// Judges `caller` as the frame just outside `callee`.
    pub fn judge(&mut self, space: &impl AddressSpace, callee: &Frame, caller: &Frame) -> Verdict {
        // An interrupted frame or a trampoline made no call.
        if caller.address == caller.raw {
            return Verdict::Unknown;
        }
        let (Some((pc, Code::Module { module: outer, address: from })), Some(Code::Module { module, address })) =
            (locate(space, caller.raw), space.code_at(callee.address))
        else {
            return Verdict::Unknown;
        };
        let key = [outer.id, from, module.id, address];
        if let Some(&verdict) = self.0.get(&key) {
            return verdict;
        }
        let mut search = Search { space, goal: callee.address, targets: Vec::new(), read_pointer: false };
        let verdict = search.run(outer.text(from).before(from.wrapping_add(1)), pc).unwrap_or(Verdict::Unknown);
        if self.0.len() >= MAX_REMEMBERED {
            self.0.clear();
        }
        // A pointer may lead elsewhere next time.
        if verdict != Verdict::Impossible || !search.read_pointer {
            self.0.insert(key, verdict);
        }
        verdict
    }
}

/// Follows jumps from a call's target, in process addresses. Its methods give `None` where the trail is lost.
struct Search<'a, S> {
    space: &'a S,
    goal: u64,
    targets: Vec<u64>,
    read_pointer: bool,
}

impl<S: AddressSpace> Search<'_, S> {
    fn run(&mut self, before: &[u8], pc: u64) -> Option<Verdict> {
        let first = match (NATIVE.call_before)(before, pc)? {
            Call::Direct(target) => target,
            Call::Indirect => self.pointer_at((NATIVE.call_slot)(before, pc)?)?,
        };
        self.targets.push(first);
        let (mut done, mut code_left, mut is_complete) = (0, MAX_CODE, true);
        while let Some(&target) = self.targets.get(done) {
            done += 1;
            let Code::Module { module, address } = self.space.code_at(target)? else { return None };
            let bias = target.wrapping_sub(address);
            let function = module.tables.find(address).map(|entry| entry.range()).or_else(|| module.symbol_at(address));
            if function.as_ref().is_some_and(|function| function.contains(&self.goal.wrapping_sub(bias))) {
                return Some(Verdict::Fits);
            }
            if let Some(slot) = stub_slot(module, address) {
                let next = self.pointer_at(slot.wrapping_add(bias))?;
                self.add(next)?;
                continue;
            }
            // Read backwards, the end of another instruction can look like a call, but hardly one to a function.
            let function = function.filter(|function| done > 1 || function.start == address)?;
            code_left = code_left.checked_sub(function.end - function.start)?;
            is_complete &= self.add_exits(module, &function, bias).is_some();
        }
        is_complete.then_some(Verdict::Impossible)
    }

    fn pointer_at(&mut self, slot: u64) -> Option<u64> {
        let mut word = [0; 8];
        self.read_pointer = true;
        (self.space.read_code(slot, &mut word) == word.len()).then(|| u64::from_ne_bytes(word))
    }

    fn add(&mut self, target: u64) -> Option<()> {
        if !self.targets.contains(&target) {
            (self.targets.len() < MAX_FUNCTIONS).then(|| self.targets.push(target))?;
        }
        Some(())
    }

    /// Adds the places outside a function that it jumps to.
    fn add_exits(&mut self, module: &Module, function: &Range<u64>, bias: u64) -> Option<()> {
        let (text, mut at) = (module.text(function.start), function.start);
        let (mut is_complete, mut runs_on) = (true, false);
        while at < function.end {
            let instruction = (NATIVE.decode)(text.from(at), at)?;
            let next = at.checked_add(instruction.length)?;
            match (instruction.flow, (NATIVE.indirect_jump)(text.from(at), at)) {
                (Flow::Jump(target) | Flow::Branch(target), _) if !function.contains(&target) => {
                    self.add(target.wrapping_add(bias))?;
                }
                (_, Some(IndirectJump::Slot(slot))) => {
                    let target = self.pointer_at(slot.wrapping_add(bias))?;
                    self.add(target)?;
                }
                (_, Some(IndirectJump::Computed)) => is_complete = false,
                // A retpoline jumps by calling into itself and changing the return address.
                (Flow::Call, _) => {
                    let inside = function.start + 1..function.end;
                    let call = (NATIVE.call_before)(text.before(next), next);
                    is_complete &= !matches!(call, Some(Call::Direct(target)) if inside.contains(&target));
                }
                _ => {}
            }
            if instruction.flow != Flow::Padding {
                runs_on = matches!(instruction.flow, Flow::Next | Flow::Branch(_));
            }
            at = next;
        }
        // Hand-written code may run on into the next function.
        (is_complete && !runs_on).then_some(())
    }
}

/// The table entry that the code at `address` jumps through, if it does nothing else.
fn stub_slot(module: &Module, mut address: u64) -> Option<u64> {
    let text = module.text(address);
    for _ in 0..STUB_LENGTH {
        if let Some(IndirectJump::Slot(slot)) = (NATIVE.indirect_jump)(text.from(address), address) {
            return Some(slot);
        }
        let padding = (NATIVE.decode)(text.from(address), address).filter(|next| next.flow == Flow::Padding)?;
        address = address.wrapping_add(padding.length);
    }
    None
}

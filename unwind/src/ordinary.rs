//! Decides which frames are ordinary, and has framehop step through them.
//!
//! framehop reads the module's `.eh_frame` itself. Where it cannot read or follow an entry, it guesses in silence, and
//! it evaluates expressions with no limit on their running time. So it is asked only about addresses whose row is known
//! to suit it, and its answer counts only if the stack pointer is the one that the row predicts.
//!
//! Nothing here depends on the build target, so that both architectures are tested on any host.

use std::ops::Deref;

use framehop::{ExplicitModuleSectionInfo, FrameAddress, Unwinder as _};
use gimli::{CfaRule, Register, RegisterRule, UnwindTableRow};

use crate::arch::{RECORD_SIZE, WORD};
use crate::memory::Memory;
use crate::section::Section;

#[cfg(target_arch = "aarch64")]
pub type Native = aarch64::Aarch64;
#[cfg(not(target_arch = "aarch64"))]
pub type Native = x86_64::X86_64;

/// framehop takes addresses as 32-bit offsets.
const ADDRESS_LIMIT: u64 = u32::MAX as u64;
/// framehop's rules count words in 15 bits. For a larger frame it would parse the entry again at every step.
const FRAME_SIZE_LIMIT: i32 = WORD as i32 * (1 << 15);
/// framehop's cache has this many entries, and picks one by the remainder of the address.
const CACHE_ENTRIES: usize = 509;

/// The register that a frame is found by.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Base {
    StackPointer,
    FramePointer,
}

/// A frame for which framehop has a rule.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct OrdinaryFrame {
    /// The caller's stack pointer is this register plus `size`.
    pub base: Base,
    pub size: i32,
    /// The offset of the saved frame pointer from the caller's stack pointer, or `None` if it is in its register.
    pub fp_slot: Option<i32>,
    /// The same for the return address.
    pub return_slot: Option<i32>,
}

/// The only registers that framehop restores.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct FrameRegisters {
    pub sp: u64,
    pub fp: u64,
    /// Before a step, aarch64's link register. After it, the address in the caller, with any signature left on.
    pub return_address: u64,
}

/// The part of framehop that is particular to one architecture.
pub trait Architecture {
    type Unwinder: framehop::Unwinder<Module = framehop::Module<Bytes>, Cache: Default> + Default;

    const STACK_POINTER: Register;
    const FRAME_POINTER: Register;
    const RETURN_ADDRESS: Register;
    /// How far below the stack pointer framehop accepts a slot for the frame pointer, and takes it as popped.
    const POPPED_REACH: i32;

    /// Whether framehop can parse the entry as far as this row.
    fn can_read(row: &UnwindTableRow<usize>) -> bool;

    /// Whether framehop has a rule for the frame that it can cache.
    fn has_rule(frame: &OrdinaryFrame) -> bool;

    fn unwind_frame(
        unwinder: &Self::Unwinder,
        address: FrameAddress,
        callee: FrameRegisters,
        cache: &mut Cache<Self>,
        read_stack: &mut impl FnMut(u64) -> Result<u64, ()>,
    ) -> Option<FrameRegisters>;
}

pub type Cache<A> = <<A as Architecture>::Unwinder as framehop::Unwinder>::Cache;

impl OrdinaryFrame {
    /// The frame that a row of `.eh_frame` describes, if it is an ordinary one. `return_column` is the register that
    /// the entry names for the return address.
    pub fn new<A: Architecture>(row: &UnwindTableRow<usize>, return_column: Register) -> Option<Self> {
        if return_column != A::RETURN_ADDRESS || !A::can_read(row) {
            return None;
        }
        let CfaRule::RegisterAndOffset { register, offset } = *row.cfa() else { return None };
        let base = match register {
            register if register == A::STACK_POINTER => Base::StackPointer,
            register if register == A::FRAME_POINTER => Base::FramePointer,
            _ => return None,
        };
        let size = i32::try_from(offset).ok()?;
        if !(0..FRAME_SIZE_LIMIT).contains(&size) || size % i32::from(WORD) != 0 {
            return None;
        }
        let mut frame = Self { base, size, fp_slot: None, return_slot: None };
        for (register, rule) in row.registers() {
            if matches!(rule, RegisterRule::SameValue) {
                continue;
            }
            if *register == A::FRAME_POINTER && !frame.is_popped(rule, A::POPPED_REACH) {
                frame.fp_slot = Some(frame.slot_inside(rule)?);
            } else if *register == A::RETURN_ADDRESS {
                frame.return_slot = Some(frame.slot_inside(rule)?);
            }
        }
        A::has_rule(&frame).then_some(frame)
    }

    /// Whether a rule names a slot at most `reach` below the stack pointer. Its value is back in the register then.
    fn is_popped(&self, rule: &RegisterRule<usize>, reach: i32) -> bool {
        let RegisterRule::Offset(offset) = *rule else { return false };
        let sp_offset = -i64::from(self.size);
        self.base == Base::StackPointer && (sp_offset - i64::from(reach)..sp_offset).contains(&offset)
    }

    /// The slot that a rule names, if that is a word of this frame.
    fn slot_inside(&self, rule: &RegisterRule<usize>) -> Option<i32> {
        let RegisterRule::Offset(offset) = *rule else { return None };
        let offset = i32::try_from(offset).ok()?;
        let is_inside = (-self.size..0).contains(&offset) && offset % i32::from(WORD) == 0;
        is_inside.then_some(offset)
    }
}

/// A section in the form that framehop takes.
pub struct Bytes(Section);

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.0.bytes()
    }
}

/// framehop's unwinder for one module. It works in ELF addresses, so it serves every process that maps the module.
pub struct Stepper<A: Architecture = Native>(A::Unwinder);

impl<A: Architecture> Stepper<A> {
    pub fn new(eh_frame: &Section, eh_frame_hdr: &Section) -> Self {
        let range = |section: &Section| section.address..section.address.saturating_add(section.bytes().len() as u64);
        let sections = ExplicitModuleSectionInfo {
            base_svma: 0,
            eh_frame_svma: Some(range(eh_frame)),
            eh_frame: Some(Bytes(eh_frame.clone())),
            eh_frame_hdr_svma: Some(range(eh_frame_hdr)),
            eh_frame_hdr: Some(Bytes(eh_frame_hdr.clone())),
            text_svma: None,
            text: None,
            stubs_svma: None,
            stub_helper_svma: None,
            got_svma: None,
            unwind_info: None,
            debug_frame: None,
            text_segment_svma: None,
            text_segment: None,
        };
        let mut unwinder = A::Unwinder::default();
        unwinder.add_module(framehop::Module::new(String::new(), 0..ADDRESS_LIMIT, 0, sections));
        Self(unwinder)
    }

    /// Steps out of the frame at `address`.
    ///
    /// `None` proves nothing, least of all a root. framehop also gives up where the caller is on a lower stack, and on
    /// aarch64 where the caller's frame pointer is zero.
    #[inline]
    pub fn step(
        &self,
        frame: &OrdinaryFrame,
        address: u64,
        callee: FrameRegisters,
        cache: &mut Cache<A>,
        memory: &mut impl Memory,
    ) -> Option<FrameRegisters> {
        // A return address has been moved back into its call already, so framehop must look it up as it is.
        let address = FrameAddress::from_instruction_pointer(address);
        let caller = A::unwind_frame(&self.0, address, callee, cache, &mut |slot| memory.read(slot).ok_or(()))?;
        let base = match frame.base {
            Base::StackPointer => callee.sp,
            Base::FramePointer => callee.fp,
        };
        // Only the stack pointer shows whether framehop followed the row or guessed.
        (caller.sp == base.wrapping_add_signed(frame.size.into())).then_some(caller)
    }
}

/// Names one of the [`Caches`].
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct CacheIndex(u8);

/// As many of framehop's small caches as it takes for no two addresses to evict each other.
pub struct Caches<A: Architecture = Native> {
    caches: Vec<Cache<A>>,
    /// For each entry, in how many caches it is taken.
    taken: [u8; CACHE_ENTRIES],
}

impl<A: Architecture> Default for Caches<A> {
    fn default() -> Self {
        Self { caches: Vec::new(), taken: [0; _] }
    }
}

impl<A: Architecture> Caches<A> {
    /// Finds a cache in which an address has its entry to itself. Fails if framehop cannot take the address, or if
    /// there would be more caches than an index can name.
    pub fn reserve(&mut self, address: u64) -> Option<CacheIndex> {
        if address >= ADDRESS_LIMIT {
            return None;
        }
        let taken = &mut self.taken[address as usize % CACHE_ENTRIES];
        let index = *taken;
        *taken = index.checked_add(1)?;
        if usize::from(index) == self.caches.len() {
            self.caches.push(Cache::<A>::default());
        }
        Some(CacheIndex(index))
    }

    #[inline]
    pub fn get(&mut self, index: CacheIndex) -> &mut Cache<A> {
        &mut self.caches[usize::from(index.0)]
    }
}

#[cfg(any(not(target_arch = "aarch64"), test))]
mod x86_64 {
    use framehop::x86_64::{UnwindRegsX86_64, UnwinderX86_64};

    use super::*;

    pub struct X86_64;

    impl Architecture for X86_64 {
        type Unwinder = UnwinderX86_64<Bytes>;

        const STACK_POINTER: Register = gimli::X86_64::RSP;
        const FRAME_POINTER: Register = gimli::X86_64::RBP;
        const RETURN_ADDRESS: Register = gimli::X86_64::RA;
        /// Compilers do not note the pops of an epilogue, of which there are at most this many bytes.
        const POPPED_REACH: i32 = 128;

        fn can_read(_: &UnwindTableRow<usize>) -> bool {
            true
        }

        fn has_rule(frame: &OrdinaryFrame) -> bool {
            let record_size = i32::from(RECORD_SIZE);
            let is_record = frame.size == record_size && frame.fp_slot == Some(-record_size);
            frame.return_slot == Some(-i32::from(WORD)) && (frame.base == Base::StackPointer || is_record)
        }

        #[inline]
        fn unwind_frame(
            unwinder: &Self::Unwinder,
            address: FrameAddress,
            callee: FrameRegisters,
            cache: &mut Cache<Self>,
            read_stack: &mut impl FnMut(u64) -> Result<u64, ()>,
        ) -> Option<FrameRegisters> {
            let mut registers = UnwindRegsX86_64::new(address.address(), callee.sp, callee.fp);
            let return_address = unwinder.unwind_frame(address, &mut registers, cache, read_stack).ok()??;
            Some(FrameRegisters { sp: registers.sp(), fp: registers.bp(), return_address })
        }
    }
}

#[cfg(any(target_arch = "aarch64", test))]
mod aarch64 {
    use framehop::aarch64::{UnwindRegsAarch64, UnwinderAarch64};

    use super::*;

    pub struct Aarch64;

    impl Architecture for Aarch64 {
        type Unwinder = UnwinderAarch64<Bytes>;

        const STACK_POINTER: Register = gimli::AArch64::SP;
        const FRAME_POINTER: Register = gimli::AArch64::X29;
        const RETURN_ADDRESS: Register = gimli::AArch64::X30;
        const POPPED_REACH: i32 = 0;

        /// framehop does not tell gimli that the entry is for aarch64, so it fails at the first
        /// `DW_CFA_AARCH64_negate_ra_state`, which is where a function signs its return address.
        fn can_read(row: &UnwindTableRow<usize>) -> bool {
            row.register(gimli::AArch64::RA_SIGN_STATE).is_none()
        }

        fn has_rule(frame: &OrdinaryFrame) -> bool {
            // framehop rounds a frame's size down to the alignment of the stack.
            const STACK_ALIGNMENT: i32 = 16;

            let saves_fp = frame.fp_slot.is_some();
            let saves_lr = frame.return_slot.is_some();
            match frame.base {
                Base::StackPointer => frame.size % STACK_ALIGNMENT == 0 && (saves_lr || !saves_fp),
                Base::FramePointer => frame.size >= RECORD_SIZE.into() && saves_fp && saves_lr,
            }
        }

        #[inline]
        fn unwind_frame(
            unwinder: &Self::Unwinder,
            address: FrameAddress,
            callee: FrameRegisters,
            cache: &mut Cache<Self>,
            read_stack: &mut impl FnMut(u64) -> Result<u64, ()>,
        ) -> Option<FrameRegisters> {
            let mut registers = UnwindRegsAarch64::new(callee.return_address, callee.sp, callee.fp);
            let return_address = unwinder.unwind_frame(address, &mut registers, cache, read_stack).ok()??;
            Some(FrameRegisters { sp: registers.sp(), fp: registers.fp(), return_address })
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use gimli::{BaseAddresses, EhFrame, NativeEndian, UnwindContext, UnwindSection, Vendor};

    use super::aarch64::Aarch64;
    use super::x86_64::X86_64;
    use super::*;
    use crate::test_tables::{self, NEGATE_RA_STATE, Tables, address_in, cfa_at, saved_at};

    const CALLEE: FrameRegisters = FrameRegisters { sp: 0x7000, fp: 0x7100, return_address: 0x1234 };
    const ADDRESS: u64 = address_in(0);

    /// A stack in which each word is a function of its address.
    struct Stack(fn(u64) -> u64);

    impl Memory for Stack {
        fn read(&mut self, address: u64) -> Option<u64> {
            Some(self.0(address))
        }
    }

    /// The word at `slot`, with high bits where a signature would be.
    fn word_at(slot: u64) -> u64 {
        0x002a_0000_0000_0000 | slot
    }

    /// The entry of one function, as this crate reads it and as framehop does.
    struct Function<A: Architecture> {
        frame: Option<OrdinaryFrame>,
        stepper: Stepper<A>,
    }

    impl<A: Architecture> Function<A> {
        fn new(instructions: &[&[u8]]) -> Self {
            let tables = Tables::new(A::RETURN_ADDRESS.0 as u8, &[instructions.concat()]);
            let mut eh_frame = EhFrame::new(&tables.eh_frame, NativeEndian);
            eh_frame.set_vendor(Vendor::AArch64);
            let mut context = UnwindContext::new();
            let bases = BaseAddresses::default();
            let row = eh_frame.unwind_info_for_address(&bases, &mut context, ADDRESS, EhFrame::cie_from_offset);
            let frame = OrdinaryFrame::new::<A>(row.unwrap(), A::RETURN_ADDRESS);
            let eh_frame = Section { address: test_tables::EH_FRAME, data: Arc::new(tables.eh_frame) };
            let header = Section { address: 0, data: Arc::new(tables.eh_frame_hdr) };
            Self { frame, stepper: Stepper::new(&eh_frame, &header) }
        }

        fn step(&self, mut stack: Stack) -> Option<FrameRegisters> {
            let frame = self.frame.expect("the frame is ordinary");
            self.stepper.step(&frame, ADDRESS, CALLEE, &mut Cache::<A>::default(), &mut stack)
        }
    }

    fn caller(sp: u64, fp: u64, return_address: u64) -> Option<FrameRegisters> {
        Some(FrameRegisters { sp, fp, return_address })
    }

    mod on_aarch64 {
        use super::*;

        const SP: u8 = 31;
        const FP: u8 = 29;
        const LR: u8 = 30;

        fn step(instructions: &[&[u8]]) -> Option<FrameRegisters> {
            Function::<Aarch64>::new(instructions).step(Stack(word_at))
        }

        fn is_ordinary(instructions: &[&[u8]]) -> bool {
            Function::<Aarch64>::new(instructions).frame.is_some()
        }

        #[test]
        fn a_leaf_returns_through_the_link_register() {
            assert_eq!(step(&[&cfa_at(SP, 0)]), caller(0x7000, 0x7100, 0x1234));
            assert_eq!(step(&[&cfa_at(SP, 32)]), caller(0x7020, 0x7100, 0x1234));
        }

        #[test]
        fn saved_registers_are_read_and_a_signature_is_left_on() {
            assert_eq!(step(&[&cfa_at(SP, 16), &saved_at(LR, -16)]), caller(0x7010, 0x7100, word_at(0x7000)));
            let by_sp = step(&[&cfa_at(SP, 48), &saved_at(FP, -48), &saved_at(LR, -40)]);
            assert_eq!(by_sp, caller(0x7030, word_at(0x7000), word_at(0x7008)));
            let by_fp = step(&[&cfa_at(FP, 48), &saved_at(FP, -48), &saved_at(LR, -40)]);
            assert_eq!(by_fp, caller(0x7130, word_at(0x7100), word_at(0x7108)));
        }

        #[test]
        fn a_frame_pointer_of_zero_in_the_caller_gives_no_answer() {
            let function = Function::<Aarch64>::new(&[&cfa_at(FP, 16), &saved_at(FP, -16), &saved_at(LR, -8)]);
            assert!(function.step(Stack(word_at)).is_some());
            assert_eq!(function.step(Stack(|slot| if slot == CALLEE.fp { 0 } else { slot })), None);
        }

        #[test]
        fn frames_that_framehop_has_no_rule_for_are_not_ordinary() {
            assert!(!is_ordinary(&[&cfa_at(SP, 24), &saved_at(LR, -8)]), "a misaligned size");
            assert!(!is_ordinary(&[&cfa_at(SP, 16), &saved_at(FP, -16)]), "only the frame pointer is saved");
            assert!(!is_ordinary(&[&cfa_at(FP, 16), &saved_at(LR, -8)]), "the frame pointer is used but not saved");
            assert!(!is_ordinary(&[&cfa_at(SP, 0), &saved_at(FP, -16), &saved_at(LR, -8)]), "the slots were popped");
            assert!(!is_ordinary(&[&cfa_at(19, 16), &saved_at(LR, -8)]), "found by x19");
        }

        /// If a later framehop reads these entries, this fails, and `can_read` can go.
        #[test]
        fn framehop_guesses_in_a_function_that_signs_its_return_address_and_is_caught() {
            let unsigned = [cfa_at(SP, 48), saved_at(FP, -48), saved_at(LR, -40)].concat();
            let mut signed = Function::<Aarch64>::new(&[NEGATE_RA_STATE, &unsigned]);
            assert_eq!(signed.frame, None);

            signed.frame = Function::<Aarch64>::new(&[&unsigned]).frame;
            assert_eq!(signed.step(Stack(word_at)), None);
        }
    }

    mod on_x86_64 {
        use super::*;

        const SP: u8 = 7;
        const FP: u8 = 6;
        const RA: u8 = 16;

        fn function(instructions: &[&[u8]]) -> Function<X86_64> {
            Function::new(&[&saved_at(RA, -8), &instructions.concat()])
        }

        #[test]
        fn frames_are_found_by_either_pointer() {
            let step = |instructions: &[&[u8]]| function(instructions).step(Stack(word_at));
            assert_eq!(step(&[&cfa_at(SP, 8)]), caller(0x7008, 0x7100, word_at(0x7000)));
            assert_eq!(step(&[&cfa_at(SP, 64), &saved_at(FP, -24)]), caller(0x7040, word_at(0x7028), word_at(0x7038)));
            assert_eq!(step(&[&cfa_at(FP, 16), &saved_at(FP, -16)]), caller(0x7110, word_at(0x7100), word_at(0x7108)));
        }

        #[test]
        fn a_popped_frame_pointer_counts_as_back_in_its_register() {
            let at_return = function(&[&cfa_at(SP, 8), &saved_at(FP, -16)]).frame;
            assert_eq!(at_return.unwrap().fp_slot, None);
        }

        #[test]
        fn frames_that_framehop_has_no_rule_for_are_not_ordinary() {
            assert_eq!(function(&[&cfa_at(SP, 0)]).frame, None, "the return address is below the stack pointer");
            assert_eq!(function(&[&cfa_at(FP, 32), &saved_at(FP, -16)]).frame, None, "no frame record");
            assert_eq!(function(&[&cfa_at(SP, 1 << 20)]).frame, None, "too large");
        }
    }

    #[test]
    fn addresses_that_would_evict_each_other_get_different_caches() {
        let mut caches = Caches::<Native>::default();
        assert_eq!(caches.reserve(5), Some(CacheIndex(0)));
        assert_eq!(caches.reserve(6), Some(CacheIndex(0)));
        assert_eq!(caches.reserve(5 + CACHE_ENTRIES as u64), Some(CacheIndex(1)));
        assert_eq!(caches.reserve(ADDRESS_LIMIT), None);
        let reserved = (0..1000).filter_map(|_| caches.reserve(7)).count();
        assert_eq!(reserved, usize::from(u8::MAX));
    }
}

//! Walks made-up stacks by hand-made unwind tables, to show who steps which frame on the build target.

use std::sync::Arc;

use nperf_unwind::{
    AddressSpace, Code, End, Method, Module, Reason, Registers, Section, Sections, StackCopy, StepCounts, Walker,
};

use crate::tables::native::{FP, PRESERVED, RETURN_ADDRESS, SP};
use crate::tables::{EH_FRAME, TEXT, Tables, address_in, cfa_at, saved_at, undefined};

const STACK: u64 = 0x7000_0000;
const TEXT_SIZE: u64 = 1 << 20;

/// The address of a word of the stack.
fn slot(index: u64) -> u64 {
    STACK + 8 * index
}

/// A frame of two words, with a saved register in the first and the return address in the second.
fn frame(base: u8, saved: u8) -> Vec<u8> {
    [cfa_at(base, 16), saved_at(saved, -16), saved_at(RETURN_ADDRESS, -8)].concat()
}

fn root() -> Vec<u8> {
    undefined(RETURN_ADDRESS)
}

struct Program(Module);

impl AddressSpace for Program {
    fn code_at(&self, address: u64) -> Option<Code<'_>> {
        (TEXT..TEXT + TEXT_SIZE).contains(&address).then_some(Code::Module { module: &self.0, address })
    }

    fn read_code(&self, _: u64, _: &mut [u8]) -> usize {
        0
    }
}

struct Outcome {
    /// The index of each frame's function, leaf first.
    functions: Vec<usize>,
    end: End,
    /// Of all the walker's walks so far.
    counts: StepCounts,
}

impl Outcome {
    #[track_caller]
    fn assert_whole(&self, functions: &[usize]) {
        assert_eq!(self.functions, functions);
        assert!(matches!(self.end, End::Root), "{:x?}", self.end);
    }
}

impl Program {
    fn new(functions: &[Vec<u8>]) -> Self {
        Self::from_tables(Tables::new(RETURN_ADDRESS, functions))
    }

    fn from_tables(tables: Tables) -> Self {
        Self(Module::new(Sections {
            eh_frame: Some(Section { address: EH_FRAME, data: Arc::new(tables.eh_frame) }),
            eh_frame_hdr: Some(Section { address: 0, data: Arc::new(tables.eh_frame_hdr) }),
            ..Sections::default()
        }))
    }

    /// Walks from the first function, of whose registers only the program counter and the stack pointer are known.
    fn walk(&self, stack: &[u64]) -> Outcome {
        self.walk_with(&mut Walker::new(Method::Auto), &Registers::from_pc_sp(address_in(0), STACK), stack)
    }

    fn walk_with(&self, walker: &mut Walker, registers: &Registers, stack: &[u64]) -> Outcome {
        let bytes: Vec<u8> = stack.iter().flat_map(|word| word.to_ne_bytes()).collect();
        let mut frames = Vec::new();
        let end = walker.walk(self, registers, &mut StackCopy::new(STACK, &bytes), &mut frames);
        let function_at = |address| (0..).find(|&function| address <= address_in(function)).unwrap();
        let functions = frames.iter().map(|frame| function_at(frame.address)).collect();
        Outcome { functions, end, counts: walker.step_counts() }
    }
}

#[test]
fn framehop_steps_by_the_stack_pointer_and_by_the_frame_pointer() {
    let program = Program::new(&[frame(SP, FP), frame(FP, FP), root()]);
    // The second frame has grown by two words below its record.
    let outcome = program.walk(&[slot(4), address_in(1), 0, 0, slot(6), address_in(2)]);
    outcome.assert_whole(&[0, 1, 2]);
    assert_eq!(outcome.counts.framehop, 2);
    assert_eq!(outcome.counts.total(), 2);
}

#[test]
fn framehop_steps_although_the_header_is_missing_or_cut_short() {
    let functions = [frame(SP, FP), frame(SP, FP), root()];
    let whole_length = Tables::new(RETURN_ADDRESS, &functions).eh_frame_hdr.len();
    for length in 0..whole_length {
        let mut tables = Tables::new(RETURN_ADDRESS, &functions);
        tables.eh_frame_hdr.truncate(length);
        let outcome = Program::from_tables(tables).walk(&[0, address_in(1), 0, address_in(2)]);
        outcome.assert_whole(&[0, 1, 2]);
        assert_eq!(outcome.counts.framehop, 2, "{length} bytes");
    }
}

#[test]
fn a_return_address_of_zero_is_no_root() {
    let outcome = Program::new(&[frame(SP, FP)]).walk(&[0, 0]);
    assert!(matches!(outcome.end, End::Cut(Reason::UnknownCode)), "{:x?}", outcome.end);
}

#[test]
fn a_frame_pointer_of_zero_does_not_end_the_walk() {
    let program = Program::new(&[frame(SP, FP), frame(FP, FP), frame(SP, PRESERVED), root()]);
    program.walk(&[slot(2), address_in(1), 0, address_in(2), 0, address_in(3)]).assert_whole(&[0, 1, 2, 3]);
}

#[test]
fn a_frame_that_is_found_by_another_register_makes_the_walk_track_them_all() {
    let program = Program::new(&[frame(SP, PRESERVED), frame(PRESERVED, FP), root()]);
    let outcome = program.walk(&[slot(4), address_in(1), 0, 0, 0, address_in(2)]);
    outcome.assert_whole(&[0, 1, 2]);
    assert_eq!(outcome.counts.framehop, 1);
    assert_eq!(outcome.counts.all_registers, 1);
    assert_eq!(outcome.counts.unusual_entry, 1);
}

#[test]
fn an_expression_that_loops_for_ever_is_given_up() {
    let jump_to_itself = [&[gimli::DW_OP_skip.0], (-3_i16).to_ne_bytes().as_slice()].concat();
    let fp_by_expression = [gimli::DW_CFA_expression.0, FP, jump_to_itself.len() as u8];
    let looping = [frame(SP, PRESERVED), fp_by_expression.to_vec(), jump_to_itself].concat();
    let outcome = Program::new(&[looping, root()]).walk(&[0, address_in(1)]);
    outcome.assert_whole(&[0, 1]);
    assert_eq!(outcome.counts.unusual_entry, 1);
}

#[test]
fn frames_that_are_taken_from_the_previous_walk_are_not_counted_as_steps() {
    let program = Program::new(&[frame(SP, FP), frame(SP, FP), frame(SP, FP), root()]);
    let stack = [0, address_in(1), 0, address_in(2), 0, address_in(3)];
    let mut walker = Walker::new(Method::Auto);
    for steps_so_far in [3, 4, 5] {
        walker.follow(1);
        let outcome = program.walk_with(&mut walker, &Registers::from_pc_sp(address_in(0), STACK), &stack);
        outcome.assert_whole(&[0, 1, 2, 3]);
        assert_eq!(outcome.counts.total(), steps_so_far);
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn framehop_steps_from_an_epilogue_that_has_popped_the_frame_pointer() {
    /// perf's bits for rbp, the stack pointer and the program counter.
    const FP_SP_PC: u64 = 0b111 << 6;

    let at_return = [frame(SP, FP), cfa_at(SP, 8)].concat();
    let program = Program::new(&[at_return, frame(FP, FP), root()]);
    let values = [slot(2), STACK, address_in(0)].map(u64::to_ne_bytes);
    let registers = Registers::from_perf(FP_SP_PC, values.as_flattened()).unwrap();
    let outcome = program.walk_with(&mut Walker::new(Method::Auto), &registers, &[address_in(1), 0, 0, address_in(2)]);
    outcome.assert_whole(&[0, 1, 2]);
    assert_eq!(outcome.counts.framehop, 2);
}

#[cfg(target_arch = "aarch64")]
mod on_aarch64 {
    use super::*;
    use crate::tables::NEGATE_RA_STATE;

    #[test]
    fn framehop_leaves_a_leaf_by_the_link_register_but_only_if_that_is_known() {
        /// perf's bits for the link register, the stack pointer and the program counter.
        const LR_SP_PC: u64 = 0b111 << 30;

        let program = Program::new(&[cfa_at(SP, 0), root()]);
        let values = [address_in(1), STACK, address_in(0)].map(u64::to_ne_bytes);
        let registers = Registers::from_perf(LR_SP_PC, values.as_flattened()).unwrap();
        let outcome = program.walk_with(&mut Walker::new(Method::Auto), &registers, &[]);
        outcome.assert_whole(&[0, 1]);
        assert_eq!(outcome.counts.framehop, 1);

        // The stack is longer than the search for a frame record, so the walk does not run out of it.
        let blind = program.walk(&vec![0; 1 << 16]);
        assert_eq!(blind.functions, [0]);
        assert!(matches!(blind.end, End::Cut(Reason::MissingRegister)), "{:x?}", blind.end);
    }

    #[test]
    fn a_function_that_signs_its_return_address_is_stepped_without_framehop() {
        const SIGNATURE: u64 = 0x2a << 48;

        let signing = [NEGATE_RA_STATE, &frame(SP, FP)].concat();
        let program = Program::new(&[signing, frame(SP, FP), root()]);
        let outcome = program.walk(&[0, SIGNATURE | address_in(1), 0, address_in(2)]);
        outcome.assert_whole(&[0, 1, 2]);
        assert_eq!(outcome.counts.unusual_entry, 1);
        assert_eq!(outcome.counts.framehop, 1);
    }
}

#[test]
fn entries_for_the_second_signing_key_and_for_memory_tags_are_read() {
    for augmentation in ["zRB", "zRG", "zRBG", "zBR"] {
        for has_header in [true, false] {
            let mut tables =
                Tables::with_augmentation(augmentation, RETURN_ADDRESS, &[frame(SP, PRESERVED), frame(SP, FP), root()]);
            if !has_header {
                tables.eh_frame_hdr.clear();
            }
            Program::from_tables(tables).walk(&[0, address_in(1), 0, address_in(2)]).assert_whole(&[0, 1, 2]);
        }
    }
}

#[test]
fn a_return_address_of_zero_is_a_root_only_for_a_frame_that_made_a_call() {
    let program = Program::new(&[frame(SP, PRESERVED), frame(SP, PRESERVED)]);
    program.walk(&[0, address_in(1), 0, 0]).assert_whole(&[0, 1]);
    assert!(matches!(program.walk(&[0, 0]).end, End::Cut(Reason::UnknownCode)));
}

#[test]
fn a_zero_in_what_is_read_after_the_copy_is_no_root() {
    let program = Program::new(&[frame(SP, PRESERVED), frame(SP, PRESERVED)]);
    let mut walker = Walker::new(Method::Auto);
    let registers = Registers::from_pc_sp(address_in(0), STACK);
    let End::OutOfStack(cursor) = program.walk_with(&mut walker, &registers, &[0, address_in(1)]).end else { panic!() };
    assert_eq!(walker.return_slot(&program, &cursor), Some(slot(3)));
    let end = walker.resume(&program, &cursor, &mut StackCopy::new(STACK, &[0; 64]), &mut Vec::new());
    assert!(matches!(end, End::Cut(Reason::UnknownCode)), "{end:x?}");
}

#[test]
fn any_value_in_a_register_that_no_frame_depends_on_is_passed_by() {
    let program = Program::new(&[frame(SP, FP), frame(SP, FP), frame(SP, FP), root()]);
    for value in [0, 1, 7, slot(0), u64::MAX] {
        let stack = [value, address_in(1), value, address_in(2), value, address_in(3)];
        program.walk(&stack).assert_whole(&[0, 1, 2, 3]);
    }
}

//! Times one step of a walk, cold and warm, on made-up stacks through a thousand and through forty thousand functions.
//!
//! A stack that reaches its root is stepped by framehop. One that outgrows its copy is walked with all registers.

#[allow(dead_code, reason = "shared with the tests")]
#[path = "../tests/walk/tables.rs"]
mod tables;

use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use nperf_unwind::{AddressSpace, Code, End, Method, Module, Registers, Section, Sections, StackCopy, Walker};

use tables::native::{FP, PRESERVED, RETURN_ADDRESS, SP};
use tables::{EH_FRAME, NEXT_INSTRUCTION, Tables, address_in, cfa_at, saved_at, undefined};

/// How many steps each walk makes.
const DEPTH: usize = 50;
const FRAME_WORDS: usize = 8;
const STACK: u64 = 0x7ffc_0000_0000;
const WARM_PASSES: usize = 50;

#[derive(Clone, Copy, PartialEq)]
enum Stack {
    ReachesRoot,
    OutgrowsCopy,
}

struct Program(Module);

impl AddressSpace for Program {
    fn code_at(&self, address: u64) -> Option<Code<'_>> {
        (address >= tables::TEXT).then_some(Code::Module { module: &self.0, address })
    }

    fn read_code(&self, _: u64, _: &mut [u8]) -> usize {
        0
    }
}

/// That many functions which each save two registers, and after them a root.
fn program(functions: usize) -> Program {
    let prologue = [
        [cfa_at(SP, 8), saved_at(RETURN_ADDRESS, -8)].concat(),
        [cfa_at(SP, 16), saved_at(FP, -16)].concat(),
        [cfa_at(SP, 24), saved_at(PRESERVED, -24)].concat(),
        cfa_at(SP, size_of::<[u64; FRAME_WORDS]>() as u32),
    ];
    let mut entries = vec![prologue.join(NEXT_INSTRUCTION); functions];
    entries.push(undefined(RETURN_ADDRESS));
    let tables = Tables::new(RETURN_ADDRESS, &entries);
    Program(Module::new(Sections {
        eh_frame: Some(Section { address: EH_FRAME, data: Arc::new(tables.eh_frame) }),
        eh_frame_hdr: Some(Section { address: 0, data: Arc::new(tables.eh_frame_hdr) }),
        ..Sections::default()
    }))
}

/// Walks stacks made of all the return addresses, and gives the nanoseconds for each step.
fn time_pass(walker: &mut Walker, program: &Program, return_addresses: &[u64], kind: Stack) -> f64 {
    let root = address_in(return_addresses.len());
    let registers = Registers::from_pc_sp(address_in(0), STACK);
    let mut stack = [[[0; 8]; FRAME_WORDS]; DEPTH];
    let mut frames = Vec::with_capacity(DEPTH + 1);
    let start = Instant::now();
    for calls in return_addresses.chunks(DEPTH) {
        for (frame, address) in stack.iter_mut().zip(calls) {
            frame[FRAME_WORDS - 1] = address.to_ne_bytes();
        }
        if kind == Stack::ReachesRoot {
            stack[DEPTH - 1][FRAME_WORDS - 1] = root.to_ne_bytes();
        }
        frames.clear();
        let mut copy = StackCopy::new(STACK, stack.as_flattened().as_flattened());
        let end = black_box(walker.walk(program, &registers, &mut copy, &mut frames));
        assert_eq!(frames.len(), DEPTH + 1);
        assert_eq!(matches!(end, End::Root), kind == Stack::ReachesRoot);
    }
    start.elapsed().as_nanos() as f64 / return_addresses.len() as f64
}

fn main() {
    println!("| stack | addresses | cold, ns a step | warm, ns a step | framehop's steps |\n|---|--:|--:|--:|--:|");
    for (kind, name) in [(Stack::ReachesRoot, "reaches its root"), (Stack::OutgrowsCopy, "outgrows its copy")] {
        for functions in [1_000, 40_000] {
            let program = program(functions);
            let mut return_addresses: Vec<u64> = (0..functions).map(address_in).collect();
            fastrand::Rng::with_seed(1).shuffle(&mut return_addresses);
            let mut walker = Walker::new(Method::Auto);
            let cold = time_pass(&mut walker, &program, &return_addresses, kind);
            let mut warm = f64::MAX;
            for _ in 0..WARM_PASSES {
                warm = warm.min(time_pass(&mut walker, &program, &return_addresses, kind));
            }
            let percent = 100.0 * walker.step_counts().framehop_share().unwrap_or_default();
            println!("| {name} | {functions} | {cold:.0} | {warm:.1} | {percent:.0}% |");
        }
    }
}

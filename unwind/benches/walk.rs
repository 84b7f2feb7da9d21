//! Times a frame, cold and warm, on made-up stacks through a thousand and through forty thousand functions.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use nperf_unwind::{AddressSpace, Code, Method, Module, Registers, Section, Sections, StackCopy, Walker};

const TEXT: u64 = 0x1000_0000;
const EH_FRAME: u64 = 0x100_0000;
const FUNCTION_SIZE: u64 = 208;
const DEPTH: usize = 50;
const SP: u64 = 0x7ffc_0000_0000;

/// The DWARF numbers of the stack pointer, the return address, the frame pointer and another preserved register.
const NUMBERS: [u8; 4] = if cfg!(target_arch = "aarch64") { [31, 30, 29, 19] } else { [7, 16, 6, 3] };

struct Program(Module);

impl AddressSpace for Program {
    fn code_at(&self, address: u64) -> Option<Code<'_>> {
        (address >= TEXT).then_some(Code::Module { module: &self.0, address })
    }

    fn read_code(&self, _: u64, _: &mut [u8]) -> usize {
        0
    }
}

/// Functions that each save two registers in a frame of 64 bytes.
fn program(functions: u64) -> Program {
    let [sp, link, fp, other] = NUMBERS;
    let word = |value: u64| (value as u32).to_ne_bytes();
    let mut eh_frame =
        [&word(20)[..], &word(0), &[1, b'z', b'R', 0, 1, 0x78, link, 1, 3, 0x0c, sp, 8, 0x80 | link, 1, 0, 0]].concat();
    let mut header = [[1, 3, 3, 3], word(EH_FRAME), word(functions)].concat();
    for start in (0..functions).map(|index| TEXT + index * FUNCTION_SIZE) {
        let offset = eh_frame.len() as u64;
        header.extend([word(start), word(EH_FRAME + offset)].concat());
        eh_frame.extend([word(28), word(offset + 4), word(start), word(FUNCTION_SIZE)].concat());
        eh_frame.extend([0, 0x41, 0x0e, 16, 0x80 | fp, 2, 0x41, 0x0e, 24, 0x80 | other, 3, 0x44, 0x0e, 64, 0, 0]);
    }
    let section = |address, bytes: Vec<u8>| Some(Section { address, data: Arc::new(bytes) });
    Program(Module::new(Sections {
        eh_frame: section(EH_FRAME, eh_frame),
        eh_frame_hdr: section(0, header),
        ..Sections::default()
    }))
}

fn main() {
    for functions in [1_000, 40_000] {
        let program = program(functions);
        let mut addresses: Vec<u64> = (0..functions).map(|index| TEXT + index * FUNCTION_SIZE + 100).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut addresses);
        let mut stack = [[[0; 8]; 8]; DEPTH];
        let (mut walker, mut frames) = (Walker::new(Method::Auto), Vec::new());
        let mut pass = || {
            let start = Instant::now();
            for calls in addresses.chunks(DEPTH) {
                stack.iter_mut().zip(calls).for_each(|(frame, address)| frame[7] = address.to_ne_bytes());
                let stack = stack.as_flattened().as_flattened();
                frames.clear();
                let registers = Registers::from_pc_sp(TEXT + 100, SP);
                black_box(walker.walk(&program, &registers, &mut StackCopy::new(SP, stack), &mut frames));
                assert_eq!(frames.len(), DEPTH + 1);
            }
            start.elapsed().as_nanos() as f64 / functions as f64
        };
        let cold = pass();
        let warm = (0..50).map(|_| pass()).fold(f64::MAX, f64::min);
        println!("{functions:>6} addresses: {cold:>5.0} ns a frame cold, {warm:>3.0} ns warm");
    }
}

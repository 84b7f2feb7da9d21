//! Walks of a stack through one module, all of whose bytes are arbitrary.
//!
//! An input has these parts, with `<part>` between them: a word that is added to every ELF address, the registers as
//! perf gives them, the stack, the code, `.eh_frame_hdr`, `.eh_frame` and `.debug_frame`. Missing parts are empty.

#![no_main]

use std::hint::black_box;
use std::ops::Range;
use std::sync::Arc;

use nperf_unwind::{
    AddressSpace, Calls, Chain, Code, Data, End, Frame, GoFunction, MAX_FRAMES, Method, Module, Registers, Section,
    Sections, StackCopy, Walker,
};

const SEPARATOR: &[u8] = b"<part>";

/// Where `fuzz/seed` has the linker put the sections.
const TEXT: u64 = 0x50_0000;
const EH_FRAME_HDR: u64 = 0x60_0000;
const EH_FRAME: u64 = 0x61_0000;

/// The code is mapped three times, a few bits apart: as the module, as anonymous memory and as an unreadable file.
const MAPPING_SIZE: u64 = 0x1_0000;
const MODULE: Range<u64> = TEXT..TEXT + MAPPING_SIZE;
const ANONYMOUS: Range<u64> = MODULE.end..MODULE.end + MAPPING_SIZE;
const UNREADABLE: Range<u64> = ANONYMOUS.end..ANONYMOUS.end + MAPPING_SIZE;

/// The symbols cut the code into functions of this size.
const SYMBOL_SIZE: u64 = 256;

/// The parts of an input that have not been taken yet.
struct Parts<'a>(&'a [u8]);

impl<'a> Parts<'a> {
    fn take(&mut self) -> &'a [u8] {
        let length = self.0.windows(SEPARATOR.len()).position(|bytes| bytes == SEPARATOR).unwrap_or(self.0.len());
        let (part, rest) = self.0.split_at(length);
        self.0 = rest.strip_prefix(SEPARATOR).unwrap_or_default();
        part
    }
}

/// Cuts the code into small functions of each kind that Go's runtime has, with frames of several sizes.
fn go_function_at(address: u64) -> Option<GoFunction> {
    const SIZE: u64 = 32;
    const NAMES: [&str; 9] = [
        "main.main",
        "main.main.func1",
        "runtime.goexit",
        "runtime.mcall",
        "runtime.asyncPreempt",
        "runtime.systemstack",
        "runtime.systemstack_switch",
        "runtime.asmcgocall",
        "syscall.rawVforkSyscall",
    ];
    const FRAME_SIZES: [i32; 5] = [0, 8, 40, -8, i32::MAX];
    let number = (address / SIZE) as usize;
    let start = address - address % SIZE;
    Some(GoFunction {
        range: start..start.checked_add(SIZE)?,
        name: NAMES[number % NAMES.len()].into(),
        frame_size: FRAME_SIZES[number % FRAME_SIZES.len()],
        writes_stack_pointer: number.is_multiple_of(7),
    })
}

struct Process<'a> {
    module: Module,
    /// The ELF address less the process address.
    shift: u64,
    code: &'a [u8],
}

impl<'a> Process<'a> {
    fn new(shift: u64, parts: &mut Parts<'a>) -> Self {
        let section = |address: u64, bytes: &[u8]| Section {
            address: address.wrapping_add(shift),
            data: Arc::new(bytes.to_vec()),
        };
        let code = parts.take();
        let eh_frame_hdr = section(EH_FRAME_HDR, parts.take());
        let eh_frame = section(EH_FRAME, parts.take());
        let debug_frame: Data = Arc::new(parts.take().to_vec());
        // Every other stretch has a symbol, so that code with and without one is met.
        let function_at = |address: u64| {
            let start = address - address % (2 * SYMBOL_SIZE);
            Some(start..start + SYMBOL_SIZE)
        };
        let module = Module::new(Sections {
            eh_frame: Some(eh_frame),
            eh_frame_hdr: Some(eh_frame_hdr),
            debug_frame: Some(Box::new(move || Some(debug_frame.clone()))),
            code: vec![section(TEXT, code)],
            entry: Some(TEXT.wrapping_add(shift)),
            function_at: Some(Box::new(function_at)),
            // An odd shift makes it a Go program.
            go_function_at: if shift % 2 == 1 { Some(Box::new(go_function_at)) } else { None },
        });
        Self { module, shift, code }
    }
}

impl AddressSpace for Process<'_> {
    fn code_at(&self, address: u64) -> Option<Code<'_>> {
        if MODULE.contains(&address) {
            Some(Code::Module { module: &self.module, address: address.wrapping_add(self.shift) })
        } else if ANONYMOUS.contains(&address) {
            Some(Code::Anonymous)
        } else if UNREADABLE.contains(&address) {
            Some(Code::Unreadable)
        } else {
            None
        }
    }

    fn read_code(&self, address: u64, into: &mut [u8]) -> usize {
        let bytes = self.code.get((address % MAPPING_SIZE) as usize..).unwrap_or_default();
        let length = bytes.len().min(into.len());
        into[..length].copy_from_slice(&bytes[..length]);
        length
    }
}

/// Walks the first `copy_size` bytes of the stack, and goes on in the whole of it.
fn walk(walker: &mut Walker, process: &Process, registers: &Registers, stack: &[u8], copy_size: usize) -> Vec<Frame> {
    let mut frames = Vec::new();
    let mut copy = StackCopy::new(registers.sp(), &stack[..copy_size]);
    if let End::OutOfStack(cursor) = walker.walk(process, registers, &mut copy, &mut frames) {
        let addresses = stack.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word));
        black_box(walker.stack_switch(process, &cursor, &mut copy));
        walker.resume_go_by_chain(process, &cursor, Chain { registers, addresses }, &mut frames.clone());
        walker.resume(process, &cursor, &mut StackCopy::new(registers.sp(), stack), &mut frames);
    }
    assert!(frames.len() <= MAX_FRAMES);
    frames
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut parts = Parts(bytes);
    let shift = u64::from_ne_bytes(parts.take().first_chunk().copied().unwrap_or_default());
    let Some(sampled) = Registers::from_perf(Registers::PERF_MASK, parts.take()) else { return };
    let blocked = Registers::from_pc_sp(sampled.pc(), sampled.sp());
    let stack = parts.take();
    let process = Process::new(shift, &mut parts);

    let mut calls = Calls::default();
    for method in [Method::Auto, Method::FramePointers] {
        let mut walker = Walker::new(method);
        // The second walk can take frames from the first, and the third has to be resumed.
        let walks =
            [(sampled, stack.len()), (sampled, stack.len()), (sampled, stack.len() / 2), (blocked, stack.len())];
        for (registers, copy_size) in walks {
            walker.follow(1);
            let frames = walk(&mut walker, &process, &registers, stack, copy_size);
            for [callee, caller] in frames.array_windows() {
                black_box(calls.judge(&process, callee, caller));
            }
        }
    }
});

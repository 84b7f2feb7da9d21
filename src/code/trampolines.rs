//! Recognises the trampolines through which Python calls each function under `-X perf` and `-X perf_jit`.
//!
//! On x86-64 they keep no frame pointer. A perf map has no unwind tables, and those in Python's jitdump may stay in its
//! buffer until it exits. But all trampolines are copies of one piece of code, so a walk is shown that piece instead.

use std::ops::Range;
use std::sync::{Arc, LazyLock, RwLock};
use std::time::Duration;

use nperf_symbolize::JitLoad;
use nperf_unwind::{Code, Module, Section, Sections};
use rustc_hash::FxHashMap;

use crate::base::{ProcessAddress, Tid, Time, read_lock, write_lock};
use crate::machine::Memory;

/// `endbr64; sub $8, %rsp; call *%rcx; add $8, %rsp; ret`. Only some builds have the first instruction.
const LONG_FORM: &[u8] = b"\xf3\x0f\x1e\xfa\x48\x83\xec\x08\xff\xd1\x48\x83\xc4\x08\xc3";
const SHORT_FORM: &[u8] = LONG_FORM.split_at(4).1;
/// Where the piece lies in its made-up module.
const MODEL: Range<u64> = 0x1000..0x1000 + LONG_FORM.len() as u64;

/// Memory is searched in blocks of this size, each with one system call.
const BLOCK_SIZE: u64 = 4096;
/// The cache starts afresh at this many blocks.
const MAX_BLOCKS: usize = 65_536;
/// A runtime may replace its code, so a block is read again after a while. That is soon if it had trampolines, since
/// one that is gone would mislead a walk. It is seldom otherwise, so that other runtimes pay next to nothing.
const LIFE_WITH_TRAMPOLINES: Duration = Duration::from_millis(100);
const LIFE_WITHOUT: Duration = Duration::from_secs(10);

static MODULE: LazyLock<Module> = LazyLock::new(|| {
    Module::new(Sections {
        code: vec![Section { address: MODEL.start, data: Arc::new(LONG_FORM) }],
        function_at: Some(Box::new(|_| Some(MODEL))),
        ..Sections::default()
    })
});

/// The code at `address`, in a trampoline that ends at `end`.
fn model_at(address: ProcessAddress, end: u64) -> Code<'static> {
    Code::Module { module: &MODULE, address: MODEL.end - (end - address.0) }
}

/// Whether a load is small enough to be a trampoline, with any padding.
pub(super) fn may_be_trampoline(load: &JitLoad) -> bool {
    load.len <= 2 * LONG_FORM.len() as u64
}

/// Knows a trampoline by its name and size, which also works once its process is gone.
pub(super) fn in_load(load: &JitLoad, address: ProcessAddress) -> Option<Code<'static>> {
    let has_its_size = [SHORT_FORM.len(), LONG_FORM.len()].contains(&(load.len as usize));
    let is_trampoline = cfg!(target_arch = "x86_64") && has_its_size && load.name.starts_with("py::");
    is_trampoline.then(|| model_at(address, load.start + load.len))
}

/// The trampolines that were found in one process's memory, by the start of each block.
#[derive(Default)]
pub(super) struct Trampolines(RwLock<FxHashMap<u64, Block>>);

#[derive(Default)]
struct Block {
    expires: Time,
    /// In the order of their addresses.
    trampolines: Vec<Range<u64>>,
}

impl Block {
    fn at(&self, address: ProcessAddress) -> Option<Code<'static>> {
        let index = self.trampolines.partition_point(|trampoline| trampoline.end <= address.0);
        let trampoline = self.trampolines.get(index).filter(|trampoline| trampoline.contains(&address.0))?;
        Some(model_at(address, trampoline.end))
    }
}

impl Trampolines {
    /// Knows a trampoline by its instructions. `mapping` is the one around the address.
    pub fn at(
        &self,
        address: ProcessAddress,
        mapping: Range<ProcessAddress>,
        time: Time,
        tid: Tid,
        memory: &dyn Memory,
    ) -> Option<Code<'static>> {
        if !cfg!(target_arch = "x86_64") {
            return None;
        }
        let block_start = address.0 / BLOCK_SIZE * BLOCK_SIZE;
        if let Some(block) = read_lock(&self.0).get(&block_start)
            && time < block.expires
        {
            return block.at(address);
        }

        // A trampoline may lie across either edge of the block.
        let margin = LONG_FORM.len() as u64;
        let start = block_start.saturating_sub(margin).max(mapping.start.0);
        let end = block_start.saturating_add(BLOCK_SIZE + margin).min(mapping.end.0);
        let mut bytes = vec![0; (end - start) as usize];
        let len = memory.read(tid, ProcessAddress(start), &mut bytes).unwrap_or(0);
        let found = search(&bytes[..len], start);

        let mut blocks = write_lock(&self.0);
        if blocks.len() == MAX_BLOCKS {
            blocks.clear();
        }
        let block = blocks.entry(block_start).or_default();
        // A process's last samples are walked after it has exited.
        if len > 0 {
            block.trampolines = found;
        }
        let is_settled = len > 0 && block.trampolines.is_empty();
        block.expires = time + if is_settled { LIFE_WITHOUT } else { LIFE_WITH_TRAMPOLINES };
        block.at(address)
    }
}

/// The trampolines in some code, whose first byte is at `start`.
fn search(code: &[u8], start: u64) -> Vec<Range<u64>> {
    let mut found = Vec::new();
    for (offset, window) in code.windows(SHORT_FORM.len()).enumerate() {
        if window[0] == SHORT_FORM[0] && window == SHORT_FORM {
            let end = offset + SHORT_FORM.len();
            let len = if code[..end].ends_with(LONG_FORM) { LONG_FORM.len() } else { SHORT_FORM.len() };
            found.push(start + (end - len) as u64..start + end as u64);
        }
    }
    found
}

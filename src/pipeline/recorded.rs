//! What only perf's recordings need: stacks that the kernel walked, and files and names that are found afterwards.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use nperf_sampler::{Sample, Task};
use nperf_symbolize::{ElfAddress, KernelSymbol, Search};
use nperf_unwind::{End, Frame, Method, Registers, StackCopy};

use super::jit::Jit;
use super::naming::kernel_frame;
use super::objects::Object;
use super::process::CodeAt;
use super::space::Backing;
use super::stacks::Stack;
use super::{Pipeline, Selection, Settings};
use crate::profile::{Cut, Meta};

impl Pipeline {
    pub fn for_recording(meta: Meta, search: Search) -> io::Result<Self> {
        let settings = Settings {
            is_live: false,
            same_kernel: false,
            cache: None,
            method: Method::Auto,
            stitch: false,
            follows_threads: false,
            sees_outsiders: false,
            reads_titles: false,
            terms: super::Terms::NONE,
            selection: Selection::default(),
            search,
            workers: std::thread::available_parallelism().map_or(1, usize::from),
        };
        let mut pipeline = Self::new(settings, meta, None)?;
        // perf's totals include the idle task, and threads that have been reaped.
        for (id, name) in [(0, "swapper"), (u32::MAX, ":-1")] {
            pipeline.tasks.meet(Task { pid: id, tid: id });
            pipeline.tasks.rename(id, name.as_bytes());
        }
        Ok(pipeline)
    }

    pub fn is_jitdump(path: &Path) -> bool {
        Jit::is_dump(path)
    }

    /// Names a file to use when the one at a mapping's path does not have this build id.
    pub fn offer_copy(&mut self, build_id: &[u8], path: PathBuf) {
        self.tasks.objects.copies.insert(build_id.into(), path);
    }

    /// Calls `find` if the process has generated code and no perf map yet. Its error is a warning.
    pub fn offer_perf_map(&mut self, pid: u32, find: impl FnOnce() -> Result<Option<File>, String>) {
        if let Some(process) = self.tasks.processes.get_mut(&pid) {
            process.jit.offer_perf_map(find);
        }
    }

    /// Gives the kernel's frames their names, or else only their offsets.
    pub fn place_kernel_frames<'a>(
        &mut self,
        symbol_at: impl Fn(u64) -> Option<KernelSymbol<'a>>,
        offset_of: impl Fn(u64) -> u64,
    ) {
        for (address, location) in self.stacks.kernel_locations() {
            let symbol = symbol_at(address);
            let offset = symbol.map_or_else(|| offset_of(address), |symbol| address - symbol.base);
            self.profile().tables.locations[location].address = offset;
            if let Some(symbol) = symbol {
                self.stacks.name(location, symbol.start - symbol.base, &[kernel_frame(&symbol)]);
            }
        }
    }

    /// The user stack of a sample that has no registers: its chain of frame pointers, or else its one address.
    pub(super) fn chained_stack(&mut self, task: Task, time: u64, sample: &Sample<'_>) -> Stack {
        let Some((thread, process)) = self.tasks.get(task.tid) else { return Stack::unknown(Cut::NoUserStack) };
        let frame =
            |(depth, raw): (usize, u64)| Frame { address: raw.wrapping_sub((depth > 0).into()), sp: 0, slot: 0, raw };
        self.frames.clear();
        self.frames.extend(sample.user_chain().enumerate().map(frame));
        let why = match self.frames.len() {
            0 if sample.chain.is_empty() => Cut::NotRecorded,
            // A kernel thread.
            0 if sample.in_kernel && process.space.is_empty() => return Stack::default(),
            0 => Cut::NoUserStack,
            _ => Cut::FramePointerChain,
        };
        if self.frames.is_empty() && !sample.in_kernel {
            self.frames.push(frame((0, sample.ip)));
        }
        // Past code that keeps no frame pointer, the kernel takes any data for return addresses.
        let known = self.frames.iter().rposition(|frame| process.space.find(frame.address).is_some());
        self.frames.truncate(known.map_or(1, |last| last + 1));
        let is_whole = self.frames.last().is_some_and(|outermost| {
            let Some(Backing::Object { object, bias }) = process.space.find(outermost.address).map(|at| &at.backing)
            else {
                return false;
            };
            let address = outermost.address.wrapping_sub(*bias);
            *self.roots.entry((object.key, address)).or_insert_with(|| {
                let (code, registers) =
                    (CodeAt { process, time, tid: None }, Registers::from_pc_sp(outermost.address, 0));
                let end = self.walkers.walker().walk(&code, &registers, &mut StackCopy::new(0, &[]), &mut Vec::new());
                matches!(end, End::Root) || starts_threads(object, address)
            })
        });
        let id = self.stacks.user_stack(&self.frames, process, time, &mut thread.last_stack);
        Stack { id, cut: (!is_whole).then_some(why), doubt: None }
    }
}

fn function_at(object: &Object, address: u64) -> Option<std::sync::Arc<str>> {
    let mut frames = Vec::new();
    object.symbols.lookup(ElfAddress(address), None, &mut frames);
    frames.into_iter().next().map(|frame| frame.function)
}

/// Whether this is the code that calls `main` or a thread's function, where a C library's frame pointers end.
fn starts_threads(object: &Object, address: u64) -> bool {
    const NAMES: [&str; 6] = ["_start", "start_thread", "thread_start", "clone", "clone3", "runtime.goexit"];
    match function_at(object, address) {
        Some(name) => name.contains("libc_start_") || NAMES.contains(&name.strip_prefix("__").unwrap_or(&name)),
        None => object.module.path.ends_with("/libc.so.6") && has_called_setjmp(object, address).is_some(),
    }
}

/// A stripped glibc has no names for those two functions, but they are the ones that call `_setjmp` first.
fn has_called_setjmp(object: &Object, address: u64) -> Option<()> {
    const X86_CALL: u8 = 0xe8;
    let start = object.unwind()?.function_start(address).filter(|start| address.wrapping_sub(*start) < 4096)?;
    let code = object.elf.code().into_iter().rfind(|code| code.address <= start)?;
    let before = code.data.get((start - code.address) as usize..(address - code.address) as usize)?;
    let mut targets = (start + 5..).zip(before.windows(5)).filter_map(|(next, bytes)| match *bytes {
        [X86_CALL, a, b, c, d] => next.checked_add_signed(i32::from_le_bytes([a, b, c, d]).into()),
        _ => None,
    });
    targets.any(|target| function_at(object, target).is_some_and(|name| name.ends_with("_setjmp"))).then_some(())
}

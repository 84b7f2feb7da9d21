//! Holds the unwind information and the code of one file.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::cfi::Tables;
use crate::section::{Data, Section, Text};

type FunctionAt = Box<dyn Fn(u64) -> Option<Range<u64>> + Send + Sync>;
type GoFunctionAt = Box<dyn Fn(u64) -> Option<GoFunction> + Send + Sync>;

/// What Go's own table says of a place in a function.
pub struct GoFunction {
    /// The function's ELF addresses.
    pub range: Range<u64>,
    /// Its name.
    pub name: Arc<str>,
    /// How far the stack pointer is below where it was at the function's first instruction.
    pub frame_size: i32,
    /// The function also sets the stack pointer in ways that `frame_size` does not follow.
    pub writes_stack_pointer: bool,
}

/// The parts of a file that unwinding uses.
#[derive(Default)]
pub struct Sections {
    /// `.eh_frame`, which may run on to the end of its segment.
    pub eh_frame: Option<Section>,
    /// `.eh_frame_hdr`.
    pub eh_frame_hdr: Option<Section>,
    /// Loads `.debug_frame`. Asked at most once, and only when `.eh_frame` has no entry for an address.
    pub debug_frame: Option<Box<dyn Fn() -> Option<Data> + Send + Sync>>,
    /// The executable segments.
    pub code: Vec<Section>,
    /// The ELF entry point.
    pub entry: Option<u64>,
    /// The function around an address, by the symbols. Asked only for code with no unwind entry.
    pub function_at: Option<FunctionAt>,
    /// The Go function around an address. What it says comes before any unwind entry.
    pub go_function_at: Option<GoFunctionAt>,
}

/// Tells modules apart. An id is never reused, so that a walker's cache may outlive the module.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ModuleId(u64);

/// One file or one load of JIT code, in ELF addresses, for all the processes that map it.
pub struct Module {
    pub(crate) id: ModuleId,
    pub(crate) tables: Tables,
    pub(crate) entry_point: Option<u64>,
    code: Vec<Section>,
    function_at: Option<FunctionAt>,
    go_function_at: Option<GoFunctionAt>,
}

impl Module {
    /// Reads nothing until a walk needs it.
    pub fn new(sections: Sections) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: ModuleId(NEXT_ID.fetch_add(1, Ordering::Relaxed)),
            tables: Tables::new(sections.eh_frame, sections.eh_frame_hdr, sections.debug_frame),
            // Most libraries have no entry point, which their header gives as zero.
            entry_point: sections.entry.filter(|&entry| entry != 0),
            code: sections.code,
            function_at: sections.function_at,
            go_function_at: sections.go_function_at,
        }
    }

    /// The start of the unwind entry that covers an address.
    pub fn function_start(&self, elf_address: u64) -> Option<u64> {
        Some(self.entry_range(elf_address)?.start)
    }

    /// The function around an address, by Go's table or the unwind entries.
    pub(crate) fn entry_range(&self, address: u64) -> Option<Range<u64>> {
        match self.go_function(address) {
            Some(function) => Some(function.range),
            None => Some(self.tables.find(address)?.range()),
        }
    }

    pub(crate) fn go_function(&self, address: u64) -> Option<GoFunction> {
        let go_function_at = self.go_function_at.as_ref()?;
        go_function_at(address).filter(|function| function.range.contains(&address))
    }

    /// The function around an address, by the symbols.
    pub(crate) fn symbol_range(&self, address: u64) -> Option<Range<u64>> {
        let function_at = self.function_at.as_ref()?;
        function_at(address).filter(|range| range.contains(&address))
    }

    /// The segment around an address; empty if there is none.
    pub(crate) fn text(&self, address: u64) -> Text<'_> {
        for section in &self.code {
            let text = Text { start: section.address, bytes: section.bytes() };
            if text.contains(address) {
                return text;
            }
        }
        Text::default()
    }
}

/// The place in a module's code where a frame is.
#[derive(Clone, Copy)]
pub(crate) struct Site<'a> {
    pub module: &'a Module,
    /// The ELF address of the program counter, less one if that is a return address.
    pub address: u64,
    /// The program counter is that of the next instruction to run, and not a return address.
    pub interrupted: bool,
}

/// Stands for a site in a cache.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct SiteKey {
    /// The module's id, and in the lowest bit whether the frame was interrupted. That keeps the key at two words.
    module_and_kind: u64,
    address: u64,
}

impl<'a> Site<'a> {
    pub fn pc(&self) -> u64 {
        if self.interrupted { self.address } else { self.address.wrapping_add(1) }
    }

    pub fn text(&self) -> Text<'a> {
        self.module.text(self.address)
    }

    #[inline]
    pub fn key(&self) -> SiteKey {
        SiteKey { module_and_kind: self.module.id.0 << 1 | u64::from(self.interrupted), address: self.address }
    }
}

//! The unwind information and code of one file.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use crate::cfi::Tables;
use crate::ordinary::Unwinder;

/// Bytes that somebody else owns, such as part of a mapped file.
pub type Data = Arc<dyn AsRef<[u8]> + Send + Sync>;

type FunctionAt = Box<dyn Fn(u64) -> Option<Range<u64>> + Send + Sync>;

/// Bytes at an ELF address.
#[derive(Clone)]
pub struct Section {
    /// The ELF address of the first byte.
    pub address: u64,
    /// The contents.
    pub data: Data,
}

impl Section {
    pub(crate) fn bytes(&self) -> &[u8] {
        (*self.data).as_ref()
    }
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
}

/// One file or one load of JIT code, in ELF addresses, for all the processes that map it.
pub struct Module {
    /// Never reused, so that a walker's cache may outlive the module.
    pub(crate) id: u64,
    pub(crate) tables: Tables,
    pub(crate) unwinder: OnceLock<Unwinder>,
    pub(crate) entry: Option<u64>,
    code: Vec<Section>,
    function_at: Option<FunctionAt>,
}

impl Module {
    /// Reads nothing until a walk needs it.
    pub fn new(sections: Sections) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            tables: Tables::new(sections.eh_frame, sections.eh_frame_hdr, sections.debug_frame),
            unwinder: OnceLock::new(),
            entry: sections.entry.filter(|&entry| entry != 0),
            code: sections.code,
            function_at: sections.function_at,
        }
    }

    /// The start of the unwind entry that covers an address.
    pub fn function_start(&self, elf_address: u64) -> Option<u64> {
        self.tables.find(elf_address).map(|entry| entry.range().start)
    }

    /// The function around an address, by the symbols.
    pub(crate) fn symbol_at(&self, address: u64) -> Option<Range<u64>> {
        self.function_at.as_ref()?(address).filter(|range| range.contains(&address))
    }

    /// The segment around an address; empty if there is none.
    pub(crate) fn text(&self, address: u64) -> Text<'_> {
        self.code
            .iter()
            .map(|section| Text { start: section.address, bytes: section.bytes() })
            .find(|text| !text.from(address).is_empty())
            .unwrap_or_default()
    }
}

/// Machine code at an address.
#[derive(Clone, Copy, Default)]
pub(crate) struct Text<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
}

impl<'a> Text<'a> {
    fn split(&self, address: u64) -> Option<(&'a [u8], &'a [u8])> {
        self.bytes.split_at_checked(usize::try_from(address.checked_sub(self.start)?).ok()?)
    }

    /// The bytes from `address` on.
    pub fn from(&self, address: u64) -> &'a [u8] {
        self.split(address).unwrap_or_default().1
    }

    /// The bytes that end at `address`.
    pub fn before(&self, address: u64) -> &'a [u8] {
        self.split(address).unwrap_or_default().0
    }
}

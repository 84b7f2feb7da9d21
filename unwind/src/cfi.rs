//! Finds the unwind entry for an address in `.eh_frame` or `.debug_frame`.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use gimli::{
    BaseAddresses, CieOrFde, CommonInformationEntry, DebugFrame, EhFrame, EhFrameHdr, FrameDescriptionEntry,
    NativeEndian, UnwindContext, UnwindSection, Vendor,
};

use crate::arch::{ARM, WORD};
use crate::augmentation::without_flags;
use crate::ordinary::Stepper;
use crate::row::{Reader, Row, Source};
use crate::section::{Data, Section};

type Fde<'a> = FrameDescriptionEntry<Reader<'a>>;
type Loader = Box<dyn Fn() -> Option<Data> + Send + Sync>;

const VENDOR: Vendor = if ARM { Vendor::AArch64 } else { Vendor::Default };

/// A module's call frame information.
pub(crate) struct Tables {
    eh_frame: Option<EhFrameTable>,
    load_debug_frame: Option<Loader>,
    debug_frame: OnceLock<Option<DebugFrameTable>>,
}

impl Tables {
    pub fn new(eh_frame: Option<Section>, eh_frame_hdr: Option<Section>, load_debug_frame: Option<Loader>) -> Self {
        let eh_frame = eh_frame.map(|section| EhFrameTable {
            section,
            linker_header: eh_frame_hdr,
            header: OnceLock::new(),
            mended: OnceLock::new(),
            stepper: OnceLock::new(),
        });
        Self { eh_frame, load_debug_frame, debug_frame: OnceLock::new() }
    }

    pub fn find(&self, address: u64) -> Option<Entry<'_>> {
        if let Some(table) = &self.eh_frame
            && let Some(entry) = table.nearest(address)
            && entry.range().contains(&address)
        {
            return Some(entry);
        }
        let entry = self.debug_frame()?.nearest(address)?;
        entry.range().contains(&address).then_some(entry)
    }

    /// The section that an entry's expressions point into.
    pub fn bytes(&self, source: Source) -> &[u8] {
        let bytes = match source {
            Source::EhFrame => self.eh_frame.as_ref().map(|table| table.section.bytes()),
            Source::MendedEhFrame => self.eh_frame.as_ref().map(EhFrameTable::mended),
            Source::DebugFrame => self.debug_frame().map(DebugFrameTable::bytes),
        };
        bytes.unwrap_or_default()
    }

    /// framehop's unwinder for `.eh_frame`. It searches the same header as [`Self::find`], so it finds the same entry.
    #[inline]
    pub fn stepper(&self) -> Option<&Stepper> {
        let table = self.eh_frame.as_ref()?;
        Some(table.stepper.get_or_init(|| Stepper::new(&table.section, table.header())))
    }

    fn debug_frame(&self) -> Option<&DebugFrameTable> {
        let load = || {
            let data = self.load_debug_frame.as_ref()?()?;
            let index = index_entries(&debug_frame((*data).as_ref()), &BaseAddresses::default());
            Some(DebugFrameTable { data, index })
        };
        self.debug_frame.get_or_init(load).as_ref()
    }
}

struct EhFrameTable {
    section: Section,
    linker_header: Option<Section>,
    /// The linker's `.eh_frame_hdr` if that is usable, and otherwise one that was built here.
    header: OnceLock<Section>,
    /// A copy of the section, made only if gimli refuses one of its entries.
    mended: OnceLock<Vec<u8>>,
    stepper: OnceLock<Stepper>,
}

impl EhFrameTable {
    /// The last entry that starts at or before an address.
    fn nearest(&self, address: u64) -> Option<Entry<'_>> {
        let pointer = self.search(self.header(), address)?;
        let offset = usize::try_from(pointer.checked_sub(self.section.address)?).ok()?;
        let read = |source, section| {
            let fde = eh_frame(section).fde_from_offset(&self.bases(), offset.into(), EhFrame::cie_from_offset)?;
            Ok(Entry { source, section, bases: self.bases(), fde })
        };
        match read(Source::EhFrame, self.section.bytes()) {
            Err(gimli::Error::UnknownAugmentation) => read(Source::MendedEhFrame, self.mended()).ok(),
            entry => entry.ok(),
        }
    }

    fn mended(&self) -> &[u8] {
        self.mended.get_or_init(|| without_flags(self.section.bytes()).into_owned())
    }

    fn bases(&self) -> BaseAddresses {
        BaseAddresses::default().set_eh_frame(self.section.address)
    }

    fn header(&self) -> &Section {
        self.header.get_or_init(|| match &self.linker_header {
            // A search for the highest address reads the last row, so it fails if the table is cut short.
            Some(header) if self.search(header, u64::MAX).is_some() => header.clone(),
            _ => self.build_header(),
        })
    }

    /// The address of the entry that a header gives for a code address.
    fn search(&self, header: &Section, address: u64) -> Option<u64> {
        // framehop's gimli multiplies the number of rows unchecked, so only the 32-bit count of linkers is let through.
        let [_version, _pointer_encoding, count_encoding, ..] = *header.bytes() else { return None };
        if count_encoding != gimli::DW_EH_PE_udata4.0 {
            return None;
        }
        let bases = self.bases().set_eh_frame_hdr(header.address);
        let parsed = EhFrameHdr::new(header.bytes(), NativeEndian).parse(&bases, WORD).ok()?;
        if parsed.eh_frame_ptr().direct().ok()? != self.section.address {
            return None;
        }
        parsed.table()?.lookup(address, &bases).ok()?.direct().ok()
    }

    /// Writes the table that the linker left out, as it does in a static program. Its addresses are all absolute.
    fn build_header(&self) -> Section {
        const VERSION: u8 = 1;
        const ADDRESS_ENCODING: u8 = gimli::DW_EH_PE_udata8.0;
        const COUNT_ENCODING: u8 = gimli::DW_EH_PE_udata4.0;

        let index = index_entries(&eh_frame(&without_flags(self.section.bytes())), &self.bases());
        let mut bytes = vec![VERSION, ADDRESS_ENCODING, COUNT_ENCODING, ADDRESS_ENCODING];
        bytes.extend(self.section.address.to_ne_bytes());
        bytes.extend(u32::try_from(index.len()).unwrap_or(u32::MAX).to_ne_bytes());
        bytes.reserve_exact(index.len() * size_of::<[u64; 2]>());
        for IndexRow { start, offset } in index {
            bytes.extend(start.to_ne_bytes());
            bytes.extend(self.section.address.wrapping_add(offset as u64).to_ne_bytes());
        }
        Section { address: 0, data: Arc::new(bytes) }
    }
}

struct DebugFrameTable {
    data: Data,
    index: Vec<IndexRow>,
}

impl DebugFrameTable {
    fn bytes(&self) -> &[u8] {
        (*self.data).as_ref()
    }

    /// The last entry that starts at or before an address.
    fn nearest(&self, address: u64) -> Option<Entry<'_>> {
        let position = self.index.partition_point(|row| row.start <= address).checked_sub(1)?;
        let offset = self.index[position].offset;
        let bases = BaseAddresses::default();
        let fde = debug_frame(self.bytes()).fde_from_offset(&bases, offset.into(), DebugFrame::cie_from_offset).ok()?;
        Some(Entry { source: Source::DebugFrame, section: self.bytes(), bases, fde })
    }
}

/// The unwind entry of one function.
pub struct Entry<'a> {
    source: Source,
    section: &'a [u8],
    bases: BaseAddresses,
    fde: Fde<'a>,
}

impl Entry<'_> {
    pub fn range(&self) -> Range<u64> {
        let start = self.fde.initial_address();
        start..start.saturating_add(self.fde.len())
    }

    pub fn is_signal_trampoline(&self) -> bool {
        self.fde.is_signal_trampoline()
    }

    /// Only Go's linker counts a 64-bit stack in steps of four bytes.
    pub fn is_from_go(&self) -> bool {
        self.source == Source::DebugFrame && self.fde.cie().data_alignment_factor() == -4
    }

    /// The rules in force at `address`, or `None` if the entry is damaged.
    pub fn row<'c>(&self, address: u64, context: &'c mut UnwindContext<usize>) -> Option<Row<'c>> {
        let Self { source, section, bases, fde } = self;
        let rules = match source {
            Source::EhFrame | Source::MendedEhFrame => {
                fde.unwind_info_for_address(&eh_frame(section), bases, context, address)
            }
            Source::DebugFrame => fde.unwind_info_for_address(&debug_frame(section), bases, context, address),
        };
        Row::new(rules.ok()?, fde.cie(), *source)
    }
}

fn eh_frame(bytes: &[u8]) -> EhFrame<Reader<'_>> {
    let mut section = EhFrame::new(bytes, NativeEndian);
    section.set_vendor(VENDOR);
    section
}

fn debug_frame(bytes: &[u8]) -> DebugFrame<Reader<'_>> {
    let mut section = DebugFrame::new(bytes, NativeEndian);
    section.set_vendor(VENDOR);
    section
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct IndexRow {
    /// The address of the function.
    start: u64,
    /// Where its entry is in the section.
    offset: usize,
}

/// Lists the entries in order of address. It stops at the terminator, or at the first entry whose length is damaged.
fn index_entries<'a, S: UnwindSection<Reader<'a>>>(section: &S, bases: &BaseAddresses) -> Vec<IndexRow> {
    let mut index = Vec::new();
    // Long runs of entries share one CIE, so the last one is kept and not parsed again.
    let mut last_cie: Option<(S::Offset, CommonInformationEntry<Reader<'a>>)> = None;
    let mut entries = section.entries(bases);
    while let Ok(Some(entry)) = entries.next() {
        let CieOrFde::Fde(partial) = entry else { continue };
        let fde = partial.parse(|section, bases, offset| {
            if let Some((last_offset, cie)) = &last_cie
                && *last_offset == offset
            {
                return Ok(cie.clone());
            }
            let cie = section.cie_from_offset(bases, offset)?;
            last_cie = Some((offset, cie.clone()));
            Ok(cie)
        });
        if let Ok(fde) = fde
            && fde.len() != 0
        {
            index.push(IndexRow { start: fde.initial_address(), offset: fde.offset() });
        }
    }
    index.sort_unstable();
    index
}

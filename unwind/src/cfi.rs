//! Finds the unwind entry for an address in `.eh_frame` or `.debug_frame`.

use std::ops::Range;
use std::sync::OnceLock;

use gimli::{
    BaseAddresses, CieOrFde, CommonInformationEntry, DebugFrame, EhFrame, EhFrameHdr, EndianSlice,
    FrameDescriptionEntry, NativeEndian, UnwindContext, UnwindSection, Vendor,
};

use crate::arch::ARM;
use crate::row::Row;
use crate::{Data, Section};

pub type Reader<'a> = EndianSlice<'a, NativeEndian>;
type Fde<'a> = FrameDescriptionEntry<Reader<'a>>;
type Loader = Box<dyn Fn() -> Option<Data> + Send + Sync>;

const VENDOR: Vendor = if ARM { Vendor::AArch64 } else { Vendor::Default };

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    EhFrame,
    DebugFrame,
}

/// A module's call frame information.
pub(crate) struct Tables {
    pub eh_frame: Option<Section>,
    pub eh_frame_hdr: Option<Section>,
    /// Built only if the linker left no usable table in `.eh_frame_hdr`.
    eh_index: OnceLock<Index>,
    load_debug_frame: Option<Loader>,
    debug_frame: OnceLock<Option<(Data, Index)>>,
}

/// The unwind entry of one function.
pub struct Entry<'a> {
    tables: &'a Tables,
    source: Source,
    fde: Fde<'a>,
}

impl Tables {
    pub fn new(eh_frame: Option<Section>, eh_frame_hdr: Option<Section>, load_debug_frame: Option<Loader>) -> Self {
        Self { eh_frame, eh_frame_hdr, eh_index: OnceLock::new(), load_debug_frame, debug_frame: OnceLock::new() }
    }

    pub fn find(&self, address: u64) -> Option<Entry<'_>> {
        let entry = |source, fde: Option<_>| {
            Some(Entry { tables: self, source, fde: fde? }).filter(|entry| entry.range().contains(&address))
        };
        entry(Source::EhFrame, self.nearest_in_eh_frame(address))
            .or_else(|| entry(Source::DebugFrame, self.nearest_in_debug_frame(address)))
    }

    /// Whether every entry found so far was found through `.eh_frame_hdr`.
    pub fn has_header(&self) -> bool {
        self.eh_index.get().is_none() && self.debug_frame.get().is_none_or(Option::is_none)
    }

    /// The section that an entry's expressions point into.
    pub fn bytes(&self, source: Source) -> &[u8] {
        match source {
            Source::EhFrame => self.eh_frame.as_ref().map(Section::bytes),
            Source::DebugFrame => self.debug_frame.get().and_then(Option::as_ref).map(|(data, _)| (**data).as_ref()),
        }
        .unwrap_or_default()
    }

    fn bases(&self) -> BaseAddresses {
        let address = |section: &Option<Section>| section.as_ref().map_or(0, |section| section.address);
        BaseAddresses::default().set_eh_frame(address(&self.eh_frame)).set_eh_frame_hdr(address(&self.eh_frame_hdr))
    }

    fn nearest_in_eh_frame(&self, address: u64) -> Option<Fde<'_>> {
        let section = self.eh_frame.as_ref()?;
        let (eh_frame, bases) = (eh_frame(section.bytes()), self.bases());
        let offset = match self.search_header(address, &bases) {
            Some(pointer) => usize::try_from(pointer.checked_sub(section.address)?).ok()?,
            None => self.eh_index.get_or_init(|| Index::new(&eh_frame, &bases)).nearest(address)?,
        };
        eh_frame.fde_from_offset(&bases, offset.into(), EhFrame::cie_from_offset).ok()
    }

    fn search_header(&self, address: u64, bases: &BaseAddresses) -> Option<u64> {
        let bytes = self.eh_frame_hdr.as_ref()?.bytes();
        // gimli multiplies the number of rows unchecked, so only the 32-bit count that linkers write is let through.
        if bytes.get(2) != Some(&gimli::DW_EH_PE_udata4.0) {
            return None;
        }
        let header = EhFrameHdr::new(bytes, NativeEndian).parse(bases, 8).ok()?;
        if header.eh_frame_ptr().direct().ok() != bases.eh_frame.section {
            return None;
        }
        header.table()?.lookup(address, bases).ok()?.direct().ok()
    }

    fn nearest_in_debug_frame(&self, address: u64) -> Option<Fde<'_>> {
        let bases = BaseAddresses::default();
        let load = || {
            let data = self.load_debug_frame.as_ref()?()?;
            let index = Index::new(&debug_frame((*data).as_ref()), &bases);
            Some((data, index))
        };
        let (data, index) = self.debug_frame.get_or_init(load).as_ref()?;
        let offset = index.nearest(address)?;
        debug_frame((**data).as_ref()).fde_from_offset(&bases, offset.into(), DebugFrame::cie_from_offset).ok()
    }
}

impl Entry<'_> {
    pub fn range(&self) -> Range<u64> {
        self.fde.initial_address()..self.fde.initial_address().saturating_add(self.fde.len())
    }

    pub fn is_signal_trampoline(&self) -> bool {
        self.fde.is_signal_trampoline()
    }

    /// Go's linker alone counts a 64-bit stack in steps of four bytes.
    pub fn is_from_go(&self) -> bool {
        self.source == Source::DebugFrame && self.fde.cie().data_alignment_factor() == -4
    }

    /// The rules in force at `address`, or `None` if the entry is damaged.
    pub fn row(&self, address: u64, context: &mut UnwindContext<usize>) -> Option<Row> {
        let (bytes, bases) = (self.tables.bytes(self.source), self.tables.bases());
        let row = match self.source {
            Source::EhFrame => self.fde.unwind_info_for_address(&eh_frame(bytes), &bases, context, address),
            Source::DebugFrame => self.fde.unwind_info_for_address(&debug_frame(bytes), &bases, context, address),
        };
        Row::new(row.ok()?, self.fde.cie(), self.source)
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

/// The start address and section offset of each entry, in order of address.
struct Index(Vec<(u64, usize)>);

impl Index {
    /// Takes the entries up to the terminator or the first one whose length is damaged.
    fn new<'a, S: UnwindSection<Reader<'a>>>(section: &S, bases: &BaseAddresses) -> Self {
        let mut starts = Vec::new();
        let mut last_cie: Option<(S::Offset, CommonInformationEntry<Reader<'a>>)> = None;
        let mut entries = section.entries(bases);
        while let Ok(Some(entry)) = entries.next() {
            let CieOrFde::Fde(partial) = entry else { continue };
            let fde = partial.parse(|section, bases, offset| match &last_cie {
                Some((last, cie)) if *last == offset => Ok(cie.clone()),
                _ => Ok(last_cie.insert((offset, section.cie_from_offset(bases, offset)?)).1.clone()),
            });
            if let Some(fde) = fde.ok().filter(|fde| fde.len() != 0) {
                starts.push((fde.initial_address(), fde.offset()));
            }
        }
        starts.sort_unstable();
        Self(starts)
    }

    fn nearest(&self, address: u64) -> Option<usize> {
        self.0[..self.0.partition_point(|&(start, _)| start <= address)].last().map(|&(_, offset)| offset)
    }
}

//! An address space made from the lines of a `maps` file.

use std::ops::Range;
use std::sync::Arc;

use nperf_unwind::{AddressSpace, Code, Data, Frame, Module, Section, Sections};
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol, SymbolKind};

type Symbols = Arc<Vec<(Range<u64>, String)>>;

struct Mapping {
    range: Range<u64>,
    /// The module, its symbols, and the process address less the ELF address.
    file: Option<(Module, Symbols, u64)>,
    /// The contents of anonymous memory.
    bytes: Vec<u8>,
}

#[derive(Default)]
pub struct Process(Vec<Mapping>);

impl Process {
    /// Adds an executable mapping, with its `bytes` if it has no file. `edit` may change what the module is made of.
    pub fn map(&mut self, line: &str, bytes: &[u8], edit: &mut impl FnMut(&mut Sections)) {
        let fields: Vec<_> = line.split_whitespace().collect();
        let hex = |text| u64::from_str_radix(text, 16).unwrap();
        let range = fields[0].split_once('-').map(|(start, end)| hex(start)..hex(end)).unwrap();
        let image = line.find('/').map_or(bytes.to_vec(), |at| std::fs::read(line[at..].trim_end()).unwrap());
        let file = object::File::parse(&*image).ok().map(|elf| {
            let (mut sections, symbols, shift) = load(&elf, hex(fields[2]), range.end - range.start);
            edit(&mut sections);
            (Module::new(sections), symbols, (range.start - hex(fields[2])).wrapping_sub(shift))
        });
        self.0.push(Mapping { range, file, bytes: bytes.to_vec() });
    }

    fn mapping(&self, address: u64) -> Option<&Mapping> {
        self.0.iter().find(|mapping| mapping.range.contains(&address))
    }

    /// The symbol of each frame, or `?`.
    pub fn names(&self, frames: &[Frame]) -> Vec<&str> {
        let name = |frame: &Frame| {
            let (_, symbols, bias) = self.mapping(frame.address)?.file.as_ref()?;
            Some(&*symbols.iter().find(|(range, _)| range.contains(&frame.address.wrapping_sub(*bias)))?.1)
        };
        frames.iter().map(|frame| name(frame).unwrap_or("?")).collect()
    }
}

/// Also gives the ELF address less the file offset, for the segment that a mapping holds.
fn load(elf: &object::File, offset: u64, length: u64) -> (Sections, Symbols, u64) {
    let copy = |bytes: &[u8]| Arc::new(bytes.to_vec()) as Data;
    let section =
        |name| elf.section_by_name(name).map(|s| Section { address: s.address(), data: copy(s.data().unwrap()) });
    let overlap = |(start, size): (u64, u64)| (start + size).min(offset + length).saturating_sub(start.max(offset));
    let segment = elf.segments().max_by_key(|segment| overlap(segment.file_range())).unwrap();
    let functions = elf.symbols().chain(elf.dynamic_symbols()).filter(|symbol| symbol.kind() == SymbolKind::Text);
    let symbols: Symbols =
        Arc::new(functions.map(|f| (f.address()..f.address() + f.size(), f.name().unwrap().to_owned())).collect());
    let (ranges, debug_frame) = (symbols.clone(), section(".debug_frame"));
    let sections = Sections {
        eh_frame: section(".eh_frame"),
        eh_frame_hdr: section(".eh_frame_hdr"),
        debug_frame: Some(Box::new(move || debug_frame.clone().map(|section| section.data))),
        code: vec![Section { address: segment.address(), data: copy(segment.data().unwrap()) }],
        entry: Some(elf.entry()),
        function_at: Some(Box::new(move |at| ranges.iter().map(|f| f.0.clone()).find(|range| range.contains(&at)))),
    };
    (sections, symbols, segment.address().wrapping_sub(segment.file_range().0))
}

impl AddressSpace for Process {
    fn code_at(&self, address: u64) -> Option<Code<'_>> {
        Some(match &self.mapping(address)?.file {
            Some((module, _, bias)) => Code::Module { module, address: address.wrapping_sub(*bias) },
            None => Code::Anonymous,
        })
    }

    fn read_code(&self, address: u64, into: &mut [u8]) -> usize {
        let mapping = self.mapping(address).unwrap();
        let bytes = mapping.bytes.get((address - mapping.range.start) as usize..).unwrap_or_default();
        let length = bytes.len().min(into.len());
        into[..length].copy_from_slice(&bytes[..length]);
        length
    }
}

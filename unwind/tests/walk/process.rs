//! Builds an address space from the lines of a `maps` file.

use std::ops::Range;
use std::sync::Arc;

use nperf_unwind::{AddressSpace, Code, Frame, Module, Section, Sections};
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol, SymbolKind};

struct Symbol {
    range: Range<u64>,
    name: String,
}

struct File {
    module: Module,
    symbols: Arc<Vec<Symbol>>,
    /// The process address less the ELF address.
    bias: u64,
}

struct Mapping {
    range: Range<u64>,
    file: Option<File>,
    /// The contents of anonymous memory.
    bytes: Vec<u8>,
}

#[derive(Default)]
pub struct Process(Vec<Mapping>);

impl Process {
    /// Adds an executable mapping, with its `bytes` if it has no file. `edit` may change what the module is made of.
    pub fn map(&mut self, line: &str, bytes: &[u8], edit: &mut impl FnMut(&mut Sections)) {
        let hex = |text| u64::from_str_radix(text, 16).unwrap();
        let fields: Vec<_> = line.split_whitespace().collect();
        let [range, _permissions, offset, ..] = fields[..] else { panic!("not a mapping: {line}") };
        let (start, end) = range.split_once('-').unwrap();
        let range = hex(start)..hex(end);
        let image = match line.find('/') {
            Some(path_start) => std::fs::read(line[path_start..].trim_end()).unwrap(),
            None => bytes.to_vec(),
        };
        let file = object::File::parse(&*image).ok().map(|elf| load(&elf, &range, hex(offset), edit));
        self.0.push(Mapping { range, file, bytes: bytes.to_vec() });
    }

    /// The symbol of each frame, or `?`.
    pub fn names(&self, frames: &[Frame]) -> Vec<&str> {
        frames.iter().map(|frame| self.name(frame.address).unwrap_or("?")).collect()
    }

    fn name(&self, address: u64) -> Option<&str> {
        let file = self.mapping(address)?.file.as_ref()?;
        Some(&symbol_at(&file.symbols, address.wrapping_sub(file.bias))?.name)
    }

    fn mapping(&self, address: u64) -> Option<&Mapping> {
        self.0.iter().find(|mapping| mapping.range.contains(&address))
    }
}

fn symbol_at(symbols: &[Symbol], address: u64) -> Option<&Symbol> {
    symbols.iter().find(|symbol| symbol.range.contains(&address))
}

/// Reads a file whose bytes from `offset` on are mapped at `range`.
fn load(elf: &object::File, range: &Range<u64>, offset: u64, edit: &mut impl FnMut(&mut Sections)) -> File {
    let mapped = offset..offset + (range.end - range.start);
    let overlap = |(start, size): (u64, u64)| (start + size).min(mapped.end).saturating_sub(start.max(mapped.start));
    let segment = elf.segments().max_by_key(|segment| overlap(segment.file_range())).unwrap();
    let (segment_offset, _) = segment.file_range();
    let segment_start = range.start - offset + segment_offset;

    let mut symbols = Vec::new();
    for symbol in elf.symbols().chain(elf.dynamic_symbols()) {
        if symbol.kind() == SymbolKind::Text {
            let range = symbol.address()..symbol.address() + symbol.size();
            symbols.push(Symbol { range, name: symbol.name().unwrap().to_owned() });
        }
    }
    let symbols = Arc::new(symbols);

    let copy = |address, bytes: &[u8]| Section { address, data: Arc::new(bytes.to_vec()) };
    let section = |name| elf.section_by_name(name).map(|found| copy(found.address(), found.data().unwrap()));
    let debug_frame = section(".debug_frame").map(|section| section.data);
    let functions = Arc::clone(&symbols);
    let mut sections = Sections {
        eh_frame: section(".eh_frame"),
        eh_frame_hdr: section(".eh_frame_hdr"),
        debug_frame: Some(Box::new(move || debug_frame.clone())),
        code: vec![copy(segment.address(), segment.data().unwrap())],
        entry: Some(elf.entry()),
        function_at: Some(Box::new(move |address| Some(symbol_at(&functions, address)?.range.clone()))),
        go_function_at: None,
    };
    edit(&mut sections);
    File { module: Module::new(sections), symbols, bias: segment_start.wrapping_sub(segment.address()) }
}

impl AddressSpace for Process {
    fn code_at(&self, address: u64) -> Option<Code<'_>> {
        Some(match &self.mapping(address)?.file {
            Some(file) => Code::Module { module: &file.module, address: address.wrapping_sub(file.bias) },
            None => Code::Anonymous,
        })
    }

    fn read_code(&self, address: u64, into: &mut [u8]) -> usize {
        let Some(mapping) = self.mapping(address) else { return 0 };
        let bytes = mapping.bytes.get((address - mapping.range.start) as usize..).unwrap_or_default();
        let length = bytes.len().min(into.len());
        into[..length].copy_from_slice(&bytes[..length]);
        length
    }
}

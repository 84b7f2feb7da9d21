//! Parses a jitdump, as `tools/perf/Documentation/jitdump-specification.txt` in Linux describes it.

use std::sync::Arc;

use gimli::{EndianSlice, LittleEndian, Reader as _};

use super::loads::{Details, JitLoad, Line, Loads, Unwinding};
use super::tail::Parser;
use crate::bytes::{u32_at, u64_at};
use crate::code::{Architecture, MachineCode};
use crate::demangle::{bounded, demangle_jit_name};

const MAGIC: u32 = 0x4a69_5444;
const FILE_HEADER_LEN: usize = 40;
const RECORD_HEADER_LEN: usize = 16;
const MAX_RECORD_LEN: usize = 256 << 20;
/// Where the file's header, and each record, states its own length.
const FILE_HEADER_LEN_AT: usize = 8;
const RECORD_LEN_AT: usize = 4;
/// A load has these after the record's header: a pid, a tid, two addresses, the code's length and an index.
const LOAD_PID_AT: usize = 16;
const LOAD_CODE_LEN_AT: usize = 40;
const LOAD_INDEX_AT: usize = 48;
const LOAD_FIXED_LEN: usize = 56;
/// How far the next load is looked for, after bytes that are no record.
const MAX_SKIPPED: usize = 1 << 20;
/// No runtime comes near this many kinds of record.
const MAX_KIND: u32 = 0xffff;
/// In a list of lines, this stands for the file name before it.
const SAME_FILE: &[u8] = b"\xff";
const FLAG_ARCH_TIMESTAMP: u64 = 1;

const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;
const CODE_DEBUG_INFO: u32 = 2;
const CODE_UNWINDING_INFO: u32 = 4;

/// V8 writes this in the header's padding, and adds the size of an ELF header to the address of each line.
const V8_PADDING: u32 = 0xdead_beef;
const V8_LINE_BIAS: u64 = 0x40;
/// A list of lines may be padded to a multiple of this.
const RECORD_ALIGNMENT: usize = 8;
/// No function that V8 compiles is this long.
const V8_MAX_CODE_LEN: u64 = 1 << 24;

const IMPOSSIBLE_SIZE: &str = "a record has an impossible size";

/// The fields of a record that are still to be read.
type Fields<'a> = EndianSlice<'a, LittleEndian>;

/// What is wrong with a record.
struct Problem(&'static str);

impl From<gimli::Error> for Problem {
    fn from(_: gimli::Error) -> Problem {
        Problem("a record is shorter than its contents")
    }
}

#[derive(Default)]
pub(super) struct Jitdump {
    header: Option<Header>,
    /// Lines and unwinding info come before the load that they describe. Lines name its address.
    lines: Option<(u64, Vec<Line>)>,
    unwinding: Option<Unwinding>,
    last_file: Option<Arc<str>>,
    problem: Option<&'static str>,
    given_up: bool,
    /// The highest index that a load has had.
    last_index: u64,
    /// How many bytes have been skipped, while the next load is looked for.
    skipped: Option<usize>,
}

#[derive(Clone, Copy)]
struct Header {
    /// Otherwise times count processor cycles, and only the order of reading is known.
    has_monotonic_times: bool,
    is_from_v8: bool,
    pid: u32,
    architecture: Option<Architecture>,
}

impl Parser for Jitdump {
    const KIND: &str = "jitdump";

    fn parse(&mut self, bytes: &[u8], date: u64, loads: &mut Loads) -> usize {
        let mut rest = bytes;
        while !self.given_up {
            rest = self.skip_to_load(rest);
            if self.skipped.is_some() {
                return bytes.len() - rest.len();
            }
            match self.next_len(rest) {
                Ok(Some(len)) if len <= rest.len() => {
                    if let Err(Problem(problem)) = self.take(&rest[..len], date, loads) {
                        self.problem.get_or_insert(problem);
                    }
                    rest = &rest[len..];
                }
                Ok(_) => return bytes.len() - rest.len(),
                Err(_) if self.header.is_some() => {
                    self.skipped = Some(1);
                    rest = &rest[1..];
                }
                Err(problem) => {
                    self.problem.get_or_insert(problem);
                    self.given_up = true;
                }
            }
        }
        bytes.len()
    }

    fn finish(&mut self, rest: &[u8], _date: u64, _loads: &mut Loads) {
        if self.skipped.is_some() {
            self.problem.get_or_insert(IMPOSSIBLE_SIZE);
        } else if !rest.is_empty() {
            self.problem.get_or_insert("it ends inside a record, as when the runtime has not flushed it yet");
        }
    }

    fn problem(&self) -> Option<&'static str> {
        self.problem
    }

    fn has_given_up(&self) -> bool {
        self.given_up
    }
}

impl Jitdump {
    /// After bytes that were no record, steps to the next load, and returns what is left.
    ///
    /// A forked child flushes its copy of the runtime's buffer, as Python's does. When the parent flushes too, those
    /// bytes come again, and mostly from the middle of a record. Nothing is lost by that, so it is no problem.
    fn skip_to_load<'a>(&mut self, mut rest: &'a [u8]) -> &'a [u8] {
        while let Some(skipped) = self.skipped
            && let Some(index) = u64_at(rest, LOAD_INDEX_AT)
        {
            if self.is_load(rest) {
                if index > self.last_index.saturating_add(1) {
                    self.problem.get_or_insert(IMPOSSIBLE_SIZE);
                }
                self.skipped = None;
                self.lines = None;
                self.unwinding = None;
            } else if skipped == MAX_SKIPPED {
                self.problem.get_or_insert(IMPOSSIBLE_SIZE);
                self.given_up = true;
                return &[];
            } else {
                self.skipped = Some(skipped + 1);
                rest = &rest[1..];
            }
        }
        rest
    }

    fn is_load(&self, bytes: &[u8]) -> bool {
        let room = u32_at(bytes, RECORD_LEN_AT).and_then(|len| u64::from(len).checked_sub(LOAD_FIXED_LEN as u64));
        u32_at(bytes, 0) == Some(CODE_LOAD)
            && u32_at(bytes, LOAD_PID_AT) == self.header.map(|header| header.pid)
            && u64_at(bytes, LOAD_CODE_LEN_AT).is_some_and(|code_len| code_len > 0 && Some(code_len) < room)
    }

    /// The length of the header or record that `bytes` starts with, once that much can be seen.
    fn next_len(&self, bytes: &[u8]) -> Result<Option<usize>, &'static str> {
        let Some(first_word) = u32_at(bytes, 0) else { return Ok(None) };
        // The header comes again where a forked child has flushed its copy of the runtime's buffer.
        let is_header = first_word == MAGIC;
        if self.header.is_none() && !is_header {
            return Err("it is not a jitdump");
        }
        let len_at = if is_header { FILE_HEADER_LEN_AT } else { RECORD_LEN_AT };
        let min_len = if is_header { FILE_HEADER_LEN } else { RECORD_HEADER_LEN };
        let Some(len) = u32_at(bytes, len_at) else { return Ok(None) };
        if !(min_len..=MAX_RECORD_LEN).contains(&(len as usize)) || (first_word > MAX_KIND && !is_header) {
            return Err(IMPOSSIBLE_SIZE);
        }
        Ok(Some(len as usize))
    }

    /// Takes the file's header, or one record.
    fn take(&mut self, record: &[u8], date: u64, loads: &mut Loads) -> Result<(), Problem> {
        let mut fields = Fields::new(record, LittleEndian);
        let Some(header) = self.header else {
            self.header = Some(read_header(fields)?);
            return Ok(());
        };
        let kind = fields.read_u32()?;
        let _len = fields.read_u32()?;
        let stated_time = fields.read_u64()?;
        let time = if header.has_monotonic_times { stated_time } else { date };
        match kind {
            CODE_LOAD => self.code_load(fields, time, loads),
            CODE_MOVE => code_move(fields, time, loads),
            CODE_DEBUG_INFO => self.debug_info(fields, header),
            CODE_UNWINDING_INFO => self.unwinding_info(fields),
            _ => Ok(()),
        }
    }

    fn code_load(&mut self, mut fields: Fields, time: u64, loads: &mut Loads) -> Result<(), Problem> {
        let described_lines = self.lines.take();
        let unwinding = self.unwinding.take();
        let _pid_and_tid = fields.read_u64()?;
        let _virtual_address = fields.read_u64()?;
        let start = fields.read_u64()?;
        let len = fields.read_u64()?;
        self.last_index = self.last_index.max(fields.read_u64()?);
        let name = fields.read_null_terminated_slice()?;

        let lines = match described_lines {
            Some((address, lines)) if address == start => lines,
            _ => Vec::new(),
        };
        let mut code = None;
        if loads.keeps_code
            && let Some(architecture) = self.header.and_then(|header| header.architecture)
            && let Ok(bytes) = fields.split(len as usize)
        {
            code = Some(MachineCode { architecture, bytes: bytes.to_vec().into() });
        }
        let has_details = !lines.is_empty() || unwinding.is_some() || code.is_some();
        let details = has_details.then(|| Arc::new(Details { lines, unwinding, code }));
        loads.add(JitLoad::new(start, len, time, demangle_jit_name(&name), details)).map_err(Problem)
    }

    fn debug_info(&mut self, mut fields: Fields, header: Header) -> Result<(), Problem> {
        let start = fields.read_u64()?;
        let count = fields.read_u64()?;
        let bias = if header.is_from_v8 { V8_LINE_BIAS } else { 0 };
        let mut lines = Vec::new();
        for _ in 0..count {
            let address = fields.read_u64()?;
            let line = fields.read_u32()?;
            let _discriminator = fields.read_u32()?;
            let name = fields.read_null_terminated_slice()?;
            let leftover = if header.is_from_v8 { distance_to_v8_entry(&fields, start) } else { 0 };
            fields.skip(leftover)?;
            if leftover >= RECORD_ALIGNMENT {
                // More than padding follows the name, so that had a NUL in it.
                self.last_file = None;
            } else if *name != *SAME_FILE {
                self.set_file(&name);
            }
            if let Ok(offset) = u32::try_from(address.wrapping_sub(start).saturating_sub(bias)) {
                lines.push(Line { offset, line, file: self.last_file.clone() });
            }
        }
        lines.sort_by_key(|line| line.offset);
        lines.dedup_by(|next, first| next.line == first.line && next.file == first.file);
        lines.shrink_to_fit();
        self.lines = Some((start, lines));
        Ok(())
    }

    /// Notes the source file of the lines that follow. A name that node 20 has garbled leaves them with none.
    fn set_file(&mut self, name: &[u8]) {
        if self.last_file.as_ref().is_some_and(|file| file.as_bytes() == name) {
            return;
        }
        let path = bounded(name);
        let is_garbled = path.is_empty() || path.contains(|c: char| c.is_control() || c == char::REPLACEMENT_CHARACTER);
        self.last_file = if is_garbled { None } else { Some(path) };
    }

    fn unwinding_info(&mut self, mut fields: Fields) -> Result<(), Problem> {
        let total_len = fields.read_u64()?;
        let header_len = fields.read_u64()?;
        let _mapped_len = fields.read_u64()?;
        let table_len = total_len.checked_sub(header_len).ok_or(Problem("a record is shorter than its contents"))?;
        let table = fields.split(table_len as usize)?;
        let header = fields.split(header_len as usize)?;
        self.unwinding = None;
        if !table.is_empty() {
            let eh_frame = without_omitted_lsda(&table).into();
            self.unwinding = Some(Unwinding { eh_frame, eh_frame_hdr: header.to_vec().into() });
        }
        Ok(())
    }
}

fn read_header(mut fields: Fields) -> gimli::Result<Header> {
    let _magic = fields.read_u32()?;
    let _version = fields.read_u32()?;
    let _len = fields.read_u32()?;
    let architecture = Architecture::of_machine(fields.read_u32()?);
    let padding = fields.read_u32()?;
    let pid = fields.read_u32()?;
    let _time = fields.read_u64()?;
    let flags = fields.read_u64()?;
    Ok(Header {
        has_monotonic_times: flags & FLAG_ARCH_TIMESTAMP == 0,
        is_from_v8: padding == V8_PADDING,
        pid,
        architecture,
    })
}

fn code_move(mut fields: Fields, time: u64, loads: &mut Loads) -> Result<(), Problem> {
    let _pid_and_tid = fields.read_u64()?;
    let _virtual_address = fields.read_u64()?;
    let old_start = fields.read_u64()?;
    let new_start = fields.read_u64()?;
    let len = fields.read_u64()?;
    let Some(old) = loads.vacate(old_start, time) else { return Ok(()) };
    loads.add(JitLoad::new(new_start, len, time, old.name.clone(), old.details.clone())).map_err(Problem)
}

/// node 20 copies a script's name from freed memory, so it can hold NULs. The next entry is found by its address.
fn distance_to_v8_entry(bytes: &[u8], start: u64) -> usize {
    let is_entry = |&at: &usize| u64_at(bytes, at).is_some_and(|address| address.wrapping_sub(start) < V8_MAX_CODE_LEN);
    (0..bytes.len()).find(is_entry).unwrap_or(bytes.len())
}

/// V8's CIE declares a pointer to exception tables with the encoding "omitted", which gimli refuses. This drops the
/// declaration, and keeps every offset by adding two `DW_CFA_nop`.
fn without_omitted_lsda(eh_frame: &[u8]) -> Vec<u8> {
    /// The CIE's augmentation string follows its length, id and version.
    const AUGMENTATION_AT: usize = 9;
    const OMITTED: u8 = gimli::DW_EH_PE_omit.0;
    const NOP: u8 = gimli::DW_CFA_nop.0;
    let mut table = eh_frame.to_vec();
    if let Some(cie) = table.get_mut(AUGMENTATION_AT..).and_then(|rest| rest.first_chunk_mut())
        // The number after the return register counts the bytes of augmentation data that follow it.
        && let [b'z', b'L', b'R', 0, code_align, data_align, return_register, 2, OMITTED, encoding] = *cie
    {
        *cie = [b'z', b'R', 0, code_align, data_align, return_register, 1, encoding, NOP, NOP];
    }
    table
}

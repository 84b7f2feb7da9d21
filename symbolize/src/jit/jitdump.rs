//! Parses a jitdump, as `tools/perf/Documentation/jitdump-specification.txt` in Linux describes it.

use std::sync::Arc;

use super::loads::{Details, JitLoad, Line, Loads};
use super::tail::Parser;
use crate::Bytes;
use crate::bytes::{split_at_nul, u32_at, u64_at};
use crate::demangle::{bounded, demangle, is_mangled};

const MAGIC: u32 = 0x4a69_5444;
const FILE_HEADER_LEN: usize = 40;
const RECORD_HEADER_LEN: usize = 16;
const MAX_RECORD_LEN: usize = 256 << 20;
const FLAG_ARCH_TIMESTAMP: u64 = 1;

const CODE_LOAD: u32 = 0;
const CODE_MOVE: u32 = 1;
const CODE_DEBUG_INFO: u32 = 2;
const CODE_UNWINDING_INFO: u32 = 4;

/// V8 writes this in the header's padding, and adds the size of an ELF header to the address of each line.
const V8_PADDING: u32 = 0xdead_beef;
const V8_LINE_BIAS: u64 = 0x40;

#[derive(Default)]
pub(super) struct Jitdump {
    header: Option<Header>,
    /// Lines and unwinding info come before the load that they describe. Lines name its address.
    lines: Option<(u64, Vec<Line>)>,
    unwinding: Option<(Bytes, Bytes)>,
    last_file: Option<Arc<str>>,
    problem: Option<&'static str>,
    given_up: bool,
}

#[derive(Clone, Copy)]
struct Header {
    /// Otherwise times count processor cycles, and only the order of reading is known.
    has_monotonic_times: bool,
    line_bias: u64,
}

impl Parser for Jitdump {
    const KIND: &str = "jitdump";

    fn parse(&mut self, bytes: &[u8], date: u64, loads: &mut Loads) -> usize {
        let mut rest = bytes;
        while !self.given_up {
            match self.next_len(rest) {
                Ok(Some(len)) if len <= rest.len() => {
                    self.take(&rest[..len], date, loads);
                    rest = &rest[len..];
                }
                Ok(_) => return bytes.len() - rest.len(),
                Err(problem) => {
                    self.problem.get_or_insert(problem);
                    self.given_up = true;
                }
            }
        }
        bytes.len()
    }

    fn finish(&mut self, rest: &[u8], _date: u64, _loads: &mut Loads) {
        if !rest.is_empty() {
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
    /// The length of the header or record that `bytes` starts with, once that much can be seen.
    fn next_len(&self, bytes: &[u8]) -> Result<Option<usize>, &'static str> {
        let (len, least) = match self.header {
            Some(_) => (u32_at(bytes, 4), RECORD_HEADER_LEN),
            None if u32_at(bytes, 0).is_some_and(|magic| magic != MAGIC) => return Err("it is not a jitdump"),
            None => (u32_at(bytes, 8), FILE_HEADER_LEN),
        };
        match len.map(|len| len as usize) {
            Some(len) if !(least..=MAX_RECORD_LEN).contains(&len) => Err("a record has an impossible size"),
            len => Ok(len),
        }
    }

    fn take(&mut self, record: &[u8], date: u64, loads: &mut Loads) {
        let Some(header) = self.header else {
            self.header = Some(Header {
                has_monotonic_times: u64_at(record, 32).is_some_and(|flags| flags & FLAG_ARCH_TIMESTAMP == 0),
                line_bias: if u32_at(record, 16) == Some(V8_PADDING) { V8_LINE_BIAS } else { 0 },
            });
            return;
        };
        let time = u64_at(record, 8).filter(|_| header.has_monotonic_times).unwrap_or(date);
        let body = &record[RECORD_HEADER_LEN..];
        let outcome = match u32_at(record, 0) {
            Some(CODE_LOAD) => self.load(body, time).map(|load| loads.add(load)),
            Some(CODE_MOVE) => move_code(body, time, loads),
            Some(CODE_DEBUG_INFO) => self.debug_info(body, header.line_bias).map(Ok),
            Some(CODE_UNWINDING_INFO) => self.unwinding_info(body).map(Ok),
            _ => return,
        };
        if let Err(problem) = outcome.unwrap_or(Err("a record is shorter than its contents")) {
            self.problem.get_or_insert(problem);
        }
    }

    /// pid, tid, vma, address, size, index, name, code.
    fn load(&mut self, body: &[u8], time: u64) -> Option<JitLoad> {
        let (lines, unwinding) = (self.lines.take(), self.unwinding.take());
        let (start, len) = (u64_at(body, 16)?, u64_at(body, 24)?);
        let (name, _code) = split_at_nul(body.get(40..)?)?;
        let lines = lines.filter(|(address, _)| *address == start).map(|(_, lines)| lines).unwrap_or_default();
        let details = (!lines.is_empty() || unwinding.is_some()).then(|| Arc::new(Details { lines, unwinding }));
        Some(JitLoad::new(start, len, time, plain_name(name), details))
    }

    /// The code's address and a count, then that many of: address, line, discriminator, file name.
    fn debug_info(&mut self, body: &[u8], bias: u64) -> Option<()> {
        let (start, count) = (u64_at(body, 0)?, u64_at(body, 8)?);
        let mut rest = body.get(16..)?;
        let mut lines = Vec::new();
        for _ in 0..count {
            let (address, line) = (u64_at(rest, 0)?, u32_at(rest, 8)?);
            let (name, after) = split_at_nul(rest.get(16..)?)?;
            rest = if bias == V8_LINE_BIAS { next_v8_entry(after, start) } else { after };
            // 0xff stands for the previous name.
            if name != b"\xff" && self.last_file.as_ref().is_none_or(|file| name != file.as_bytes()) {
                let is_text =
                    str::from_utf8(name).is_ok_and(|text| !text.is_empty() && !text.contains(char::is_control));
                self.last_file = (is_text && rest.len() + 8 > after.len()).then(|| bounded(name));
            }
            let file = self.last_file.clone();
            if let Ok(offset) = u32::try_from(address.wrapping_sub(start).saturating_sub(bias)) {
                lines.push(Line { offset, line, file });
            }
        }
        lines.sort_by_key(|line| line.offset);
        lines.dedup_by(|next, first| next.line == first.line && next.file == first.file);
        lines.shrink_to_fit();
        self.lines = Some((start, lines));
        Some(())
    }

    /// The size of both, of the header and of what is mapped, then `.eh_frame`, then `.eh_frame_hdr`.
    fn unwinding_info(&mut self, body: &[u8]) -> Option<()> {
        let (len, header_len) = (usize::try_from(u64_at(body, 0)?).ok()?, usize::try_from(u64_at(body, 8)?).ok()?);
        let (table, header) = body.get(24..)?.get(..len)?.split_at(len.checked_sub(header_len)?);
        self.unwinding = (!table.is_empty()).then(|| (without_omitted_lsda(table).into(), header.to_vec().into()));
        Some(())
    }
}

/// node 20 copies a script's name from freed memory, so it can hold NULs. The next entry is found by its address.
fn next_v8_entry(bytes: &[u8], start: u64) -> &[u8] {
    let is_entry = |&at: &usize| u64_at(bytes, at).is_some_and(|address| address.wrapping_sub(start) < 1 << 24);
    &bytes[(0..bytes.len()).find(is_entry).unwrap_or(bytes.len())..]
}

/// V8's CIE declares a pointer to exception tables with the encoding "omitted", which gimli refuses. This drops the
/// declaration, and keeps every offset by adding two `DW_CFA_nop`.
fn without_omitted_lsda(eh_frame: &[u8]) -> Vec<u8> {
    let mut table = eh_frame.to_vec();
    if let Some(cie) = table.get_mut(9..19)
        && let [b'z', b'L', b'R', 0, code_align, data_align, return_register, 2, 0xff, encoding] = *cie
    {
        cie.copy_from_slice(&[b'z', b'R', 0, code_align, data_align, return_register, 1, encoding, 0, 0]);
    }
    table
}

/// pid, tid, vma, old address, new address, size, index.
fn move_code(body: &[u8], time: u64, loads: &mut Loads) -> Option<Result<(), &'static str>> {
    let (from, to, len) = (u64_at(body, 16)?, u64_at(body, 24)?, u64_at(body, 32)?);
    let Some(old) = loads.vacate(from, time) else { return Some(Ok(())) };
    Some(loads.add(JitLoad::new(to, len, time, old.name.clone(), old.details.clone())))
}

/// Runtimes for compiled languages pass on mangled names. Any other name stays as it is.
pub(super) fn plain_name(name: &[u8]) -> Arc<str> {
    if is_mangled(name) && !name.contains(&b' ') { demangle(name) } else { bounded(name) }
}

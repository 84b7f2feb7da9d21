//! Parses a perf map: lines of `START SIZE NAME`, with the numbers in hexadecimal.

use super::jitdump::plain_name;
use super::loads::{JitLoad, Loads};
use super::tail::Parser;
use crate::bytes::parse_hex;

/// The rest of a longer line is skipped.
const MAX_LINE_LEN: usize = 64 << 10;
/// A file with this much that is not a line of a perf map is something else.
const MAX_JUNK: usize = 256 << 20;

#[derive(Default)]
pub(super) struct PerfMap {
    in_long_line: bool,
    junk: usize,
    problem: Option<&'static str>,
}

impl Parser for PerfMap {
    const KIND: &str = "perf map";

    fn parse(&mut self, bytes: &[u8], date: u64, loads: &mut Loads) -> usize {
        let mut used = 0;
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            let is_whole = line.ends_with(b"\n");
            if !is_whole && line.len() <= MAX_LINE_LEN {
                break;
            }
            self.finish(line, date, loads);
            // A file that is truncated under its writer starts with a hole, and the next line follows that.
            self.in_long_line = !is_whole && !line.ends_with(b"\0");
            used += line.len();
        }
        used
    }

    fn finish(&mut self, line: &[u8], date: u64, loads: &mut Loads) {
        let text = &line[line.iter().take_while(|&&byte| byte == 0).count()..];
        let text = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text).trim_ascii();
        if self.in_long_line || text.is_empty() {
            self.junk += line.len();
        } else if let Err(problem) = add_line(text, date, loads) {
            self.junk += line.len();
            self.problem.get_or_insert(problem);
        }
    }

    fn problem(&self) -> Option<&'static str> {
        self.problem.or(self.has_given_up().then_some("it is not a perf map"))
    }

    fn has_given_up(&self) -> bool {
        self.junk > MAX_JUNK
    }
}

fn add_line(line: &[u8], date: u64, loads: &mut Loads) -> Result<(), &'static str> {
    const MALFORMED: &str = "a line is not `START SIZE NAME`";
    let (start, rest) = number(line).ok_or(MALFORMED)?;
    let (len, name) = number(rest).ok_or(MALFORMED)?;
    let name = plain_name(name);
    // Runtimes that rewrite the whole map repeat most of it.
    let is_current = |address| {
        loads.at(address, u64::MAX).is_some_and(|load| (load.start, load.len) == (start, len) && load.name == name)
    };
    if is_current(start) && is_current(start + len - 1) {
        return Ok(());
    }
    loads.add(JitLoad::new(start, len, date, name, None))
}

/// A number, and what follows the space after it.
fn number(text: &[u8]) -> Option<(u64, &[u8])> {
    let (field, rest) = text.split_at(text.iter().position(u8::is_ascii_whitespace)?);
    let digits = field.strip_prefix(b"0x").or_else(|| field.strip_prefix(b"0X")).unwrap_or(field);
    Some((parse_hex(digits)?, rest.trim_ascii_start()))
}

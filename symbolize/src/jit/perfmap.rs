//! Parses a perf map: lines of `START SIZE NAME`, with the numbers in hexadecimal.

use super::loads::{JitLoad, Loads};
use super::tail::Parser;
use crate::bytes::{parse_hex, trim_line};
use crate::demangle::demangle_jit_name;

/// The rest of a longer line is skipped.
const MAX_LINE_LEN: usize = 64 << 10;
/// A file with this much that is not a line of a perf map is something else.
const MAX_JUNK: usize = 256 << 20;

#[derive(Default)]
pub(super) struct PerfMap {
    /// Whether the next bytes are the rest of a line that was too long.
    in_long_line: bool,
    /// How many bytes were skipped.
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
            self.take_line(line, date, loads);
            // A file that is truncated under its writer starts with a hole, and the next line follows that.
            self.in_long_line = !is_whole && !line.ends_with(b"\0");
            used += line.len();
        }
        used
    }

    fn finish(&mut self, rest: &[u8], date: u64, loads: &mut Loads) {
        self.take_line(rest, date, loads);
    }

    fn problem(&self) -> Option<&'static str> {
        if self.problem.is_none() && self.has_given_up() {
            return Some("it is not a perf map");
        }
        self.problem
    }

    fn has_given_up(&self) -> bool {
        self.junk > MAX_JUNK
    }
}

impl PerfMap {
    fn take_line(&mut self, line: &[u8], date: u64, loads: &mut Loads) {
        let hole_len = line.iter().take_while(|&&byte| byte == 0).count();
        let text = String::from_utf8_lossy(&line[hole_len..]);
        let text = trim_line(&text);
        if self.in_long_line || text.is_empty() {
            self.junk += line.len();
        } else if let Err(problem) = add_line(text, date, loads) {
            self.junk += line.len();
            self.problem.get_or_insert(problem);
        }
    }
}

fn add_line(line: &str, date: u64, loads: &mut Loads) -> Result<(), &'static str> {
    const MALFORMED: &str = "a line is not `START SIZE NAME`";
    let (start, rest) = number(line).ok_or(MALFORMED)?;
    let (len, name) = number(rest).ok_or(MALFORMED)?;
    let name = demangle_jit_name(name.as_bytes());
    // Runtimes that rewrite the whole map repeat most of it.
    let is_current = |address| {
        loads.current(address).is_some_and(|load| load.start == start && load.len == len && load.name == name)
    };
    if is_current(start) && is_current(start + len - 1) {
        return Ok(());
    }
    loads.add(JitLoad::new(start, len, date, name, None))
}

/// A number, and what follows the space after it.
fn number(text: &str) -> Option<(u64, &str)> {
    let (field, rest) = text.split_once(|c: char| c.is_ascii_whitespace())?;
    let digits = field.strip_prefix("0x").or_else(|| field.strip_prefix("0X")).unwrap_or(field);
    Some((parse_hex(digits)?, rest.trim_ascii_start()))
}

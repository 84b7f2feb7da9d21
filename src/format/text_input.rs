//! Decodes a text input and splits it into lines, however it was saved.

use std::io::{BufRead, BufReader, Cursor, Read};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

use crate::base::text::printable;
use crate::base::{Error, ErrorKind, Result};

const MAX_LINE: u64 = 16 << 20;
const BUFFER_BYTES: usize = 64 << 10;
/// Enough for perf's longest header and the first samples.
const PREVIEW_BYTES: u64 = 256 << 10;
/// How many characters of a line a message quotes.
const QUOTED_CHARACTERS: usize = 60;

pub(crate) struct TextInput<'a> {
    /// What messages call it.
    pub name: &'a str,
    /// The first bytes of the decoded text.
    start: Vec<u8>,
    rest: DecodeReaderBytes<&'a mut dyn Read, Vec<u8>>,
}

impl<'a> TextInput<'a> {
    pub fn new(input: &'a mut dyn Read, name: &'a str) -> Result<Self> {
        // UTF-8, unless a BOM says that it is UTF-16. A byte that is neither becomes U+FFFD.
        let mut rest =
            DecodeReaderBytesBuilder::new().encoding(Some(encoding_rs::UTF_8)).bom_override(true).build(input);
        let mut start = Vec::new();
        let outcome = rest.by_ref().take(PREVIEW_BYTES).read_to_end(&mut start);
        outcome.map_err(|cause| Error::io(format_args!("read {name}"), &cause))?;
        Ok(Self { name, start, rest })
    }

    /// The first lines, which tell what kind of text it is. The last may be cut.
    pub fn preview(&self) -> impl Iterator<Item = &str> {
        let text = self.start.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        text.split('\n').flat_map(clean_lines)
    }

    /// Visits each line and its number, from the first on. A line comes without the white space at its end.
    pub fn each_line(self, mut visit: impl FnMut(u64, &str) -> Result<()>) -> Result<()> {
        let name = self.name;
        let mut input = BufReader::with_capacity(BUFFER_BYTES, Cursor::new(self.start).chain(self.rest));
        let mut text = String::new();
        let mut number = 0;
        loop {
            text.clear();
            let mut limited = input.by_ref().take(MAX_LINE);
            let length = limited.read_line(&mut text);
            // This comes first, because the limit may have split a character, which is an error too.
            if limited.limit() == 0 {
                let why = format!("line {} is longer than the limit of 16 MiB: {}", number + 1, quote(&text));
                return Err(not_a_profile(name, &why));
            }
            if length.map_err(|cause| Error::io(format_args!("read {name}"), &cause))? == 0 {
                return Ok(());
            }
            for line in clean_lines(&text) {
                number += 1;
                visit(number, line)?;
            }
        }
    }
}

/// Old Macs end lines with CR alone, and files joined by `cat` have a BOM each.
fn clean_lines(text: &str) -> impl Iterator<Item = &str> {
    text.trim_ascii_end().split('\r').map(|line| line.trim_start_matches('\u{feff}').trim_ascii_end())
}

/// The start of a line, fit for a message.
pub(super) fn quote(line: &str) -> String {
    let excerpt: String = line.trim().chars().take(QUOTED_CHARACTERS).collect();
    format!("`{}`", printable(&excerpt))
}

pub(super) fn refusal(name: &str, why: &str) -> Error {
    Error::new(ErrorKind::InvalidData, format!("cannot read {name}: {why}"))
}

/// A refusal that lists what nperf does read.
pub(super) fn not_a_profile(name: &str, why: &str) -> Error {
    refusal(name, why).with_cure(
        "nperf reads its own files, perf.data, the text of `perf script`, and folded stacks such as `main;parse;next 12`",
    )
}

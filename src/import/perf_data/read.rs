//! Reads a `perf.data` from a file or from a stream.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek, SeekFrom};
use std::ops::Range;

use nperf_sampler::Fields;

use super::header::{Header, PIPED_LEN};
use super::pass::Pass;
use crate::base::{Error, ErrorKind, Result};
use crate::import::origin::Origin;
use crate::profile::Profile;

pub(crate) fn read_file(mut file: &File, origin: Origin<'_>) -> Result<Profile> {
    let failed = |cause| failure(cause, origin);
    file.rewind().map_err(failed)?;
    let start = read_start(&mut file).map_err(failed)?;
    let (header, data) = if is_piped(&start) {
        let (header, next) = Header::of_pipe(&mut file).ok_or_else(|| damaged(origin))?;
        (header, file.stream_position().map_err(failed)? - next.len() as u64..u64::MAX)
    } else {
        Header::of_file(file).ok_or_else(|| damaged(origin))?
    };
    read_records(header, file, data, origin).map_err(failed)
}

/// Only a piped recording of one event can be read in one go. Any other goes to a temporary file first.
pub(crate) fn read_stream(input: &mut dyn BufRead, origin: Origin<'_>) -> Result<Profile> {
    let failed = |cause| failure(cause, origin);
    let start = read_start(input).map_err(failed)?;
    if !is_piped(&start) {
        return read_file(&spool(&mut Cursor::new(start).chain(input))?, origin);
    }
    let (header, next) = Header::of_pipe(input).ok_or_else(|| damaged(origin))?;
    let mut input = Cursor::new(next).chain(input);
    if header.events.iter().filter(|event| !event.is_dummy()).count() > 1 {
        return read_records(header, &spool(&mut input)?, 0..u64::MAX, origin).map_err(failed);
    }
    let first = first_event(&header);
    let mut pass = Pass::new(header, first, origin).map_err(failed)?;
    pass.read(&mut input, origin.name);
    Ok(pass.finish(origin.name))
}

fn read_records(header: Header, mut file: &File, data: Range<u64>, origin: Origin<'_>) -> io::Result<Profile> {
    let mut read_event = |event| {
        file.seek(SeekFrom::Start(data.start))?;
        let mut pass = Pass::new(header.clone(), event, origin)?;
        pass.read(&mut BufReader::with_capacity(256 << 10, file.take(data.end - data.start)), origin.name);
        io::Result::Ok(pass)
    };
    let first = read_event(first_event(&header))?;
    Ok(first.better_event().map_or(Ok(first), read_event)?.finish(origin.name))
}

fn failure(cause: io::Error, origin: Origin<'_>) -> Error {
    Error::io(format_args!("read {}", origin.name), &cause)
}

fn damaged(origin: Origin<'_>) -> Error {
    let message = format!("cannot read {}: it is a perf.data whose header is cut or damaged", origin.name);
    Error::new(ErrorKind::InvalidData, message).with_cure("copy it again, or record again")
}

fn first_event(header: &Header) -> usize {
    header.events.iter().position(|event| !event.is_dummy()).unwrap_or(0)
}

/// The magic number and the header's length.
fn read_start(input: &mut dyn Read) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    input.take(PIPED_LEN).read_to_end(&mut start).map(|_| start)
}

fn is_piped(start: &[u8]) -> bool {
    Fields(start).word_at(1) == Some(PIPED_LEN)
}

fn spool(input: &mut dyn Read) -> Result<File> {
    let mut copy = || {
        let mut file = tempfile::tempfile()?;
        io::copy(input, &mut file).map(|_| file)
    };
    copy().map_err(|cause| {
        Error::io("copy a perf.data to a temporary file", &cause)
            .with_cure("open the unpacked file by its name, or set TMPDIR to a folder with room")
    })
}

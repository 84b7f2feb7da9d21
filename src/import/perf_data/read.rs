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

const BUFFER_BYTES: usize = 256 << 10;

pub(crate) fn read_file(mut file: &File, origin: Origin<'_>) -> Result<Profile> {
    let failed = |cause| failure(cause, origin);
    file.rewind().map_err(failed)?;
    let start = read_start(&mut file).map_err(failed)?;
    if is_piped(&start) {
        let (header, next) = Header::of_pipe(&mut file).ok_or_else(|| damaged(origin))?;
        refuse_lbr_stacks(&header, origin)?;
        let data_start = file.stream_position().map_err(failed)? - next.len() as u64;
        return read_records(header, file, data_start..u64::MAX, origin).map_err(failed);
    }
    let (header, data) = Header::of_file(file).ok_or_else(|| damaged(origin))?;
    refuse_lbr_stacks(&header, origin)?;
    read_records(header, file, data, origin).map_err(failed)
}

/// Only a piped recording can be read in one go. Any other goes to a temporary file first.
pub(crate) fn read_stream(input: &mut dyn BufRead, origin: Origin<'_>) -> Result<Profile> {
    let failed = |cause| failure(cause, origin);
    let start = read_start(input).map_err(failed)?;
    if !is_piped(&start) {
        return read_file(&spool(&mut Cursor::new(start).chain(input))?, origin);
    }
    let (header, next) = Header::of_pipe(input).ok_or_else(|| damaged(origin))?;
    refuse_lbr_stacks(&header, origin)?;
    read_once(header, &mut Cursor::new(next).chain(input), origin).map_err(failed)
}

fn read_records(header: Header, mut file: &File, data: Range<u64>, origin: Origin<'_>) -> io::Result<Profile> {
    file.seek(SeekFrom::Start(data.start))?;
    read_once(header, &mut BufReader::with_capacity(BUFFER_BYTES, file.take(data.end - data.start)), origin)
}

fn read_once(header: Header, records: &mut dyn BufRead, origin: Origin<'_>) -> io::Result<Profile> {
    let mut pass = Pass::new(header, origin)?;
    pass.read(records, origin.name);
    Ok(pass.finish(origin.name))
}

fn refuse_lbr_stacks(header: &Header, origin: Origin<'_>) -> Result<()> {
    if !header.events.iter().any(|event| event.has_lbr_stacks()) {
        return Ok(());
    }
    let message = format!("cannot read {}: it has LBR call stacks, from `perf record --call-graph lbr`", origin.name);
    let cure = "print it with `perf script > out.perf` and open that, or record with `--call-graph dwarf`";
    Err(Error::new(ErrorKind::Unsupported, message).with_cure(cure))
}

fn failure(cause: io::Error, origin: Origin<'_>) -> Error {
    Error::io(format_args!("read {}", origin.name), &cause)
}

fn damaged(origin: Origin<'_>) -> Error {
    let message = format!("cannot read {}: it is a perf.data whose header is cut or damaged", origin.name);
    Error::new(ErrorKind::InvalidData, message).with_cure("copy it again, or record again")
}

/// The magic number and the header's length.
fn read_start(input: &mut dyn Read) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    input.take(PIPED_LEN).read_to_end(&mut start)?;
    Ok(start)
}

fn is_piped(start: &[u8]) -> bool {
    Fields(start).word_at(1) == Some(PIPED_LEN)
}

/// Copies the rest of a stream to a temporary file.
fn spool(input: &mut dyn Read) -> Result<File> {
    let failed = |cause: io::Error| {
        Error::io("copy a perf.data to a temporary file", &cause)
            .with_cure("open the unpacked file by its name, or set TMPDIR to a folder with room")
    };
    let mut file = tempfile::tempfile().map_err(failed)?;
    io::copy(input, &mut file).map_err(failed)?;
    Ok(file)
}

//! Opens a profile, in whichever format its first bytes show it to be.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Chain, Cursor, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::SystemTime;

use flate2::bufread::MultiGzDecoder;
use nperf_symbolize::Search;

use super::gunzip::Gunzip;
use super::{folded, native};
use crate::{Error, ErrorKind, Profile, Result};

impl Profile {
    /// Opens a native file, folded stacks or, with the feature `perf-data`, perf's own `perf.data`. Any may be gzipped.
    /// The content tells which, not the name.
    ///
    /// A native file that is cut, damaged or still being written gives what is intact, with a warning in the profile.
    ///
    /// ```
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("stacks.folded");
    /// std::fs::write(&path, "main;parse 3\nmain;print 1\n")?;
    /// let profile = nperf::Profile::open(&path)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path.as_ref(), &Search::default())
    }

    /// `search` is where to look for the binaries and debug files of a `perf.data`.
    pub(crate) fn open_with(path: &Path, search: &Search) -> Result<Self> {
        let name = &path.display().to_string();
        // `perf record --kcore` and `--threads` make a folder.
        let inner = Some(path.join("data")).filter(|inner| File::open(inner).is_ok_and(|file| is_perf_data(&file)));
        if inner.is_some() && path.join("data.0").exists() {
            let message = format!("cannot read {name}: `perf record --threads` has split it over several files");
            return Err(Error::new(ErrorKind::Unsupported, message).with_cure(FOLD_IT));
        }
        let file = File::open(inner.as_deref().unwrap_or(path))
            .map_err(|cause| Error::io(format_args!("open {name}"), &cause))?;
        Origin { name, written: SystemTime::now(), search }.read_file(&file)
    }
}

const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];
const PERF_MAGIC: &[u8] = b"PERFILE2";
const FOLD_IT: &str = "fold it with `perf script | stackcollapse-perf.pl`, and open that";

fn is_perf_data(file: &File) -> bool {
    let mut head = [0; 8];
    file.read_exact_at(&mut head, 0).is_ok() && head == PERF_MAGIC
}

/// Whether a file begins as nperf's or perf's own do, gzipped or not.
pub(super) fn is_recording(path: &Path) -> bool {
    let head = || {
        let (head, input) = peek(nperf_symbolize::open_regular(path, None)?)?;
        io::Result::Ok(if head.starts_with(GZIP_MAGIC) { peek(MultiGzDecoder::new(input))?.0 } else { head })
    };
    head()
        .is_ok_and(|head| [native::MAGIC, PERF_MAGIC].iter().any(|magic| !head.is_empty() && magic.starts_with(&head)))
}

/// Where a profile comes from.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "perf-data"), allow(dead_code))]
pub(crate) struct Origin<'a> {
    /// What messages call it.
    pub name: &'a str,
    /// When it was last written, or a later time.
    pub written: SystemTime,
    pub search: &'a Search,
}

impl Origin<'_> {
    /// Reads a file, a pipe or a device.
    pub fn read_file(mut self, file: &File) -> Result<Profile> {
        let regular = file.metadata().ok().filter(|facts| facts.is_file());
        self.written = regular.and_then(|facts| facts.modified().ok()).unwrap_or(self.written);
        #[cfg(feature = "perf-data")]
        if is_perf_data(file) {
            return super::perf_data::read_file(file, self);
        }
        self.read(file)
    }

    pub fn read(self, input: impl Read) -> Result<Profile> {
        let failed = |cause| Error::io(format_args!("read {}", self.name), &cause);
        let (head, input) = peek(input).map_err(failed)?;
        if head.starts_with(GZIP_MAGIC) {
            let (head, mut input) = peek(Gunzip::new(input)).map_err(failed)?;
            // The stacks that perf copies are mostly zeros, and are read about as fast as they are unpacked.
            input.get_mut().get_mut().1.is_limited = head != PERF_MAGIC;
            read_unpacked(&head, &mut input, self)
        } else {
            read_unpacked(&head, &mut { input }, self)
        }
    }
}

/// Reads a profile from a stream. `name` is what messages call it.
#[cfg(test)]
pub(crate) fn read(input: impl Read, name: &str) -> Result<Profile> {
    Origin { name, written: SystemTime::now(), search: &Search::default() }.read(input)
}

type Peeked<R> = BufReader<Chain<Cursor<Vec<u8>>, R>>;

/// The first eight bytes, and the whole stream.
fn peek<R: Read>(mut input: R) -> io::Result<(Vec<u8>, Peeked<R>)> {
    let mut head = Vec::new();
    input.by_ref().take(8).read_to_end(&mut head)?;
    Ok((head.clone(), BufReader::with_capacity(64 << 10, Cursor::new(head).chain(input))))
}

fn read_unpacked(head: &[u8], input: &mut dyn BufRead, origin: Origin<'_>) -> Result<Profile> {
    let name = origin.name;
    let refuse = |kind, why: &str| Error::new(kind, format!("cannot read {name}: {why}"));
    match head {
        _ if head == native::MAGIC => native::read(input, name),
        #[cfg(feature = "perf-data")]
        PERF_MAGIC => super::perf_data::read_stream(input, origin),
        #[cfg(not(feature = "perf-data"))]
        PERF_MAGIC => Err(refuse(ErrorKind::Unsupported, "it is perf's own format, which this build cannot read")
            .with_cure("turn on nperf's feature `perf-data`")),
        b"2ELIFREP" | b"PERFFILE" => {
            Err(refuse(ErrorKind::Unsupported, "it is a perf.data from a big-endian machine, or from before Linux 3.4")
                .with_cure(FOLD_IT))
        }
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [1..=127, 0, 1..=127, 0, ..] | [0, 1..=127, 0, 1..=127, ..] => {
            Err(refuse(ErrorKind::InvalidData, "it is UTF-16 text")
                .with_cure("save it as UTF-8, or convert it with `iconv -f UTF-16 -t UTF-8`"))
        }
        _ => folded::read(input, name),
    }
}

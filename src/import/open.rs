//! Opens a profile, in whichever format its first bytes show it to be.

use std::cell::Cell;
use std::fs::File;
use std::io::{BufRead, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::SystemTime;

use nperf_symbolize::Search;

use super::gunzip::{Gunzip, SCRIPT_MAX_RATIO, USUAL_MAX_RATIO};
use super::origin::Origin;
use crate::base::{Error, ErrorKind, Result};
use crate::format::magic::{GZIP, PERF_DATA, peek};
use crate::format::script::{self, Dialect};
use crate::format::text_input::TextInput;
use crate::format::{folded, native};
use crate::profile::Profile;

/// The file that has the records, where perf has made a folder.
const IN_PERF_FOLDER: &str = "data";

const NATIVE: &[u8] = native::MAGIC;
const BIG_ENDIAN_PERF_DATA: &[u8] = b"2ELIFREP";
const OLD_PERF_DATA: &[u8] = b"PERFFILE";

const PRINT_IT: &str = "print it with `perf script > out.perf`, and open that";

impl Profile {
    /// Opens a native file, folded stacks, the text of `perf script` or, with the feature `perf-data`, perf's own
    /// `perf.data`. Any may be gzipped. The content tells which, not the name.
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
        let inner = path.join(IN_PERF_FOLDER);
        let is_perf_folder = is_perf_folder(path);
        if is_perf_folder && path.join("data.0").exists() {
            let message = format!("cannot read {name}: `perf record --threads` has split it over several files");
            return Err(Error::new(ErrorKind::Unsupported, message).with_cure(PRINT_IT));
        }
        let path = if is_perf_folder { &inner } else { path };
        let file = File::open(path).map_err(|cause| Error::io(format_args!("open {name}"), &cause))?;
        read_file(&file, Origin { name, written: SystemTime::now(), search })
    }
}

/// `perf record --kcore` and `--threads` make a folder that is one profile.
pub(crate) fn is_perf_folder(path: &Path) -> bool {
    let inner = path.join(IN_PERF_FOLDER);
    // Opening a pipe would block.
    inner.is_file() && File::open(inner).is_ok_and(|file| is_perf_data(&file))
}

fn is_perf_data(file: &File) -> bool {
    let mut head = [0; 8];
    file.read_exact_at(&mut head, 0).is_ok() && head == PERF_DATA
}

/// Reads a file, a pipe or a device.
pub(crate) fn read_file(file: &File, mut origin: Origin<'_>) -> Result<Profile> {
    if let Ok(facts) = file.metadata()
        && facts.is_file()
        && let Ok(written) = facts.modified()
    {
        origin.written = written;
    }
    #[cfg(feature = "perf-data")]
    if is_perf_data(file) {
        return super::perf_data::read_file(file, origin);
    }
    read_stream(file, origin)
}

/// `name` is what messages call the bytes.
#[cfg(test)]
pub(crate) fn read_bytes(input: &[u8], name: &str) -> Result<Profile> {
    read_stream(input, Origin { name, written: SystemTime::now(), search: &Search::default() })
}

fn read_stream(input: impl Read, origin: Origin<'_>) -> Result<Profile> {
    let failed = |cause| Error::io(format_args!("read {}", origin.name), &cause);
    let (head, mut input) = peek(input).map_err(failed)?;
    let max_ratio = Cell::new(Some(USUAL_MAX_RATIO));
    if !head.starts_with(GZIP) {
        return read_unpacked(&head, &mut input, origin, &max_ratio);
    }
    let (head, mut input) = peek(Gunzip::new(input, &max_ratio)).map_err(failed)?;
    if head == PERF_DATA {
        // The stacks that perf copies are mostly zeros, and are read about as fast as they are unpacked.
        max_ratio.set(None);
    }
    read_unpacked(&head, &mut input, origin, &max_ratio)
}

/// `max_ratio` is how far the input may grow, if it is being unpacked.
fn read_unpacked(
    head: &[u8],
    input: &mut dyn BufRead,
    origin: Origin<'_>,
    max_ratio: &Cell<Option<u64>>,
) -> Result<Profile> {
    let name = origin.name;
    let unsupported = |why: &str| Error::new(ErrorKind::Unsupported, format!("cannot read {name}: {why}"));
    match head {
        NATIVE => native::read(input, name),
        #[cfg(feature = "perf-data")]
        PERF_DATA => super::perf_data::read_stream(input, origin),
        #[cfg(not(feature = "perf-data"))]
        PERF_DATA => Err(unsupported("it is perf's own format, which this build cannot read")
            .with_cure("turn on nperf's feature `perf-data`")),
        BIG_ENDIAN_PERF_DATA | OLD_PERF_DATA => {
            Err(unsupported("it is a perf.data from a big-endian machine, or from before Linux 3.4")
                .with_cure(PRINT_IT))
        }
        _ => read_text(TextInput::new(input, name)?, max_ratio),
    }
}

fn read_text(text: TextInput<'_>, max_ratio: &Cell<Option<u64>>) -> Result<Profile> {
    let Some(dialect) = Dialect::detect(text.preview()) else { return folded::read(text) };
    max_ratio.set(Some(SCRIPT_MAX_RATIO));
    script::read(text, dialect)
}

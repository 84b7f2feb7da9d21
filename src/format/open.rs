//! Opens a profile, in whichever format its first bytes show it to be.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;

use super::{folded, native};
use crate::{Error, ErrorKind, Profile, Result};

impl Profile {
    /// Opens a native file or folded stacks, either of which may be gzipped. The content tells which, not the name.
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
        let name = path.as_ref().display().to_string();
        let file = File::open(path).map_err(|cause| Error::io(format_args!("open {name}"), &cause))?;
        read(file, &name)
    }
}

/// Reads a profile from a stream. `name` is what messages call it.
pub(crate) fn read(input: impl Read, name: &str) -> Result<Profile> {
    let failed = |cause| Error::io(format_args!("read {name}"), &cause);
    let (head, input) = peek(input).map_err(failed)?;
    if head.starts_with(&[0x1f, 0x8b]) {
        let (head, mut input) = peek(MultiGzDecoder::new(input)).map_err(failed)?;
        read_unpacked(&head, &mut input, name)
    } else {
        read_unpacked(&head, &mut { input }, name)
    }
}

/// The first eight bytes, and the whole stream.
fn peek(mut input: impl Read) -> io::Result<(Vec<u8>, impl BufRead)> {
    let mut head = Vec::new();
    input.by_ref().take(8).read_to_end(&mut head)?;
    Ok((head.clone(), BufReader::with_capacity(64 << 10, Cursor::new(head).chain(input))))
}

fn read_unpacked(head: &[u8], input: &mut dyn BufRead, name: &str) -> Result<Profile> {
    let refuse = |kind, why: &str| Error::new(kind, format!("cannot read {name}: {why}"));
    match head {
        _ if head == native::MAGIC => native::read(input, name),
        b"PERFILE2" => Err(refuse(ErrorKind::Unsupported, "it is perf's own format, which this build cannot read")),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [1..=127, 0, 1..=127, 0, ..] | [0, 1..=127, 0, 1..=127, ..] => {
            Err(refuse(ErrorKind::InvalidData, "it is UTF-16 text")
                .with_cure("save it as UTF-8, or convert it with `iconv -f UTF-16 -t UTF-8`"))
        }
        _ => folded::read(input, name),
    }
}

//! Where the counts go. A file is checked before the command runs, and touched only once there is something to write.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use super::flags::StatArgs;
use crate::format::claim::Claim;
use crate::format::file::{Destination, Earlier, has_contents};
use crate::format::magic::is_recording;
use crate::{Error, ErrorKind, Result};

/// How perf begins a file of counts, unless they are JSON.
const HEADING: &str = "# started on";
/// The first keys that a line of JSON can have.
const JSON_STARTS: [&str; 4] = ["{\"counter-value\"", "{\"interval\"", "{\"thread\"", "{\"cpu\""];
/// How much of a file is read to tell what it holds.
const BYTES_LOOKED_AT: u64 = 1024;

pub(super) enum Output {
    Stdout,
    Stderr,
    File(OutputFile),
}

pub(super) struct OutputFile {
    name: PathBuf,
    destination: Destination,
    /// `None` if it is added to.
    earlier: Option<Earlier>,
    heading: String,
    open: Option<File>,
    _claim: Option<Claim>,
}

impl Output {
    pub fn plan(args: &StatArgs) -> Result<Self> {
        let name = match (&args.output, args.log_fd) {
            (_, Some(1)) => return Ok(Self::Stdout),
            (_, Some(2)) | (None, None) => return Ok(Self::Stderr),
            (Some(name), _) if name == Path::new("-") => return Ok(Self::Stderr),
            (Some(name), _) => name.clone(),
            (None, Some(descriptor)) => format!("/proc/self/fd/{descriptor}").into(),
        };
        let refuse = |cause| cannot_write(&name, &cause);
        let destination = Destination::of(&name).map_err(refuse)?;
        let mut earlier = Some(Earlier::Discard);
        let mut claim = None;
        if let Destination::File(path) = &destination {
            if has_contents(path) {
                earlier = fate_of(path, &name, args.append)?;
            } else if args.append {
                earlier = None;
            }
            // Several may add to one file.
            if !args.append {
                claim = Some(Claim::of(path).map_err(refuse)?);
            }
        }
        match earlier {
            None if name.exists() => drop(File::options().append(true).open(&name).map_err(refuse)?),
            _ => destination.check(earlier.unwrap_or(Earlier::Discard)).map_err(refuse)?,
        }
        let mut heading = String::new();
        if args.output.is_some() && !args.json_output {
            heading = format!("{HEADING} {}\n\n", jiff::Zoned::now().strftime("%a %b %e %H:%M:%S %Y"));
        }
        Ok(Self::File(OutputFile { name, destination, earlier, heading, open: None, _claim: claim }))
    }

    pub fn write(&mut self, text: &str) -> Result<()> {
        match self {
            Self::Stdout => {
                io::stdout().write_all(text.as_bytes()).map_err(|cause| Error::io("write to stdout", &cause))
            }
            Self::Stderr => {
                io::stderr().write_all(text.as_bytes()).map_err(|cause| Error::io("write to stderr", &cause))
            }
            Self::File(file) => file.write(text).map_err(|cause| cannot_write(&file.name, &cause)),
        }
    }
}

impl OutputFile {
    fn write(&mut self, text: &str) -> io::Result<()> {
        if let Some(file) = &mut self.open {
            return file.write_all(text.as_bytes());
        }
        let first = [&self.heading, text].concat();
        let file = match self.earlier {
            Some(earlier) => self.destination.replace(earlier, |out| out.write_all(first.as_bytes()))?,
            None => {
                let mut file = File::options().append(true).create(true).open(&self.name)?;
                file.write_all(first.as_bytes())?;
                file
            }
        };
        self.open = Some(file);
        Ok(())
    }
}

fn cannot_write(name: &Path, cause: &io::Error) -> Error {
    Error::io(format_args!("write {}", name.display()), cause)
}

/// What becomes of a file that holds something. Counts are replaced, a recording is kept, and any text is added to.
fn fate_of(path: &Path, name: &Path, appends: bool) -> Result<Option<Earlier>> {
    let mut start = Vec::new();
    let read = File::open(path).and_then(|file| file.take(BYTES_LOOKED_AT).read_to_end(&mut start));
    read.map_err(|cause| cannot_write(name, &cause))?;
    let holds_counts = JSON_STARTS.iter().chain([&HEADING]).any(|known| start.starts_with(known.as_bytes()));
    let refuse = |why: &str, cure: &str| {
        Err(Error::new(ErrorKind::InvalidInput, format!("cannot write {}: {why}", name.display())).with_cure(cure))
    };
    if appends && (start.contains(&0) || is_recording(path)) {
        refuse("it holds something other than text", "append to another file")
    } else if appends {
        Ok(None)
    } else if holds_counts {
        Ok(Some(Earlier::Discard))
    } else if is_recording(path) {
        Ok(Some(Earlier::KeepProfile))
    } else {
        refuse("it holds something other than counts", "name another file, remove this one, or give --append")
    }
}

//! Follows a file that its writer appends to, and may truncate or rewrite.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::SystemTime;

use super::loads::Loads;

/// The file is read this many bytes at a time.
const STEP: u64 = 256 << 10;
/// This many bytes before the read position are remembered, to notice that the file was rewritten.
const RECENT_LEN: usize = 256;

/// A file format that is read piece by piece.
pub(super) trait Parser: Default {
    const KIND: &str;

    /// Parses the whole records at the start of `bytes`, and returns their length. `date` stands in for missing times.
    fn parse(&mut self, bytes: &[u8], date: u64, loads: &mut Loads) -> usize;

    /// Takes what `parse` left, when no more will come.
    fn finish(&mut self, rest: &[u8], date: u64, loads: &mut Loads);

    /// The first thing that was wrong.
    fn problem(&self) -> Option<&'static str>;

    /// Whether nothing further can be understood.
    fn has_given_up(&self) -> bool;

    /// Parses a complete file, and returns any warning.
    fn parse_whole(bytes: &[u8], date: u64, loads: &mut Loads) -> Option<String> {
        let mut parser = Self::default();
        let used = parser.parse(bytes, date, loads);
        parser.finish(&bytes[used..], date, loads);
        parser.problem().map(|problem| warning::<Self>("in memory", problem))
    }
}

fn warning<P: Parser>(place: &str, problem: &str) -> String {
    format!("{} {place}: {problem}; some JIT code has no name", P::KIND)
}

pub(super) struct Tail<P> {
    file: File,
    /// What the file was like at the last look.
    seen: Version,
    warned: bool,
    progress: Progress<P>,
}

/// What changes whenever a file is written to.
#[derive(Default, PartialEq, Eq)]
struct Version {
    len: u64,
    modified: Option<SystemTime>,
}

#[derive(Default)]
struct Progress<P> {
    parser: P,
    position: u64,
    /// The last bytes before `position`.
    recent: Vec<u8>,
    /// Read, but not yet a whole record.
    pending: Vec<u8>,
}

impl<P: Parser> Tail<P> {
    pub fn new(file: File) -> Tail<P> {
        Tail { file, seen: Version::default(), warned: false, progress: Progress::default() }
    }

    pub fn follows(&self, file: &File) -> bool {
        let identity = |file: &File| file.metadata().map(|status| (status.dev(), status.ino())).ok();
        identity(file) == identity(&self.file)
    }

    /// Parses what is new, and returns the file's one warning when it is due. With `is_last`, no more will come.
    pub fn read(&mut self, date: u64, is_last: bool, loads: &mut Loads) -> Option<String> {
        let result = self.catch_up(date, loads);
        let Progress { parser, pending, .. } = &mut self.progress;
        if is_last {
            parser.finish(pending, date, loads);
        }
        if self.warned {
            return None;
        }
        let problem = match result {
            Ok(()) => parser.problem()?.to_owned(),
            Err(error) => error.to_string(),
        };
        self.warned = true;
        let path = std::fs::read_link(format!("/proc/self/fd/{}", self.file.as_raw_fd())).unwrap_or_default();
        Some(warning::<P>(&path.to_string_lossy(), &problem))
    }

    fn catch_up(&mut self, date: u64, loads: &mut Loads) -> io::Result<()> {
        let status = self.file.metadata()?;
        let len = status.len();
        let version = Version { len, modified: status.modified().ok() };
        if version == self.seen {
            return Ok(());
        }
        loads.file_modified = version.modified;
        self.seen = version;
        if len < self.progress.position || self.was_rewritten() {
            self.progress = Progress::default();
        }
        let Progress { parser, position, recent, pending } = &mut self.progress;
        let mut buffer = vec![0; len.saturating_sub(*position).min(STEP) as usize];
        while *position < len && !parser.has_given_up() {
            let wanted = (len - *position).min(STEP) as usize;
            let count = self.file.read_at(&mut buffer[..wanted], *position)?;
            if count == 0 {
                break;
            }
            let fresh = &buffer[..count];
            *position += count as u64;
            recent.extend_from_slice(&fresh[count.saturating_sub(RECENT_LEN)..]);
            recent.drain(..recent.len().saturating_sub(RECENT_LEN));
            pending.extend_from_slice(fresh);
            let used = parser.parse(pending, date, loads);
            pending.drain(..used);
        }
        pending.shrink_to_fit();
        Ok(())
    }

    /// Whether the bytes that were read last are no longer there.
    fn was_rewritten(&self) -> bool {
        let Progress { position, recent, .. } = &self.progress;
        let mut now = vec![0; recent.len()];
        self.file.read_exact_at(&mut now, position - recent.len() as u64).is_err() || now != *recent
    }
}

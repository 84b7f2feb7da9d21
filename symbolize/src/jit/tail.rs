//! Follows a file that its writer appends to, and may truncate or rewrite.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};

use super::loads::Loads;

const STEP: u64 = 256 << 10;
/// This many bytes before the read position are remembered, to notice that the file was rewritten.
const WITNESS_LEN: usize = 256;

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
    /// The size and modification time at the last look.
    seen: (u64, i64, i64),
    warned: bool,
    progress: Progress<P>,
}

#[derive(Default)]
struct Progress<P> {
    parser: P,
    position: u64,
    witness: Vec<u8>,
    /// Read, but not yet a whole record.
    pending: Vec<u8>,
}

impl<P: Parser> Tail<P> {
    pub fn new(file: File) -> Tail<P> {
        Tail { file, seen: (0, 0, 0), warned: false, progress: Progress::default() }
    }

    pub fn follows(&self, file: &File) -> bool {
        let identity = |file: &File| file.metadata().map(|status| (status.dev(), status.ino())).ok();
        identity(file) == identity(&self.file)
    }

    /// Parses what is new, and returns the file's one warning when it is due.
    pub fn read(&mut self, date: u64, last: bool, loads: &mut Loads) -> Option<String> {
        let result = self.file.metadata().and_then(|status| self.catch_up(&status, date, loads));
        let Progress { parser, pending, .. } = &mut self.progress;
        if last {
            parser.finish(pending, date, loads);
        }
        if self.warned {
            return None;
        }
        let problem = result.err().map(|error| error.to_string()).or_else(|| parser.problem().map(str::to_owned))?;
        self.warned = true;
        let path = std::fs::read_link(format!("/proc/self/fd/{}", self.file.as_raw_fd())).unwrap_or_default();
        Some(warning::<P>(&path.to_string_lossy(), &problem))
    }

    fn catch_up(&mut self, status: &Metadata, date: u64, loads: &mut Loads) -> io::Result<()> {
        let now = (status.len(), status.mtime(), status.mtime_nsec());
        if std::mem::replace(&mut self.seen, now) == now {
            return Ok(());
        }
        if status.len() < self.progress.position || !self.witness_is_intact() {
            self.progress = Progress::default();
        }
        let Progress { parser, position, witness, pending } = &mut self.progress;
        while *position < status.len() && !parser.has_given_up() {
            let kept = pending.len();
            pending.resize(kept + (status.len() - *position).min(STEP) as usize, 0);
            let result = self.file.read_at(&mut pending[kept..], *position);
            pending.truncate(kept + result.as_ref().map_or(0, |&count| count));
            let fresh = &pending[kept..];
            if result? == 0 {
                break;
            }
            *position += fresh.len() as u64;
            witness.extend_from_slice(&fresh[fresh.len().saturating_sub(WITNESS_LEN)..]);
            witness.drain(..witness.len().saturating_sub(WITNESS_LEN));
            let used = parser.parse(pending, date, loads);
            pending.drain(..used);
        }
        pending.shrink_to_fit();
        Ok(())
    }

    fn witness_is_intact(&self) -> bool {
        let Progress { position, witness, .. } = &self.progress;
        let mut now = vec![0; witness.len()];
        self.file.read_exact_at(&mut now, position - witness.len() as u64).is_ok() && now == *witness
    }
}

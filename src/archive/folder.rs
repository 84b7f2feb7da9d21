//! The files that an agent has written, and the bounds that it keeps them within.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;

use super::name::StretchName;
use super::state::{PushCursor, State};
use crate::analysis::filter::{Filter, Moment};
use crate::base::{Error, Result, lock};
use crate::format::file::buffered;
use crate::format::native;
use crate::profile::Profile;

/// Only the newest files can have been left unfinished.
const MOST_UNFINISHED: usize = 100;

/// Passes a warning to the user, from any thread.
pub(crate) type Messenger = Arc<dyn Fn(String) + Send + Sync>;

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub age: Duration,
    pub bytes: u64,
}

/// Its threads share it. No lock is held while a profile is written.
pub(crate) struct Folder {
    path: PathBuf,
    limits: Limits,
    pub warn: Messenger,
    state: Mutex<State>,
    files: Mutex<OwnFiles>,
}

#[derive(Default)]
struct OwnFiles {
    by_serial: BTreeMap<u64, OwnFile>,
    bytes: u64,
    last_serial: u64,
}

struct OwnFile {
    name: StretchName,
    bytes: u64,
    is_finished: bool,
}

impl OwnFiles {
    fn set(&mut self, file: OwnFile) {
        self.bytes += file.bytes;
        self.last_serial = self.last_serial.max(file.name.serial);
        if let Some(replaced) = self.by_serial.insert(file.name.serial, file) {
            self.bytes -= replaced.bytes;
        }
    }

    fn remove(&mut self, name: &StretchName) {
        if let Some(removed) = self.by_serial.remove(&name.serial) {
            self.bytes -= removed.bytes;
        }
    }

    fn oldest_finished(&self) -> Option<StretchName> {
        self.by_serial.values().find(|file| file.is_finished).map(|file| file.name)
    }
}

impl Folder {
    /// Takes the folder over from the last agent, and finishes the files that it left open.
    pub fn open(path: &Path, limits: Limits, warn: Messenger) -> Result<Self> {
        let failed = |cause| {
            Error::io(format_args!("use the folder {}", path.display()), &cause)
                .with_cure("give --dir a folder that this user may write")
        };
        fs::create_dir_all(path).map_err(failed)?;
        let mut state = State::lock(path)?;
        let mut files = find_own_files(path, state.folder_id).map_err(failed)?;
        files.last_serial = files.last_serial.max(state.pushed.serial);
        state.continue_from(files.last_serial).map_err(failed)?;

        let newest: Vec<_> = files.by_serial.values().rev().take(MOST_UNFINISHED).map(|file| file.name).collect();
        let folder = Self { path: path.into(), limits, warn, state: state.into(), files: files.into() };
        for name in newest.into_iter().filter(|name| !native::has_end(&folder.path_of(name))) {
            folder.finish_as_it_is(&name);
        }
        Ok(folder)
    }

    pub fn path_of(&self, name: &StretchName) -> PathBuf {
        self.path.join(name.to_string())
    }

    /// Names the file of a stretch that began that long `ago`. It is neither deleted nor pushed until it is finished.
    pub fn begin(&self, during: Range<Timestamp>, ago: Duration) -> StretchName {
        let state = lock(&self.state);
        let mut files = lock(&self.files);
        let name = StretchName {
            start: during.start,
            length: during.end.duration_since(during.start).unsigned_abs(),
            folder_id: state.folder_id,
            serial: state.now().saturating_sub(ago.as_millis() as u64).max(files.last_serial.saturating_add(1)),
        };
        files.set(OwnFile { name, bytes: 0, is_finished: false });
        name
    }

    /// Puts a file in place in one step, and returns it to be added to. On a full disk, older files make room.
    pub fn write(&self, name: &StretchName, mut fill: impl FnMut(&File) -> io::Result<()>) -> io::Result<File> {
        let temporary = self.path.join(format!(".{name}.tmp"));
        loop {
            let mut attempt = || {
                fs::create_dir_all(&self.path)?;
                let file = File::create_new(&temporary)?;
                fill(&file)?;
                fs::rename(&temporary, self.path_of(name))?;
                Ok::<_, io::Error>(file)
            };
            let cause = match attempt() {
                Ok(file) => return Ok(file),
                Err(cause) => cause,
            };
            let _ = fs::remove_file(&temporary);
            let is_full = matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
            let oldest = lock(&self.files).oldest_finished().filter(|oldest| is_full && oldest != name);
            let Some(oldest) = oldest else { return Err(cause) };
            (self.warn)(format!("the disk is full, so {} is deleted", self.path_of(&oldest).display()));
            self.delete(&oldest);
        }
    }

    /// An unfinished file has grown.
    pub fn note_size(&self, name: &StretchName, bytes: u64) {
        lock(&self.files).set(OwnFile { name: *name, bytes, is_finished: false });
    }

    /// Replaces a file with its whole stretch. If that fails, what was written as the stretch went stays.
    pub fn finish(&self, name: &StretchName, profile: &Profile) -> Result<()> {
        let written = self.write(name, |file| {
            buffered(file, |out: &mut dyn Write| native::write(profile, out))?;
            file.sync_data()
        });
        self.mark_finished(name);
        written.map(drop).map_err(|cause| self.cannot_write(&cause))
    }

    /// Finishes a file from what it holds, less anything that belongs to the next one.
    pub fn finish_as_it_is(&self, name: &StretchName) {
        let path = self.path_of(name);
        let rewrite = || {
            let mut profile = Profile::open(&path)?;
            profile.quality.warnings.retain(|warning| !warning.text.ends_with(native::HAS_NO_END));
            let end = name.during().end.as_duration().unsigned_abs();
            let filter = Filter { time: Some((None, Some(Moment::SinceEpoch(end)))), ..Filter::new() };
            self.finish(name, &profile.filter(&filter)?)
        };
        if path.exists()
            && let Err(error) = rewrite()
        {
            (self.warn)(error.to_string());
        }
        self.mark_finished(name);
    }

    fn mark_finished(&self, name: &StretchName) {
        let found = fs::metadata(self.path_of(name));
        let mut files = lock(&self.files);
        match found {
            Ok(found) => files.set(OwnFile { name: *name, bytes: found.len(), is_finished: true }),
            Err(_) => files.remove(name),
        }
    }

    pub fn delete(&self, name: &StretchName) {
        let path = self.path_of(name);
        lock(&self.files).remove(name);
        if let Err(cause) = fs::remove_file(&path)
            && cause.kind() != io::ErrorKind::NotFound
        {
            (self.warn)(Error::io(format_args!("delete {}", path.display()), &cause).to_string());
        }
    }

    pub fn cannot_write(&self, cause: &io::Error) -> Error {
        Error::io(format_args!("write a profile to {}", self.path.display()), cause)
            .with_cure("the agent goes on trying, and what it cannot write within a minute of a stretch's end is lost")
    }

    /// Deletes the oldest files until the rest are within the limits. `now` is the wall clock's reading.
    pub fn tidy(&self, now: Timestamp) {
        loop {
            let files = lock(&self.files);
            let Some(oldest) = files.oldest_finished() else { return };
            let is_too_large = files.bytes > self.limits.bytes;
            let is_the_last = files.by_serial.values().filter(|file| file.is_finished).nth(1).is_none();
            drop(files);
            if !is_too_large && self.age_of(&oldest, now) <= self.limits.age {
                return;
            }
            if is_too_large && is_the_last {
                (self.warn)("--max-size leaves no room for a finished stretch\n  raise it, or shorten --every".into());
            }
            self.delete(&oldest);
        }
    }

    /// The time since a stretch ended. Both clocks must agree to it, so that a step of one deletes nothing.
    fn age_of(&self, name: &StretchName, now: Timestamp) -> Duration {
        let by_wall_clock = now.duration_since(name.during().end).try_into().unwrap_or_default();
        let since_begun = Duration::from_millis(lock(&self.state).now().saturating_sub(name.serial));
        since_begun.saturating_sub(name.length).min(by_wall_clock)
    }

    /// The oldest file that is not yet pushed, if it is finished, and how many of its parts are.
    pub(super) fn next_to_push(&self) -> Option<(StretchName, u64)> {
        let PushCursor { serial, part } = lock(&self.state).pushed;
        let files = lock(&self.files);
        let (_, next) = files.by_serial.range(serial..).next()?;
        next.is_finished.then_some((next.name, if next.name.serial == serial { part } else { 0 }))
    }

    pub(super) fn set_pushed(&self, pushed: PushCursor) -> io::Result<()> {
        let mut state = lock(&self.state);
        state.pushed = pushed;
        state.save()
    }
}

/// Also removes the temporary files that an agent was writing when it was killed.
fn find_own_files(folder: &Path, folder_id: u32) -> io::Result<OwnFiles> {
    let own_name = |text: &str| StretchName::parse(text).filter(|name| name.folder_id == folder_id);
    let mut files = OwnFiles::default();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let file_name = entry.file_name();
        let text = file_name.to_string_lossy();
        if text.strip_prefix('.').and_then(|rest| own_name(rest.strip_suffix(".tmp")?)).is_some() {
            fs::remove_file(entry.path())?;
        } else if let Some(name) = own_name(&text)
            && let Ok(found) = entry.metadata()
            && found.is_file()
        {
            files.set(OwnFile { name, bytes: found.len(), is_finished: true });
        }
    }
    Ok(files)
}

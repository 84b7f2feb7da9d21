//! Cuts a recording into stretches, and keeps a file of the present one up to date.
//!
//! That file is what a kill leaves. Once its stretch is over, a snapshot gives a smaller one with the late names and
//! waits in it, which takes its place.

use std::fs::File;
use std::io::{self, BufWriter, Seek};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use nperf_sampler::sys;

use super::history::Turnover;
use super::native_file::write_all;
use super::options::Options;
use super::sink::{Sink, Update};
use super::snapshot::Snapshot;
use crate::archive::{Folder, StretchName};
use crate::base::{Result, Time};
use crate::format::native::Writer;
use crate::profile::Meta;

/// How long after its end a stretch is still in memory.
const SPARE_HISTORY: Duration = Duration::from_secs(60);
/// Fresh tables mean naming and learning everything again, so a busy node's may grow to this.
const MOST_ROWS: usize = 300_000;
/// The two clocks are read one after the other, so a smaller change between them is no step.
const LEAST_STEP: SignedDuration = SignedDuration::from_millis(100);

/// One moment, on the samples' clock and on the wall clock.
#[derive(Clone, Copy)]
struct Anchor {
    time: Time,
    date: Timestamp,
}

impl Anchor {
    fn now() -> Self {
        Self { time: sys::now(), date: Timestamp::now() }
    }

    fn date_of(self, time: Time) -> Timestamp {
        let nanoseconds = self.date.as_nanosecond() + i128::from(time.as_nanos()) - i128::from(self.time.as_nanos());
        Timestamp::from_nanosecond(nanoseconds).unwrap_or(self.date)
    }

    /// This one, unless the wall clock has been stepped since.
    fn renewed(self) -> Self {
        let now = Self::now();
        if self.date_of(now.time).duration_until(now.date).abs() < LEAST_STEP { self } else { now }
    }
}

#[derive(Clone)]
pub(crate) struct Stretch {
    name: StretchName,
    during: Range<Time>,
    anchor: Anchor,
}

impl Stretch {
    /// It ends where the wall clock shows a multiple of `every`, which is whole milliseconds.
    fn begin(start: Time, every: Duration, anchor: Anchor, folder: &Folder) -> Self {
        let date = anchor.date_of(start);
        let first = date.as_millisecond();
        let every = every.as_millis() as i64;
        let [first, end] = [first, (first.div_euclid(every) + 1) * every]
            .map(|milliseconds| Timestamp::from_millisecond(milliseconds).unwrap_or(Timestamp::MAX));
        let name = folder.begin(first..end, sys::now().since(start));
        Self { name, during: start..start + date.duration_until(end).unsigned_abs(), anchor }
    }

    /// A recording's own date is that of its start, and the wall clock may have been stepped since.
    fn date(&self, meta: &mut Meta) {
        meta.started_at = Some(self.anchor.date_of(meta.start).into());
        meta.is_stretch = true;
    }

    /// Writes the lasting file, of the samples before `end`. The snapshot was taken after the stretch was over.
    pub fn finish(&self, snapshot: &Snapshot, end: Time, folder: &Folder) -> Result<()> {
        let during = self.during.start..self.during.end.min(end);
        if during.is_empty() {
            folder.delete(&self.name);
            return Ok(());
        }
        if snapshot.oldest() > during.start && folder.path_of(&self.name).exists() {
            folder.finish_as_it_is(&self.name);
            return Ok(());
        }
        if snapshot.oldest() >= during.end {
            folder.delete(&self.name);
            (folder.warn)("the agent was held up for over a minute, and some stretches are lost".into());
            return Ok(());
        }
        let mut profile = snapshot.between(during).inspect_err(|_| folder.finish_as_it_is(&self.name))?;
        self.date(&mut profile.meta);
        folder.finish(&self.name, &profile)
    }
}

pub(crate) struct Rotation {
    folder: Arc<Folder>,
    every: Duration,
    /// Told of each stretch that is over, whose file this will not touch again.
    on_close: Box<dyn FnMut(Stretch) + Send>,
    stretch: Stretch,
    /// Gone after a failure, since nothing can follow a chunk that is cut short.
    open: Option<OpenFile>,
}

struct OpenFile {
    writer: Writer<BufWriter<File>>,
    file: File,
    edition: u64,
}

impl Rotation {
    /// Has a recording keep what its stretches need, and no more.
    pub fn prepare(options: &mut Options, every: Duration) {
        options.history = Some(every + SPARE_HISTORY);
        options.turnover = Turnover { rows: MOST_ROWS, ..Turnover::default() };
        options.is_for_an_agent = true;
    }

    pub fn new(
        folder: Arc<Folder>,
        every: Duration,
        start: Time,
        on_close: impl FnMut(Stretch) + Send + 'static,
    ) -> Self {
        let stretch = Stretch::begin(start, every, Anchor::now(), &folder);
        Self { folder, every, on_close: Box::new(on_close), stretch, open: None }
    }

    fn advance_to(&mut self, now: Time) {
        while now > self.stretch.during.end {
            let next = Stretch::begin(self.stretch.during.end, self.every, self.stretch.anchor.renewed(), &self.folder);
            self.open = None;
            (self.on_close)(std::mem::replace(&mut self.stretch, next));
        }
    }

    fn write(&mut self, update: &Update) -> io::Result<()> {
        let mut update = Update { since: self.stretch.during.start, ..update.clone() };
        self.stretch.date(&mut update.raw.current.meta);
        update.raw.earlier.take_if(|earlier| earlier.meta.end() < update.since);

        let Update { raw, renamed, edition, .. } = &update;
        let appended =
            self.open.take().filter(|open| open.edition == *edition).and_then(|mut open| {
                open.writer.append(&raw.current, renamed, &raw.open_waits).is_ok().then_some(open)
            });
        let open = match appended {
            Some(open) => open,
            None => self.write_afresh(&update)?,
        };
        self.folder.note_size(&self.stretch.name, (&open.file).stream_position()?);
        self.open = Some(open);
        Ok(())
    }

    fn write_afresh(&self, update: &Update) -> io::Result<OpenFile> {
        let mut writer = None;
        let file = self.folder.write(&self.stretch.name, |file| {
            writer = Some(write_all(update, BufWriter::new(file.try_clone()?))?);
            Ok(())
        })?;
        Ok(OpenFile { writer: writer.ok_or(io::ErrorKind::WriteZero)?, file, edition: update.edition })
    }
}

impl Sink for Rotation {
    fn update(&mut self, update: &Update) -> Result<()> {
        let now = update.raw.current.meta.end();
        if now > self.stretch.during.end && self.open.is_some() {
            // Until the lasting file is there, this one has to have the end of its stretch.
            let _ = self.write(update);
        }
        self.advance_to(now);
        self.write(update).map_err(|cause| self.folder.cannot_write(&cause))
    }

    fn finish(&mut self, last: &Snapshot) -> Result<()> {
        self.advance_to(last.raw.current.meta.end());
        self.open = None;
        (self.on_close)(self.stretch.clone());
        Ok(())
    }
}

//! Reads a stretch of time from a folder, and opens only those of an agent's files whose names lie in it.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;

use super::name::StretchName;
use super::search::Search;
use crate::base::text::duration;
use crate::base::{Error, ErrorKind, Result};
use crate::profile::Profile;

/// One agent's files are merged whenever this many are open, so that a week's need not all be in memory.
const MOST_OPEN: usize = 32;
/// A shorter time between two files is not worth a warning.
const LEAST_GAP: Duration = Duration::from_secs(1);

/// A profile, and what messages call it.
type Part = (String, Profile);

/// The profiles in and below a folder.
pub(crate) struct Listing {
    folder: PathBuf,
    /// Each agent's files together, and in the order that it wrote them.
    stretches: Vec<(StretchName, PathBuf)>,
    /// The names of these say nothing of their times.
    others: Vec<PathBuf>,
    /// The time that was asked for.
    window: Range<Timestamp>,
    warnings: Vec<String>,
}

impl Listing {
    pub fn of(folder: &Path) -> Result<Self> {
        let search = Search::run(folder)?;
        let mut listing = Self {
            folder: folder.into(),
            stretches: Vec::new(),
            others: Vec::new(),
            window: Timestamp::MIN..Timestamp::MAX,
            warnings: search.errors.iter().map(ToString::to_string).collect(),
        };
        for path in search.profiles {
            match path.file_name().and_then(|name| StretchName::parse(name.to_str()?)) {
                Some(name) => listing.stretches.push((name, folder.join(path))),
                None => listing.others.push(folder.join(path)),
            }
        }
        listing.stretches.sort_by_key(|(name, _)| (name.folder_id, name.serial));
        if listing.paths().next().is_none() {
            let message = format!("there is no file named NAME.data in or below {}", folder.display());
            let cure = "make some with `nperf agent --dir` or `nperf record -o NAME.data`";
            return Err(Error::new(ErrorKind::NotFound, message).with_cure(cure));
        }
        Ok(listing)
    }

    /// From the start of the first of the agents' files to the end of the last.
    pub fn span(&self) -> Option<Range<Timestamp>> {
        let stretches = || self.stretches.iter().map(|(name, _)| name.during());
        Some(stretches().map(|during| during.start).min()?..stretches().map(|during| during.end).max()?)
    }

    pub fn keep(&mut self, window: Range<Timestamp>) {
        self.stretches.retain(|(name, _)| overlaps(&name.during(), &window));
        self.window = window;
    }

    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.stretches.iter().map(|(_, path)| path).chain(&self.others)
    }

    /// All that is kept as one profile, if there is any. A file that cannot be opened is named in a warning.
    pub fn merge(mut self, open: impl Fn(&Path) -> Result<Profile>) -> Result<Option<Profile>> {
        let mut parts = Vec::new();
        for of_one_agent in std::mem::take(&mut self.stretches).chunk_by(|a, b| a.0.folder_id == b.0.folder_id) {
            let mut pile = Pile::default();
            let mut gaps = Gaps::default();
            for (_, path) in of_one_agent {
                if let Some(part) = self.open(path, &open) {
                    gaps.add(&part.1);
                    pile.add(part)?;
                }
            }
            self.warnings.extend(gaps.warning());
            parts.extend(pile.into_parts());
        }
        for path in std::mem::take(&mut self.others) {
            let part = self.open(&path, &open);
            parts.extend(part.filter(|(_, profile)| during(profile).is_none_or(|own| overlaps(&own, &self.window))));
        }

        let mut profile = match parts.len() {
            0 if self.warnings.is_empty() => return Ok(None),
            0 => {
                let message = format!("cannot read any profile in {}", self.folder.display());
                return Err(Error::new(ErrorKind::InvalidData, message).with_cure(self.warnings.swap_remove(0)));
            }
            1 => parts.swap_remove(0).1,
            _ => Profile::merge(parts)?,
        };
        for warning in self.warnings {
            profile.quality.warn(warning);
        }
        Ok(Some(profile))
    }

    fn open(&mut self, path: &Path, open: impl Fn(&Path) -> Result<Profile>) -> Option<Part> {
        let name = path.display().to_string();
        match open(path) {
            Ok(profile) => Some((name, profile)),
            Err(error) => {
                self.warnings.push(format!("a file is skipped: {error}"));
                None
            }
        }
    }
}

fn overlaps(a: &Range<Timestamp>, b: &Range<Timestamp>) -> bool {
    a.start < b.end && b.start < a.end
}

fn during(profile: &Profile) -> Option<Range<Timestamp>> {
    let start = Timestamp::try_from(profile.meta.started_at?).ok()?;
    Some(start..start.checked_add(profile.meta.duration).ok()?)
}

/// Profiles that follow one another. Each of a level is a merge of [`MOST_OPEN`] from the level before.
#[derive(Default)]
struct Pile {
    levels: Vec<Vec<Part>>,
}

impl Pile {
    fn add(&mut self, mut part: Part) -> Result<()> {
        for level in &mut self.levels {
            level.push(part);
            if level.len() < MOST_OPEN {
                return Ok(());
            }
            let name = level[0].0.clone();
            part = (name, Profile::merge(std::mem::take(level))?);
        }
        self.levels.push(vec![part]);
        Ok(())
    }

    fn into_parts(self) -> impl Iterator<Item = Part> {
        self.levels.into_iter().rev().flatten()
    }
}

/// The time between one agent's files.
#[derive(Default)]
struct Gaps {
    last_end: Option<Timestamp>,
    first: Option<Timestamp>,
    total: Duration,
}

impl Gaps {
    fn add(&mut self, profile: &Profile) {
        let Some(during) = during(profile) else { return };
        if let Some(last_end) = self.last_end.replace(during.end)
            && let Ok(gap) = Duration::try_from(during.start.duration_since(last_end))
            && gap >= LEAST_GAP
        {
            self.first.get_or_insert(last_end);
            self.total = self.total.saturating_add(gap);
        }
    }

    fn warning(&self) -> Option<String> {
        Some(format!(
            "{} between the files is not recorded, first from {:.3}\n  the target or the agent was not running",
            duration(self.total),
            self.first?
        ))
    }
}

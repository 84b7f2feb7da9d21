//! The inputs that are folders, and which of their files `--time` needs.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::time_range::TimeRange;
use crate::archive::Listing;
use crate::cli::ui::dates;
use crate::import::is_perf_folder;
use crate::{Error, ErrorKind, Profile, Result};

pub(crate) struct Folders {
    listings: Vec<(PathBuf, Listing)>,
    /// All the time that the agents' files cover, if there are any.
    span: Option<Range<Timestamp>>,
}

impl Folders {
    /// Keeps the files within `margin` of `time`, and changes that to the instants that it means in these folders.
    pub fn among(inputs: &[PathBuf], time: &mut Option<TimeRange>, margin: Duration) -> Result<Self> {
        let folders = inputs.iter().filter(|path| *path != "-" && path.is_dir() && !is_perf_folder(path));
        let mut listings: Vec<_> = folders.map(|path| Ok((path.clone(), Listing::of(path)?))).collect::<Result<_>>()?;
        let spans = listings.iter().filter_map(|(_, listing)| listing.span());
        let span = spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        if let Some(span) = &span
            && let Some(time) = time
        {
            *time = time.pinned(span, &TimeZone::system());
            let Range { start, end } = time.outer_bounds();
            let window = start.checked_sub(margin).unwrap_or(start)..end.checked_add(margin).unwrap_or(end);
            for (_, listing) in &mut listings {
                listing.keep(window.clone());
            }
        }
        Ok(Self { listings, span })
    }

    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.listings.iter().flat_map(|(_, listing)| listing.paths())
    }

    /// A profile for each of the inputs that has one in that time, with its name. There is at least one.
    pub fn open_beside(
        mut self,
        inputs: &[PathBuf],
        open: impl Fn(&Path) -> Result<Profile>,
    ) -> Result<Vec<(String, Profile)>> {
        let mut profiles = Vec::new();
        for path in inputs {
            let profile = match self.listings.iter().position(|(folder, _)| folder == path) {
                Some(index) => self.listings.remove(index).1.merge(&open)?,
                None => Some(open(path)?),
            };
            profiles.extend(profile.map(|profile| (path.display().to_string(), profile)));
        }
        if profiles.is_empty() { Err(self.nothing_in_that_time()) } else { Ok(profiles) }
    }

    pub fn nothing_in_that_time(&self) -> Error {
        let error = Error::new(ErrorKind::NotFound, "nothing was recorded in the time that --time names");
        let Some(Range { start, end }) = self.span else { return error };
        let zone = TimeZone::system();
        error.with_cure(format!("the files run from {} to {}", dates::local(start, &zone), dates::local(end, &zone)))
    }
}

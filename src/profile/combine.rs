//! Joins profiles of one series each into a profile of several.

use std::io;

use super::builder::ProfileBuilder;
use super::copy::Copier;
use super::data::Profile;
use super::meta::Meta;
use super::quality::Quality;
use super::series::SeriesId;
use crate::base::{Error, Result, Time};

impl Profile {
    /// Makes a profile from each series by itself, and joins those.
    pub(crate) fn map_series(&self, make: impl Fn(&Profile) -> Result<Profile>) -> Result<Profile> {
        if self.others.is_empty() {
            return make(self);
        }
        let mut joiner = Joiner::default();
        for id in self.all_series_ids() {
            joiner.add(&make(&self.alone(id))?).map_err(|cause| Error::io("read the samples", &cause))?;
        }
        Ok(joiner.finish())
    }

    /// Joins profiles of one event each, whose times are on one clock. The first is shown.
    pub(crate) fn combine(mut parts: Vec<Profile>) -> io::Result<Profile> {
        if parts.len() == 1 {
            return Ok(parts.swap_remove(0));
        }
        let mut joiner = Joiner::default();
        for part in parts {
            joiner.add(&part)?;
        }
        Ok(joiner.finish())
    }
}

/// Copies one series after another into the same tables.
#[derive(Default)]
struct Joiner(Option<ProfileBuilder>);

impl Joiner {
    fn add(&mut self, part: &Profile) -> io::Result<()> {
        let (builder, id) = match &mut self.0 {
            Some(builder) => {
                let id = builder.add_series(part.meta.measure(), part.quality.counts_alone())?;
                let Profile { meta, quality, .. } = &mut builder.profile;
                meta.extend_over(&part.meta);
                for warning in &part.quality.warnings {
                    quality.warn_about(warning.subject.clone(), &warning.text);
                }
                (builder, id)
            }
            none => {
                let builder = none.insert(ProfileBuilder::new(part.meta.clone(), part.quality.clone()));
                builder.profile.marks = part.marks.clone();
                (builder, SeriesId::SHOWN)
            }
        };
        Copier::new(part, builder).into_series(id).replay(Time::ZERO, |entry, copier| copier.push(entry))
    }

    fn finish(self) -> Profile {
        self.0.unwrap_or_else(|| ProfileBuilder::new(Meta::default(), Quality::default())).finish()
    }
}

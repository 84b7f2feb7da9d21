//! The `--show` flag, which picks one of a profile's events.

use clap::Args;

use crate::profile::{SeriesId, without_modifiers};
use crate::{Builder, Error, ErrorKind, Profile, Result};

/// A list of events in a message has at most this many.
const MOST_LISTED: usize = 20;

#[derive(Args, Clone, Debug, Default)]
pub(crate) struct ShowArgs {
    /// Of several recorded events, show this one [default: the first]
    #[arg(long, value_name = "EVENT")]
    pub show: Option<String>,
}

impl ShowArgs {
    /// `name` is what an error calls the profile.
    pub fn apply(&self, profile: &mut Profile, name: &str) -> Result<()> {
        let series = self.series_among(&profile.events().collect::<Vec<_>>(), name)?;
        profile.show(series);
        Ok(())
    }

    /// The series to show of a recording that is yet to start, so that a slip costs no run.
    pub fn series_of(&self, builder: &Builder) -> Result<SeriesId> {
        if self.show.is_none() {
            return Ok(SeriesId::SHOWN);
        }
        let events = vec![builder.options.event.clone()];
        self.series_among(&events.iter().map(String::as_str).collect::<Vec<_>>(), "the recording")
    }

    fn series_among(&self, events: &[&str], name: &str) -> Result<SeriesId> {
        match &self.show {
            Some(wanted) => Ok(SeriesId(find_event(wanted, events, name)? as u16)),
            None => Ok(SeriesId::SHOWN),
        }
    }
}

/// The place of the event that a user means, who may leave out its modifiers or use its other name.
pub(crate) fn find_event(wanted: &str, events: &[&str], name: &str) -> Result<usize> {
    let usual_name = nperf_sampler::Event::named(wanted).map_or_else(|| wanted.to_owned(), |event| event.name);
    let exact = events.iter().position(|&event| event == wanted);
    exact.or_else(|| events.iter().position(|event| without_modifiers(event) == usual_name)).ok_or_else(|| {
        let error = Error::new(ErrorKind::InvalidInput, format!("{name} has no event named `{wanted}`"));
        match events {
            [""] => error.with_cure("it does not say what it counts, so leave out --show"),
            _ if events.len() > MOST_LISTED => error.with_cure("`nperf report --summary` lists its events"),
            _ => error.with_cure(format!("it has {}", events.join(", "))),
        }
    })
}

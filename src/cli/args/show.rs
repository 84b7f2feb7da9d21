//! The `--show` flag, which picks one of a profile's events.

use clap::Args;

use crate::profile::{SeriesId, without_modifiers};
use crate::profiler::series_names;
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
        let Some(wanted) = &self.show else { return Ok(()) };
        let events: Vec<_> = profile.events().collect();
        let index = find_event(wanted, &events, name)?;
        profile.show(profile.series_ids().nth(index).unwrap_or_default());
        Ok(())
    }

    /// The series that was asked for, of a recording that is yet to start, so that a slip costs no run.
    pub fn series_of(&self, builder: &Builder) -> Result<Option<SeriesId>> {
        let Some(wanted) = &self.show else { return Ok(None) };
        let names = series_names(&builder.options)?;
        let events: Vec<_> = names.iter().map(String::as_str).collect();
        let index = find_event(wanted, &events, "the recording").map_err(|error| {
            if events.len() > MOST_LISTED { error.with_cure("name one of the events that -e matches") } else { error }
        })?;
        Ok(Some(SeriesId(index as u16)))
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

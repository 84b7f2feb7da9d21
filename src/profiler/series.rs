//! Chooses the events to sample, and gives each its series in the profile.

use nperf_sampler::{Config, Coverage, EventKind, Granted, Rate, Role, Sampled, Switches};

use super::events::{EventRequest, parse_events};
use super::options::{Options, Side};
use crate::base::{Error, ErrorKind, Result, Setting};
use crate::profile::{MAX_SERIES, Measure, SeriesId, Unit, is_heap_series};

const EVERY_HIT: Rate = Rate::Period(1);

fn invalid(message: String, cure: &str) -> Error {
    Error::new(ErrorKind::InvalidInput, message).with_cure(cure)
}

/// The events that the options name.
pub(super) struct Events {
    /// CPU time and waits are accounted for beside this one, so it is a clock if any is.
    pub main: Sampled,
    pub further: Vec<Sampled>,
    /// How many series the user named before the main one.
    pub place_of_main: usize,
}

impl Events {
    pub fn of(options: &Options) -> Result<Self> {
        let mut events: Vec<Sampled> = Vec::new();
        for EventRequest { mut event, rate } in parse_events(&options.event, options.vocabulary)? {
            if let Some(side) = options.only {
                event.user = side == Side::User;
                event.kernel = side == Side::Kernel;
            }
            let usual =
                if event.kind == EventKind::Tracepoint { EVERY_HIT } else { Rate::Frequency(options.usual_frequency) };
            let sampled = Sampled { event, rate: rate.or(options.rate).unwrap_or(usual) };
            check_rate(sampled.rate, options)?;
            if events.iter().any(|earlier| name_of(earlier) == name_of(&sampled) && !share_series(earlier, &sampled)) {
                let message = format!("`{}` is named twice", name_of(&sampled));
                return Err(invalid(message, "leave one out, or rename it as in page-faults/name=all-faults/"));
            }
            if is_heap_series(&sampled.event.name) {
                let message = format!("`{}` is the name of one of the heap's series", sampled.event.name);
                return Err(invalid(message, "give the event another name"));
            }
            if events.len() == MAX_SERIES {
                let message = format!("`{}` names more events than the limit of {MAX_SERIES}", options.event);
                return Err(invalid(message, "use a narrower pattern"));
            }
            events.push(sampled);
        }
        let index = events.iter().position(|sampled| sampled.event.kind == EventKind::Clock).unwrap_or(0);
        let place_of_main = (0..index).filter(|&at| first_of_series(&events, at) == at).count();
        Ok(Self { main: events.remove(index), further: events, place_of_main })
    }
}

/// The names of the series that the options ask for, in the order that the profile will have them.
#[cfg(feature = "cli")]
pub(crate) fn series_names(options: &Options) -> Result<Vec<String>> {
    let Events { main, further, place_of_main } = Events::of(options)?;
    let firsts = (0..further.len()).filter(|&at| first_of_series(&further, at) == at);
    let further_series = firsts.map(|at| &further[at]).filter(|sampled| !share_series(&main, sampled));
    let mut names: Vec<_> = further_series.map(name_of).collect();
    names.insert(place_of_main, name_of(&main));
    if options.heap {
        names.extend(crate::profile::HEAP_SERIES.map(String::from));
    }
    Ok(names)
}

fn check_rate(rate: Rate, options: &Options) -> Result<()> {
    let name_of = |setting| options.vocabulary.setting(setting);
    match rate {
        Rate::Frequency(0) => {
            let message = format!("the frequency ({}) is 0", name_of(Setting::Frequency));
            Err(invalid(message, "give samples a second, such as 997"))
        }
        Rate::Period(period) if period.cast_signed() <= 0 => {
            let message = format!("the period ({}) of {period} is out of range", name_of(Setting::Period));
            Err(invalid(message, "give events for each sample, such as 1000"))
        }
        _ => Ok(()),
    }
}

/// With a modifier if it is not counted everywhere.
fn name_of(Sampled { event, .. }: &Sampled) -> String {
    let modifier = match (event.user, event.kernel) {
        (true, true) => "",
        (true, false) => ":u",
        (false, _) => ":k",
    };
    format!("{}{modifier}", event.name)
}

/// Whether they are one event on two kinds of core.
fn share_series(one: &Sampled, other: &Sampled) -> bool {
    let are_on_cores = [one, other].iter().all(|sampled| matches!(sampled.event.coverage, Coverage::Cores(_)));
    are_on_cores && one.event.coverage != other.event.coverage && name_of(one) == name_of(other)
}

fn first_of_series(events: &[Sampled], index: usize) -> usize {
    events[..index].iter().position(|earlier| share_series(earlier, &events[index])).unwrap_or(index)
}

/// The series of the events that were granted.
pub(super) struct SeriesOfEvents {
    /// The main event's comes first.
    pub measures: Vec<Measure>,
    /// For each event, the main one first.
    by_event: Vec<(Role, SeriesId)>,
}

impl SeriesOfEvents {
    pub fn new(config: &Config, granted: &Granted) -> Self {
        let events: Vec<_> = granted.events().cloned().collect();
        let mut series = Self { measures: Vec::new(), by_event: Vec::new() };
        for (index, (role, sampled)) in granted.sampling_roles().zip(&events).enumerate() {
            if let Some(&(_, shared)) = series.by_event.get(first_of_series(&events, index)) {
                series.by_event.push((role, shared));
                continue;
            }
            series.by_event.push((role, SeriesId(series.measures.len() as u16)));
            series.measures.push(Measure {
                event: name_of(sampled).into(),
                unit: if sampled.event.kind == EventKind::Clock { Unit::Nanoseconds } else { Unit::Events },
                period: sampled.fixed_period().unwrap_or(0),
                frequency: if let Rate::Frequency(hertz) = sampled.rate { hertz } else { 0 },
                off_cpu: role == Role::Main && config.switches != Switches::Off,
                stack_bytes: if role == Role::Main { granted.stack_bytes } else { granted.further_stack_bytes } as u64,
            });
        }
        series
    }

    /// The same role as the pipeline takes it, for which the number in it is that of a series.
    pub fn for_pipeline(&self, role: Role) -> Role {
        match role {
            Role::Further(place) => Role::Further(self.by_event[usize::from(place)].1.0),
            role => role,
        }
    }

    /// The roles of the events that make up a series.
    pub fn roles_of(&self, series: SeriesId) -> impl Iterator<Item = Role> {
        self.by_event.iter().filter(move |&&(_, own)| own == series).map(|&(role, _)| role)
    }
}

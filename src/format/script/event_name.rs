//! Turns an event as perf prints it into the name and unit that a profile has for it.

use nperf_sampler::{Event, EventKind};

use crate::profile::{ALLOC_BYTES, LIVE_BYTES, Unit, without_modifiers};

/// The event under which `perf record --off-cpu` reports time spent blocked.
pub(crate) const OFF_CPU: &str = "offcpu-time";
/// The event of a profile that counts samples of something unknown.
pub(crate) const SAMPLES: &str = "samples";

/// Keeps only what tells one series from another: `page-faults/period=5/up` becomes `page-faults:u`.
pub(super) fn plain_name(printed: &str) -> String {
    let name = without_modifiers(printed);
    let modifiers = &printed[name.len()..];
    let parts: Vec<&str> = name.split('/').collect();
    let (name, modifiers) = match parts[..] {
        // On a hybrid CPU perf opens an event once for each type of core.
        [pmu, event, last] if pmu.starts_with("cpu_") || pmu.starts_with("armv") => (event, [modifiers, last].concat()),
        [event, _terms, last] if Event::named(event).is_some() || event.contains(':') => {
            (event, [modifiers, last].concat())
        }
        _ => (name, modifiers.to_owned()),
    };
    let mode = match (modifiers.contains('u'), modifiers.contains('k')) {
        (true, false) => ":u",
        (false, true) => ":k",
        _ => "",
    };
    format!("{name}{mode}")
}

/// What the periods of an event measure. `name` is a plain one.
pub(super) fn unit_of_periods(name: &str) -> Unit {
    let name = without_modifiers(name);
    if name == OFF_CPU || Event::named(name).is_some_and(|event| event.kind == EventKind::Clock) {
        Unit::Nanoseconds
    } else if name == SAMPLES {
        Unit::Samples
    } else if [ALLOC_BYTES, LIVE_BYTES].contains(&name) {
        Unit::Bytes
    } else {
        Unit::Events
    }
}

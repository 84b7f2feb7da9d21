//! Divides one series by another for each function, where the two make a known ratio such as instructions per cycle.

use rustc_hash::FxHashMap;

use crate::profile::tables::FunctionId;
use crate::profile::{Profile, SeriesId, State, Total, Unit, is_heap_series, without_modifiers};

/// A function with fewer samples of the divisor has no ratio, since chance would move it by a third.
const LEAST_SAMPLES: u64 = 10;
/// More columns would leave the names no room.
const MOST_RATIOS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RatioKind {
    /// Instructions per cycle.
    PerCycle,
    /// A part of a whole, such as the misses among a cache's references.
    Share,
    /// Events for each second on a CPU.
    PerSecond,
}

pub(crate) struct Ratio {
    pub kind: RatioKind,
    /// The event that is divided.
    pub event: String,
    /// For the functions' own code.
    pub by_function: FxHashMap<FunctionId, f64>,
}

/// The event that `event` is best set against, whether or not it was recorded.
fn divisor_of(event: &str) -> Option<(String, RatioKind)> {
    let whole = match event {
        "instructions" => return Some(("cycles".into(), RatioKind::PerCycle)),
        "cache-misses" => "cache-references".into(),
        "branch-misses" => "branches".into(),
        "stalled-cycles-frontend" | "stalled-cycles-backend" => "cycles".into(),
        "minor-faults" | "major-faults" => "page-faults".into(),
        _ if event.ends_with("-prefetch-misses") => event.replace("-misses", "es"),
        _ => format!("{}s", event.strip_suffix("-misses")?),
    };
    Some((whole, RatioKind::Share))
}

impl Profile {
    /// The ratios that its series make, first those that the shown series is part of.
    pub(crate) fn ratios(&self) -> Vec<Ratio> {
        let mut units = vec![self.meta.unit];
        units.extend(self.others.iter().map(|series| series.measure.unit));
        let events: Vec<_> = self.events().collect();
        let mut pairs = Vec::new();
        for (part, event) in
            events.iter().enumerate().filter(|&(part, event)| units[part] == Unit::Events && !is_heap_series(event))
        {
            let name = without_modifiers(event);
            // Both must have been counted in the same code.
            let modifiers = &event[name.len()..];
            let paired = divisor_of(name).and_then(|(whole, kind)| {
                Some((events.iter().position(|event| event.strip_suffix(modifiers) == Some(&whole))?, kind))
            });
            let clock = units.iter().position(|&unit| unit == Unit::Nanoseconds);
            if let Some((whole, kind)) = paired.or(clock.map(|clock| (clock, RatioKind::PerSecond))) {
                pairs.push((part, whole, kind));
            }
        }
        pairs.sort_by_key(|&(part, whole, kind)| (kind == RatioKind::PerSecond, part.min(whole)));
        pairs.truncate(MOST_RATIOS);

        let mut ratios = Vec::new();
        for (part, whole, kind) in pairs {
            let scale = if kind == RatioKind::PerSecond { 1e9 } else { 1.0 };
            let parts = self.own_totals(part);
            if parts.is_empty() {
                continue;
            }
            let mut by_function = FxHashMap::default();
            for (function, total) in self.own_totals(whole) {
                if total.entries >= LEAST_SAMPLES && total.weight > 0 {
                    let part = parts.get(&function).map_or(0, |part| part.weight);
                    by_function.insert(function, scale * part as f64 / total.weight as f64);
                }
            }
            ratios.push(Ratio { kind, event: without_modifiers(events[part]).into(), by_function });
        }
        ratios
    }

    /// The samples of the series at that place, by their innermost function.
    fn own_totals(&self, series: usize) -> FxHashMap<FunctionId, Total> {
        let series = self.alone(SeriesId(series as u16));
        let tables = &series.tables;
        let mut totals = FxHashMap::<FunctionId, Total>::default();
        for (_, trace, total) in series.traces().filter(|(_, trace, _)| trace.state == State::Running) {
            let leaf = tables.locations_of(trace.stack).next();
            if let Some(frame) = leaf.and_then(|leaf| tables.locations[leaf].frames.last()) {
                let sum = totals.entry(frame.function).or_default();
                sum.weight = sum.weight.saturating_add(total.weight);
                sum.entries += total.entries;
            }
        }
        totals
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn misses_are_set_against_their_own_accesses() {
        let whole = |event| divisor_of(event).map(|(whole, _)| whole);
        assert_eq!(whole("L1-dcache-load-misses").as_deref(), Some("L1-dcache-loads"));
        assert_eq!(whole("LLC-prefetch-misses").as_deref(), Some("LLC-prefetches"));
        assert_eq!(whole("branch-misses").as_deref(), Some("branches"));
        assert_eq!(whole("cycles"), None);
    }
}

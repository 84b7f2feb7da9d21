//! The figures that perf derives from counts, such as instructions for each cycle.

use std::collections::HashMap;

use nperf_sampler::{Event, EventKind, Place};

const NANOSECONDS_A_SECOND: f64 = 1e9;

/// An event that is shown as a percentage of another, and perf's words for that.
const SHARES: [(&str, &str, &str); 8] = [
    ("stalled-cycles-frontend", "cycles", "frontend cycles idle"),
    ("stalled-cycles-backend", "cycles", "backend cycles idle"),
    ("branch-misses", "branches", "of all branches"),
    ("L1-dcache-load-misses", "L1-dcache-loads", "of all L1-dcache accesses"),
    ("L1-icache-load-misses", "L1-icache-loads", "of all L1-icache accesses"),
    ("LLC-load-misses", "LLC-loads", "of all LL-cache accesses"),
    ("dTLB-load-misses", "dTLB-loads", "of all dTLB cache accesses"),
    ("iTLB-load-misses", "iTLB-loads", "of all iTLB cache accesses"),
];

pub(super) struct Metric {
    pub value: f64,
    pub decimals: usize,
    /// What stands between the number and its unit in the table.
    pub suffix: &'static str,
    pub unit: &'static str,
}

impl Metric {
    fn fine(value: f64, unit: &'static str) -> Self {
        Self { value, decimals: 3, suffix: "", unit }
    }

    fn ratio(value: f64, unit: &'static str) -> Self {
        Self { value, decimals: 2, suffix: " ", unit }
    }
}

/// Two counts make a ratio only if they are of the same code on the same kind of core.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Context {
    user: bool,
    kernel: bool,
    core_pmu: u64,
}

/// What a line's event means for the metrics.
#[derive(Clone, Default)]
pub(super) struct Meaning {
    is_clock: bool,
    /// perf's first name for a hardware event, however it was written. It is empty for any other.
    name: String,
    context: Context,
}

impl Meaning {
    pub fn of(event: &Event) -> Self {
        let generic = Event::numbered(event.type_, event.config).filter(Event::is_hardware);
        Self {
            is_clock: event.kind == EventKind::Clock,
            name: generic.map(|generic| generic.name).unwrap_or_default(),
            context: Context { user: event.user, kernel: event.kernel, core_pmu: event.config >> 32 },
        }
    }
}

/// The counts that others are divided by.
#[derive(Default)]
pub(super) struct Divisors<'a> {
    elapsed_seconds: f64,
    cpu_nanoseconds: HashMap<Option<Place>, f64>,
    counts: HashMap<(&'a str, Context, Option<Place>), f64>,
}

impl<'a> Divisors<'a> {
    pub fn new(elapsed_seconds: f64) -> Self {
        Self { elapsed_seconds, ..Self::default() }
    }

    pub fn note(&mut self, meaning: &'a Meaning, place: Option<Place>, count: f64) {
        if count > 0.0 && meaning.is_clock {
            self.cpu_nanoseconds.entry(place).or_insert(count);
        } else if count > 0.0 {
            self.counts.entry((&meaning.name, meaning.context, place)).or_insert(count);
        }
    }

    /// The metrics beside a count. `amount` is that count in its event's unit.
    pub fn metrics(&self, meaning: &Meaning, place: Option<Place>, count: f64, amount: f64) -> Vec<Metric> {
        let count_of = |name| self.counts.get(&(name, meaning.context, place)).copied();
        let cpu_nanoseconds = self.cpu_nanoseconds.get(&place);
        let mut metrics = Vec::new();
        if let Some(&(_, whole, unit)) = SHARES.iter().find(|(part, ..)| *part == meaning.name) {
            let share = |whole| Metric { value: 100.0 * count / whole, decimals: 2, suffix: "%", unit };
            metrics.extend(count_of(whole).map(share));
        } else if meaning.name == "cache-misses" {
            let share = |whole| Metric { suffix: " %", ..Metric::fine(100.0 * count / whole, "of all cache refs") };
            metrics.extend(count_of("cache-references").map(share));
        } else if meaning.name == "instructions" {
            metrics.extend(count_of("cycles").map(|cycles| Metric::ratio(count / cycles, "insn per cycle")));
            let stalls = ["stalled-cycles-frontend", "stalled-cycles-backend"].into_iter().filter_map(count_of);
            if count > 0.0 {
                metrics
                    .extend(stalls.reduce(f64::max).map(|most| Metric::ratio(most / count, "stalled cycles per insn")));
            }
        } else if meaning.name == "cycles" {
            metrics.extend(cpu_nanoseconds.map(|nanoseconds| Metric::fine(count / nanoseconds, "GHz")));
        } else if !meaning.is_clock {
            metrics.extend(cpu_nanoseconds.map(|nanoseconds| rate(amount * NANOSECONDS_A_SECOND / nanoseconds)));
        } else if self.elapsed_seconds > 0.0 {
            metrics.push(Metric::fine(count / NANOSECONDS_A_SECOND / self.elapsed_seconds, "CPUs utilized"));
        }
        metrics
    }
}

fn rate(per_second: f64) -> Metric {
    let larger_units = [(1e9, "G/sec"), (1e6, "M/sec"), (1e3, "K/sec")];
    let (size, unit) = larger_units.into_iter().find(|&(size, _)| per_second > size).unwrap_or((1.0, "/sec"));
    Metric::fine(per_second / size, unit)
}

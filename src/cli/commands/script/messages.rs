//! Sends a profile to `python/runner.py`, as a line of JSON for each message. Names are only ever JSON strings.
//!
//! | message | meaning |
//! |---|---|
//! | `{NAME: SOURCE, …}` | The first: the modules that a script may import. |
//! | `["place", FRAMES, LEAF]` | Numbers the next place, from 0: its entries of `callchain`, and the keys of a sample that ends there. |
//! | `["sample", EVENT, COMM, PID, TID, CPU, TIME, PERIOD, PLACES]` | One sample, with its places innermost first. |
//! | `["end"]` | All samples have been sent. |

use std::io::{self, Write};

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use crate::format::script::{KERNEL, OFF_CPU, UNKNOWN};
use crate::profile::tables::{FileId, LocationId, SpanId, Tables};
use crate::profile::{State, TRUNCATED, Trace};
use crate::{Profile, Unit};

const MODULES: [(&str, &str); 3] = [
    ("Core", include_str!("python/Core.py")),
    ("Util", include_str!("python/Util.py")),
    ("perf_trace_context", include_str!("python/perf_trace_context.py")),
];

// The values of `cpumode`.
const IN_KERNEL: u8 = 1;
const IN_USER_CODE: u8 = 2;

/// A part of a stack, which is described once and then sent as a number.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    Code(LocationId),
    Marker(&'static str),
    Span(SpanId),
}

pub(super) fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let modules: Value = MODULES.into_iter().collect();
    writeln!(out, "{modules}")?;

    let tables = &profile.tables;
    let events: Vec<&str> = profile.events().collect();
    let units: Vec<Unit> = profile.each_series().map(|series| series.unit()).collect();
    let mut numbers = FxHashMap::default();
    let mut stack = Vec::new();
    profile.replay_all_in_order(|series, entry| {
        let trace = &tables.traces[entry.trace];
        stack.clear();
        for place in places_of(trace, tables) {
            let next = numbers.len();
            let number = *numbers.entry(place).or_insert(next);
            if number == next {
                writeln!(out, "{}", describe(place, tables))?;
            }
            stack.push(number);
        }

        let is_wait = !trace.state.is_on_cpu() && units[series] == Unit::Nanoseconds;
        let event = if is_wait { OFF_CPU } else { events[series] };
        let thread = &tables.threads[trace.thread];
        let pid = thread.pid.0.cast_signed();
        let tid = thread.tid.0.cast_signed();
        let cpu = entry.cpu.unwrap_or(u32::MAX);
        let message = ("sample", event, &*thread.name, pid, tid, cpu, entry.time.as_nanos(), entry.weight, &stack);
        serde_json::to_writer(&mut *out, &message)?;
        writeln!(out)
    })?;
    writeln!(out, r#"["end"]"#)
}

/// Innermost first, as the text has them.
fn places_of(trace: &Trace, tables: &Tables) -> Vec<Place> {
    let mut places: Vec<Place> = trace.leaf_markers().rev().map(Place::Marker).collect();
    places.extend(tables.locations_of(trace.stack).map(Place::Code));
    if trace.cut.is_some() {
        places.push(Place::Marker(TRUNCATED));
    }
    let mut span = trace.span;
    while span != SpanId::NONE {
        places.push(Place::Span(span));
        span = tables.spans[span].parent;
    }
    places
}

fn describe(place: Place, tables: &Tables) -> Value {
    match place {
        Place::Code(location) => json!(["place", frames_at(location, tables), leaf_at(location, tables)]),
        Place::Marker(name) => json!(["place", [marker(name)], null]),
        Place::Span(span) => json!(["place", [marker(&format!("[span:{}]", tables.spans[span].name))], null]),
    }
}

/// A profile does not hold a symbol's binding or its size, so it counts as global, and ends after `address`.
fn symbol(name: &str, start: u64, address: u64) -> Value {
    const GLOBAL: u8 = 1;
    json!({ "name": name, "start": start, "end": address.saturating_add(1), "binding": GLOBAL })
}

fn marker(name: &str) -> Value {
    let mut frame = json!({ "ip": 0, "sym": symbol(name, 0, 0), "sym_off": 0 });
    if State::Kernel.marker() == Some(name) {
        frame["dso"] = KERNEL.into();
    }
    frame
}

/// As in perf, an entry has no `sym` if the function has no name, and no `dso` if the module is not known.
fn frames_at(id: LocationId, tables: &Tables) -> Vec<Value> {
    let location = &tables.locations[id];
    let path = &*tables.modules[location.module].path;
    let mut entries = Vec::new();
    for frame in location.frames.iter().rev() {
        let mut entry = json!({ "ip": location.address.0 });
        if location.named {
            entry["sym"] = symbol(&tables.functions[frame.function], location.start.0, location.address.0);
            entry["sym_off"] = location.address.0.saturating_sub(location.start.0).into();
        }
        if location.named && frame.file != FileId::UNKNOWN {
            let file_name = tables.files[frame.file].rsplit('/').next().unwrap_or_default();
            entry["sym_srcline"] = format!("{file_name}:{}", frame.line).into();
        }
        if path != UNKNOWN {
            entry["dso"] = path.into();
        }
        entries.push(entry);
    }
    entries
}

/// What a sample's dictionary says of its innermost address. Addresses count from their module's start.
fn leaf_at(id: LocationId, tables: &Tables) -> Value {
    let location = &tables.locations[id];
    let module = &tables.modules[location.module];
    let mut keys = json!({});
    if &*module.path != UNKNOWN {
        let build_id: String = module.build_id.iter().map(|byte| format!("{byte:02x}")).collect();
        keys = json!({
            "dso": &*module.path, "dso_bid": build_id, "dso_map_start": 0, "dso_map_end": u64::MAX, "map_pgoff": 0,
        });
    }
    if location.named
        && let Some(physical) = location.frames.first()
    {
        keys["symbol"] = (*tables.functions[physical.function]).into();
        keys["symoff"] = location.address.0.saturating_sub(location.start.0).into();
    }
    let mode = if tables.is_in_kernel(id) { IN_KERNEL } else { IN_USER_CODE };
    json!({ "ip": location.address.0, "cpumode": mode, "keys": keys })
}

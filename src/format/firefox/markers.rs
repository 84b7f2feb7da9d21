//! The viewer's markers: runs of samples in a span, and the profile's own marks.

use std::io;

use fxprof_processed_profile as fx;
use rustc_hash::FxHashMap;

use crate::base::{Tid, Time, nanoseconds};
use crate::profile::Profile;
use crate::profile::marks::{Mark, WakeSource};

const EVERYWHERE: fx::MarkerLocations = fx::MarkerLocations::MARKER_CHART
    .union(fx::MarkerLocations::MARKER_TABLE)
    .union(fx::MarkerLocations::TIMELINE_OVERVIEW);

/// Defines a kind of marker that has only a name.
macro_rules! marker {
    ($name:ident, $kind:literal, $description:literal, $locations:expr) => {
        pub(super) struct $name(pub fx::StringHandle);

        impl fx::StaticSchemaMarker for $name {
            const UNIQUE_MARKER_TYPE_NAME: &'static str = $kind;
            const DESCRIPTION: Option<&'static str> = Some($description);
            const LOCATIONS: fx::MarkerLocations = $locations;
            const FIELDS: &'static [fx::StaticSchemaMarkerField] = &[];

            fn name(&self, _: &mut fx::Profile) -> fx::StringHandle {
                self.0
            }

            fn category(&self, _: &mut fx::Profile) -> fx::CategoryHandle {
                fx::CategoryHandle::OTHER
            }

            // The marker has no fields, so neither of these is asked for.
            fn string_field_value(&self, _: u32) -> fx::StringHandle {
                self.0
            }

            fn number_field_value(&self, _: u32) -> f64 {
                0.0
            }
        }
    };
}
marker!(SpanMarker, "Span", "From the first sample inside the span to the last", EVERYWHERE);
marker!(InstanceMarker, "Instance", "One instance of a span, on the thread that it ended on", EVERYWHERE);
marker!(
    WakeMarker,
    "Wake",
    "The thread became runnable",
    EVERYWHERE.difference(fx::MarkerLocations::TIMELINE_OVERVIEW)
);

pub(super) fn timestamp(time: Time, profile: &Profile) -> fx::Timestamp {
    fx::Timestamp::from_nanos_since_reference(nanoseconds(time.since(profile.meta.start)))
}

/// Adds the instances and the wakes of those threads.
pub(super) fn add_marks(
    profile: &Profile,
    threads: &FxHashMap<Tid, fx::ThreadHandle>,
    out: &mut fx::Profile,
) -> io::Result<()> {
    let names: FxHashMap<Tid, &str> = profile.tables.threads.rows().map(|thread| (thread.tid, &*thread.name)).collect();
    let name_of = |tid| format!("{} ({tid})", names.get(&tid).unwrap_or(&"a thread"));
    profile.marks.replay(&(profile.meta.start..profile.meta.end()), |mark| match mark {
        Mark::Instance(instance) => {
            let Some(&thread) = threads.get(&instance.tid) else { return };
            let name = out.intern_string(&instance.label());
            let [start, end] = [instance.during.start, instance.during.end].map(|time| timestamp(time, profile));
            out.add_marker(thread, fx::MarkerTiming::Interval(start, end), InstanceMarker(name));
        }
        Mark::Wake { time, woken, source } => {
            let Some(&thread) = threads.get(&woken) else { return };
            let name = out.intern_string(&match source {
                WakeSource::Thread(tid) => format!("woken by {}", name_of(tid)),
                WakeSource::Parent(tid) => format!("started by {}", name_of(tid)),
                WakeSource::Interrupt | WakeSource::SoftInterrupt => "woken by an interrupt".into(),
                WakeSource::Outsider => "woken by a thread that is not recorded".into(),
            });
            out.add_marker(thread, fx::MarkerTiming::Instant(timestamp(time, profile)), WakeMarker(name));
        }
        Mark::Exit { .. }
        | Mark::TimedOut { .. }
        | Mark::SocketsWatched { .. }
        | Mark::Resident { .. }
        | Mark::Poll { .. }
        | Mark::FutureWoken { .. } => {}
    })
}

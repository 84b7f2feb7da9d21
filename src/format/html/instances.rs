//! Lists each span's slowest instances for the page. The critical path of each becomes one more series.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::analysis::path::{Shown, Threads, Walker};
use crate::base::nanoseconds;
use crate::base::text::printable;
use crate::profile::marks::{Instance, Wakers};
use crate::profile::{MAX_SERIES, Profile};

/// How many instances of one span are listed, and of how many spans.
const MOST_INSTANCES: usize = 12;
const MOST_SPANS: usize = 40;
/// Once the paths have this many pieces, further instances get none, so that the page stays small.
const MOST_PIECES: usize = 500_000;

pub(super) struct Instances {
    /// What `web/src/payload.js` calls `SpanInstances`.
    pub spans: Value,
    /// The series that follow the profile's own.
    pub paths: Vec<Profile>,
}

pub(super) fn instances(profile: &Profile) -> io::Result<Instances> {
    let mut by_name: BTreeMap<Arc<str>, Vec<Instance>> = BTreeMap::new();
    for instance in profile.instances()? {
        by_name.entry(instance.name.clone()).or_default().push(instance);
    }
    let mut spans: Vec<_> = by_name.into_values().collect();
    for all in &mut spans {
        all.sort_by_key(|instance| Reverse(instance.duration()));
    }
    spans.sort_by_key(|all| Reverse(all[0].duration()));
    spans.truncate(MOST_SPANS);

    let listed: Vec<Instance> = spans.iter().flat_map(|all| all.iter().take(MOST_INSTANCES)).cloned().collect();
    let paths = paths_of(&listed, profile)?;
    let first_series = profile.series_ids().count();
    let mut series = first_series..first_series + paths.len();
    let mut span_json = |all: &Vec<Instance>| {
        let instance_json = |instance: &Instance| {
            json!({
                "value": instance.value.map(|value| value.to_string()),
                "start": nanoseconds(instance.during.start.since(profile.meta.start)),
                "duration": nanoseconds(instance.duration()),
                "tid": instance.future.is_none().then_some(instance.tid.0),
                "series": series.next(),
            })
        };
        json!({
            "name": printable(&all[0].name),
            "count": Instance::total(all),
            "median": Instance::quantile(all, 0.5).map(nanoseconds),
            "p99": Instance::quantile(all, 0.99).map(nanoseconds),
            "slowest": all.iter().take(MOST_INSTANCES).map(instance_json).collect::<Value>(),
        })
    };
    Ok(Instances { spans: spans.iter().map(&mut span_json).collect(), paths })
}

/// Those of the first of the instances.
fn paths_of(instances: &[Instance], profile: &Profile) -> io::Result<Vec<Profile>> {
    let mut paths = Vec::new();
    if instances.is_empty() || profile.meta.wakers == Wakers::NotRecorded || !profile.meta.off_cpu {
        return Ok(paths);
    }
    let threads = Threads::load(profile, instances)?;
    let mut walker = Walker::new(&threads);
    let mut pieces = 0;
    for instance in instances.iter().take(MAX_SERIES - profile.all_series_ids().count()) {
        let path = walker.path_of(instance);
        pieces += path.pieces.len();
        if pieces > MOST_PIECES {
            break;
        }
        let mut series = profile.of_paths(&[path], Shown::AcrossThreads);
        series.meta.event = format!("path of {}", instance.label());
        paths.push(series);
    }
    Ok(paths)
}

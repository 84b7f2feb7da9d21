//! The verdict as JSON.

use serde_json::{Value, json};

use super::subjects::Subjects;
use super::verdict::{Verdict, stand_in, words_for};
use crate::Profile;
use crate::analysis::path::causes::{Activity, WeighedCause};
use crate::base::nanoseconds;
use crate::cli::ui::dates;
use crate::profile::Ending;
use crate::profile::tables::{FunctionId, ThreadId};

pub(super) fn verdicts(profile: &Profile, subjects: &Subjects, verdicts: &[Verdict]) -> Value {
    let instance = |verdict: &Verdict| {
        let subject = &verdict.path.subject;
        json!({
            "value": subject.value,
            "start": verdict.began(profile).map(dates::utc),
            "start_ns": nanoseconds(subject.during.start.since(profile.meta.start)),
            "duration_ns": nanoseconds(subject.duration()),
            "thread": thread_name(profile, verdict.path.thread),
            "tid": verdict.path.thread.map_or(subject.tid, |id| profile.tables.threads[id].tid).0,
            "causes": verdict.causes.iter().map(|one| cause(profile, one)).collect::<Value>(),
        })
    };
    json!({
        "name": subjects.title,
        "count": subjects.count,
        "median_ns": subjects.median.map(nanoseconds),
        "instances": verdicts.iter().map(instance).collect::<Value>(),
    })
}

fn thread_name(profile: &Profile, thread: Option<ThreadId>) -> Option<&str> {
    thread.map(|id| &*profile.tables.threads[id].name)
}

fn cause(profile: &Profile, WeighedCause { cause, weight, rival }: &WeighedCause) -> Value {
    let name = |function: &FunctionId| &*profile.tables.functions[*function];
    let (state, doubt) = match cause.activity {
        Activity::Running | Activity::Unsampled => ("running", None),
        Activity::Preempted => ("preempted", None),
        Activity::Waiting(Ending::Runnable) => ("runnable", None),
        Activity::Waiting(Ending::Timer) => ("timer", None),
        Activity::Waiting(Ending::Disk) => ("disk", None),
        Activity::Waiting(Ending::Network) => ("network", None),
        Activity::Waiting(Ending::Await) => ("await", None),
        Activity::Unknown(doubt) => ("off-cpu", Some(words_for(doubt).0)),
    };
    let rival = rival.map(|(thread, function)| {
        json!({ "thread": thread_name(profile, Some(thread)), "function": function.as_ref().map(name) })
    });
    json!({
        "function": cause.functions.first().map_or(stand_in(cause), name),
        "callers": cause.functions.iter().skip(1).map(name).collect::<Value>(),
        "thread": thread_name(profile, cause.thread),
        "tid": cause.thread.map(|id| profile.tables.threads[id].tid.0),
        "state": state,
        "weight_ns": weight,
        "awaited_in": cause.awaited_in.as_deref(),
        "inferred": cause.is_inferred,
        "cpu_taken_by": rival,
        "unknown_because": doubt,
    })
}

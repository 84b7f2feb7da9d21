//! Finds the targets as a recording does, and opens counters on them instead of a sampler.

use std::collections::BTreeMap;

use nperf_sampler::{Counter, Event, Inheritance, Places, procfs};

use super::explain::counter_error;
use super::options::Options;
use super::resolve::resolve;
use super::targets::Resolved;
use crate::base::{Error, Notice, Pid, Result, Task};

pub(crate) struct Counting {
    /// One for each event.
    pub counters: Vec<Counter>,
    /// As they were when the counters were opened.
    pub thread_names: BTreeMap<Task, String>,
    pub notices: Vec<Notice>,
    targets: Resolved,
}

impl Counting {
    /// Of the options, only the targets and the delay matter. `launched` is a child that waits to call `exec`.
    pub fn open(options: &Options, launched: Option<Pid>, events: &[&Event], inheritance: Inheritance) -> Result<Self> {
        let mut notices = Vec::new();
        let targets = resolve(options, launched, &mut notices)?;
        let places = Places::of(&targets.scope, inheritance, events.len());
        let places = places.map_err(|refusal| counter_error(refusal, "events"))?;
        notices.extend(targets.check_attached(&places.threads())?);

        let mut thread_names = BTreeMap::new();
        for task in places.threads() {
            let name = procfs::stat(task).map(|stat| stat.name).unwrap_or_default();
            thread_names.insert(task, String::from_utf8_lossy(&name).into_owned());
        }
        let open = |event: &&Event| places.open(event).map_err(|refusal| counter_error(refusal, &event.name));
        let counters = events.iter().map(open).collect::<Result<_>>()?;
        Ok(Self { counters, thread_names, notices, targets })
    }

    pub fn start(&self) -> Result<()> {
        self.counters.iter().try_for_each(Counter::start).map_err(|cause| Error::io("start a counter", &cause))
    }

    pub fn any_target_is_left(&self) -> bool {
        self.targets.any_is_left()
    }
}

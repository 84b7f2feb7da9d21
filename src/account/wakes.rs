//! Turns the kernel's records of wakes into marks.

use nperf_sampler::{Sample, WakeContext, Waking};
use rustc_hash::FxHashMap;

use crate::base::{Task, Tid, Time};
use crate::profile::marks::{Mark, WakeSource};

/// The ids that were learned are forgotten at this many, and learned again.
const MAX_IDS: usize = 100_000;

pub(crate) struct Wakes {
    waking: Waking,
    /// In a PID namespace, each thread's id there by its id outside. A thread shows both when it wakes another.
    inner_ids: Option<FxHashMap<Tid, Tid>>,
    /// Some kernels report a wake to the events of both threads.
    last: Option<(Tid, WakeSource, Time)>,
}

impl Wakes {
    pub fn new(waking: Waking, is_in_pid_namespace: bool) -> Self {
        Self { waking, inner_ids: is_in_pid_namespace.then(FxHashMap::default), last: None }
    }

    /// The mark for a sample of the tracepoint that was taken on `current`, if it woke a thread that `is_recorded`.
    pub fn mark(
        &mut self,
        sample: &Sample<'_>,
        current: Task,
        time: Time,
        is_recorded: impl Fn(Tid) -> bool,
    ) -> Option<Mark> {
        let wake = self.waking.read(sample)?;
        let woken = match &mut self.inner_ids {
            None => wake.woken,
            Some(inner_ids) => {
                if inner_ids.len() >= MAX_IDS {
                    inner_ids.clear();
                }
                inner_ids.insert(wake.current, current.tid);
                *inner_ids.get(&wake.woken)?
            }
        };
        let source = match wake.context {
            WakeContext::Thread if is_recorded(current.tid) => WakeSource::Thread(current.tid),
            WakeContext::Thread => WakeSource::Outsider,
            WakeContext::Interrupt => WakeSource::Interrupt,
            WakeContext::SoftInterrupt => WakeSource::SoftInterrupt,
        };
        let is_repeat = self.last.replace((woken, source, time)) == Some((woken, source, time));
        (is_recorded(woken) && !is_repeat).then_some(Mark::Wake { time, woken, source })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Pid;

    #[test]
    fn in_a_namespace_a_thread_is_known_once_it_has_woken_another() {
        let format = "field:u8 common_flags; offset:0;\nfield:int common_pid; offset:4;\nfield:pid_t pid; offset:8;";
        let mut wakes = Wakes::new(Waking::new(1, format, Default::default()).unwrap(), true);
        let mut wake = |outer: u32, inner: u32, woken: u32| {
            let raw = [0, outer, woken].map(u32::to_ne_bytes);
            let sample = Sample { raw: raw.as_flattened(), ..Sample::default() };
            wakes.mark(&sample, Task { pid: Pid(1), tid: Tid(inner) }, Time::ZERO, |tid| tid != Tid(0))
        };
        let woken_by = |source| Some(Mark::Wake { time: Time::ZERO, woken: Tid(1), source });
        assert_eq!(wake(901, 1, 902), None);
        assert_eq!(wake(902, 2, 901), woken_by(WakeSource::Thread(Tid(2))));
        assert_eq!(wake(555, 0, 901), woken_by(WakeSource::Outsider));
    }
}

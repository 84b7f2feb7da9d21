//! Finds what stands in for a span's instances where a program has none: a thread's stays in a function, or its life.

use std::io;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::analysis::pattern::{FrameMatches, Pattern};
use crate::analysis::stretches::ALWAYS;
use crate::base::{Tid, Time};
use crate::profile::marks::{Instance, Mark, WakeSource};
use crate::profile::quality::overlap;
use crate::profile::tables::Thread;
use crate::profile::{Profile, StackSource, State};

fn subject(tid: Tid, during: Range<Time>) -> Instance {
    Instance { name: "".into(), value: None, tid, during, future: None, skipped: 0 }
}

impl Profile {
    /// Each unbroken stay of a thread that `is_wanted` in a matching function.
    pub(crate) fn stays(&self, pattern: &Pattern, is_wanted: impl Fn(&Thread) -> bool) -> io::Result<Vec<Instance>> {
        let matches = FrameMatches::new(&self.tables, std::slice::from_ref(pattern));
        let mut open: FxHashMap<Tid, Range<Time>> = FxHashMap::default();
        let mut stays = Vec::new();
        self.log.replay_in_order(|entry| {
            let trace = &self.tables.traces[entry.trace];
            let thread = &self.tables.threads[trace.thread];
            // These say nothing of where the thread was.
            let is_guess = trace.state == State::Preempted && trace.wait.source != StackSource::Own;
            if !is_wanted(thread) || is_guess || trace.unsampled_because().is_some() {
                return Ok(());
            }
            if matches.trace(trace) {
                let end = if trace.state == State::Running { entry.time } else { entry.stretch().end };
                let stay = open.entry(thread.tid).or_insert(entry.time..end);
                stay.end = stay.end.max(end);
            } else if trace.cut.is_none() {
                stays.extend(open.remove(&thread.tid).map(|stay| subject(thread.tid, stay)));
            }
            Ok(())
        })?;
        stays.extend(open.into_iter().map(|(tid, stay)| subject(tid, stay)));
        stays.retain(|stay| !stay.during.is_empty());
        stays.sort_by_key(|stay| (stay.during.start, stay.tid));
        Ok(stays)
    }

    /// The part of `window` that each thread which `is_wanted` lived through.
    pub(crate) fn lives(&self, window: &Range<Time>, is_wanted: impl Fn(&Thread) -> bool) -> io::Result<Vec<Instance>> {
        let wanted =
            self.traces().map(|(_, trace, _)| &self.tables.threads[trace.thread]).filter(|thread| is_wanted(thread));
        let mut lives: FxHashMap<Tid, Range<Time>> = wanted.map(|thread| (thread.tid, Time::MAX..Time::ZERO)).collect();
        self.log.replay(|entry| {
            if let Some(life) = lives.get_mut(&self.tables.threads[self.tables.traces[entry.trace].thread].tid) {
                *life = life.start.min(entry.time)..life.end.max(entry.stretch().end);
            }
            Ok(())
        })?;
        self.marks.replay(&ALWAYS, |mark| match mark {
            Mark::Wake { time, woken: tid, source: WakeSource::Parent(_) } | Mark::Exit { time, tid } => {
                if let Some(life) = lives.get_mut(&tid) {
                    *life = life.start.min(time)..life.end.max(time);
                }
            }
            _ => {}
        })?;
        let window = window.start.max(self.meta.start)..window.end.min(self.meta.end());
        let mut lives: Vec<_> =
            lives.into_iter().filter_map(|(tid, life)| Some(subject(tid, overlap(&life, &window)?))).collect();
        lives.sort_by_key(|life| life.tid);
        Ok(lives)
    }
}

//! Labels samples and waits with the span that their thread was in, and passes the spans' marks to the profile.

use std::io;

use rustc_hash::FxHashMap;

use super::outer_tids::OuterTids;
use crate::base::{Notice, Pid, Task, Time};
use crate::instrument::{PathId, SpanReader};
use crate::machine::{Machine, Proc};
use crate::profile::tables::SpanId;
use crate::profile::{ProfileBuilder, Subject};

pub(crate) struct Spans {
    /// The profiler's own process if it is a target, and those that have exposed their spans.
    processes: FxHashMap<Pid, Process>,
    follows_wakers: bool,
}

/// A process has said that it shares its spans through a descriptor.
#[derive(Clone, Copy)]
pub(crate) struct Exposure {
    pub task: Task,
    pub descriptor: u32,
    /// It did so during the recording, so all that it has noted belongs there.
    pub is_new: bool,
}

struct Process {
    reader: SpanReader,
    ids: FxHashMap<PathId, SpanId>,
    outer_tids: OuterTids,
}

impl Process {
    fn new(reader: SpanReader, outer_tids: OuterTids) -> Self {
        Self { reader, ids: FxHashMap::default(), outer_tids }
    }

    fn find_new_threads(&mut self, proc: &dyn Proc) {
        let mut is_current = false;
        self.reader.find_new_threads(|inner| {
            if !std::mem::replace(&mut is_current, true) {
                self.outer_tids.refresh(proc);
            }
            self.outer_tids.get(inner)
        });
    }

    fn catch_up(&mut self, now: Time, builder: &mut ProfileBuilder) {
        self.reader.catch_up(now, |mark| builder.profile.marks.push(mark));
    }

    fn warn(&self, builder: &mut ProfileBuilder) {
        for notice in self.reader.notices() {
            builder.notify(Subject::Recording, notice);
        }
    }
}

impl Spans {
    /// `own` reads the profiler's own process.
    pub fn new(own: Option<SpanReader>, follows_wakers: bool) -> Self {
        let own = own.map(|reader| (Pid::own(), Process::new(reader, OuterTids::unchanged(Pid::own()))));
        Self { processes: own.into_iter().collect(), follows_wakers }
    }

    /// Begins to read a process from outside.
    pub fn attach(
        &mut self,
        Exposure { task, descriptor, is_new }: Exposure,
        machine: &Machine,
        builder: &mut ProfileBuilder,
    ) {
        if self.processes.contains_key(&task.pid) {
            return;
        }
        let memory = machine.files.shared_memory(machine.files.live_thread(task), descriptor);
        let mut process = match memory.and_then(|memory| SpanReader::of_other_process(&memory, self.follows_wakers)) {
            Ok(reader) => Process::new(reader, OuterTids::of(task.pid, &*machine.proc)),
            // The process has ended, or this is a stored recording.
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return,
            Err(cause) => {
                let is_denied = cause.kind() == io::ErrorKind::PermissionDenied;
                return builder.notify(Subject::Process(task.pid), Notice::ExposedSpansUnreadable { is_denied });
            }
        };
        process.find_new_threads(&*machine.proc);
        if !is_new {
            process.reader.skip_the_past();
        }
        self.processes.insert(task.pid, process);
    }

    /// The process has ended, or begun another program.
    pub fn detach(&mut self, pid: Pid, now: Time, builder: &mut ProfileBuilder) {
        if pid != Pid::own()
            && let Some(mut process) = self.processes.remove(&pid)
        {
            process.catch_up(now, builder);
            process.warn(builder);
        }
    }

    pub fn find_new_threads(&mut self, proc: &dyn Proc) {
        for process in self.processes.values_mut() {
            process.find_new_threads(proc);
        }
    }

    /// For one thread, `time` never goes back.
    pub fn at(&mut self, task: Task, time: Time, builder: &mut ProfileBuilder) -> SpanId {
        let Some(Process { reader, ids, .. }) = self.processes.get_mut(&task.pid) else { return SpanId::NONE };
        let path = reader.path_at(task.tid, time);
        if path == PathId::NONE {
            return SpanId::NONE;
        }
        let intern = || reader.names(path).iter().rfold(SpanId::NONE, |parent, name| builder.span(parent, name));
        *ids.entry(path).or_insert_with(intern)
    }

    /// Takes in the marks that have been noted. No sample from before `now` is still to come.
    pub fn catch_up(&mut self, now: Time, builder: &mut ProfileBuilder) {
        for process in self.processes.values_mut() {
            process.catch_up(now, builder);
        }
    }

    /// Says what the labels and the instances lack.
    pub fn warn(&self, builder: &mut ProfileBuilder) {
        for process in self.processes.values() {
            process.warn(builder);
        }
    }

    /// Whether some rings have to be looked at now and then.
    pub fn is_active(&self) -> bool {
        self.processes.values().any(|process| process.reader.is_active())
    }

    /// Whether some need reading promptly.
    pub fn is_hurried(&self, now: Time) -> bool {
        self.processes.values().any(|process| process.reader.is_hurried(now))
    }

    /// The profile's tables have started afresh.
    pub fn start_afresh(&mut self) {
        for process in self.processes.values_mut() {
            process.ids.clear();
        }
    }
}

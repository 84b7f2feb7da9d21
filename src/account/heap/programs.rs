//! Checks that each program's allocations reach the profiler, and says why where they do not.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::allocators::{AllocatorSearch, Question, allocator_library};
use crate::base::{HeapObstacle, Notice, Pid, Time};
use crate::instrument::{Greeter, HeapReader};
use crate::profile::{ProfileBuilder, Subject};

/// How long a program has to load its libraries and to call `expose`.
const TIME_TO_START: Duration = Duration::from_secs(2);
/// One that is younger than this when the recording ends may not have been loaded yet.
const TIME_TO_LOAD: Duration = Duration::from_millis(250);

pub(super) struct Program {
    name: String,
    /// When it called `exec`, or 0 if that was before the recording.
    began: Time,
    /// The first file that it mapped, and whether there was another.
    path: Option<PathBuf>,
    has_loader: bool,
    allocator_library: Option<&'static str>,
    /// Why a process that was not launched has no channel.
    obstacle: HeapObstacle,
}

impl Program {
    pub fn new(name: &str, began: Time) -> Self {
        let obstacle = HeapObstacle::NotExposed;
        Self { name: name.into(), began, path: None, has_loader: false, allocator_library: None, obstacle }
    }

    /// One that is running already, from the file at `path`.
    pub fn running(name: &str, path: Option<PathBuf>) -> Self {
        Self { path, has_loader: true, ..Self::new(name, Time::ZERO) }
    }
}

/// Those that have yet to be judged.
#[derive(Default)]
pub(super) struct Programs {
    by_pid: FxHashMap<Pid, Program>,
    /// When each is due, and when it began.
    queue: VecDeque<(Time, Pid, Time)>,
    search: Option<AllocatorSearch>,
    /// One file can run with different libraries, and so have different obstacles.
    searched: FxHashSet<(PathBuf, Option<HeapObstacle>)>,
}

impl Programs {
    pub fn add(&mut self, pid: Pid, program: Program, now: Time) {
        self.queue.push_back((now + TIME_TO_START, pid, program.began));
        self.by_pid.insert(pid, program);
    }

    pub fn map(&mut self, pid: Pid, path: &Path) {
        if let Some(program) = self.by_pid.get_mut(&pid).filter(|_| path.is_absolute()) {
            program.has_loader |= program.path.get_or_insert_with(|| path.into()) != path;
            program.allocator_library = program.allocator_library.or_else(|| allocator_library(path));
        }
    }

    /// Its channel has been opened, or that has failed.
    pub fn attached(&mut self, pid: Pid, outcome: Result<(), HeapObstacle>) {
        match (outcome, self.by_pid.get_mut(&pid)) {
            (Err(obstacle), Some(program)) => program.obstacle = obstacle,
            _ => drop(self.by_pid.remove(&pid)),
        }
    }

    /// One of the processes without a channel, and why it has none.
    pub fn first_obstacle(&self) -> Option<(String, HeapObstacle)> {
        let (pid, program) = self.by_pid.iter().min_by_key(|&(pid, _)| pid)?;
        Some((format!("{} ({pid})", program.name), program.obstacle.clone()))
    }

    /// `launch` reads the channel of a launched command.
    pub fn judge_due(&mut self, now: Time, launch: Option<&HeapReader>, builder: &mut ProfileBuilder) {
        while let Some((_, pid, began)) = self.queue.pop_front_if(|(due, ..)| *due <= now) {
            if self.by_pid.get(&pid).is_some_and(|program| program.began == began) {
                self.judge(pid, launch, builder);
            }
        }
        for (program, obstacle) in self.search.iter().flat_map(AllocatorSearch::ready_answers) {
            report(program, obstacle, builder);
        }
    }

    /// The recording ends, and the process goes on.
    pub fn excuse_if_young(&mut self, pid: Pid, now: Time) {
        if self.by_pid.get(&pid).is_some_and(|program| now < program.began + TIME_TO_LOAD) {
            self.by_pid.remove(&pid);
        }
    }

    pub fn judge(&mut self, pid: Pid, launch: Option<&HeapReader>, builder: &mut ProfileBuilder) {
        let Some(program) = self.by_pid.remove(&pid) else { return };
        let Some(launch) = launch else { return report(program.name, program.obstacle, builder) };
        let greeter = launch.greeter_of(pid, program.began);
        let Some(path) = program.path else {
            // The kernel ends the events of such a program before it maps it.
            if greeter.is_none() {
                report(program.name, HeapObstacle::Privileged, builder);
            }
            return;
        };
        let otherwise = match greeter {
            Some(Greeter::Heap) => return,
            Some(Greeter::Preload) => program.allocator_library.map(HeapObstacle::AllocatorLibrary),
            Some(Greeter::BypassedPreload) => Some(HeapObstacle::OwnAllocator(None)),
            None if program.has_loader => return report(program.name, HeapObstacle::NotPreloaded, builder),
            None => Some(HeapObstacle::Static),
        };
        if self.search.is_none() {
            self.search = AllocatorSearch::start().ok();
        }
        match (&self.search, otherwise) {
            (Some(search), otherwise) if self.searched.insert((path.clone(), otherwise.clone())) => {
                search.ask(Question { program: program.name, path, otherwise });
            }
            (None, Some(obstacle)) => report(program.name, obstacle, builder),
            _ => {}
        }
    }

    /// Waits for the last verdicts.
    pub fn finish(&mut self, builder: &mut ProfileBuilder) {
        for (program, obstacle) in self.search.take().into_iter().flat_map(AllocatorSearch::last_answers) {
            report(program, obstacle, builder);
        }
    }
}

fn report(program: String, obstacle: HeapObstacle, builder: &mut ProfileBuilder) {
    builder.notify(Subject::Recording, Notice::HeapOutOfReach { program, obstacle });
}

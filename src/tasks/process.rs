//! What is known of one process.

use std::sync::Arc;
use std::time::Duration;

use nperf_sampler::procfs::Status;

use crate::base::{Pid, Task, Tid, Time, Timer};
use crate::code::{Owner, ProcessCode};
use crate::machine::Proc;

/// Servers keep changing their titles to say what they are doing.
const TITLE_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Process {
    pub pid: Pid,
    pub name: Arc<str>,
    /// What /proc said of it, if it was there to ask.
    pub status: Option<Status>,
    /// Its new threads are sampled too.
    pub is_followed: bool,
    /// It has called `exec`, and nothing has been mapped since.
    pub is_between_programs: bool,
    /// It was found in /proc, and the processes that it may have inherited code from are yet to be looked for.
    pub(super) has_unseen_fork: bool,
    pub code: ProcessCode,
    /// How many of its threads are known.
    pub(super) thread_count: usize,
    /// How many of those have not exited.
    pub live_thread_count: usize,
    /// Its command line, if that is asked for.
    title: Option<Arc<str>>,
    title_timer: Timer,
}

impl Process {
    pub(super) fn new(pid: Pid, name: Arc<str>, status: Option<Status>, code: ProcessCode) -> Self {
        Self {
            pid,
            name,
            status,
            is_followed: false,
            is_between_programs: false,
            has_unseen_fork: false,
            code,
            thread_count: 0,
            live_thread_count: 0,
            title: None,
            title_timer: Timer::default(),
        }
    }

    /// What a profile calls it.
    pub fn label(&self) -> &Arc<str> {
        self.title.as_ref().unwrap_or(&self.name)
    }

    /// `tid` is one of its threads.
    pub fn owner(&self, tid: Tid) -> Owner {
        Owner { task: Task { pid: self.pid, tid }, status: self.status }
    }

    pub(super) fn refresh_title(&mut self, now: Time, proc: &dyn Proc) {
        if self.title_timer.is_due(TITLE_INTERVAL, now)
            && let Some(title) = proc.title(self.pid)
        {
            self.title = Some(title.into());
        }
    }

    pub(super) fn exec(&mut self) {
        self.code.exec();
        self.has_unseen_fork = false;
        self.is_between_programs = true;
        self.title = None;
        self.title_timer = Timer::default();
    }
}

//! An event for each role and thread, on any CPU. Each thread has a ring, which its main event owns.
//!
//! The kernel maps no ring for an event that is inherited on any CPU, so a new thread has to be attached once it is seen.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::opener::{Opener, map_ring, was_there, with_largest_ring};
use super::set::Reach;
use crate::config::Role;
use crate::error::{Error, Subject};
use crate::fd::{EventFd, Follow};
use crate::ids::{EventId, Task, Tid};
use crate::record::{Body, Record};
use crate::ring::Ring;
use crate::scope::Scope;
use crate::sizes::smallest_ring;
use crate::survey::SPARE_DESCRIPTORS;
use crate::sys;

pub(crate) struct PerThread {
    /// Each thread's events, the main one first.
    threads: FxHashMap<Tid, Vec<EventId>>,
    first_thread_count: usize,
    starts_at_exec: bool,
}

impl PerThread {
    /// Also returns the threads that were there to be sampled.
    pub fn open(opener: &mut Opener, scope: &Scope) -> Result<(Self, Vec<Task>), Error> {
        let tasks = scope.threads();
        let size = opener.sizes.thread_ring(scope, tasks.len()).max(smallest_ring());
        opener.set_ring_size(size, opener.sizes.wanted_thread_ring(scope, tasks.len()));
        let starts_at_exec = scope.starts_at_exec();
        let mut layout = Self { threads: FxHashMap::default(), first_thread_count: tasks.len(), starts_at_exec };
        let mut attached = Vec::new();
        for task in tasks {
            if layout.attach(opener, task)? {
                attached.push(task);
            }
        }
        layout.starts_at_exec = false;
        Ok((layout, attached))
    }

    pub fn events_of(&self, tid: Tid) -> Option<&[EventId]> {
        self.threads.get(&tid).map(Vec::as_slice)
    }

    /// Opens a thread's events, disabled. Returns whether it was still there.
    pub fn attach(&mut self, opener: &mut Opener, task: Task) -> Result<bool, Error> {
        let mut outcome = self.open_and_keep(opener, task);
        if matches!(&outcome, Err(Error::Open(_, cause)) if cause.raw_os_error() == Some(libc::EMFILE)) {
            let limit = sys::descriptor_limit();
            let needed = limit + limit / 2 + SPARE_DESCRIPTORS;
            let _ = sys::reserve_descriptors(needed);
            outcome = self.open_and_keep(opener, task);
        }
        was_there(task, outcome)
    }

    fn open_and_keep(&mut self, opener: &mut Opener, task: Task) -> Result<(), Error> {
        let refused = |cause| Error::Open(Subject::Thread(task), cause);
        let ((ring, others), size) =
            with_largest_ring(opener.granted.ring_bytes, |size| self.open_with_ring(opener, task, size))?;
        // The memory has run out, so the threads after this one need not try for more.
        if size < opener.granted.ring_bytes {
            opener.set_ring_size(size, opener.granted.wanted_ring_bytes);
        }
        let mut ids = Vec::new();
        for (role, fd) in [(Role::Main, ring.owner.clone())].into_iter().chain(others) {
            ids.push(opener.events.add(fd, role, Reach::Thread(task.tid)).map_err(refused)?);
        }
        opener.new_rings.push(ring);
        self.close(opener, task.tid);
        self.threads.insert(task.tid, ids);
        Ok(())
    }

    fn open_with_ring(&self, opener: &Opener, task: Task, size: usize) -> Result<(Ring, Vec<Sibling>), Error> {
        let refused = |cause| Error::Open(Subject::Thread(task), cause);
        let open = |role| {
            let mut attr = opener.granted.attr(role, self.first_thread_count);
            attr.sample_stack_user = attr.sample_stack_user.min(opener.sizes.stack_copy(role, size) as u32);
            attr.set_enable_on_exec(self.starts_at_exec.into());
            opener.set_watermark(&mut attr, size);
            let fd = EventFd::open(&attr, Follow::Thread(task.tid), None).map_err(refused)?;
            // The last descriptors are for reading /proc and the targets' files.
            if fd.number() + SPARE_DESCRIPTORS / 2 > sys::descriptor_limit() {
                return Err(refused(rustix::io::Errno::MFILE.into()));
            }
            Ok(fd)
        };
        let ring = map_ring(open(Role::Main)?, size)?;
        let mut others = Vec::new();
        for role in opener.granted.roles().into_iter().filter(|&role| role != Role::Main) {
            let fd = open(role)?;
            fd.redirect(&ring.owner).map_err(refused)?;
            others.push((role, Arc::new(fd)));
        }
        Ok((ring, others))
    }

    /// Closes the events of threads that have exited. The drain drops their rings by itself.
    pub fn observe(&mut self, opener: &mut Opener, record: &Record<'_>) {
        match record.body {
            Body::Exit if self.wrote(record) => self.close(opener, record.task.tid),
            // A thread that calls `exec` takes the main thread's id.
            Body::Comm { exec: true, .. } if !self.wrote(record) => {
                let owner = self.threads.iter().find(|(_, ids)| ids.contains(&record.event)).map(|(&tid, _)| tid);
                if let Some(ids) = owner.and_then(|tid| self.threads.remove(&tid)) {
                    self.close(opener, record.task.tid);
                    self.threads.insert(record.task.tid, ids);
                }
            }
            _ => {}
        }
    }

    /// Whether the record is from the events that its thread is known to have.
    fn wrote(&self, record: &Record<'_>) -> bool {
        self.events_of(record.task.tid).is_some_and(|ids| ids.contains(&record.event))
    }

    fn close(&mut self, opener: &mut Opener, tid: Tid) {
        for id in self.threads.remove(&tid).unwrap_or_default() {
            opener.events.close(id);
        }
    }
}

/// An event that writes to the ring of its thread's main event.
type Sibling = (Role, Arc<EventFd>);

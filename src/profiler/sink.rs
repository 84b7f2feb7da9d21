//! Passes a growing recording to something that may block, such as a file or a pipe, on a thread of its own.
//!
//! The queue between the two threads holds one update. A newer one replaces it, and loses nothing, since each has the
//! whole recording so far. So a sink that has stopped costs no sample, and no memory that the recording would not.

#![cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only the command has sinks"))]

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;

use nperf_sampler::spawn_thread;

use super::snapshot::Snapshot;
use crate::analysis::RawProfile;
use crate::base::{Error, ErrorKind, Result, Time, lock};
use crate::profile::tables::LocationId;

/// Where a recording goes as it grows.
pub(crate) trait Sink: Send + 'static {
    /// A failure is reported, and later updates still come.
    fn update(&mut self, update: &Update) -> Result<()>;

    /// The recording has ended. It may never have had an update.
    fn finish(&mut self, last: &Snapshot) -> Result<()>;
}

#[derive(Clone)]
pub(crate) struct Update {
    pub raw: RawProfile,
    /// The locations whose names have changed since the update before.
    pub renamed: Vec<LocationId>,
    /// While this stays the same, the recording has only grown. A history changes it when it has dropped something.
    pub edition: u64,
    /// What is older is no longer wanted.
    pub since: Time,
}

#[derive(Default)]
struct Mail {
    update: Option<Update>,
    last: Option<Snapshot>,
    /// Nothing more will come.
    is_closed: bool,
    failure: Option<Error>,
}

/// The queue of one sink. Its lock is held only to move values in and out.
#[derive(Default)]
pub(crate) struct Mailbox {
    mail: Mutex<Mail>,
    changed: Condvar,
}

impl Mailbox {
    pub fn post(&self, mut update: Update) {
        let mut mail = lock(&self.mail);
        let replaced = mail.update.take();
        if let Some(replaced) = replaced.as_ref().filter(|replaced| replaced.edition == update.edition) {
            update.renamed.extend(&replaced.renamed);
            update.renamed.sort_unstable();
            update.renamed.dedup();
        }
        mail.update = Some(update);
        self.changed.notify_one();
    }

    fn close(&self, last: Option<Snapshot>) {
        let mut mail = lock(&self.mail);
        mail.last = mail.last.take().or(last);
        mail.is_closed = true;
        self.changed.notify_one();
    }

    /// Gives `None` once it is closed and empty.
    fn next_update(&self) -> Option<Update> {
        let is_idle = |mail: &mut Mail| mail.update.is_none() && !mail.is_closed;
        self.changed.wait_while(lock(&self.mail), is_idle).unwrap_or_else(PoisonError::into_inner).update.take()
    }
}

/// A sink at work. Dropping this leaves it unfinished.
pub(crate) struct SinkThread {
    pub(super) mailbox: Arc<Mailbox>,
    thread: Option<JoinHandle<Result<()>>>,
}

impl SinkThread {
    pub fn start(mut sink: impl Sink) -> Result<Self> {
        let mailbox = Arc::<Mailbox>::default();
        let inbox = mailbox.clone();
        let work = move || {
            while let Some(update) = inbox.next_update() {
                if let Err(failure) = sink.update(&update) {
                    lock(&inbox.mail).failure = Some(failure);
                }
            }
            let last = lock(&inbox.mail).last.take();
            last.map_or(Ok(()), |last| sink.finish(&last))
        };
        let (thread, _) = spawn_thread("write", work).map_err(|cause| Error::io("start a thread", &cause))?;
        Ok(Self { mailbox, thread: Some(thread) })
    }

    /// The latest failure since the last call.
    pub fn take_failure(&self) -> Option<Error> {
        lock(&self.mailbox.mail).failure.take()
    }

    /// Has the sink finish, without waiting for that.
    pub fn begin_to_finish(&self, last: &Snapshot) {
        self.mailbox.close(Some(last.clone()));
    }

    /// Waits for the sink, and says whether its output is whole.
    pub fn wait(mut self) -> Result<()> {
        self.mailbox.close(None);
        let died = || Error::new(ErrorKind::Other, "the thread that writes an output has died");
        self.thread.take().and_then(|thread| thread.join().ok()).unwrap_or_else(|| Err(died()))
    }
}

impl Drop for SinkThread {
    fn drop(&mut self) {
        self.mailbox.close(None);
    }
}

//! The threads that name new locations: one for what this machine has, and one that waits for downloads.
//!
//! So parsing DWARF delays no sample, and a slow server delays no other name. A name from a download replaces the
//! one that the location got at first. Names in the kernel come late too, if they need its list to be read again.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use nperf_sampler::spawn_thread;

use super::kernel::{KernelNames, KernelQuestion, RunningKernel};
use super::naming::{Answers, FileQuestion, KERNEL_MODULE};
use crate::base::{KernelAddress, Tid};
use crate::profile::tables::LocationId;

/// Questions that are sent together. Batches are numbered from 1.
#[derive(Default)]
struct Batch {
    number: u64,
    in_files: Vec<FileQuestion>,
    in_kernel: Vec<KernelQuestion>,
    /// The recording is over, so no question may be postponed any longer.
    is_last: bool,
}

struct Reply {
    batch: u64,
    source: Source,
    answers: Answers,
}

enum Source {
    /// The one reply that every batch gets.
    ThisMachine {
        download_follows: bool,
    },
    Download,
    /// A new reading of the kernel's list. These all come before the last batch's own reply.
    KernelList,
}

/// Stands for the questions up to some moment.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(crate) struct NamingTicket(u64);

pub(crate) struct Namer {
    /// That of the thread which names from this machine's files.
    pub tid: Tid,
    unsent: Batch,
    /// The numbers of the last batch that was sent, the last that was answered, and the last that is no longer wanted.
    sent: u64,
    answered: u64,
    given_up: Arc<AtomicU64>,
    awaited_downloads: usize,
    /// Dropped to end the threads.
    batches: Option<Sender<Batch>>,
    replies: Receiver<Reply>,
    thread: Option<JoinHandle<()>>,
}

impl Namer {
    pub fn start(kernel_names: KernelNames) -> io::Result<Self> {
        let (batches, inbox) = channel();
        let (outbox, replies) = channel();
        let given_up = Arc::new(AtomicU64::new(0));
        let worker = Worker { outbox, given_up: given_up.clone() };
        let (thread, tid) = spawn_thread("name", move || worker.name_locally(inbox, RunningKernel::new(kernel_names)))?;
        Ok(Self {
            tid,
            unsent: Batch::default(),
            sent: 0,
            answered: 0,
            given_up,
            awaited_downloads: 0,
            batches: Some(batches),
            replies,
            thread: Some(thread),
        })
    }

    pub(super) fn ask_in_file(&mut self, question: FileQuestion) {
        self.unsent.in_files.push(question);
    }

    pub(super) fn ask_in_kernel(&mut self, location: LocationId, address: KernelAddress) {
        self.unsent.in_kernel.push(KernelQuestion { location, address });
    }

    /// Sends the questions asked so far.
    pub fn send(&mut self) -> NamingTicket {
        let has_questions = !(self.unsent.in_files.is_empty() && self.unsent.in_kernel.is_empty());
        if (has_questions || self.unsent.is_last)
            && let Some(batches) = &self.batches
        {
            let batch = Batch { number: self.sent + 1, ..std::mem::take(&mut self.unsent) };
            if batches.send(batch).is_ok() {
                self.sent += 1;
            }
        }
        NamingTicket(self.sent)
    }

    /// As [`Namer::send`], and has the postponed questions answered now.
    pub(super) fn send_last(&mut self) {
        self.unsent.is_last = true;
        self.send();
    }

    /// Whether those questions have had all the answers that need no download and were not postponed.
    pub fn has_answered(&self, ticket: NamingTicket) -> bool {
        self.answered >= ticket.0
    }

    /// Those questions need no answers any more.
    pub(super) fn give_up(&self, ticket: NamingTicket) {
        self.given_up.store(ticket.0, Ordering::Relaxed);
    }

    /// The next answers that are ready, with the ticket of the batch that they belong to.
    pub(super) fn ready_answers(&mut self) -> Option<(NamingTicket, Answers)> {
        let reply = self.replies.try_recv().ok()?;
        Some(self.accept(reply))
    }

    /// As [`Namer::ready_answers`], but waits if any are still to come, downloads included.
    pub(super) fn wait_for_answers(&mut self) -> Option<(NamingTicket, Answers)> {
        if self.answered == self.sent && self.awaited_downloads == 0 {
            return None;
        }
        let reply = self.replies.recv().ok()?;
        Some(self.accept(reply))
    }

    fn accept(&mut self, Reply { batch, source, answers }: Reply) -> (NamingTicket, Answers) {
        match source {
            Source::ThisMachine { download_follows } => {
                self.answered = batch;
                self.awaited_downloads += usize::from(download_follows);
            }
            Source::Download => self.awaited_downloads -= 1,
            Source::KernelList => {}
        }
        (NamingTicket(batch), answers)
    }
}

impl Drop for Namer {
    fn drop(&mut self) {
        self.give_up(NamingTicket(self.sent));
        self.batches = None;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

#[derive(Clone)]
struct Worker {
    outbox: Sender<Reply>,
    given_up: Arc<AtomicU64>,
}

impl Worker {
    fn name_locally(self, inbox: Receiver<Batch>, mut kernel: Option<RunningKernel>) {
        let mut downloader = None;
        while let Some(mut batch) = self.next_batch(&inbox, kernel.as_mut()) {
            let mut answers = Answers::default();
            if let Some(kernel) = &mut kernel {
                answers.catching_panics(KERNEL_MODULE, |answers| kernel.name(batch.number, &batch.in_kernel, answers));
                if batch.is_last || kernel.time_to_next_read() == Some(Duration::ZERO) {
                    self.name_postponed(kernel);
                }
            }
            // Neighbouring addresses share their debug info, which is then at hand.
            batch.in_files.sort_unstable_by_key(|question| (question.object.key, question.address));
            for questions in self.by_file(&batch) {
                let object = &questions[0].object;
                answers.catching_panics(&object.module.path, |answers| {
                    answers.name_in_file(object, &object.symbols, questions)
                });
            }

            batch.in_files.retain(|question| question.object.wants_download());
            if !batch.in_files.is_empty() && downloader.is_none() {
                downloader = self.clone().start_downloader().ok();
            }
            let download_follows = !batch.in_files.is_empty() && downloader.is_some();
            let _ = self.outbox.send(Reply {
                batch: batch.number,
                source: Source::ThisMachine { download_follows },
                answers,
            });
            if download_follows && let Some((downloads, _)) = &downloader {
                let _ = downloads.send(batch);
            }
        }
        if let Some((downloads, thread)) = downloader {
            drop(downloads);
            let _ = thread.join();
        }
    }

    /// Waits for a batch. Meanwhile it answers the postponed questions, when that is due.
    fn next_batch(&self, inbox: &Receiver<Batch>, kernel: Option<&mut RunningKernel>) -> Option<Batch> {
        if let Some(kernel) = kernel
            && let Some(pause) = kernel.time_to_next_read()
        {
            match inbox.recv_timeout(pause) {
                Err(RecvTimeoutError::Timeout) => self.name_postponed(kernel),
                received => return received.ok(),
            }
        }
        inbox.recv().ok()
    }

    fn name_postponed(&self, kernel: &mut RunningKernel) {
        let mut replies = Vec::new();
        let mut of_panic = Answers::default();
        of_panic.catching_panics(KERNEL_MODULE, |_| replies = kernel.name_postponed());
        replies.retain(|&(batch, _)| batch > self.given_up.load(Ordering::Relaxed));
        if !of_panic.notices.is_empty() {
            // A notice belongs to no batch.
            replies.push((0, of_panic));
        }
        for (batch, answers) in replies {
            let _ = self.outbox.send(Reply { batch, source: Source::KernelList, answers });
        }
    }

    fn start_downloader(self) -> io::Result<(Sender<Batch>, JoinHandle<()>)> {
        let (downloads, inbox) = channel();
        let (thread, _) = spawn_thread("download", move || self.name_from_downloads(inbox))?;
        Ok((downloads, thread))
    }

    fn name_from_downloads(self, inbox: Receiver<Batch>) {
        for batch in inbox {
            let mut answers = Answers::default();
            for questions in self.by_file(&batch) {
                let object = &questions[0].object;
                answers.catching_panics(&object.module.path, |answers| {
                    answers.name_in_file(object, object.downloading_symbols(), questions);
                });
            }
            let _ = self.outbox.send(Reply { batch: batch.number, source: Source::Download, answers });
        }
    }

    /// A sorted batch's questions about each file in turn, for as long as the batch is wanted.
    fn by_file<'a>(&'a self, batch: &'a Batch) -> impl Iterator<Item = &'a [FileQuestion]> {
        let mut files = batch.in_files.chunk_by(|a, b| a.object.key == b.object.key);
        std::iter::from_fn(
            move || if batch.number > self.given_up.load(Ordering::Relaxed) { files.next() } else { None },
        )
    }
}

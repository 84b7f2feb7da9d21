//! The thread that names new locations, so that parsing DWARF delays no sample.

use std::io;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use nperf_sampler::spawn_thread;
use nperf_symbolize::{ElfAddress, Frame, KernelSymbol, KernelSymbols};

use super::objects::Object;
use crate::profile::Subject;
use crate::profile::quality::Warning;
use crate::profile::tables::LocationId;

pub(super) const KERNEL_MODULE: &str = "[kernel.kallsyms]";

pub(super) struct Question {
    pub location: LocationId,
    /// `None` is the kernel.
    pub object: Option<Arc<Object>>,
    pub address: u64,
    /// Where the unwind entry that covers the address starts.
    pub start: Option<u64>,
}

#[derive(Default)]
pub(super) struct Answers {
    /// Each location, where its function starts, and its part of `frames`.
    pub names: Vec<(LocationId, u64, Range<usize>)>,
    pub frames: Vec<Frame>,
    /// How far into the kernel or its module each location there is.
    pub kernel_offsets: Vec<(LocationId, u64)>,
    pub warnings: Vec<Warning>,
}

impl Answers {
    fn warn(&mut self, module: &str, text: String) {
        self.warnings.push(Warning { subject: Subject::Module(module.into()), text });
    }
}

pub(super) struct Namer {
    pub tid: u32,
    unsent: Vec<Question>,
    /// How many lots of questions were sent, and how many answered.
    sent: u64,
    answered: u64,
    /// The lots up to this one are no longer wanted.
    given_up: Arc<AtomicU64>,
    questions: Option<Sender<Vec<Question>>>,
    answers: Receiver<Answers>,
    thread: Option<JoinHandle<()>>,
}

impl Namer {
    /// `same_kernel` is whether kernel addresses are those of the running kernel. Its symbols are kept between
    /// runs in `cache`.
    pub fn start(same_kernel: bool, cache: Option<PathBuf>) -> io::Result<Self> {
        let (questions, inbox) = channel::<Vec<Question>>();
        let (outbox, answers) = channel();
        let given_up = Arc::new(AtomicU64::new(0));
        let kernel = (!same_kernel).then_some(None);
        let mut worker = Worker { kernel, kept: None, cache, lot: 0, given_up: given_up.clone() };
        let (thread, tid) = spawn_thread("name", move || {
            let _ = inbox.iter().try_for_each(|lot| outbox.send(worker.answer(lot)));
        })?;
        let (questions, thread) = (Some(questions), Some(thread));
        Ok(Self { tid, unsent: Vec::new(), sent: 0, answered: 0, given_up, questions, answers, thread })
    }

    pub fn ask(&mut self, question: Question) {
        self.unsent.push(question);
    }

    /// Sends the questions asked so far. Returns a ticket for [`Self::has_answered`].
    pub fn send(&mut self) -> u64 {
        if let Some(questions) = &self.questions
            && !self.unsent.is_empty()
        {
            self.sent += u64::from(questions.send(std::mem::take(&mut self.unsent)).is_ok());
        }
        self.sent
    }

    pub fn has_answered(&self, ticket: u64) -> bool {
        self.answered.max(self.given_up.load(Ordering::Relaxed)) >= ticket
    }

    /// No question so far will get an answer.
    pub fn give_up(&mut self) {
        self.unsent.clear();
        self.given_up.store(self.sent, Ordering::Relaxed);
    }

    /// The answers to the next lot. If one is due, it waits that long for them.
    pub fn receive(&mut self, patience: Duration) -> Option<Answers> {
        let patience = if self.has_answered(self.sent) { Duration::ZERO } else { patience };
        match self.answers.recv_timeout(patience) {
            Ok(answers) => {
                self.answered += 1;
                let is_wanted = self.answered > self.given_up.load(Ordering::Relaxed);
                Some(if is_wanted { answers } else { Answers { warnings: answers.warnings, ..Answers::default() } })
            }
            Err(_) => None,
        }
    }
}

impl Drop for Namer {
    fn drop(&mut self) {
        self.give_up();
        self.questions = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

struct Worker {
    /// Read when first needed.
    kernel: Option<Option<KernelSymbols>>,
    /// What an earlier run left in `cache`, which mostly spares reading the kernel's list.
    kept: Option<KernelSymbols>,
    cache: Option<PathBuf>,
    /// The number of the lot in hand.
    lot: u64,
    given_up: Arc<AtomicU64>,
}

impl Worker {
    fn answer(&mut self, mut questions: Vec<Question>) -> Answers {
        let key = |question: &Question| question.object.as_ref().map(|object| object.key);
        // Neighbouring addresses share their debug info, which is then at hand.
        questions.sort_unstable_by_key(|question| (key(question), question.address));
        let mut answers = Answers::default();
        self.lot += 1;
        for questions in questions.chunk_by(|a, b| key(a) == key(b)) {
            if self.lot <= self.given_up.load(Ordering::Relaxed) {
                break;
            }
            let object = questions[0].object.as_deref();
            // A file that trips a parser must cost only its own names. Those that are in `answers` are whole.
            let outcome = catch_unwind(AssertUnwindSafe(|| match object {
                Some(object) => name_in_file(object, questions, &mut answers),
                None => self.name_in_kernel(questions, &mut answers),
            }));
            if outcome.is_err() {
                let path = object.map_or(KERNEL_MODULE, |object| &object.module.path);
                answers.warn(
                    path,
                    format!("some frames of {path} have no names, as naming them panicked; this is a bug in nperf"),
                );
            }
        }
        answers
    }

    fn name_in_kernel(&mut self, questions: &[Question], answers: &mut Answers) {
        if self.kernel.is_none() && self.kept.is_none() {
            self.kept = self.cache.as_deref().and_then(KernelSymbols::kept_in);
        }
        let kept = self.kept.as_ref();
        for question in questions {
            let load = || {
                let warning = |cause| format!("kernel frames have no names: {cause}");
                let symbols =
                    KernelSymbols::load().map_err(|cause| answers.warn(KERNEL_MODULE, warning(cause))).ok()?;
                self.cache.iter().filter(|_| kept.is_none()).for_each(|folder| symbols.keep_in(folder));
                Some(symbols)
            };
            let symbol = match kept.and_then(|kept| kept.lookup(question.address)) {
                None => {
                    self.kernel.get_or_insert_with(load).as_ref().and_then(|kernel| kernel.lookup(question.address))
                }
                found => found,
            };
            if let Some(symbol) = symbol {
                let at = answers.frames.len();
                answers.frames.push(kernel_frame(&symbol));
                answers.names.push((question.location, symbol.start - symbol.base, at..at + 1));
                answers.kernel_offsets.push((question.location, question.address - symbol.base));
            }
        }
    }
}

pub(super) fn kernel_frame(symbol: &KernelSymbol<'_>) -> Frame {
    Frame { function: symbol.name.into(), file: symbol.module.map(Into::into), line: 0 }
}

fn name_in_file(object: &Object, questions: &[Question], answers: &mut Answers) {
    let named_before = answers.names.len();
    for question in questions {
        let at = answers.frames.len();
        let start =
            object.symbols.lookup(ElfAddress(question.address), question.start.map(ElfAddress), &mut answers.frames);
        if let Some(start) =
            start.map(|start| start.0).or(question.start).or((answers.frames.len() > at).then_some(question.address))
        {
            answers.names.push((question.location, start, at..answers.frames.len()));
        }
    }
    let path = &object.module.path;
    for warning in object.symbols.take_warnings() {
        answers.warn(path, warning);
    }
    if !object.is_intact() {
        answers.names.truncate(named_before);
        answers.warn(
            path,
            format!("{path} was overwritten in place during the recording, so some of its frames have no names"),
        );
    }
}

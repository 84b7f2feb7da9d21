//! The thread that names new locations, so that parsing DWARF delays no sample.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};

use nperf_sampler::THREAD_PREFIX;
use nperf_symbolize::{ElfAddress, Frame, KernelSymbols};

use super::objects::Object;
use crate::profile::tables::LocationId;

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
    pub warnings: Vec<String>,
}

pub(super) struct Namer {
    unsent: Vec<Question>,
    /// How many lots of questions were sent, and how many answered.
    sent: u64,
    answered: u64,
    questions: Option<Sender<Vec<Question>>>,
    answers: Receiver<Answers>,
    abandoned: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Namer {
    /// `same_kernel` is whether kernel addresses are those of the running kernel. Its symbols are kept between
    /// runs in `cache`.
    pub fn start(same_kernel: bool, cache: Option<PathBuf>) -> io::Result<Self> {
        let ((questions, inbox), (outbox, answers)) = (channel::<Vec<Question>>(), channel());
        let abandoned = Arc::new(AtomicBool::new(false));
        let mut worker =
            Worker { kernel: (!same_kernel).then_some(None), kept: None, cache, abandoned: abandoned.clone() };
        let thread = thread::Builder::new().name(format!("{THREAD_PREFIX}name")).spawn(move || {
            let _ = inbox.iter().try_for_each(|lot| outbox.send(worker.answer(lot)));
        })?;
        let (questions, thread) = (Some(questions), Some(thread));
        Ok(Self { unsent: Vec::new(), sent: 0, answered: 0, questions, answers, abandoned, thread })
    }

    pub fn ask(&mut self, question: Question) {
        self.unsent.push(question);
    }

    /// Sends the questions asked so far. Returns a ticket for [`Self::has_answered`].
    pub fn send(&mut self) -> u64 {
        if let Some(questions) = self.questions.as_ref().filter(|_| !self.unsent.is_empty()) {
            self.sent += u64::from(questions.send(std::mem::take(&mut self.unsent)).is_ok());
        }
        self.sent
    }

    pub fn has_answered(&self, ticket: u64) -> bool {
        self.answered >= ticket || self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// With `wait`, gives `None` only when all that was sent is answered.
    pub fn receive(&mut self, wait: bool) -> Option<Answers> {
        let answers =
            if wait && self.answered < self.sent { self.answers.recv().ok() } else { self.answers.try_recv().ok() };
        self.answered += u64::from(answers.is_some());
        answers
    }
}

impl Drop for Namer {
    fn drop(&mut self) {
        self.abandoned.store(true, Ordering::Relaxed);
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
    abandoned: Arc<AtomicBool>,
}

impl Worker {
    fn answer(&mut self, mut questions: Vec<Question>) -> Answers {
        let key = |question: &Question| question.object.as_ref().map(|object| object.key);
        // Neighbouring addresses share their debug info, which is then at hand.
        questions.sort_unstable_by_key(|question| (key(question), question.address));
        let mut answers = Answers::default();
        for questions in questions.chunk_by(|a, b| key(a) == key(b)) {
            match &questions[0].object {
                _ if self.abandoned.load(Ordering::Relaxed) => break,
                Some(object) => name_in_file(object, questions, &mut answers),
                None => self.name_in_kernel(questions, &mut answers),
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
                let symbols = KernelSymbols::load().map_err(|cause| answers.warnings.push(warning(cause))).ok()?;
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
                answers.frames.push(Frame {
                    function: symbol.name.into(),
                    file: symbol.module.map(Into::into),
                    line: 0,
                });
                answers.names.push((question.location, symbol.start, at..at + 1));
            }
        }
    }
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
    answers.warnings.extend(object.symbols.take_warnings());
    if !object.is_intact() {
        answers.names.truncate(named_before);
        answers.warnings.push(format!(
            "{} was overwritten in place during the recording, so some of its frames have no names",
            object.module.path
        ));
    }
}

//! Finds out, on a thread of its own, which programs have an allocator built in. Most have no symbols to tell by.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender, channel};

use memchr::memmem;
use nperf_sampler::spawn_thread;

use crate::base::HeapObstacle;

/// Text that each has in its messages or its tables. It is spelled backwards, so that nperf does not find it in itself.
const SIGNS: [(&str, HeapObstacle); 4] = [
    (" :>collamej<", HeapObstacle::OwnAllocator(Some("jemalloc"))),
    (" :gninraw :collamim", HeapObstacle::OwnAllocator(Some("mimalloc"))),
    ("cc.collamct/", HeapObstacle::OwnAllocator(Some("tcmalloc"))),
    (":fnidliub oG ", HeapObstacle::Go),
];
const LONGEST_SIGN: usize = 32;
const PIECE_BYTES: u64 = 1 << 20;

pub(super) struct Question {
    pub program: String,
    pub path: PathBuf,
    /// What to report if no known allocator is found.
    pub otherwise: Option<HeapObstacle>,
}

pub(super) struct AllocatorSearch {
    questions: Sender<Question>,
    answers: Receiver<(String, HeapObstacle)>,
}

impl AllocatorSearch {
    pub fn start() -> std::io::Result<Self> {
        let (questions, inbox) = channel();
        let (outbox, answers) = channel();
        spawn_thread("search", move || {
            for Question { program, path, otherwise } in inbox {
                let obstacle = match (allocator_in(&path), otherwise) {
                    // Another allocator would not help it.
                    (Some(HeapObstacle::OwnAllocator(_)), Some(HeapObstacle::Static)) => Some(HeapObstacle::Static),
                    (found, otherwise) => found.or(otherwise),
                };
                if obstacle.is_some_and(|obstacle| outbox.send((program, obstacle)).is_err()) {
                    return;
                }
            }
        })?;
        Ok(Self { questions, answers })
    }

    pub fn ask(&self, question: Question) {
        let _ = self.questions.send(question);
    }

    pub fn ready_answers(&self) -> impl Iterator<Item = (String, HeapObstacle)> {
        self.answers.try_iter()
    }

    /// Waits for each.
    pub fn last_answers(self) -> impl Iterator<Item = (String, HeapObstacle)> {
        drop(self.questions);
        self.answers.into_iter()
    }
}

fn allocator_in(path: &Path) -> Option<HeapObstacle> {
    let size = path.metadata().ok().filter(std::fs::Metadata::is_file)?.len();
    let mut file = File::open(path).ok()?.take(size);
    let signs = SIGNS.map(|(backwards, obstacle)| (backwards.bytes().rev().collect::<Vec<_>>(), obstacle));
    let mut piece = Vec::new();
    while (&mut file).take(PIECE_BYTES).read_to_end(&mut piece).ok()? > 0 {
        if let Some((_, obstacle)) = signs.iter().find(|(sign, _)| memmem::find(&piece, sign).is_some()) {
            return Some(obstacle.clone());
        }
        piece.drain(..piece.len().saturating_sub(LONGEST_SIGN));
    }
    None
}

/// The allocator that a shared library is, by its path. Each has an `operator new` that does not call `malloc`.
pub(super) fn allocator_library(path: &Path) -> Option<&'static str> {
    let name = path.file_name()?.to_str()?.strip_prefix("lib")?;
    ["jemalloc", "mimalloc", "tcmalloc"].into_iter().find(|allocator| name.starts_with(allocator))
}

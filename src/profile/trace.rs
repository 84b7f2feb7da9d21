//! A trace: all that samples or waits can have in common, and so the key that they are added up by.

use super::cut::Cut;
use super::gap::Gap;
use super::kinds::{BORROWED, State, UNCERTAIN};
use super::table::{SpanId, StackId, ThreadId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Trace {
    pub thread: ThreadId,
    pub span: SpanId,
    pub stack: StackId,
    pub state: State,
    /// Why the outer frames are not known, if they are not.
    pub cut: Option<Cut>,
    /// Why time in [`State::Unsampled`] has no sample, if that is known.
    pub gap: Option<Gap>,
    pub completion: Completion,
    /// The default, for time on a CPU.
    pub wait: WaitFacts,
}

/// Where the frames beyond the kernel's copy of the stack come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Completion {
    /// There are none.
    None,
    /// They were read from the live stack.
    Stitched,
    /// They are the only callers that other samples showed at the same place.
    Learned,
}

/// How much is known of a wait.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct WaitFacts {
    pub source: StackSource,
    /// The thread's stack pointer, less the one at its first wait. With the innermost frame, it nearly always tells
    /// which stack a wait had. It is kept only until readers have estimated the stacks that are missing.
    pub stack_pointer: Option<i32>,
    /// An entry is the sum of several waits within one millisecond.
    pub is_sum: bool,
    /// Records were lost, so the thread may have run in between.
    pub is_uncertain: bool,
    /// Only a critical path says what its waits were for.
    pub ending: Option<Ending>,
}

/// What a wait on a critical path was for, if that was no thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Ending {
    Timer,
    Disk,
    Network,
    /// It had been woken, and lacked only a CPU.
    Runnable,
    /// A future was pending, and its waker is not known.
    Await,
}

impl Ending {
    /// Files store each as its place in this list, so it can only grow at the end.
    pub const ALL: [Self; 5] = [Self::Timer, Self::Disk, Self::Network, Self::Runnable, Self::Await];

    /// The leaf frame that shows it, in place of that of the state.
    pub fn marker(self) -> &'static str {
        match self {
            Self::Timer => "[timer]",
            Self::Disk => "[disk]",
            Self::Network => "[network]",
            Self::Runnable => "[runnable]",
            Self::Await => "[await]",
        }
    }
}

/// Where a wait's stack comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum StackSource {
    /// It was read during this very wait.
    #[default]
    Own,
    /// It was not read. The stack has at most the innermost user frame and the kernel's frames.
    Missing,
    /// Some or all of its frames are those of a similar wait, or of the sample before it.
    Borrowed,
}

impl Trace {
    /// A whole stack outside any span.
    pub fn new(thread: ThreadId, stack: StackId, state: State) -> Self {
        let wait = WaitFacts::default();
        Self { thread, span: SpanId::NONE, stack, state, cut: None, gap: None, completion: Completion::None, wait }
    }

    /// Whether the recorder may still change its stack, when it learns more of the place where the kernel's copy ended.
    pub fn is_revisable(&self) -> bool {
        self.completion == Completion::Learned || matches!(self.cut, Some(Cut::StackChanged | Cut::AmbiguousCaller))
    }

    /// Why this time on a CPU is in no sample. `None` for a sample or a wait.
    pub fn unsampled_because(&self) -> Option<Gap> {
        match self.state {
            State::Kernel => Some(Gap::HiddenKernel),
            State::Unsampled => Some(self.gap.unwrap_or(Gap::Unstated)),
            State::Running | State::Blocked | State::Preempted => None,
        }
    }

    /// The frames that every output shows after the stack, outermost first. The state is always the last.
    pub fn leaf_markers(&self) -> impl DoubleEndedIterator<Item = &'static str> + use<> {
        let borrowed = (self.wait.source == StackSource::Borrowed).then_some(BORROWED);
        let uncertain = self.wait.is_uncertain.then_some(UNCERTAIN);
        [borrowed, uncertain, self.wait.ending.map(Ending::marker).or(self.state.marker())].into_iter().flatten()
    }
}

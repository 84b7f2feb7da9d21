//! The file formats, one file each. A writer reads a [`Profile`](crate::Profile) and knows nothing of sampling.

use crate::profile::tables::Thread;

/// What the root frame of a stack is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub(crate) enum GroupBy {
    /// The thread's name
    #[default]
    Name,
    /// The thread's name and id
    Tid,
    /// The process's name and id
    Process,
    /// No root frame
    None,
}

impl GroupBy {
    pub fn root(self, thread: &Thread) -> Option<String> {
        match self {
            Self::Name => Some(thread.name.to_string()),
            Self::Tid => Some(format!("{}-{}", thread.name, thread.tid)),
            Self::Process => Some(format!("{}-{}", thread.process, thread.pid)),
            Self::None => None,
        }
    }
}

/// How to present a profile. A format takes what applies to it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Style {
    pub title: Option<String>,
    pub group_by: GroupBy,
    /// Weigh by the number of samples, whatever the event.
    pub count_samples: bool,
}

//! The choices in how a profile is presented.

use crate::analysis::groups::Grouping;
use crate::base::Vocabulary;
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
    /// The tokio task, named for its outermost async function, or else the thread's name
    Task,
    /// The executable or library that the time was spent in
    Module,
    /// No root frame
    None,
}

impl GroupBy {
    /// What a profile has to be filtered by before it is written in this way.
    pub fn grouping(self) -> Option<Grouping> {
        match self {
            Self::Task => Some(Grouping::Task),
            Self::Module => Some(Grouping::Module),
            Self::Name | Self::Tid | Self::Process | Self::None => None,
        }
    }

    /// The text of the frame that a thread's stacks begin with, if they get one.
    pub fn root(self, thread: &Thread) -> Option<String> {
        if self.grouping().is_some()
            && let Some(group) = &thread.group
        {
            return Some(group.to_string());
        }
        if self == Self::None || !thread.is_known() {
            return None;
        }
        let text = if self == Self::Tid && thread.has_ids() {
            format!("{}-{}", thread.name, thread.tid)
        } else if self == Self::Process && thread.has_ids() {
            format!("{}-{}", thread.process, thread.pid)
        } else if thread.name.trim().is_empty() {
            "[unnamed]".into()
        } else {
            thread.name.to_string()
        };
        Some(text)
    }
}

/// How to present a profile. A format takes what applies to it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Style {
    pub title: Option<String>,
    pub group_by: GroupBy,
    /// Weigh by the number of samples, whatever the event.
    pub count_samples: bool,
    pub svg: SvgStyle,
    #[cfg(feature = "html")]
    pub page: PageStyle,
    /// What advice calls the settings of a recording.
    pub vocabulary: Vocabulary,
}

/// What only the SVG flame graph takes.
#[derive(Clone, Debug, Default)]
pub(crate) struct SvgStyle {
    /// In pixels.
    pub width: Option<usize>,
    pub inverted: bool,
    /// The name of one of inferno's.
    pub palette: Option<String>,
    /// Colour by flamegraph.pl's hash of the name.
    pub hash: bool,
    /// In percent.
    pub min_width: Option<f64>,
}

/// What only the interactive page takes.
#[cfg(feature = "html")]
#[derive(Clone, Debug, Default)]
pub(crate) struct PageStyle {
    /// Put in the source and the instructions of the hottest functions. The folders are searched for their binaries.
    #[cfg(feature = "cli")]
    pub with_code: Option<Vec<std::path::PathBuf>>,
    /// The relative URL of the list that the page is on.
    pub index_link: Option<String>,
    /// For the two series of a diff, what `web/src/payload.js` calls a `Comparison`.
    pub comparison: Option<serde_json::Value>,
}

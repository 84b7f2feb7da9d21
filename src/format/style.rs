//! The choices in how a profile is presented.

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
    /// No root frame
    None,
}

impl GroupBy {
    /// The text of the frame that a thread's stacks begin with, if they get one.
    pub fn root(self, thread: &Thread) -> Option<String> {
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

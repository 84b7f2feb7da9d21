//! The file formats, one file each. A writer reads a [`Profile`](crate::Profile) and knows nothing of sampling.

#[cfg(feature = "cli")]
pub(crate) mod claim;
pub(crate) mod expansion;
pub(crate) mod file;
#[cfg(feature = "firefox")]
mod firefox;
mod folded;
pub(crate) mod frames;
mod gunzip;
#[cfg(feature = "html")]
pub(crate) mod html;
pub(crate) mod native;
mod open;
#[cfg(feature = "perf-data")]
mod perf_data;
#[cfg(feature = "pprof")]
mod pprof;
mod save;
#[cfg(feature = "cli")]
pub(crate) mod script;
#[cfg(feature = "speedscope")]
mod speedscope;
#[cfg(feature = "svg")]
pub(crate) mod svg;
#[cfg(test)]
mod tests;
#[cfg(any(feature = "speedscope", feature = "firefox"))]
mod timeline;
pub(crate) mod tree;

#[cfg(feature = "perf-data")]
pub(crate) use open::Origin;
#[cfg(test)]
pub(crate) use open::read;
#[cfg(any(test, feature = "cli"))]
pub(crate) use save::FORMATS;
pub use save::Format;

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
        let has_ids = thread.has_ids();
        match self {
            Self::None => None,
            _ if !thread.is_known() => None,
            Self::Tid if has_ids => Some(format!("{}-{}", thread.name, thread.tid)),
            Self::Process if has_ids => Some(format!("{}-{}", thread.process, thread.pid)),
            _ if thread.name.trim().is_empty() => Some("[unnamed]".into()),
            _ => Some(thread.name.to_string()),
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
    pub svg: SvgStyle,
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

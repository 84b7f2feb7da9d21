//! The file formats, one file each. A writer reads a [`Profile`](crate::Profile) and knows nothing of sampling.

#[cfg(feature = "cli")]
pub(crate) mod claim;
pub(crate) mod expansion;
pub(crate) mod file;
#[cfg(feature = "firefox")]
mod firefox;
pub(crate) mod folded;
pub(crate) mod frames;
#[cfg(feature = "html")]
pub(crate) mod html;
pub(crate) mod magic;
pub(crate) mod native;
#[cfg(feature = "pprof")]
pub(crate) mod pprof;
mod save;
pub(crate) mod script;
#[cfg(feature = "speedscope")]
mod speedscope;
mod style;
#[cfg(feature = "svg")]
pub(crate) mod svg;
#[cfg(test)]
mod tests;
pub(crate) mod text_input;
#[cfg(any(feature = "speedscope", feature = "firefox"))]
mod timeline;
pub(crate) mod tree;

#[cfg(any(test, feature = "cli"))]
pub(crate) use save::FORMATS;
pub use save::Format;
#[cfg(any(test, feature = "cli"))]
pub(crate) use style::{GroupBy, Style};
#[cfg(feature = "cli")]
pub(crate) use style::{PageStyle, SvgStyle};

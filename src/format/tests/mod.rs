//! Tests of the formats.

mod files;
#[cfg(feature = "firefox")]
mod firefox;
mod folded;
mod heap;
mod made_up;
mod marks;
mod merge;
mod native;
#[cfg(feature = "pprof")]
mod pprof;
mod script;
#[cfg(feature = "speedscope")]
mod speedscope;
#[cfg(feature = "svg")]
mod svg;

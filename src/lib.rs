//! A sampling profiler for Linux.

#![allow(dead_code, unused_imports, unreachable_code, unused_variables)]

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod error;
mod format;
mod glob;
mod pipeline;
mod profile;
mod profiler;
mod span;
mod text;

pub use error::{Error, ErrorKind, Result};
pub use format::Format;
pub use profile::{Filter, Frame, Profile, Sample, Stack, State, Unit};
pub use profiler::{Builder, Profiler};
#[cfg(feature = "tracing")]
pub use span::SpanLayer;
pub use span::{Span, Spanned, span, spanned};

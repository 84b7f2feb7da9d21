//! A sampling profiler for Linux that a program can link and leave on.
//!
//! It samples with `perf_event_open`, so it installs no signal handler and runs no code on the sampled threads.
//! It needs no frame pointers and prints nothing.
//!
//! ```
//! use std::time::{Duration, UNIX_EPOCH};
//!
//! # let folder = tempfile::tempdir()?;
//! # std::env::set_current_dir(&folder)?;
//! # fn produce_block() {}
//! let profiler = nperf::Profiler::builder()
//!     .off_cpu(true)
//!     .history(Duration::from_secs(60))
//!     .on_slow_span("produce_block", Duration::from_millis(150), |profile| {
//!         let began = profile.started_at().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
//!         let name = format!("slow-block-{}.data", began.unwrap_or_default().as_nanos());
//!         if let Err(error) = profile.save(name) {
//!             eprintln!("{error}");
//!         }
//!     })
//!     .start()?;
//!
//! for _ in 0..10 {
//!     let _span = nperf::span("produce_block");
//!     produce_block();
//! }
//!
//! profiler.snapshot()?.save("so-far.folded")?;
//! profiler.stop()?.save("all.data")?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`Profiler`] makes a [`Profile`], which can be [saved](Profile::save), [opened](Profile::open),
//! [filtered](Profile::filter) and [walked](Profile::stacks). [`span`] and [`spanned`] label samples, and
//! [`Heap`] samples allocations. [`expose`] shows both to a profiler outside the process.
//!
//! # Features
//!
//! With `default-features = false`, nperf samples, and saves and opens its native format and folded stacks.
//!
//! | feature | adds |
//! |---|---|
//! | `svg`, `html`, `pprof`, `speedscope`, `firefox` | that [`Format`] |
//! | `perf-data` | opening perf's own `perf.data` |
//! | `preload` | sampling the heap of a command that [`Builder::spawn`] launches |
//! | `regex` | the [`Filter`]s that match frames |
//! | `tracing` | `SpanLayer`, which turns `tracing`'s spans into nperf's |
//! | `cli` (default) | the `nperf` command, and with it all of the above but `tracing` |
//! | `debuginfod` | lets the command download debug info |

#![cfg_attr(not(feature = "cli"), allow(dead_code, reason = "some of the model serves only formats and commands"))]

#[cfg(not(all(target_os = "linux", target_endian = "little", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!(
    "nperf runs on Linux, on x86-64 and arm64; depend on it under `[target.'cfg(target_os = \"linux\")'.dependencies]`"
);

// A module imports only from those above it.
mod base;

mod profile;

mod analysis;

mod format;

mod instrument;

mod machine;

mod code;

mod tasks;

mod stacks;

mod account;

mod pipeline;

mod import;

#[cfg(feature = "cli")]
mod archive;

mod profiler;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;

pub use analysis::Filter;
pub use base::{Error, ErrorKind, Result};
pub use format::Format;
#[cfg(feature = "tracing")]
pub use instrument::SpanLayer;
pub use instrument::{Heap, Span, Spanned, expose, span, span_with, spanned, spanned_with};
#[cfg(fuzzing)]
#[doc(hidden)]
pub use instrument::{read_heap_scribbles, read_scribbles};
pub use profile::marks::SpanInstance;
pub use profile::{Frame, Profile, Sample, Stack, State, Unit};
pub use profiler::{Builder, Layout, Profiler};

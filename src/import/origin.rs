//! Where a profile comes from.

use std::time::SystemTime;

use nperf_symbolize::Search;

#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "perf-data"), allow(dead_code))]
pub(crate) struct Origin<'a> {
    /// What messages call it.
    pub name: &'a str,
    /// When it was last written, or a later time.
    pub written: SystemTime,
    /// Where to look for the binaries and debug files of a `perf.data`.
    pub search: &'a Search,
}

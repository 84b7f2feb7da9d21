//! Where the commands look for debug files.

use std::path::PathBuf;

use nperf_symbolize::Search;

#[cfg(feature = "debuginfod")]
use super::debuginfod::fetcher;
use crate::cli::ui::Console;

/// Looks in the usual places, in `folders`, and on the servers in `DEBUGINFOD_URLS`.
pub(crate) fn debug_search(folders: &[PathBuf], console: Console) -> Search {
    Search { debug_dirs: folders.to_vec(), fetch: fetcher(console), ..Search::default() }
}

#[cfg(not(feature = "debuginfod"))]
fn fetcher(console: Console) -> Option<nperf_symbolize::Fetch> {
    if std::env::var_os("DEBUGINFOD_URLS").is_some() {
        console.detail("DEBUGINFOD_URLS is not used: this nperf was built without the `debuginfod` feature");
    }
    None
}

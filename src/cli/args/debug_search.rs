//! Where the commands look for debug files.

use std::path::PathBuf;

use nperf_symbolize::Search;

#[cfg(feature = "debuginfod")]
use super::debuginfod::fetcher;
use crate::cli::ui::Console;
use crate::{Error, Filter, Profile, Result};

/// Looks in the usual places, in `folders`, and on the servers in `DEBUGINFOD_URLS`.
pub(crate) fn debug_search(folders: &[PathBuf], console: Console) -> Search {
    Search { debug_dirs: folders.to_vec(), fetch: fetcher(console), ..Search::default() }
}

/// Names what the profile has no names or lines for, from `folders` and from the servers.
pub(crate) fn with_debug_names(mut profile: Profile, folders: &[PathBuf], console: Console) -> Result<Profile> {
    let search = &debug_search(folders, console);
    if folders.is_empty() && search.fetch.is_none() {
        return Ok(profile);
    }
    for folder in &search.debug_dirs {
        std::fs::read_dir(folder).map_err(|cause| {
            Error::io(format_args!("read the folder {}", folder.display()), &cause)
                .with_cure("give --debug-dir a folder that holds debug files or unstripped binaries")
        })?;
    }
    let renamed = profile.name_from_debug_files(search);
    console.warn_of_each(&renamed.warnings);
    for &missing in &renamed.missing {
        let module = &profile.tables.modules[missing];
        let is_file = module.path.contains('/');
        if !is_file {
            continue;
        }
        let id: String = module.build_id.iter().map(|byte| format!("{byte:02x}")).collect();
        let message = format!("no debug file has the build id of {}, {id}", module.path);
        // Once some file was named, the rest are most likely libraries that the user does not care for.
        if renamed.named == 0 && !search.debug_dirs.is_empty() {
            console.warn(message)
        } else {
            console.detail(message)
        }
    }
    // A copy leaves the stand-in names behind.
    profile.filter(&Filter::new())
}

#[cfg(not(feature = "debuginfod"))]
fn fetcher(console: Console) -> Option<nperf_symbolize::Fetch> {
    if std::env::var_os("DEBUGINFOD_URLS").is_some() {
        console.detail("DEBUGINFOD_URLS is not used: this nperf was built without the `debuginfod` feature");
    }
    None
}

//! The name that the program was called by.

use std::path::Path;

/// Whether the program was called through a link named `perf`, and so takes perf's defaults.
pub(crate) fn called_as_perf() -> bool {
    let Some(program) = std::env::args_os().next() else { return false };
    Path::new(&program).file_name() == Some("perf".as_ref())
}

//! Opens the native output that a recording is written to as it goes.

use std::io;
use std::path::{Path, PathBuf};

use super::names::set_aside;
use super::output::{cannot_write, display_name, stdout};
use super::plan::Outputs;
use crate::cli::os::called_as_perf;
use crate::cli::ui::Console;
use crate::format::file::{Destination, Earlier, has_contents, old_name};
use crate::profiler::NativeFile;
use crate::{Format, Result};

impl Outputs {
    /// Opens the first native output, to be written as the recording goes. A history needs a file that it can write
    /// afresh, so to a pipe it goes only at the end.
    pub fn open_stream(&mut self, console: Console) -> Result<Option<NativeFile>> {
        let Some(at) = self.list.iter().position(|output| output.format == Format::Native) else { return Ok(None) };
        let path = self.path(&self.list[at]);
        let name = display_name(path.as_deref());
        let refuse = |cause| cannot_write(path.as_deref(), &cause);
        let destination = path.as_deref().map(Destination::of).transpose().map_err(refuse)?;
        let stream = match destination {
            Some(Destination::File(file)) => self.open_regular(name, file, console).map_err(refuse)?,
            _ if self.has_history => return Ok(None),
            Some(pipe) => NativeFile::stream(name, move || pipe.replace(Earlier::Discard, |_| Ok(()))),
            None => NativeFile::stream(name, stdout),
        };
        self.list[at].is_streamed = true;
        Ok(Some(stream))
    }

    fn open_regular(&self, name: String, path: PathBuf, console: Console) -> io::Result<NativeFile> {
        let has_default_name = self.request.patterns.is_empty();
        if has_default_name {
            keep_earlier_recording(&path, console)?;
        }
        let empty_file = Destination::File(path.clone()).replace(Earlier::KeepProfile, |_| Ok(()))?;
        NativeFile::regular(name, path, empty_file)
    }
}

/// An incident cannot be recorded again, so no recording under the default name is ever lost to a later one.
fn keep_earlier_recording(file: &Path, console: Console) -> io::Result<()> {
    if !has_contents(file) {
        return Ok(());
    }
    // perf's scripts look for the last one in `perf.data.old`, so there it is the one before that needs a name.
    let earlier = if called_as_perf() { old_name(file) } else { file.to_owned() };
    if has_contents(&earlier) {
        let kept = set_aside(&earlier, file)?;
        console.say(format_args!("kept an earlier recording as {}", kept.file_name().unwrap_or_default().display()));
    }
    Ok(())
}

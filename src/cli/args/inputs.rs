//! The `-i` flag of the commands that read stored profiles.

use std::fs::File;
use std::io::IsTerminal;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use clap::Args;
use nperf_symbolize::Search;

use super::debug_search::debug_search;
use super::folders::Folders;
use super::show::ShowArgs;
use super::time_range::TimeRange;
use crate::cli::os::called_as_perf;
use crate::cli::outputs::Outputs;
use crate::cli::ui::Console;
use crate::import::{Origin, read_file};
use crate::{Error, ErrorKind, Profile, Result};

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Input")]
pub(crate) struct InputArgs {
    /// A native file, perf.data, `perf script` text, folded stacks, a folder of NAME.data files, or - for stdin;
    /// several merge [default: the newer of nperf.data and perf.data]
    #[arg(short, long, value_name = "FILE")]
    pub input: Vec<PathBuf>,
    #[command(flatten)]
    pub show: ShowArgs,
    /// Accepted for perf's sake
    #[arg(short, long, hide = true)]
    force: bool,
    /// Where to look for the binaries and debug files of a perf.data.
    #[arg(skip)]
    pub debug_dirs: Vec<PathBuf>,
    /// How much of a folder is read before and after the time that is asked for.
    #[arg(skip)]
    pub margin: Duration,
}

impl InputArgs {
    /// Reads the inputs as one profile, unless one of `outputs` would replace one of them.
    ///
    /// Of a folder, only the files around `time` are read. It is changed to the instants that it means there.
    pub fn load(&self, outputs: &Outputs, time: &mut Option<TimeRange>, console: Console) -> Result<Profile> {
        let paths = if self.input.is_empty() { vec![implied_input(console)?.into()] } else { self.input.clone() };
        let folders = Folders::among(&paths, time, self.margin)?;
        let files: Vec<_> = paths.iter().chain(folders.files()).cloned().collect();
        for output in outputs.displaced_files() {
            refuse_to_replace(&files, &output)?;
        }
        let search = debug_search(&self.debug_dirs, console);
        let mut profiles = folders.open_beside(&paths, |path| open_with(path, &search))?;
        for (name, profile) in &mut profiles {
            self.show.apply(profile, name)?;
        }
        if profiles.len() == 1 { Ok(profiles.swap_remove(0).1) } else { Profile::merge(profiles) }
    }
}

fn implied_input(console: Console) -> Result<&'static Path> {
    // perf reads a pipe on stdin. But one may stay silent for ever, as under ssh, so a file comes first.
    let is_piped = called_as_perf() && is_stdin_a_pipe();
    let path = match default_input() {
        Ok(path) => path,
        Err(_) if is_piped => Path::new("-"),
        Err(error) => return Err(error),
    };
    if is_piped && path != "-" {
        console.say("reading perf.data; give `-i -` to read the pipe on stdin");
    } else {
        console.detail(format_args!("reading {}", path.display()));
    }
    Ok(path)
}

/// Fails if `output` is one of the inputs, under any name.
pub(crate) fn refuse_to_replace(inputs: &[PathBuf], output: &Path) -> Result<()> {
    let Some(displaced) = identity(output) else { return Ok(()) };
    if !inputs.iter().any(|input| identity(input) == Some(displaced)) {
        return Ok(());
    }
    let message = format!("will not replace {}, which is an input", output.display());
    Err(Error::new(ErrorKind::InvalidInput, message).with_cure("give the output another name"))
}

/// The device and inode of a regular file, or of stdin for `-`.
fn identity(path: &Path) -> Option<(u64, u64)> {
    let metadata = if path == "-" { stdin().ok()?.metadata().ok()? } else { path.metadata().ok()? };
    metadata.is_file().then(|| (metadata.dev(), metadata.ino()))
}

/// Opens a file, or the files of a folder that `time` needs, as [`InputArgs::load`] does.
pub(crate) fn open_during(path: &Path, time: &mut Option<TimeRange>) -> Result<Profile> {
    let paths = [path.to_owned()];
    Ok(Folders::among(&paths, time, Duration::ZERO)?.open_beside(&paths, open)?.swap_remove(0).1)
}

/// Opens a file, or stdin for `-`.
pub(crate) fn open(path: &Path) -> Result<Profile> {
    open_with(path, &Search::default())
}

fn open_with(path: &Path, search: &Search) -> Result<Profile> {
    nperf_symbolize::guard_mappings();
    if path != "-" {
        Profile::open_with(path, search)
    } else if std::io::stdin().is_terminal() {
        Err(Error::new(ErrorKind::InvalidInput, "cannot read a profile from a terminal")
            .with_cure("pipe one in, or name a file with -i"))
    } else {
        read_file(&stdin()?, Origin { name: "stdin", written: SystemTime::now(), search })
    }
}

fn stdin() -> Result<File> {
    std::io::stdin().as_fd().try_clone_to_owned().map(File::from).map_err(|cause| Error::io("read stdin", &cause))
}

fn is_stdin_a_pipe() -> bool {
    let Ok(stdin) = stdin() else { return false };
    stdin.metadata().is_ok_and(|metadata| metadata.file_type().is_fifo())
}

fn modified(name: &str) -> Option<SystemTime> {
    std::fs::metadata(name).ok()?.modified().ok()
}

/// The newest of the recordings with a default name.
fn default_input() -> Result<&'static Path> {
    let names: &[&str] = if called_as_perf() { &["perf.data"] } else { &["perf.data", "nperf.data"] };
    let existing = names.iter().copied().filter(|name| modified(name).is_some());
    existing.max_by_key(|name| modified(name)).map(Path::new).ok_or_else(|| {
        Error::new(ErrorKind::NotFound, format!("there is no {} in this folder", names.join(" or ")))
            .with_cure("make one with `nperf record`, or name a profile with -i")
    })
}

//! The `-i` flag of the commands that read stored profiles.

use std::fs::{File, Metadata};
use std::io::IsTerminal;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use clap::Args;
use nperf_symbolize::Search;

use super::outputs::Outputs;
use super::{Console, called_as_perf};
use crate::import::{Origin, read_file};
use crate::{Error, ErrorKind, Profile, Result};

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Input")]
pub(super) struct InputArgs {
    /// A native file, perf.data or folded stacks, or - for stdin; several merge [default: the newer of nperf.data and
    /// perf.data]
    #[arg(short, long, value_name = "FILE")]
    pub input: Vec<PathBuf>,
    /// Accepted for perf's sake
    #[arg(short, long, hide = true)]
    force: bool,
    /// Where to look for the binaries and debug files of a perf.data.
    #[arg(skip)]
    pub debug_dirs: Vec<PathBuf>,
}

impl InputArgs {
    /// Reads the inputs as one profile, unless one of `outputs` would replace one of them.
    pub fn load(&self, outputs: &Outputs, console: Console) -> Result<Profile> {
        let paths = if self.input.is_empty() { vec![implied_input(console)?.into()] } else { self.input.clone() };
        for output in outputs.displaced_files() {
            refuse_to_replace(&paths, &output)?;
        }
        let search = super::debug_search(&self.debug_dirs, console);
        if let [path] = &paths[..] {
            return open_with(path, &search);
        }
        let parts = paths.iter().map(|path| Ok((path.display().to_string(), open_with(path, &search)?)));
        Profile::merge(parts.collect::<Result<_>>()?)
    }
}

fn implied_input(console: Console) -> Result<&'static Path> {
    // perf reads a pipe on stdin. But one may stay silent for ever, as under ssh, so a file comes first.
    let is_piped =
        called_as_perf() && stdin().is_ok_and(|stdin| stdin.metadata().is_ok_and(|facts| facts.file_type().is_fifo()));
    let path = default_input().or_else(|error| if is_piped { Ok(Path::new("-")) } else { Err(error) })?;
    if is_piped && path != "-" {
        console.say("reading perf.data; give `-i -` to read the pipe on stdin");
    } else {
        console.detail(format_args!("reading {}", path.display()));
    }
    Ok(path)
}

/// Fails if `output` is one of the inputs, under any name.
pub(super) fn refuse_to_replace(inputs: &[PathBuf], output: &Path) -> Result<()> {
    let identity = |facts: Metadata| facts.is_file().then(|| (facts.dev(), facts.ino()));
    let of_input =
        |path: &PathBuf| identity(if *path == *"-" { stdin().ok()?.metadata() } else { path.metadata() }.ok()?);
    let Some(displaced) = output.metadata().ok().and_then(identity) else { return Ok(()) };
    if inputs.iter().filter_map(of_input).all(|input| input != displaced) {
        return Ok(());
    }
    let message = format!("will not replace {}, which is an input", output.display());
    Err(Error::new(ErrorKind::InvalidInput, message).with_cure("give the output another name"))
}

/// Opens a file, or stdin for `-`.
pub(super) fn open(path: &Path) -> Result<Profile> {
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

fn default_input() -> Result<&'static Path> {
    let names: &[&str] = if called_as_perf() { &["perf.data"] } else { &["perf.data", "nperf.data"] };
    let dated = names.iter().filter_map(|&name| Some((std::fs::metadata(name).ok()?.modified().ok()?, name)));
    dated.max_by_key(|&(modified, _)| modified).map(|(_, name)| Path::new(name)).ok_or_else(|| {
        Error::new(ErrorKind::NotFound, format!("there is no {} in this folder", names.join(" or ")))
            .with_cure("make one with `nperf record`, or name a profile with -i")
    })
}

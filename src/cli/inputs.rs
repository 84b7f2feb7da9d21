//! The `-i` flag of the commands that read stored profiles.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use clap::Args;

use super::{Console, called_as_perf};
use crate::{Error, ErrorKind, Profile, Result, format};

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
}

impl InputArgs {
    /// Reads the inputs as one profile, and prints its warnings.
    pub fn load(&self, console: Console) -> Result<Profile> {
        let profile = match &self.input[..] {
            [] => {
                let path = default_input()?;
                console.detail(format_args!("reading {}", path.display()));
                Profile::open(path)?
            }
            [path] => open(path)?,
            paths => {
                let parts = paths.iter().map(|path| Ok((path.display().to_string(), open(path)?)));
                Profile::merge(parts.collect::<Result<_>>()?)?
            }
        };
        profile.quality.warnings.iter().for_each(|warning| console.warn(warning));
        Ok(profile)
    }
}

/// Opens a file, or stdin for `-`.
pub(super) fn open(path: &Path) -> Result<Profile> {
    if path != "-" {
        Profile::open(path)
    } else if std::io::stdin().is_terminal() {
        Err(Error::new(ErrorKind::InvalidInput, "cannot read a profile from a terminal")
            .with_cure("pipe one in, or name a file with -i"))
    } else {
        format::read(std::io::stdin().lock(), "stdin")
    }
}

fn default_input() -> Result<&'static Path> {
    let names: &[&str] = if called_as_perf() { &["perf.data"] } else { &["perf.data", "nperf.data"] };
    let dated = names.iter().filter_map(|&name| Some((std::fs::metadata(name).ok()?.modified().ok()?, name)));
    dated.max_by_key(|&(modified, _)| modified).map(|(_, name)| Path::new(name)).ok_or_else(|| {
        Error::new(ErrorKind::NotFound, format!("there is no {} in this folder", names.join(" or ")))
            .with_cure("make one with `nperf record`, or name a profile with -i")
    })
}

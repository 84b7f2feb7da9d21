//! Runs a script that was written for `perf script -s` in the machine's python3, and feeds it through a pipe.

use std::env;
use std::ffi::OsString;
use std::io::{self, PipeWriter};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode};
use std::sync::Arc;

use rustix::io::{FdFlags, fcntl_setfd};
use signal_hook::consts::SIGCHLD;

use super::messages;
use crate::cli::os::inherited;
use crate::cli::ui::Console;
use crate::format::file::buffered;
use crate::{Error, ErrorKind, Profile, Result};

const RUNNER: &str = include_str!("python/runner.py");
/// Where python3 is looked for if there is no PATH.
const USUAL_PYTHONS: [&str; 3] = ["/usr/bin/python3", "/usr/local/bin/python3", "/bin/python3"];
/// Where distributions put perf's own scripts and their modules.
const USUAL_EXEC_PATHS: [&str; 2] = ["/usr/libexec/perf-core", "/usr/lib/perf-core"];

pub(super) struct Script {
    path: PathBuf,
    arguments: Vec<OsString>,
}

impl Script {
    /// `given` is `[LANGUAGE:]FILE`. Call this before opening any file, which could take a `/dev/fd/N` that is not open.
    pub fn find(given: &str, arguments: Vec<OsString>) -> Result<Self> {
        let is_one_of = |word: &str, names: [&str; 2]| names.iter().any(|name| word.eq_ignore_ascii_case(name));
        let (path, is_perl) = match given.split_once(':') {
            Some((language, path)) if is_one_of(language, ["py", "python"]) => (path, false),
            Some((language, path)) if is_one_of(language, ["pl", "perl"]) => (path, true),
            _ => (given, given.ends_with(".pl")),
        };
        if is_perl {
            let message = format!("cannot run {path}: nperf runs Python scripts, and not Perl");
            return Err(
                Error::new(ErrorKind::InvalidInput, message).with_cure("have it read the text of `nperf script`")
            );
        }
        // It is not read here, since a pipe can be read only once.
        std::fs::metadata(path).map_err(|cause| Error::io(format_args!("open the script {path}"), &cause))?;
        Ok(Self { path: path.into(), arguments })
    }

    /// Gives the script's own status.
    pub fn run(&self, profile: &Profile, console: Console) -> Result<ExitCode> {
        let (mut python, pipe) = self.start()?;
        let sent = buffered(pipe, |out| messages::write(profile, out));
        let status = python.wait().map_err(|cause| Error::io("wait for python3", &cause))?;
        // The pipe breaks if the script fails or exits early, and then its status tells the rest.
        if let Err(cause) = sent
            && cause.kind() != io::ErrorKind::BrokenPipe
        {
            return Err(Error::io("hand the samples to the script", &cause));
        }
        if status.success() {
            return Ok(ExitCode::SUCCESS);
        }
        console.error(format_args!("the script {} failed, with {status}", self.path.display()));
        Ok(status.code().map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8)))
    }

    /// The pipe is a descriptor of its own, so that stdin and all that nperf inherited are left to the script.
    fn start(&self) -> Result<(Child, PipeWriter)> {
        let failed = |cause: io::Error| Error::io("start python3", &cause);
        let (reader, writer) = io::pipe().map_err(failed)?;
        fcntl_setfd(&reader, FdFlags::empty()).map_err(|cause| failed(cause.into()))?;
        // If nperf was started with SIGCHLD ignored, the kernel would throw the status away.
        signal_hook::flag::register(SIGCHLD, Arc::default()).map_err(failed)?;

        let mut command = Command::new(python());
        command.arg("-c").arg(RUNNER).arg(reader.as_raw_fd().to_string()).arg(&self.path).args(&self.arguments);
        inherited::pass_on(&mut command);
        if env::var_os("PERF_EXEC_PATH").is_none() {
            command.env("PERF_EXEC_PATH", first_that_exists(&USUAL_EXEC_PATHS));
        }
        match command.spawn() {
            Ok(child) => Ok((child, writer)),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                let message = format!("cannot run {}: python3 was not found", self.path.display());
                Err(Error::new(ErrorKind::NotFound, message).with_cure("install python3, or add its folder to PATH"))
            }
            Err(cause) => Err(failed(cause)),
        }
    }
}

fn python() -> &'static str {
    let has_path = env::var_os("PATH").is_some_and(|path| !path.is_empty());
    if has_path { "python3" } else { first_that_exists(&USUAL_PYTHONS) }
}

/// The first of all, if none does.
fn first_that_exists(paths: &[&'static str]) -> &'static str {
    paths.iter().find(|path| Path::new(path).exists()).unwrap_or(&paths[0])
}

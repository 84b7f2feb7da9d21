//! `nperf completions` and `nperf man`: the command line, described for shells and for `man`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Command};
use clap_complete::Shell;
use clap_mangen::Man;

use crate::cli::ui::stdout;
use crate::{Error, ErrorKind, Result};

#[derive(Args)]
pub(super) struct CompletionsArgs {
    /// The shell to print a script for
    shell: Shell,
}

#[derive(Args)]
pub(super) struct ManArgs {
    /// Print this command's page instead of the overview
    command: Option<String>,
    /// Write every page to this folder, as in /usr/local/share/man/man1
    #[arg(long, value_name = "DIR", conflicts_with = "command")]
    dir: Option<PathBuf>,
}

pub(super) fn completions(args: CompletionsArgs, mut root: Command) -> Result<ExitCode> {
    // The generator panics if a write fails, which one to memory does not.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut root, "nperf", &mut script);
    stdout::stream(|out| out.write_all(&script))?;
    Ok(ExitCode::SUCCESS)
}

pub(super) fn man(args: ManArgs, root: Command) -> Result<ExitCode> {
    let mut root = root.disable_help_subcommand(true);
    if let Some(folder) = args.dir {
        std::fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(root, &folder))
            .map_err(|cause| Error::io(format_args!("write the pages to {}", folder.display()), &cause))?;
        return Ok(ExitCode::SUCCESS);
    }
    root.build();
    let command = match args.command {
        None => root,
        Some(name) => root.find_subcommand(&name).cloned().ok_or_else(|| {
            Error::new(ErrorKind::InvalidInput, format!("there is no command named `{name}`"))
                .with_cure("`nperf --help` lists the commands")
        })?,
    };
    let mut page = Vec::new();
    Man::new(command).render(&mut page).map_err(|cause| Error::io("render the page", &cause))?;
    stdout::stream(|out| out.write_all(&page))?;
    Ok(ExitCode::SUCCESS)
}

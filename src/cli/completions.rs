//! `nperf completions` and `nperf man`: the command line, described for shells and for `man`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;

use super::Cli;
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

fn print(text: &[u8]) -> Result<ExitCode> {
    match io::stdout().write_all(text) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(Error::io("write to stdout", &cause)),
        _ => Ok(ExitCode::SUCCESS),
    }
}

pub(super) fn completions(args: CompletionsArgs) -> Result<ExitCode> {
    // The generator panics if a write fails, which one to memory does not.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "nperf", &mut script);
    print(&script)
}

pub(super) fn man(args: ManArgs) -> Result<ExitCode> {
    let mut root = Cli::command().disable_help_subcommand(true);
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
    print(&page)
}

#[cfg(test)]
mod tests {
    use clap::{Arg, Command};

    use super::*;

    /// All about a flag that a script can depend on.
    fn describe(flag: &Arg) -> String {
        let shorts = flag.get_short().into_iter().chain(flag.get_all_short_aliases().unwrap_or_default());
        let longs = flag.get_long().into_iter().chain(flag.get_all_aliases().unwrap_or_default());
        let mut words: Vec<_> = longs.map(|long| format!("--{long}")).collect();
        words.extend(shorts.map(|short| format!("-{short}")));
        words.extend(flag.get_index().map(|index| format!("argument {index}")));
        if flag.get_action().takes_values() {
            let choices: Vec<_> = flag.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
            let value = if choices.is_empty() { "VALUE".into() } else { choices.join("|") };
            words.push(format!("<{value}>{{{}}}", flag.get_num_args().unwrap()));
            words.extend(flag.get_default_values().iter().map(|value| format!("default={}", value.display())));
        }
        let is_repeatable = matches!(flag.get_action(), clap::ArgAction::Append | clap::ArgAction::Count);
        let traits =
            [(flag.is_required_set(), "required"), (is_repeatable, "repeatable"), (flag.is_hide_set(), "hidden")];
        words.extend(traits.iter().filter(|has| has.0).map(|has| has.1.into()));
        words.join(" ")
    }

    fn list_flags(command: &Command) -> Vec<String> {
        let name = [command.get_name()].into_iter().chain(command.get_all_aliases()).collect::<Vec<_>>().join("|");
        command.get_arguments().map(|flag| format!("{name} {}\n", describe(flag))).collect()
    }

    #[test]
    #[ignore = "run by .ci/snapshots, to write the flags to $NPERF_FLAGS"]
    fn write_snapshot() {
        let mut root = Cli::command();
        root.build();
        let mut lines: Vec<_> = root.get_subcommands().chain([&root]).flat_map(list_flags).collect();
        lines.sort();
        std::fs::write(std::env::var_os("NPERF_FLAGS").unwrap(), lines.concat()).unwrap();
    }
}

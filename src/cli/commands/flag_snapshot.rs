//! Lists every flag, so that CI can tell when one changes.

use clap::{Arg, ArgAction, Command, CommandFactory};

use super::dispatch::Cli;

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
    if flag.is_required_set() {
        words.push("required".into());
    }
    if matches!(flag.get_action(), ArgAction::Append | ArgAction::Count) {
        words.push("repeatable".into());
    }
    if flag.is_hide_set() {
        words.push("hidden".into());
    }
    words.join(" ")
}

fn list_flags(command: &Command) -> Vec<String> {
    let mut names = vec![command.get_name()];
    names.extend(command.get_all_aliases());
    let name = names.join("|");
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

//! Parses a command line that may have been written for perf: takes out what changes nothing here, and refuses by
//! name what nperf cannot do. Where both have a flag of one spelling, it is nperf's.

use std::collections::VecDeque;
use std::ffi::OsString;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Arg, Command, Error, Parser};

use super::called_as_perf;
use super::perf_flags::{self, Flag, Takes};

const COMMANDS_LACKED: &str = "annotate archive bench buildid-cache buildid-list c2c check config daemon data evlist \
                               ftrace iostat kallsyms kmem kvm kwork lock mem probe sched stat test timechart trace";

/// Exits with a message if the line is wrong, or asks for help.
pub(super) fn parse<T: Parser>() -> T {
    let mut command = T::command().mut_subcommands(|command| command.args_override_self(true));
    if called_as_perf() {
        // Scripts look for "perf version".
        command = command.version(concat!("version ", env!("CARGO_PKG_VERSION")));
    }
    let parsed = translate(&command, std::env::args_os().collect()).and_then(|(words, name)| {
        let matches = command.try_get_matches_from_mut(words).map_err(|error| explain(error, &command, &name))?;
        T::from_arg_matches(&matches)
    });
    parsed.unwrap_or_else(|error| error.exit())
}

fn refuse(message: impl std::fmt::Display) -> Error {
    Error::raw(ErrorKind::UnknownArgument, format!("{message}\n"))
}

/// Gives the words for nperf, and the name of their command.
fn translate(root: &Command, mut rest: VecDeque<OsString>) -> Result<(Vec<OsString>, String), Error> {
    let mut words: Vec<_> = rest.pop_front().into_iter().collect();
    let mut name = loop {
        let Some(word) = rest.pop_front() else { return Ok((words, String::new())) };
        match &*word.to_string_lossy() {
            "--no-pager" | "--paginate" | "-p" => {}
            "--debug" => _ = rest.pop_front(),
            "version" => return Ok(([words, vec!["--version".into()]].concat(), String::new())),
            "-v" | "-vv" if rest.is_empty() => words.push("--version".into()),
            "--buildid-dir" => return Err(refuse("nperf cannot honour perf's --buildid-dir: set PERF_BUILDID_DIR")),
            flag if flag.starts_with('-') => words.push(word.clone()),
            name => break name.to_owned(),
        }
    };
    let asked = if name == "help" { rest.front().and_then(|word| word.to_str()).unwrap_or_default() } else { &name };
    if COMMANDS_LACKED.split(' ').any(|lacked| lacked == asked) {
        let ours: Vec<_> = root.get_subcommands().filter(|ours| !ours.is_hide_set()).map(Command::get_name).collect();
        let link = if called_as_perf() { "this `perf` is a link to nperf, which" } else { "nperf" };
        return Err(refuse(format!(
            "{link} has no `{asked}`\n  use perf itself for that; nperf has {}",
            ours.join(", ")
        )));
    }
    // perf's flame graph script has a way to record, and a way to record and draw.
    let mut take = |start: &[&str]| {
        let is_there = name == "script" && rest.iter().take(start.len()).eq(start);
        is_there.then(|| drop(rest.drain(..start.len()))).is_some()
    };
    if take(&["record", "flamegraph"]) {
        name = "record".into();
    } else if take(&["flamegraph"]) {
        name = "record".into();
        rest.push_front("--output=flamegraph.html".into());
    }
    words.push(name.clone().into());
    if let Some(command) = root.find_subcommand(&name).filter(|_| perf_flags::of(&name).next().is_some()) {
        let ours = command.get_arguments().chain(root.get_arguments()).collect();
        Flags { ours, perfs: perf_flags::of(&name).collect() }.sift(&name, &mut rest, &mut words)?;
    }
    words.extend(rest);
    Ok((words, name))
}

struct Flags<'a> {
    ours: Vec<&'a Arg>,
    perfs: Vec<Flag>,
}

impl Flags<'_> {
    /// Moves the flags from `rest` to `words`, up to the command that `record` is to launch.
    fn sift(&self, command: &str, rest: &mut VecDeque<OsString>, words: &mut Vec<OsString>) -> Result<(), Error> {
        let is_flag = |word: &OsString| word.as_encoded_bytes().starts_with(b"-") && word != "-" && word != "--";
        while let Some(word) = rest.pop_front_if(|word| is_flag(word) || command != "record") {
            if command == "record"
                && (word == "-D" || word == "--delay")
                && rest.front().is_some_and(|next| next == "-1")
            {
                return Err(refuse(
                    "nperf cannot honour perf's --delay -1: give -D a time, or use the library's spans",
                ));
            }
            let (kept, value_is_kept) = match word.to_str().filter(|_| is_flag(&word)) {
                Some(flag) if flag.starts_with("--") => self.long(flag)?,
                Some(flag) => self.letters(flag)?,
                // What follows is for perf's flame graph script.
                None if word == "--" => (None, None),
                None => (Some(word), None),
            };
            words.extend(kept);
            words.extend(value_is_kept.and_then(|is_kept| rest.pop_front().filter(|_| is_kept)));
        }
        Ok(())
    }

    /// Gives what is left of the word and, if the next word is its value, whether that stays.
    fn long(&self, word: &str) -> Result<(Option<OsString>, Option<bool>), Error> {
        let (name, has_value) = word[2..].split_once('=').map_or((&word[2..], false), |(name, _)| (name, true));
        let is_named =
            |arg: &&&Arg| arg.get_long() == Some(name) || arg.get_all_aliases().is_some_and(|all| all.contains(&name));
        match (self.ours.iter().find(is_named), self.perfs.iter().find(|flag| flag.long == name)) {
            (None, Some(flag)) => {
                flag.refusal().map_or(Ok(()), |why| Err(refuse(why)))?;
                Ok((None, (flag.takes == Takes::Value && !has_value).then_some(false)))
            }
            (ours, _) => {
                Ok((Some(word.into()), ours.is_some_and(|arg| needs_value(arg) && !has_value).then_some(true)))
            }
        }
    }

    /// The same for a word such as `-ag` or `-gF997`.
    fn letters(&self, word: &str) -> Result<(Option<OsString>, Option<bool>), Error> {
        let (mut kept, mut value_is_kept) = (String::from("-"), None);
        for (at, letter) in word.char_indices().skip(1) {
            let is_last = at + letter.len_utf8() == word.len();
            let ours = self.ours.iter().find(|arg| arg.get_short() == Some(letter));
            match (ours, self.perfs.iter().find(|flag| flag.short == Some(letter))) {
                (Some(arg), _) if !arg.get_action().takes_values() => kept.push(letter),
                (None, Some(flag)) => {
                    flag.refusal().map_or(Ok(()), |why| Err(refuse(why)))?;
                    if flag.takes != Takes::Nothing {
                        value_is_kept = (flag.takes == Takes::Value && is_last).then_some(false);
                        break;
                    }
                }
                _ => {
                    kept += &word[at..];
                    value_is_kept = ours.is_some_and(|arg| needs_value(arg) && is_last).then_some(true);
                    break;
                }
            }
        }
        Ok(((kept != "-").then(|| kept.into()), value_is_kept))
    }
}

fn needs_value(arg: &Arg) -> bool {
    arg.get_action().takes_values() && arg.get_num_args().is_none_or(|count| count.min_values() > 0)
}

/// Adds to the error over a flag's value that perf's flag of that spelling means something else.
fn explain(error: Error, root: &Command, name: &str) -> Error {
    let refusal = || {
        let Some(ContextValue::String(usage)) = error.get(ContextKind::InvalidArg) else { return None };
        let long = usage.strip_prefix("--")?.split([' ', '=']).next()?;
        let short = root.find_subcommand(name)?.get_arguments().find(|arg| arg.get_long() == Some(long))?.get_short();
        perf_flags::of(name).find(|flag| flag.long == long || (short.is_some() && flag.short == short))?.refusal()
    };
    let Some(refusal) = refusal() else { return error };
    let text = error.render().to_string();
    refuse(format!("{}\n  {refusal}", text.lines().next().unwrap_or_default().trim_start_matches("error: ")))
}

//! Parses a command line that may have been written for perf: takes out what changes nothing here, and refuses by
//! name what nperf cannot do. Where both have a flag of one spelling, it is nperf's.

use std::collections::VecDeque;
use std::ffi::OsString;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Arg, Command, Error, Parser};

use super::perf_flags::{self, Flag, Takes};
use crate::cli::os::called_as_perf;

const COMMANDS_LACKED: &str = "archive bench buildid-cache buildid-list c2c check config daemon data evlist \
                               ftrace iostat kallsyms kmem kvm kwork lock mem probe sched test timechart trace";

/// Exits with a message if the line is wrong, or asks for help.
pub(crate) fn parse<T: Parser>() -> T {
    let mut command = T::command().mut_subcommands(|command| command.args_override_self(true));
    if called_as_perf() {
        // Scripts look for "perf version".
        command = command.version(concat!("version ", env!("CARGO_PKG_VERSION")));
    }
    try_parse(command).unwrap_or_else(|error| error.exit())
}

fn try_parse<T: Parser>(mut root: Command) -> Result<T, Error> {
    let mut line = Line { rest: std::env::args_os().collect(), kept: Vec::new() };
    let name = line.translate(&root)?.unwrap_or_default();
    let matches = root.try_get_matches_from_mut(line.kept).map_err(|error| explain(error, &root, &name))?;
    T::from_arg_matches(&matches)
}

fn refuse(message: impl std::fmt::Display) -> Error {
    Error::raw(ErrorKind::UnknownArgument, format!("{message}\n"))
}

/// A command line that is being translated.
struct Line {
    /// The words that are yet to be looked at.
    rest: VecDeque<OsString>,
    /// The words for nperf so far.
    kept: Vec<OsString>,
}

impl Line {
    /// Goes through all the words, and returns the name of their command.
    fn translate(&mut self, root: &Command) -> Result<Option<String>, Error> {
        let program = self.rest.pop_front();
        self.kept.extend(program);
        let Some(mut name) = self.take_up_to_command()? else { return Ok(None) };
        match self.rest.front() {
            Some(topic) if name == "help" => refuse_if_lacked(&topic.to_string_lossy(), root)?,
            _ => refuse_if_lacked(&name, root)?,
        }

        // perf's flame graph script has a way to record, and a way to record and draw.
        if name == "script" && self.skip(&["record", "flamegraph"]) {
            name = "record".into();
        } else if name == "script" && self.skip(&["flamegraph"]) {
            name = "record".into();
            self.rest.push_front("--output=flamegraph.html".into());
        }
        if name == "stat" && (self.skip(&["record"]) || self.skip(&["report"])) {
            return Err(refuse("nperf has no `stat record` or `stat report`\n  keep counts with `stat -x, -o FILE`"));
        }
        self.kept.push(name.clone().into());

        let perfs = perf_flags::of(&name);
        if !perfs.is_empty()
            && let Some(command) = root.find_subcommand(&name)
        {
            let ours = command.get_arguments().chain(root.get_arguments()).collect();
            self.take_flags(&name, &Flags { ours, perfs })?;
        }
        self.kept.extend(self.rest.drain(..));
        Ok(Some(name))
    }

    /// Handles the flags before the command, and returns its name.
    fn take_up_to_command(&mut self) -> Result<Option<String>, Error> {
        while let Some(word) = self.rest.pop_front() {
            match &*word.to_string_lossy() {
                "--no-pager" | "--paginate" | "-p" => {}
                "--debug" => {
                    self.rest.pop_front();
                }
                "version" => {
                    self.kept.push("--version".into());
                    break;
                }
                "-v" | "-vv" if self.rest.is_empty() => self.kept.push("--version".into()),
                "--buildid-dir" => {
                    return Err(refuse("nperf cannot honour perf's --buildid-dir: set PERF_BUILDID_DIR"));
                }
                flag if flag.starts_with('-') => self.kept.push(word.clone()),
                name => return Ok(Some(name.to_owned())),
            }
        }
        Ok(None)
    }

    /// Drops `words` if they come next, and returns whether they did.
    fn skip(&mut self, words: &[&str]) -> bool {
        let are_next = self.rest.iter().take(words.len()).eq(words);
        if are_next {
            self.rest.drain(..words.len());
        }
        are_next
    }

    /// Handles the command's flags, up to the program that `record` or `stat` is to launch.
    fn take_flags(&mut self, command: &str, flags: &Flags) -> Result<(), Error> {
        let launches = matches!(command, "record" | "stat");
        while let Some(word) = self.rest.pop_front_if(|word| is_flag(word) || !launches) {
            // As in perf, all the rest is for the script that -s has named.
            if command == "script" && !is_flag(&word) && self.kept.iter().any(names_script) {
                self.kept.push("--".into());
                if word != "--" {
                    self.kept.push(word);
                }
                break;
            }
            let is_delay = launches && (word == "-D" || word == "--delay");
            if is_delay && self.rest.front().is_some_and(|next| next == "-1") {
                return Err(refuse(
                    "nperf cannot honour perf's --delay -1: give -D a time, or use the library's spans",
                ));
            }
            let next_word = match word.to_str() {
                // What follows is for perf's flame graph script.
                Some("--") => continue,
                Some(flag) if flag.starts_with("--") => self.take_long_flag(flag, flags)?,
                Some(flag) if is_flag(&word) => self.take_short_flags(flag, flags)?,
                _ => {
                    self.kept.push(word);
                    continue;
                }
            };
            match next_word {
                NextWord::Unrelated => {}
                NextWord::ValueToKeep => self.kept.extend(self.rest.pop_front()),
                NextWord::ValueToDrop => {
                    self.rest.pop_front();
                }
            }
        }
        Ok(())
    }

    fn take_long_flag(&mut self, word: &str, flags: &Flags) -> Result<NextWord, Error> {
        let flag = &word["--".len()..];
        let name = flag.split('=').next().unwrap_or_default();
        let has_value = flag.contains('=');
        let ours = flags.ours.iter().find(|arg| is_named(arg, name));
        if ours.is_none()
            && let Some(perfs) = flags.perfs.iter().find(|flag| flag.long == name)
        {
            refuse_unless_harmless(perfs)?;
            let value_follows = perfs.takes == Takes::Value && !has_value;
            return Ok(if value_follows { NextWord::ValueToDrop } else { NextWord::Unrelated });
        }
        self.kept.push(word.into());
        let value_follows = ours.is_some_and(|arg| needs_value(arg)) && !has_value;
        Ok(if value_follows { NextWord::ValueToKeep } else { NextWord::Unrelated })
    }

    /// For a word such as `-ag` or `-gF997`.
    fn take_short_flags(&mut self, word: &str, flags: &Flags) -> Result<NextWord, Error> {
        let mut kept = String::from("-");
        let mut next_word = NextWord::Unrelated;
        for (at, letter) in word.char_indices().skip(1) {
            let is_last = at + letter.len_utf8() == word.len();
            let ours = flags.ours.iter().find(|arg| arg.get_short() == Some(letter));
            let perfs = flags.perfs.iter().find(|flag| flag.short == Some(letter));
            match (ours, perfs) {
                (Some(arg), _) if !arg.get_action().takes_values() => kept.push(letter),
                (None, Some(flag)) => {
                    refuse_unless_harmless(flag)?;
                    if flag.takes == Takes::Value && is_last {
                        next_word = NextWord::ValueToDrop;
                    }
                    // The rest of the word is its value.
                    if flag.takes != Takes::Nothing {
                        break;
                    }
                }
                // It is one of ours that takes a value, or an unknown one for clap to report.
                _ => {
                    kept += &word[at..];
                    if is_last && ours.is_some_and(|arg| needs_value(arg)) {
                        next_word = NextWord::ValueToKeep;
                    }
                    break;
                }
            }
        }
        if kept != "-" {
            self.kept.push(kept.into());
        }
        Ok(next_word)
    }
}

/// The flags of one command.
struct Flags<'a> {
    ours: Vec<&'a Arg>,
    perfs: Vec<Flag>,
}

/// What the word after a flag is to it.
enum NextWord {
    Unrelated,
    ValueToKeep,
    ValueToDrop,
}

fn refuse_if_lacked(asked: &str, root: &Command) -> Result<(), Error> {
    if !COMMANDS_LACKED.split(' ').any(|lacked| lacked == asked) {
        return Ok(());
    }
    let ours: Vec<_> = root.get_subcommands().filter(|ours| !ours.is_hide_set()).map(Command::get_name).collect();
    let link = if called_as_perf() { "this `perf` is a link to nperf, which" } else { "nperf" };
    Err(refuse(format!("{link} has no `{asked}`\n  use perf itself for that; nperf has {}", ours.join(", "))))
}

fn refuse_unless_harmless(flag: &Flag) -> Result<(), Error> {
    match flag.refusal() {
        Some(why) => Err(refuse(why)),
        None => Ok(()),
    }
}

fn is_flag(word: &OsString) -> bool {
    word.as_encoded_bytes().starts_with(b"-") && word != "-" && word != "--"
}

fn names_script(word: &OsString) -> bool {
    let word = word.as_encoded_bytes();
    word.starts_with(b"-s") || word.starts_with(b"--script")
}

fn is_named(arg: &Arg, name: &str) -> bool {
    arg.get_long() == Some(name) || arg.get_all_aliases().is_some_and(|aliases| aliases.contains(&name))
}

fn needs_value(arg: &Arg) -> bool {
    arg.get_action().takes_values() && arg.get_num_args().is_none_or(|count| count.min_values() > 0)
}

/// Adds to the error over a flag's value that perf's flag of that spelling means something else.
fn explain(error: Error, root: &Command, name: &str) -> Error {
    let Some(refusal) = refusal_of_namesake(&error, root, name) else { return error };
    let text = error.render().to_string();
    let complaint = text.lines().next().unwrap_or_default().trim_start_matches("error: ");
    refuse(format!("{complaint}\n  {refusal}"))
}

/// Why nperf refuses perf's flag with the same name or letter as the one that `error` is about.
fn refusal_of_namesake(error: &Error, root: &Command, command: &str) -> Option<String> {
    let Some(ContextValue::String(usage)) = error.get(ContextKind::InvalidArg) else { return None };
    let long = usage.strip_prefix("--")?.split([' ', '=']).next()?;
    let ours = root.find_subcommand(command)?.get_arguments().find(|arg| arg.get_long() == Some(long))?;
    let short = ours.get_short();
    let is_namesake = |flag: &Flag| flag.long == long || (short.is_some() && flag.short == short);
    perf_flags::of(command).into_iter().find(is_namesake)?.refusal()
}

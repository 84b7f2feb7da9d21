//! The flags of `perf record` that nperf has no twin for: accepted where they change nothing, else refused by name.

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};

/// Whether a flag takes a value.
#[derive(Clone, Copy)]
enum Takes {
    Nothing,
    Value,
    /// Only after `=`.
    MaybeValue,
}
use Takes::{MaybeValue, Nothing, Value};

/// Each asks for what nperf does anyway, or tunes a part of perf that nperf lacks.
const HARMLESS: &[(&str, Option<char>, Takes)] = &[
    ("no-buildid-cache", Some('N'), Nothing),
    ("no-buildid", Some('B'), Nothing),
    ("buildid-all", None, Nothing),
    ("buildid-mmap", None, Nothing),
    ("timestamp", Some('T'), Nothing),
    ("period", Some('P'), Nothing),
    ("stat", Some('s'), Nothing),
    ("compression-level", Some('z'), MaybeValue),
    ("sample-cpu", None, Nothing),
    ("sample-identifier", None, Nothing),
    ("running-time", None, Nothing),
    ("no-buffering", None, Nothing),
    ("no-bpf-event", None, Nothing),
    ("namespaces", None, Nothing),
    ("all-cgroups", None, Nothing),
    ("per-thread", None, Nothing),
    ("timestamp-boundary", None, Nothing),
    ("aio", None, MaybeValue),
    ("threads", None, MaybeValue),
    ("user-regs", None, MaybeValue),
    ("affinity", None, Value),
    ("mmap-flush", None, Value),
    ("proc-map-timeout", None, Value),
    ("num-thread-synthesize", None, Value),
    ("synth", None, Value),
];

/// With what to do instead.
const REFUSED: &[(&str, Option<char>, Takes, &str)] = &[
    ("branch-any", Some('b'), Nothing, "it records no branches"),
    ("branch-filter", Some('j'), Value, "it records no branches"),
    ("no-inherit", Some('i'), Nothing, "use -t for exactly some threads"),
    ("no-samples", Some('n'), Nothing, "it always samples"),
    ("realtime", Some('r'), Value, "its threads run at normal priority; give them CPUs with --own-cpus"),
    ("raw-samples", Some('R'), Nothing, "it samples no tracepoints"),
    ("filter", None, Value, "it samples no tracepoints"),
    ("uid", Some('u'), Value, "use -p, --name or -G"),
    ("weight", Some('W'), Nothing, "it records no access costs"),
    ("data", None, Nothing, "it records no data addresses"),
    ("phys-data", None, Nothing, "it records no data addresses"),
    ("intr-regs", Some('I'), MaybeValue, "profiles hold no registers"),
    ("snapshot", Some('S'), MaybeValue, "use --history and SIGUSR1"),
    ("overwrite", None, Nothing, "use --history and SIGUSR1"),
    ("switch-output", None, MaybeValue, "use --history and SIGUSR1"),
    ("timestamp-filename", None, Nothing, "put %t in the output's name"),
    ("max-size", None, Value, "use -d or --history"),
    ("switch-events", None, Nothing, "use --off-cpu"),
    ("control", None, Value, "use -D and -d, or the library's spans"),
    ("group", None, Nothing, "a recording has one event"),
    ("strict-freq", None, Nothing, "it lowers the frequency to the kernel's maximum, with a warning"),
    ("kcore", None, Nothing, "kernel frames are named from kallsyms"),
    ("vmlinux", None, Value, "kernel frames are named from kallsyms"),
    ("kernel-callchains", None, Nothing, "use --hide to drop frames"),
    ("user-callchains", None, Nothing, "use the event's :u"),
    ("exclude-perf", None, Nothing, "use `report --ignore` or --thread"),
    ("dry-run", None, Nothing, "`nperf doctor` shows what would work"),
];

/// Holds nothing: parsing it is what refuses a flag.
pub(super) struct PerfFlags;

fn id(long: &str) -> String {
    format!("perf {long}")
}

fn flag(long: &'static str, short: Option<char>, takes: Takes) -> Arg {
    // nperf's own --weight picks what a picture counts, so perf's is known only by its letter.
    let flag = Arg::new(id(long)).short(short).long((long != "weight").then_some(long)).hide(true);
    match takes {
        Nothing => flag.action(ArgAction::SetTrue),
        Value => flag.action(ArgAction::Set),
        MaybeValue => flag.action(ArgAction::Set).num_args(0..=1).require_equals(true),
    }
}

impl Args for PerfFlags {
    fn augment_args(command: Command) -> Command {
        let refused = REFUSED.iter().map(|&(long, short, takes, _)| (long, short, takes));
        command.args(HARMLESS.iter().copied().chain(refused).map(|(long, short, takes)| flag(long, short, takes)))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for PerfFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let is_given = |long| matches.value_source(&id(long)) == Some(clap::parser::ValueSource::CommandLine);
        match REFUSED.iter().find(|refused| is_given(refused.0)) {
            Some((long, short, _, instead)) => {
                let short = short.map_or(String::new(), |letter| format!(" (-{letter})"));
                let message = format!("nperf cannot honour perf's --{long}{short}: {instead}");
                Err(clap::Error::raw(clap::error::ErrorKind::UnknownArgument, message))
            }
            None => Ok(Self),
        }
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(drop)
    }
}

//! `nperf list`: the events that open on this machine, for this user.

use std::io::Write;
use std::process::ExitCode;

use clap::{Args, ValueEnum};
use nperf_sampler::{Event, EventKind};

use crate::cli::ui::{Console, FLAGS};
use crate::profiler::{config, explain};
use crate::{Profiler, Result};

#[derive(Args)]
pub(super) struct ListArgs {
    /// Only events of these kinds
    kinds: Vec<Kind>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Kind {
    #[value(alias = "hardware")]
    Hw,
    #[value(alias = "software")]
    Sw,
    #[value(alias = "hwcache")]
    Cache,
}

pub(super) fn run(args: ListArgs, console: Console) -> Result<ExitCode> {
    let mut options = Profiler::builder().options;
    options.vocabulary = FLAGS;
    let mut listing = String::new();
    let mut first_refusal = None;
    for event in Event::all() {
        let (kind, label) = match event.kind {
            EventKind::Clock | EventKind::Software => (Kind::Sw, "Software event"),
            EventKind::Hardware => (Kind::Hw, "Hardware event"),
            EventKind::Cache => (Kind::Cache, "Hardware cache event"),
            EventKind::Tracepoint | EventKind::Raw | EventKind::Pmu => continue,
        };
        if !args.kinds.is_empty() && !args.kinds.contains(&kind) {
            continue;
        }
        options.event.clone_from(&event.name);
        match config::config(&options)?.negotiate() {
            Ok(_) => {
                // As perf lays it out, since scripts search this for the event that they want.
                let names = event.alias.map_or(event.name.clone(), |alias| format!("{} OR {alias}", event.name));
                listing += &format!("  {names:<50} [{label}]\n");
            }
            Err(refusal) if first_refusal.is_none() => first_refusal = Some(explain::sampler_error(refusal, FLAGS)),
            Err(_) => {}
        }
    }
    if listing.is_empty()
        && let Some(refusal) = first_refusal
    {
        console.say(format_args!("no such event opens here: {refusal}"));
    }
    let _ = std::io::stdout().write_all(listing.as_bytes());
    Ok(ExitCode::SUCCESS)
}

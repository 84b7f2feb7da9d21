//! `nperf list`: the events of this machine, for this user.

use std::process::ExitCode;

use clap::Args;
use nperf_sampler::{Event, EventKind, Pmus, Tracefs};

use super::stat::TOOL_EVENTS;
use crate::base::Glob;
use crate::base::text::printable;
use crate::cli::ui::{Console, FLAGS, stdout};
use crate::profiler::{config, explain};
use crate::{Error, Profiler, Result};

#[derive(Args)]
pub(super) struct ListArgs {
    /// Only the events of a kind (hw, sw, cache, pmu, tracepoint), or those whose name holds a word or pattern
    #[arg(value_name = "KIND|GLOB")]
    filters: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Hardware,
    Software,
    Cache,
    Pmu,
    Tracepoint,
}

enum Filter {
    Kind(Kind),
    Name(Glob),
}

impl Filter {
    fn parse(word: &str) -> Result<Self> {
        Ok(match word {
            "hw" | "hardware" => Self::Kind(Kind::Hardware),
            "sw" | "software" => Self::Kind(Kind::Software),
            "cache" | "hwcache" => Self::Kind(Kind::Cache),
            "pmu" => Self::Kind(Kind::Pmu),
            "tracepoint" => Self::Kind(Kind::Tracepoint),
            // As in perf, and in `-e`, the pattern for a tracepoint is for its whole name.
            _ if word.contains(':') => Self::Name(Glob::new(word)?),
            _ => Self::Name(Glob::new(word).and_then(|_| Glob::new(&format!("*{word}*")))?),
        })
    }
}

struct Listing {
    filters: Vec<Filter>,
    text: String,
    /// Why the first event that was wanted does not open.
    first_refusal: Option<Error>,
}

pub(super) fn run(args: ListArgs, console: Console) -> Result<ExitCode> {
    let filters = args.filters.iter().map(|word| Filter::parse(word)).collect::<Result<_>>()?;
    let mut listing = Listing { filters, text: String::new(), first_refusal: None };
    listing.add_common_events()?;
    listing.add_pmu_events();
    if let Err(refusal) = listing.add_tracepoints() {
        console.say(refusal);
    } else if listing.text.is_empty() {
        match listing.first_refusal {
            Some(refusal) => console.say(format_args!("no such event opens here: {refusal}")),
            None => console.say("this machine has no such event"),
        }
    }
    stdout::print(&listing.text)?;
    Ok(ExitCode::SUCCESS)
}

impl Listing {
    fn wants(&self, kind: Kind, name: &str) -> bool {
        let matches = |filter: &Filter| match filter {
            Filter::Kind(wanted) => *wanted == kind,
            Filter::Name(pattern) => pattern.matches_whole(name),
        };
        self.filters.is_empty() || self.filters.iter().any(matches)
    }

    /// As perf lays it out, since scripts search this for the event that they want.
    fn add(&mut self, kind: Kind, names: &str, label: &str) {
        if self.wants(kind, names) {
            self.text += &format!("  {:<50} [{label}]\n", printable(names));
        }
    }

    /// Every kernel has names for these, so each is tried.
    fn add_common_events(&mut self) -> Result<()> {
        let mut options = Profiler::builder().options;
        options.vocabulary = FLAGS;
        for event in Event::all() {
            let (kind, label) = match event.kind {
                EventKind::Hardware => (Kind::Hardware, "Hardware event"),
                EventKind::Cache => (Kind::Cache, "Hardware cache event"),
                _ => (Kind::Software, "Software event"),
            };
            let names = event.alias.map_or(event.name.clone(), |alias| format!("{} OR {alias}", event.name));
            if !self.wants(kind, &names) {
                continue;
            }
            options.event.clone_from(&event.name);
            match config::config(&options)?.negotiate() {
                Ok(_) => self.add(kind, &names, label),
                Err(refusal) if self.first_refusal.is_none() => {
                    self.first_refusal = Some(explain::sampler_error(refusal, FLAGS))
                }
                Err(_) => {}
            }
        }
        for (name, _) in TOOL_EVENTS {
            self.add(Kind::Software, name, "Tool event");
        }
        Ok(())
    }

    fn add_pmu_events(&mut self) {
        const RAW: &str = "Raw hardware event descriptor";
        for pmu in Pmus::read().all() {
            for name in pmu.event_names() {
                self.add(Kind::Pmu, &format!("{}/{name}/", pmu.name), "Kernel PMU event");
            }
            if pmu.is_core() {
                let terms: Vec<_> = pmu.term_names().into_iter().map(|term| term + "=N").collect();
                self.add(Kind::Pmu, &format!("rNNN OR {}/{}/", pmu.name, terms.join(",")), RAW);
            }
        }
    }

    /// Fails only if tracepoints were asked for, or nothing else was found.
    fn add_tracepoints(&mut self) -> Result<()> {
        let is_other_kind = |filter: &Filter| matches!(filter, Filter::Kind(kind) if *kind != Kind::Tracepoint);
        if !self.filters.is_empty() && self.filters.iter().all(is_other_kind) {
            return Ok(());
        }
        let tracefs = match Tracefs::open() {
            Ok(tracefs) => tracefs,
            Err(_) if !self.text.is_empty() && !self.wants(Kind::Tracepoint, "") => return Ok(()),
            Err(cause) => return Err(explain::no_tracefs("tracepoints", &cause)),
        };
        for name in tracefs.names(|_| true) {
            self.add(Kind::Tracepoint, &name, "Tracepoint event");
        }
        Ok(())
    }
}

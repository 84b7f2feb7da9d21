//! What each line of the table counts, and what it is called.

use nperf_sampler::{Coverage, Event, EventKind, EventText};

use super::flags::StatArgs;
use crate::Result;
use crate::cli::ui::FLAGS;
use crate::profiler::events::{Catalog, split_events};

/// What each further `-d` adds.
const DETAILS: [&str; 3] = [
    "L1-dcache-loads,L1-dcache-load-misses,LLC-loads,LLC-load-misses",
    "L1-icache-loads,L1-icache-load-misses,dTLB-loads,dTLB-load-misses,iTLB-loads,iTLB-load-misses",
    "L1-dcache-prefetches,L1-dcache-prefetch-misses",
];

/// A time that nperf measures itself, and that perf lets one ask for like an event.
#[derive(Clone, Copy)]
pub(crate) enum Tool {
    Elapsed,
    User,
    System,
}

pub(crate) const TOOL_EVENTS: [(&str, Tool); 3] =
    [("duration_time", Tool::Elapsed), ("user_time", Tool::User), ("system_time", Tool::System)];

pub(super) enum Source {
    /// Their counts are added up. There are several only for a family of uncore PMUs.
    Events(Vec<Event>),
    Tool(Tool),
}

pub(super) struct Line {
    pub label: String,
    /// The label for when this user may not count the kernel.
    pub user_label: String,
    pub source: Source,
}

impl Line {
    fn new(label: String, source: Source, has_modifiers: bool) -> Self {
        let colon = if has_modifiers || label.ends_with('/') { "" } else { ":" };
        Self { user_label: format!("{label}{colon}u"), label, source }
    }

    pub fn events(&self) -> &[Event] {
        match &self.source {
            Source::Events(events) => events,
            Source::Tool(_) => &[],
        }
    }

    /// What one count comes to, and in which unit.
    pub fn scale_and_unit(&self) -> (f64, &str) {
        const MILLISECONDS_A_NANOSECOND: f64 = 1e-6;
        match self.events().first() {
            Some(event) if event.kind == EventKind::Clock => (MILLISECONDS_A_NANOSECOND, "msec"),
            Some(event) => (event.scale, &event.unit),
            None => (1.0, "ns"),
        }
    }
}

pub(super) fn lines_for(args: &StatArgs) -> Result<Vec<Line>> {
    let mut catalog = Catalog::of_this_machine(FLAGS);
    let mut lists = args.event.clone();
    if lists.is_empty() && !args.null {
        lists = default_events(&mut catalog);
    }
    lists.extend(DETAILS.iter().take(args.detailed.into()).map(|&list| list.into()));

    let mut lines = Vec::new();
    for list in lists {
        for mut text in split_events(&list)? {
            let has_modifiers = !text.modifiers.is_empty() && text.spelling.ends_with(&text.modifiers);
            if args.all_user || args.all_kernel {
                text.modifiers = if args.all_user { "u" } else { "k" }.into();
            }
            for (label, source) in sources_of(&text, &mut catalog)? {
                lines.push(Line::new(label, source, has_modifiers));
            }
        }
    }
    Ok(lines)
}

/// perf counts stalls only where the CPU's PMU has a name for them.
fn default_events(catalog: &mut Catalog) -> Vec<String> {
    let mut lists = vec!["task-clock,context-switches,cpu-migrations,page-faults,cycles"];
    for stalls in ["stalled-cycles-frontend", "stalled-cycles-backend"] {
        if !catalog.pmus().having(stalls).is_empty() {
            lists.push(stalls);
        }
    }
    lists.push("instructions,branches,branch-misses");
    lists.into_iter().map(String::from).collect()
}

/// An event is labelled as it was written, unless it stands for several that get a line each.
fn sources_of(text: &EventText, catalog: &mut Catalog) -> Result<Vec<(String, Source)>> {
    if let Some(&(_, tool)) = TOOL_EVENTS.iter().find(|(name, _)| *name == text.name) {
        return Ok(vec![(text.spelling.clone(), Source::Tool(tool))]);
    }
    let mut events = Vec::new();
    for request in catalog.look_up(text)? {
        events.extend(catalog.pmus().for_each_kind_of_core(request.event));
    }
    let own_name = text.terms.iter().find(|term| term.key == "name").and_then(|term| term.value.clone());
    let is_pattern = text.name.contains(['*', '?', '[']);
    let is_family = events.iter().all(|event| matches!(event.coverage, Coverage::Uncore(_)));
    if is_family || (events.len() == 1 && !is_pattern) {
        return Ok(vec![(own_name.unwrap_or(text.spelling.clone()), Source::Events(events))]);
    }
    let labelled = |event: Event| {
        let colon = if text.modifiers.is_empty() || event.name.ends_with('/') { "" } else { ":" };
        (format!("{}{colon}{}", event.name, text.modifiers), Source::Events(vec![event]))
    };
    Ok(events.into_iter().map(labelled).collect())
}

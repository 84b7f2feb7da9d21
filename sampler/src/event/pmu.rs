//! One PMU as sysfs describes it, and the event that some of its terms come to.

use std::path::PathBuf;

use super::description::{Coverage, Event, EventKind};
use super::files::{names_in, read_value};
use super::format::{Configs, Format};
use super::syntax::Term;
use crate::procfs;

/// The endings of the files that say more about an event, and are none themselves.
const DETAILS: [&str; 4] = [".scale", ".unit", ".per-pkg", ".snapshot"];

/// A source of events, such as `cpu`, `power` or `uncore_imc_0`.
#[derive(Clone, Debug)]
pub struct Pmu {
    /// The name of its folder.
    pub name: String,
    pub(super) type_: u32,
    pub(super) coverage: Coverage,
    folder: PathBuf,
}

/// Why some terms make no event of a PMU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TermError {
    /// It has no term or event of this name.
    Unknown(String),
    /// The value is no number, or is above the largest that fits.
    OutOfRange(Term, u64),
    /// The event leaves the value of this term to the user.
    NeedsValue(String),
    /// This file in its folder makes no sense.
    Unreadable(String),
}

impl Pmu {
    pub(super) fn read(folder: PathBuf, name: String) -> Option<Self> {
        let type_ = read_value(&folder.join("type")).ok()?.parse().ok()?;
        let cpus_in = |file| procfs::parse_cpu_list(&read_value(&folder.join(file)).ok()?);
        let coverage = match (cpus_in("cpus"), cpus_in("cpumask")) {
            (Some(cpus), _) => Coverage::Cores(cpus),
            (None, Some(cpus)) => Coverage::Uncore(cpus),
            (None, None) => Coverage::Everywhere,
        };
        Some(Self { name, type_, coverage, folder })
    }

    /// The events that it has a name for.
    pub fn event_names(&self) -> Vec<String> {
        let mut names = names_in(&self.folder.join("events"), |_| true);
        names.retain(|name| !DETAILS.iter().any(|ending| name.ends_with(ending)));
        names
    }

    /// The terms that it has besides `config`, `config1` and the like.
    pub fn term_names(&self) -> Vec<String> {
        names_in(&self.folder.join("format"), |_| true)
    }

    /// Whether it counts for cores. Only where there can be several kinds does it list them.
    pub fn is_core(&self) -> bool {
        self.name == "cpu" || matches!(self.coverage, Coverage::Cores(_))
    }

    /// Encodes `PMU/TERMS/`. A term may name one of its events, and the other terms then override that one's.
    pub fn event(&self, terms: &[Term]) -> Result<Event, TermError> {
        let spellings: Vec<_> = terms.iter().map(Term::to_string).collect();
        let name = format!("{}/{}/", self.name, spellings.join(","));
        let mut event = Event::new(name, EventKind::Pmu, 0);
        event.type_ = self.type_;
        event.coverage = self.coverage.clone();

        let mut named_terms = Vec::new();
        let mut given_terms = Vec::new();
        for term in terms {
            match self.event_named_by(term) {
                Some(name) => named_terms.extend(self.read_named_event(&name, &mut event)?),
                None => given_terms.push(term.clone()),
            }
        }
        if let ([], [Term { key, value: None }]) = (&named_terms[..], &given_terms[..])
            && let Some(generic) = Event::named(key).filter(|generic| generic.is_hardware() && self.is_core())
        {
            return Ok(self.own_version_of(&generic));
        }
        named_terms.retain(|named| given_terms.iter().all(|given| given.key != named.key));

        let mut configs = Configs::default();
        for term in named_terms.iter().chain(&given_terms) {
            self.store(term, &mut configs)?;
        }
        let [config, extra_configs @ ..] = configs;
        Ok(Event { config, extra_configs, ..event })
    }

    /// An event such as `cycles` or `r1a8`, on this PMU's cores alone.
    pub(super) fn own_version_of(&self, event: &Event) -> Event {
        let name = format!("{}/{}/", self.name, event.name);
        let mut own = Event { name, alias: None, coverage: self.coverage.clone(), ..event.clone() };
        if event.kind == EventKind::Raw {
            own.type_ = self.type_;
        } else if self.coverage != Coverage::Everywhere {
            own.config |= self.config_bits();
        }
        own
    }

    /// For the events that the kernel translates, the upper half of `config` picks the PMU.
    pub(super) fn config_bits(&self) -> u64 {
        u64::from(self.type_) << 32
    }

    /// The file in `events` that `NAME` or `event=NAME` stands for.
    pub(super) fn event_named_by(&self, term: &Term) -> Option<String> {
        let wanted = match &term.value {
            None => &term.key,
            Some(value) if term.key == "event" => value,
            Some(_) => return None,
        };
        self.event_names().into_iter().find(|name| name.eq_ignore_ascii_case(wanted))
    }

    /// Returns the terms of the event of that name, and gives `event` its scale and unit.
    fn read_named_event(&self, name: &str, event: &mut Event) -> Result<Vec<Term>, TermError> {
        let read = |ending| read_value(&self.folder.join(format!("events/{name}{ending}"))).ok();
        let unreadable = |ending| TermError::Unreadable(format!("events/{name}{ending}"));
        if let Some(scale) = read(".scale") {
            event.scale = scale.parse().ok().filter(|scale: &f64| scale.is_finite()).ok_or(unreadable(".scale"))?;
        }
        event.unit = read(".unit").unwrap_or_default();
        read("").and_then(|terms| Term::parse_list(&terms).ok()).ok_or(unreadable(""))
    }

    fn store(&self, term: &Term, configs: &mut Configs) -> Result<(), TermError> {
        if term.value.as_deref() == Some("?") {
            return Err(TermError::NeedsValue(term.key.clone()));
        }
        let format = if self.term_names().contains(&term.key) {
            let file = format!("format/{}", term.key);
            let text = read_value(&self.folder.join(&file)).unwrap_or_default();
            Format::parse(&text).ok_or(TermError::Unreadable(file))?
        } else if let Some(format) = Format::whole_field(&term.key) {
            format
        } else if let (Some(raw), None) = (Event::raw(&term.key), &term.value) {
            configs[0] = raw.config;
            return Ok(());
        } else {
            return Err(TermError::Unknown(term.key.clone()));
        };
        let largest = format.largest_value();
        let value = term.number().filter(|&value| value <= largest);
        format.store(value.ok_or_else(|| TermError::OutOfRange(term.clone(), largest))?, configs);
        Ok(())
    }
}

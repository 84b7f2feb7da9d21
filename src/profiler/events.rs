//! Turns what perf takes after `-e` into events, and says what is wrong with one that this machine does not have.

use nperf_sampler::{Event, EventText, Pmu, Pmus, Rate, SyntaxError, Term, TermError, Tracefs};

use super::explain::no_tracefs;
use crate::base::{Error, ErrorKind, Glob, Result, Setting, Vocabulary, nearest_names};

/// Besides `u` and `k`, these change nothing here. nperf unwinds from the interrupt's registers, so it has no use for a
/// precise address, and it neither looks into guests nor schedules groups.
const KNOWN_MODIFIERS: &str = "ukpPHW";
const SEE_LIST: &str = "`nperf list` shows the events of this machine";

/// An event that was asked for.
#[derive(Clone, Debug)]
pub(crate) struct EventRequest {
    pub event: Event,
    /// From its own `period=` or `freq=`.
    pub rate: Option<Rate>,
}

/// The events that a list names, in its order. There is at least one.
pub(crate) fn parse_events(text: &str, vocabulary: Vocabulary) -> Result<Vec<EventRequest>> {
    let mut catalog = Catalog::of_this_machine(vocabulary);
    let mut requests = Vec::new();
    for event in split_events(text)? {
        requests.extend(catalog.look_up(&event)?);
    }
    Ok(requests)
}

pub(crate) fn split_events(text: &str) -> Result<Vec<EventText>> {
    EventText::parse_list(text).map_err(|fault| {
        let why = match fault {
            SyntaxError::MissingName => "an event's name is missing".into(),
            SyntaxError::Unpaired(character) => format!("a {character} has no partner"),
            SyntaxError::MisplacedGroup => "a group stands within a group or an event".into(),
        };
        let cure = "write them as in cycles:u,page-faults/period=10/,sched:sched_switch,cpu/event=0x3c,umask=1/";
        invalid(format!("cannot read the events `{text}`: {why}"), cure)
    })
}

fn invalid(message: String, cure: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, message).with_cure(cure)
}

/// Where names are looked up. sysfs and tracefs are read only once a name needs them.
pub(crate) struct Catalog {
    pmus: Option<Pmus>,
    tracefs: Option<Tracefs>,
    vocabulary: Vocabulary,
}

impl Catalog {
    pub fn of_this_machine(vocabulary: Vocabulary) -> Self {
        Self { pmus: None, tracefs: None, vocabulary }
    }

    pub fn pmus(&mut self) -> &Pmus {
        self.pmus.get_or_insert_with(Pmus::read)
    }

    fn tracefs(&mut self) -> std::io::Result<&Tracefs> {
        match &mut self.tracefs {
            Some(tracefs) => Ok(tracefs),
            unopened => Ok(unopened.insert(Tracefs::open()?)),
        }
    }

    /// A pattern, a family of PMUs or an event that several PMUs have gives several events.
    pub fn look_up(&mut self, text: &EventText) -> Result<Vec<EventRequest>> {
        let mut rate = None;
        let mut own_name = None;
        let mut pmu_terms = Vec::new();
        for term in &text.terms {
            match (term.key.as_str(), &term.value) {
                ("period", _) => rate = Some(Rate::Period(self.rate_in(term, text)?)),
                ("freq", _) => rate = Some(Rate::Frequency(self.rate_in(term, text)?)),
                ("name", Some(name)) if !name.is_empty() => own_name = Some(name),
                _ => pmu_terms.push(term.clone()),
            }
        }
        let mut events = self.events_named(text, &pmu_terms)?;
        if !text.modifiers.chars().all(|letter| KNOWN_MODIFIERS.contains(letter)) {
            return Err(unknown_modifier(text));
        }
        let user = text.modifiers.contains('u');
        let kernel = text.modifiers.contains('k');
        for event in &mut events {
            event.user = user || !kernel;
            event.kernel = kernel || !user;
            if let Some(name) = own_name {
                event.name.clone_from(name);
            }
        }
        Ok(events.into_iter().map(|event| EventRequest { event, rate }).collect())
    }

    fn rate_in(&self, term: &Term, text: &EventText) -> Result<u64> {
        match term.number() {
            Some(rate) if rate.cast_signed() > 0 && term.value.is_some() => Ok(rate),
            _ => {
                let setting = if term.key == "freq" { Setting::Frequency } else { Setting::Period };
                let cure = format!("give a whole number above 0, as for {}", self.vocabulary.setting(setting));
                Err(invalid(format!("`{term}` in `{}` is out of range", text.spelling), cure))
            }
        }
    }

    fn events_named(&mut self, text: &EventText, terms: &[Term]) -> Result<Vec<Event>> {
        let events = if let Some((group, name)) = text.name.split_once(':') {
            self.tracepoints(group, name, text)?
        } else if let Some(event) = Event::named(&text.name) {
            vec![event]
        } else if let Some(event) = Event::raw(&text.name) {
            self.pmus().for_each_kind_of_core(event)
        } else {
            return self.pmu_events(text, terms);
        };
        match terms.first() {
            Some(term) => Err(invalid(
                format!("`{}` takes no term `{term}`", text.name),
                "it takes period=N, freq=N and name=NAME",
            )),
            None => Ok(events),
        }
    }

    fn tracepoints(&mut self, group: &str, name: &str, text: &EventText) -> Result<Vec<Event>> {
        if Event::named(group).is_some() {
            return Err(unknown_modifier(text));
        }
        if group == "mem" {
            return Err(invalid(
                format!("`{}` is a breakpoint, and nperf sets none", text.spelling),
                "use perf for it",
            ));
        }
        let group_pattern = Glob::new(group)?;
        let whole_pattern = Glob::new(&format!("{group}:{name}"))?;
        let cannot_read = |cause| no_tracefs(&format!("the tracepoint `{}`", text.name), &cause);
        let tracefs = self.tracefs().map_err(cannot_read)?;
        let mut names = tracefs.names(|group| group_pattern.matches_whole(group));
        names.retain(|name| whole_pattern.matches_whole(name));
        if names.is_empty() {
            return Err(self.unknown_event(&text.name));
        }
        names.iter().map(|name| tracefs.event(name).map_err(cannot_read)).collect()
    }

    /// For `PMU/TERMS/`, and for the bare name of a PMU's event.
    fn pmu_events(&mut self, text: &EventText, terms: &[Term]) -> Result<Vec<Event>> {
        let has_slashes = text.spelling.contains('/');
        let pmus = self.pmus();
        let family = pmus.named(&text.name);
        if has_slashes && !family.is_empty() {
            return encode(&family, terms);
        }
        let owners = pmus.having(&text.name);
        if !owners.is_empty() {
            let named = Term { key: text.name.clone(), value: None };
            let mut events = encode(&owners, &[&[named], terms].concat())?;
            if let ([event], []) = (&mut events[..], terms) {
                event.name.clone_from(&text.name);
            }
            return Ok(events);
        }
        if terms.is_empty() {
            return Err(self.unknown_event(&text.name));
        }
        let names = pmus.all().iter().map(|pmu| pmu.name.clone());
        let cure = suggest(&text.name, names, "`nperf list pmu` shows those that it has; a virtual machine has few");
        Err(invalid(format!("this machine has no PMU named `{}`", text.name), cure))
    }

    fn unknown_event(&mut self, typed: &str) -> Error {
        let mut names = Vec::new();
        for event in Event::all() {
            names.extend(event.alias.map(String::from));
            names.push(event.name);
        }
        names.extend(self.pmus().all().iter().flat_map(Pmu::event_names));
        if let Ok(tracefs) = self.tracefs() {
            names.extend(tracefs.names(|_| true));
        }
        invalid(format!("there is no event named `{typed}`"), suggest(typed, names, SEE_LIST))
    }
}

fn unknown_modifier(text: &EventText) -> Error {
    let message = format!("the modifier in `{}` is not supported", text.spelling);
    invalid(message, "use :u for user code or :k for the kernel")
}

/// A cure that begins with the names that are nearest to `typed`, if any is near.
fn suggest(typed: &str, names: impl IntoIterator<Item = String>, advice: &str) -> String {
    match &nearest_names(typed, names)[..] {
        [] => advice.into(),
        [name] => format!("the nearest is {name}; {advice}"),
        nearest => format!("the nearest are {}; {advice}", nearest.join(", ")),
    }
}

fn encode(pmus: &[&Pmu], terms: &[Term]) -> Result<Vec<Event>> {
    pmus.iter().map(|pmu| pmu.event(terms).map_err(|fault| term_error(pmu, fault))).collect()
}

fn term_error(pmu: &Pmu, fault: TermError) -> Error {
    let name = &pmu.name;
    match fault {
        TermError::Unknown(key) => {
            let terms = [pmu.term_names(), vec!["config".into()]].concat();
            let advice = format!("its terms are {}, and `nperf list {name}/` shows its events", terms.join(", "));
            let cure = suggest(&key, [terms, pmu.event_names()].concat(), &advice);
            invalid(format!("the PMU `{name}` has no term or event named `{key}`"), cure)
        }
        TermError::OutOfRange(term, largest) => invalid(
            format!("`{term}` is out of range for the PMU `{name}`"),
            format!("give a number from 0 to {largest:#x}"),
        ),
        TermError::NeedsValue(key) => invalid(
            format!("that event of the PMU `{name}` needs a value for `{key}`"),
            format!("add {key}=N between the slashes"),
        ),
        TermError::Unreadable(file) => {
            Error::new(ErrorKind::Unsupported, format!("cannot make sense of {file} of the PMU `{name}` in sysfs"))
                .with_cure(format!("give the event's code, as in {name}/config=0x1a8/"))
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use nperf_sampler::{Coverage, EventKind};

    use super::*;

    /// The files of a machine with two kinds of core. The terms and events are those of Intel's drivers, but for the
    /// split `event` of `cpu_atom`, which is AMD's, and the open value of `hv`, which is POWER's.
    const FILES: &str = "\
        devices/cpu_core/type 4
        devices/cpu_core/cpus 0-3
        devices/cpu_core/format/event config:0-7
        devices/cpu_core/format/umask config:8-15
        devices/cpu_core/format/inv config:23
        devices/cpu_core/format/cmask config:24-31
        devices/cpu_core/format/ldlat config1:0-15
        devices/cpu_core/events/mem-loads event=0xcd,umask=0x1,ldlat=3
        devices/cpu_atom/type 10
        devices/cpu_atom/cpus 4-7
        devices/cpu_atom/format/event config:0-7,32-35
        devices/cpu_atom/events/mem-loads event=0xd0
        devices/power/type 20
        devices/power/cpumask 0,4
        devices/power/format/event config:0-7
        devices/power/events/energy-pkg event=0x02
        devices/power/events/energy-pkg.scale 2.3283064365386962890625e-10
        devices/power/events/energy-pkg.unit Joules
        devices/uncore_imc_0/type 21
        devices/uncore_imc_0/cpumask 0
        devices/uncore_imc_1/type 22
        devices/uncore_imc_1/cpumask 0
        devices/hv/type 23
        devices/hv/format/core config2:16-31
        devices/hv/format/broken config:70
        devices/hv/events/idle config=0x5,core=?
        events/enable 0
        events/sched/enable 0
        events/sched/sched_switch/id 300
        events/sched/sched_wakeup/id 301
        events/sched/sched_waking/id 302";

    fn look_up(text: &str) -> Result<Vec<EventRequest>> {
        let root = tempfile::tempdir().unwrap();
        for line in FILES.lines() {
            let (file, contents) = line.trim().split_once(' ').unwrap();
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{contents}\n")).unwrap();
        }
        let mut catalog = Catalog {
            pmus: Some(Pmus::read_from(&root.path().join("devices"))),
            tracefs: Some(Tracefs::at(root.path()).unwrap()),
            vocabulary: Vocabulary::default(),
        };
        catalog.look_up(&split_events(text)?[0])
    }

    #[test]
    fn events_get_the_type_and_configs_that_sysfs_and_tracefs_give() {
        for (text, expected) in [
            ("cpu_core/event=0xa8,umask=1,inv,cmask=2/", "4 28001a8 [0, 0, 0]"),
            ("cpu_core/mem-loads/", "4 1cd [3, 0, 0]"),
            ("cpu_core/ldlat=28,event=MEM-LOADS/", "4 1cd [1c, 0, 0]"),
            ("cpu_core/r1a8,config2=7/", "4 1a8 [0, 7, 0]"),
            ("cpu_atom/event=0x28f/", "10 20000008f [0, 0, 0]"),
            ("cpu_atom/instructions/", "0 a00000001 [0, 0, 0]"),
            ("mem-loads", "10 d0 [0, 0, 0], 4 1cd [3, 0, 0]"),
            ("r1a8", "10 1a8 [0, 0, 0], 4 1a8 [0, 0, 0]"),
            ("imc/config=4/", "21 4 [0, 0, 0], 22 4 [0, 0, 0]"),
            ("hv/idle,core=2/", "23 5 [0, 20000, 0]"),
            ("sched:sched_switch", "2 12c [0, 0, 0]"),
            ("s*:*_wak*", "2 12d [0, 0, 0], 2 12e [0, 0, 0]"),
        ] {
            let encode =
                |EventRequest { event, .. }| format!("{} {:x} {:x?}", event.type_, event.config, event.extra_configs);
            let encoded: Vec<_> = look_up(text).unwrap().into_iter().map(encode).collect();
            assert_eq!(encoded.join(", "), expected, "{text}");
        }
    }

    #[test]
    fn an_uncore_event_has_its_cpus_scale_and_unit() {
        let event = look_up("energy-pkg").unwrap().remove(0).event;
        assert_eq!(event.coverage, Coverage::Uncore(vec![0, 4]));
        assert_eq!((event.scale, event.unit.as_str()), (0.5f64.powi(32), "Joules"));
    }

    #[test]
    fn any_event_takes_a_rate_a_name_and_modifiers() {
        let EventRequest { event, rate } = look_up("faults/period=10/u").unwrap().remove(0);
        assert_eq!((event.name.as_str(), event.user, event.kernel), ("page-faults", true, false));
        assert_eq!(rate, Some(Rate::Period(10)));

        let EventRequest { event, rate } = look_up("{sched:sched_switch/freq=99,name=out/}:k").unwrap().remove(0);
        assert_eq!((event.name.as_str(), event.kind, event.user), ("out", EventKind::Tracepoint, false));
        assert_eq!(rate, Some(Rate::Frequency(99)));
    }

    #[test]
    fn a_wrong_event_is_told_with_its_cure() {
        for (text, expected) in [
            ("page-fualts", "the nearest is page-faults;"),
            ("cylces:u", "cycles"),
            ("sched_switch", "sched:sched_switch"),
            ("sched:sched_swich", "the nearest is sched:sched_switch;"),
            ("sched:enable", "no event named"),
            ("energy-pkg.scale", "no event named"),
            ("powr/energy-pkg/", "the nearest is power;"),
            ("power/energy-pgk/", "the nearest is energy-pkg;"),
            ("cpu_core/umask=256/", "from 0 to 0xff"),
            ("hv/idle/", "add core=N"),
            ("hv/broken/", "format/broken"),
            ("cycles/umask=1/", "takes no term"),
            ("cycles/period=0/", "above 0"),
            ("cycles:x", "modifier"),
            ("cycles:D", "modifier"),
            ("cpu/event=1", "no partner"),
        ] {
            let error = look_up(text).unwrap_err().to_string();
            assert!(error.contains(expected), "{text}: {error}");
        }
    }
}

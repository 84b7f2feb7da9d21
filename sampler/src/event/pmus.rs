//! The PMUs of a machine, and which of them a name means.

use std::path::Path;

use super::description::{Coverage, Event, EventKind};
use super::files::names_in;
use super::pmu::Pmu;
use super::syntax::Term;

/// All the PMUs in sysfs.
pub struct Pmus(Vec<Pmu>);

impl Pmus {
    /// This machine's.
    pub fn read() -> Self {
        Self::read_from("/sys/bus/event_source/devices".as_ref())
    }

    /// Those in a folder that is laid out like the kernel's.
    pub fn read_from(devices: &Path) -> Self {
        let names = names_in(devices, |_| true);
        Self(names.into_iter().filter_map(|name| Pmu::read(devices.join(&name), name)).collect())
    }

    /// In the order of their names.
    pub fn all(&self) -> &[Pmu] {
        &self.0
    }

    /// The PMU of that name, or else a family: `uncore_imc` and `imc` both mean `uncore_imc_0`, `uncore_imc_1` and so on.
    pub fn named(&self, name: &str) -> Vec<&Pmu> {
        if let Some(pmu) = self.0.iter().find(|pmu| pmu.name == name) {
            return vec![pmu];
        }
        let is_member = |pmu: &&Pmu| {
            let family = match pmu.name.rsplit_once('_') {
                Some((family, number)) if number.parse::<u32>().is_ok() => family,
                _ => &pmu.name,
            };
            [family, &pmu.name].iter().any(|&own| own == name || own.strip_prefix("uncore_") == Some(name))
        };
        self.0.iter().filter(is_member).collect()
    }

    /// Those that have an event of that name.
    pub fn having(&self, event_name: &str) -> Vec<&Pmu> {
        let term = Term { key: event_name.into(), value: None };
        self.0.iter().filter(|pmu| pmu.event_named_by(&term).is_some()).collect()
    }

    /// Where there are several kinds of core, `cycles` or `r1a8` is one event for each. Any other stays as it is.
    pub fn for_each_kind_of_core(&self, event: Event) -> Vec<Event> {
        let cores = self.kinds_of_core();
        let is_for_any_core =
            (event.is_hardware() || event.kind == EventKind::Raw) && event.coverage == Coverage::Everywhere;
        if cores.is_empty() || !is_for_any_core {
            return vec![event];
        }
        cores.iter().map(|pmu| pmu.own_version_of(&event)).collect()
    }

    /// It is empty unless there are several.
    fn kinds_of_core(&self) -> Vec<&Pmu> {
        let cores: Vec<_> = self.0.iter().filter(|pmu| matches!(pmu.coverage, Coverage::Cores(_))).collect();
        if cores.len() > 1 { cores } else { Vec::new() }
    }
}

/// The PMU of each kind of core, on a machine that has several kinds.
#[derive(Default)]
pub(crate) struct CorePmus(Vec<Pmu>);

impl CorePmus {
    pub fn read() -> Self {
        Self::among(&Pmus::read())
    }

    fn among(pmus: &Pmus) -> Self {
        Self(pmus.kinds_of_core().into_iter().cloned().collect())
    }

    /// What to add to `config` on that CPU. Without it, Intel's efficiency cores are not sampled.
    pub fn config_bits(&self, cpu: u32) -> u64 {
        let has_cpu = |pmu: &&Pmu| matches!(&pmu.coverage, Coverage::Cores(cpus) if cpus.contains(&cpu));
        self.0.iter().find(has_cpu).map_or(0, Pmu::config_bits)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn each_kind_of_core_gets_its_own_pmu() {
        let devices = tempfile::tempdir().unwrap();
        for (name, type_, file, cpus) in
            [("cpu_core", "4", "cpus", "0-3"), ("cpu_atom", "10", "cpus", "4-7"), ("uncore", "20", "cpumask", "0")]
        {
            let device = devices.path().join(name);
            fs::create_dir(&device).unwrap();
            fs::write(device.join("type"), format!("{type_}\n")).unwrap();
            fs::write(device.join(file), format!("{cpus}\n")).unwrap();
        }
        let pmus = Pmus::read_from(devices.path());
        let cores = CorePmus::among(&pmus);
        assert_eq!([0, 3, 4, 7].map(|cpu| cores.config_bits(cpu) >> 32), [4, 4, 10, 10]);

        let [atom, core] = &pmus.for_each_kind_of_core(Event::named("instructions").unwrap())[..] else { panic!() };
        assert_eq!((atom.name.as_str(), atom.config), ("cpu_atom/instructions/", 10 << 32 | 1));
        assert!(core.opens_on(3) && !core.opens_on(4));
    }
}

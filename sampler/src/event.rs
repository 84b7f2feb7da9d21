//! perf's names for the software and hardware events.

use std::fs;

use perf_event_open_sys::bindings::*;

use crate::procfs;

/// Who counts an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    /// A kernel timer; weights are nanoseconds.
    Clock,
    /// The kernel.
    Software,
    /// The PMU.
    Hardware,
    /// The PMU, for a cache.
    Cache,
}

/// An event that can be sampled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// perf's first name for it.
    pub name: String,
    /// perf's other name for it.
    pub alias: Option<&'static str>,
    /// Who counts it.
    pub kind: EventKind,
    /// Whether to count it in user code.
    pub user: bool,
    /// Whether to count it in the kernel.
    pub kernel: bool,
    /// Its number among those of its kind.
    pub config: u64,
}

const PLAIN: [(&str, Option<&str>, EventKind, u32); 19] = [
    ("task-clock", None, EventKind::Clock, PERF_COUNT_SW_TASK_CLOCK),
    ("cpu-clock", None, EventKind::Clock, PERF_COUNT_SW_CPU_CLOCK),
    ("page-faults", Some("faults"), EventKind::Software, PERF_COUNT_SW_PAGE_FAULTS),
    ("minor-faults", None, EventKind::Software, PERF_COUNT_SW_PAGE_FAULTS_MIN),
    ("major-faults", None, EventKind::Software, PERF_COUNT_SW_PAGE_FAULTS_MAJ),
    ("context-switches", Some("cs"), EventKind::Software, PERF_COUNT_SW_CONTEXT_SWITCHES),
    ("cpu-migrations", Some("migrations"), EventKind::Software, PERF_COUNT_SW_CPU_MIGRATIONS),
    ("alignment-faults", None, EventKind::Software, PERF_COUNT_SW_ALIGNMENT_FAULTS),
    ("emulation-faults", None, EventKind::Software, PERF_COUNT_SW_EMULATION_FAULTS),
    ("cycles", Some("cpu-cycles"), EventKind::Hardware, PERF_COUNT_HW_CPU_CYCLES),
    ("instructions", None, EventKind::Hardware, PERF_COUNT_HW_INSTRUCTIONS),
    ("cache-references", None, EventKind::Hardware, PERF_COUNT_HW_CACHE_REFERENCES),
    ("cache-misses", None, EventKind::Hardware, PERF_COUNT_HW_CACHE_MISSES),
    ("branches", Some("branch-instructions"), EventKind::Hardware, PERF_COUNT_HW_BRANCH_INSTRUCTIONS),
    ("branch-misses", None, EventKind::Hardware, PERF_COUNT_HW_BRANCH_MISSES),
    ("bus-cycles", None, EventKind::Hardware, PERF_COUNT_HW_BUS_CYCLES),
    ("ref-cycles", None, EventKind::Hardware, PERF_COUNT_HW_REF_CPU_CYCLES),
    (
        "stalled-cycles-frontend",
        Some("idle-cycles-frontend"),
        EventKind::Hardware,
        PERF_COUNT_HW_STALLED_CYCLES_FRONTEND,
    ),
    ("stalled-cycles-backend", Some("idle-cycles-backend"), EventKind::Hardware, PERF_COUNT_HW_STALLED_CYCLES_BACKEND),
];

/// In the order of the kernel's numbers.
const CACHES: [&str; 7] = ["L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node"];
const CACHE_OPERATIONS: [[&str; 2]; 3] =
    [["loads", "load-misses"], ["stores", "store-misses"], ["prefetches", "prefetch-misses"]];

impl Event {
    /// Every event that has a name, whether or not this machine has it.
    pub fn all() -> Vec<Self> {
        let event = |name, alias, kind, config| Self { name, alias, kind, user: true, kernel: true, config };
        let mut all: Vec<_> =
            PLAIN.iter().map(|&(name, alias, kind, config)| event(name.into(), alias, kind, config.into())).collect();
        for (cache_id, cache) in (0..).zip(CACHES) {
            for (operation_id, results) in (0..).zip(CACHE_OPERATIONS) {
                for (result_id, result) in (0u64..).zip(results) {
                    let config = cache_id | operation_id << 8 | result_id << 16;
                    all.push(event(format!("{cache}-{result}"), None, EventKind::Cache, config));
                }
            }
        }
        all
    }

    /// The event of that name, which has no modifiers.
    pub fn named(name: &str) -> Option<Self> {
        Self::all().into_iter().find(|event| event.name.eq_ignore_ascii_case(name) || event.alias == Some(name))
    }

    /// The event with these `type` and `config` fields, as a `perf.data` file has them.
    pub fn numbered(type_: u32, config: u64) -> Option<Self> {
        Self::all().into_iter().find(|event| event.type_() == type_ && event.config == config & 0xffff_ffff)
    }

    pub(crate) fn type_(&self) -> u32 {
        match self.kind {
            EventKind::Clock | EventKind::Software => PERF_TYPE_SOFTWARE,
            EventKind::Hardware => PERF_TYPE_HARDWARE,
            EventKind::Cache => PERF_TYPE_HW_CACHE,
        }
    }

    /// Whether it needs a PMU.
    pub fn is_hardware(&self) -> bool {
        self.type_() != PERF_TYPE_SOFTWARE
    }

    /// Whether leaving out the kernel would leave nothing.
    pub(crate) fn needs_kernel(&self) -> bool {
        let in_scheduler = [PERF_COUNT_SW_CONTEXT_SWITCHES, PERF_COUNT_SW_CPU_MIGRATIONS].map(u64::from);
        !self.user || (self.kind == EventKind::Software && in_scheduler.contains(&self.config))
    }
}

/// The PMU of each kind of core, on a machine that has several kinds.
#[derive(Default)]
pub(crate) struct CorePmus(Vec<(u32, Vec<u32>)>);

impl CorePmus {
    pub fn read() -> Self {
        Self::read_from("/sys/bus/event_source/devices".as_ref())
    }

    /// Only a core PMU has a `cpus` file; the others have `cpumask`.
    fn read_from(devices: &std::path::Path) -> Self {
        let pmu = |device: fs::DirEntry| {
            let read = |name| fs::read_to_string(device.path().join(name)).ok();
            Some((read("type")?.trim().parse().ok()?, procfs::parse_cpu_list(&read("cpus")?)?))
        };
        let pmus: Vec<_> = fs::read_dir(devices).into_iter().flatten().flatten().filter_map(pmu).collect();
        Self(if pmus.len() > 1 { pmus } else { Vec::new() })
    }

    /// The upper half of `config` picks the PMU. Without it, Intel's efficiency cores are not sampled.
    pub fn config_bits(&self, cpu: u32) -> u64 {
        self.0.iter().find(|(_, cpus)| cpus.contains(&cpu)).map_or(0, |&(type_, _)| u64::from(type_) << 32)
    }
}

#[cfg(test)]
mod tests {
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
        let pmus = CorePmus::read_from(devices.path());
        assert_eq!([0, 3, 4, 7].map(|cpu| pmus.config_bits(cpu) >> 32), [4, 4, 10, 10]);
    }

    #[test]
    fn cache_events_have_the_kernels_numbers() {
        assert_eq!(Event::named("LLC-store-misses").unwrap().config, 0x1_01_02);
        assert_eq!(Event::named("cs"), Event::named("context-switches"));
    }
}

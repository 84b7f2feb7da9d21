//! An event as the kernel is told of it, and perf's names for those that all machines number alike.

use perf_event_open_sys::bindings::*;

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
    /// The kernel, each time that it passes a place in its code.
    Tracepoint,
    /// The PMU, by a code from the CPU's manual.
    Raw,
    /// A PMU that sysfs describes.
    Pmu,
}

/// Where an event can be counted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Coverage {
    /// On every CPU.
    Everywhere,
    /// On these CPUs, which are one of several kinds of core.
    Cores(Vec<u32>),
    /// Outside the cores, and so for no thread. It is opened on each of these CPUs, which stand for their packages.
    Uncore(Vec<u32>),
}

/// An event that can be sampled or counted.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// perf's first name for it, or the one that the user gave it.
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
    /// The fields `config1`, `config2` and `config3`, which only some PMUs use.
    pub extra_configs: [u64; 3],
    /// The kernel's number for whoever counts it.
    pub type_: u32,
    /// Where it can be counted.
    pub coverage: Coverage,
    /// What one count comes to in `unit`.
    pub scale: f64,
    /// Such as `Joules`. It is empty unless sysfs names one.
    pub unit: String,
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
    pub(super) fn new(name: String, kind: EventKind, config: u64) -> Self {
        let type_ = match kind {
            EventKind::Clock | EventKind::Software => PERF_TYPE_SOFTWARE,
            EventKind::Hardware => PERF_TYPE_HARDWARE,
            EventKind::Cache => PERF_TYPE_HW_CACHE,
            EventKind::Tracepoint => PERF_TYPE_TRACEPOINT,
            EventKind::Raw | EventKind::Pmu => PERF_TYPE_RAW,
        };
        Self {
            name,
            alias: None,
            kind,
            user: true,
            kernel: true,
            config,
            extra_configs: [0; 3],
            type_,
            coverage: Coverage::Everywhere,
            scale: 1.0,
            unit: String::new(),
        }
    }

    /// The event that `rNNN` or `r0xNNN` names, where the digits are hexadecimal.
    pub fn raw(name: &str) -> Option<Self> {
        let digits = name.strip_prefix("r0x").or(name.strip_prefix('r'))?;
        Some(Self::new(name.into(), EventKind::Raw, u64::from_str_radix(digits, 16).ok()?))
    }

    /// Every event that has the same name on all machines, whether or not this machine has it.
    pub fn all() -> Vec<Self> {
        let event = |name, alias, kind, config| Self { alias, ..Self::new(name, kind, config) };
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
        Self::all().into_iter().find(|event| event.type_ == type_ && event.config == config & 0xffff_ffff)
    }

    /// Fills in the fields that say what is counted.
    pub(crate) fn write_to(&self, attr: &mut perf_event_attr) {
        let [config1, config2, config3] = self.extra_configs;
        attr.type_ = self.type_;
        attr.config = self.config;
        attr.__bindgen_anon_3.config1 = config1;
        attr.__bindgen_anon_4.config2 = config2;
        attr.config3 = config3;
        attr.set_exclude_user((!self.user).into());
        attr.set_exclude_kernel((!self.kernel).into());
        // Many PMUs cannot tell who runs, and refuse an event that leaves anyone out.
        let counts_everyone = self.kind == EventKind::Pmu && self.user && self.kernel;
        attr.set_exclude_hv((!counts_everyone).into());
    }

    /// Whether the kernel translates it for the PMU of each kind of core, as it does `cycles`.
    pub fn is_hardware(&self) -> bool {
        matches!(self.kind, EventKind::Hardware | EventKind::Cache)
    }

    /// Whether something other than the kernel counts it.
    pub fn needs_pmu(&self) -> bool {
        self.is_hardware() || matches!(self.kind, EventKind::Raw | EventKind::Pmu)
    }

    /// Whether it can be opened on that CPU.
    pub fn opens_on(&self, cpu: u32) -> bool {
        match &self.coverage {
            Coverage::Everywhere => true,
            Coverage::Cores(cpus) | Coverage::Uncore(cpus) => cpus.contains(&cpu),
        }
    }

    /// Whether leaving out the kernel would leave nothing.
    pub(crate) fn needs_kernel(&self) -> bool {
        let in_scheduler = [PERF_COUNT_SW_CONTEXT_SWITCHES, PERF_COUNT_SW_CPU_MIGRATIONS].map(u64::from);
        let only_happens_there = match self.kind {
            EventKind::Software => in_scheduler.contains(&self.config),
            // The kernel reports a system call with its caller's registers.
            EventKind::Tracepoint => !self.name.starts_with("syscalls:"),
            _ => false,
        };
        !self.user || only_happens_there
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cache_events_have_the_kernels_numbers() {
        assert_eq!(Event::named("LLC-store-misses").unwrap().config, 0x1_01_02);
        assert_eq!(Event::named("cs"), Event::named("context-switches"));
    }
}

//! What messages call the settings of a recording. A program that links nperf has methods where the command has flags.

/// A setting that the library and the command both offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Setting {
    Frequency,
    Period,
    OffCpu,
    Wakers,
    HeapInterval,
    Process,
    ProcessName,
    Thread,
    WithChildren,
    AllCpus,
    Cpus,
    Cgroup,
    OwnCpus,
    PerThread,
    PerCpu,
    /// The choice of the event `cycles`.
    Cycles,
}

/// A setting that only the command offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tuning {
    RingSize,
    LargestStackCopy,
    NoStitching,
    UnwindTables,
    WaitForName,
}

/// The names that the user knows the settings by. The default is the library's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Vocabulary {
    pub settings: fn(Setting) -> &'static str,
    /// Advice leaves out a step that has no name here, since the user could not take it.
    pub tunings: fn(Tuning) -> Option<&'static str>,
}

impl Vocabulary {
    pub fn setting(self, setting: Setting) -> &'static str {
        (self.settings)(setting)
    }

    pub fn tuning(self, tuning: Tuning) -> Option<&'static str> {
        (self.tunings)(tuning)
    }
}

impl Default for Vocabulary {
    fn default() -> Self {
        Self { settings: builder_method, tunings: |_| None }
    }
}

fn builder_method(setting: Setting) -> &'static str {
    match setting {
        Setting::Frequency => "`Builder::frequency`",
        Setting::Period => "`Builder::period`",
        Setting::OffCpu => "`Builder::off_cpu(true)`",
        Setting::Wakers => "`Builder::wakers(true)`",
        Setting::HeapInterval => "`Builder::heap_interval`",
        Setting::Process => "`Builder::process`",
        Setting::ProcessName => "`Builder::process_name`",
        Setting::Thread => "`Builder::thread`",
        Setting::WithChildren => "`Builder::with_children(true)`",
        Setting::AllCpus => "`Builder::all_cpus`",
        Setting::Cpus => "`Builder::cpus`",
        Setting::Cgroup => "`Builder::cgroup`",
        Setting::OwnCpus => "`Builder::own_cpus`",
        Setting::PerThread => "`Layout::PerThread`",
        Setting::PerCpu => "`Layout::PerCpu`",
        Setting::Cycles => "`Builder::event(\"cycles\")`",
    }
}

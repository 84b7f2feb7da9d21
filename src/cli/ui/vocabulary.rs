//! The flags that the library's errors, warnings and advice name when the command runs it.

use crate::base::{Setting, Tuning, Vocabulary};

pub(crate) const FLAGS: Vocabulary = Vocabulary { settings: flag_for, tunings: |tuning| Some(flag_for_tuning(tuning)) };

fn flag_for(setting: Setting) -> &'static str {
    match setting {
        Setting::Frequency => "-F",
        Setting::Period => "-c",
        Setting::OffCpu => "--off-cpu",
        Setting::Wakers => "--wakers",
        Setting::HeapInterval => "--heap=BYTES",
        Setting::Process => "-p",
        Setting::ProcessName => "--name",
        Setting::Thread => "-t",
        Setting::WithChildren => "--with-children",
        Setting::AllCpus => "-a",
        Setting::Cpus => "-C",
        Setting::Cgroup => "-G",
        Setting::OwnCpus => "--own-cpus",
        Setting::PerThread => "--per-thread",
        Setting::PerCpu => "--per-cpu",
        Setting::Cycles => "-e cycles",
    }
}

fn flag_for_tuning(tuning: Tuning) -> &'static str {
    match tuning {
        Tuning::RingSize => "-m",
        Tuning::LargestStackCopy => "--call-graph dwarf,65528",
        Tuning::NoStitching => "--no-stitch",
        Tuning::UnwindTables => "--call-graph auto",
        Tuning::WaitForName => "--wait",
    }
}

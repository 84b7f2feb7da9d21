//! Adds a profile up to the figures of its summary.

use std::collections::BTreeMap;

use super::weights::{add, heaviest_first};
use crate::base::text::percent;
use crate::profile::tables::{ModuleId, ModuleKind};
use crate::profile::{Completion, Cut, Gap, Profile, StackSource, Unit};

/// Each list has the largest first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Summary {
    /// Entries in [`State::Running`](crate::profile::State::Running). The next seven fields count among these.
    pub samples: u64,
    pub truncated_samples: u64,
    pub cuts: Vec<(Cut, u64)>,
    pub stitched_samples: u64,
    pub learned_samples: u64,
    /// Those whose innermost function has no name, the modules that they are in, and the kind of the first.
    pub unnamed_samples: u64,
    pub unnamed_modules: Vec<(ModuleId, u64)>,
    unnamed_kind: Option<ModuleKind>,

    /// Of everything, in the profile's unit.
    pub weight: u64,
    /// The weight on a CPU, and the part of that which is in no sample, by cause.
    pub on_cpu: u64,
    pub gaps: Vec<(Gap, u64)>,

    /// The rest is 0 unless weights are times.
    pub on_cpu_ns: u64,
    pub off_cpu_ns: u64,
    /// The parts of `off_cpu_ns` whose stacks are cut, whose stacks are borrowed, and that are uncertain.
    pub cut_waits: Vec<(Cut, u64)>,
    pub borrowed_ns: u64,
    pub uncertain_ns: u64,
}

impl Summary {
    pub fn percent_whole(&self) -> f64 {
        percent(self.samples - self.truncated_samples, self.samples)
    }

    /// The weight on a CPU that is in no sample.
    pub fn unsampled(&self) -> u64 {
        self.gaps.iter().map(|&(_, weight)| weight).fold(0, u64::saturating_add)
    }

    pub fn percent_unsampled(&self) -> f64 {
        percent(self.unsampled(), self.on_cpu)
    }

    /// Whether enough is unsampled to warn of. Each thread leaves part of a period, which is much of a short run.
    pub fn lacks_much(&self, period: u64) -> bool {
        const WARN_ABOVE_PERCENT: f64 = 5.0;
        const FEW_PERIODS: u64 = 5;
        self.percent_unsampled() > WARN_ABOVE_PERCENT && self.unsampled() > period.saturating_mul(FEW_PERIODS)
    }

    /// What would name most of the functions that have no name.
    pub fn naming_cure(&self) -> &'static str {
        match self.unnamed_kind {
            Some(ModuleKind::Jit) => "they are generated code, which only its runtime's perf map or jitdump names",
            Some(ModuleKind::Kernel) => "they are the kernel's; `nperf doctor` says what hides its names",
            Some(ModuleKind::Unknown) => "their file could not be read, or they are in none",
            Some(ModuleKind::Elf) | None => {
                "install their debug info, or give its folder to `nperf report --debug-dir`"
            }
        }
    }

    pub fn percent_unnamed(&self) -> f64 {
        percent(self.unnamed_samples, self.samples)
    }
}

impl Profile {
    pub(crate) fn summary(&self) -> Summary {
        let mut summary = Summary::default();
        let mut cuts = BTreeMap::new();
        let mut cut_waits = BTreeMap::new();
        let mut gaps = BTreeMap::new();
        let mut unnamed = BTreeMap::new();
        let is_timed = self.meta.unit == Unit::Nanoseconds;
        for (_, trace, total) in self.traces() {
            add(&mut summary.weight, total.weight);
            if trace.state.is_on_cpu() {
                add(&mut summary.on_cpu, total.weight);
            } else if is_timed {
                add(&mut summary.off_cpu_ns, total.weight);
                if let Some(cut) = trace.cut {
                    add(cut_waits.entry(cut).or_default(), total.weight);
                }
                if trace.wait.source == StackSource::Borrowed {
                    add(&mut summary.borrowed_ns, total.weight);
                }
                if trace.wait.is_uncertain {
                    add(&mut summary.uncertain_ns, total.weight);
                }
            }
            if let Some(gap) = trace.unsampled_because() {
                add(gaps.entry(gap).or_default(), total.weight);
            }

            let samples = self.samples_of(trace, total);
            add(&mut summary.samples, samples);
            if let Some(cut) = trace.cut {
                add(&mut summary.truncated_samples, samples);
                add(cuts.entry(cut).or_default(), samples);
            }
            match trace.completion {
                Completion::None => {}
                Completion::Stitched => add(&mut summary.stitched_samples, samples),
                Completion::Learned => add(&mut summary.learned_samples, samples),
            }
            if let Some(leaf) = self.tables.locations_of(trace.stack).next()
                && !self.tables.locations[leaf].named
            {
                add(&mut summary.unnamed_samples, samples);
                add(unnamed.entry(self.tables.locations[leaf].module).or_default(), samples);
            }
        }
        summary.on_cpu_ns = if is_timed { summary.on_cpu } else { 0 };
        summary.unnamed_modules = heaviest_first(unnamed);
        summary.unnamed_kind = summary.unnamed_modules.first().map(|&(module, _)| self.tables.modules[module].kind);
        summary.cuts = heaviest_first(cuts);
        summary.cut_waits = heaviest_first(cut_waits);
        summary.gaps = heaviest_first(gaps);
        summary
    }
}

//! What the writers share: the frames that a trace is shown as, and what it weighs.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use super::style::{GroupBy, Style};
use crate::base::text::printable;
#[cfg(any(feature = "speedscope", feature = "firefox"))]
use crate::profile::log::Entry;
use crate::profile::tables::{FunctionId, SpanId, StackId, Table, ThreadId};
use crate::profile::{NO_STACK, Profile, State, TRUNCATED, Total, Trace, Unit, without_modifiers};

pub(super) const NANOSECONDS_IN_A_SECOND: u64 = 1_000_000_000;

/// A frame's text. Equal labels mean equal texts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Label(pub u32);

/// A name that can split neither a folded frame nor a line.
pub(crate) fn foldable(name: &str) -> Cow<'_, str> {
    // Most names are long and plain, and this test is far quicker than decoding them. With no early exit, the
    // compiler can check many bytes at once.
    let mut is_plain = true;
    for byte in name.bytes() {
        is_plain &= matches!(byte, b' '..=b'~') && byte != b';';
    }
    if is_plain {
        return name.into();
    }
    printable(name).replace(';', ":").into()
}

/// Gives every function, thread, span and marker a label.
pub(crate) struct Labels<'a> {
    profile: &'a Profile,
    clean: fn(&str) -> Cow<'_, str>,
    texts: Vec<Cow<'a, str>>,
    index: FxHashMap<Cow<'a, str>, Label>,
    functions: Table<FunctionId, Option<Label>>,
    /// The frame that each thread's stacks begin with, if the grouping has one.
    roots: Table<ThreadId, Option<Label>>,
    spans: Table<SpanId, Label>,
}

impl<'a> Labels<'a> {
    /// `clean` makes a name fit for the format.
    pub fn new(profile: &'a Profile, group_by: GroupBy, clean: fn(&str) -> Cow<'_, str>) -> Self {
        let tables = &profile.tables;
        let mut labels = Self {
            profile,
            clean,
            texts: Vec::new(),
            index: FxHashMap::default(),
            functions: vec![None; tables.functions.len()].into(),
            roots: Table::default(),
            spans: vec![Label::default()].into(),
        };
        for thread in tables.threads.rows() {
            let root = group_by.root(thread).map(|root| labels.intern(clean(&root).into_owned().into()));
            labels.roots.push(root);
        }
        for span in tables.spans.rows().skip(1) {
            let label = labels.intern(format!("[span:{}]", clean(&span.name)).into());
            labels.spans.push(label);
        }
        labels
    }

    fn intern(&mut self, text: Cow<'a, str>) -> Label {
        *self.index.entry(text).or_insert_with_key(|text| {
            self.texts.push(text.clone());
            Label(self.texts.len() as u32 - 1)
        })
    }

    pub fn text(&self, label: Label) -> &str {
        &self.texts[label.0 as usize]
    }

    /// The texts of the labels given out so far, in their order.
    pub fn texts(&self) -> &[Cow<'a, str>] {
        &self.texts
    }

    pub fn function(&mut self, function: FunctionId) -> Label {
        if let Some(label) = self.functions[function] {
            return label;
        }
        let label = self.intern((self.clean)(&self.profile.tables.functions[function]));
        self.functions[function] = Some(label);
        label
    }

    /// Replaces `out` with what stands outside a trace's stack, outermost first: thread, spans and `[truncated]`.
    pub fn outer(&mut self, trace: &Trace, out: &mut Vec<Label>) {
        out.clear();
        if trace.cut.is_some() {
            out.push(self.marker(TRUNCATED));
        }
        let mut span = trace.span;
        while span != SpanId::NONE {
            out.push(self.spans[span]);
            span = self.profile.tables.spans[span].parent;
        }
        if let Some(root) = self.roots[trace.thread] {
            out.push(root);
        }
        if out.is_empty() && trace.stack == StackId::EMPTY && trace.state == State::Running {
            out.push(self.marker(NO_STACK));
        }
        out.reverse();
    }

    /// The label of a frame that is no function, such as `[off-cpu]`.
    pub fn marker(&mut self, text: &'static str) -> Label {
        self.intern(text.into())
    }
}

/// Weighs entries as a [`Style`] asks. A weight is in parts, so that short waits add up before they are rounded.
#[derive(Clone, Copy)]
pub(crate) struct Scale {
    pub unit: Unit,
    /// How many parts make one unit.
    pub parts: u64,
    weighing: Weighing,
}

#[derive(Clone, Copy)]
enum Weighing {
    /// Each entry has the weight that was recorded.
    AsRecorded,
    /// A sample counts as one, and a measured stretch as the samples that would have fallen in it.
    InSamples,
    /// Each entry counts as one, since the profile does not say what a sample usually weighs.
    InEntries,
}

impl Scale {
    pub fn new(profile: &Profile, style: &Style) -> Self {
        let unit = profile.meta.unit;
        if !style.count_samples || unit == Unit::Samples {
            return Self { unit, parts: 1, weighing: Weighing::AsRecorded };
        }
        match profile.meta.usual_period() {
            Some(period) => Self { unit: Unit::Samples, parts: period, weighing: Weighing::InSamples },
            None => Self { unit: Unit::Samples, parts: 1, weighing: Weighing::InEntries },
        }
    }

    /// The weight of a trace's entries, in parts.
    pub fn weigh(self, state: State, total: Total) -> u64 {
        match self.weighing {
            Weighing::AsRecorded => total.weight,
            Weighing::InSamples if state != State::Running => total.weight,
            Weighing::InSamples | Weighing::InEntries => total.entries.saturating_mul(self.parts),
        }
    }

    /// Each trace that has entries, with its weight in parts.
    #[cfg(feature = "cli")]
    pub fn traces(self, profile: &Profile) -> impl Iterator<Item = (&Trace, u64)> {
        profile.traces().map(move |(_, trace, total)| (trace, self.weigh(trace.state, total)))
    }

    /// The weight of all of them, in parts.
    #[cfg(feature = "cli")]
    pub fn whole(self, profile: &Profile) -> u64 {
        self.traces(profile).map(|(_, weight)| weight).fold(0, u64::saturating_add)
    }

    /// The weight of one of a profile's entries, in parts.
    #[cfg(any(feature = "speedscope", feature = "firefox"))]
    pub fn weigh_entry(self, profile: &Profile, entry: &Entry) -> u64 {
        let state = profile.tables.traces[entry.trace].state;
        self.weigh(state, Total { weight: entry.weight, entries: 1 })
    }

    /// To the nearest whole unit.
    pub fn round(self, weight: u64) -> u64 {
        let whole = weight / self.parts;
        let rest = weight % self.parts;
        if rest >= self.parts.div_ceil(2) { whole + 1 } else { whole }
    }
}

/// The event's name without perf's modifiers, for use as a unit.
pub(crate) fn event_name(profile: &Profile) -> &str {
    let name = without_modifiers(&profile.meta.event);
    if name.is_empty() { "events" } else { name }
}

/// Gives out names that all differ. One event can be recorded twice, at different rates.
#[cfg(any(feature = "html", feature = "pprof"))]
#[derive(Default)]
pub(super) struct DistinctNames(rustc_hash::FxHashSet<String>);

#[cfg(any(feature = "html", feature = "pprof"))]
impl DistinctNames {
    /// `wanted` itself the first time, and then `wanted-2` and so on.
    pub fn take(&mut self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        let mut number = 1;
        while !self.0.insert(name.clone()) {
            number += 1;
            name = format!("{wanted}-{number}");
        }
        name
    }
}

//! What the writers share: the frames that a trace is shown as, and what it weighs.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use super::{GroupBy, Style};
use crate::base::text::printable;
use crate::profile::tables::{FunctionId, Id, SpanId, Table, ThreadId};
use crate::profile::{NO_STACK, TRUNCATED, Total, Trace};
use crate::{Profile, State, Unit};

/// A frame's text. Equal labels mean equal texts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Label(pub u32);

/// A name that can split neither a folded frame nor a line.
pub(crate) fn foldable(name: &str) -> Cow<'_, str> {
    // Most names are long and plain, and this test is far quicker than decoding them.
    if name.bytes().fold(true, |plain, byte| plain & matches!(byte, b' '..=b':' | b'<'..=b'~')) {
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
        *self.functions[function].insert(label)
    }

    /// Replaces `out` with what stands outside a trace's stack, outermost first: thread, spans and `[truncated]`.
    pub fn outer(&mut self, trace: &Trace, out: &mut Vec<Label>) {
        out.clear();
        if trace.cut.is_some() {
            out.push(self.intern(TRUNCATED.into()));
        }
        let mut span = trace.span;
        while span != SpanId::NONE {
            out.push(self.spans[span]);
            span = self.profile.tables.spans[span].parent;
        }
        out.extend(self.roots[trace.thread]);
        if out.is_empty() && trace.stack.index() == 0 && trace.state == State::Running {
            out.push(self.intern(NO_STACK.into()));
        }
        out.reverse();
    }

    #[cfg(feature = "svg")]
    pub fn marker(&mut self, text: &'static str) -> Label {
        self.intern(text.into())
    }

    /// The markers that end a trace's stack, outermost first.
    pub fn leaf(&mut self, trace: &Trace) -> Vec<Label> {
        trace.leaf_markers().map(|marker| self.intern(marker.into())).collect()
    }
}

/// Weighs entries as a [`Style`] asks. A weight is in parts, so that short waits add up before they are rounded.
#[derive(Clone, Copy)]
pub(crate) struct Scale {
    pub unit: Unit,
    /// How many parts make one unit.
    pub parts: u64,
    counts: bool,
    knows_period: bool,
}

impl Scale {
    pub fn new(profile: &Profile, style: &Style) -> Self {
        let meta = &profile.meta;
        if !style.count_samples || meta.unit == Unit::Samples {
            return Self { unit: meta.unit, parts: 1, counts: false, knows_period: false };
        }
        let period = period(profile);
        Self { unit: Unit::Samples, parts: period.unwrap_or(1), counts: true, knows_period: period.is_some() }
    }

    /// A measured stretch counts as the samples that would have fallen in it.
    pub fn weigh(self, state: State, total: Total) -> u64 {
        let by_entries = self.counts && (state == State::Running || !self.knows_period);
        if by_entries { total.entries.saturating_mul(self.parts) } else { total.weight }
    }

    /// To the nearest whole unit.
    pub fn round(self, weight: u64) -> u64 {
        weight / self.parts + u64::from(weight % self.parts >= self.parts.div_ceil(2))
    }
}

/// The event's name without perf's modifiers, for use as a unit.
pub(crate) fn event_name(profile: &Profile) -> &str {
    profile.meta.event.split(':').next().filter(|name| !name.is_empty()).unwrap_or("events")
}

/// The usual weight of a sample, if there is one.
pub(crate) fn period(profile: &Profile) -> Option<u64> {
    let meta = &profile.meta;
    let by_rate = 1_000_000_000u64.checked_div(meta.frequency).filter(|_| meta.unit == Unit::Nanoseconds);
    [Some(meta.period), by_rate].into_iter().flatten().find(|&period| period > 0)
}

//! Labels samples and waits with the span that their thread was in.

use rustc_hash::FxHashMap;

use crate::base::{Tid, Time};
use crate::instrument::{PathId, SpanReader, names};
use crate::profile::ProfileBuilder;
use crate::profile::tables::SpanId;

pub(crate) struct Spans {
    /// Only a profiler inside the process has one.
    pub reader: Option<SpanReader>,
    ids: FxHashMap<PathId, SpanId>,
}

impl Spans {
    pub fn new(reader: Option<SpanReader>) -> Self {
        Self { reader, ids: FxHashMap::default() }
    }

    /// For one thread, `time` never goes back.
    pub fn at(&mut self, tid: Tid, time: Time, builder: &mut ProfileBuilder) -> SpanId {
        let path = self.reader.as_mut().map_or(PathId::NONE, |reader| reader.path_at(tid, time));
        if path == PathId::NONE {
            return SpanId::NONE;
        }
        let intern = || names(path).iter().rfold(SpanId::NONE, |parent, name| builder.span(parent, name));
        *self.ids.entry(path).or_insert_with(intern)
    }

    /// The profile's tables have started afresh.
    pub fn start_afresh(&mut self) {
        self.ids.clear();
    }
}

//! Turns paths into a profile. A stack is the waiter's frames, a joint, and then the frames of the thread that it
//! waited for.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::pieces::{Doing, Link, Path, Piece, Waiter};
use crate::base::{ModuleAddress, Pid, Time};
use crate::profile::log::Entry;
use crate::profile::marks::{Mark, Wakers};
use crate::profile::tables::{Frame, Location, Module, ModuleKind, SpanId, StackId, Thread, ThreadId, TraceId};
use crate::profile::{Copier, Ending, Meta, Profile, ProfileBuilder, State, TRUNCATED, Trace, WaitFacts};

/// Which thread the entries of a path belong to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shown {
    /// The one that the path begins on.
    OnFirstThread,
    /// The one that it has led to at the time.
    #[cfg_attr(not(feature = "html"), allow(dead_code))]
    AcrossThreads,
}

impl Profile {
    /// These paths are through this profile.
    pub(crate) fn of_paths(&self, paths: &[Path], shown: Shown) -> Profile {
        let subjects = || paths.iter().map(|path| &path.subject.during);
        let start = subjects().map(|during| during.start).min().unwrap_or(Time::ZERO);
        let window = start..subjects().map(|during| during.end).max().unwrap_or(start);
        let meta = Meta { off_cpu: true, wakers: Wakers::NotRecorded, is_stretch: false, ..self.meta.within(&window) };
        let mut builder = ProfileBuilder::new(meta, self.quality.within(&window));
        let mut writer = Writer { from: self, shown, copier: Copier::new(self, &mut builder) };
        for path in paths {
            writer.add(path);
        }
        let mut profile = builder.finish();
        profile.quality.drop_foreign_warnings(&profile.tables);
        profile
    }
}

struct Writer<'a> {
    from: &'a Profile,
    shown: Shown,
    copier: Copier<'a>,
}

impl Writer<'_> {
    fn add(&mut self, path: &Path) {
        let unknown = || Thread::new(Pid::NONE, path.subject.tid, "[unknown]".into(), "[unknown]".into());
        let thread =
            self.copier.into.thread(path.thread.map_or_else(unknown, |id| self.from.tables.threads[id].clone()));
        let mut span = SpanId::NONE;
        if !path.subject.name.is_empty() {
            span = self.copier.into.span(span, &path.subject.name);
            self.copier.into.profile.marks.push(Mark::Instance(path.subject.clone()));
        }
        let root = Trace { span, ..Trace::new(thread, StackId::EMPTY, State::Blocked) };
        let mut traces = FxHashMap::default();
        for piece in &path.pieces {
            let key = (piece.link.as_ref().map(Arc::as_ptr), piece.doing);
            let trace = *traces.entry(key).or_insert_with(|| self.trace_of(piece, root));
            let mut entry = Entry { time: Time::ZERO, trace, cpu: None, weight: 0 }.during(piece.during.clone());
            // A sample stands for the time that led up to it.
            if matches!(piece.doing, Doing::Running(Some(_))) {
                entry.time = piece.during.end - Duration::from_nanos(1);
            }
            self.copier.into.push(entry);
        }
    }

    /// `root` has the path's thread and span.
    fn trace_of(&mut self, piece: &Piece, root: Trace) -> TraceId {
        let mut trace = root;
        let links: Vec<&Link> = piece.links().collect();
        for (depth, link) in links.iter().rev().enumerate() {
            match &link.waiter {
                Waiter::Thread(waiter) => self.append(&mut trace, *waiter, depth == 0, false),
                Waiter::Future { awaited_in, is_woken } => {
                    let own_name = &self.copier.into.profile.tables.spans[trace.span].name;
                    if let Some(name) = awaited_in.as_ref().filter(|&name| name != own_name) {
                        trace.span = self.copier.into.span(trace.span, name);
                    }
                    self.mark(&mut trace, Ending::Await.marker());
                    if *is_woken {
                        self.mark(&mut trace, Ending::Runnable.marker());
                    }
                }
            }
            let joint = joint(link.awaited, link.is_inferred, self.from);
            self.mark(&mut trace, &joint);
        }
        if let Some(last) = piece.doing.trace() {
            self.append(&mut trace, last, links.is_empty(), true);
            let own = self.from.tables.traces[last].wait;
            trace.wait = WaitFacts { source: own.source, is_uncertain: own.is_uncertain, ..WaitFacts::default() };
        }
        let own_thread = piece.doing.trace().map(|last| self.from.tables.traces[last].thread);
        if self.shown == Shown::AcrossThreads
            && let Some(thread) = own_thread.or(links.first().and_then(|innermost| innermost.awaited))
        {
            trace.thread = self.copier.into.thread(self.from.tables.threads[thread].clone());
        }
        (trace.state, trace.wait.ending) = match piece.doing {
            Doing::Running(Some(_)) => (State::Running, None),
            Doing::Running(None) => (State::Unsampled, None),
            Doing::Preempted(_) => (State::Preempted, None),
            Doing::Waiting(_, Ending::Runnable) => (State::Preempted, Some(Ending::Runnable)),
            Doing::Waiting(_, ending) => (State::Blocked, Some(ending)),
            Doing::Pending => (State::Blocked, Some(Ending::Await)),
            Doing::Unknown(..) => (State::Blocked, None),
        };
        self.copier.into.trace(trace)
    }

    /// Adds the frames of one of the source's traces. Before a joint, the kernel's would only be in the way.
    fn append(&mut self, trace: &mut Trace, source: TraceId, is_first: bool, is_last: bool) {
        let tables = &self.from.tables;
        let source = tables.traces[source];
        if is_first {
            trace.cut = source.cut;
            if source.span != SpanId::NONE {
                trace.span = self.copier.span(source.span);
            }
        } else if source.cut.is_some() {
            self.mark(trace, TRUNCATED);
        }
        let locations: Vec<_> =
            tables.locations_of(source.stack).filter(|&id| is_last || !tables.is_in_kernel(id)).collect();
        for &location in locations.iter().rev() {
            trace.stack = self.copier.call(trace.stack, location);
        }
    }

    /// Adds a frame that is no function.
    fn mark(&mut self, trace: &mut Trace, text: &str) {
        let builder = &mut self.copier.into;
        let location = Location {
            module: builder.module(Module::pseudo(ModuleKind::Unknown, "[path]")),
            address: ModuleAddress::UNKNOWN,
            start: ModuleAddress::UNKNOWN,
            frames: Box::new([Frame::named(builder.function(text))]),
            named: true,
        };
        let location = builder.location(location);
        trace.stack = builder.stack(trace.stack, location);
    }
}

fn joint(awaited: Option<ThreadId>, is_inferred: bool, profile: &Profile) -> String {
    let name = awaited.map_or("a thread that is not recorded", |id| &profile.tables.threads[id].name);
    format!("[{}waiting for {name}]", if is_inferred { "probably " } else { "" })
}

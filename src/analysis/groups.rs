//! Puts stacks under the tokio task or the module that they ran in. As in [`super::reshape`], traces keep their ids.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::reshape::{from_depth, take_stacks};
use super::roles::{Role, Roles};
use crate::profile::tables::{FunctionId, ModuleKind, StackId, StackNode, Table, Tables, Thread, ThreadId, TraceId};
use crate::profile::{NO_STACK, Trace};

/// A root that follows from a stack's frames, and not from its thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "cli"), allow(dead_code))]
pub(crate) enum Grouping {
    Task,
    Module,
}

impl Grouping {
    pub(super) fn apply(self, tables: &mut Tables) {
        match self {
            Self::Task => by_task(tables),
            Self::Module => by_module(tables),
        }
    }
}

/// The rows of threads that have been given a group.
#[derive(Default)]
struct GroupedThreads(FxHashMap<(ThreadId, Arc<str>), ThreadId>);

impl GroupedThreads {
    fn put(&mut self, tables: &mut Tables, trace: TraceId, group: Arc<str>) {
        let thread = tables.traces[trace].thread;
        let grouped = self.0.entry((thread, group)).or_insert_with_key(|(_, group)| {
            tables.threads.push(Thread { group: Some(group.clone()), ..tables.threads[thread].clone() })
        });
        tables.traces[trace].thread = *grouped;
    }
}

/// A sample counts for its innermost frame. Every wait ends in the kernel, so it counts for the code that asked to wait.
fn by_module(tables: &mut Tables) {
    let roles = Roles::new(tables);
    let names: Table<_, Arc<str>> = tables.modules.map(|module| match module.kind {
        ModuleKind::Kernel => Arc::from("[kernel]"),
        _ if module.path.is_empty() => Arc::from("[unknown]"),
        _ => Arc::from(module.file_name()),
    });
    let mut innermost_own = Table::from(vec![None]);
    for node in tables.stacks.rows().skip(1) {
        let location = &tables.locations[node.location];
        let is_own = location.frames.iter().any(|frame| roles.of(location, frame) == Role::Own);
        innermost_own.push(if is_own { Some(node.location) } else { innermost_own[node.caller] });
    }

    let mut threads = GroupedThreads::default();
    for id in tables.traces.ids() {
        let Trace { stack, state, .. } = tables.traces[id];
        let asked_to_wait = if state.is_on_cpu() { None } else { innermost_own[stack] };
        let group = match asked_to_wait.or_else(|| tables.locations_of(stack).next()) {
            Some(location) => names[tables.locations[location].module].clone(),
            None => state.marker().unwrap_or(NO_STACK).into(),
        };
        threads.put(tables, id, group);
    }
}

/// What a function's name says of its part in a task.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    /// tokio polls a task here, or the future of `block_on`.
    Poller,
    /// An async block or a future that is written by hand. It often only wraps the function that does the work.
    Wrapper,
    AsyncFunction,
    /// It is not Rust, like the allocator that the runtime calls between two polls.
    Foreign,
    Other,
}

/// The name of the function that a closure or a future's body is in. The mangling does not tell those two apart.
fn enclosing_function(name: &str) -> Option<&str> {
    let (function, body) = name.rsplit_once("::{")?;
    (body.ends_with('}') && !body.contains("::")).then_some(function)
}

fn part_of(name: &str) -> Part {
    if let Some(path) = name.trim_start_matches('<').strip_prefix("tokio::runtime::") {
        let polls_task =
            path.starts_with("task::raw::poll") || (path.starts_with("task::harness::") && path.contains("::poll"));
        return if polls_task || path.contains("::block_on") { Part::Poller } else { Part::Other };
    }
    match enclosing_function(name) {
        Some(function) if enclosing_function(function).is_some() => Part::Wrapper,
        Some(function) if name[function.len()..].contains("async_block") => Part::Wrapper,
        Some(_) => Part::AsyncFunction,
        None if name.ends_with("::poll") => Part::Wrapper,
        None if name.contains("::") => Part::Other,
        None => Part::Foreign,
    }
}

/// What a stack has come to, from its outermost frame on.
#[derive(Clone, Copy, Default)]
struct TaskSearch {
    /// The next own frame begins a task. Workers run as tasks themselves, so the innermost one counts.
    is_polled: bool,
    task: Option<FunctionId>,
    /// The task has had only wrappers so far, so an async function would name it better.
    is_wrapped: bool,
    /// From the task's first frame on, if there is a task.
    stack: StackId,
}

impl TaskSearch {
    /// Goes on to a frame. Returns whether that begins a task.
    fn step(&mut self, function: FunctionId, part: Part, role: Role) -> bool {
        self.is_polled |= part == Part::Poller;
        if role != Role::Own || part == Part::Foreign {
            return false;
        }
        let begins = std::mem::take(&mut self.is_polled);
        if begins || (self.is_wrapped && part == Part::AsyncFunction) {
            self.task = Some(function);
        }
        self.is_wrapped = (begins || self.is_wrapped) && part == Part::Wrapper;
        begins
    }
}

/// A task's stacks begin at its first own frame. Other stacks stay as they are.
fn by_task(tables: &mut Tables) {
    let roles = Roles::new(tables);
    let parts = tables.functions.map(|name| part_of(name));
    let mut searches = Table::from(vec![TaskSearch::default()]);
    for node in take_stacks(tables).rows().skip(1) {
        let mut search = searches[node.caller];
        let location = &tables.locations[node.location];
        let mut first_depth = None;
        for (depth, frame) in location.frames.iter().enumerate() {
            if search.step(frame.function, parts[frame.function], roles.of(location, frame)) {
                first_depth = Some(depth);
            }
        }
        let new_node = match first_depth {
            Some(depth) => StackNode { caller: StackId::EMPTY, location: from_depth(tables, node.location, depth) },
            None => StackNode { caller: search.stack, ..*node },
        };
        search.stack = tables.stacks.push(new_node);
        searches.push(search);
    }

    let mut threads = GroupedThreads::default();
    for id in tables.traces.ids() {
        let TaskSearch { task, stack, .. } = searches[tables.traces[id].stack];
        tables.traces[id].stack = stack;
        let Some(task) = task else { continue };
        let name = &tables.functions[task];
        let function = if parts[task] == Part::AsyncFunction { enclosing_function(name) } else { None };
        let group = format!("[task:{}]", function.unwrap_or(name));
        tables.traces[id].cut = None;
        threads.put(tables, id, group.into());
    }
}

//! The tables that samples refer to. A row only ever refers to earlier rows.

use std::marker::PhantomData;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use super::{Cut, Gap, State};

/// A row number of one table.
pub(crate) trait Id: Copy {
    fn from_index(index: usize) -> Self;
    fn index(self) -> usize;
}

macro_rules! ids {
    ($($name:ident),*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(crate) struct $name(pub u32);

        impl Id for $name {
            fn from_index(index: usize) -> Self {
                Self(index as u32)
            }
            fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}
ids!(ModuleId, FunctionId, FileId, LocationId, StackId, ThreadId, SpanId, TraceId);

impl FileId {
    pub const UNKNOWN: Self = Self(0);
}

impl StackId {
    pub const EMPTY: Self = Self(0);
}

impl SpanId {
    pub const NONE: Self = Self(0);
}

/// Rows that only their own kind of id can index.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Table<I, T> {
    rows: Vec<T>,
    id: PhantomData<I>,
}

impl<I, T> Default for Table<I, T> {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl<I, T> From<Vec<T>> for Table<I, T> {
    fn from(rows: Vec<T>) -> Self {
        Self { rows, id: PhantomData }
    }
}

impl<I: Id, T> Table<I, T> {
    pub fn push(&mut self, row: T) -> I {
        self.rows.push(row);
        I::from_index(self.rows.len() - 1)
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn rows(&self) -> &[T] {
        &self.rows
    }

    /// A table with the same ids, and a value made from each row.
    pub fn map<U>(&self, make: impl FnMut(&T) -> U) -> Table<I, U> {
        self.rows.iter().map(make).collect::<Vec<_>>().into()
    }

    pub fn iter(&self) -> impl Iterator<Item = (I, &T)> {
        self.rows.iter().enumerate().map(|(index, row)| (I::from_index(index), row))
    }
}

impl<I: Id, T> Index<I> for Table<I, T> {
    type Output = T;
    fn index(&self, id: I) -> &T {
        &self.rows[id.index()]
    }
}

impl<I: Id, T> IndexMut<I> for Table<I, T> {
    fn index_mut(&mut self, id: I) -> &mut T {
        &mut self.rows[id.index()]
    }
}

/// What the addresses in a module mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ModuleKind {
    /// ELF addresses, as the file's symbols have them.
    Elf,
    /// Kernel addresses. The path is `[kernel.kallsyms]`.
    Kernel,
    /// Process addresses of generated code.
    Jit,
    /// Offsets in a file that could not be read, or nothing at all.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Module {
    pub kind: ModuleKind,
    pub path: Arc<str>,
    /// Empty when the file has none.
    pub build_id: Box<[u8]>,
}

impl Module {
    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

/// One function at a location, and the line that it stands at (0 when not known).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Frame {
    pub function: FunctionId,
    pub file: FileId,
    pub line: u32,
}

/// One address in one module.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Location {
    pub module: ModuleId,
    /// For a caller, one less than the return address, so that it lies in the call instruction.
    pub address: u64,
    /// Where the function starts, or `address` if nothing says so.
    pub start: u64,
    /// The physical function, then those inlined into it, outermost first. Never empty in a finished profile.
    pub frames: Box<[Frame]>,
    /// False when `frames` is only the stand-in `FILE+0xSTART`.
    pub named: bool,
}

/// A node of the prefix tree of stacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct StackNode {
    pub caller: StackId,
    pub location: LocationId,
}

/// A thread under one name: one that is renamed has a row for each.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Thread {
    pub pid: u32,
    pub tid: u32,
    pub name: Arc<str>,
    /// The name of its process.
    pub process: Arc<str>,
}

impl Thread {
    /// Threads from folded text have none.
    pub fn has_ids(&self) -> bool {
        (self.pid, self.tid) != (0, 0)
    }

    /// False for the first frame of a folded line, which may be a function and so is in the stack as well.
    pub fn is_known(&self) -> bool {
        self.has_ids() || !self.process.is_empty()
    }
}

/// A node of the prefix tree of nested spans.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct SpanNode {
    pub parent: SpanId,
    pub name: Arc<str>,
}

/// All that samples can have in common: the key that they are added up by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Trace {
    pub thread: ThreadId,
    pub span: SpanId,
    pub stack: StackId,
    pub state: State,
    /// Why the outer frames are not known, if they are not.
    pub cut: Option<Cut>,
    /// Why time in [`State::Unsampled`] has no sample, if that is known.
    pub gap: Option<Gap>,
    /// The outer frames were read from the live stack.
    pub stitched: bool,
}

/// Row 0 of `files`, `stacks` and `spans` stands for "none", and holds nothing.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Tables {
    pub modules: Table<ModuleId, Module>,
    /// Each name stands once, so equal ids mean equal names.
    pub functions: Table<FunctionId, Arc<str>>,
    pub files: Table<FileId, Arc<str>>,
    pub locations: Table<LocationId, Location>,
    pub stacks: Table<StackId, StackNode>,
    pub threads: Table<ThreadId, Thread>,
    pub spans: Table<SpanId, SpanNode>,
    pub traces: Table<TraceId, Trace>,
}

impl Default for Tables {
    fn default() -> Self {
        Self {
            modules: Table::default(),
            functions: Table::default(),
            files: vec![Arc::default()].into(),
            locations: Table::default(),
            stacks: vec![StackNode::default()].into(),
            threads: Table::default(),
            spans: vec![SpanNode::default()].into(),
            traces: Table::default(),
        }
    }
}

impl Tables {
    /// The locations of a stack, leaf first.
    pub fn locations_of(&self, mut stack: StackId) -> impl Iterator<Item = LocationId> {
        std::iter::from_fn(move || {
            let node = (stack != StackId::EMPTY).then(|| self.stacks[stack])?;
            stack = node.caller;
            Some(node.location)
        })
    }

    /// The frames of a stack, inlined ones included, leaf first.
    pub fn frames_of(&self, stack: StackId) -> impl Iterator<Item = &Frame> {
        self.locations_of(stack).flat_map(|location| self.locations[location].frames.iter().rev())
    }

    /// The nodes of a stack, leaf first, up to the first that `known` has a value for, and that value.
    pub fn unknown_part<T>(
        &self,
        mut stack: StackId,
        known: impl Fn(StackId) -> Option<T>,
    ) -> (Vec<StackId>, Option<T>) {
        let mut part = Vec::new();
        while stack != StackId::EMPTY {
            if let Some(value) = known(stack) {
                return (part, Some(value));
            }
            part.push(stack);
            stack = self.stacks[stack].caller;
        }
        (part, None)
    }

    /// The names of a span and of those around it, innermost first.
    pub fn spans_of(&self, mut span: SpanId) -> impl Iterator<Item = &str> {
        std::iter::from_fn(move || {
            let node = (span != SpanId::NONE).then(|| &self.spans[span])?;
            span = node.parent;
            Some(&*node.name)
        })
    }
}

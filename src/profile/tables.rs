//! The tables that samples refer to. A row only ever refers to earlier rows.

use std::sync::Arc;

pub(crate) use super::table::{
    FileId, FunctionId, Id, LocationId, ModuleId, SharedTable, SignatureId, SpanId, StackId, Table, ThreadId, TraceId,
};
use super::trace::Trace;
use crate::base::{ModuleAddress, Pid, Tid};

/// What the addresses in a module mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ModuleKind {
    /// ELF addresses, as the file's symbols have them.
    Elf,
    /// Offsets from the start of the kernel or of one of its modules. The path is `[kernel.kallsyms]`.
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
    /// One that is no file, and so has no build id.
    pub fn pseudo(kind: ModuleKind, name: &str) -> Self {
        Self { kind, path: name.into(), build_id: Box::default() }
    }

    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

/// One function at a location, and the line that it stands at (0 when not known).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Frame {
    pub function: FunctionId,
    pub signature: SignatureId,
    pub file: FileId,
    pub line: u32,
}

impl Frame {
    /// One of which only the name is known.
    pub fn named(function: FunctionId) -> Self {
        Self { function, signature: SignatureId::NONE, file: FileId::UNKNOWN, line: 0 }
    }
}

/// How a C++ function's name changes when it is spelled with its parameters. Nearly always it only gains an ending,
/// such as `(int) const`, which many functions share.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Signature {
    /// How many bytes at the end of the plain name give way to `ending`.
    pub replaced: usize,
    pub ending: Arc<str>,
}

impl Signature {
    pub fn between(plain: &str, with_parameters: &str) -> Self {
        let alike = plain.bytes().zip(with_parameters.bytes()).take_while(|(a, b)| a == b).count();
        let kept = plain.floor_char_boundary(alike);
        Self { replaced: plain.len() - kept, ending: with_parameters[kept..].into() }
    }

    pub fn spell(&self, plain: &str) -> String {
        let kept = plain.floor_char_boundary(plain.len().saturating_sub(self.replaced));
        [&plain[..kept], &self.ending].concat()
    }
}

/// One address in one module.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Location {
    pub module: ModuleId,
    /// For a caller, one less than the return address, so that it lies in the call instruction.
    pub address: ModuleAddress,
    /// Where the function starts, or `address` if nothing says so.
    pub start: ModuleAddress,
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
    pub pid: Pid,
    pub tid: Tid,
    pub name: Arc<str>,
    /// The name of its process.
    pub process: Arc<str>,
    /// The task or the module that a reader has put these of its stacks under. It is not stored.
    pub group: Option<Arc<str>>,
}

impl Thread {
    pub fn new(pid: Pid, tid: Tid, name: Arc<str>, process: Arc<str>) -> Self {
        Self { pid, tid, name, process, group: None }
    }

    /// Threads from folded text have none.
    pub fn has_ids(&self) -> bool {
        self.pid != Pid::NONE || self.tid != Tid::NONE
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

/// Row 0 of `signatures`, `files`, `stacks` and `spans` stands for "none", and holds nothing.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Tables {
    pub modules: SharedTable<ModuleId, Module>,
    /// Each name stands once, so equal ids mean equal names.
    pub functions: SharedTable<FunctionId, Arc<str>>,
    pub signatures: SharedTable<SignatureId, Signature>,
    pub files: SharedTable<FileId, Arc<str>>,
    pub locations: SharedTable<LocationId, Location>,
    pub stacks: SharedTable<StackId, StackNode>,
    pub threads: SharedTable<ThreadId, Thread>,
    pub spans: SharedTable<SpanId, SpanNode>,
    pub traces: SharedTable<TraceId, Trace>,
}

impl Default for Tables {
    fn default() -> Self {
        Self {
            modules: SharedTable::default(),
            functions: SharedTable::default(),
            signatures: SharedTable::from_iter([Signature::default()]),
            files: SharedTable::from_iter([Arc::default()]),
            locations: SharedTable::default(),
            stacks: SharedTable::from_iter([StackNode::default()]),
            threads: SharedTable::default(),
            spans: SharedTable::from_iter([SpanNode::default()]),
            traces: SharedTable::default(),
        }
    }
}

impl Tables {
    pub fn is_in_kernel(&self, location: LocationId) -> bool {
        self.modules[self.locations[location].module].kind == ModuleKind::Kernel
    }

    /// The locations of a stack, leaf first.
    pub fn locations_of(&self, mut stack: StackId) -> impl Iterator<Item = LocationId> {
        std::iter::from_fn(move || {
            if stack == StackId::EMPTY {
                return None;
            }
            let node = self.stacks[stack];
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
            if span == SpanId::NONE {
                return None;
            }
            let node = &self.spans[span];
            span = node.parent;
            Some(&*node.name)
        })
    }
}

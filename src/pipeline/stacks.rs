//! Turns the addresses of a walk into locations and interned stacks, and takes in their names.

use std::hash::BuildHasher;
use std::time::Duration;

use nperf_sampler::Sample;
use nperf_unwind::Frame;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::naming::{KERNEL_MODULE, Namer, Question};
use super::process::Process;
use super::space::Backing;
use super::stitch::Doubt;
use crate::profile::quality::Warning;
use crate::profile::tables::{self, Id, LocationId, Module, ModuleKind, SpanId, StackId};
use crate::profile::{Cut, Profile, ProfileBuilder, Subject};
use crate::span::{self, PathId};

/// A stack, and what is known of its outer frames.
#[derive(Clone, Copy, Default)]
pub(super) struct Stack {
    pub id: StackId,
    pub cut: Option<Cut>,
    /// It was stitched, and may yet turn out to be ambiguous.
    pub doubt: Option<Doubt>,
}

impl Stack {
    pub fn unknown(why: Cut) -> Self {
        Self { cut: Some(why), ..Self::default() }
    }
}

/// A thread's previous stack, root first. The next one mostly begins the same way.
#[derive(Default)]
pub(super) struct LastStack {
    frames: Vec<(u64, StackId)>,
    space_version: u64,
}

/// Stands where an object's key would, for the addresses that have no object.
const KERNEL: u64 = 1;
const NOWHERE: u64 = 2;

pub(super) struct Stacks {
    pub builder: ProfileBuilder,
    pub namer: Namer,
    /// The locations whose names changed since the stored profile was last brought up to date.
    pub renamed: Vec<LocationId>,
    locations: FxHashMap<(u64, u64), LocationId>,
    /// For each location and each stack, a hash that is the same for the same functions.
    location_hashes: Vec<u64>,
    stack_hashes: Vec<u64>,
    spans: FxHashMap<PathId, SpanId>,
    kernel_chain: Vec<u64>,
}

fn plain_module(kind: ModuleKind, path: &str) -> Module {
    Module { kind, path: path.into(), build_id: Box::default() }
}

impl Stacks {
    pub fn new(builder: ProfileBuilder, namer: Namer) -> Self {
        Self {
            builder,
            namer,
            renamed: Vec::new(),
            locations: FxHashMap::default(),
            location_hashes: Vec::new(),
            stack_hashes: vec![0],
            spans: FxHashMap::default(),
            kernel_chain: Vec::new(),
        }
    }

    pub fn warn(&mut self, warning: impl Into<String>) {
        self.builder.profile.quality.warn(warning);
    }

    pub fn warn_about(&mut self, subject: Subject, warning: impl Into<String>) {
        self.builder.profile.quality.warn_about(subject, warning);
    }

    /// Interns a walk, which has its leaf first.
    pub fn user_stack(&mut self, frames: &[Frame], process: &mut Process, time: u64, last: &mut LastStack) -> StackId {
        if std::mem::replace(&mut last.space_version, process.space.version) != process.space.version {
            last.frames.clear();
        }
        let shared = last.frames.iter().zip(frames.iter().rev()).take_while(|(old, new)| old.0 == new.address).count();
        last.frames.truncate(shared);
        let mut stack = last.frames.last().map_or(StackId::EMPTY, |frame| frame.1);
        // What an address in generated code means depends on the time, so nothing from there on is remembered.
        let mut is_lasting = true;
        for frame in frames.iter().rev().skip(shared) {
            let location = self.location_in_file(frame.address, process).unwrap_or_else(|| {
                is_lasting = false;
                process.jit.location(frame.address, time, self)
            });
            stack = self.push(stack, location);
            if is_lasting {
                last.frames.push((frame.address, stack));
            }
        }
        stack
    }

    /// Adds the sample's kernel frames on top of a stack.
    pub fn with_kernel(&mut self, mut stack: StackId, sample: &Sample<'_>) -> StackId {
        let mut chain = std::mem::take(&mut self.kernel_chain);
        chain
            .extend(sample.kernel_chain().enumerate().map(|(depth, address)| address.wrapping_sub((depth > 0).into())));
        if chain.is_empty() && sample.in_kernel {
            chain.push(sample.ip);
        }
        for address in chain.drain(..).rev() {
            let location = self.known_or(KERNEL, address, |stacks| {
                // Where the kernel is must stay out of the profile, so the offset comes with the name.
                let location = stacks.new_location(&plain_module(ModuleKind::Kernel, KERNEL_MODULE), 0, 0);
                stacks.namer.ask(Question { location, object: None, address, start: None });
                location
            });
            stack = self.push(stack, location);
        }
        self.kernel_chain = chain;
        stack
    }

    /// Each location in the kernel, with its real address.
    #[cfg(feature = "perf-data")]
    pub fn kernel_locations(&self) -> Vec<(u64, LocationId)> {
        self.locations.iter().filter(|((key, _), _)| *key == KERNEL).map(|(&(_, address), &id)| (address, id)).collect()
    }

    /// `None` for generated code.
    fn location_in_file(&mut self, address: u64, process: &Process) -> Option<LocationId> {
        Some(match process.space.find(address).map(|mapping| &mapping.backing) {
            Some(Backing::Object { object, bias }) => {
                let address = address.wrapping_sub(*bias);
                self.known_or(object.key, address, |stacks| {
                    let start = object.unwind().and_then(|module| module.function_start(address));
                    let location = stacks.new_location(&object.module, address, start.unwrap_or(address));
                    stacks.namer.ask(Question { location, object: Some(object.clone()), address, start });
                    location
                })
            }
            Some(Backing::Generated) => return None,
            Some(Backing::Unreadable { file, bias }) => {
                let offset = address.wrapping_sub(*bias);
                self.known_or(FxBuildHasher.hash_one(&file.module), offset, |stacks| {
                    let path = &file.module.path;
                    let warning = format!("{path} cannot be read, so its frames have no names: {}", file.why);
                    stacks.warn_about(Subject::Module(path.to_string()), warning);
                    stacks.new_location(&file.module, offset, 0)
                })
            }
            None => self.known_or(NOWHERE, 0, |stacks| {
                stacks.new_location(&plain_module(ModuleKind::Unknown, "[unknown]"), 0, 0)
            }),
        })
    }

    fn known_or(&mut self, key: u64, address: u64, make: impl FnOnce(&mut Self) -> LocationId) -> LocationId {
        if let Some(&location) = self.locations.get(&(key, address)) {
            return location;
        }
        let location = make(self);
        self.locations.insert((key, address), location);
        location
    }

    pub fn new_location(&mut self, module: &Module, address: u64, start: u64) -> LocationId {
        let module = self.builder.module(module.clone());
        self.location_hashes.push(FxBuildHasher.hash_one((module, start)));
        self.builder.unnamed_location(module, address, start)
    }

    fn push(&mut self, caller: StackId, location: LocationId) -> StackId {
        let stack = self.builder.stack(caller, location);
        if stack.index() == self.stack_hashes.len() {
            let parts = (self.stack_hashes[caller.index()], self.location_hashes[location.index()]);
            self.stack_hashes.push(FxBuildHasher.hash_one(parts));
        }
        stack
    }

    /// For each frame of a stack, leaf first: a hash of its function, and one of all its callers' functions.
    pub fn function_hashes(&self, mut stack: StackId) -> impl Iterator<Item = (u64, u64)> + Clone {
        std::iter::from_fn(move || {
            let node = (stack != StackId::EMPTY).then(|| self.builder.profile.tables.stacks[stack])?;
            stack = node.caller;
            Some((self.location_hashes[node.location.index()], self.stack_hashes[stack.index()]))
        })
    }

    /// A stack less that many of its outermost locations.
    pub fn without_outermost(&mut self, stack: StackId, count: usize) -> StackId {
        let locations: Vec<_> = self.builder.profile.tables.locations_of(stack).collect();
        locations.into_iter().rev().skip(count).fold(StackId::EMPTY, |caller, location| self.push(caller, location))
    }

    pub fn span(&mut self, path: PathId) -> SpanId {
        if path == PathId::NONE {
            return SpanId::NONE;
        }
        let builder = &mut self.builder;
        let intern = || span::names(path).iter().rfold(SpanId::NONE, |parent, name| builder.span(parent, name));
        *self.spans.entry(path).or_insert_with(intern)
    }

    pub fn name(&mut self, location: LocationId, start: u64, frames: &[nperf_symbolize::Frame]) {
        let intern = |frame: &nperf_symbolize::Frame| tables::Frame {
            function: self.builder.function(&frame.function),
            file: self.builder.file(frame.file.as_deref().unwrap_or_default()),
            line: frame.line,
        };
        let frames = frames.iter().map(intern).collect();
        self.builder.name(location, start, frames);
        self.renamed.push(location);
    }

    /// Takes in the names that are ready, and waits up to `patience` for each lot that has been sent.
    pub fn collect_names(&mut self, patience: Duration) {
        while let Some(answers) = self.namer.receive(patience) {
            for (location, offset) in answers.kernel_offsets {
                self.builder.profile.tables.locations[location].address = offset;
            }
            for (location, start, frames) in answers.names {
                self.name(location, start, &answers.frames[frames]);
            }
            for Warning { subject, text } in answers.warnings {
                self.warn_about(subject, text);
            }
        }
    }

    /// Hands over the profile, whose names have all been collected, and starts afresh.
    pub fn take_profile(&mut self) -> Profile {
        let Profile { meta, quality, .. } = &self.builder.profile;
        let fresh = ProfileBuilder::new(meta.clone(), quality.clone());
        (self.locations, self.spans) = Default::default();
        (self.location_hashes, self.stack_hashes, self.renamed) = (Vec::new(), vec![0], Vec::new());
        std::mem::replace(&mut self.builder, fresh).finish()
    }
}

//! Turns the addresses of a walk into a stack in the profile's tables.

use std::hash::BuildHasher;

use nperf_sampler::Sample;
use nperf_unwind::Frame;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::base::{KernelAddress, ProcessAddress, Time};
use crate::code::{Locations, ProcessCode};
use crate::profile::ProfileBuilder;
use crate::profile::tables::{Id, LocationId, StackId, Tables};

/// A thread's previous stack, root first. The next one mostly begins the same way.
#[derive(Default)]
pub(super) struct LastStack {
    frames: Vec<(ProcessAddress, StackId)>,
    space_version: u64,
}

/// Hashes that are the same for the same functions, whatever the addresses in them.
#[derive(Clone, Copy)]
pub(super) struct FrameHashes {
    pub function: u64,
    pub callers: u64,
}

/// The kernel's frames at a context switch, until it is known which user frames they go on top of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct KernelFrames(usize);

impl KernelFrames {
    pub const NONE: Self = Self(0);
}

pub(super) struct Interner {
    pub locations: Locations,
    /// For each stack, a hash of its functions.
    stack_hashes: Vec<u64>,
    /// The kernel has few ways to switch threads, so these outlast the tables. Each list is outermost first.
    kernel_frames: Vec<Vec<KernelAddress>>,
    kernel_frames_by_chain: FxHashMap<Box<[u8]>, KernelFrames>,
    with_kernel_frames: FxHashMap<(StackId, KernelFrames), StackId>,
    scratch: Vec<KernelAddress>,
}

impl Interner {
    pub fn new(locations: Locations) -> Self {
        Self {
            locations,
            stack_hashes: vec![0],
            kernel_frames: vec![Vec::new()],
            kernel_frames_by_chain: FxHashMap::default(),
            with_kernel_frames: FxHashMap::default(),
            scratch: Vec::new(),
        }
    }

    /// Interns a walk, which has its leaf first.
    pub fn user_stack(
        &mut self,
        frames: &[Frame],
        code: &mut ProcessCode,
        time: Time,
        last: &mut LastStack,
        builder: &mut ProfileBuilder,
    ) -> StackId {
        if last.space_version != code.space.version {
            last.space_version = code.space.version;
            last.frames.clear();
        }
        let addresses = frames.iter().rev().map(|frame| ProcessAddress(frame.address));
        let shared = last.frames.iter().zip(addresses.clone()).take_while(|((old, _), new)| old == new).count();
        last.frames.truncate(shared);
        let mut stack = last.frames.last().map_or(StackId::EMPTY, |&(_, stack)| stack);
        // What an address in generated code means depends on the time, so nothing from there on is remembered.
        let mut is_lasting = true;
        for address in addresses.skip(shared) {
            let location = self.locations.in_file(address, &code.space, builder).unwrap_or_else(|| {
                is_lasting = false;
                code.jit.location(address, time, &mut self.locations, builder)
            });
            stack = self.push(stack, location, builder);
            if is_lasting {
                last.frames.push((address, stack));
            }
        }
        stack
    }

    /// A stack of just one address.
    pub fn leaf(
        &mut self,
        address: ProcessAddress,
        code: &mut ProcessCode,
        time: Time,
        builder: &mut ProfileBuilder,
    ) -> StackId {
        let in_file = self.locations.in_file(address, &code.space, builder);
        let location = in_file.unwrap_or_else(|| code.jit.location(address, time, &mut self.locations, builder));
        self.push(StackId::EMPTY, location, builder)
    }

    /// Adds the sample's kernel frames on top of a stack.
    pub fn with_kernel_of(&mut self, stack: StackId, sample: &Sample<'_>, builder: &mut ProfileBuilder) -> StackId {
        let mut addresses = std::mem::take(&mut self.scratch);
        kernel_addresses(sample, &mut addresses);
        let stack = self.push_kernel(stack, &addresses, builder);
        self.scratch = addresses;
        stack
    }

    pub fn kernel_frames_of(&mut self, sample: &Sample<'_>) -> KernelFrames {
        if let Some(&frames) = self.kernel_frames_by_chain.get(sample.chain) {
            return frames;
        }
        let mut addresses = Vec::new();
        kernel_addresses(sample, &mut addresses);
        let frames = KernelFrames(self.kernel_frames.len());
        self.kernel_frames.push(addresses);
        self.kernel_frames_by_chain.insert(sample.chain.into(), frames);
        frames
    }

    /// Adds kernel frames on top of a stack.
    pub fn with_kernel(&mut self, stack: StackId, frames: KernelFrames, builder: &mut ProfileBuilder) -> StackId {
        if frames == KernelFrames::NONE {
            return stack;
        }
        if let Some(&whole) = self.with_kernel_frames.get(&(stack, frames)) {
            return whole;
        }
        let addresses = self.kernel_frames[frames.0].clone();
        let whole = self.push_kernel(stack, &addresses, builder);
        self.with_kernel_frames.insert((stack, frames), whole);
        whole
    }

    fn push_kernel(
        &mut self,
        mut stack: StackId,
        addresses: &[KernelAddress],
        builder: &mut ProfileBuilder,
    ) -> StackId {
        for &address in addresses {
            let location = self.locations.in_kernel(address, builder);
            stack = self.push(stack, location, builder);
        }
        stack
    }

    fn push(&mut self, caller: StackId, location: LocationId, builder: &mut ProfileBuilder) -> StackId {
        let stack = builder.stack(caller, location);
        let is_new = stack.index() == self.stack_hashes.len();
        if is_new {
            let parts = (self.stack_hashes[caller.index()], self.locations.function_hash(location));
            self.stack_hashes.push(FxBuildHasher.hash_one(parts));
        }
        stack
    }

    /// For each frame of a stack, leaf first.
    pub fn hashes(&self, mut stack: StackId, tables: &Tables) -> impl Iterator<Item = FrameHashes> + Clone {
        std::iter::from_fn(move || {
            if stack == StackId::EMPTY {
                return None;
            }
            let node = tables.stacks[stack];
            stack = node.caller;
            let function = self.locations.function_hash(node.location);
            Some(FrameHashes { function, callers: self.stack_hashes[node.caller.index()] })
        })
    }

    /// Whether two stacks differ in their lines at most. Inlined functions count as far as they have been named.
    pub fn have_same_functions(&self, mut one: StackId, mut other: StackId, tables: &Tables) -> bool {
        if self.stack_hashes[one.index()] != self.stack_hashes[other.index()] {
            return false;
        }
        let functions = |stack: StackId| {
            tables.locations[tables.stacks[stack].location].frames.iter().skip(1).map(|frame| frame.function)
        };
        while one != other {
            if one == StackId::EMPTY || other == StackId::EMPTY || !functions(one).eq(functions(other)) {
                return false;
            }
            one = tables.stacks[one].caller;
            other = tables.stacks[other].caller;
        }
        true
    }

    /// A stack less that many of its outermost locations.
    pub fn without_outermost(&mut self, stack: StackId, count: usize, builder: &mut ProfileBuilder) -> StackId {
        let locations: Vec<_> = builder.profile.tables.locations_of(stack).collect();
        let kept = locations.len().saturating_sub(count);
        self.push_all(StackId::EMPTY, &locations[..kept], builder)
    }

    /// A stack with `callers` outside it.
    pub fn graft(&mut self, stack: StackId, callers: StackId, builder: &mut ProfileBuilder) -> StackId {
        let locations: Vec<_> = builder.profile.tables.locations_of(stack).collect();
        self.push_all(callers, &locations, builder)
    }

    /// `locations` has the leaf first.
    fn push_all(&mut self, mut stack: StackId, locations: &[LocationId], builder: &mut ProfileBuilder) -> StackId {
        for &location in locations.iter().rev() {
            stack = self.push(stack, location, builder);
        }
        stack
    }

    /// No walk leads to the rows that `tables` has already, so those need no hashes.
    pub fn start_afresh(&mut self, tables: &Tables) {
        self.locations.start_afresh(tables.locations.len());
        self.stack_hashes = vec![0; tables.stacks.len()];
        self.with_kernel_frames = FxHashMap::default();
    }
}

/// Replaces `out` with the addresses of the sample's kernel frames, outermost first.
fn kernel_addresses(sample: &Sample<'_>, out: &mut Vec<KernelAddress>) {
    out.clear();
    let mut chain = sample.kernel_chain();
    out.extend(chain.next().or(sample.kernel_ip()));
    // A return address less one lies in the call instruction.
    out.extend(chain.map(|address| KernelAddress(address.0.wrapping_sub(1))));
    out.reverse();
}

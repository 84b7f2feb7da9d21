//! Gives each address that a stack holds its row in the profile, and takes in the names of those rows.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::namer::{Namer, NamingTicket};
use super::naming::{Answers, FileQuestion, KERNEL_MODULE};
use super::object::ObjectKey;
use super::space::{Backing, Space};
use crate::base::{ElfAddress, FileOffset, KernelAddress, ModuleAddress, Notice, ProcessAddress};
use crate::profile::tables::{Frame, Id, LocationId, Module, ModuleKind, Signature, SignatureId};
use crate::profile::{ProfileBuilder, Subject};

/// What an address means, whatever the process.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    InObject(ObjectKey, ElfAddress),
    /// With a hash of the file's module.
    InUnreadableFile(u64, FileOffset),
    InKernel(KernelAddress),
    Unmapped,
}

pub(crate) struct Locations {
    pub namer: Namer,
    by_place: FxHashMap<Place, LocationId>,
    /// For each location, a hash that is the same within one function.
    function_hashes: Vec<u64>,
    renamed: Vec<LocationId>,
    /// Stands for the questions about tables that have been put aside.
    earlier_questions: NamingTicket,
}

impl Locations {
    pub fn new(namer: Namer) -> Self {
        Self {
            namer,
            by_place: FxHashMap::default(),
            function_hashes: Vec::new(),
            renamed: Vec::new(),
            earlier_questions: NamingTicket::default(),
        }
    }

    /// Gives `None` for generated code, where what an address means depends on the time.
    pub fn in_file(
        &mut self,
        address: ProcessAddress,
        space: &Space,
        builder: &mut ProfileBuilder,
    ) -> Option<LocationId> {
        let location = match space.find(address).map(|mapping| &mapping.backing) {
            Some(Backing::Generated) => return None,
            Some(Backing::Object { object, bias }) => {
                let address = bias.to_elf(address);
                self.known_or(Place::InObject(object.key, address), |locations| {
                    let start = object.function_start(address);
                    let location =
                        locations.add(&object.module, address.into(), start.unwrap_or(address).into(), builder);
                    locations.namer.ask_in_file(FileQuestion { location, object: object.clone(), address, start });
                    location
                })
            }
            Some(Backing::Unreadable(file)) => {
                let offset = file.offset_of(address);
                self.known_or(Place::InUnreadableFile(FxBuildHasher.hash_one(&file.module), offset), |locations| {
                    let path = file.module.path.to_string();
                    builder
                        .notify(Subject::Module(path.clone()), Notice::FileUnreadable { path, why: file.why.clone() });
                    let location = locations.add(&file.module, offset.into(), ModuleAddress::UNKNOWN, builder);
                    // Nothing tells where its functions begin, so any two addresses may be in different ones.
                    locations.function_hashes[location.index()] = FxBuildHasher.hash_one((&file.module, offset));
                    location
                })
            }
            None => self.known_or(Place::Unmapped, |locations| {
                let module = Module::pseudo(ModuleKind::Unknown, "[unknown]");
                locations.add(&module, ModuleAddress::UNKNOWN, ModuleAddress::UNKNOWN, builder)
            }),
        };
        Some(location)
    }

    pub fn in_kernel(&mut self, address: KernelAddress, builder: &mut ProfileBuilder) -> LocationId {
        self.known_or(Place::InKernel(address), |locations| {
            // Where the kernel is must stay out of the profile, so the offset comes with the name.
            let module = Module::pseudo(ModuleKind::Kernel, KERNEL_MODULE);
            let location = locations.add(&module, ModuleAddress::UNKNOWN, ModuleAddress::UNKNOWN, builder);
            locations.namer.ask_in_kernel(location, address);
            location
        })
    }

    fn known_or(&mut self, place: Place, add: impl FnOnce(&mut Self) -> LocationId) -> LocationId {
        if let Some(&location) = self.by_place.get(&place) {
            return location;
        }
        let location = add(self);
        self.by_place.insert(place, location);
        location
    }

    /// A new location with no name yet, in the function that begins at `start`.
    pub(super) fn add(
        &mut self,
        module: &Module,
        address: ModuleAddress,
        start: ModuleAddress,
        builder: &mut ProfileBuilder,
    ) -> LocationId {
        let module = builder.module(module.clone());
        self.function_hashes.push(FxBuildHasher.hash_one((module, start)));
        builder.unnamed_location(module, address, start)
    }

    pub fn function_hash(&self, location: LocationId) -> u64 {
        self.function_hashes[location.index()]
    }

    pub(super) fn name(
        &mut self,
        location: LocationId,
        start: ModuleAddress,
        frames: &[nperf_symbolize::Frame],
        builder: &mut ProfileBuilder,
    ) {
        set_frames(location, start, frames, builder);
        self.renamed.push(location);
    }

    /// Takes in the names that are ready. Returns whether some were for the `earlier` tables.
    pub fn collect_names(&mut self, builder: &mut ProfileBuilder, mut earlier: Option<&mut ProfileBuilder>) -> bool {
        let mut has_changed_earlier = false;
        while let Some((batch, answers)) = self.namer.ready_answers() {
            has_changed_earlier |= batch <= self.earlier_questions;
            self.deliver(batch, answers, builder, earlier.as_deref_mut());
        }
        has_changed_earlier
    }

    /// Waits for the names of all locations, and for any downloads that they need.
    pub fn wait_for_names(&mut self, builder: &mut ProfileBuilder, mut earlier: Option<&mut ProfileBuilder>) {
        self.namer.send_last();
        while let Some((batch, answers)) = self.namer.wait_for_answers() {
            self.deliver(batch, answers, builder, earlier.as_deref_mut());
        }
    }

    fn deliver(
        &mut self,
        batch: NamingTicket,
        answers: Answers,
        builder: &mut ProfileBuilder,
        earlier: Option<&mut ProfileBuilder>,
    ) {
        if batch > self.earlier_questions {
            self.renamed.extend(answers.names.iter().map(|name| name.location));
            set_names(&answers, builder);
        } else if let Some(earlier) = earlier {
            set_names(&answers, earlier);
        }
        for (subject, notice) in answers.notices {
            builder.notify(subject, notice);
        }
    }

    /// For a recording of another boot: gives the kernel's frames their names, or else only their offsets.
    #[cfg(feature = "perf-data")]
    pub fn name_kernel_frames<'a>(
        &mut self,
        symbol_at: impl Fn(KernelAddress) -> Option<nperf_symbolize::KernelSymbol<'a>>,
        offset_of: impl Fn(KernelAddress) -> ModuleAddress,
        builder: &mut ProfileBuilder,
    ) {
        let mut answers = Answers::default();
        for (&place, &location) in &self.by_place {
            let Place::InKernel(address) = place else { continue };
            match symbol_at(address) {
                Some(symbol) => answers.name_in_kernel(location, address, symbol),
                None => builder.profile.tables.locations[location].address = offset_of(address),
            }
        }
        set_names(&answers, builder);
    }

    /// The locations whose names have changed since the last call.
    pub fn take_renamed(&mut self) -> Vec<LocationId> {
        std::mem::take(&mut self.renamed)
    }

    /// The tables have been put aside, and new ones begun with that many `copied` locations. The names that the old ones
    /// lack are still to come.
    pub fn start_afresh(&mut self, copied: usize) {
        self.earlier_questions = self.namer.send();
        self.by_place = FxHashMap::default();
        self.function_hashes = vec![0; copied];
        self.renamed = Vec::new();
    }

    /// The tables that were put aside have been dropped.
    pub fn forget_earlier(&self) {
        self.namer.give_up(self.earlier_questions);
    }
}

fn set_names(answers: &Answers, builder: &mut ProfileBuilder) {
    for name in &answers.names {
        if let Some(offset) = name.kernel_offset {
            builder.profile.tables.locations[name.location].address = offset;
        }
        set_frames(name.location, name.start, &answers.frames[name.frames.clone()], builder);
    }
}

fn set_frames(
    location: LocationId,
    start: ModuleAddress,
    frames: &[nperf_symbolize::Frame],
    builder: &mut ProfileBuilder,
) {
    let intern = |frame: &nperf_symbolize::Frame| Frame {
        function: builder.function(&frame.function),
        signature: match &frame.signature {
            Some(text) => builder.signature(Signature::between(&frame.function, text)),
            None => SignatureId::NONE,
        },
        file: builder.file(frame.file.as_deref().unwrap_or_default()),
        line: frame.line,
    };
    let frames = frames.iter().map(intern).collect();
    builder.name(location, start, frames);
}

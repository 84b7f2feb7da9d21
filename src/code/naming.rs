//! Looks up the names of addresses, in files and in the kernel. This can take long, so it runs on threads of its own.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use nperf_symbolize::{Frame, KernelSymbol, Symbols};

use super::object::Object;
use crate::base::{ElfAddress, KernelAddress, ModuleAddress, Notice};
use crate::profile::Subject;
use crate::profile::tables::LocationId;

pub(super) const KERNEL_MODULE: &str = "[kernel.kallsyms]";

/// A location in a file that needs a name.
pub(super) struct FileQuestion {
    pub location: LocationId,
    pub object: Arc<Object>,
    pub address: ElfAddress,
    /// Where the unwind entry that covers the address starts.
    pub start: Option<ElfAddress>,
}

/// What was found for one location.
pub(super) struct Name {
    pub location: LocationId,
    /// Where its function starts.
    pub start: ModuleAddress,
    /// Its part of [`Answers::frames`].
    pub frames: Range<usize>,
    /// For a location in the kernel, how far into the kernel or its module it is.
    pub kernel_offset: Option<ModuleAddress>,
}

#[derive(Default)]
pub(super) struct Answers {
    pub names: Vec<Name>,
    pub frames: Vec<Frame>,
    pub notices: Vec<(Subject, Notice)>,
}

impl Answers {
    pub fn notify(&mut self, module: &str, notice: Notice) {
        self.notices.push((Subject::Module(module.into()), notice));
    }

    /// A module that trips a parser must cost only its own names. Those that were added before that are whole.
    pub fn catching_panics(&mut self, module: &str, add_names: impl FnOnce(&mut Self)) {
        if catch_unwind(AssertUnwindSafe(|| add_names(self))).is_err() {
            self.notify(module, Notice::NamingPanicked { path: module.into() });
        }
    }

    /// The questions are all about `object`, and `symbols` is one of its own.
    pub fn name_in_file(&mut self, object: &Object, symbols: &Symbols, questions: &[FileQuestion]) {
        let mut names = Vec::new();
        for question in questions {
            let first_frame = self.frames.len();
            let found_start = symbols.lookup_unchecked(question.address, question.start, &mut self.frames);
            let frames = first_frame..self.frames.len();
            let start = match found_start.or(question.start) {
                Some(start) => start,
                None if frames.is_empty() => continue,
                None => question.address,
            };
            names.push(Name { location: question.location, start: start.into(), frames, kernel_offset: None });
        }
        let is_intact = object.is_intact();
        if symbols.check_unchanged() && is_intact {
            self.names.append(&mut names);
        }
        let path = &*object.module.path;
        for warning in symbols.take_warnings() {
            self.notify(path, Notice::DamagedNames(warning));
        }
        if !is_intact {
            self.notify(path, Notice::FileOverwritten { path: path.into() });
        }
    }

    pub fn name_in_kernel(&mut self, location: LocationId, address: KernelAddress, symbol: KernelSymbol<'_>) {
        let first_frame = self.frames.len();
        self.frames.push(Frame {
            function: symbol.name.into(),
            signature: None,
            file: symbol.module.map(Into::into),
            line: 0,
        });
        self.names.push(Name {
            location,
            start: ModuleAddress(symbol.start - symbol.base),
            frames: first_frame..self.frames.len(),
            kernel_offset: Some(ModuleAddress(address.0 - symbol.base)),
        });
    }
}

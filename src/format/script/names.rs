//! Turns the modules and symbols that a text spells out into rows of a profile.

use rustc_hash::FxHashMap;

use super::frame_line::UNKNOWN;
use crate::profile::ProfileBuilder;
use crate::profile::tables::{FunctionId, Module, ModuleId, ModuleKind};

pub(crate) const KERNEL: &str = "[kernel.kallsyms]";

/// Remembers what each spelling came to, since a text repeats it for every sample.
#[derive(Default)]
pub(super) struct Names {
    modules: FxHashMap<Box<str>, (ModuleId, ModuleKind)>,
    demangled: FxHashMap<Box<str>, FunctionId>,
}

impl Names {
    pub fn module(&mut self, path: &str, builder: &mut ProfileBuilder) -> (ModuleId, ModuleKind) {
        if let Some(&known) = self.modules.get(path) {
            return known;
        }
        let kind = kind_of(path);
        let module = builder.module(Module::pseudo(kind, if kind == ModuleKind::Kernel { KERNEL } else { path }));
        self.modules.insert(path.into(), (module, kind));
        (module, kind)
    }

    /// `path` is that of the symbol's module.
    pub fn function(&mut self, symbol: &str, path: &str, builder: &mut ProfileBuilder) -> FunctionId {
        // perf may have been built without a demangler for C++, and has long had none for Rust's newer scheme.
        let is_mangled = (symbol.starts_with("_Z") || symbol.starts_with("_R")) && !symbol.contains(' ');
        if is_mangled {
            return self.demangle(symbol, builder);
        }
        match (symbol, file_name(path)) {
            // The text does not say where such a function starts, so all of a file's are one, as in stackcollapse.
            ("" | UNKNOWN, file) if file.starts_with('[') => builder.function(file),
            ("" | UNKNOWN, file) => builder.function(&format!("[{file}]")),
            _ => builder.function(symbol),
        }
    }

    fn demangle(&mut self, symbol: &str, builder: &mut ProfileBuilder) -> FunctionId {
        if let Some(&known) = self.demangled.get(symbol) {
            return known;
        }
        let function = builder.function(&nperf_symbolize::demangle(symbol.as_bytes()));
        self.demangled.insert(symbol.into(), function);
        function
    }
}

/// False for perf's `[unknown]`, and for what nperf prints in its place: `FILE+0xSTART` or `[FILE]`.
pub(super) fn is_real_name(symbol: &str, path: &str) -> bool {
    let file = file_name(path);
    match symbol.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(in_brackets) => symbol != UNKNOWN && symbol != file && in_brackets != file,
        None => !symbol.is_empty() && !symbol.strip_prefix(file).is_some_and(|rest| rest.starts_with("+0x")),
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_folder, name)| name)
}

/// Any other file is [`ModuleKind::Unknown`], since the text says neither its build id nor what its addresses are.
fn kind_of(path: &str) -> ModuleKind {
    let name = file_name(path);
    let is_kernel_module = name.ends_with(".ko") || name.contains(".ko.");
    if name.starts_with("[kernel.") || name.starts_with("vmlinux") || is_kernel_module {
        ModuleKind::Kernel
    } else if name.starts_with("jitted-") || (name.starts_with("perf-") && name.ends_with(".map")) {
        ModuleKind::Jit
    } else {
        ModuleKind::Unknown
    }
}

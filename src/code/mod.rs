//! The code that targets run: mapped files and generated code, their unwind tables, and the names of their addresses.

mod jit;
mod jit_files;
mod jit_source;
mod kernel;
mod kernel_modules;
#[cfg(test)]
mod kernel_tests;
mod libraries;
mod locations;
mod namer;
mod naming;
mod object;
mod objects;
mod process_code;
mod space;
#[cfg(test)]
mod tests;
mod trampolines;

#[cfg(feature = "perf-data")]
pub(crate) use jit_files::is_jitdump;
pub(crate) use kernel::KernelNames;
#[cfg(feature = "perf-data")]
pub(crate) use kernel_modules::LoadedModules;
pub(crate) use locations::Locations;
pub(crate) use namer::{Namer, NamingTicket};
#[cfg(feature = "perf-data")]
pub(crate) use object::{Object, ObjectKey};
pub(crate) use objects::{Objects, Owner};
pub(crate) use process_code::{CodeAt, ProcessCode};
#[cfg(feature = "perf-data")]
pub(crate) use space::Backing;

//! Opens the events on a scope, in each of the three layouts.

mod guards;
mod inherited;
mod opener;
mod per_cpu;
mod per_thread;
mod set;

pub(crate) use inherited::Inherited;
pub(crate) use opener::Opener;
pub(crate) use per_cpu::PerCpu;
pub(crate) use per_thread::PerThread;
pub(crate) use set::{EventSet, Reach};

//! Compares the samples with the CPU time that the kernel counted, so that none goes missing in silence.

mod account;
mod books;
mod causes;
mod process;
mod reading;
mod shared_timers;
mod stage;
mod terms;
#[cfg(test)]
mod tests;

pub(crate) use reading::Depth;
pub(crate) use stage::CpuTime;
pub(crate) use terms::{Basis, Terms};

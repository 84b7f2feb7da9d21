//! `nperf why`: the critical path of a slow span, function or thread.

mod command;
mod json;
mod subjects;
mod verdict;

pub(crate) use command::{WhyArgs, run};

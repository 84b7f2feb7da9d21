//! `nperf agent`: records without end, into a folder of one file for each stretch.

mod command;
mod flags;
mod lookout;
mod messages;
mod shift;

pub(super) use command::run;
pub(super) use flags::AgentArgs;

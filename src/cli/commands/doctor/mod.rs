//! `nperf doctor`: tries each capability for real, and says how to lift each limit. It changes nothing.

mod command;
mod finding;
mod machine;
mod process;

pub(super) use command::{DoctorArgs, run};

//! `nperf index`: a static site with a page for each profile in a folder, and a list of them all.

mod command;
mod list;
mod site;

pub(super) use command::{IndexArgs, run};

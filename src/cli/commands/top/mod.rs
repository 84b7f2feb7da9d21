//! `nperf top`: the hottest functions and threads, live.

mod capture;
mod command;
mod draw;
mod ending;
mod feed;
mod keys;
mod lists;
mod model;
mod plain;
mod screen;
mod search;
mod terminal;
#[cfg(test)]
mod tests;
mod window;

pub(super) use command::{TopArgs, run};

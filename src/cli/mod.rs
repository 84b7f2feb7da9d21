//! The command line. This is no part of the library's API.

// A module imports only from those above it.
mod os;

mod ui;

mod outputs;

mod args;

mod recording;

mod commands;

pub use commands::main;

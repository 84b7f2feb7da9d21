//! What the user reads: messages, tables and summaries.

pub(super) mod browser;
mod console;
pub(super) mod dates;
pub(super) mod mismatch;
pub(super) mod shorten;
pub(super) mod stdout;
pub(super) mod summary;
pub(super) mod table;
mod vocabulary;
pub(super) mod waits;
pub(super) mod warnings;

pub(super) use console::Console;
pub(super) use vocabulary::FLAGS;

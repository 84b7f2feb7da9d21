//! The sample-by-sample log of a profile.

mod chunk;
mod store;

pub(crate) use chunk::{CHUNK_ENTRIES, Chunk, Entry, deflate, inflate};
pub(crate) use store::{Log, Position};

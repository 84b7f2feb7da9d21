//! A folder of profiles over time: the names of its files, their retention, finding a stretch, and pushing.

mod folder;
mod listing;
mod name;
pub(crate) mod push;
mod search;
mod state;
#[cfg(test)]
mod tests;

pub(crate) use folder::{Folder, Limits, Messenger};
pub(crate) use listing::Listing;
pub(crate) use name::StretchName;
pub(crate) use search::Search;

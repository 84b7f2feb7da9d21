//! Sends a folder's finished files to Pyroscope, one request at a time, and none twice.

mod client;
mod credentials;
mod labels;
mod pusher;

pub(crate) use client::{Client, Server};
pub(crate) use credentials::{CREDENTIALS_VARIABLE, Credentials};
pub(crate) use labels::Labels;
pub(crate) use pusher::{Destination, Pusher};

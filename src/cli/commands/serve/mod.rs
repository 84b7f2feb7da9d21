//! `nperf serve`: answers pprof's HTTP requests from one running sampler.

mod client;
mod command;
mod cuts;
mod http;
mod server;

pub(super) use command::{ServeArgs, run};

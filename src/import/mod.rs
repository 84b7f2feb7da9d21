//! Opens stored profiles: picks the reader, and sends perf's own recordings through the pipeline.

mod gunzip;
mod open;
mod origin;
#[cfg(feature = "perf-data")]
mod perf_data;

#[cfg(test)]
pub(crate) use open::read_bytes;
#[cfg(feature = "cli")]
pub(crate) use {open::is_perf_folder, open::read_file, origin::Origin};

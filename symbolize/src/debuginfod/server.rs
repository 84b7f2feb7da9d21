//! Downloads from one entry of `DEBUGINFOD_URLS`, within the limits, and tries again when a transfer breaks.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use ureq::http::HeaderMap;

use super::cache::has_build_id;
use super::failure::Failure;
use super::settings::{Limits, without_credentials};
use super::source::{Source, Transfer};
use crate::error::Error;
use crate::sync::lock;

const BUFFER_LEN: usize = 64 << 10;
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// A server that is down is left alone for this long, or each file would wait for its timeout.
const OUTAGE_PAUSE: Duration = Duration::from_secs(600);

pub(super) struct Server {
    /// What messages call it.
    name: String,
    source: Source,
    limits: Limits,
    found_down_at: Mutex<Option<Instant>>,
}

pub(super) enum Answer {
    Downloaded,
    NotFound,
    /// The server was down a short while ago.
    NotAsked,
}

impl Server {
    pub fn new(url: &str, limits: Limits, headers: &HeaderMap) -> Server {
        let source = Source::new(url, limits, headers);
        Server { name: without_credentials(url), source, limits, found_down_at: Mutex::new(None) }
    }

    pub fn download(
        &self,
        build_id: &[u8],
        file: &mut File,
        progress: &dyn Fn(u64, Option<u64>),
    ) -> Result<Answer, Error> {
        if lock(&self.found_down_at).is_some_and(|time| time.elapsed() < OUTAGE_PAUSE) {
            return Ok(Answer::NotAsked);
        }
        let mut retries_left = self.limits.retries;
        let failure = loop {
            match self.try_download(build_id, file, progress) {
                Ok(answer) => return Ok(answer),
                Err(failure) if retries_left > 0 && failure.kind.is_worth_retrying() => retries_left -= 1,
                Err(failure) => break failure,
            }
            std::thread::sleep(RETRY_PAUSE);
        };
        if failure.kind.affects_all_files() {
            *lock(&self.found_down_at) = Some(Instant::now());
        }
        Err(Error::Download(format!("debuginfod server {}: {}", self.name, failure.message)))
    }

    fn try_download(
        &self,
        build_id: &[u8],
        file: &mut File,
        progress: &dyn Fn(u64, Option<u64>),
    ) -> Result<Answer, Failure> {
        let Some(Transfer { mut contents, len }) = self.source.open(build_id)? else { return Ok(Answer::NotFound) };
        let cannot_write = |cause: io::Error| Failure::refused(format!("cannot write its file to the cache: {cause}"));
        file.set_len(0).map_err(cannot_write)?;
        file.rewind().map_err(cannot_write)?;
        let mut buffer = vec![0; BUFFER_LEN];
        let mut done = 0;
        loop {
            if let Some(max_size) = self.limits.max_size
                && done.max(len.unwrap_or(0)) > max_size
            {
                let cure = "raise DEBUGINFOD_MAXSIZE, or set it to 0";
                return Err(Failure::refused(format!("the file is over {max_size} bytes; {cure}")));
            }
            progress(done, len);
            let count = contents.read(&mut buffer).map_err(Failure::of_transfer)?;
            if count == 0 {
                break;
            }
            file.write_all(&buffer[..count]).map_err(cannot_write)?;
            done += count as u64;
        }
        if !has_build_id(file, build_id) {
            return Err(Failure::refused("it sent a file of another build"));
        }
        Ok(Answer::Downloaded)
    }
}

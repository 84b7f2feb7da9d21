//! The secret that a server wants. It comes from a file or the environment, and no message quotes it.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::base::{Error, ErrorKind, Result};

pub(crate) const CREDENTIALS_VARIABLE: &str = "NPERF_PUSH_CREDENTIALS";
/// Servers take no header as long as this.
const MOST_BYTES: usize = 64 << 10;
const CURE: &str = "give one line, with USER:PASSWORD or a token";

pub(crate) enum Credentials {
    /// It is read again for each request, so that it can be replaced.
    File(PathBuf),
    Environment,
}

/// `USER:PASSWORD`, or else a bearer token.
pub(super) struct Secret(String);

impl Credentials {
    pub(super) fn read(&self) -> Result<Option<Secret>> {
        let (source, text) = match self {
            Self::Environment => match std::env::var_os(CREDENTIALS_VARIABLE) {
                Some(value) if !value.is_empty() => (CREDENTIALS_VARIABLE, value.to_string_lossy().into_owned()),
                _ => return Ok(None),
            },
            // The path is not quoted either, in case someone has typed the secret in its place.
            Self::File(path) => {
                let mut text = String::new();
                let read = File::open(path).and_then(|file| {
                    let decoded = DecodeReaderBytesBuilder::new().strip_bom(true).build(file);
                    decoded.take(MOST_BYTES as u64).read_to_string(&mut text)
                });
                read.map_err(|cause| {
                    Error::io("read the file that --push-credentials names", &cause)
                        .with_cure("name a file that this user may read, with USER:PASSWORD or a token in it")
                })?;
                ("the file that --push-credentials names", text)
            }
        };
        let line = text.trim();
        let flaw = if text.len() >= MOST_BYTES {
            "is longer than the limit of 64 KiB"
        } else if line.is_empty() {
            "is empty"
        } else if line.contains(char::is_control) {
            "has several lines, or is no text"
        } else if !line.contains(':') && !line.bytes().all(|byte| byte.is_ascii_graphic()) {
            "has a token with a space or a letter that no header can hold"
        } else {
            return Ok(Some(Secret(line.into())));
        };
        Err(Error::new(ErrorKind::InvalidInput, format!("{source} {flaw}")).with_cure(CURE))
    }
}

impl Secret {
    /// The value of the header `Authorization`.
    pub fn header(&self) -> String {
        if self.0.contains(':') { format!("Basic {}", self.encoded()) } else { format!("Bearer {}", self.0) }
    }

    fn encoded(&self) -> String {
        BASE64_STANDARD.encode(&self.0)
    }

    /// A server's answer may quote the request.
    pub fn hide_in(&self, text: &str) -> String {
        let password = self.0.split_once(':').map(|(_, password)| password).filter(|password| !password.is_empty());
        let secret = password.unwrap_or(&self.0);
        let in_json = serde_json::Value::from(secret).to_string();
        let spellings = [&self.encoded(), secret, &in_json[1..in_json.len() - 1]];
        spellings.into_iter().fold(text.to_owned(), |text, spelling| text.replace(spelling, "[hidden]"))
    }
}

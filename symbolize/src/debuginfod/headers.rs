//! Reads `DEBUGINFOD_HEADERS_FILE`. It may hold secrets, so no message quotes it.

use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use ureq::http::{HeaderMap, HeaderName, HeaderValue};

use crate::open::open_regular;

/// Servers refuse requests whose headers are longer.
const MAX_FILE_LEN: u64 = 64 << 10;

#[derive(Default)]
pub(super) struct Headers {
    pub map: HeaderMap,
    /// Why some or all of the file was left out.
    pub warning: Option<String>,
}

impl Headers {
    pub fn read(path: &Path) -> Headers {
        let mut headers = Headers::default();
        let shown = path.display();
        let text = match read_text(path) {
            Ok(text) => text,
            Err(cause) => {
                headers.warning = Some(format!(
                    "cannot read {shown}, so debuginfod servers get none of its headers: {cause}\n  \
                     set DEBUGINFOD_HEADERS_FILE to a file with one `Name: value` on each line"
                ));
                return headers;
            }
        };
        for (number, line) in (1..).zip(text.split(|&byte| byte == b'\n')) {
            let line = line.trim_ascii();
            if line.is_empty() || line.starts_with(b"#") {
                continue;
            }
            if headers.add(line).is_none() && headers.warning.is_none() {
                headers.warning = Some(format!(
                    "line {number} of {shown} is no header, and is not sent to debuginfod servers\n  \
                     write it as `Name: value`"
                ));
            }
        }
        headers
    }

    fn add(&mut self, line: &[u8]) -> Option<()> {
        let colon = line.iter().position(|&byte| byte == b':')?;
        let name = HeaderName::from_bytes(line[..colon].trim_ascii()).ok()?;
        let mut value = HeaderValue::from_bytes(line[colon + 1..].trim_ascii()).ok()?;
        if value.is_empty() {
            return None;
        }
        value.set_sensitive(true);
        self.map.try_append(name, value).ok()?;
        Some(())
    }
}

/// Editors on Windows begin a file with a byte order mark, and may write UTF-16.
fn read_text(path: &Path) -> io::Result<Vec<u8>> {
    let file = open_regular(path, None)?;
    if file.metadata()?.len() > MAX_FILE_LEN {
        return Err(io::Error::other(format!("it is over {MAX_FILE_LEN} bytes")));
    }
    let mut text = Vec::new();
    DecodeReaderBytesBuilder::new().strip_bom(true).build(file.take(MAX_FILE_LEN)).read_to_end(&mut text)?;
    Ok(text)
}

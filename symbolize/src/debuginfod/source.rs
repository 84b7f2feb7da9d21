//! Opens a debug file wherever a URL says it is: on a server, or in a folder that is laid out like one.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use ureq::http::{HeaderMap, StatusCode};

use super::failure::Failure;
use super::http::HttpServer;
use super::settings::Limits;
use crate::bytes::to_hex;
use crate::locate::as_path;
use crate::open::open_regular;

pub(super) enum Source {
    Http(Box<HttpServer>),
    Folder(PathBuf),
    /// A `file:` URL that names no folder on this machine.
    Invalid,
}

/// A file whose contents are still to be read.
pub(super) struct Transfer {
    pub contents: Box<dyn Read>,
    pub len: Option<u64>,
}

impl Source {
    pub fn new(url: &str, limits: Limits, headers: &HeaderMap) -> Source {
        if let Some((scheme, rest)) = url.split_once(':')
            && scheme.eq_ignore_ascii_case("file")
        {
            return local_folder(rest).map_or(Source::Invalid, Source::Folder);
        }
        let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        Source::Http(Box::new(HttpServer::new(url, limits, headers.clone())))
    }

    /// Gives `None` if the source has no such file.
    pub fn open(&self, build_id: &[u8]) -> Result<Option<Transfer>, Failure> {
        let path = format!("buildid/{}/debuginfo", to_hex(build_id));
        match self {
            Source::Http(server) => open_remote(server, &path),
            Source::Folder(folder) => open_local(&folder.join(path)),
            Source::Invalid => Err(Failure::bad_url()),
        }
    }
}

/// From what follows `file:`, which is `/PATH`, `///PATH` or `//localhost/PATH`.
fn local_folder(rest: &str) -> Option<PathBuf> {
    let path = rest.strip_prefix("//localhost").or(rest.strip_prefix("//")).unwrap_or(rest);
    let path: Vec<u8> = percent_decode_str(path).collect();
    path.starts_with(b"/").then(|| as_path(&path).to_owned())
}

fn open_remote(server: &HttpServer, path: &str) -> Result<Option<Transfer>, Failure> {
    let response = server.get(path)?;
    match response.status() {
        StatusCode::OK => {
            let len = response.body().content_length();
            Ok(Some(Transfer { contents: Box::new(response.into_body().into_reader()), len }))
        }
        StatusCode::NOT_FOUND => Ok(None),
        status => Err(Failure::of_status(status)),
    }
}

fn open_local(path: &Path) -> Result<Option<Transfer>, Failure> {
    match open_regular(path, None) {
        Ok(file) => {
            let len = file.metadata().ok().map(|status| status.len());
            Ok(Some(Transfer { contents: Box::new(file), len }))
        }
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(Failure::refused(format!("cannot read {}: {cause}", path.display()))),
    }
}

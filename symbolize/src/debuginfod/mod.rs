//! Downloads debug files by build id, into the cache that other debuginfod clients use.

mod cache;
mod failure;
mod headers;
mod http;
mod server;
mod settings;
mod source;

use std::path::{Path, PathBuf};

use crate::error::Error;
use cache::Cache;
use headers::Headers;
use server::{Answer, Server};
use settings::{Settings, Urls, without_credentials};

/// A client of the servers in `DEBUGINFOD_URLS`.
pub struct Debuginfod {
    servers: Vec<Server>,
    /// Those whose files may be used only with their signatures checked.
    unused_servers: Vec<String>,
    headers_warning: Option<String>,
    cache: Cache,
}

impl Debuginfod {
    /// A client, if `DEBUGINFOD_URLS` names a server and there is a home for the cache.
    pub fn from_env() -> Option<Debuginfod> {
        Debuginfod::from_vars(|name| std::env::var(name).ok())
    }

    /// Like [`Debuginfod::from_env`], with `var` in place of the environment.
    pub fn from_vars(var: impl Fn(&str) -> Option<String>) -> Option<Debuginfod> {
        let settings = Settings(var);
        let urls = settings.text("DEBUGINFOD_URLS")?;
        let urls = Urls::parse(&urls);
        if urls.unchecked.is_empty() && urls.checked.is_empty() {
            return None;
        }
        let headers = match settings.text("DEBUGINFOD_HEADERS_FILE") {
            Some(path) => Headers::read(Path::new(&path)),
            None => Headers::default(),
        };
        let limits = settings.limits();
        Some(Debuginfod {
            cache: Cache::new(settings.shared_cache()?, settings.in_user_cache("nperf/misses")),
            servers: urls.unchecked.into_iter().map(|url| Server::new(url, limits, &headers.map)).collect(),
            unused_servers: urls.checked.into_iter().map(without_credentials).collect(),
            headers_warning: headers.warning,
        })
    }

    /// The servers that are never asked, because their policy has signatures checked.
    pub fn unused_servers(&self) -> &[String] {
        &self.unused_servers
    }

    /// What is wrong with `DEBUGINFOD_HEADERS_FILE`, if anything is.
    pub fn headers_warning(&self) -> Option<&str> {
        self.headers_warning.as_deref()
    }

    /// The path of the debug file with this build id, or `None` if no server has it.
    /// `progress` is told the bytes so far and, when known, the total.
    pub fn fetch(&self, build_id: &[u8], progress: &dyn Fn(u64, Option<u64>)) -> Result<Option<PathBuf>, Error> {
        self.cache.clean_if_due();
        if let Some(path) = self.cache.find(build_id) {
            return Ok(Some(path));
        }
        if build_id.is_empty() || self.servers.is_empty() || self.cache.has_recent_miss(build_id) {
            return Ok(None);
        }
        let mut failure = None;
        let mut all_answered = true;
        for server in &self.servers {
            let mut draft = self.cache.new_draft()?;
            match server.download(build_id, draft.as_file_mut(), progress) {
                Ok(Answer::Downloaded) => return self.cache.add(build_id, draft).map(Some),
                Ok(Answer::NotFound) => {}
                Ok(Answer::NotAsked) => all_answered = false,
                Err(error) => failure = Some(error),
            }
        }
        if let Some(failure) = failure {
            return Err(failure);
        }
        if all_answered {
            // Failing to note it costs only another request.
            let _ = self.cache.note_miss(build_id);
        }
        Ok(None)
    }
}

//! Reads the `DEBUGINFOD_*` variables, with the meanings that elfutils gives them.

use std::path::{Path, PathBuf};
use std::time::Duration;

const DEFAULT_TIMEOUT_SECS: u64 = 90;
const DEFAULT_MAX_TIME_SECS: u64 = 600;
const DEFAULT_MAX_SIZE: u64 = 4 << 30;
const DEFAULT_RETRIES: u64 = 2;
/// A longer time is cut to this, so that adding it to the present cannot overflow.
const MAX_SECS: u64 = u32::MAX as u64;

/// The limits on one download. `None` is no limit.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// How long a server may stay silent.
    pub timeout: Option<Duration>,
    pub max_time: Option<Duration>,
    pub max_size: Option<u64>,
    pub retries: u64,
}

/// The environment, or what stands in for it. A variable that is blank counts as not set.
pub(super) struct Settings<F>(pub F);

impl<F: Fn(&str) -> Option<String>> Settings<F> {
    pub fn text(&self, name: &str) -> Option<String> {
        (self.0)(name).filter(|value| !value.trim().is_empty())
    }

    pub fn limits(&self) -> Limits {
        let duration = |secs: u64| Duration::from_secs(secs.min(MAX_SECS));
        Limits {
            timeout: self.limit("DEBUGINFOD_TIMEOUT", DEFAULT_TIMEOUT_SECS).map(duration),
            max_time: self.limit("DEBUGINFOD_MAXTIME", DEFAULT_MAX_TIME_SECS).map(duration),
            max_size: self.limit("DEBUGINFOD_MAXSIZE", DEFAULT_MAX_SIZE),
            retries: self.number("DEBUGINFOD_RETRY_LIMIT").unwrap_or(DEFAULT_RETRIES),
        }
    }

    /// A negative number counts as 0.
    fn number(&self, name: &str) -> Option<u64> {
        let number: i64 = self.text(name)?.trim().parse().ok()?;
        Some(u64::try_from(number).unwrap_or(0))
    }

    /// A limit of 0 means none.
    fn limit(&self, name: &str, default: u64) -> Option<u64> {
        let limit = self.number(name).unwrap_or(default);
        (limit > 0).then_some(limit)
    }

    /// The folder that all debuginfod clients share.
    pub fn shared_cache(&self) -> Option<PathBuf> {
        if let Some(path) = self.text("DEBUGINFOD_CACHE_PATH") {
            return Some(path.into());
        }
        // elfutils keeps to its older place where that exists.
        if let Some(home) = self.text("HOME") {
            let older = Path::new(&home).join(".debuginfod_client_cache");
            if older.is_dir() {
                return Some(older);
            }
        }
        self.in_user_cache("debuginfod_client")
    }

    pub fn in_user_cache(&self, folder: &str) -> Option<PathBuf> {
        match self.text("XDG_CACHE_HOME") {
            Some(cache) => Some(Path::new(&cache).join(folder)),
            None => Some(Path::new(&self.text("HOME")?).join(".cache").join(folder)),
        }
    }
}

/// The servers in `DEBUGINFOD_URLS`, by whether the signatures of their files must be checked.
#[derive(Default)]
pub(super) struct Urls<'a> {
    pub unchecked: Vec<&'a str>,
    pub checked: Vec<&'a str>,
}

impl Urls<'_> {
    /// A tag such as `ima:enforcing` holds for the servers up to the next tag.
    pub fn parse(list: &str) -> Urls<'_> {
        let mut urls = Urls::default();
        let mut policy = "ignore";
        for word in list.split_whitespace() {
            match word.strip_prefix("ima:") {
                Some(tag) => policy = tag,
                None if policy == "ignore" => urls.unchecked.push(word.trim_end_matches('/')),
                None => urls.checked.push(word.trim_end_matches('/')),
            }
        }
        urls.unchecked.retain(|url| !urls.checked.contains(url));
        urls
    }
}

/// A URL as messages may show it, without its `user:password@`.
pub(super) fn without_credentials(url: &str) -> String {
    let Some((before, host_and_path)) = url.rsplit_once('@') else { return url.to_owned() };
    match before.split_once("://") {
        Some(("file", _)) => url.to_owned(),
        Some((scheme, _)) => format!("{scheme}://{host_and_path}"),
        None => host_and_path.to_owned(),
    }
}

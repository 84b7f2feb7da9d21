//! Downloads debug files by build id, into the cache that other debuginfod clients use.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tempfile::NamedTempFile;
use ureq::http::{StatusCode, Uri};

use crate::bytes::to_hex;
use crate::elf::{Access, Elf};
use crate::error::Error;
use crate::open::open_regular;

const DEFAULT_TIMEOUT_SECS: u64 = 90;
const DEFAULT_MAX_TIME_SECS: u64 = 600;
const DEFAULT_MAX_SIZE: u64 = 4 << 30;
/// A longer time is cut to this, so that adding it to the present cannot overflow.
const MAX_SECS: u64 = u32::MAX as u64;
const BUFFER_LEN: usize = 64 << 10;
/// After no server had a build, none is asked for it again for this long.
const MISS_LIFETIME: Duration = Duration::from_secs(600);

/// A client of the servers in `DEBUGINFOD_URLS`.
pub struct Debuginfod {
    servers: Vec<Server>,
    /// Those whose files may be used only with their signatures checked.
    unused_servers: Vec<String>,
    cache: PathBuf,
    /// Misses are noted apart from the shared cache, where older clients take an empty file for debug info.
    misses: Option<PathBuf>,
    max_size: u64,
}

struct Server {
    url: String,
    agent: ureq::Agent,
    /// A server that once gave no answer is not waited for again.
    unreachable: AtomicBool,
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
        let timeout = settings.duration("DEBUGINFOD_TIMEOUT", DEFAULT_TIMEOUT_SECS);
        let max_time = settings.duration("DEBUGINFOD_MAXTIME", DEFAULT_MAX_TIME_SECS);
        Some(Debuginfod {
            cache: settings.shared_cache()?,
            servers: urls.unchecked.into_iter().map(|url| Server::new(url, timeout, max_time)).collect(),
            unused_servers: urls.checked.into_iter().map(String::from).collect(),
            misses: settings.in_user_cache("nperf/misses"),
            max_size: settings.number("DEBUGINFOD_MAXSIZE", DEFAULT_MAX_SIZE),
        })
    }

    /// The servers that are never asked, because their policy has signatures checked.
    pub fn unused_servers(&self) -> &[String] {
        &self.unused_servers
    }

    /// The path of the debug file with this build id, or `None` if no server has it.
    /// `progress` is told the bytes so far and, when known, the total.
    pub fn fetch(&self, build_id: &[u8], progress: &dyn Fn(u64, Option<u64>)) -> Result<Option<PathBuf>, Error> {
        let folder = self.cache.join(to_hex(build_id));
        let path = folder.join("debuginfo");
        if open_regular(&path, None).is_ok_and(|file| has_build_id(file, build_id)) {
            return Ok(Some(path));
        }
        if build_id.is_empty() || self.servers.is_empty() || self.missed_lately(build_id) {
            return Ok(None);
        }
        let in_cache = |error| Error::Download(format!("cannot write to {}: {error}", self.cache.display()));
        fs::create_dir_all(&self.cache).map_err(in_cache)?;
        let mut failure = None;
        let mut all_answered = true;
        for server in &self.servers {
            if server.unreachable.load(Ordering::Relaxed) {
                all_answered = false;
                continue;
            }
            let mut download = NamedTempFile::new_in(&self.cache).map_err(in_cache)?;
            match server.download(build_id, download.as_file_mut(), self.max_size, progress) {
                Ok(true) => {
                    fs::create_dir_all(&folder).map_err(in_cache)?;
                    download.persist(&path).map_err(|error| in_cache(error.error))?;
                    return Ok(Some(path));
                }
                Ok(false) => {}
                Err(error) => failure = Some(Error::Download(format!("debuginfod server {}: {error}", server.url))),
            }
        }
        if let Some(failure) = failure {
            return Err(failure);
        }
        if all_answered {
            // Failing to note it costs only another request.
            let _ = self.note_miss(build_id);
        }
        Ok(None)
    }

    fn missed_lately(&self, build_id: &[u8]) -> bool {
        let Some(misses) = &self.misses else { return false };
        let Ok(noted_at) = misses.join(to_hex(build_id)).metadata().and_then(|status| status.modified()) else {
            return false;
        };
        noted_at.elapsed().is_ok_and(|age| age < MISS_LIFETIME)
    }

    fn note_miss(&self, build_id: &[u8]) -> io::Result<()> {
        if let Some(misses) = &self.misses {
            fs::create_dir_all(misses)?;
            NamedTempFile::new_in(misses)?.persist(misses.join(to_hex(build_id)))?;
        }
        Ok(())
    }
}

/// The environment, or what stands in for it. A variable that is blank counts as not set.
struct Settings<F>(F);

impl<F: Fn(&str) -> Option<String>> Settings<F> {
    fn text(&self, name: &str) -> Option<String> {
        (self.0)(name).filter(|value| !value.trim().is_empty())
    }

    /// The variable's value if that is a number above 0, or else `default`.
    fn number(&self, name: &str, default: u64) -> u64 {
        match self.text(name).map(|text| text.trim().parse()) {
            Some(Ok(number)) if number > 0 => number,
            _ => default,
        }
    }

    fn duration(&self, name: &str, default_secs: u64) -> Duration {
        Duration::from_secs(self.number(name, default_secs).min(MAX_SECS))
    }

    /// The folder that all debuginfod clients share.
    fn shared_cache(&self) -> Option<PathBuf> {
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

    fn in_user_cache(&self, folder: &str) -> Option<PathBuf> {
        match self.text("XDG_CACHE_HOME") {
            Some(cache) => Some(Path::new(&cache).join(folder)),
            None => Some(Path::new(&self.text("HOME")?).join(".cache").join(folder)),
        }
    }
}

/// The servers in `DEBUGINFOD_URLS`, by whether the signatures of their files must be checked.
#[derive(Default)]
struct Urls<'a> {
    unchecked: Vec<&'a str>,
    checked: Vec<&'a str>,
}

impl Urls<'_> {
    /// A tag such as `ima:enforcing` holds for the servers up to the next tag.
    fn parse(list: &str) -> Urls<'_> {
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

impl Server {
    fn new(url: &str, timeout: Duration, max_time: Duration) -> Server {
        let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds far faster than aws-lc")]
        let crypto = Arc::new(rustls::crypto::ring::default_provider());
        let mut config = ureq::Agent::config_builder()
            .tls_config(ureq::tls::TlsConfig::builder().unversioned_rustls_crypto_provider(crypto).build())
            .user_agent(concat!("nperf/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .timeout_resolve(Some(timeout))
            .timeout_connect(Some(timeout))
            .timeout_per_read(Some(timeout))
            .timeout_global(Some(max_time));
        let is_loopback = |uri: Uri| matches!(uri.host(), Some("localhost" | "127.0.0.1" | "[::1]"));
        if url.parse().is_ok_and(is_loopback) {
            config = config.proxy(None);
        }
        Server {
            url: url.trim_end_matches('/').to_owned(),
            agent: config.build().into(),
            unreachable: AtomicBool::new(false),
        }
    }

    /// Returns whether the server has the file.
    fn download(
        &self,
        build_id: &[u8],
        file: &mut File,
        max_size: u64,
        progress: &dyn Fn(u64, Option<u64>),
    ) -> Result<bool, Box<dyn std::error::Error>> {
        let give_up = || self.unreachable.store(true, Ordering::Relaxed);
        let url = format!("{}/buildid/{}/debuginfo", self.url, to_hex(build_id));
        let response = self.agent.get(url).call().inspect_err(|_| give_up())?;
        match response.status() {
            StatusCode::OK => {}
            StatusCode::NOT_FOUND => return Ok(false),
            _ => return Err(format!("it answered {}", response.status()).into()),
        }
        let total = response.body().content_length();
        let mut body = response.into_body().into_reader();
        let mut buffer = vec![0; BUFFER_LEN];
        let mut done = 0;
        loop {
            if done.max(total.unwrap_or(0)) > max_size {
                return Err(format!("the file is over {max_size} bytes; raise DEBUGINFOD_MAXSIZE to take it").into());
            }
            progress(done, total);
            let count = body.read(&mut buffer).inspect_err(|_| give_up())?;
            if count == 0 {
                break;
            }
            file.write_all(&buffer[..count])?;
            done += count as u64;
        }
        if !has_build_id(file.try_clone()?, build_id) {
            return Err("it sent a file of another build".into());
        }
        Ok(true)
    }
}

fn has_build_id(file: File, build_id: &[u8]) -> bool {
    Elf::open(file, Access::Read).is_ok_and(|elf| elf.build_id() == Some(build_id) && elf.damage().is_none())
}

//! Downloads debug files by build id, into the cache that other debuginfod clients use.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::bytes::to_hex;
use crate::{Access, Elf, Error, open_regular};

const DEFAULT_TIMEOUT_SECS: u64 = 90;
const DEFAULT_MAX_TIME_SECS: u64 = 600;
const DEFAULT_MAX_SIZE: u64 = 4 << 30;
/// That no server had a build is believed for this long.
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
        let var = |name: &str| var(name).filter(|value| !value.trim().is_empty());
        let number = |name: &str, default: u64| {
            var(name).and_then(|n| n.trim().parse::<u64>().ok()).filter(|&n| n > 0).unwrap_or(default)
        };
        let seconds = |name: &str, default| Duration::from_secs(number(name, default).min(u32::MAX.into()));
        let timeout = seconds("DEBUGINFOD_TIMEOUT", DEFAULT_TIMEOUT_SECS);
        let max_time = seconds("DEBUGINFOD_MAXTIME", DEFAULT_MAX_TIME_SECS);
        let urls = var("DEBUGINFOD_URLS")?;
        let (unchecked, checked) = split_by_policy(&urls);
        let servers: Vec<_> = unchecked.into_iter().map(|url| Server::new(url, timeout, max_time)).collect();
        let unused_servers: Vec<_> = checked.into_iter().map(String::from).collect();
        let under = |name: &str, folder: &str| var(name).map(|base| Path::new(&base).join(folder));
        let cache = (var("DEBUGINFOD_CACHE_PATH").map(PathBuf::from))
            .or_else(|| under("HOME", ".debuginfod_client_cache").filter(|old| old.is_dir()))
            .or_else(|| under("XDG_CACHE_HOME", "debuginfod_client"))
            .or_else(|| under("HOME", ".cache/debuginfod_client"))?;
        let max_size = number("DEBUGINFOD_MAXSIZE", DEFAULT_MAX_SIZE);
        let misses = under("XDG_CACHE_HOME", "nperf/misses").or_else(|| under("HOME", ".cache/nperf/misses"));
        let is_named = !(servers.is_empty() && unused_servers.is_empty());
        is_named.then_some(Debuginfod { servers, unused_servers, cache, misses, max_size })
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
        let miss = self.misses.as_ref().map(|misses| misses.join(to_hex(build_id)));
        let age = miss.as_ref().and_then(|miss| miss.metadata().ok()?.modified().ok()?.elapsed().ok());
        if build_id.is_empty() || self.servers.is_empty() || age.is_some_and(|age| age < MISS_LIFETIME) {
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
            let mut download = tempfile::NamedTempFile::new_in(&self.cache).map_err(in_cache)?;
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
        if let (None, true, Some(misses), Some(miss)) = (&failure, all_answered, &self.misses, miss) {
            // Failing to note it costs only another request.
            let _ =
                fs::create_dir_all(misses).and_then(|()| Ok(tempfile::NamedTempFile::new_in(misses)?.persist(miss)?));
        }
        failure.map_or(Ok(None), Err)
    }
}

/// The servers whose files need no check, and the others. A tag such as `ima:enforcing` holds up to the next.
fn split_by_policy(list: &str) -> (Vec<&str>, Vec<&str>) {
    let (mut unchecked, mut checked) = (Vec::new(), Vec::new());
    let mut policy = "ignore";
    for word in list.split_whitespace() {
        match word.strip_prefix("ima:") {
            Some(tag) => policy = tag,
            None if policy == "ignore" => unchecked.push(word.trim_end_matches('/')),
            None => checked.push(word.trim_end_matches('/')),
        }
    }
    unchecked.retain(|url| !checked.contains(url));
    (unchecked, checked)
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
        let is_loopback = |uri: ureq::http::Uri| matches!(uri.host(), Some("localhost" | "127.0.0.1" | "[::1]"));
        if url.parse().is_ok_and(is_loopback) {
            config = config.proxy(None);
        }
        Server { url: url.trim_end_matches('/').to_owned(), agent: config.build().into(), unreachable: false.into() }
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
        match response.status().as_u16() {
            200 => {}
            404 => return Ok(false),
            _ => return Err(format!("it answered {}", response.status()).into()),
        }
        let total = response.body().content_length();
        let mut body = response.into_body().into_reader();
        let mut buffer = vec![0; 64 << 10];
        let mut done = 0;
        loop {
            if done.max(total.unwrap_or(0)) > max_size {
                return Err(format!("the file is over {max_size} bytes; raise DEBUGINFOD_MAXSIZE to take it").into());
            }
            progress(done, total);
            match body.read(&mut buffer).inspect_err(|_| give_up())? {
                0 => break,
                count => done += file.write_all(&buffer[..count]).map(|()| count as u64)?,
            }
        }
        if has_build_id(file.try_clone()?, build_id) { Ok(true) } else { Err("it sent a file of another build".into()) }
    }
}

fn has_build_id(file: File, build_id: &[u8]) -> bool {
    Elf::open(file, Access::Read).is_ok_and(|elf| elf.build_id() == Some(build_id) && elf.damage().is_none())
}

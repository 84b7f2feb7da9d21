//! Makes one request of Pyroscope's push API, and tells what became of it.

use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use ureq::http::header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER};
use ureq::http::{HeaderValue, Response, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Body, SendBody};

use super::credentials::{CREDENTIALS_VARIABLE, Credentials, Secret};
use crate::base::text::printable;
use crate::base::{Error, ErrorKind, Result};

const PATH: &str = "/push.v1.PusherService/Push";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(60);
/// How much of an answer is read, and how much of that a message quotes.
const MOST_READ: u64 = 256 << 10;
const MOST_QUOTED: usize = 300;

pub(crate) struct Server<'a> {
    pub url: &'a str,
    pub tenant: Option<&'a str>,
    pub credentials: Credentials,
}

/// What became of a request. Each failure has its reason.
pub(super) enum Outcome {
    Stored,
    /// It will never be taken.
    Refused(String),
    /// It was not stored, and may be next time, after the pause that the server asks for.
    TryLater(String, Option<Duration>),
    /// The URL, the tenant or the credentials are wrong, so nothing would be taken.
    Misdirected(String),
    /// It was sent in whole, and no answer says whether it was stored.
    Unknown(String),
}

pub(crate) struct Client {
    uri: Uri,
    tenant: Option<HeaderValue>,
    credentials: Credentials,
    agent: Agent,
}

impl Client {
    pub fn new(Server { url, tenant, credentials }: Server<'_>) -> Result<Self> {
        let uri = endpoint(url)?;
        let tenant = tenant.map(tenant_header).transpose()?;
        credentials.read()?;
        let mut config = Agent::config_builder()
            .user_agent(concat!("nperf/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            // A redirect could take the credentials elsewhere.
            .max_redirects(0)
            // A kept connection can die just after a request is written to it, which leaves its fate unknown.
            .max_idle_connections(0)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_global(Some(TIMEOUT));
        if uri.scheme_str() == Some("https") {
            config = config.tls_config(tls_config()?);
        }
        if is_loopback(&uri) {
            config = config.proxy(None);
        }
        Ok(Self { uri, tenant, credentials, agent: config.build().into() })
    }

    /// What messages call the server.
    pub fn name(&self) -> &str {
        self.uri.authority().map_or("", |authority| authority.as_str())
    }

    pub fn sends_a_secret_in_the_clear(&self) -> bool {
        self.uri.scheme_str() == Some("http")
            && !is_loopback(&self.uri)
            && matches!(self.credentials.read(), Ok(Some(_)))
    }

    /// `commit` is called before the last byte of the body leaves. If it fails, that byte stays.
    pub(super) fn post(&self, body: &[u8], commit: impl FnOnce() -> io::Result<()>) -> Outcome {
        let secret = match self.credentials.read() {
            Ok(secret) => secret,
            Err(error) => return Outcome::Misdirected(error.to_string()),
        };
        let mut request =
            self.agent.post(&self.uri).header(CONTENT_TYPE, "application/json").header(CONTENT_LENGTH, body.len());
        if let Some(tenant) = &self.tenant {
            request = request.header("X-Scope-OrgID", tenant);
        }
        if let Some(secret) = &secret {
            request = request.header(AUTHORIZATION, secret.header());
        }
        let mut body = CommittingBody { rest: body, commit: Some(commit) };
        match request.send(SendBody::from_reader(&mut body)) {
            Ok(response) => judge(response, secret.as_ref()),
            Err(cause) if body.rest.is_empty() => Outcome::Unknown(cause.to_string()),
            Err(cause) => Outcome::TryLater(cause.to_string(), None),
        }
    }
}

struct CommittingBody<'a, F> {
    rest: &'a [u8],
    commit: Option<F>,
}

impl<F: FnOnce() -> io::Result<()>> Read for CommittingBody<'_, F> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if into.len() >= self.rest.len()
            && let Some(commit) = self.commit.take()
        {
            commit()?;
        }
        self.rest.read(into)
    }
}

/// The statuses are those of the Connect protocol, which Pyroscope speaks.
fn judge(mut response: Response<Body>, secret: Option<&Secret>) -> Outcome {
    let status = response.status();
    if status.is_success() {
        return Outcome::Stored;
    }
    let mut bytes = Vec::new();
    let _ = response.body_mut().as_reader().take(MOST_READ).read_to_end(&mut bytes);
    let text = String::from_utf8_lossy(&bytes);
    let text = secret.map_or_else(|| text.to_string(), |secret| secret.hide_in(&text));
    let why = format!("{status}: {:.MOST_QUOTED$}", printable(text.trim()));
    match status.as_u16() {
        408 | 429 | 500 | 502 | 503 => {
            let seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            Outcome::TryLater(why, seconds.map(Duration::from_secs))
        }
        // A gateway has stopped waiting, and the server behind it may not have.
        504 => Outcome::Unknown(why),
        300..=399 | 401..=405 | 407 | 501 => Outcome::Misdirected(why),
        _ => Outcome::Refused(why),
    }
}

/// No error quotes the URL, which may have a password in it.
fn endpoint(url: &str) -> Result<Uri> {
    if url.contains(['@', '?', '#']) {
        let cure = format!("put the credentials in a file for --push-credentials, or in {CREDENTIALS_VARIABLE}");
        let message = "the URL of --push has a user or a query, which anyone can read on the command line";
        return Err(Error::new(ErrorKind::InvalidInput, message).with_cure(cure));
    }
    let base = url.trim_end_matches('/').trim_end_matches(PATH);
    let is_http = |uri: &Uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.host() != Some("");
    format!("{base}{PATH}").parse().ok().filter(is_http).ok_or_else(|| {
        Error::new(ErrorKind::InvalidInput, "--push is given no HTTP URL").with_cure("write it as http://HOST:4040")
    })
}

fn tenant_header(tenant: &str) -> Result<HeaderValue> {
    HeaderValue::from_str(tenant).ok().filter(|value| !value.is_empty()).ok_or_else(|| {
        Error::new(ErrorKind::InvalidInput, "the tenant is empty, or has a letter that no header can hold")
            .with_cure("give its id, as in --tenant team-a")
    })
}

fn is_loopback(uri: &Uri) -> bool {
    matches!(uri.host(), Some("localhost" | "127.0.0.1" | "[::1]"))
}

/// graviola needs no C compiler, so a static binary can have it.
fn tls_config() -> Result<TlsConfig> {
    if !cpu_suits_graviola() {
        return Err(Error::new(ErrorKind::Unsupported, "this CPU lacks instructions that nperf needs for HTTPS")
            .with_cure("push over HTTP to a proxy on this machine, such as Grafana Alloy"));
    }
    let authorities = rustls_native_certs::load_native_certs().certs;
    if authorities.is_empty() {
        return Err(Error::new(ErrorKind::NotFound, "this machine has no certificates to check an HTTPS server by")
            .with_cure("install ca-certificates, or name a file of them in SSL_CERT_FILE"));
    }
    let roots: RootCerts = authorities.iter().map(|der| Certificate::from_der(der).to_owned()).into();
    let crypto = Arc::new(rustls_graviola::default_provider());
    Ok(TlsConfig::builder().unversioned_rustls_crypto_provider(crypto).root_certs(roots).build())
}

/// It panics on a CPU that lacks one of these.
#[cfg(target_arch = "x86_64")]
fn cpu_suits_graviola() -> bool {
    use std::arch::is_x86_feature_detected as has;
    has!("aes") && has!("pclmulqdq") && has!("bmi1") && has!("adx") && has!("avx") && has!("avx2")
}

#[cfg(target_arch = "aarch64")]
fn cpu_suits_graviola() -> bool {
    use std::arch::is_aarch64_feature_detected as has;
    has!("aes") && has!("pmull") && has!("sha2")
}

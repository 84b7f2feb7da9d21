//! Requests a file over HTTP or HTTPS.

use std::sync::{Arc, OnceLock};

use iri_string::types::{UriReferenceStr, UriStr};
use ureq::http::header::LOCATION;
use ureq::http::{HeaderMap, Response, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::failure::Failure;
use super::settings::Limits;

const MAX_REDIRECTS: usize = 10;
const HTTP_PORT: u16 = 80;
const HTTPS_PORT: u16 = 443;

pub(super) struct HttpServer {
    url: String,
    headers: HeaderMap,
    limits: Limits,
    /// Made for the first request, so that a run without downloads reads no certificates.
    agent: OnceLock<Agent>,
}

impl HttpServer {
    pub fn new(url: String, limits: Limits, headers: HeaderMap) -> HttpServer {
        HttpServer { url, headers, limits, agent: OnceLock::new() }
    }

    /// Follows redirects itself, because ureq would take most of the user's headers along to any host.
    pub fn get(&self, path: &str) -> Result<Response<Body>, Failure> {
        let own: Uri = format!("{}/{path}", self.url).parse().map_err(|_| Failure::bad_url())?;
        let agent = self.agent.get_or_init(|| new_agent(&own, self.limits));
        let mut uri = own.clone();
        for _ in 0..=MAX_REDIRECTS {
            let mut request = agent.get(&uri);
            if is_same_server(&own, &uri) {
                for (name, value) in &self.headers {
                    request = request.header(name, value);
                }
            }
            let response = request.call().map_err(Failure::of_request)?;
            if !response.status().is_redirection() {
                return Ok(response);
            }
            uri = redirect_target(&uri, &response).ok_or_else(|| Failure::refused("it redirects to no HTTP URL"))?;
        }
        Err(Failure::refused(format!("it redirects more than {MAX_REDIRECTS} times")))
    }
}

fn new_agent(server: &Uri, limits: Limits) -> Agent {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds far faster than aws-lc")]
    let crypto = Arc::new(rustls::crypto::ring::default_provider());
    let mut config = Agent::config_builder()
        .tls_config(TlsConfig::builder().unversioned_rustls_crypto_provider(crypto).root_certs(root_certs()).build())
        .user_agent(concat!("nperf/", env!("CARGO_PKG_VERSION")))
        .http_status_as_error(false)
        .max_redirects(0)
        .timeout_resolve(limits.timeout)
        .timeout_connect(limits.timeout)
        .timeout_per_read(limits.timeout)
        .timeout_global(limits.max_time);
    if matches!(server.host(), Some("localhost" | "127.0.0.1" | "[::1]")) {
        config = config.proxy(None);
    }
    config.build().into()
}

/// The system's authorities, or Mozilla's on a system that has none, such as a bare container.
fn root_certs() -> RootCerts {
    let system = rustls_native_certs::load_native_certs().certs;
    if system.is_empty() {
        return RootCerts::WebPki;
    }
    system.iter().map(|der| Certificate::from_der(der).to_owned()).into()
}

fn redirect_target(from: &Uri, response: &Response<Body>) -> Option<Uri> {
    let location = response.headers().get(LOCATION)?.to_str().ok()?;
    let from = from.to_string();
    let base = UriStr::new(&from).ok()?.to_absolute();
    let target: Uri = UriReferenceStr::new(location).ok()?.resolve_against(base).to_string().parse().ok()?;
    matches!(target.scheme_str(), Some("http" | "https")).then_some(target)
}

/// The same host, scheme and port. A step up from HTTP to HTTPS on their usual ports counts too.
fn is_same_server(own: &Uri, other: &Uri) -> bool {
    let is_same_host = own.host().zip(other.host()).is_some_and(|(own, other)| own.eq_ignore_ascii_case(other));
    let own = scheme_and_port(own);
    let other = scheme_and_port(other);
    is_same_host && (own == other || (own == ("http", HTTP_PORT) && other == ("https", HTTPS_PORT)))
}

fn scheme_and_port(uri: &Uri) -> (&str, u16) {
    let scheme = uri.scheme_str().unwrap_or_default();
    let usual_port = if scheme == "https" { HTTPS_PORT } else { HTTP_PORT };
    (scheme, uri.port_u16().unwrap_or(usual_port))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_go_neither_to_another_host_nor_from_https_to_http() {
        let is_same = |own: &str, other: &str| is_same_server(&own.parse().unwrap(), &other.parse().unwrap());
        assert!(is_same("https://a.test/x", "https://A.test:443/y") && is_same("http://a.test", "https://a.test"));
        for other in ["http://a.test", "http://a.test:443", "https://b.a.test", "https://a.test@b.test"] {
            assert!(!is_same("https://a.test", other), "{other}");
        }
    }
}

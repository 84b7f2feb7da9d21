//! Reads a request's head, and words the answers as Go's `net/http/pprof` does.

use std::net::IpAddr;

use crate::format::pprof::heap::Emphasis;

/// The longest head. A scraper's has a few hundred bytes, or a few thousand with a token.
pub(super) const MAX_HEAD: usize = 16 * 1024;
const MAX_HEADERS: usize = 100;
const DEFAULT_SECONDS: u64 = 30;
pub(super) const PROFILE_PATH: &str = "/debug/pprof/profile";
pub(super) const HEAP_PATH: &str = "/debug/pprof/heap";
const ALLOCS_PATH: &str = "/debug/pprof/allocs";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Wanted {
    Events,
    Heap(Emphasis),
}

#[derive(Debug, PartialEq)]
pub(super) enum Request {
    /// Of the seconds to come. With none, it is the heap since sampling began.
    Profile { wanted: Wanted, seconds: u64 },
    /// Anything else, whose answer is known at once.
    Answer(Vec<u8>),
}

/// What a request may ask for.
#[derive(Clone, Copy)]
pub(super) struct Rules {
    pub max_seconds: u64,
    /// The server is meant for this machine alone.
    pub is_loopback: bool,
    pub has_heap: bool,
}

/// A web page can reach loopback by having its own name lead there, and the browser then sends that name.
fn is_foreign_host(header: &httparse::Header<'_>) -> bool {
    if !header.name.eq_ignore_ascii_case("host") {
        return false;
    }
    let value = String::from_utf8_lossy(header.value).to_ascii_lowercase();
    let name = match value.trim().strip_prefix('[') {
        Some(bracketed) => bracketed.split(']').next(),
        None => value.trim().split(':').next(),
    };
    let name = name.unwrap_or_default().trim_end_matches('.');
    let is_loopback = name.parse().is_ok_and(|address: IpAddr| address.to_canonical().is_loopback());
    !(is_loopback || name == "localhost" || name.ends_with(".localhost"))
}

/// What a client wants, or `None` until its head is complete.
pub(super) fn read(head: &[u8], rules: Rules) -> Option<Request> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    let answer = match request.parse(head) {
        Ok(httparse::Status::Complete(_)) if rules.is_loopback && request.headers.iter().any(is_foreign_host) => {
            refusal(
                "403 Forbidden",
                "the Host header names another machine; ask for localhost or 127.0.0.1, or have the proxy send that",
            )
        }
        Ok(httparse::Status::Complete(_)) if request.method == Some("GET") => {
            return Some(route(request.path.unwrap_or_default(), rules));
        }
        Ok(httparse::Status::Complete(_)) => {
            let body: &[u8] = if request.method == Some("HEAD") { b"" } else { b"only GET is served\n" };
            response("405 Method Not Allowed", &format!("{ERROR_HEADERS}Allow: GET\r\n"), body)
        }
        Ok(httparse::Status::Partial) if head.len() < MAX_HEAD => return None,
        Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => refusal(
            "431 Request Header Fields Too Large",
            &format!("a request may have {MAX_HEAD} bytes and {MAX_HEADERS} headers"),
        ),
        Err(cause) => refusal("400 Bad Request", &format!("this is not plain HTTP/1.1: {cause}")),
    };
    Some(Request::Answer(answer))
}

fn route(target: &str, rules @ Rules { max_seconds, has_heap, .. }: Rules) -> Request {
    let target = without_origin(target);
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    match path {
        PROFILE_PATH => profile_request(Wanted::Events, query, max_seconds),
        HEAP_PATH if has_heap => profile_request(Wanted::Heap(Emphasis::Live), query, max_seconds),
        ALLOCS_PATH if has_heap => profile_request(Wanted::Heap(Emphasis::Allocated), query, max_seconds),
        "/" | "/debug/pprof" | "/debug/pprof/" => Request::Answer(front_page(rules)),
        _ => {
            let why =
                format!("Unknown profile; nperf serves {PROFILE_PATH}, and with --heap {HEAP_PATH} and {ALLOCS_PATH}");
            Request::Answer(refusal("404 Not Found", &why))
        }
    }
}

/// A proxy may leave the scheme and the host in.
fn without_origin(target: &str) -> &str {
    let Some(host_and_path) = target.strip_prefix("http://") else { return target };
    match host_and_path.find('/') {
        Some(at) => &host_and_path[at..],
        None => "/",
    }
}

fn profile_request(wanted: Wanted, query: &str, max_seconds: u64) -> Request {
    let Some(given) = query.split('&').find_map(|pair| pair.strip_prefix("seconds=")) else {
        let seconds = if wanted == Wanted::Events { DEFAULT_SECONDS.min(max_seconds) } else { 0 };
        return Request::Profile { wanted, seconds };
    };
    match given.parse() {
        Ok(seconds) if (1..=max_seconds).contains(&seconds) => Request::Profile { wanted, seconds },
        _ => {
            let why = format!("seconds must be a whole number from 1 to {max_seconds}; --max-seconds sets the limit");
            Request::Answer(refusal("400 Bad Request", &why))
        }
    }
}

fn front_page(Rules { max_seconds, has_heap, .. }: Rules) -> Vec<u8> {
    let default = DEFAULT_SECONDS.min(max_seconds);
    let mut page = format!(
        "<!doctype html>\n<title>nperf</title>\n<p><a href=\"{PROFILE_PATH}\">{PROFILE_PATH}</a>?seconds=N: \
         a pprof profile of the next N seconds ({default} by default, {max_seconds} at most).</p>\n"
    );
    if has_heap {
        page += &format!(
            "<p><a href=\"{HEAP_PATH}\">{HEAP_PATH}</a>: what lives on the heap, and all that has been allocated; \
             with ?seconds=N, how those change.</p>\n"
        );
    }
    response("200 OK", "Content-Type: text/html; charset=utf-8\r\n", page.as_bytes())
}

/// `go tool pprof` shows the text of an error only if it comes with both of these.
const ERROR_HEADERS: &str = "Content-Type: text/plain; charset=utf-8\r\nX-Go-Pprof: 1\r\n";

pub(super) fn profile(pprof: &[u8]) -> Vec<u8> {
    let headers = "Content-Type: application/octet-stream\r\nContent-Disposition: attachment; filename=\"profile\"\r\n";
    response("200 OK", headers, pprof)
}

pub(super) fn refusal(status: &str, why: &str) -> Vec<u8> {
    response(status, ERROR_HEADERS, format!("{why}\n").as_bytes())
}

pub(super) fn unavailable(why: &str) -> Vec<u8> {
    refusal("503 Service Unavailable", why)
}

fn response(status: &str, headers: &str, body: &[u8]) -> Vec<u8> {
    let head = format!(
        "HTTP/1.1 {status}\r\n{headers}X-Content-Type-Options: nosniff\r\n\
         Content-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    );
    [head.as_bytes(), body].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    const RULES: Rules = Rules { max_seconds: 60, is_loopback: true, has_heap: false };

    fn get(target: &str) -> Option<Request> {
        read(format!("GET {target} HTTP/1.1\r\nHost: localhost\r\n\r\n").as_bytes(), RULES)
    }

    fn status(request: Option<Request>) -> String {
        let Some(Request::Answer(bytes)) = request else { panic!("{request:?}") };
        String::from_utf8_lossy(&bytes).split(' ').nth(1).unwrap().into()
    }

    #[test]
    fn seconds_default_to_thirty_and_stay_within_the_limit() {
        for (query, seconds) in
            [("", 30), ("?seconds=1", 1), ("?debug=0&seconds=60&seconds=2", 60), ("?xseconds=2", 30)]
        {
            assert_eq!(
                get(&format!("{PROFILE_PATH}{query}")),
                Some(Request::Profile { wanted: Wanted::Events, seconds })
            );
        }
        assert_eq!(
            get("http://localhost:1/debug/pprof/profile"),
            Some(Request::Profile { wanted: Wanted::Events, seconds: 30 })
        );
        for bad in ["", "0", "-1", "61", "1.5", "NaN", "99999999999999999999999"] {
            assert_eq!(status(get(&format!("{PROFILE_PATH}?seconds={bad}"))), "400", "{bad}");
        }
    }

    #[test]
    fn on_loopback_only_a_loopback_host_is_answered() {
        let status_for = |host: &str, is_loopback| {
            status(read(format!("GET / HTTP/1.1\r\nhOst: {host}\r\n\r\n").as_bytes(), Rules { is_loopback, ..RULES }))
        };
        for host in ["localhost:6060", "LOCALHOST.", "node.localhost", "127.0.0.9:1", "[::1]:6060"] {
            assert_eq!(status_for(host, true), "200", "{host}");
        }
        for host in ["example.com:6060", "localhost.example.com", "127.0.0.1.example.com", "0.0.0.0:6060", ""] {
            assert_eq!([status_for(host, true), status_for(host, false)], ["403", "200"], "{host}");
        }
    }

    #[test]
    fn other_requests_get_their_status() {
        assert_eq!(status(get("/")), "200");
        assert_eq!(status(get("/debug/pprof/heap")), "404");
        assert_eq!(status(read(b"POST / HTTP/1.0\n\n", RULES)), "405");
        assert_eq!(status(read(b"\x16\x03\x01", RULES)), "400");
        assert_eq!(status(read(format!("GET /{}", "a".repeat(MAX_HEAD)).as_bytes(), RULES)), "431");
        assert_eq!(read(b"GET / HTTP/1.1\r\nHo", RULES), None);
    }

    #[test]
    fn no_damage_to_a_request_gets_past_the_limit() {
        let mut dice = fastrand::Rng::with_seed(3);
        for _ in 0..20_000 {
            let mut head = b"GET http://a/debug/pprof/profile?seconds=59 HTTP/1.1\r\nA: b\r\n\r\n".to_vec();
            for _ in 0..dice.usize(1..4) {
                let at = dice.usize(..head.len());
                head[at] = dice.u8(..);
            }
            assert!(!matches!(read(&head, RULES), Some(Request::Profile { seconds: 0 | 61.., .. })));
        }
    }
}

//! The debuginfod client, against a server on loopback.

use std::cell::Cell;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, mpsc};

use nperf_symbolize::{Debuginfod, Search};

use crate::lab::{Lab, SPLIT_OFF};

const ID: [u8; 4] = [0xab, 0xcd, 0xef, 0x01];

/// A stripped program with the build id `ID`, and its debug file.
fn stripped() -> (Lab, Vec<u8>) {
    let lab = Lab::build(&format!("gcc -O2 -g -Wl,--build-id=0xabcdef01 calls.c -o prog && {SPLIT_OFF}"));
    let debug_file = std::fs::read(lab.path("prog.debug")).unwrap();
    (lab, debug_file)
}

fn response(status: u16, body: &[u8]) -> Vec<u8> {
    let head = format!("HTTP/1.1 {status} -\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
    [head.as_bytes(), body].concat()
}

/// Gives every request the same answer and leaves the connection open. Returns its URL and the requests.
fn serve(answer: Vec<u8>) -> (String, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let (sender, requests) = mpsc::channel();
    std::thread::spawn(move || {
        let mut open = Vec::new();
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let _ = sender.send(lines.take_while(|line| !line.is_empty()).collect());
            let _ = stream.write_all(&answer);
            open.push(stream);
        }
    });
    (url, requests)
}

fn client(lab: &Lab, urls: &str) -> Option<Debuginfod> {
    Debuginfod::from_vars(|name| match name {
        "DEBUGINFOD_URLS" => Some(urls.into()),
        "DEBUGINFOD_TIMEOUT" => Some("2".into()),
        "DEBUGINFOD_MAXSIZE" => Some("1000000".into()),
        "HOME" => Some(lab.path("home").to_str()?.into()),
        _ => None,
    })
}

#[test]
fn there_is_no_client_without_a_server() {
    assert!(client(&Lab::new(), " ").is_none());
}

#[test]
fn a_file_is_downloaded_once_from_the_first_server_that_has_it() {
    let (lab, debug_file) = stripped();
    let (without, _) = serve(response(404, b""));
    let (with, requests) = serve(response(200, &debug_file));
    let client = client(&lab, &format!("{without} {with}")).unwrap();
    let progress = Cell::new((0, None));
    let path = client.fetch(&ID, &|done, total| progress.set((done, total))).unwrap();
    assert_eq!(path, Some(lab.path("home/.cache/debuginfod_client/abcdef01/debuginfo")));
    assert_eq!(progress.get(), (debug_file.len() as u64, Some(debug_file.len() as u64)));
    let fetch = Arc::new(move |id: &[u8]| client.fetch(id, &|_, _| {}).unwrap());
    lab.assert_whole(&lab.symbols_with(Search { fetch: Some(fetch), ..lab.search() }));
    let requests: Vec<_> = requests.try_iter().collect();
    assert!(matches!(&requests[..], [only] if only.starts_with("GET /buildid/abcdef01/debuginfo ")));
}

#[test]
fn a_miss_is_remembered() {
    let lab = Lab::new();
    let (url, requests) = serve(response(404, b""));
    for _ in 0..2 {
        assert_eq!(client(&lab, &url).unwrap().fetch(&ID, &|_, _| {}).unwrap(), None);
    }
    assert_eq!(requests.try_iter().count(), 1);
    assert_eq!(lab.sh("find home/.cache/debuginfod_client -mindepth 1"), "");
}

#[test]
fn a_server_whose_signatures_must_be_checked_is_never_asked() {
    let (lab, debug_file) = stripped();
    let (signed, signed_requests) = serve(response(200, &debug_file));
    let (plain, plain_requests) = serve(response(404, b""));
    let client = client(&lab, &format!("{signed}/ ima:enforcing {signed} ima:ignore {plain}")).unwrap();
    assert_eq!(client.fetch(&ID, &|_, _| {}).unwrap(), None);
    assert_eq!(signed_requests.try_iter().count(), 0);
    assert_eq!(plain_requests.try_iter().count(), 1);
    assert_eq!(client.unused_servers(), [signed.trim_end_matches('/')]);
}

#[test]
fn a_wrong_large_or_stalled_download_leaves_nothing_in_the_cache() {
    let (lab, debug_file) = stripped();
    let whole = response(200, &debug_file);
    let cases = [
        (whole.clone(), "another build"),
        (response(200, &[0; 2_000_000]), "MAXSIZE"),
        (whole[..500].to_vec(), "timeout"),
    ];
    for (answer, cause) in cases {
        let (url, _) = serve(answer);
        let error = client(&lab, &url).unwrap().fetch(&[1, 2], &|_, _| {}).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        assert_eq!(lab.sh("find home -type f"), "");
    }
}

#[test]
fn a_silent_server_is_waited_for_once() {
    let lab = Lab::new();
    let (url, requests) = serve(Vec::new());
    let client = client(&lab, &url).unwrap();
    assert!(client.fetch(&[1], &|_, _| {}).is_err());
    assert_eq!(client.fetch(&[2], &|_, _| {}).unwrap(), None);
    assert_eq!(requests.try_iter().count(), 1);
}

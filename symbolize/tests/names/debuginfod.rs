//! The debuginfod client, against a server on loopback.

use std::cell::Cell;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};

use nperf_symbolize::{Debuginfod, Search};

use crate::lab::{Lab, SPLIT_OFF};

const ID: [u8; 4] = [0xab, 0xcd, 0xef, 0x01];
const CACHE: &str = "home/.cache/debuginfod_client";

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

fn redirect(to: &str) -> Vec<u8> {
    format!("HTTP/1.1 302 -\r\nLocation: {to}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n").into_bytes()
}

/// What a server does with its connection once it has answered.
#[derive(Clone, Copy, PartialEq)]
enum Afterwards {
    StayOpen,
    HangUp,
}

/// Gives every request the same answer and leaves the connection open. Returns its URL and the requests.
fn serve(answer: Vec<u8>) -> (String, mpsc::Receiver<String>) {
    serve_in_turn(vec![answer], Afterwards::StayOpen)
}

/// Gives one answer after another, and then repeats the last.
fn serve_in_turn(answers: Vec<Vec<u8>>, afterwards: Afterwards) -> (String, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let (sender, requests) = mpsc::channel();
    std::thread::spawn(move || {
        let mut open = Vec::new();
        for (turn, mut stream) in listener.incoming().flatten().enumerate() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let _ = sender.send(lines.take_while(|line| !line.is_empty()).map(|line| line + "\n").collect());
            let _ = stream.write_all(&answers[turn.min(answers.len() - 1)]);
            if afterwards == Afterwards::StayOpen {
                open.push(stream);
            }
        }
    });
    (url, requests)
}

fn client(lab: &Lab, urls: &str) -> Option<Debuginfod> {
    client_with(lab, urls, &[])
}

fn client_with(lab: &Lab, urls: &str, variables: &[(&str, &str)]) -> Option<Debuginfod> {
    let home = lab.path("home");
    let usual = [
        ("DEBUGINFOD_URLS", urls),
        ("DEBUGINFOD_TIMEOUT", "2"),
        ("DEBUGINFOD_MAXSIZE", "1000000"),
        ("HOME", home.to_str().unwrap()),
    ];
    Debuginfod::from_vars(|wanted| {
        let (_, value) = variables.iter().chain(&usual).find(|(name, _)| *name == wanted)?;
        Some(value.to_string())
    })
}

fn client_with_headers(lab: &Lab, urls: &str, headers: &[u8]) -> Debuginfod {
    let path = lab.path("headers");
    std::fs::write(&path, headers).unwrap();
    client_with(lab, urls, &[("DEBUGINFOD_HEADERS_FILE", path.to_str().unwrap())]).unwrap()
}

fn fetch(client: &Debuginfod, id: &[u8]) -> Result<Option<PathBuf>, String> {
    client.fetch(id, &|_, _| {}).map_err(|error| error.to_string())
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

#[test]
fn headers_are_sent_however_an_editor_saved_them() {
    let windows = "\u{feff}X-Token: a:b \r\n \r\n# for the build farm\r\nUser-Agent:ours\r\n";
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [b"X-Token: a:b\nUser-Agent: ours", windows.as_bytes(), &utf16] {
        let lab = Lab::new();
        let (url, requests) = serve(response(404, b""));
        assert_eq!(fetch(&client_with_headers(&lab, &url, file), &ID), Ok(None));
        let request = requests.recv().unwrap().to_lowercase();
        assert!(request.contains("\nx-token: a:b\n") && request.contains("\nuser-agent: ours\n"), "{request}");
        assert!(!request.contains("nperf") && !request.contains("farm"), "{request}");
    }
}

#[test]
fn headers_follow_a_redirect_only_within_their_server() {
    let (lab, debug_file) = stripped();
    let (store, store_requests) = serve(response(200, &debug_file));
    let answers = vec![redirect("../moved"), redirect(&format!("{store}blob?signature=1"))];
    let (url, requests) = serve_in_turn(answers, Afterwards::HangUp);
    assert!(fetch(&client_with_headers(&lab, &url, b"X-Token: hunter2\n"), &ID).unwrap().is_some());
    let moved = requests.try_iter().last().unwrap();
    assert!(moved.starts_with("GET /buildid/moved ") && moved.contains("hunter2"), "{moved}");
    let elsewhere = store_requests.recv().unwrap();
    assert!(elsewhere.starts_with("GET /blob?signature=1 ") && !elsewhere.contains("hunter2"), "{elsewhere}");
}

#[test]
fn a_redirect_leads_neither_in_circles_nor_to_a_local_file() {
    let (lab, _) = stripped();
    for target in ["/again".to_owned(), format!("file://{}", lab.path("prog.debug").display())] {
        let (url, _) = serve(redirect(&target));
        let error = fetch(&client(&lab, &url).unwrap(), &ID).unwrap_err();
        assert!(error.contains("redirect"), "{error}");
    }
}

#[test]
fn a_refusal_names_the_cure_and_no_password() {
    let lab = Lab::new();
    let (url, requests) = serve(response(401, b""));
    let error = fetch(&client(&lab, &url.replace("//", "//me:hunter2@")).unwrap(), &ID).unwrap_err();
    assert!(error.contains("DEBUGINFOD_HEADERS_FILE") && !error.contains("hunter2"), "{error}");
    let requests: Vec<_> = requests.try_iter().collect();
    assert!(matches!(&requests[..], [only] if only.contains("Basic bWU6aHVudGVyMg==")), "{requests:?}");
}

#[test]
fn a_folder_serves_through_a_file_url() {
    let (lab, debug_file) = stripped();
    lab.sh("mkdir -p 'our store/buildid/abcdef01' && mv prog.debug 'our store/buildid/abcdef01/debuginfo'");
    for prefix in ["file://", "file://localhost", "FILE:"] {
        let client = client(&lab, &format!("{prefix}{}/", lab.path("our%20store").display())).unwrap();
        assert_eq!(fetch(&client, &[1, 2]), Ok(None));
        assert_eq!(std::fs::read(fetch(&client, &ID).unwrap().unwrap()).unwrap(), debug_file);
        lab.sh("rm -r home");
    }
}

#[test]
fn a_limit_of_zero_is_no_limit() {
    let lab = Lab::new();
    let (url, _) =
        serve_in_turn(vec![b"HTTP/1.1 200 -\r\nContent-Length: 5000000000\r\n\r\n".to_vec()], Afterwards::HangUp);
    let has_begun = |max_size: &str| {
        let limits = [("DEBUGINFOD_MAXSIZE", max_size), ("DEBUGINFOD_TIMEOUT", "0"), ("DEBUGINFOD_MAXTIME", "0")];
        let has_begun = Cell::new(false);
        client_with(&lab, &url, &limits).unwrap().fetch(&ID, &|_, _| has_begun.set(true)).unwrap_err();
        has_begun.get()
    };
    assert!(has_begun("0"));
    assert!(!has_begun(""));
}

#[test]
fn a_broken_transfer_is_tried_again() {
    let (lab, debug_file) = stripped();
    let whole = response(200, &debug_file);
    for broken in [whole[..500].to_vec(), Vec::new(), response(503, b"")] {
        let (url, _) = serve_in_turn(vec![broken, whole.clone()], Afterwards::HangUp);
        let path = fetch(&client(&lab, &url).unwrap(), &ID).unwrap().unwrap();
        assert_eq!(std::fs::read(path).unwrap(), debug_file);
        lab.sh("rm -r home");
    }
}

#[test]
fn a_file_that_breaks_every_time_does_not_cost_the_next() {
    let (lab, debug_file) = stripped();
    let whole = response(200, &debug_file);
    for (retry_limit, tries) in [("", 3), ("0", 1)] {
        let mut answers = vec![whole[..500].to_vec(); tries];
        answers.push(whole.clone());
        let (url, requests) = serve_in_turn(answers, Afterwards::HangUp);
        let client = client_with(&lab, &url, &[("DEBUGINFOD_RETRY_LIMIT", retry_limit)]).unwrap();
        assert!(fetch(&client, &[1, 2]).is_err());
        assert_eq!(requests.try_iter().count(), tries);
        assert!(fetch(&client, &ID).unwrap().is_some());
        lab.sh("rm -r home");
    }
}

#[test]
fn the_cache_says_how_long_a_miss_lasts() {
    let lab = Lab::new();
    let (url, requests) = serve(response(404, b""));
    let asks_after = |script: &str| {
        lab.sh(script);
        assert_eq!(fetch(&client(&lab, &url).unwrap(), &ID), Ok(None));
        requests.try_iter().count() > 0
    };
    assert!(asks_after("true"));
    assert!(asks_after(&format!("echo 0 > {CACHE}/cache_miss_s")));
    assert!(!asks_after(&format!("echo 7200 > {CACHE}/cache_miss_s; touch -d '1 hour ago' home/.cache/nperf/*/*")));
    assert!(asks_after("touch -d '3 hours ago' home/.cache/nperf/*/*"));
    // This is how elfutils notes a miss.
    assert!(!asks_after(&format!("rm -r home/.cache/nperf; mkdir {CACHE}/abcdef01; : > {CACHE}/abcdef01/debuginfo")));
}

#[test]
fn unused_files_leave_the_cache_when_its_settings_say_so() {
    let lab = Lab::new();
    let (url, _) = serve(response(404, b""));
    lab.sh(&format!(
        "mkdir -p {CACHE} outside && echo > outside/debuginfo && cd {CACHE} && mkdir 01 02 03 notes
        ln -s ../../../outside 04
        for file in 01/debuginfo 02/debuginfo 03/README notes/debuginfo; do echo > $file; done
        touch -d '2 hours ago' 01/* 01 03/* 03 04/* notes/*
        touch -m -d '2 hours ago' 02/*
        echo 3600 > max_unused_age_s && echo 60 > cache_clean_interval_s"
    ));
    let files_after = |script: &str| {
        lab.sh(&format!("cd {CACHE} && {script}"));
        assert_eq!(fetch(&client(&lab, &url).unwrap(), &ID), Ok(None));
        lab.sh(&format!("cd {CACHE} && echo */*"))
    };
    let kept = "02/debuginfo 03/README 04/debuginfo notes/debuginfo\n";
    assert_eq!(files_after("true"), format!("01/debuginfo {kept}"));
    assert_eq!(files_after("touch -d '2 minutes ago' cache_clean_interval_s"), kept);
    assert!(!lab.path(CACHE).join("01").exists());
    // That round has started the interval again.
    assert_eq!(files_after("echo 0 > max_unused_age_s"), kept);
}

#[test]
fn a_file_that_is_taken_from_the_cache_counts_as_used() {
    let (lab, debug_file) = stripped();
    let (url, _) = serve(response(200, &debug_file));
    let client = client(&lab, &url).unwrap();
    let path = fetch(&client, &ID).unwrap().unwrap();
    assert_eq!(lab.sh(&format!("cat {CACHE}/cache_clean_interval_s")), "86400");
    lab.sh(&format!("touch -a -d '1 hour ago' {}", path.display()));
    assert_eq!(fetch(&client, &ID), Ok(Some(path.clone())));
    assert!(path.metadata().unwrap().accessed().unwrap().elapsed().unwrap().as_secs() < 60);
}

//! `nperf serve`: true profiles for overlapping requests, and no harm from clients that stall or crowd.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use crate::harness::{Lab, Running, assert_near, sleep_ms};

/// The server, on a free port, and its address.
fn serve(lab: &Lab, arguments: &str) -> (Running, String) {
    serve_after(lab, "true", arguments)
}

fn serve_after(lab: &Lab, setup: &str, arguments: &str) -> (Running, String) {
    let mut server = lab.start(&format!("sh -c '{setup}; exec ./nperf serve --listen :0 {arguments} 2>&1 >/dev/null'"));
    loop {
        let line = server.read_line();
        assert!(!line.is_empty(), "no address was printed");
        if let Some(url) = line.strip_prefix("serving http://") {
            return (server, url.split('/').next().unwrap().into());
        }
    }
}

fn ask(address: &str, target: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.write_all(format!("GET {target} HTTP/1.1\r\nHost: {address}\r\n\r\n").as_bytes()).unwrap();
    stream
}

fn ask_for_profile(address: &str, seconds: u32) -> TcpStream {
    ask(address, &format!("/debug/pprof/profile?seconds={seconds}"))
}

/// The head, and the body as text, unzipped if it is a profile.
fn answer(mut stream: TcpStream) -> String {
    let mut bytes = Vec::new();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream.read_to_end(&mut bytes).unwrap();
    let blank_line = bytes.windows(4).position(|four| four == b"\r\n\r\n").unwrap();
    let body = bytes.split_off(blank_line + 4);
    if flate2::read::GzDecoder::new(&body[..]).read_to_end(&mut bytes).is_err() {
        bytes.extend(body);
    }
    String::from_utf8_lossy(&bytes).into()
}

#[track_caller]
fn assert_answers(stream: TcpStream, parts: &[&str]) {
    let answer = answer(stream);
    assert!(parts.iter().all(|part| answer.contains(part)), "{answer}");
}

fn count_sockets(server: &Running) -> usize {
    let descriptors = std::fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap().flatten();
    let targets = descriptors.filter_map(|entry| entry.path().read_link().ok());
    targets.filter(|target| target.to_string_lossy().starts_with("socket")).count()
}

const PROFILE: [&str; 4] = ["200 OK", "application/octet-stream", "filename=\"profile\"", "major_part"];

fn lab() -> Lab {
    let lab = Lab::new();
    lab.build("shares.c", "");
    lab
}

#[test]
fn a_request_may_come_in_any_number_of_packets() {
    let lab = lab();
    let (_server, address) = serve(&lab, "./shares 100000");
    let mut stream = TcpStream::connect(&address).unwrap();
    stream.set_nodelay(true).unwrap();
    let request = format!("GET /debug/pprof/profile?seconds=1 HTTP/1.1\r\nHost: {address}\r\n\r\n");
    for packet in request.as_bytes().chunks(17) {
        stream.write_all(packet).unwrap();
        sleep_ms(30);
    }
    assert_answers(stream, &PROFILE);
}

#[test]
fn requests_overlap_while_other_clients_stall() {
    let lab = lab();
    let (server, address) = serve(&lab, "./shares 100000");
    let long = ask_for_profile(&address, 100);
    let _silent: Vec<_> = (0..400).map(|_| TcpStream::connect(&address).unwrap()).collect();
    for stream in [ask_for_profile(&address, 1), ask_for_profile(&address, 1)] {
        assert_answers(stream, &PROFILE);
    }
    let sockets = count_sockets(&server);
    assert!((1..300).contains(&sockets), "it has {sockets} sockets open");
    server.signal(libc::SIGTERM);
    assert_answers(long, &PROFILE);
    server.finish().succeeded();
}

#[test]
fn stalled_clients_cannot_take_the_profilers_descriptors() {
    let lab = lab();
    let limit = 100 + 8 * nperf_sampler::procfs::online_cpus().unwrap().len();
    let (_server, address) = serve_after(&lab, &format!("ulimit -n {limit}"), "./shares 100000");
    let _silent: Vec<_> = (0..300).map(|_| TcpStream::connect(&address).unwrap()).collect();
    for _ in 0..2 {
        assert_answers(ask_for_profile(&address, 1), &PROFILE);
    }
}

#[test]
fn bad_requests_and_crowds_are_refused_with_the_limit() {
    let lab = lab();
    let (_server, address) = serve(&lab, "--max-seconds 90 sleep 100");
    assert_answers(ask_for_profile(&address, 91), &["400 Bad", "X-Go-Pprof: 1", "1 to 90"]);
    assert_answers(ask(&address, "/debug/pprof/heap"), &["404 Not"]);
    assert_answers(ask(&address, &"/long".repeat(10_000)), &["431 Request"]);
    let crowd: Vec<_> = (0..64).map(|_| ask_for_profile(&address, 90)).collect();
    assert_answers(ask(&address, "/debug/pprof/"), &["200 OK", "/debug/pprof/profile"]);
    assert_answers(ask_for_profile(&address, 1), &["503 Service", "64 profiles"]);
    drop(crowd);
    assert_answers(ask(&address, "/"), &["200 OK"]);
    assert_answers(ask_for_profile(&address, 1), &["200 OK"]);
}

#[test]
fn a_request_gets_what_there_is_when_the_command_exits_and_its_status_is_passed_on() {
    let lab = lab();
    lab.write("job", "read go; ./shares 300; exit 3");
    let (mut server, address) = serve(&lab, "sh job");
    let stream = ask_for_profile(&address, 100);
    sleep_ms(100);
    server.nudge();
    assert_answers(stream, &PROFILE);
    assert_eq!(server.finish().code, Some(3));
}

#[test]
fn the_listener_answers_during_a_delay() {
    let lab = Lab::new();
    let (server, address) = serve(&lab, "-D 100s sleep 200");
    assert_answers(ask_for_profile(&address, 1), &["503 Service", "--delay"]);
    server.signal(libc::SIGTERM);
    server.finish().succeeded();
}

#[test]
fn a_port_in_use_is_refused_before_the_command_runs() {
    let lab = Lab::offline();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let outcome = lab.run(&format!("nperf serve --listen {} touch ran", taken.local_addr().unwrap()));
    assert!(outcome.code == Some(1) && outcome.err.contains("in use"), "{outcome:?}");
    assert!(!lab.path("ran").exists());
}

#[test]
#[ignore = "needs go"]
fn go_tool_pprof_scrapes_the_true_shares() {
    let lab = lab();
    let (_server, address) = serve(&lab, "./shares 1000000");
    let scrape = "env PPROF_TMPDIR=. go tool pprof -top -symbolize=none";
    let table = lab.out(&format!("{scrape} http://{address}/debug/pprof/profile?seconds=3"));
    let row = table.lines().find(|line| line.ends_with(" major_part")).expect(&table);
    assert_near(row.split_whitespace().nth(4).unwrap().trim_end_matches('%').parse().unwrap(), 70.0, 6.0);
    assert!(table.contains("Duration: 3s"), "{table}");
    let refused = lab.run(&format!("{scrape} http://{address}/debug/pprof/profile?seconds=999"));
    assert!(refused.err.contains("1 to 120"), "{refused:?}");
}

#[test]
#[ignore = "needs pprof"]
fn the_heap_is_served_as_go_does_with_all_that_was_allocated_since_the_start() {
    let lab = Lab::new();
    lab.build("allocations.c", "");
    let (_server, address) = serve(&lab, "--heap --max-seconds 1 -- ./allocations leak 900");
    let megabytes = |flags: &str, path: &str, function: &str| -> f64 {
        let mut pprof = lab.command(&format!("pprof -top -unit=B {flags} http://{address}/debug/pprof/{path}"));
        let top = Running::start(pprof.env("PPROF_TMPDIR", lab.path(""))).finish().succeeded().out;
        let row = top.lines().find(|row| row.ends_with(function));
        row.map_or(0.0, |row| row.split_whitespace().next().unwrap().trim_end_matches('B').parse().unwrap()) / 1e6
    };
    // The history is 16 s long.
    sleep_ms(20_000);
    let kept = megabytes("", "heap", "remember");
    assert!((1500.0..3000.0).contains(&kept), "{kept}");
    assert!(megabytes("", "allocs", "remember") >= kept);
    assert!(megabytes("-sample_index=alloc_space", "heap", "decode") >= 3.0 * kept - 30.0);
    assert_near(megabytes("", "heap?seconds=1", "remember"), 80.0, 30.0);
    assert!(!answer(ask_for_profile(&address, 1)).contains("inuse_space"));
}

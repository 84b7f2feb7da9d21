//! `nperf agent --push`, against a receiver on loopback that keeps to Pyroscope's rules.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::Value;

use crate::harness::{Lab, Running, wait_until};

/// For a request that the receiver reads and does not answer.
const HANG_UP: u16 = 0;

#[derive(Clone)]
struct Request {
    headers: BTreeMap<String, String>,
    labels: BTreeMap<String, String>,
    profile: String,
    status: u16,
}

struct Receiver {
    url: String,
    /// Those that had a profile.
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Receiver {
    /// It answers the first profiles with `statuses`, and the rest with 200. An error quotes the credentials.
    fn start(statuses: &'static [u16]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let receiver = Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = receiver.requests.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let mut requests = requests.lock().unwrap();
                let status = statuses.get(requests.len()).copied().unwrap_or(200);
                let request = read_request(&stream, status);
                let status = if request.is_some() { status } else { 400 };
                let said = request.as_ref().and_then(|request| request.headers.get("authorization").cloned());
                requests.extend(request);
                if status != HANG_UP {
                    let said = said.unwrap_or_default();
                    let _ = write!(stream, "HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n{said}", said.len());
                }
            }
        });
        receiver
    }

    fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    fn wait_for(&self, count: usize) {
        wait_until("profiles arrive", || self.requests().len() >= count);
    }
}

fn read_request(stream: &TcpStream, status: u16) -> Option<Request> {
    let mut input = BufReader::new(stream);
    let mut lines = input.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    assert_eq!(lines.next()?, "POST /push.v1.PusherService/Push HTTP/1.1");
    let header = |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.into()));
    let headers: BTreeMap<String, String> = lines.filter_map(header).collect();
    let body: Value = serde_json::from_reader(input.take(headers["content-length"].parse().unwrap())).ok()?;

    let [series] = &body["series"].as_array().unwrap()[..] else { return None };
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let labels = series["labels"].as_array().unwrap().iter().map(|label| (text(&label["name"]), text(&label["value"])));
    Some(Request { headers, labels: labels.collect(), profile: text(&series["samples"][0]["rawProfile"]), status })
}

fn busy_target(lab: &Lab) -> Running {
    lab.build("shares.c", "");
    lab.start("./shares 600000").with_threads(1)
}

/// For each request, the place of the first that had the same profile.
fn first_sendings(requests: &[Request]) -> Vec<usize> {
    requests.iter().map(|one| requests.iter().position(|other| other.profile == one.profile).unwrap()).collect()
}

#[test]
fn only_what_was_surely_not_stored_is_sent_again_and_no_message_has_the_secret() {
    let lab = Lab::new();
    let target = busy_target(&lab);
    let receiver = Receiver::start(&[503, 429, 200, 400, HANG_UP, 401, 200]);
    lab.write("secret", "\u{feff}user:hunter2\r\n\r\n");
    let flags = "--every 200ms --push-credentials secret --tenant team-a --label region=eu -v";
    let agent = lab.start(&format!("nperf agent --dir dir -p {} --push {} {flags}", target.pid(), receiver.url));
    receiver.wait_for(8);
    let said = agent.interrupt().succeeded().err;

    let requests = receiver.requests();
    assert_eq!(first_sendings(&requests[..8]), [0, 0, 0, 3, 4, 5, 5, 7]);
    let Request { headers, labels, .. } = &requests[0];
    assert_eq!([&headers["authorization"], &headers["x-scope-orgid"]], ["Basic dXNlcjpodW50ZXIy", "team-a"]);
    assert_eq!([&labels["__name__"], &labels["service_name"], &labels["region"]], ["process_cpu", "shares", "eu"]);
    for message in ["cannot push to", "refuses", "may lack", "answers again", "[hidden]"] {
        assert!(said.contains(message), "{message}: {said}");
    }
    assert!(!said.contains("hunter2") && !said.contains("dXNlcjpodW50ZXIy"), "{said}");
}

#[test]
fn what_was_due_during_an_outage_is_sent_after_a_restart_and_nothing_twice() {
    let lab = Lab::new();
    let target = busy_target(&lab);
    let line = |url: &str| format!("nperf agent --dir dir --every 300ms -p {} --push {url}", target.pid());
    let dead = format!("http://{}", TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    let said = lab.run(&format!("{} -d 1.5", line(&dead))).succeeded().err;
    assert!(said.contains("the stretches wait in the folder"), "{said}");

    let receiver = Receiver::start(&[]);
    for _ in 0..2 {
        lab.out(&format!("{} -d 1", line(&receiver.url)));
    }
    let files = std::fs::read_dir(lab.path("dir")).unwrap().map(|entry| entry.unwrap().path());
    let has_weight = |path: &std::path::PathBuf| {
        path.extension().is_some() && nperf::Profile::open(path).unwrap().stacks().next().is_some()
    };
    let due = files.filter(has_weight).count();
    let requests = receiver.requests();
    assert!(due >= 10 && requests.iter().all(|request| request.status == 200));
    assert_eq!(first_sendings(&requests), Vec::from_iter(0..due));
}

#[test]
fn a_secret_on_the_command_line_is_refused_and_a_command_inherits_none() {
    let lab = Lab::new();
    let outcome = lab.run("nperf agent --dir dir --name node --push https://user:hunter2@127.0.0.1:1");
    assert!(outcome.code == Some(2) && outcome.err.contains("--push-credentials") && !outcome.err.contains("hunter2"));

    let receiver = Receiver::start(&[]);
    let mut command = lab.command(&format!("nperf agent --dir dir --push {} -- env", receiver.url));
    let outcome = Running::start(command.env("NPERF_PUSH_CREDENTIALS", "hunter2")).finish().succeeded();
    assert!(outcome.out.contains("PATH=") && !outcome.out.contains("hunter2"), "{}", outcome.out);
}

#[test]
#[ignore = "needs openssl and python3"]
fn https_takes_only_a_server_that_it_can_check() {
    let lab = Lab::new();
    lab.build("shares.c", "");
    for name in ["server", "other"] {
        lab.out(&format!(
            "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -keyout {name}.key -out {name}.pem \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
        ));
    }
    let mut server = lab.start(&format!("python3 '{}'", crate::harness::fixture("tls_receiver.py").display()));
    let url = format!("https://127.0.0.1:{}", server.read_line());
    let push = |trusted: &str| {
        let mut agent = lab.command(&format!("nperf agent --dir dir --every 500ms --push {url} -- ./shares 1500"));
        Running::start(agent.env("SSL_CERT_FILE", trusted).env_remove("SSL_CERT_DIR")).finish().succeeded().err
    };
    let said = push("other.pem");
    assert!(said.contains("certificate"), "{said}");
    let said = push("server.pem");
    assert!(!said.contains("certificate"), "{said}");
    server.signal(libc::SIGTERM);
    let lengths = server.finish().out;
    assert!(lengths.lines().filter(|length| length.parse::<usize>().unwrap() > 200).count() >= 6, "{lengths}");
}

//! A process that a test has started, and that ends with it.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// The exit status of a fixture that may not make namespaces.
const NOT_ALLOWED: i32 = 77;

#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub signal: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Outcome {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_ne!(self.code, Some(NOT_ALLOWED), "this user may not make namespaces: {}", self.err);
        assert_eq!(self.code, Some(0), "{}", self.err);
        self
    }
}

pub struct Running {
    child: Child,
    out: Option<BufReader<ChildStdout>>,
    err: Option<JoinHandle<String>>,
    /// The threads that it has announced, by name.
    pub tids: BTreeMap<String, u32>,
}

fn read_in_background(mut stream: impl Read + Send + 'static) -> JoinHandle<String> {
    thread::spawn(move || {
        let mut bytes = Vec::new();
        stream.read_to_end(&mut bytes).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    })
}

/// Polls until the condition holds, and fails after two minutes.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(120), "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap_or_else(|cause| panic!("cannot run {command:?}: {cause}"));
        let out = child.stdout.take().map(BufReader::new);
        let err = child.stderr.take().map(read_in_background);
        Self { child, out, err, tids: BTreeMap::new() }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn read_line(&mut self) -> String {
        let mut line = String::new();
        self.out.as_mut().unwrap().read_line(&mut line).unwrap();
        line.trim_end().into()
    }

    /// Waits until that many threads have called `ready`.
    pub fn with_threads(mut self, count: usize) -> Self {
        for _ in 0..count {
            let line = self.read_line();
            let (name, tid) = line.rsplit_once(' ').expect("the fixture announces a thread");
            self.tids.insert(name.into(), tid.parse().unwrap());
        }
        self
    }

    /// Sends it an empty line.
    pub fn nudge(&mut self) {
        self.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: the call takes no pointer, and the id is that of our own child.
        unsafe { libc::kill(self.pid() as i32, signal) };
    }

    pub fn is_alive(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// For nperf: waits until it is sampling, which is when it has a thread for naming.
    pub fn until_sampling(mut self) -> Self {
        let tasks = format!("/proc/{}/task", self.pid());
        let has_naming_thread = || {
            let mut tasks = std::fs::read_dir(&tasks).unwrap().flatten();
            tasks.any(|task| std::fs::read(task.path().join("comm")).is_ok_and(|name| name == b"nperf:name\n"))
        };
        wait_until("nperf samples", || !self.is_alive() || has_naming_thread());
        thread::sleep(Duration::from_millis(100));
        self
    }

    pub fn descriptors(&self) -> usize {
        std::fs::read_dir(format!("/proc/{}/fd", self.pid())).unwrap().count()
    }

    pub fn resident_bytes(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
        1024 * line.split_whitespace().next().unwrap().parse::<u64>().unwrap()
    }

    /// Waits for it to exit, and fails if it panicked.
    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        let out = read_in_background(self.out.take().unwrap());
        wait_until("the process exits", || !self.is_alive());
        let status = self.child.wait().unwrap();
        let err = self.err.take().unwrap();
        drop(self);
        let out = out.join().unwrap();
        let err = err.join().unwrap();
        assert!(!err.contains("panicked at"), "{err}");
        Outcome { code: status.code(), signal: status.signal(), out, err }
    }

    /// Sends SIGINT, and waits for it to exit.
    #[track_caller]
    pub fn interrupt(self) -> Outcome {
        self.signal(libc::SIGINT);
        self.finish()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // SAFETY: the call takes no pointer, and the process group is the one made for our own child.
        unsafe { libc::killpg(self.pid() as i32, libc::SIGKILL) };
        let _ = self.child.wait();
    }
}

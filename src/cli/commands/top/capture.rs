//! Keeps a launched command off the screen, and remembers the last lines that it printed.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, IsTerminal, PipeWriter, Read};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use nperf_sampler::THREAD_PREFIX;

use crate::base::lock;
use crate::base::text::{count, printable};
use crate::cli::ui::stdout;

const MAX_LINES: usize = 200;
/// A longer line counts as several.
const MAX_LINE_BYTES: u64 = 1000;
/// How long the last lines of a command that has just exited may take to arrive, and how often to look.
const LAST_LINES_TIMEOUT: Duration = Duration::from_millis(100);
const LAST_LINES_INTERVAL: Duration = Duration::from_millis(2);

#[derive(Default)]
struct Tail {
    lines: VecDeque<String>,
    dropped: u64,
    /// The screen is gone, so lines are printed as they come.
    is_released: bool,
}

impl Tail {
    fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if self.dropped > 0 {
            lines.push(format!("[earlier lines that were not kept: {}]", count(self.dropped)));
        }
        lines.extend(self.lines.iter().cloned());
        lines
    }

    /// Prints the lines, and forgets them.
    fn print(&mut self) {
        let text: String = self.lines().iter().map(|line| format!("{}\n", printable(line))).collect();
        let _ = stdout::print(&text);
        self.lines.clear();
        self.dropped = 0;
    }
}

#[derive(Default)]
pub(super) struct Capture {
    tail: Arc<Mutex<Tail>>,
    /// For the command's stdout and stderr.
    pipes: Option<(PipeWriter, PipeWriter)>,
}

impl Capture {
    pub fn start() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let capture = Self { tail: Arc::default(), pipes: Some((writer.try_clone()?, writer)) };
        let tail = capture.tail.clone();
        thread::Builder::new().name(format!("{THREAD_PREFIX}output")).spawn(move || keep_tail(reader, &tail))?;
        Ok(capture)
    }

    /// The streams that the user has redirected stay as they are.
    pub fn redirect(&mut self, command: &mut Command) {
        let Some((out, err)) = self.pipes.take() else { return };
        command.stdout(out);
        if io::stderr().is_terminal() {
            command.stderr(err);
        }
        if io::stdin().is_terminal() {
            command.stdin(Stdio::null());
        }
    }

    pub fn lines(&self) -> Vec<String> {
        lock(&self.tail).lines()
    }

    /// Prints the lines that were kept, and from now on those that come, as while the command shuts down.
    pub fn release(&self) {
        let mut tail = lock(&self.tail);
        tail.is_released = true;
        tail.print();
    }
}

impl Drop for Capture {
    /// Gives the thread a moment to print the last lines of a command that has just exited.
    fn drop(&mut self) {
        self.pipes = None;
        let began = Instant::now();
        // The thread holds the other reference until the pipe is closed.
        while Arc::strong_count(&self.tail) > 1 && began.elapsed() < LAST_LINES_TIMEOUT {
            thread::sleep(LAST_LINES_INTERVAL);
        }
    }
}

fn keep_tail(output: impl Read, tail: &Mutex<Tail>) {
    let mut output = BufReader::new(output);
    let mut line = Vec::new();
    while (&mut output).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
        let mut tail = lock(tail);
        if tail.lines.len() == MAX_LINES {
            tail.lines.pop_front();
            tail.dropped += 1;
        }
        tail.lines.push_back(String::from_utf8_lossy(line.trim_ascii_end()).replace('\t', "    "));
        if tail.is_released {
            tail.print();
        }
        line.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_lines_are_kept_and_the_rest_are_counted() {
        let capture = Capture::default();
        keep_tail(format!("{}{}last", "x".repeat(5000), "line\r\n".repeat(300)).as_bytes(), &capture.tail);
        let lines = capture.lines();
        assert!(lines[0].ends_with(": 106]"), "{}", lines[0]);
        assert_eq!(lines[MAX_LINES - 1..], ["line", "last"]);
    }
}

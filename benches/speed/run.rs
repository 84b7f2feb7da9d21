//! Runs shell lines and measures what they use.

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

/// What a job printed, and what it used.
pub struct Finished {
    pub printed: String,
    pub cpu_seconds: f64,
    pub peak_megabytes: f64,
    pub succeeded: bool,
}

/// A shell line in a process group of its own, which is killed when this is dropped.
pub struct Job(Option<Child>);

impl Job {
    /// `$NPERF` is nperf, and `$WORK` runs one of this benchmark's workloads.
    pub fn start(line: &str) -> Self {
        let itself = std::env::current_exe().expect("the benchmark has a path");
        let mut shell = Command::new("bash");
        shell.args(["-c", line]).process_group(0).stdout(Stdio::piped()).stderr(Stdio::null());
        shell.env("NPERF", std::env::var("NPERF").unwrap_or(env!("CARGO_BIN_EXE_nperf").into()));
        shell.env("WORK", format!("{} --workload", itself.display())).env("DEBUGINFOD_URLS", "");
        Self(Some(shell.spawn().expect("bash runs")))
    }

    pub fn pid(&self) -> i32 {
        self.0.as_ref().map_or(0, |child| child.id() as i32)
    }

    pub fn interrupt(&self) {
        // SAFETY: the call takes no pointer, and the id is that of our own child, which we have not reaped.
        unsafe { libc::kill(self.pid(), libc::SIGINT) };
    }

    /// Waits for it to exit.
    pub fn finish(mut self) -> Finished {
        let pid = self.pid();
        let mut printed = String::new();
        if let Some(child) = self.0.take()
            && let Some(mut out) = child.stdout
        {
            out.read_to_string(&mut printed).expect("a job prints text");
        }
        let mut status = 0;
        // SAFETY: all zeros is a valid `rusage`, and the pointers are to live values.
        let used = unsafe {
            let mut used: libc::rusage = std::mem::zeroed();
            libc::wait4(pid, &mut status, 0, &mut used);
            used
        };
        let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
        let peak_bytes = used.ru_maxrss as f64 * 1024.0;
        Finished {
            printed,
            cpu_seconds: seconds(used.ru_utime) + seconds(used.ru_stime),
            peak_megabytes: peak_bytes / 1e6,
            // perf passes on the signal that stopped it.
            succeeded: status == 0 || status == libc::SIGINT,
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            // SAFETY: the call takes no pointer, and the group is the one made for our own child.
            unsafe { libc::killpg(child.id() as i32, libc::SIGKILL) };
            let _ = child.wait();
        }
    }
}

/// The numbers that a line prints.
pub fn numbers(line: &str) -> Vec<f64> {
    let run = Job::start(line).finish();
    assert!(run.succeeded, "this failed: {line}");
    run.printed.split_whitespace().filter_map(|word| word.parse().ok()).collect()
}

/// One figure from the summary of `out.data`.
pub fn summary(key: &str) -> f64 {
    let printed = Job::start("$NPERF report -i out.data --summary").finish().printed;
    let summary: serde_json::Value = serde_json::from_str(&printed).expect("a summary is JSON");
    summary[key].as_f64().expect("a number")
}

pub fn sleep(seconds: f64) {
    std::thread::sleep(Duration::from_secs_f64(seconds));
}

pub fn median(figures: impl IntoIterator<Item = f64>) -> f64 {
    let mut figures = Vec::from_iter(figures);
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

/// Runs each line in turn, that many times over, and gives the median of each number that each prints.
pub fn medians<const N: usize>(rounds: usize, lines: [String; N]) -> [Vec<f64>; N] {
    let mut runs_of_line: [Vec<Vec<f64>>; N] = std::array::from_fn(|_| Vec::new());
    for _ in 0..rounds {
        for (line, runs) in lines.iter().zip(&mut runs_of_line) {
            runs.push(numbers(line));
        }
    }
    runs_of_line.map(|runs| column_medians(&runs))
}

fn column_medians(runs: &[Vec<f64>]) -> Vec<f64> {
    let mut medians = Vec::new();
    for column in 0..runs[0].len() {
        medians.push(median(runs.iter().map(|run| run[column])));
    }
    medians
}

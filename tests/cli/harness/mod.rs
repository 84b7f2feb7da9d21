//! What the tests share: a scratch folder, fixtures built from source, and nperf itself.

#![allow(dead_code, reason = "which helpers are used depends on the features and the architecture")]

mod books;
mod folded;
mod process;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

pub use books::Books;
pub use folded::{Folded, assert_at_least, assert_near};
pub use process::{Outcome, Running, wait_until};

const NOBODY: u32 = 65534;

/// Makes a lab for whoever runs the tests, and then one for a plain user.
pub const EACH_USER: [fn() -> Lab; 2] = [Lab::new, || Lab::new().unprivileged()];

pub fn is_root() -> bool {
    // SAFETY: the call takes no arguments and cannot fail.
    unsafe { libc::geteuid() == 0 }
}

pub fn sleep_ms(milliseconds: u64) {
    std::thread::sleep(std::time::Duration::from_millis(milliseconds));
}

pub fn fixture(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(file)
}

/// A cgroup of a test's own. Making one takes root.
pub struct Cgroup {
    pub name: String,
    pub folder: PathBuf,
}

impl Cgroup {
    pub fn new() -> Self {
        let name = format!("nperf-test-{}", std::process::id());
        let folder = nperf_sampler::procfs::perf_cgroup_root().unwrap().join(&name);
        fs::create_dir(&folder).unwrap();
        Self { name, folder }
    }

    /// The line that runs a shell script inside it.
    pub fn inside(&self, script: &str) -> String {
        format!("sh -c 'echo $$ > {}/cgroup.procs; {script}'", self.folder.display())
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        wait_until("the cgroup is empty", || fs::remove_dir(&self.folder).is_ok());
    }
}

/// Splits a line at spaces, except within single quotes.
fn split_words(line: &str) -> Vec<&str> {
    let mut words = Vec::new();
    for (at, part) in line.split('\'').enumerate() {
        let is_quoted = at % 2 == 1;
        if is_quoted {
            words.push(part);
        } else {
            words.extend(part.split_whitespace());
        }
    }
    words
}

/// One test's folder. Commands are given as one line, split at spaces except within single quotes, and run there.
pub struct Lab {
    folder: tempfile::TempDir,
    is_unprivileged: bool,
    _turn: Turn,
}

/// A test that samples has the machine to itself, since any other would disturb its timing. A test has one lab at a time.
static MACHINE: RwLock<()> = RwLock::new(());

enum Turn {
    Alone(RwLockWriteGuard<'static, ()>),
    Shared(RwLockReadGuard<'static, ()>),
}

impl Lab {
    /// For a test that samples.
    pub fn new() -> Self {
        Self::with(Turn::Alone(MACHINE.write().unwrap_or_else(PoisonError::into_inner)))
    }

    /// For a test that only reads and writes files.
    pub fn offline() -> Self {
        Self::with(Turn::Shared(MACHINE.read().unwrap_or_else(PoisonError::into_inner)))
    }

    fn with(turn: Turn) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
        // The build folder may be closed to other users.
        let built = env!("CARGO_BIN_EXE_nperf");
        let here = folder.path().join("nperf");
        if fs::hard_link(built, &here).is_err() {
            assert!(Command::new("cp").arg(built).arg(&here).status().unwrap().success());
        }
        Self { folder, is_unprivileged: false, _turn: turn }
    }

    /// From now on, commands run as a plain user.
    pub fn unprivileged(self) -> Self {
        Self { is_unprivileged: is_root(), ..self }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The names of the files in the folder, in order.
    pub fn file_names(&self) -> Vec<String> {
        let mut names = Vec::new();
        for entry in fs::read_dir(&self.folder).unwrap() {
            names.push(entry.unwrap().file_name().into_string().unwrap());
        }
        names.sort();
        names
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|cause| panic!("cannot read {name}: {cause}"))
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    /// Builds `tests/fixtures/FILE`, which is C, C++ or Rust, optimised and without frame pointers. The program
    /// has the file's name less its ending, unless the flags have `-o`.
    #[track_caller]
    pub fn build(&self, file: &str, flags: &str) {
        let (name, ending) = file.rsplit_once('.').unwrap();
        let compiler = match ending {
            "c" => "gcc -O2 -g -pthread -fomit-frame-pointer",
            "cpp" => "g++ -O2 -g -pthread -fomit-frame-pointer",
            _ => "rustc --edition=2024 -O -g",
        };
        let output = if flags.split(' ').any(|flag| flag == "-o") { String::new() } else { format!("-o {name}") };
        let line = format!("{compiler} '{}' {output} {flags}", fixture(file).display());
        Running::start(&mut self.command_as_self(&line)).finish().succeeded();
    }

    fn command_as_self(&self, line: &str) -> Command {
        let words = split_words(line);
        let program = if words[0] == "nperf" { "./nperf" } else { words[0] };
        let mut command = Command::new(program);
        command.args(&words[1..]).current_dir(&self.folder).env_remove("DEBUGINFOD_URLS");
        command
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = self.command_as_self(line);
        if self.is_unprivileged {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    pub fn start(&self, line: &str) -> Running {
        Running::start(&mut self.command(line))
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> Outcome {
        self.start(line).finish()
    }

    /// The output of a command that must succeed.
    #[track_caller]
    pub fn out(&self, line: &str) -> String {
        self.run(line).succeeded().out
    }

    /// Records to `out.folded` and `out.data`, and returns the stacks.
    #[track_caller]
    pub fn record(&self, arguments: &str) -> Folded {
        self.out(&format!("nperf record -o out.folded -o out.data {arguments}"));
        self.folded("out.folded")
    }

    pub fn folded(&self, name: &str) -> Folded {
        Folded::parse(&self.read(name))
    }

    #[track_caller]
    pub fn summary(&self, name: &str) -> serde_json::Value {
        serde_json::from_str(&self.out(&format!("nperf report --summary -i {name}"))).unwrap()
    }

    /// The length of `out.data`, which `-d` asked to be that many seconds. nperf first ends the work that it has in
    /// hand, and a debug build on a crowded machine takes its time.
    #[track_caller]
    pub fn recorded_seconds(&self, asked: f64) -> f64 {
        const LONGEST_OVERRUN: f64 = 1.0;
        let seconds = self.summary("out.data")["duration_ns"].as_f64().unwrap() / 1e9;
        assert!((asked..asked + LONGEST_OVERRUN).contains(&seconds), "{seconds} s for -d {asked}");
        seconds
    }
}

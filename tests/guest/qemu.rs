//! Boots a kernel in QEMU with nperf and the fixtures, and runs shell lines in it over the serial console.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::folded::Folded;

/// How long a guest may live, in seconds, so that a hang fails the test.
const LIFETIME: &str = "900";
/// The guest itself reports a line that hangs, sooner than this. So after this long it is the machine that has stopped.
const LONGEST_SILENCE: Timespec = Timespec { tv_sec: 200, tv_nsec: 0 };

pub struct Machine {
    architecture: &'static str,
    loader: &'static str,
    compiler_flags: &'static str,
    qemu_flags: &'static str,
    console: &'static str,
    cpus: u32,
    /// One host thread runs them all, so an interrupt can wait for milliseconds until its CPU has its turn.
    cpus_take_turns: bool,
    kernel_flags: &'static str,
}

pub const X86_64: Machine = Machine {
    architecture: "x86_64",
    loader: "lib64/ld-linux-x86-64.so.2",
    compiler_flags: "",
    qemu_flags: "-accel tcg -vga none",
    console: "ttyS0",
    cpus: 2,
    cpus_take_turns: false,
    kernel_flags: "",
};

/// Its last two CPUs are isolated. It shows function and counts, and not speed.
///
/// One host thread runs all its CPUs in turn. With a thread for each on a host of two cores, the guest's kernel has
/// stalled for most of a minute.
pub const BIG_X86_64: Machine = Machine {
    cpus: 64,
    cpus_take_turns: true,
    qemu_flags: "-accel tcg,thread=single -vga none",
    kernel_flags: "isolcpus=62,63 nohz_full=62,63",
    ..X86_64
};

/// With signed return addresses, by an algorithm that is quick to emulate. The clock counts instructions, so a busy
/// host does not disturb it; on x86-64 that setting hangs the start of the second CPU.
pub const AARCH64: Machine = Machine {
    architecture: "aarch64",
    loader: "lib/ld-linux-aarch64.so.1",
    compiler_flags: "-mbranch-protection=standard",
    qemu_flags: "-accel tcg -machine virt -cpu max,pauth-impdef=on,sve=off -icount shift=2,sleep=off",
    console: "ttyAMA0",
    cpus: 2,
    cpus_take_turns: true,
    kernel_flags: "",
};

#[derive(Debug)]
pub struct Outcome {
    pub code: usize,
    pub out: String,
    pub err: String,
}

impl Outcome {
    /// Its warnings, less the one about CPU time without a sample. That is true whenever the host pauses an emulated
    /// CPU, and the checks of the books are the ones that judge it.
    pub fn warnings(&self) -> Vec<&str> {
        let warnings = self.err.split("warning: ").filter(|warning| !warning.is_empty());
        warnings.filter(|warning| !warning.contains("of the CPU time has no sample")).collect()
    }
}

pub struct Guest {
    qemu: Child,
    console: BufReader<ChildStdout>,
    pub has_stopped: bool,
    cpus_take_turns: bool,
}

fn path_in(variable: &str) -> PathBuf {
    std::env::var_os(variable).unwrap_or_else(|| panic!("${variable} is not set: run .ci/guests")).into()
}

fn pack_files(machine: &Machine, kernel: &Path, folder: &Path) {
    let Machine { architecture, loader, compiler_flags, .. } = machine;
    let go_architecture = if *architecture == "aarch64" { "arm64" } else { "amd64" };
    let script = format!(
        r#"mkdir -p root/bin root/lib root/lib64 && cd root
        cc="{architecture}-linux-gnu-gcc -O2 -g -pthread -fomit-frame-pointer {compiler_flags}"
        $cc "$TESTS/guest/fixtures/shares.c" -o bin/shares
        $cc "$TESTS/fixtures/lives.c" -o bin/lives
        $cc "$TESTS/fixtures/allocations.c" -o bin/allocations
        $cc "$TESTS/fixtures/allocations.c" -o liballocations.so -shared -fPIC
        $cc "$TESTS/fixtures/handoffs.c" -o bin/handoffs
        $cc "$TESTS/guest/fixtures/crowd.c" -o bin/crowd
        $cc "$TESTS/guest/fixtures/filters.c" -o bin/filters
        $cc "$TESTS/guest/fixtures/as-user.c" -o bin/as-user
        $cc "$TESTS/guest/fixtures/scenes.c" -o bin/scenes
        $cc "$TESTS/guest/fixtures/scenes.c" -o bin/scenes-fp -fno-omit-frame-pointer
        export GOARCH={go_architecture} CGO_ENABLED=1 CC={architecture}-linux-gnu-gcc
        go build -o bin/colours -ldflags=-w "$TESTS/fixtures/colours.go"
        go build -o bin/garbage '-ldflags=-s -w' "$TESTS/fixtures/garbage.go"
        for library in libc.so.6 libdl.so.2 libm.so.6 libgcc_s.so.1; do cp "$($cc -print-file-name=$library)" lib; done
        cp "$($cc -print-file-name=$(basename {loader}))" {loader}
        cp "$NPERF" bin/nperf
        cp "$KERNEL/bin/busybox" bin && ln -s busybox bin/sh
        cp "$TESTS/guest/fixtures/init" .
        chmod -R a+rX . && find . | cpio --quiet -o -H newc -R 0:0 >../files.cpio"#
    );
    let mut shell = Command::new("sh");
    shell.args(["-ec", &script]).current_dir(folder).env("KERNEL", kernel);
    shell.env("TESTS", concat!(env!("CARGO_MANIFEST_DIR"), "/tests"));
    shell.env("NPERF", path_in(&format!("NPERF_{}", architecture.to_uppercase())));
    assert!(shell.status().unwrap().success(), "cannot pack the guest's files");
}

impl Guest {
    pub fn boot(machine: Machine, version: &str) -> Self {
        let kernel = path_in("NPERF_KERNELS").join(format!("linux-{version}-{}", machine.architecture));
        let folder = tempfile::tempdir().unwrap();
        pack_files(&machine, &kernel, folder.path());
        let mut qemu = Command::new("timeout");
        qemu.args([LIFETIME, &format!("qemu-system-{}", machine.architecture)]).args(machine.qemu_flags.split(' '));
        qemu.args("-nodefaults -nic none -display none -serial stdio -no-reboot".split(' '));
        qemu.args(["-smp", &machine.cpus.to_string(), "-m", if machine.cpus > 2 { "3G" } else { "1G" }]);
        qemu.arg("-kernel").arg(kernel.join("vmlinuz")).arg("-initrd").arg(folder.path().join("files.cpio"));
        qemu.args([
            "-append",
            &format!("console={} loglevel=1 panic=-1 cryptomgr.notests {}", machine.console, machine.kernel_flags),
        ]);
        let mut qemu = qemu.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let console = BufReader::new(qemu.stdout.take().unwrap());
        let mut guest = Self { console, qemu, has_stopped: false, cpus_take_turns: machine.cpus_take_turns };
        // A kernel that fails to boot says why here.
        loop {
            let line = guest.read_line();
            if line.contains("guest is ready") {
                break;
            }
            print!("{line}");
        }
        assert!(guest.out("uname -r").starts_with(version));
        guest
    }

    fn read_line(&mut self) -> String {
        if self.console.buffer().is_empty() {
            let mut console = [PollFd::new(self.console.get_ref(), PollFlags::IN)];
            self.has_stopped = poll(&mut console, Some(&LONGEST_SILENCE)) == Ok(0);
            assert!(!self.has_stopped, "the emulated machine has stopped");
        }
        let mut line = Vec::new();
        assert!(self.console.read_until(b'\n', &mut line).unwrap() > 0, "the guest has crashed, or hung and was ended");
        String::from_utf8_lossy(&line).into_owned()
    }

    fn read_text(&mut self, length: usize) -> String {
        let mut bytes = vec![0; length];
        self.console.read_exact(&mut bytes).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Runs a shell script as root, with its lines joined by spaces.
    #[track_caller]
    pub fn run(&mut self, script: &str) -> Outcome {
        writeln!(self.qemu.stdin.as_mut().unwrap(), "{}", script.replace('\n', " ")).unwrap();
        let line = self.read_line();
        let numbers: Vec<_> = line.split_whitespace().map_while(|word| word.parse().ok()).collect();
        let [out, err, code] = numbers[..] else { panic!("the guest said: {line}") };
        let outcome = Outcome { code, out: self.read_text(out), err: self.read_text(err) };
        assert!(!outcome.err.contains("panicked at"), "{}", outcome.err);
        outcome
    }

    /// The output of a script that must succeed.
    #[track_caller]
    pub fn out(&mut self, script: &str) -> String {
        let outcome = self.run(script);
        assert_eq!(outcome.code, 0, "{script}: {}", outcome.err);
        outcome.out
    }

    /// Runs a script in which `RECORD` stands for `nperf record` at a rate that an emulated CPU can bear.
    #[track_caller]
    pub fn try_record(&mut self, script: &str) -> Outcome {
        self.run(&format!("rm -f out.*; {}", script.replace("RECORD", "nperf record -q -F 199 -o out.folded")))
    }

    /// The same where it must succeed, with the stacks.
    #[track_caller]
    pub fn record(&mut self, script: &str) -> (Folded, Outcome) {
        let outcome = self.try_record(script);
        assert_eq!(outcome.code, 0, "{script}: {}", outcome.err);
        (Folded::parse(&self.out("cat out.folded")), outcome)
    }

    /// What to put before a command whose times, as it or the kernel measures them, are the truth of a check.
    ///
    /// Where CPUs take turns, the clock runs on while one waits for its turn. A nap then seems longer than its thread
    /// was blocked, and the scheduler and the events charge a wake to different threads. One CPU has neither fault.
    pub fn with_true_times(&self) -> &'static str {
        if self.cpus_take_turns { "taskset 1" } else { "" }
    }

    /// Sets one of the guest's `kernel.*` sysctls.
    pub fn set(&mut self, name: &str, value: i32) {
        self.out(&format!("echo {value} >/proc/sys/kernel/{name}"));
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        // SAFETY: the call takes no pointer, and the id is that of our own child, which passes the signal on.
        unsafe { libc::kill(self.qemu.id() as i32, libc::SIGTERM) };
        let _ = self.qemu.wait();
    }
}

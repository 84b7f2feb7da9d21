//! Walks this process's own blocked threads from what /proc tells a plain user.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::sync::{Barrier, Condvar, Mutex, RwLock, mpsc};
use std::thread;
use std::time::Duration;

use nperf_unwind::{End, Memory, Method, Registers, Walker};

use crate::process::Process;

/// `/proc/self/mem`.
struct LiveMemory(File);

impl Memory for LiveMemory {
    fn read(&mut self, address: u64) -> Option<u64> {
        let mut word = [0; 8];
        self.0.read_exact_at(&mut word, address).ok()?;
        Some(u64::from_ne_bytes(word))
    }
}

#[inline(never)]
fn blocks_for_good(wait: fn()) {
    wait();
    std::hint::black_box(());
}

/// Starts a thread, and gives its registers once it has blocked.
fn block(wait: fn()) -> Registers {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        sender.send(fs::canonicalize("/proc/thread-self").unwrap()).unwrap();
        blocks_for_good(wait);
    });
    let path = receiver.recv().unwrap().join("syscall");
    // The thread may wait briefly on its way, so the same line has to be seen twice.
    let mut last = String::new();
    loop {
        thread::sleep(Duration::from_millis(20));
        let line = fs::read_to_string(&path).unwrap();
        if line == last
            && let Some(registers) = parse_syscall_line(&line)
        {
            return registers;
        }
        last = line;
    }
}

/// A blocked thread's line ends with its stack pointer and its program counter.
fn parse_syscall_line(line: &str) -> Option<Registers> {
    let hex = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
    let words: Vec<_> = line.split_whitespace().collect();
    let [.., sp, pc] = words[..] else { return None };
    Some(Registers::from_pc_sp(hex(pc)?, hex(sp)?))
}

#[test]
fn standard_locks_channels_and_sleeps_are_whole_without_a_frame_pointer() {
    let waits: [fn(); 8] = [
        || thread::sleep(Duration::from_secs(3600)),
        || {
            let lock = Mutex::new(());
            drop((lock.lock(), lock.lock()));
        },
        || {
            let lock = RwLock::new(());
            drop((lock.read(), lock.write()));
        },
        || drop(Condvar::new().wait(Mutex::new(()).lock().unwrap())),
        || {
            let (_sender, receiver) = mpsc::channel::<()>();
            receiver.recv().unwrap();
        },
        || {
            let (sender, _receiver) = mpsc::sync_channel(0);
            sender.send(()).unwrap();
        },
        || drop(thread::spawn(|| Barrier::new(2).wait()).join()),
        || {
            let (reader, _writer) = std::io::pipe().unwrap();
            drop(std::io::read_to_string(reader));
        },
    ];
    let mut process = Process::default();
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    for line in maps.lines().filter(|line| line.contains(" r-xp ")) {
        process.map(line, &[], &mut |_| {});
    }
    let mut walker = Walker::new(Method::Auto);
    let mut memory = LiveMemory(File::open("/proc/self/mem").unwrap());
    for wait in waits {
        let mut frames = Vec::new();
        let end = walker.walk(&process, &block(wait), &mut memory, &mut frames);
        let names = process.names(&frames);
        assert!(matches!(end, End::Root), "{names:#?} {end:x?}");
        assert_eq!(names.iter().filter(|name| name.contains("blocks_for_good")).count(), 1, "{names:#?}");
    }
}

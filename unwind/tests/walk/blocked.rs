//! Walks this process's own blocked threads from what /proc tells a plain user.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::sync::{Barrier, Condvar, Mutex, RwLock, mpsc};
use std::thread;
use std::time::Duration;

use nperf_unwind::{End, Memory, Method, Registers, Walker};

use crate::process::Process;

struct Live(File);

impl Memory for Live {
    fn read(&mut self, address: u64) -> Option<u64> {
        let mut word = [0; 8];
        self.0.read_exact_at(&mut word, address).ok().map(|()| u64::from_ne_bytes(word))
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
    let mut last = String::new();
    loop {
        thread::sleep(Duration::from_millis(20));
        let line = fs::read_to_string(&path).unwrap();
        let mut words =
            line.split_whitespace().rev().map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
        if let (Some(Some(pc)), Some(Some(sp)), true) = (words.next(), words.next(), line == last) {
            return Registers::from_pc_sp(pc, sp);
        }
        last = line;
    }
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
        || mpsc::channel::<()>().1.recv().unwrap(),
        || mpsc::sync_channel(0).0.send(()).unwrap(),
        || drop(thread::spawn(|| Barrier::new(2).wait()).join()),
        || drop(std::io::read_to_string(&std::io::pipe().unwrap().0)),
    ];
    let mut process = Process::default();
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    maps.lines().filter(|line| line.contains(" r-xp ")).for_each(|line| process.map(line, &[], &mut |_| {}));
    let (mut walker, mut memory) = (Walker::new(Method::Auto), Live(File::open("/proc/self/mem").unwrap()));
    for wait in waits {
        let mut frames = Vec::new();
        let end = walker.walk(&process, &block(wait), &mut memory, &mut frames);
        let names = process.names(&frames);
        assert!(matches!(end, End::Root), "{names:#?} {end:x?}");
        assert_eq!(names.iter().filter(|name| name.contains("blocks_for_good")).count(), 1, "{names:#?}");
    }
}

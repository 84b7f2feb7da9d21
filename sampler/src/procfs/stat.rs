//! The `stat` file of a thread or a process.

use std::ops::Range;
use std::time::Duration;

use super::read::read_small;
use crate::ids::{Pid, ProcessAddress, Task};
use crate::sys;
use crate::time::nanoseconds;

/// A `stat` file. Its times are exact only to the clock tick.
#[derive(Clone, Debug, Default)]
pub struct Stat {
    /// At most 15 bytes for a user thread, of any kind.
    pub name: Vec<u8>,
    /// `R` running or runnable, `S` and `D` asleep, `Z` a zombie, and so on.
    pub state: u8,
    /// The parent process.
    pub parent: Pid,
    /// The kernel's `PF_*` flags.
    pub flags: u64,
    /// Its time in user code.
    pub user_time: Duration,
    /// Its time in the kernel.
    pub system_time: Duration,
    /// The time in user code of the children that its process has reaped, and of those that they reaped.
    pub children_user_time: Duration,
    /// Their time in the kernel.
    pub children_system_time: Duration,
    /// Its process has the kernel reap its children, whose time is then added nowhere.
    pub ignores_children: bool,
    /// The number of threads in its process, a dead main thread among them.
    pub threads: u64,
    /// How long after the boot it started. With the id, this tells it from any other thread.
    pub start: Duration,
    /// Where the kernel put its process's environment, if the reader may know.
    pub environment: Range<ProcessAddress>,
}

impl Stat {
    /// Whether it has ended or is about to.
    pub fn is_exiting(&self) -> bool {
        const PF_EXITING: u64 = 0x4;
        self.flags & PF_EXITING != 0 || self.has_ended()
    }

    /// Whether it is only waiting to be reaped.
    pub fn has_ended(&self) -> bool {
        matches!(self.state, b'Z' | b'X')
    }

    /// Whether it has a CPU or is waiting for one.
    pub fn is_runnable(&self) -> bool {
        self.state == b'R'
    }

    /// Whether it was forked and has not called `exec`, and so runs its parent's program.
    pub fn is_only_forked(&self) -> bool {
        const PF_FORKNOEXEC: u64 = 0x40;
        self.flags & PF_FORKNOEXEC != 0
    }

    /// Whether it never runs user code. The workers of io_uring do not, though they are threads of a user's process.
    pub fn is_kernel_thread(&self) -> bool {
        const PF_KTHREAD: u64 = 0x20_0000;
        const PF_IO_WORKER: u64 = 0x10;
        self.flags & (PF_KTHREAD | PF_IO_WORKER) != 0
    }
}

/// 52 numbers of up to 20 digits, and a name.
const LONGEST_STAT: usize = 1200;

/// Reads a thread's `stat` file.
pub fn stat(Task { pid, tid }: Task) -> Option<Stat> {
    parse_stat(read_small(format!("/proc/{pid}/task/{tid}/stat"), &mut [0; LONGEST_STAT]).ok()?)
}

/// Reads a process's `stat` file, whose times are those of all its threads, past and present.
pub fn process_stat(pid: Pid) -> Option<Stat> {
    parse_stat(read_small(format!("/proc/{pid}/stat"), &mut [0; LONGEST_STAT]).ok()?)
}

/// Parses a `stat` file.
pub fn parse_stat(text: &[u8]) -> Option<Stat> {
    // The name may hold spaces and parentheses, so the other fields begin after the last `)`.
    let name_start = text.iter().position(|&byte| byte == b'(')? + 1;
    let name_end = text.iter().rposition(|&byte| byte == b')')?;
    let fields: Vec<_> = str::from_utf8(&text[name_end + 1..]).ok()?.split_ascii_whitespace().collect();

    // Fields go by their numbers in proc_pid_stat(5), where the state is the third.
    let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
    let time = |number| field(number).map(ticks);
    let address = |number| ProcessAddress(field(number).unwrap_or(0));
    let ignored_signals = field(33).unwrap_or(0);
    Some(Stat {
        name: text.get(name_start..name_end)?.to_vec(),
        state: fields.first()?.bytes().next()?,
        parent: Pid(field(4)?.try_into().ok()?),
        flags: field(9)?,
        user_time: time(14)?,
        system_time: time(15)?,
        children_user_time: time(16)?,
        children_system_time: time(17)?,
        ignores_children: ignored_signals & (1 << (libc::SIGCHLD - 1)) != 0,
        threads: field(20)?,
        start: time(22)?,
        environment: address(50)..address(51),
    })
}

/// The length of that many clock ticks.
pub(super) fn ticks(count: u64) -> Duration {
    Duration::from_nanos(count.saturating_mul(nanoseconds(sys::clock_tick())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_parentheses_and_newlines_does_not_shift_the_fields() {
        let stat = parse_stat(b"7 (a) R 9\n(b) S 3 0 0 0 -1 4 0 0 0 0 5 6 0 0 20 0 2 0 99 0").unwrap();
        assert_eq!(stat.name, b"a) R 9\n(b");
        assert_eq!(stat.state, b'S');
        assert_eq!(stat.parent, Pid(3));
        assert_eq!(stat.threads, 2);
        assert_eq!(stat.start, ticks(99));
        assert!(stat.is_exiting());
    }
}

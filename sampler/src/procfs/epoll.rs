//! What an epoll set watches, and so what can end a wait in it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStringExt;

use crate::ids::Task;

/// One entry of an epoll set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Watched {
    /// The descriptor that it had when it was added.
    pub descriptor: u32,
    /// Its file system, which is the same for all sockets.
    pub device: u32,
}

/// Parses a line of an epoll set's `fdinfo`, such as `tfd: 5 events: 19 data: 0  pos:0 ino:4d2 sdev:8`.
pub fn parse_watched(line: &[u8]) -> Option<Watched> {
    let mut words = str::from_utf8(line).ok()?.strip_prefix("tfd:")?.split_whitespace();
    let descriptor = words.next()?.parse().ok()?;
    let device = u32::from_str_radix(words.find_map(|word| word.strip_prefix("sdev:"))?, 16).ok()?;
    Some(Watched { descriptor, device })
}

/// Whether `set` is an epoll set with a socket, and with nothing else but the means by which a process wakes its own
/// event loop: an eventfd, or a pipe to itself.
///
/// The kernel holds the set's lock while it lists the entries, so this delays the loop by a time that grows with them.
pub fn watches_only_sockets(task: Task, set: u32) -> bool {
    if link_of(task, set) != b"anon_inode:[eventpoll]" {
        return false;
    }
    let Ok(list) = File::open(format!("/proc/{}/task/{}/fdinfo/{set}", task.pid, task.tid)) else { return false };
    let mut device_of_sockets = None;
    for line in BufReader::new(list).split(b'\n') {
        let Ok(line) = line else { return false };
        let Some(Watched { descriptor, device }) = parse_watched(&line) else { continue };
        if device_of_sockets == Some(device) {
            continue;
        }
        let link = link_of(task, descriptor);
        if link.starts_with(b"socket:") {
            device_of_sockets = Some(device);
            continue;
        }
        // The two ends of a pipe are made at once, so they are nearly always neighbours.
        let is_own_pipe = link.starts_with(b"pipe:") && link == link_of(task, descriptor.saturating_add(1));
        if !is_own_pipe && link != b"anon_inode:[eventfd]" {
            return false;
        }
    }
    device_of_sockets.is_some()
}

/// What /proc calls the file behind a descriptor. It is empty for one that is closed, or that this user may not see.
fn link_of(Task { pid, tid }: Task, descriptor: u32) -> Vec<u8> {
    fs::read_link(format!("/proc/{pid}/task/{tid}/fd/{descriptor}")).unwrap_or_default().into_os_string().into_vec()
}

#[cfg(test)]
mod tests {
    use std::net::UdpSocket;
    use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

    use rustix::event::{EventfdFlags, epoll, eventfd};
    use rustix::time::{TimerfdClockId, TimerfdFlags, timerfd_create};

    use super::*;
    use crate::ids::Pid;

    fn are_only_sockets(files: &[BorrowedFd<'_>]) -> bool {
        let set = epoll::create(epoll::CreateFlags::CLOEXEC).unwrap();
        for file in files {
            epoll::add(&set, file, epoll::EventData::new_u64(0), epoll::EventFlags::IN).unwrap();
        }
        watches_only_sockets(Task::main(Pid::own()), set.as_raw_fd() as u32)
    }

    #[test]
    fn a_timer_or_another_processes_pipe_beside_the_sockets_counts_and_an_eventfd_does_not() {
        let sockets = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
        let waker = eventfd(0, EventfdFlags::CLOEXEC).unwrap();
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC).unwrap();
        let (foreign_pipe, _) = std::io::pipe().unwrap();

        assert!(are_only_sockets(&[sockets[0].as_fd(), waker.as_fd(), sockets[1].as_fd()]));
        assert!(!are_only_sockets(&[waker.as_fd()]));
        assert!(!are_only_sockets(&[sockets[0].as_fd(), timer.as_fd()]));
        assert!(!are_only_sockets(&[sockets[0].as_fd(), foreign_pipe.as_fd()]));
        assert!(!watches_only_sockets(Task::main(Pid::own()), sockets[0].as_raw_fd() as u32));
    }
}

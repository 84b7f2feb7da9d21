//! What the drain sleeps on: any number of rings, and an alarm. A wait costs the same however many rings there are.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

use crate::fd::EventFd;

/// A ring's key is the number of its owner's descriptor, which is never one of these.
const ALARM: u64 = u64::MAX;
const ONCE: u64 = u64::MAX - 1;
/// Any more stay ready for the next wait.
const MOST_EVENTS: usize = 256;

pub(crate) struct Poller {
    epoll: OwnedFd,
    alarm: File,
}

/// Why a wait ended.
pub(crate) struct Woken {
    /// Someone has asked for a batch, or a target has exited.
    pub wants_batch: bool,
    /// The numbers of the descriptors whose threads have exited.
    pub ended_rings: Vec<u64>,
    events: Vec<epoll::Event>,
}

impl Woken {
    pub fn new() -> Self {
        Self {
            wants_batch: false,
            ended_rings: Vec::with_capacity(MOST_EVENTS),
            events: Vec::with_capacity(MOST_EVENTS),
        }
    }
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        let alarm = File::from(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        epoll::add(&epoll, &alarm, EventData::new_u64(ALARM), EventFlags::IN)?;
        Ok(Self { epoll, alarm })
    }

    pub fn add_ring(&self, owner: &EventFd) -> io::Result<()> {
        Ok(epoll::add(&self.epoll, owner, EventData::new_u64(owner.number()), EventFlags::IN)?)
    }

    pub fn remove_ring(&self, owner: &EventFd) {
        let _ = epoll::delete(&self.epoll, owner);
    }

    pub fn add_once(&self, descriptor: &OwnedFd) -> io::Result<()> {
        Ok(epoll::add(&self.epoll, descriptor, EventData::new_u64(ONCE), EventFlags::IN | EventFlags::ONESHOT)?)
    }

    pub fn ring_alarm(&self) {
        // This fails only when the counter is full, and then the drain is about to wake.
        let _ = (&self.alarm).write(&1u64.to_ne_bytes());
    }

    pub fn wait(&self, timeout: Duration, woken: &mut Woken) {
        woken.wants_batch = false;
        woken.ended_rings.clear();
        woken.events.clear();
        // Before Linux 5.11, epoll's own timeout is in whole milliseconds.
        let ready = poll(&mut [PollFd::new(&self.epoll, PollFlags::IN)], Timespec::try_from(timeout).ok().as_ref());
        if ready == Ok(0) {
            return;
        }
        let _ = epoll::wait(&self.epoll, spare_capacity(&mut woken.events), Some(&Timespec::default()));
        for &epoll::Event { flags, data, .. } in &woken.events {
            match data.u64() {
                ALARM => woken.wants_batch |= (&self.alarm).read(&mut [0; 8]).is_ok(),
                ONCE => woken.wants_batch = true,
                ring if flags.contains(EventFlags::HUP) => woken.ended_rings.push(ring),
                _ => {}
            }
        }
    }
}

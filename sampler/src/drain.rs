//! The thread that empties the rings into pooled batches, with no lock and no allocation.
//!
//! When no batch is free it leaves the rings alone, so that the kernel drops records and counts them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::{self, JoinHandle, Thread};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, TryRecvError};

use crate::ring::Ring;
use crate::tops::StackTops;
use crate::{Layout, Record, spawn_thread, sys};

/// Only the part that has been used takes up memory.
const BATCH_BYTES: usize = 1 << 20;
/// With this many waiting, the consumer is behind.
const FEW_BATCHES: usize = 2;

/// Records from all rings, in time order.
#[derive(Clone)]
pub struct Batch {
    bytes: Vec<u8>,
    layout: Layout,
    /// Every record up to this time is in this batch or an earlier one.
    pub horizon: u64,
}

impl Batch {
    /// The records.
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        self.layout.records(&self.bytes)
    }
}

/// How eagerly to drain. A ring that reaches its watermark is drained in any case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pace {
    /// The longest that a record waits in a ring.
    pub poll: Duration,
    /// The longest time between batches, even empty ones.
    pub tick: Duration,
}

struct Shared {
    alarm: File,
    poll: AtomicU64,
    tick: AtomicU64,
    stop: AtomicBool,
    may_have_overflowed: AtomicBool,
    stack_tops: StackTops,
}

/// Makes the drain send a batch now, from any thread.
#[derive(Clone)]
pub struct Waker(Arc<Shared>);

impl Waker {
    /// The batch's horizon will be later than this call.
    pub fn wake(&self) {
        // This fails only when the counter is full, and then the drain is about to wake.
        let _ = (&self.0.alarm).write(&1u64.to_ne_bytes());
    }
}

/// The receiving end of the drain thread.
pub(crate) struct Drain {
    pub waker: Waker,
    pub tid: u32,
    full: Receiver<Batch>,
    free: Sender<Batch>,
    thread: Option<JoinHandle<()>>,
}

impl Drain {
    /// The calling thread is the one that is to receive the batches.
    pub fn start(rings: Vec<Ring>, layout: Layout) -> io::Result<Self> {
        let pool = (24 + 2 * rings.len()).min(128);
        let (send_full, full) = crossbeam_channel::bounded(pool);
        let (free, take_free) = crossbeam_channel::bounded(pool);
        let at_first = || AtomicU64::new(10_000_000);
        let shared = Arc::new(Shared {
            alarm: sys::eventfd()?.into(),
            poll: at_first(),
            tick: at_first(),
            stop: false.into(),
            may_have_overflowed: false.into(),
            stack_tops: StackTops::default(),
        });
        let drainer = Drainer {
            next: BinaryHeap::with_capacity(rings.len()),
            rings,
            layout,
            shared: shared.clone(),
            spare: (0..pool).map(|_| Batch { bytes: Vec::with_capacity(BATCH_BYTES), layout, horizon: 0 }).collect(),
            unsent: None,
            full: send_full,
            free: take_free,
            consumer: thread::current(),
        };
        let (thread, tid) = spawn_thread("drain", move || drainer.run())?;
        Ok(Self { waker: Waker(shared), tid, full, free, thread: Some(thread) })
    }

    pub fn stack_tops(&self) -> &StackTops {
        &self.waker.0.stack_tops
    }

    pub fn may_have_overflowed(&self) -> bool {
        self.waker.0.may_have_overflowed.load(Ordering::Relaxed)
    }

    pub fn set_pace(&self, pace: Pace) {
        let (shared, poll) = (&self.waker.0, pace.poll.as_nanos() as u64);
        shared.tick.store(pace.tick.as_nanos() as u64, Ordering::Relaxed);
        if shared.poll.swap(poll, Ordering::Relaxed) > 2 * poll {
            self.waker.wake();
        }
    }

    // The channels' own blocking calls would make the drain take a lock to wake us, hence parking.
    pub fn wait(&self, mut deadline: u64) -> Option<Batch> {
        loop {
            match self.full.try_recv() {
                Ok(batch) => return Some(batch),
                Err(TryRecvError::Empty) => match deadline.saturating_sub(sys::now()) {
                    0 => {
                        self.waker.wake();
                        deadline = u64::MAX;
                    }
                    left => thread::park_timeout(Duration::from_nanos(left).min(Duration::from_secs(1))),
                },
                Err(TryRecvError::Disconnected) => return None,
            }
        }
    }

    pub fn waiting(&self) -> Option<Batch> {
        self.full.try_recv().ok()
    }

    pub fn recycle(&self, mut batch: Batch) {
        batch.bytes.clear();
        let _ = self.free.try_send(batch);
        self.thread.iter().for_each(|thread| thread.thread().unpark());
    }
}

impl Drop for Drain {
    fn drop(&mut self) {
        self.waker.0.stop.store(true, Ordering::Release);
        self.waker.wake();
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}

struct Drainer {
    rings: Vec<Ring>,
    layout: Layout,
    shared: Arc<Shared>,
    /// The time, length and ring of each ring's first unread record.
    next: BinaryHeap<Reverse<(u64, usize, usize)>>,
    /// A stack, so that the batches in use are few and stay in the cache.
    spare: Vec<Batch>,
    /// The batch that the next pass adds to.
    unsent: Option<Batch>,
    full: Sender<Batch>,
    free: Receiver<Batch>,
    consumer: Thread,
}

impl Drainer {
    fn run(mut self) {
        let mut fds = vec![sys::readable(self.shared.alarm.as_fd())];
        fds.extend(self.rings.iter().map(|ring| sys::readable(ring.owner.as_fd())));
        let mut last_sent = 0;
        while !self.shared.stop.load(Ordering::Acquire) {
            sys::poll(&mut fds, Duration::from_nanos(self.shared.poll.load(Ordering::Relaxed)));
            let woken = fds[0].revents != 0 && (&self.shared.alarm).read(&mut [0; 8]).is_ok();
            // A ring that has hung up would end every poll at once. The timeout still drains it.
            fds.iter_mut().filter(|fd| fd.revents & !libc::POLLIN != 0).for_each(|fd| fd.fd = -1);
            let horizon = sys::now();
            let Some(mut batch) = self.pass(horizon) else { break };
            let is_due = horizon.saturating_sub(last_sent) >= self.shared.tick.load(Ordering::Relaxed);
            // A consumer that is behind could not look at it sooner, and the pool lasts longer in full batches.
            let is_wanted = (is_due || !batch.bytes.is_empty()) && self.full.len() < FEW_BATCHES;
            if woken || is_wanted {
                (batch.horizon, last_sent) = (horizon, horizon);
                self.send(batch);
            } else {
                self.unsent = Some(batch);
            }
        }
    }

    /// Merges the rings' records up to `horizon`, which was read before any ring. Whatever caused one of
    /// those records, such as the `mmap` of sampled code, was published before that, so nothing needs to wait.
    /// Returns the last batch, unsent.
    fn pass(&mut self, horizon: u64) -> Option<Batch> {
        for ring in 0..self.rings.len() {
            self.rings[ring].refresh();
            if self.rings[ring].is_mostly_full() {
                self.shared.may_have_overflowed.store(true, Ordering::Relaxed);
            }
            self.queue_first_record(ring, horizon);
        }
        let mut batch = self.unsent.take().or_else(|| self.free_batch())?;
        while let Some(Reverse((time, len, ring))) = self.next.pop() {
            if batch.bytes.len() + len > BATCH_BYTES {
                batch.horizon = time.saturating_sub(1);
                self.send(batch);
                batch = self.free_batch()?;
            }
            self.layout.copy(self.rings[ring].unread(), len, &self.shared.stack_tops, &mut batch.bytes);
            self.rings[ring].consume(len);
            self.queue_first_record(ring, horizon);
        }
        Some(batch)
    }

    fn queue_first_record(&mut self, ring: usize, horizon: u64) {
        // A time this far ahead is no time at all, and must not block the ring.
        const NONSENSE: u64 = 60_000_000_000;
        match Layout::peek(self.rings[ring].unread()) {
            Some((_, time)) if time > horizon && time - horizon < NONSENSE => {}
            Some((len, time)) => self.next.push(Reverse((time.min(horizon), len, ring))),
            None if self.rings[ring].unread().len() > 0 => self.rings[ring].consume(usize::MAX),
            None => {}
        }
    }

    /// Returns nothing once told to stop.
    fn free_batch(&mut self) -> Option<Batch> {
        loop {
            self.spare.extend(self.free.try_iter());
            if !self.spare.is_empty() || self.shared.stop.load(Ordering::Acquire) {
                return self.spare.pop();
            }
            self.shared.may_have_overflowed.store(true, Ordering::Relaxed);
            thread::park();
        }
    }

    fn send(&self, batch: Batch) {
        // The channel has room for the whole pool.
        let _ = self.full.try_send(batch);
        self.consumer.unpark();
    }
}

//! The thread that empties the rings into pooled batches, with no lock. It allocates only to take in a new ring.
//!
//! When no batch is free it leaves the rings alone, so that the kernel drops records and counts them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::{self, JoinHandle, Thread};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, TryRecvError};

use crate::copy::{copy_record, peek};
use crate::fields::{Fields, RawRecord};
use crate::ids::Tid;
use crate::layout::Layout;
use crate::members::Members;
use crate::poller::{Poller, Woken};
use crate::record::Record;
use crate::ring::Ring;
use crate::sys;
use crate::thread::spawn_thread;
use crate::time::{Time, nanoseconds};
use crate::tops::StackTops;

/// Only the part that has been used takes up memory.
const BATCH_BYTES: usize = 1 << 20;
/// With this many waiting, the consumer is behind.
const FEW_BATCHES: usize = 6;
/// The pace until the consumer sets one.
const FIRST_INTERVAL: Duration = Duration::from_millis(10);

/// Records from all rings, in time order.
#[derive(Clone)]
pub struct Batch {
    bytes: Vec<u8>,
    layout: Layout,
    /// Every record up to this time is in this batch or an earlier one.
    pub horizon: Time,
}

impl Batch {
    /// The records, as the main event lays them out. With further events, use [`Sampler::records`](crate::Sampler::records).
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        self.layout.records(&self.bytes)
    }

    pub(crate) fn raw_records(&self) -> impl Iterator<Item = RawRecord<'_>> {
        let mut rest = Fields(&self.bytes);
        std::iter::from_fn(move || RawRecord::take(&mut rest))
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
    poller: Poller,
    /// The [`Pace`], in nanoseconds.
    poll: AtomicU64,
    tick: AtomicU64,
    stop: AtomicBool,
    /// When the rings were last found to be short of room, in nanoseconds, or 0.
    last_short_of_room: AtomicU64,
    stack_tops: StackTops,
}

/// Makes the drain send a batch now, from any thread.
#[derive(Clone)]
pub struct Waker(Arc<Shared>);

impl Waker {
    /// The batch's horizon will be later than this call.
    pub fn wake(&self) {
        self.0.poller.ring_alarm();
    }
}

/// The receiving end of the drain thread.
pub(crate) struct Drain {
    pub waker: Waker,
    pub tid: Tid,
    full: Receiver<Batch>,
    free: Sender<Batch>,
    new_rings: Sender<Ring>,
    /// Kept open for the poller.
    watched: Vec<OwnedFd>,
    thread: Option<JoinHandle<()>>,
}

impl Drain {
    /// The calling thread is the one that is to receive the batches. With `members`, only their records are kept.
    pub fn start(layout: Layout, members: Option<Arc<Members>>, cpus: usize) -> io::Result<Self> {
        // Enough to ride out a slow step of the consumer's, such as opening a large binary.
        let pool = (24 + 2 * cpus).min(128);
        let (send_full, full) = crossbeam_channel::bounded(pool);
        let (free, take_free) = crossbeam_channel::bounded(pool);
        let (new_rings, take_rings) = crossbeam_channel::unbounded();
        let new_batch = || Batch { bytes: Vec::with_capacity(BATCH_BYTES), layout, horizon: Time::ZERO };
        let shared = Arc::new(Shared {
            poller: Poller::new()?,
            poll: nanoseconds(FIRST_INTERVAL).into(),
            tick: nanoseconds(FIRST_INTERVAL).into(),
            stop: false.into(),
            last_short_of_room: 0.into(),
            stack_tops: StackTops::default(),
        });
        let drainer = Drainer {
            next: BinaryHeap::new(),
            rings: Vec::new(),
            new_rings: take_rings,
            members,
            layout,
            shared: shared.clone(),
            spare: std::iter::repeat_with(new_batch).take(pool).collect(),
            unsent: None,
            full: send_full,
            free: take_free,
            consumer: thread::current(),
        };
        let (thread, tid) = spawn_thread("drain", move || drainer.run())?;
        Ok(Self { waker: Waker(shared), tid, full, free, new_rings, watched: Vec::new(), thread: Some(thread) })
    }

    /// The ring is drained from the next pass on, and dropped when its owner's thread has exited.
    pub fn add_ring(&self, ring: Ring) -> io::Result<()> {
        self.waker.0.poller.add_ring(&ring.owner)?;
        let _ = self.new_rings.send(ring);
        Ok(())
    }

    /// Has a batch sent when the descriptor first becomes readable.
    pub fn wake_once_when_ready(&mut self, descriptor: OwnedFd) -> io::Result<()> {
        self.waker.0.poller.add_once(&descriptor)?;
        self.watched.push(descriptor);
        Ok(())
    }

    pub fn stack_tops(&self) -> &StackTops {
        &self.waker.0.stack_tops
    }

    pub fn last_short_of_room(&self) -> Option<Time> {
        let nanoseconds = self.waker.0.last_short_of_room.load(Ordering::Relaxed);
        (nanoseconds != 0).then(|| Time::from_nanos(nanoseconds))
    }

    pub fn set_pace(&self, pace: Pace) {
        let shared = &self.waker.0;
        shared.tick.store(nanoseconds(pace.tick), Ordering::Relaxed);
        let earlier_poll = Duration::from_nanos(shared.poll.swap(nanoseconds(pace.poll), Ordering::Relaxed));
        // The drain may be asleep for the whole of the earlier interval.
        if earlier_poll > 2 * pace.poll {
            self.waker.wake();
        }
    }

    /// The channels' own blocking calls would make the drain take a lock to wake this thread, so it parks instead.
    pub fn wait(&self, mut deadline: Time) -> Option<Batch> {
        /// A drain that dies does not unpark anyone.
        const LONGEST_SLEEP: Duration = Duration::from_secs(10);
        loop {
            match self.full.try_recv() {
                Ok(batch) => return Some(batch),
                Err(TryRecvError::Disconnected) => return None,
                Err(TryRecvError::Empty) => {}
            }
            let time_left = deadline.since(sys::now());
            if time_left.is_zero() {
                self.waker.wake();
                deadline = Time::MAX;
            } else {
                thread::park_timeout(time_left.min(LONGEST_SLEEP));
            }
        }
    }

    pub fn waiting(&self) -> Option<Batch> {
        self.full.try_recv().ok()
    }

    pub fn recycle(&self, mut batch: Batch) {
        batch.bytes.clear();
        let _ = self.free.try_send(batch);
        if let Some(thread) = &self.thread {
            thread.thread().unpark();
        }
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

/// A ring's first unread record. The earliest sorts first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct FirstRecord {
    time: Time,
    len: usize,
    ring: usize,
}

struct Drainer {
    rings: Vec<Ring>,
    new_rings: Receiver<Ring>,
    members: Option<Arc<Members>>,
    layout: Layout,
    shared: Arc<Shared>,
    next: BinaryHeap<Reverse<FirstRecord>>,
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
        let shared = self.shared.clone();
        let mut woken = Woken::new();
        let mut last_sent = Time::ZERO;
        while !shared.stop.load(Ordering::Acquire) {
            shared.poller.wait(Duration::from_nanos(shared.poll.load(Ordering::Relaxed)), &mut woken);
            let horizon = sys::now();
            // A ring is sent before its events are enabled, so all that have records up to the horizon are here.
            self.rings.extend(self.new_rings.try_iter());
            let Some(mut batch) = self.pass(horizon) else { break };
            self.drop_ended_rings(&woken);

            let is_due = horizon.since(last_sent) >= Duration::from_nanos(shared.tick.load(Ordering::Relaxed));
            // A consumer that is behind could not look at it sooner, and the pool lasts longer in full batches.
            let is_wanted = (is_due || !batch.bytes.is_empty()) && self.full.len() < FEW_BATCHES;
            if woken.wants_batch || is_wanted {
                batch.horizon = horizon;
                last_sent = horizon;
                self.send(batch);
            } else {
                self.unsent = Some(batch);
            }
        }
    }

    /// Those threads had exited before the horizon was read, so their rings are empty.
    fn drop_ended_rings(&mut self, woken: &Woken) {
        for &number in &woken.ended_rings {
            if let Some(index) = self.rings.iter().position(|ring| ring.owner.number() == number) {
                self.shared.poller.remove_ring(&self.rings.swap_remove(index).owner);
            }
        }
    }

    /// Merges the rings' records up to `horizon`, which was read before any ring. Whatever caused one of
    /// those records, such as the `mmap` of sampled code, was published before that, so nothing needs to wait.
    /// Returns the last batch, unsent.
    fn pass(&mut self, horizon: Time) -> Option<Batch> {
        for ring in 0..self.rings.len() {
            self.rings[ring].refresh();
            if self.rings[ring].is_mostly_full() {
                self.note_lack_of_room();
            }
            self.queue_first_record(ring, horizon);
        }
        let mut batch = self.unsent.take().or_else(|| self.free_batch())?;
        while let Some(Reverse(FirstRecord { time, len, ring })) = self.next.pop() {
            if batch.bytes.len() + len > BATCH_BYTES {
                batch.horizon = time - Duration::from_nanos(1);
                self.send(batch);
                batch = self.free_batch()?;
            }
            let unread = self.rings[ring].unread();
            if self.members.as_ref().is_none_or(|members| members.admit(unread, len)) {
                copy_record(&self.layout, unread, len, &self.shared.stack_tops, &mut batch.bytes);
            }
            self.rings[ring].consume(len);
            self.queue_first_record(ring, horizon);
        }
        Some(batch)
    }

    fn queue_first_record(&mut self, ring: usize, horizon: Time) {
        // A time this far ahead is no time at all, and must not block the ring.
        const NONSENSE: Duration = Duration::from_secs(60);
        match peek(self.rings[ring].unread()) {
            Some((_, time)) if time > horizon && time.since(horizon) < NONSENSE => {}
            Some((len, time)) => self.next.push(Reverse(FirstRecord { time: time.min(horizon), len, ring })),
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
            self.note_lack_of_room();
            thread::park();
        }
    }

    fn note_lack_of_room(&self) {
        self.shared.last_short_of_room.store(sys::now().as_nanos(), Ordering::Relaxed);
    }

    fn send(&self, batch: Batch) {
        // The channel has room for the whole pool.
        let _ = self.full.try_send(batch);
        self.consumer.unpark();
    }
}

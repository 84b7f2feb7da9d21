//! Serves every connection from one thread, and has the profiles cut on another.
//!
//! The small HTTP server crates spend a thread on each connection, so that clients which stall either pile up
//! threads or use up the pool. Here one that stalls costs a descriptor, until its time is up or another needs it.

use std::io;
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nperf_sampler::{procfs, sys};
use rustix::event::{PollFd, PollFlags};

use super::client::{Client, ClientId};
use super::cuts::{HeapSoFar, pprof};
use super::http;
use crate::Result;
use crate::base::{Time, Timer, lock};
use crate::cli::recording::{Recording, Worker};
use crate::cli::ui::Console;

const MAX_CONNECTIONS: usize = 256;
/// How many connections there are for each that may wait for a profile.
const CONNECTIONS_A_PROFILE: usize = 4;
/// Once the last profile is cut, how long the clients have to take theirs.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(3);
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// How long the listener rests after `accept` has failed.
const ACCEPT_PAUSE: Duration = Duration::from_millis(10);
/// Only a few connections are taken at a time, so that each is heard before a flood of others can push it out.
const MOST_ACCEPTS_A_TURN: usize = 16;
/// How often the heap's totals are brought up to date. The shortest history is twice as long.
const HEAP_INTERVAL: Duration = Duration::from_secs(8);

/// A profile that was cut for a client.
struct Cut {
    client: ClientId,
    pprof: Result<Vec<u8>>,
}

pub(super) struct Server {
    /// Gone once sampling has ended.
    listener: Option<TcpListener>,
    /// Without a descriptor to spare, the listener would stay ready and `poll` would spin.
    accept_from: Time,
    clients: Vec<Client>,
    max_clients: usize,
    last_id: u64,
    /// It gives nothing when it has only brought `heap` up to date.
    cutter: Worker<Option<Cut>>,
    heap: Arc<Mutex<HeapSoFar>>,
    heap_timer: Timer,
    rules: http::Rules,
    console: Console,
}

impl Server {
    pub fn new(listener: TcpListener, recording: &Recording, rules: http::Rules, console: Console) -> Result<Self> {
        let cutter = Worker::start("serve", recording)?;
        Ok(Self {
            listener: Some(listener),
            accept_from: Time::ZERO,
            clients: Vec::new(),
            max_clients: max_clients(),
            last_id: 0,
            cutter,
            heap: Arc::new(Mutex::new(HeapSoFar::new())),
            heap_timer: Timer::starting_at(sys::now()),
            rules,
            console,
        })
    }

    /// Takes no more connections, and answers the requests in flight with what there is.
    pub fn finish(&mut self, recording: &Recording) -> Result<()> {
        self.listener = None;
        let mut deadline = sys::now() + SHUTDOWN_GRACE;
        while self.clients.iter().any(Client::is_owed_an_answer) && sys::now() < deadline {
            self.turn(recording)?;
            if self.clients.iter().any(|client| client.awaited().is_some()) {
                deadline = sys::now() + SHUTDOWN_GRACE;
            }
        }
        Ok(())
    }

    /// Sleeps until there is something to do, for a second at most, and does it.
    pub fn turn(&mut self, recording: &Recording) -> Result<()> {
        let now = sys::now();
        if recording.link.shared.start().is_some() {
            self.cut_next(now);
        }
        let mut watched: Vec<_> = self.clients.iter().map(Client::poll_fd).collect();
        if now >= self.accept_from
            && let Some(listener) = &self.listener
        {
            watched.push(PollFd::new(listener, PollFlags::IN));
        }
        let events = recording.signals.wait_with_all(watched, self.next_due(now).since(now));
        let (client_events, listener_events) = events.split_at(self.clients.len());

        let now = sys::now();
        for (at, &events) in client_events.iter().enumerate() {
            let Some(length) = self.clients[at].advance(events, self.rules, now) else { continue };
            match self.admit(recording) {
                Ok(()) => self.clients[at].wait_for(now..now + length),
                Err(why) => self.clients[at].answer(http::unavailable(&why), now),
            }
        }
        self.deliver(now)?;
        self.clients.retain(|client| !client.is_closed());
        if listener_events.iter().any(|events| !events.is_empty()) {
            self.accept(now);
        }
        Ok(())
    }

    /// When a client times out, a profile's stretch ends or the listener's rest does, whichever is first.
    fn next_due(&self, now: Time) -> Time {
        let mut times = vec![self.accept_from];
        for client in &self.clients {
            times.extend(client.deadline());
            times.extend(client.awaited().map(|stretch| stretch.end));
        }
        times.into_iter().filter(|&time| time > now).fold(now + LONGEST_SLEEP, Time::min)
    }

    /// Makes room for one more client that waits for a profile, or says why there is none.
    fn admit(&mut self, recording: &Recording) -> Result<(), String> {
        if self.listener.is_none() {
            return Err("sampling has ended".into());
        }
        if recording.link.shared.start().is_none() {
            return Err("sampling has not begun, because of --delay; try again later".into());
        }
        let most = self.max_clients / CONNECTIONS_A_PROFILE;
        if self.clients.iter().filter_map(Client::awaited).count() >= most {
            match self.clients.iter_mut().find(|client| client.seems_gone()) {
                Some(gone) => gone.close(),
                None => return Err(format!("{most} profiles are being taken already; try again later")),
            }
        }
        Ok(())
    }

    fn accept(&mut self, now: Time) {
        for _ in 0..MOST_ACCEPTS_A_TURN {
            let Some(listener) = &self.listener else { return };
            let stream = match listener.accept() {
                Ok((stream, _)) => stream,
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => return,
                Err(_) => {
                    self.drop_slowest();
                    self.accept_from = now + ACCEPT_PAUSE;
                    return;
                }
            };
            if self.clients.len() >= self.max_clients {
                self.drop_slowest();
            }
            self.last_id += 1;
            if let Ok(client) = Client::new(ClientId(self.last_id), stream, now) {
                self.clients.push(client);
            }
        }
    }

    /// Drops the client that is nearest to timing out, and if possible one that is owed nothing.
    fn drop_slowest(&mut self) {
        let candidates = self.clients.iter().enumerate().filter(|(_, client)| client.deadline().is_some());
        let slowest = candidates.min_by_key(|(_, client)| (client.is_owed_an_answer(), client.deadline()));
        if let Some((at, _)) = slowest {
            self.clients.swap_remove(at);
        }
    }

    fn cut_next(&mut self, now: Time) {
        if self.cutter.is_busy() {
            return;
        }
        let heap = self.heap.clone();
        let console = self.console;
        if self.rules.has_heap && self.heap_timer.is_due(HEAP_INTERVAL, now) {
            return self.cutter.begin(move |link| {
                if let Err(error) = lock(&heap).catch_up(link) {
                    console.error(error);
                }
                None
            });
        }
        let waiting = self.clients.iter().filter_map(|client| Some((client, client.awaited()?.clone())));
        if let Some((&Client { id, wanted, .. }, times)) = waiting.min_by_key(|(_, times)| times.end)
            && (times.end <= now || self.listener.is_none())
        {
            let cut = move |link: &_| Cut { client: id, pprof: pprof(link, wanted, times, &mut lock(&heap), console) };
            self.cutter.begin(move |link| Some(cut(link)));
        }
    }

    fn deliver(&mut self, now: Time) -> Result<()> {
        if let Some(cut) = self.cutter.take()?.flatten()
            && let Some(client) = self.clients.iter_mut().find(|client| client.id == cut.client && !client.is_closed())
        {
            let answer = match cut.pprof {
                Ok(pprof) => http::profile(&pprof),
                Err(error) => {
                    self.console.error(&error);
                    http::refusal("500 Internal Server Error", &error.to_string())
                }
            };
            client.answer(answer, now);
        }
        Ok(())
    }
}

/// Clients get at most half of the free descriptors, since the profiler needs some to read /proc and new libraries.
fn max_clients() -> usize {
    let open = procfs::open_descriptors();
    match sys::reserve_descriptors(open + 2 * MAX_CONNECTIONS as u64) {
        Ok(()) => MAX_CONNECTIONS,
        Err(limit) => (limit.saturating_sub(open) as usize / 2).max(CONNECTIONS_A_PROFILE),
    }
}

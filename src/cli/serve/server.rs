//! Serves every connection from one thread, and has the profiles cut on another.
//!
//! The small HTTP server crates spend a thread on each connection, so that clients which stall either pile up
//! threads or use up the pool. Here one that stalls costs a descriptor, until its time is up or another needs it.

use std::io;
use std::net::TcpListener;
use std::ops::Range;
use std::time::Duration;

use nperf_sampler::{procfs, sys};

use super::client::Client;
use super::http;
use crate::base::Time;
use crate::cli::recording::Recording;
use crate::cli::signals::interest;
use crate::cli::worker::Worker;
use crate::cli::{Console, summary};
use crate::profiler::Link;
use crate::{Format, Result};

const MAX_CONNECTIONS: usize = 256;
/// How many connections there are for each that may wait for a profile.
const CONNECTIONS_A_PROFILE: usize = 4;
/// Once the last profile is cut, how long the clients have to take theirs.
const FAREWELL: Duration = Duration::from_secs(3);
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// How long the listener rests after `accept` has failed.
const ACCEPT_PAUSE: Duration = Duration::from_millis(10);

pub(super) struct Server {
    /// Gone once sampling has ended.
    listener: Option<TcpListener>,
    /// Without a descriptor to spare, the listener would stay ready and `poll` would spin.
    accept_from: Time,
    clients: Vec<Client>,
    max_clients: usize,
    last_id: u64,
    cutter: Worker<(u64, Result<Vec<u8>>)>,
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
            rules,
            console,
        })
    }

    /// Takes no more connections, and answers the requests in flight with what there is.
    pub fn finish(&mut self, recording: &Recording) -> Result<()> {
        self.listener = None;
        let mut deadline = sys::now() + FAREWELL;
        while self.clients.iter().any(Client::is_owed_an_answer) && sys::now() < deadline {
            self.turn(recording)?;
            if self.clients.iter().any(|client| client.awaited().is_some()) {
                deadline = sys::now() + FAREWELL;
            }
        }
        Ok(())
    }

    /// Sleeps until there is something to do, for a second at most, and does it.
    pub fn turn(&mut self, recording: &Recording) -> Result<()> {
        let now = sys::now();
        self.cut_next(recording, now);
        let mut events: Vec<_> = self.clients.iter().map(Client::interest).collect();
        let listener = self.listener.as_ref().filter(|_| now >= self.accept_from);
        events.extend(listener.map(|listener| interest(listener, libc::POLLIN)));
        let times = self.clients.iter().filter_map(|client| client.deadline().or(Some(client.awaited()?.end)));
        let next = times.chain([self.accept_from]).filter(|&time| time > now).fold(now + LONGEST_SLEEP, Time::min);
        recording.signals.wait_with(&mut events, next.since(now));

        let now = sys::now();
        let has_callers = events.get(self.clients.len()).is_some_and(|listener| listener.revents != 0);
        for (at, event) in events.iter().enumerate().take(self.clients.len()) {
            if let Some(seconds) = self.clients[at].advance(event.revents, self.rules, now) {
                match self.admit(recording) {
                    Ok(()) => self.clients[at].wait_for(now..now + Duration::from_secs(seconds)),
                    Err(why) => self.clients[at].answer(http::unavailable(&why), now),
                }
            }
        }
        self.deliver(now)?;
        self.clients.retain(|client| !client.is_closed());
        if has_callers {
            self.accept(now);
        }
        Ok(())
    }

    fn admit(&mut self, recording: &Recording) -> Result<(), String> {
        if self.listener.is_none() {
            return Err("sampling has ended".into());
        }
        if recording.link.shared.start().is_none() {
            return Err("sampling has not begun, because of --delay; try again later".into());
        }
        let most = self.max_clients / CONNECTIONS_A_PROFILE;
        if self.clients.iter().filter_map(Client::awaited).count() >= most {
            let gone = self.clients.iter_mut().find(|client| client.seems_gone());
            gone.ok_or(format!("{most} profiles are being taken already; try again later"))?.close();
        }
        Ok(())
    }

    /// Takes only a few at a time, so that each is heard before a flood of others can push it out.
    fn accept(&mut self, now: Time) {
        for _ in 0..16 {
            match self.listener.as_ref().map(TcpListener::accept) {
                Some(Ok((stream, _))) => {
                    if self.clients.len() >= self.max_clients {
                        self.drop_slowest();
                    }
                    self.last_id += 1;
                    self.clients.extend(Client::new(self.last_id, stream, now));
                }
                Some(Err(cause)) if cause.kind() != io::ErrorKind::WouldBlock => {
                    self.drop_slowest();
                    self.accept_from = now + ACCEPT_PAUSE;
                    return;
                }
                _ => return,
            }
        }
    }

    fn drop_slowest(&mut self) {
        let ranks = self.clients.iter().enumerate();
        let slowest = ranks.filter_map(|(at, client)| Some((client.is_owed_an_answer(), client.deadline()?, at))).min();
        if let Some((_, _, at)) = slowest {
            self.clients.swap_remove(at);
        }
    }

    fn cut_next(&mut self, recording: &Recording, now: Time) {
        let waiting = self.clients.iter().filter_map(|client| Some((client.id, client.awaited()?.clone())));
        if let Some((id, times)) = waiting.min_by_key(|(_, times)| times.end)
            && (times.end <= now || self.listener.is_none())
            && !self.cutter.is_busy()
        {
            let console = self.console;
            self.cutter.begin(&recording.signals, move |link| (id, pprof(link, times, console)));
        }
    }

    fn deliver(&mut self, now: Time) -> Result<()> {
        if let Some((id, outcome)) = self.cutter.take()?
            && let Some(client) = self.clients.iter_mut().find(|client| client.id == id && !client.is_closed())
        {
            let answer = outcome.map(|pprof| http::profile(&pprof)).unwrap_or_else(|error| {
                self.console.error(&error);
                http::refusal("500 Internal Server Error", &error.to_string())
            });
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

fn pprof(link: &Link, times: Range<Time>, console: Console) -> Result<Vec<u8>> {
    let profile = link.snapshot()?.between(times)?;
    let summary = profile.summary();
    summary::warn_of_loss(&profile, &summary, console);
    if console.verbose > 0 {
        console.detail(format_args!("served {}", summary::overview(&profile, &summary, None).trim_end()));
    }
    let mut bytes = Vec::new();
    profile.write(Format::Pprof, &mut bytes).map(|()| bytes)
}

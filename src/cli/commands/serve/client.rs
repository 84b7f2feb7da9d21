//! One connection, from its request to its close. Nothing here blocks.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::ops::Range;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};

use super::http::{self, Request, Wanted};
use crate::base::Time;

/// How long a client may take to send its request, or go without taking any of the answer.
const TIMEOUT: Duration = Duration::from_secs(10);
/// How long a client has to close its end, once it has the whole answer.
const LINGER: Duration = Duration::from_secs(2);

/// Tells a client from those that had its place in the list before.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct ClientId(pub u64);

enum Stage {
    Asking(Vec<u8>),
    /// For the profile of that stretch.
    Waiting(Range<Time>),
    Answering {
        answer: Vec<u8>,
        sent: usize,
    },
    /// Closing with input unread would reset the connection, and could cost the client its answer.
    Lingering,
    Closed,
}

pub(super) struct Client {
    pub id: ClientId,
    stream: TcpStream,
    stage: Stage,
    /// What it has asked for, once it waits.
    pub wanted: Wanted,
    /// When it is given up on, unless it is the one that waits.
    deadline: Time,
    /// It may have left, or may only have said that it will send no more, as `nc` does.
    has_hung_up: bool,
}

impl Client {
    pub fn new(id: ClientId, stream: TcpStream, now: Time) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self {
            id,
            stream,
            stage: Stage::Asking(Vec::new()),
            wanted: Wanted::Events,
            deadline: now + TIMEOUT,
            has_hung_up: false,
        })
    }

    /// What it waits for.
    pub fn poll_fd(&self) -> PollFd<'_> {
        let events = match self.stage {
            Stage::Answering { .. } => PollFlags::OUT,
            Stage::Waiting(_) if self.has_hung_up => PollFlags::empty(),
            Stage::Waiting(_) => PollFlags::RDHUP,
            Stage::Asking(_) | Stage::Lingering | Stage::Closed => PollFlags::IN,
        };
        PollFd::new(&self.stream, events)
    }

    /// The stretch of time whose profile it waits for.
    pub fn awaited(&self) -> Option<&Range<Time>> {
        if let Stage::Waiting(times) = &self.stage { Some(times) } else { None }
    }

    /// When it is given up on, if it is not waiting for a profile.
    pub fn deadline(&self) -> Option<Time> {
        self.awaited().is_none().then_some(self.deadline)
    }

    pub fn seems_gone(&self) -> bool {
        self.has_hung_up && self.awaited().is_some()
    }

    pub fn is_owed_an_answer(&self) -> bool {
        matches!(self.stage, Stage::Waiting(_) | Stage::Answering { .. })
    }

    pub fn is_closed(&self) -> bool {
        matches!(self.stage, Stage::Closed)
    }

    pub fn close(&mut self) {
        self.stage = Stage::Closed;
    }

    pub fn wait_for(&mut self, times: Range<Time>) {
        self.stage = Stage::Waiting(times);
    }

    pub fn answer(&mut self, answer: Vec<u8>, now: Time) {
        self.stage = Stage::Answering { answer, sent: 0 };
        self.deadline = now + TIMEOUT;
    }

    /// Acts on the `events` that `poll` gave. Returns the length of a profile that it has just asked for.
    pub fn advance(&mut self, events: PollFlags, rules: http::Rules, now: Time) -> Option<Duration> {
        if !events.is_empty() {
            match self.transfer(events, rules, now) {
                Ok(Some(Request::Profile { wanted, seconds })) => {
                    self.wanted = wanted;
                    return Some(Duration::from_secs(seconds));
                }
                Ok(Some(Request::Answer(answer))) => self.answer(answer, now),
                Ok(None) => {}
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
                Err(_) => self.close(),
            }
        }
        if self.deadline().is_some_and(|deadline| now >= deadline) {
            self.time_out(now);
        }
        None
    }

    fn time_out(&mut self, now: Time) {
        if matches!(self.stage, Stage::Asking(_)) {
            self.answer(http::refusal("408 Request Timeout", "the request did not arrive in time"), now);
        } else {
            self.close();
        }
    }

    fn transfer(&mut self, events: PollFlags, rules: http::Rules, now: Time) -> io::Result<Option<Request>> {
        let mut buffer = [0; http::MAX_HEAD];
        match &mut self.stage {
            Stage::Asking(head) => match self.stream.read(&mut buffer[..http::MAX_HEAD - head.len()])? {
                0 => self.close(),
                length => {
                    head.extend(&buffer[..length]);
                    return Ok(http::read(head, rules));
                }
            },
            Stage::Waiting(_) if events == PollFlags::RDHUP => self.has_hung_up = true,
            Stage::Answering { answer, sent } => {
                *sent += self.stream.write(&answer[*sent..])?;
                self.deadline = now + TIMEOUT;
                if *sent == answer.len() {
                    self.stream.shutdown(Shutdown::Write)?;
                    self.stage = Stage::Lingering;
                    self.deadline = now + LINGER;
                }
            }
            Stage::Lingering => {
                if self.stream.read(&mut buffer)? == 0 {
                    self.close();
                }
            }
            Stage::Waiting(_) | Stage::Closed => self.close(),
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    const RULES: http::Rules = http::Rules { max_seconds: 60, is_loopback: true, has_heap: false };

    fn connect() -> (Client, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let peer = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (stream, _) = listener.accept().unwrap();
        (Client::new(ClientId(0), stream, Time::ZERO).unwrap(), peer)
    }

    #[test]
    fn a_client_that_never_asks_is_timed_out() {
        let (mut client, mut peer) = connect();
        client.advance(PollFlags::empty(), RULES, Time::ZERO + TIMEOUT - Duration::from_nanos(1));
        assert!(!client.is_owed_an_answer());
        client.advance(PollFlags::empty(), RULES, Time::ZERO + TIMEOUT);
        client.advance(PollFlags::OUT, RULES, Time::ZERO + TIMEOUT);
        let mut answer = String::new();
        peer.read_to_string(&mut answer).unwrap();
        assert!(answer.starts_with("HTTP/1.1 408"), "{answer}");
        client.advance(PollFlags::empty(), RULES, Time::ZERO + TIMEOUT + LINGER);
        assert!(client.is_closed());
    }

    #[test]
    fn a_client_that_never_reads_blocks_nothing_and_is_timed_out() {
        let (mut client, _peer) = connect();
        client.answer(vec![0; 64 << 20], Time::ZERO);
        for _ in 0..100 {
            client.advance(PollFlags::OUT, RULES, Time::ZERO);
        }
        assert!(client.is_owed_an_answer());
        client.advance(PollFlags::empty(), RULES, Time::ZERO + TIMEOUT);
        assert!(client.is_closed());
    }
}

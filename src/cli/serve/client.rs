//! One connection, from its request to its close. Nothing here blocks.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::ops::Range;
use std::time::Duration;

use super::http::{self, Wish};
use crate::base::Time;
use crate::cli::signals::interest;

/// How long a client may take to send its request, or go without taking any of the answer.
const PATIENCE: Duration = Duration::from_secs(10);
const LINGER: Duration = Duration::from_secs(2);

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
    pub id: u64,
    stream: TcpStream,
    stage: Stage,
    /// When it is given up on, unless it is the one that waits.
    deadline: Time,
    /// It may have left, or may only have said that it will send no more, as `nc` does.
    has_hung_up: bool,
}

impl Client {
    pub fn new(id: u64, stream: TcpStream, now: Time) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self { id, stream, stage: Stage::Asking(Vec::new()), deadline: now + PATIENCE, has_hung_up: false })
    }

    pub fn interest(&self) -> libc::pollfd {
        let events = match self.stage {
            Stage::Answering { .. } => libc::POLLOUT,
            Stage::Waiting(_) if self.has_hung_up => 0,
            Stage::Waiting(_) => libc::POLLRDHUP,
            _ => libc::POLLIN,
        };
        interest(&self.stream, events)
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
        (self.stage, self.deadline) = (Stage::Answering { answer, sent: 0 }, now + PATIENCE);
    }

    /// Acts on the `events` that `poll` gave. Returns the seconds of a profile that it has just asked for.
    pub fn advance(&mut self, events: libc::c_short, rules: http::Rules, now: Time) -> Option<u64> {
        match (events != 0).then(|| self.transfer(events, rules, now)) {
            Some(Ok(Some(Wish::Profile { seconds }))) => return Some(seconds),
            Some(Ok(Some(Wish::Answer(answer)))) => self.answer(answer, now),
            Some(Err(cause)) if cause.kind() != io::ErrorKind::WouldBlock => self.close(),
            _ if self.deadline().is_none_or(|deadline| now < deadline) => {}
            _ if matches!(self.stage, Stage::Asking(_)) => {
                self.answer(http::refusal("408 Request Timeout", "the request did not arrive in time"), now);
            }
            _ => self.close(),
        }
        None
    }

    fn transfer(&mut self, events: libc::c_short, rules: http::Rules, now: Time) -> io::Result<Option<Wish>> {
        let mut buffer = [0; http::MAX_HEAD];
        match &mut self.stage {
            Stage::Asking(head) => match self.stream.read(&mut buffer[..http::MAX_HEAD - head.len()])? {
                0 => self.close(),
                length => {
                    head.extend(&buffer[..length]);
                    return Ok(http::read(head, rules));
                }
            },
            Stage::Waiting(_) if events == libc::POLLRDHUP => self.has_hung_up = true,
            Stage::Answering { answer, sent } => {
                *sent += self.stream.write(&answer[*sent..])?;
                self.deadline = now + PATIENCE;
                if *sent == answer.len() {
                    self.stream.shutdown(Shutdown::Write)?;
                    (self.stage, self.deadline) = (Stage::Lingering, now + LINGER);
                }
            }
            Stage::Lingering if self.stream.read(&mut buffer)? > 0 => {}
            _ => self.close(),
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    const RULES: http::Rules = http::Rules { max_seconds: 60, is_loopback: true };

    fn connect() -> (Client, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let peer = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        (Client::new(0, listener.accept().unwrap().0, Time::ZERO).unwrap(), peer)
    }

    #[test]
    fn a_client_that_never_asks_is_timed_out() {
        let (mut client, mut peer) = connect();
        client.advance(0, RULES, Time::ZERO + PATIENCE - Duration::from_nanos(1));
        assert!(!client.is_owed_an_answer());
        client.advance(0, RULES, Time::ZERO + PATIENCE);
        client.advance(libc::POLLOUT, RULES, Time::ZERO + PATIENCE);
        let mut answer = String::new();
        peer.read_to_string(&mut answer).unwrap();
        assert!(answer.starts_with("HTTP/1.1 408"), "{answer}");
        client.advance(0, RULES, Time::ZERO + PATIENCE + LINGER);
        assert!(client.is_closed());
    }

    #[test]
    fn a_client_that_never_reads_blocks_nothing_and_is_timed_out() {
        let (mut client, _peer) = connect();
        client.answer(vec![0; 64 << 20], Time::ZERO);
        (0..100).for_each(|_| _ = client.advance(libc::POLLOUT, RULES, Time::ZERO));
        assert!(client.is_owed_an_answer());
        client.advance(0, RULES, Time::ZERO + PATIENCE);
        assert!(client.is_closed());
    }
}

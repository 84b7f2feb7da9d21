//! Encodes marks as the chunks of a log. `docs/format.md` has the layout.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::mark::{FutureId, Instance, Mark, WakeSource};
use crate::base::{Tid, Time, nanoseconds};
use crate::profile::log::{deflate, inflate};
use crate::profile::varint::{damaged, narrow, put, put_step, take, take_step};

/// The most marks in one chunk.
pub(super) const CHUNK_MARKS: usize = 4096;
/// A longer name of a span is cut.
const LONGEST_NAME: usize = 1024;
/// A mark has up to ten numbers of up to ten bytes, and a name.
const LONGEST_MARK: usize = 100 + LONGEST_NAME;

const WAKE_BY_THREAD: u64 = 0;
const WAKE_BY_PARENT: u64 = 1;
const WAKE_BY_INTERRUPT: u64 = 2;
const WAKE_BY_SOFT_INTERRUPT: u64 = 3;
const WAKE_BY_OUTSIDER: u64 = 4;
const EXIT: u64 = 5;
const INSTANCE: u64 = 6;
const POLL: u64 = 7;
const FUTURE_WOKEN: u64 = 8;
const TIMED_OUT: u64 = 9;
const RESIDENT: u64 = 10;
const SOCKETS_WATCHED: u64 = 11;

pub(super) fn encode(marks: &[Mark]) -> Vec<u8> {
    let mut writer = Writer::default();
    for mark in marks {
        writer.mark(mark);
    }
    deflate(&writer.out)
}

pub(super) fn decode(bytes: &[u8], mut visit: impl FnMut(Mark)) -> io::Result<()> {
    let plain = inflate(bytes, CHUNK_MARKS * LONGEST_MARK)?;
    let mut reader = Reader { bytes: &plain, last: Last::default(), names: Vec::new() };
    for _ in 0..CHUNK_MARKS {
        if reader.bytes.is_empty() {
            break;
        }
        visit(reader.mark()?);
    }
    if reader.bytes.is_empty() { Ok(()) } else { Err(damaged("a chunk holds too many marks")) }
}

/// These are stored as steps from the one before.
#[derive(Default)]
struct Last {
    time: u64,
    tid: u64,
    future: u64,
}

#[derive(Default)]
struct Writer<'a> {
    out: Vec<u8>,
    last: Last,
    names: FxHashMap<&'a str, u64>,
}

impl<'a> Writer<'a> {
    fn mark(&mut self, mark: &'a Mark) {
        match *mark {
            Mark::Wake { time, woken, source } => {
                let (kind, waker) = match source {
                    WakeSource::Thread(tid) => (WAKE_BY_THREAD, Some(tid)),
                    WakeSource::Parent(tid) => (WAKE_BY_PARENT, Some(tid)),
                    WakeSource::Interrupt => (WAKE_BY_INTERRUPT, None),
                    WakeSource::SoftInterrupt => (WAKE_BY_SOFT_INTERRUPT, None),
                    WakeSource::Outsider => (WAKE_BY_OUTSIDER, None),
                };
                self.head(kind, time, woken);
                if let Some(waker) = waker {
                    put_step(&mut self.out, woken.0.into(), waker.0.into());
                }
            }
            Mark::Exit { time, tid } => self.head(EXIT, time, tid),
            Mark::TimedOut { time, tid } => self.head(TIMED_OUT, time, tid),
            Mark::SocketsWatched { time, tid } => self.head(SOCKETS_WATCHED, time, tid),
            Mark::Resident { time, bytes } => {
                self.head(RESIDENT, time, Tid::NONE);
                put(&mut self.out, bytes);
            }
            Mark::Instance(Instance { ref name, value, tid, ref during, future, skipped }) => {
                self.head(INSTANCE, during.start, tid);
                self.length(during);
                self.name(name);
                put(&mut self.out, skipped);
                put(&mut self.out, value.is_some().into());
                if let Some(value) = value {
                    put(&mut self.out, value);
                }
                put(&mut self.out, future.is_some().into());
                if let Some(future) = future {
                    self.future(future);
                }
            }
            Mark::Poll { future, tid, ref during } => {
                self.head(POLL, during.start, tid);
                self.length(during);
                self.future(future);
            }
            Mark::FutureWoken { future, tid, time, ref awaited_in } => {
                self.head(FUTURE_WOKEN, time, tid);
                self.future(future);
                self.name(awaited_in);
            }
        }
    }

    fn head(&mut self, kind: u64, time: Time, tid: Tid) {
        put(&mut self.out, kind);
        put_step(&mut self.out, self.last.time, time.as_nanos());
        put_step(&mut self.out, self.last.tid, tid.0.into());
        self.last.time = time.as_nanos();
        self.last.tid = tid.0.into();
    }

    fn length(&mut self, during: &Range<Time>) {
        put(&mut self.out, nanoseconds(during.end.since(during.start)));
    }

    fn future(&mut self, future: FutureId) {
        put_step(&mut self.out, self.last.future, future.0);
        self.last.future = future.0;
    }

    /// A name is spelled out after the first use of its number.
    fn name(&mut self, name: &'a str) {
        let next = self.names.len() as u64;
        let number = *self.names.entry(name).or_insert(next);
        put(&mut self.out, number);
        if number == next {
            let name = &name[..name.floor_char_boundary(LONGEST_NAME)];
            put(&mut self.out, name.len() as u64);
            self.out.extend_from_slice(name.as_bytes());
        }
    }
}

struct Reader<'a> {
    bytes: &'a [u8],
    last: Last,
    names: Vec<Arc<str>>,
}

impl Reader<'_> {
    fn mark(&mut self) -> io::Result<Mark> {
        let kind = take(&mut self.bytes)?;
        self.last.time = take_step(&mut self.bytes, self.last.time)?;
        self.last.tid = take_step(&mut self.bytes, self.last.tid)?;
        let time = Time::from_nanos(self.last.time);
        let tid = Tid(narrow(self.last.tid)?);
        let wake_by = |source| Mark::Wake { time, woken: tid, source };
        Ok(match kind {
            WAKE_BY_THREAD => wake_by(WakeSource::Thread(self.waker()?)),
            WAKE_BY_PARENT => wake_by(WakeSource::Parent(self.waker()?)),
            WAKE_BY_INTERRUPT => wake_by(WakeSource::Interrupt),
            WAKE_BY_SOFT_INTERRUPT => wake_by(WakeSource::SoftInterrupt),
            WAKE_BY_OUTSIDER => wake_by(WakeSource::Outsider),
            EXIT => Mark::Exit { time, tid },
            TIMED_OUT => Mark::TimedOut { time, tid },
            SOCKETS_WATCHED => Mark::SocketsWatched { time, tid },
            RESIDENT => Mark::Resident { time, bytes: take(&mut self.bytes)? },
            INSTANCE => Mark::Instance(Instance {
                tid,
                during: self.stretch_from(time)?,
                name: self.name()?,
                skipped: take(&mut self.bytes)?,
                value: self.is_present()?.then(|| take(&mut self.bytes)).transpose()?,
                future: self.is_present()?.then(|| self.future()).transpose()?,
            }),
            POLL => Mark::Poll { tid, during: self.stretch_from(time)?, future: self.future()? },
            FUTURE_WOKEN => Mark::FutureWoken { tid, time, future: self.future()?, awaited_in: self.name()? },
            _ => return Err(damaged("a mark is of no known kind")),
        })
    }

    fn waker(&mut self) -> io::Result<Tid> {
        Ok(Tid(narrow(take_step(&mut self.bytes, self.last.tid)?)?))
    }

    fn is_present(&mut self) -> io::Result<bool> {
        Ok(take(&mut self.bytes)? != 0)
    }

    fn stretch_from(&mut self, start: Time) -> io::Result<Range<Time>> {
        Ok(start..start + Duration::from_nanos(take(&mut self.bytes)?))
    }

    fn future(&mut self) -> io::Result<FutureId> {
        self.last.future = take_step(&mut self.bytes, self.last.future)?;
        Ok(FutureId(self.last.future))
    }

    fn name(&mut self) -> io::Result<Arc<str>> {
        let number = narrow(take(&mut self.bytes)?)? as usize;
        if number == self.names.len() {
            let len = narrow(take(&mut self.bytes)?)? as usize;
            let bytes = self.bytes.split_off(..len).ok_or_else(|| damaged("a name is cut short"))?;
            self.names.push(str::from_utf8(bytes).map_err(|_| damaged("a name is not UTF-8"))?.into());
        }
        self.names.get(number).cloned().ok_or_else(|| damaged("a mark refers to a name that is not listed"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_mark(dice: &mut fastrand::Rng) -> Mark {
        let time = Time::from_nanos(dice.u64(..) >> dice.u32(1..64));
        let during = time..time + Duration::from_nanos(dice.u64(..) >> dice.u32(1..64));
        let [tid, other] = [(); 2].map(|()| Tid(dice.u32(..)));
        let future = FutureId(dice.u64(..));
        let name: Arc<str> = dice.choice(["", "block", "größe"]).unwrap().into();
        let sources = [
            WakeSource::Thread(other),
            WakeSource::Parent(other),
            WakeSource::Interrupt,
            WakeSource::SoftInterrupt,
            WakeSource::Outsider,
        ];
        match dice.u8(..8) {
            0 => Mark::Wake { time, woken: tid, source: dice.choice(sources).unwrap() },
            1 => Mark::Exit { time, tid },
            2 => Mark::Poll { future, tid, during },
            3 => Mark::FutureWoken { future, tid, time, awaited_in: name },
            4 => Mark::TimedOut { time, tid },
            5 => Mark::Resident { time, bytes: dice.u64(..) },
            6 => Mark::SocketsWatched { time, tid },
            _ => {
                let value = dice.bool().then(|| dice.u64(..));
                let future = dice.bool().then_some(future);
                Mark::Instance(Instance { name, value, tid, during, future, skipped: dice.u64(..) })
            }
        }
    }

    #[test]
    fn marks_come_back_unchanged_and_damage_is_an_error() {
        let mut dice = fastrand::Rng::with_seed(3);
        let marks: Vec<_> = (0..CHUNK_MARKS).map(|_| random_mark(&mut dice)).collect();
        let mut decoded = Vec::new();
        decode(&encode(&marks), |mark| decoded.push(mark)).unwrap();
        assert_eq!(decoded, marks);

        let plain = inflate(&encode(&marks[..20]), 1 << 20).unwrap();
        let mut refused = 0;
        for _ in 0..300 {
            let mut damaged = plain.clone();
            damaged[dice.usize(..plain.len())] = dice.u8(..);
            refused += usize::from(decode(&deflate(&damaged), drop).is_err());
        }
        assert!(refused > 30, "only {refused} were refused");
    }
}

//! Follows one thread on and off its CPU.

use std::collections::VecDeque;
use std::time::Duration;

use nperf_unwind::Registers;

use super::epoll::{EpollCall, EpollEnd};
use super::sums::Sums;
use crate::account::draft::Draft;
use crate::base::{Tid, Time, nanoseconds};
use crate::profile::tables::{SpanId, StackId};
use crate::profile::{Cut, SeriesId, StackSource, State, WaitFacts};
use crate::stacks::{KernelFrames, Probe, Stack, SwitchPlace};

/// A wait that has begun and not ended.
#[derive(Clone, Copy)]
pub(super) struct OpenWait {
    pub since: Time,
    /// It is earlier than `since` if this is the rest of a wait that was split.
    pub left_cpu: Time,
    pub state: State,
    pub span: SpanId,
    pub cpu: Option<u32>,
    /// What the sample at the switch told, if there was one.
    pub place: Option<SwitchPlace>,
    /// Its own user frames, once they have been read.
    pub stack: Option<Stack>,
    /// The arguments that a probe found.
    pub probed_call: Option<EpollCall>,
    /// Records were lost, and nothing has shown since that the thread is asleep.
    pub is_uncertain: bool,
}

impl OpenWait {
    /// One of which only the start and the state are known.
    pub fn new(since: Time, state: State) -> Self {
        Self {
            since,
            left_cpu: since,
            state,
            span: SpanId::NONE,
            cpu: None,
            place: None,
            stack: None,
            probed_call: None,
            is_uncertain: false,
        }
    }

    pub fn registers(&self) -> Option<Registers> {
        match self.place {
            Some(SwitchPlace::User { registers, .. }) => Some(registers),
            _ => None,
        }
    }

    /// How it has come to end at `end`, if it was a call of `epoll_wait`.
    pub fn end_as_epoll(&self, end: Time) -> Option<EpollEnd> {
        if self.state != State::Blocked {
            return None;
        }
        match self.registers() {
            Some(registers) => EpollCall::of(&registers)?.end(self.left_cpu, end),
            None => self.probed_call?.end_if_begun_by(self.left_cpu, end),
        }
    }

    /// Whether it lacks a stack that a probe could give it. /proc shows no registers of a thread that is runnable.
    pub fn needs_probe(&self) -> bool {
        self.stack.is_none() && (self.state == State::Blocked || self.registers().is_some())
    }
}

#[derive(Clone, Copy, Default)]
#[allow(clippy::large_enum_variant, reason = "a box would cost an allocation for each switch")]
pub(super) enum Activity {
    /// No record has told yet.
    #[default]
    Unknown,
    /// It was runnable when sampling began, and no record has told yet whether it had a CPU.
    Runnable {
        since: Time,
    },
    Running {
        last_seen: Time,
    },
    Waiting(OpenWait),
}

/// A probe that later records have yet to confirm.
#[derive(Clone, Copy)]
pub(super) struct UnconfirmedProbe {
    pub probe: Probe,
    /// The start of the wait whose registers it walked from, if it did not get them from /proc.
    pub of_wait: Option<Time>,
}

#[derive(Default)]
pub(super) struct ThreadWaits {
    pub tid: Tid,
    pub activity: Activity,
    /// What the samples that come just before a switch record have told.
    pub next_place: Option<SwitchPlace>,
    pub next_stack: Option<Stack>,
    /// The stack pointer at its first sampled switch, if it has had one.
    pub first_stack_pointer: Option<u64>,
    pub probe: Option<UnconfirmedProbe>,
    /// This user may not read its stack.
    pub is_unreadable: bool,
    pub sums: Sums,
    /// When it began, or sampling did.
    pub born: Time,
    /// The length of its ended waits, and the weight of its samples.
    pub waited: Duration,
    pub sampled: Duration,
}

impl ThreadWaits {
    pub fn open_wait(&self) -> Option<&OpenWait> {
        match &self.activity {
            Activity::Waiting(wait) => Some(wait),
            _ => None,
        }
    }

    /// Gives the open wait the probe's stack, if the records up to `time` show that it lasted through the probe.
    pub fn confirm_probe(&mut self, time: Time) {
        let Some(UnconfirmedProbe { probe, of_wait }) = self.probe.take_if(|pending| pending.probe.ended <= time)
        else {
            return;
        };
        let Activity::Waiting(wait) = &mut self.activity else { return };
        let is_of_this_wait = match of_wait {
            Some(since) => wait.since == since,
            None => wait.since <= probe.began && wait.state == State::Blocked,
        };
        if is_of_this_wait && wait.stack.is_none() {
            wait.stack = Some(probe.stack);
            wait.probed_call = probe.registers.as_ref().and_then(EpollCall::of);
            wait.is_uncertain = false;
        }
    }

    /// Ends the open wait, if there is one. Returns whether it is left without a stack.
    pub fn end_wait(&mut self, time: Time, out: &mut VecDeque<Draft>) -> bool {
        self.confirm_probe(time);
        let ended = self.draft_until(time);
        self.activity = Activity::Running { last_seen: time };
        let Some(wait) = ended else { return false };
        self.waited += Duration::from_nanos(wait.weight);
        self.sums.add(wait, out);
        wait.wait.source == StackSource::Missing
    }

    /// The open wait up to `time`, if it has begun by then.
    pub fn draft_until(&self, time: Time) -> Option<Draft> {
        let wait = self.open_wait().filter(|wait| wait.since < time)?;
        let mut leaf = StackId::EMPTY;
        let mut kernel_frames = KernelFrames::NONE;
        let mut facts = WaitFacts { is_uncertain: wait.is_uncertain, ..WaitFacts::default() };
        match wait.place {
            Some(SwitchPlace::User { registers, leaf: innermost, kernel }) => {
                leaf = innermost;
                // A preemption's kernel frames only show which interrupt came.
                if wait.state == State::Blocked {
                    kernel_frames = kernel;
                }
                // The difference tells places apart as well as the address would, and gives nothing away.
                facts.stack_pointer = self.first_stack_pointer.map(|first| registers.sp().wrapping_sub(first) as i32);
            }
            Some(SwitchPlace::Kernel { kernel, .. }) => kernel_frames = kernel,
            None => {}
        }
        let stack = wait.stack.unwrap_or_else(|| {
            facts.source = StackSource::Missing;
            let why = if self.is_unreadable { Cut::StackUnreadable } else { Cut::WaitNotSampled };
            Stack::new(leaf, Some(why))
        });
        Some(Draft {
            series: SeriesId::SHOWN,
            tid: self.tid,
            time: wait.since,
            cpu: wait.cpu,
            weight: nanoseconds(time.since(wait.since)),
            state: wait.state,
            span: wait.span,
            stack,
            kernel: kernel_frames,
            wait: facts,
        })
    }

    /// Logs its ended waits, but for the sums that began after `until`. `cpu_time` is what the kernel has counted for
    /// it, as far as that is known.
    pub fn release(&mut self, now: Time, until: Time, cpu_time: Duration, out: &mut VecDeque<Draft>) {
        let open = self.open_wait().map_or(Duration::ZERO, |wait| now.since(wait.since));
        let claimed = cpu_time.max(self.sampled) + self.waited + open;
        self.sums.close_window(out);
        self.waited -= self.sums.shorten(claimed.saturating_sub(now.since(self.born)));
        self.sums.release(until, out);
    }
}

//! Reads the arguments of a wait as those of `epoll_wait`. Whether it was that call is left to readers, who have the
//! names of its frames.

use std::time::Duration;

use nperf_unwind::Registers;

use crate::base::Time;

/// The timer was set a moment before the thread left its CPU.
const HEAD_START: Duration = Duration::from_micros(100);

#[derive(Clone, Copy, Debug)]
pub(super) struct EpollCall {
    /// `None` if the first argument is no descriptor.
    set: Option<u32>,
    timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EpollEnd {
    TimedOut(Time),
    /// It returned early, so something in that set was ready.
    Ready {
        set: u32,
        time: Time,
    },
}

impl EpollCall {
    /// Gives `None` unless the fourth argument is an `int`. For `epoll_pwait2` it is a pointer, which is not followed.
    pub fn of(registers: &Registers) -> Option<Self> {
        let timeout = registers.syscall_argument(3)?;
        // A caller may or may not have widened a negative one, which means no timeout.
        let milliseconds = i32::try_from(timeout as i64).or(u32::try_from(timeout).map(u32::cast_signed)).ok()?;
        Some(Self {
            set: registers.syscall_argument(0).and_then(|set| i32::try_from(set).ok()).map(i32::cast_unsigned),
            timeout: (milliseconds > 0).then(|| Duration::from_millis(milliseconds.unsigned_abs().into())),
        })
    }

    /// For a call that began to sleep at `began`, and had its CPU back at `end`.
    pub fn end(self, began: Time, end: Time) -> Option<EpollEnd> {
        match self.timeout.map(|timeout| began + timeout) {
            Some(due) if due <= end + HEAD_START => Some(EpollEnd::TimedOut(due.min(end))),
            _ => Some(EpollEnd::Ready { set: self.set?, time: end }),
        }
    }

    /// The same for a call that may have begun before `seen`, so that any timeout may have passed.
    pub fn end_if_begun_by(self, seen: Time, end: Time) -> Option<EpollEnd> {
        self.end(seen, end).filter(|how| self.timeout.is_none() || matches!(how, EpollEnd::TimedOut(_)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_is_ready_only_if_its_timeout_is_known_not_to_have_passed() {
        const POINTER: u64 = 0x7ffc_1234_5678;
        let at = |milliseconds| Time::ZERO + Duration::from_millis(milliseconds);
        let ready = Some(EpollEnd::Ready { set: 5, time: at(50) });
        for (set, timeout, expected) in [
            (5, 30, Some(EpollEnd::TimedOut(at(40)))),
            (5, 100, ready),
            (5, u32::MAX.into(), ready),
            (5, u64::MAX, ready),
            (5, POINTER, None),
            (POINTER, 0, None),
        ] {
            let registers = Registers::from_pc_sp(0, 0).with_arguments([set, 0, 0, timeout, 0, 0]);
            assert_eq!(EpollCall::of(&registers).and_then(|call| call.end(at(10), at(50))), expected, "{timeout:#x}");
        }
        let with_timeout = |timeout| EpollCall { set: Some(5), timeout };
        assert_eq!(with_timeout(None).end_if_begun_by(at(10), at(50)), ready);
        assert_eq!(with_timeout(Some(Duration::from_millis(100))).end_if_begun_by(at(10), at(50)), None);
    }
}

//! Tells why sampling is over, when no signal has ended it.

use std::time::Duration;

use nperf_sampler::sys;

use crate::cli::recording::Recording;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Ending {
    TimeIsUp,
    TargetExited,
}

impl Ending {
    pub fn text(self) -> &'static str {
        match self {
            Self::TimeIsUp => "the time is up",
            Self::TargetExited => "the target has exited",
        }
    }
}

/// What the user set to end sampling.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub duration: Option<Duration>,
    /// The launched command is no target, and only sets the duration.
    pub command_is_timer: bool,
}

impl Limits {
    pub fn ending(self, recording: &Recording) -> Ending {
        if let Some(duration) = self.duration
            && let Some(start) = recording.link.shared.start()
            && sys::now().since(start) >= duration
        {
            return Ending::TimeIsUp;
        }
        if self.command_is_timer && recording.child_has_exited() { Ending::TimeIsUp } else { Ending::TargetExited }
    }
}

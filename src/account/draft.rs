//! An entry on its way to the profile.

use crate::base::{Tid, Time};
use crate::profile::tables::SpanId;
use crate::profile::{SeriesId, State, WaitFacts};
use crate::stacks::{KernelFrames, Stack};

/// A sample or a wait whose trace is not final.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Draft {
    pub series: SeriesId,
    pub tid: Tid,
    pub time: Time,
    pub cpu: Option<u32>,
    pub weight: u64,
    pub state: State,
    pub span: SpanId,
    pub stack: Stack,
    /// These go on top of `stack`.
    pub kernel: KernelFrames,
    pub wait: WaitFacts,
}

//! The public view of a span's instances.

use std::time::Duration;

use super::mark::Instance;

/// One run of a span, as [`Profile::span_instances`](crate::Profile::span_instances) gives it.
#[derive(Clone, Debug)]
pub struct SpanInstance {
    pub(crate) instance: Instance,
    pub(crate) start: Duration,
}

impl SpanInstance {
    /// The span's name.
    pub fn name(&self) -> &str {
        &self.instance.name
    }

    /// What [`span_with`](crate::span_with) or [`spanned_with`](crate::spanned_with) was given.
    pub fn value(&self) -> Option<u64> {
        self.instance.value
    }

    /// When it began, counted from the start of the profile.
    pub fn start(&self) -> Duration {
        self.start
    }

    /// How long it lasted, by the wall clock.
    pub fn duration(&self) -> Duration {
        self.instance.duration()
    }
}

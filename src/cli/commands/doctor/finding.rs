//! What one check came to.

/// What works, or else what does not, with its cure on a second line.
pub(super) type Verdict = Result<String, String>;

/// What it means if a check fails.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stake {
    /// Nothing can be recorded.
    Sampling,
    /// A privilege or a higher limit would make recordings better.
    Privilege,
    /// No privilege would help.
    Detail,
}

pub(super) struct Finding {
    pub topic: &'static str,
    pub stake: Stake,
    pub verdict: Verdict,
}

impl Finding {
    pub fn new(topic: &'static str, stake: Stake, verdict: Verdict) -> Self {
        Self { topic, stake, verdict }
    }

    pub fn fails_at(&self, stake: Stake) -> bool {
        self.verdict.is_err() && self.stake == stake
    }
}

//! Folded stacks, and the shares that tests assert on.

use std::collections::BTreeSet;

/// Stacks with their weights. A stack's first frame is its thread.
#[derive(Clone, Debug, PartialEq)]
pub struct Folded(pub Vec<(Vec<String>, u64)>);

impl Folded {
    pub fn parse(text: &str) -> Self {
        let mut rows = Vec::new();
        for line in text.lines() {
            let (stack, weight) = line.rsplit_once(' ').unwrap();
            let frames = stack.split(';').map(String::from).collect();
            rows.push((frames, weight.parse().unwrap()));
        }
        Self(rows)
    }

    pub fn weight(&self) -> u64 {
        self.0.iter().map(|(_, weight)| weight).sum()
    }

    pub fn seconds(&self) -> f64 {
        self.weight() as f64 / 1e9
    }

    pub fn only(&self, keep: impl Fn(&[String]) -> bool) -> Self {
        Self(self.0.iter().filter(|(frames, _)| keep(frames)).cloned().collect())
    }

    /// The stacks that have these frames in this order, with any others between.
    pub fn under(&self, path: &[&str]) -> Self {
        self.only(|frames| {
            let mut rest = frames.iter();
            path.iter().all(|name| rest.any(|frame| frame == name))
        })
    }

    /// The stacks with a frame that contains this text.
    pub fn mentioning(&self, text: &str) -> Self {
        self.only(|frames| frames.iter().any(|frame| frame.contains(text)))
    }

    /// Less the time that was only counted, and so has no stack to be right or wrong.
    pub fn sampled(&self) -> Self {
        self.only(|frames| !matches!(frames[1..], [ref only] if only == "[unsampled]" || only == "[kernel]"))
    }

    pub fn whole(&self) -> Self {
        self.sampled().only(|frames| frames.iter().all(|frame| frame != "[truncated]"))
    }

    /// It is 0 where `all` is empty, so a test that wants a low share must also check that there were stacks.
    pub fn percent_of(&self, all: &Self) -> f64 {
        100.0 * self.weight() as f64 / all.weight().max(1) as f64
    }

    /// The percentage of the sampled weight that is in whole stacks under this path.
    pub fn share(&self, path: &[&str]) -> f64 {
        self.whole().under(path).percent_of(&self.sampled())
    }

    pub fn threads(&self) -> Vec<&str> {
        let names: BTreeSet<&str> = self.0.iter().map(|(frames, _)| frames[0].as_str()).collect();
        names.into_iter().collect()
    }
}

#[track_caller]
pub fn assert_near(measured: f64, truth: f64, margin: f64) {
    assert!((measured - truth).abs() <= margin, "measured {measured:.3}, and the truth is {truth} ± {margin}");
}

#[track_caller]
pub fn assert_at_least(measured: f64, least: f64) {
    assert!(measured >= least, "measured {measured:.3}, which is under {least}");
}

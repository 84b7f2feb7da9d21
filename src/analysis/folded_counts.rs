//! Estimates how many samples folded text holds, which it does not say.

use crate::profile::{Profile, State};

/// More samples than this would be hours of CPU time, so such weights are more likely nanoseconds or cycles.
const MOST_PLAIN_COUNTS: u64 = 10_000_000;
/// No profiler samples much more often than once in this many nanoseconds or cycles.
const LEAST_PERIOD: u64 = 10_000;
/// This many counts of samples have no common divisor by chance, and the lightest of them are single samples.
const MANY_LINES: usize = 20;
/// A multiple of this is a round number, which weights can share without it being their period.
const ROUND: u64 = 1000;
/// A round divisor that leaves fewer samples than this is more likely chance than the period.
const FEWEST_ESTIMATED: u64 = 100;

/// Whether a profile says how many samples it holds, or its weights give that away.
pub(crate) fn is_sample_count_known(profile: &Profile) -> bool {
    if profile.meta.has_times() {
        return true;
    }
    let Some(period) = period(profile) else { return false };
    !period.is_multiple_of(ROUND) || profile.summary().weight / period >= FEWEST_ESTIMATED
}

/// What one sample weighs, unless that cannot be told.
pub(crate) fn period(profile: &Profile) -> Option<u64> {
    let running = profile.traces().filter(|(_, trace, total)| trace.state == State::Running && total.weight > 0);
    period_of(running.map(|(.., total)| total.weight))
}

fn period_of(weights: impl IntoIterator<Item = u64>) -> Option<u64> {
    let mut weights = Vec::from_iter(weights);
    weights.sort_unstable();
    let Some(&heaviest) = weights.last() else { return Some(1) };
    let divisor = weights.iter().copied().fold(0, greatest_common_divisor);
    let has_many_lines = weights.len() >= MANY_LINES;
    // A few small, round weights may have been written by hand.
    let is_odd_period = divisor > LEAST_PERIOD && !divisor.is_multiple_of(ROUND) && divisor < heaviest;
    if is_odd_period || (has_many_lines && divisor > 1) {
        return Some(divisor);
    }
    if weights.iter().copied().fold(0, u64::saturating_add) <= MOST_PLAIN_COUNTS {
        return Some(1);
    }
    if divisor >= LEAST_PERIOD {
        return Some(divisor);
    }
    // The periods vary, as with cycles. Among many lines, the one at the first quartile is likely a single sample.
    let light = weights[weights.len() / 4];
    if light < LEAST_PERIOD {
        return Some(1);
    }
    has_many_lines.then_some(light)
}

fn greatest_common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_are_told_from_counts() {
        assert_eq!(period_of([500, 1000, 20_000]), Some(1));
        assert_eq!(period_of((1..1000).map(|line| 1 + 20_000_000 / (line * line))), Some(1));
        assert_eq!(period_of([3 * 1_003_009, 2 * 1_003_009]), Some(1_003_009));
        assert_eq!(period_of([150_000_000, 150_000_000, 1_000_000]), Some(1_000_000));
        assert_eq!(period_of((1..30).map(|samples| samples * 250)), Some(250));
        assert_eq!(period_of([150_000_001, 140_000_002]), None);
        let cycles = period_of((0..100).map(|line| (1 + line / 50 * line) * 3_000_000 + line * 1001)).unwrap();
        assert!((3_000_000..3_100_000).contains(&cycles), "{cycles}");
    }
}

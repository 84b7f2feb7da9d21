//! What was counted in one stretch of time, and the means over several.

use std::collections::BTreeMap;
use std::time::Duration;

use nperf_sampler::sys::Usage;
use nperf_sampler::{Place, Reading, Task};

/// One row of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RowKey {
    /// An index into the lines.
    pub line: usize,
    /// `None` stands for all places together.
    pub place: Option<Place>,
}

/// One run, or one interval of it.
#[derive(Clone, Default)]
pub(super) struct Measurement {
    pub elapsed: Duration,
    /// That of the launched command, once it has exited.
    pub usage: Option<Usage>,
    /// A row has no reading if the machine lacks its event.
    pub readings: BTreeMap<RowKey, Option<Reading>>,
    /// The kernel was asked for, and this user may not count it.
    pub lacks_kernel: bool,
    pub thread_names: BTreeMap<Task, String>,
}

impl Measurement {
    pub fn since(&self, earlier: &Self) -> Self {
        let mut difference = self.clone();
        difference.elapsed = self.elapsed.saturating_sub(earlier.elapsed);
        for (key, reading) in &mut difference.readings {
            if let (Some(reading), Some(&Some(before))) = (reading, earlier.readings.get(key)) {
                *reading = reading.since(before);
            }
        }
        difference
    }
}

/// A mean and its spread, by Welford's method, which keeps no values and loses no digits to large ones.
#[derive(Clone, Copy, Default)]
pub(super) struct Mean {
    pub value: f64,
    samples: u64,
    squared_deviations: f64,
}

impl Mean {
    fn add(&mut self, sample: f64) {
        self.samples += 1;
        let deviation = sample - self.value;
        self.value += deviation / self.samples as f64;
        self.squared_deviations += deviation * (sample - self.value);
    }

    pub fn standard_error(self) -> f64 {
        let samples = self.samples as f64;
        if self.samples < 2 { 0.0 } else { (self.squared_deviations / (samples - 1.0) / samples).sqrt() }
    }

    /// The standard error as a percentage of the mean.
    pub fn noise(self) -> f64 {
        if self.value == 0.0 { 0.0 } else { 100.0 * self.standard_error() / self.value }
    }
}

/// One row over all runs. The times are in nanoseconds.
#[derive(Clone, Copy, Default)]
pub(super) struct RowTally {
    pub is_supported: bool,
    pub count: Mean,
    pub enabled: Mean,
    pub running: Mean,
}

/// What to make of a counter that had the PMU for only some of the time.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scaling {
    ToWholeTime,
    None,
}

#[derive(Default)]
pub(super) struct Tally {
    pub rows: BTreeMap<RowKey, RowTally>,
    /// In seconds.
    pub elapsed: Mean,
    pub each_elapsed: Vec<f64>,
    pub usage: Option<Usage>,
    pub lacks_kernel: bool,
    pub thread_names: BTreeMap<Task, String>,
}

impl Tally {
    pub fn add(&mut self, measurement: Measurement, scaling: Scaling) {
        self.elapsed.add(measurement.elapsed.as_secs_f64());
        self.each_elapsed.push(measurement.elapsed.as_secs_f64());
        self.usage = measurement.usage;
        self.lacks_kernel |= measurement.lacks_kernel;
        self.thread_names.extend(measurement.thread_names);
        for (key, reading) in measurement.readings {
            let row = self.rows.entry(key).or_default();
            let Some(reading) = reading else { continue };
            let enabled = reading.enabled.as_nanos() as f64;
            let running = reading.running.as_nanos() as f64;
            row.is_supported = true;
            row.enabled.add(enabled);
            row.running.add(running);
            if running == enabled || scaling == Scaling::None {
                row.count.add(reading.count as f64);
            } else if running > 0.0 {
                row.count.add(reading.count as f64 * enabled / running);
            }
        }
    }

    pub fn runs(&self) -> usize {
        self.each_elapsed.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_mean_and_its_error_are_those_of_the_textbook() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let samples: Vec<_> = (0..random.usize(2..50)).map(|_| 1e12 + 1e4 * random.f64()).collect();
            let mut mean = Mean::default();
            for &sample in &samples {
                mean.add(sample);
            }
            let count = samples.len() as f64;
            let expected = samples.iter().sum::<f64>() / count;
            let variance = samples.iter().map(|sample| (sample - expected).powi(2)).sum::<f64>() / (count - 1.0);
            assert!((mean.value - expected).abs() < 0.01);
            assert!((mean.standard_error() - (variance / count).sqrt()).abs() < 0.01);
        }
    }
}

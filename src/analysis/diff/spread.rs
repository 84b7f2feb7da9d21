//! Tells a change from the spread between runs, by Student's t-test.

use statrs::distribution::{ContinuousCDF, StudentsT};

/// How far the difference between two sides' means would stray by chance.
#[derive(Clone, Copy, Debug)]
pub(super) struct Spread {
    standard_error: f64,
    degrees_of_freedom: f64,
}

impl Spread {
    /// From each run's figure. Two builds that do not differ have the same spread, so both sides estimate it together.
    /// One run a side shows none.
    pub fn of(sides: [Vec<f64>; 2]) -> Option<Self> {
        let [count_a, count_b] = sides.each_ref().map(|runs| runs.len() as f64);
        let degrees_of_freedom = count_a + count_b - 2.0;
        if degrees_of_freedom < 1.0 {
            return None;
        }
        let mut squares = 0.0;
        for runs in &sides {
            let mean = runs.iter().sum::<f64>() / runs.len() as f64;
            squares += runs.iter().map(|figure| (figure - mean).powi(2)).sum::<f64>();
        }
        let standard_error = (squares / degrees_of_freedom * (1.0 / count_a + 1.0 / count_b)).sqrt();
        Some(Self { standard_error, degrees_of_freedom })
    }

    /// The least difference that chance alone exceeds no more often than `chance`.
    pub fn least_difference(self, chance: f64) -> f64 {
        self.distribution().map_or(f64::INFINITY, |distribution| distribution.inverse_cdf(1.0 - chance))
            * self.standard_error
    }

    /// Whether chance alone gives that much of a difference, in its direction, less often than `chance`.
    pub fn is_exceeded_by(self, difference: f64, chance: f64) -> bool {
        let deviations = difference.abs() / self.standard_error;
        difference != 0.0 && self.distribution().is_some_and(|distribution| distribution.sf(deviations) < chance)
    }

    fn distribution(self) -> Option<StudentsT> {
        StudentsT::new(0.0, 1.0, self.degrees_of_freedom).ok()
    }
}

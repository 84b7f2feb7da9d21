//! Compares a profile's summary with what `lives.c` says that the kernel counted.

use serde_json::Value;

pub struct Books {
    /// What each figure is of, the id of that, and milliseconds.
    counted: Vec<(String, u64, f64)>,
    pub summary: Value,
}

fn milliseconds(nanoseconds: &Value) -> f64 {
    nanoseconds.as_f64().unwrap_or(0.0) / 1e6
}

impl Books {
    pub fn new(printed: &str, summary: Value) -> Self {
        let figure = |line: &str| {
            let [what, id, nanoseconds] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
            (what.to_owned(), id.parse().unwrap(), nanoseconds.parse::<f64>().unwrap() / 1e6)
        };
        Self { counted: printed.lines().map(figure).collect(), summary }
    }

    fn counted(&self, what: &str) -> Vec<(u64, f64)> {
        let figures: Vec<_> = self.counted.iter().filter(|row| row.0 == what).map(|row| (row.1, row.2)).collect();
        assert!(!figures.is_empty(), "the fixture printed no `{what}`");
        figures
    }

    fn sum(&self, key: &str, id: u64, field: &str) -> f64 {
        let threads = self.summary["threads"].as_array().unwrap().iter();
        threads.filter(|thread| thread[key] == id).map(|thread| thread[field].as_f64().unwrap()).sum()
    }

    fn period(&self) -> f64 {
        1000.0 / self.summary["frequency"].as_f64().unwrap()
    }

    /// In milliseconds.
    pub fn unsampled(&self, cause: &str) -> f64 {
        milliseconds(&self.summary["unsampled_by_cause"][cause])
    }

    /// The percentage of all CPU time that is in samples.
    pub fn sampled_of_all(&self) -> f64 {
        100.0 * self.summary["samples"].as_f64().unwrap() * self.period() / self.counted("all")[0].1
    }

    /// The least percentage that any `steady` or `spawner` thread has of its CPU time in samples.
    pub fn least_sampled(&self, what: &str) -> f64 {
        let share = |(tid, counted)| 100.0 * self.sum("tid", tid, "samples") * self.period() / counted;
        self.counted(what).into_iter().map(share).fold(f64::MAX, f64::min)
    }

    /// The most milliseconds by which any such thread's samples fall short of 95% of its time.
    pub fn most_missing(&self, what: &str) -> f64 {
        let missing = |(tid, counted): (u64, f64)| 0.95 * counted - self.sum("tid", tid, "samples") * self.period();
        self.counted(what).into_iter().map(missing).fold(0.0, f64::max)
    }

    /// Sampled and unsampled time add up to the kernel's figure for everything, within that percentage.
    #[track_caller]
    pub fn assert_balanced(&self, margin: f64) {
        let (logged, counted) = (milliseconds(&self.summary["on_cpu_ns"]), self.counted("all")[0].1);
        assert!((100.0 * logged / counted - 100.0).abs() <= margin, "{logged} of {counted} ms: {}", self.summary);
    }

    /// The same for each process, within that percentage and 25 ms: a parent's sum for its children moves in ticks.
    #[track_caller]
    pub fn assert_each_process_balanced(&self, margin: f64) {
        for (pid, counted) in self.counted("process") {
            let logged = self.sum("pid", pid, "on_cpu_ns") / 1e6;
            let is_near = (logged - counted).abs() <= 25.0 + counted * margin / 100.0;
            assert!(is_near, "process {pid} has {logged} of {counted} ms: {}", self.summary);
        }
    }
}

//! Compares a profile's summary with what `lives.c` says that the kernel counted.

use serde_json::Value;

/// The CPU time that the kernel counted for a thread, a process or everything.
struct Counted {
    what: String,
    id: u64,
    milliseconds: f64,
}

pub struct Books {
    counted: Vec<Counted>,
    pub summary: Value,
}

fn milliseconds(nanoseconds: &Value) -> f64 {
    nanoseconds.as_f64().unwrap_or(0.0) / 1e6
}

impl Books {
    pub fn new(printed: &str, summary: Value) -> Self {
        let mut counted = Vec::new();
        for line in printed.lines() {
            let words: Vec<&str> = line.split(' ').collect();
            let [what, id, nanoseconds] = words[..] else { panic!("{line}") };
            let milliseconds = nanoseconds.parse::<f64>().unwrap() / 1e6;
            counted.push(Counted { what: what.to_owned(), id: id.parse().unwrap(), milliseconds });
        }
        Self { counted, summary }
    }

    /// There is at least one.
    fn counted(&self, what: &str) -> Vec<&Counted> {
        let figures: Vec<_> = self.counted.iter().filter(|figure| figure.what == what).collect();
        assert!(!figures.is_empty(), "the fixture printed no `{what}`");
        figures
    }

    fn counted_in_all(&self) -> f64 {
        self.counted("all")[0].milliseconds
    }

    /// The sum of a field over the summary's threads that have this `tid` or `pid`.
    fn sum(&self, key: &str, id: u64, field: &str) -> f64 {
        let threads = self.summary["threads"].as_array().unwrap().iter();
        threads.filter(|thread| thread[key] == id).map(|thread| thread[field].as_f64().unwrap()).sum()
    }

    /// The milliseconds that a thread has in samples.
    fn sampled(&self, tid: u64) -> f64 {
        self.sum("tid", tid, "samples") * self.period()
    }

    /// In milliseconds.
    fn period(&self) -> f64 {
        1000.0 / self.summary["frequency"].as_f64().unwrap()
    }

    /// In milliseconds.
    pub fn unsampled(&self, cause: &str) -> f64 {
        milliseconds(&self.summary["unsampled_by_cause"][cause])
    }

    /// The percentage of all CPU time that is in samples.
    pub fn sampled_of_all(&self) -> f64 {
        100.0 * self.summary["samples"].as_f64().unwrap() * self.period() / self.counted_in_all()
    }

    /// The least percentage that any `steady` or `spawner` thread has of its CPU time in samples.
    pub fn least_sampled(&self, what: &str) -> f64 {
        let mut least = f64::MAX;
        for thread in self.counted(what) {
            least = least.min(100.0 * self.sampled(thread.id) / thread.milliseconds);
        }
        least
    }

    /// The most milliseconds by which any such thread's samples fall short of 95% of its time.
    pub fn most_missing(&self, what: &str) -> f64 {
        let mut most: f64 = 0.0;
        for thread in self.counted(what) {
            most = most.max(0.95 * thread.milliseconds - self.sampled(thread.id));
        }
        most
    }

    /// Sampled and unsampled time add up to the kernel's figure for everything, within that percentage.
    #[track_caller]
    pub fn assert_balanced(&self, margin: f64) {
        let logged = milliseconds(&self.summary["on_cpu_ns"]);
        let counted = self.counted_in_all();
        assert!((100.0 * logged / counted - 100.0).abs() <= margin, "{logged} of {counted} ms: {}", self.summary);
    }

    /// The same for each process, within that percentage and 25 ms: a parent's sum for its children moves in ticks.
    #[track_caller]
    pub fn assert_each_process_balanced(&self, margin: f64) {
        for &Counted { id: pid, milliseconds: counted, .. } in self.counted("process") {
            let logged = self.sum("pid", pid, "on_cpu_ns") / 1e6;
            let is_near = (logged - counted).abs() <= 25.0 + counted * margin / 100.0;
            assert!(is_near, "process {pid} has {logged} of {counted} ms: {}", self.summary);
        }
    }
}

//! The books balance on kernels whose guards are not inherited.

use crate::books::Books;
use crate::folded::assert_at_least;
use crate::qemu::Guest;

/// When the host pauses an emulated CPU, its clock runs on while neither its timer nor the drain can. Such a run says
/// nothing about guards, so it is made again. A fault that shows in the same way is still there in the last run.
fn books(guest: &mut Guest, user: &str, scene: &str) -> Books {
    const RUNS: usize = 4;
    const LONGEST_PAUSE_MS: f64 = 20.0;
    let pinned = guest.with_true_times();
    let line = format!("rm -f out.*; {pinned} {user} nperf record -q -F 199 -o out.data lives {scene}");
    let mut run = 1;
    loop {
        let printed = guest.out(&line);
        let summary = serde_json::from_str(&guest.out("nperf report -i out.data --summary")).unwrap();
        let books = Books::new(&printed, summary);
        if run == RUNS || books.unsampled("timer_late") + books.unsampled("lost") <= LONGEST_PAUSE_MS {
            return books;
        }
        println!("the host disturbed run {run}: {}", books.summary["unsampled_by_cause"]);
        run += 1;
    }
}

fn assert_sampled_or_named(books: &Books, what: &str) {
    let missing = books.most_missing(what);
    let named = books.unsampled("timer_swapped") + books.unsampled("kernel");
    println!("{what}: {:.1}% sampled, {}", books.least_sampled(what), books.summary["unsampled_by_cause"]);
    // Each of the thread's two timers may also leave a period of 5 ms unfinished.
    assert!(missing <= named + 10.0, "{missing} ms are missing, and {named} ms have a cause");
}

pub fn random_workloads_balance(guest: &mut Guest) {
    for (user, seed) in [("", 1), ("as-user", 2)] {
        let books = books(guest, user, &format!("random {seed}"));
        books.assert_balanced(5.0);
        books.assert_each_process_balanced(5.0);
        assert_sampled_or_named(&books, "steady");
    }
}

pub fn a_spawner_is_sampled_or_the_cause_is_named(guest: &mut Guest) {
    for scene in ["forks", "threads", "later"] {
        let books = books(guest, "", scene);
        books.assert_balanced(8.0);
        assert_at_least(books.least_sampled("spawner"), 60.0);
        assert_sampled_or_named(&books, "spawner");
    }
}

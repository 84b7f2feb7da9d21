//! A machine with 64 CPUs, of which two are isolated, and a process with 1,001 threads.

use crate::folded::{Folded, assert_near};
use crate::qemu::Guest;

const CPUS: usize = 64;
const THREADS: usize = 1001;
/// What nperf opens besides events.
const OTHER_DESCRIPTORS: usize = 40;
const SECONDS: f64 = 8.0;

/// Starts the crowd as a plain user, with its busy thread on an isolated CPU. The files `pid` and `tid` have its ids.
pub fn start_crowd(guest: &mut Guest) {
    guest.out(
        "mkdir /sys/fs/cgroup/node; mkfifo announced; as-user crowd 999 62 >announced & echo $! >pid;
        read name tid <announced; echo $tid >tid",
    );
}

struct Recorded {
    stacks: Folded,
    said: String,
    descriptors: usize,
    /// The function calls that other CPUs sent to each of the isolated ones, while nperf was sampling.
    interrupts: Vec<u64>,
    own_cpus: String,
}

fn record(guest: &mut Guest, user: &str, flags: &str) -> Recorded {
    let calls = "grep CAL: /proc/interrupts | awk '{print $64, $65}'";
    let (stacks, outcome) = guest.record(&format!(
        "ulimit -n 100000; mkfifo -m 666 out.began out.done;
        {user} nperf record -v -F 99 -o out.folded {flags} -- sh -c 'echo >out.began; read _ <out.done' & nperf=$!;
        read _ <out.began; sleep 2; {calls}; sleep {SECONDS}; {calls};
        ls /proc/$nperf/fd | wc -l; grep -h Cpus_allowed_list /proc/$nperf/task/*/status | sort -u | cut -f2;
        echo >out.done; wait $nperf"
    ));
    let words: Vec<_> = outcome.out.split_whitespace().collect();
    let number = |index: usize| words[index].parse::<u64>().unwrap();
    Recorded {
        stacks,
        said: outcome.err,
        descriptors: number(4) as usize,
        interrupts: vec![number(2) - number(0), number(3) - number(1)],
        own_cpus: words[5..].join(" "),
    }
}

#[track_caller]
fn assert_recorded(recorded: &Recorded, layout: &str, most_descriptors: usize) {
    let Recorded { stacks, said, descriptors, interrupts, own_cpus } = recorded;
    println!("{layout}: {descriptors} descriptors, {interrupts:?} calls to the isolated CPUs");
    assert!(said.contains(&format!("{layout} events")), "{said}");
    assert!(*descriptors <= most_descriptors + OTHER_DESCRIPTORS, "{descriptors} descriptors");
    let hot = stacks.only(|frames| frames[0] == "hot").sampled().under(&["hot", "hot"]).whole();
    assert!(hot.seconds() > SECONDS / 3.0, "{stacks:?}");
    assert_near(hot.share(&["major_part"]), 70.0, 12.0);
    // Reading an event at each routine reading would send four a second. The kernel itself sends all CPUs a few.
    assert!(interrupts.iter().all(|&calls| calls < 2 * SECONDS as u64), "{interrupts:?}");
    assert_eq!(own_cpus, "0-61");
}

pub fn one_thread_takes_one_event(guest: &mut Guest) {
    assert_recorded(&record(guest, "as-user", "-t $(cat tid)"), "per-thread", 1);
}

pub fn a_plain_users_process_takes_one_for_each_thread_if_the_product_does_not_fit(guest: &mut Guest) {
    assert_recorded(&record(guest, "ulimit -n 4096; ulimit -l 65536; as-user", "-p $(cat pid)"), "per-thread", THREADS);
}

pub fn a_process_in_the_root_cgroup_takes_one_for_each_thread(guest: &mut Guest) {
    guest.out("cat pid >/sys/fs/cgroup/cgroup.procs");
    assert_recorded(&record(guest, "", "-p $(cat pid)"), "per-thread", THREADS);
}

pub fn a_process_in_a_cgroup_takes_a_few_for_each_cpu(guest: &mut Guest) {
    guest.out("cat pid >/sys/fs/cgroup/node/cgroup.procs");
    assert_recorded(&record(guest, "", "-p $(cat pid)"), "per-CPU", 2 * CPUS);
    let with_waits = record(guest, "", "--off-cpu -p $(cat pid)");
    assert_recorded(&with_waits, "per-CPU", 4 * CPUS);
    assert!(with_waits.stacks.whole().under(&["parked", "[off-cpu]"]).seconds() > 990.0 * SECONDS);
}

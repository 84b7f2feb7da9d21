//! An output that nobody reads holds up neither sampling, nor another output, nor a signal.

use std::fs;
use std::time::{Duration, Instant};

use crate::harness::{Lab, Running, assert_at_least, sleep_ms, wait_until};

const STACKS: &str = "main;parse 30\nmain;hash 20\n";

/// Reads a FIFO to its end. This fails, rather than hangs, if nperf never gets to it.
fn drain(lab: &Lab, fifo: &str) -> String {
    lab.out(&format!("timeout 20 cat {fifo}"))
}

/// How many files there are with the name that a dump to `out.folded` gets.
fn dump_count(lab: &Lab) -> usize {
    let names = fs::read_dir(lab.path(".")).unwrap().map(|entry| entry.unwrap().file_name());
    names.filter(|name| name.to_string_lossy().starts_with("out-")).count()
}

/// Sends SIGUSR1, and waits for the dump's file.
fn dump(lab: &Lab, nperf: &Running) {
    let earlier_dumps = dump_count(lab);
    nperf.signal(libc::SIGUSR1);
    wait_until("the dump's file is written", || dump_count(lab) > earlier_dumps);
    // The thread for the pipe starts after the one for the file.
    sleep_ms(200);
}

/// A recording with a dump that has written its file, and is stuck at `unread.folded`.
fn recording_with_stalled_dump(lab: &Lab) -> Running {
    lab.build("shares.c", "");
    lab.out("mkfifo unread.folded");
    let nperf = lab.start("nperf record -o unread.folded -o out.folded ./shares 60000").until_sampling();
    dump(lab, &nperf);
    nperf
}

#[test]
fn the_pipes_of_a_recording_can_be_read_in_any_order() {
    let lab = Lab::new();
    lab.build("shares.c", "");
    lab.out("mkfifo first.folded second.folded");
    let nperf = lab.start("nperf record -o first.folded -o second.folded -o out.folded ./shares 300");

    wait_until("the file is written", || lab.path("out.folded").exists());
    assert_at_least(lab.folded("out.folded").sampled().seconds(), 0.2);
    assert_eq!(drain(&lab, "second.folded"), lab.read("out.folded"));
    assert_eq!(drain(&lab, "first.folded"), lab.read("out.folded"));
    let said = nperf.finish().succeeded().err;
    assert!(said.contains("wrote out.folded, first.folded, second.folded"), "{said}");
}

#[test]
fn the_pipes_of_a_report_can_be_read_in_any_order() {
    let lab = Lab::offline();
    lab.write("in.folded", STACKS);
    lab.out("mkfifo first.svg second.folded");
    let nperf = lab.start("nperf report -i in.folded -o first.svg -o second.folded");

    assert!(drain(&lab, "second.folded").contains("main;parse 30"));
    assert!(drain(&lab, "first.svg").contains("</svg>"));
    nperf.finish().succeeded();
}

#[test]
fn a_diff_writes_its_file_though_nobody_reads_its_pipe() {
    let lab = Lab::offline();
    lab.write("in.folded", STACKS);
    lab.out("mkfifo unread.svg");
    let nperf = lab.start("nperf diff in.folded in.folded -o unread.svg -o out.md");

    wait_until("the file is written", || lab.path("out.md").exists());
    assert!(lab.read("out.md").contains("No function changed."));
    assert!(drain(&lab, "unread.svg").contains("</svg>"));
    nperf.finish().succeeded();
}

#[test]
fn sigterm_saves_the_recording_though_a_dump_is_stalled() {
    let lab = Lab::new();
    let nperf = recording_with_stalled_dump(&lab);

    let began = Instant::now();
    nperf.signal(libc::SIGTERM);
    let outcome = nperf.finish();
    assert!(began.elapsed() < Duration::from_secs(10), "it took {:?}", began.elapsed());
    assert!(outcome.code == Some(1) && outcome.err.contains("not whole"), "{outcome:?}");
    assert!(lab.folded("out.folded").mentioning("major_part").weight() > 0);
}

#[test]
fn later_dumps_write_their_files_and_pass_a_stalled_pipe_by() {
    let lab = Lab::new();
    let nperf = recording_with_stalled_dump(&lab);
    dump(&lab, &nperf);
    dump(&lab, &nperf);

    // The first dump has waited all along.
    assert!(drain(&lab, "unread.folded").contains("major_part"));
    nperf.signal(libc::SIGINT);
    assert!(drain(&lab, "unread.folded").contains("major_part"));
    let said = nperf.finish().succeeded().err;
    assert_eq!(said.matches("cannot dump to unread.folded").count(), 2, "{said}");
}

#[test]
fn top_goes_on_printing_tables_though_a_save_is_stalled() {
    let lab = Lab::new();
    lab.build("shares.c", "");
    lab.out("mkfifo unread.folded");
    lab.write("top.sh", "exec ./nperf top --interval 100ms -o unread.folded -o out.folded ./shares 60000 > tables");
    let nperf = lab.start("sh top.sh").until_sampling();
    nperf.signal(libc::SIGUSR1);
    wait_until("the file is saved", || lab.path("out.folded").exists());

    let table_count = || lab.read("tables").matches("threads: ").count();
    let earlier_tables = table_count();
    wait_until("more tables are printed", || table_count() > earlier_tables + 2);
    assert!(drain(&lab, "unread.folded").contains("major_part"));
}

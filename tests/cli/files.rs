//! No file is destroyed, and no recording lost.

use std::fs;

use crate::harness::{Lab, assert_at_least, assert_near, sleep_ms, wait_until};

fn lab() -> Lab {
    let lab = Lab::new();
    lab.build("shares.c", "");
    lab
}

fn seconds(lab: &Lab, name: &str) -> f64 {
    lab.summary(name)["on_cpu_ns"].as_f64().unwrap() / 1e9
}

fn names(lab: &Lab, part: &str) -> Vec<String> {
    lab.file_names().into_iter().filter(|name| name.contains(part)).collect()
}

#[test]
fn the_native_format_displaces_only_recordings() {
    let lab = Lab::new();
    lab.write("main.c", "int main(void) {}");
    lab.write("notes.old", "my notes");
    lab.write("empty", "");
    lab.write("perfs", "PERFILE2 and so on");
    for name in ["empty", "perfs", "perfs", "perfs", "notes"] {
        lab.out(&format!("nperf record -o {name} true"));
    }
    for name in ["main.c", "notes"] {
        let outcome = lab.run(&format!("nperf record -o {name} touch ran"));
        assert!(outcome.code == Some(1) && outcome.err.contains("another name"), "{outcome:?}");
    }
    assert_eq!([lab.read("main.c"), lab.read("notes.old")], ["int main(void) {}", "my notes"]);
    assert!(!lab.path("ran").exists());
}

#[test]
fn no_command_replaces_its_input_under_any_name() {
    let lab = Lab::offline();
    lab.write("in.folded", "t;f 1\nt;g 2\n");
    lab.out("ln -s in.folded link.svg");
    lab.out("nperf report -i in.folded -o a.data");
    lab.out("nperf report -i in.folded -o a.data");
    for line in [
        "nperf report -i in.folded --focus g -o ./in.folded",
        "nperf report -i in.folded -o link.svg",
        "sh -c './nperf report -i - -o in.folded <in.folded'",
        "nperf report -i a.data.old -o a.data",
        "nperf inject -i a.data -o a.data",
        "nperf diff a.data in.folded -o link.svg",
    ] {
        let outcome = lab.run(line);
        assert!(outcome.code == Some(2) && outcome.err.contains("is an input"), "{line}: {outcome:?}");
    }
    assert_eq!(lab.read("in.folded"), "t;f 1\nt;g 2\n");
}

#[test]
fn every_recording_under_the_default_name_is_kept() {
    let lab = lab();
    lab.out("ln -s nperf perf");
    for (program, stem) in [("./nperf", "nperf"), ("./perf", "perf")] {
        let said = [100, 200, 300, 400].map(|ms| lab.run(&format!("{program} record ./shares {ms}")).succeeded().err);
        assert!(!said[0].contains("kept") && said[3].contains(&format!("kept an earlier recording as {stem}-2")));
        let kept = names(&lab, ".data").into_iter().filter(|name| name.starts_with(stem));
        let mut tenths: Vec<_> = kept.map(|name| (seconds(&lab, &name) * 10.0).round() as u32).collect();
        tenths.sort_unstable();
        assert_eq!(tenths, [1, 2, 3, 4]);
    }
    assert_near(seconds(&lab, "perf.data.old"), 0.3, 0.04);
}

#[test]
fn a_second_writer_of_one_output_is_refused() {
    let lab = lab();
    lab.write("in.folded", "t;f 1\n");
    let first = lab.start("nperf record -o out.data -o out.html ./shares 1000").until_sampling();
    for second in ["record -o out.data touch ran", "top -o out.html touch ran", "report -i in.folded -o out.data"] {
        let outcome = lab.run(&format!("nperf {second}"));
        assert!(outcome.code == Some(1) && outcome.err.contains("another nperf"), "{outcome:?}");
    }
    lab.out("nperf record -o other.data true");
    first.finish().succeeded();
    assert_near(seconds(&lab, "out.data"), 1.0, 0.1);
    assert!(!lab.path("ran").exists());
}

#[test]
fn an_output_that_is_deleted_or_emptied_meanwhile_is_written_again() {
    let lab = lab();
    let recorder = lab.start("nperf record -o out.data ./shares 2500").until_sampling();
    let is_there = || fs::metadata(lab.path("out.data")).is_ok_and(|facts| facts.len() > 0);
    wait_until("it is written", is_there);
    fs::remove_file(lab.path("out.data")).unwrap();
    wait_until("it is back", is_there);
    lab.write("out.data", "");
    assert!(recorder.finish().succeeded().err.contains("wrote out.data"));
    assert_eq!(lab.summary("out.data")["warnings"], serde_json::json!([]));
    assert_near(seconds(&lab, "out.data"), 2.5, 0.1);

    lab.out("mkdir gone");
    let outcome = lab.run("nperf record -o gone/out.data sh -c 'sleep 0.2; rm -r gone'");
    assert!(outcome.code == Some(1) && !outcome.err.contains("wrote"), "{outcome:?}");
}

#[test]
fn a_history_is_on_disk_at_every_moment_and_stays_within_twice_its_length() {
    let lab = lab();
    let target = lab.start("./shares 60000").with_threads(1);
    let recorder = lab.start(&format!("nperf record --history 2s -o out.data -p {}", target.pid())).until_sampling();
    sleep_ms(2500);
    for _ in 0..10 {
        sleep_ms(330);
        let summary = lab.summary("out.data");
        let ends_at = summary["started_unix_ns"].as_f64().unwrap() + summary["duration_ns"].as_f64().unwrap();
        assert_at_least(ends_at / 1e9, std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64() - 1.0);
        assert_near(summary["samples"].as_f64().unwrap() / 1000.0, 2.8, 1.2);
    }
    recorder.interrupt().succeeded();
    assert_near(seconds(&lab, "out.data"), 2.0, 0.2);
    assert_eq!(names(&lab, "out.data"), ["out.data"]);
}

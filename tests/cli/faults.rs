//! Kills, stalls, damage and tight limits: nothing is lost, or nothing is lost in silence.

use std::fs;
use std::io::Read;

use crate::harness::{Lab, Running, assert_at_least, assert_near, fixture, sleep_ms};

fn busy_target(lab: &Lab) -> Running {
    lab.build("shares.c", "");
    lab.start("./shares 600000").with_threads(1)
}

fn cpu_seconds(process: &Running) -> f64 {
    nperf_sampler::sys::process_cpu_time(nperf_sampler::Pid(process.pid())).unwrap().as_secs_f64()
}

#[test]
fn after_sigkill_all_but_the_last_second_opens_with_names_and_a_warning() {
    let lab = Lab::new();
    let mut target = busy_target(&lab);
    let recorder = lab.start(&format!("nperf record -o out.data -p {}", target.pid())).until_sampling();
    let before = cpu_seconds(&target);
    sleep_ms(1500);
    let used = cpu_seconds(&target) - before;
    assert!(lab.run("nperf report -i out.data").succeeded().err.contains("still being written"));
    recorder.signal(libc::SIGKILL);
    recorder.finish();
    assert!(target.is_alive());
    fs::remove_file(lab.path("shares")).unwrap();
    assert!(lab.run("nperf report -q -i out.data -o out.folded").succeeded().err.contains("warning"));
    assert!(lab.folded("out.folded").whole().under(&["main", "round_trip"]).seconds() > used - 1.0);
}

#[test]
fn kept_and_lost_samples_add_up_when_nperf_is_stalled() {
    let lab = Lab::new();
    let target = busy_target(&lab);
    let before = cpu_seconds(&target);
    let recorder = lab.start(&format!("nperf record -F 2000 -o out.data -p {}", target.pid())).until_sampling();
    for signal in [libc::SIGSTOP, libc::SIGCONT] {
        recorder.signal(signal);
        sleep_ms(800);
    }
    let used = cpu_seconds(&target) - before;
    assert!(recorder.interrupt().succeeded().err.contains("lost"));
    let summary = lab.summary("out.data");
    let [kept, lost, time] = ["samples", "lost_samples", "on_cpu_ns"].map(|key| summary[key].as_f64().unwrap());
    assert!(lost > 300.0);
    assert_near((kept + lost) / 2000.0, used, 0.15);
    assert_near(time / 1e9, used, 0.15);
}

#[test]
fn an_output_that_does_not_fit_is_named_and_leaves_the_others_and_no_half_file() {
    let lab = Lab::new();
    lab.build("shares.c", "");
    let outcome = lab.run(
        "prlimit --fsize=4000 ./nperf record -F 5000 -o a.data -o a.html -o a.folded -e task-clock:u ./shares 900",
    );
    assert!(outcome.code == Some(1) && outcome.err.contains("a.data") && outcome.err.contains("a.html"), "{outcome:?}");
    assert!(lab.folded("a.folded").seconds() > 0.7);
    assert_eq!(lab.file_names(), ["a.data", "a.folded", "nperf", "shares"]);
}

#[test]
fn without_lockable_memory_it_samples_in_smaller_rings_and_says_so() {
    let lab = Lab::new().unprivileged();
    lab.build("shares.c", "");
    let said = lab.run("prlimit --memlock=0 ./nperf record -q -o out.folded ./shares 500").succeeded().err;
    assert!(said.contains("ulimit -l"), "{said}");
    assert!(lab.folded("out.folded").share(&["main", "round_trip"]) > 95.0);
}

#[test]
fn too_few_descriptors_are_refused_with_the_limit_to_raise() {
    let lab = Lab::new().unprivileged();
    lab.build("spawner.c", "");
    let target = lab.start("./spawner 300").with_threads(1);
    for limit in [8, 12, 16, 40, 200] {
        let outcome =
            lab.run(&format!("prlimit --nofile={limit} ./nperf record -d 0.1 -o a.folded -p {}", target.pid()));
        assert!(outcome.code == Some(1) && outcome.err.contains("ulimit -n"), "{limit}: {outcome:?}");
    }
}

#[test]
fn a_target_that_exits_or_execs_while_being_attached_to_is_refused_or_named_rightly() {
    let lab = Lab::new();
    lab.build("shares.c", "-no-pie");
    let mut seconds_checked = 0.0;
    for round in 0..12 {
        let next = if round % 2 == 0 { "exec ./shares 60" } else { "exit" };
        let target = lab.start(&format!("sh -c 'sleep 0.0{:02}; {next}'", 3 * round));
        let outcome = lab.run(&format!("nperf record -o out.folded -p {}", target.pid()));
        if outcome.code == Some(0) {
            let stacks = lab.folded("out.folded").under(&["shares"]).sampled();
            // A shorter stretch may be all in the loader.
            if stacks.seconds() >= 0.03 {
                assert!(stacks.share(&["main", "round_trip"]) > 80.0, "{stacks:?}");
                seconds_checked += stacks.seconds();
            }
        } else {
            assert!(outcome.code == Some(1) && outcome.err.contains(&target.pid().to_string()), "{outcome:?}");
        }
    }
    assert!(seconds_checked > 0.0, "nperf never attached in time to sample the new program");
}

#[test]
fn ten_times_as_long_a_recording_takes_the_same_memory() {
    let lab = Lab::new();
    let target = busy_target(&lab);
    let recorder =
        lab.start(&format!("nperf record -F 10000 -e task-clock:u -o out.data -p {}", target.pid())).until_sampling();
    sleep_ms(1500);
    let early = recorder.resident_bytes();
    sleep_ms(13_500);
    let late = recorder.resident_bytes();
    assert!(late < early + (6 << 20), "{early} bytes, then {late}");
    recorder.interrupt().succeeded();
    assert_at_least(lab.summary("out.data")["samples"].as_f64().unwrap(), 30_000.0);
}

#[test]
fn a_threads_name_stays_text_in_every_output() {
    let lab = Lab::new();
    lab.build("odd_name.c", "");
    let said = lab
        .run("nperf record -o a.folded -o a.svg -o a.html -o a.speedscope.json -o a.data ./odd_name")
        .succeeded()
        .err;
    assert!(lab.folded("a.folded").only(|frames| frames[0].contains("<b>")).share(&["main"]) > 95.0);
    assert!(!lab.read("a.svg").contains("<b>") && !lab.read("a.html").contains("[2J;<b>"));
    serde_json::from_str::<serde_json::Value>(&lab.read("a.speedscope.json")).unwrap();
    let printed = [said, lab.out("nperf report -i a.data"), lab.out("nperf script -i a.data"), lab.read("a.svg")];
    for text in printed {
        assert!(!text.is_empty() && !text.contains('\x1b'), "{text}");
    }
}

#[test]
fn a_profile_holds_no_stack_memory() {
    let lab = Lab::new();
    lab.build("secret.c", "");
    assert!(lab.record("./secret").share(&["main"]) > 90.0);
    // The sections are deflated, so try to inflate from every offset.
    let stored = fs::read(lab.path("out.data")).unwrap();
    let mut plain = Vec::new();
    for offset in 0..stored.len() {
        let _ = flate2::read::DeflateDecoder::new(&stored[offset..]).take(1 << 20).read_to_end(&mut plain);
    }
    let text = String::from_utf8_lossy(&[plain, stored].concat()).into_owned();
    assert!(text.contains("secret.c") && !text.contains("hunter2!"));
}

#[test]
fn a_profile_of_the_first_format_version_opens_whole() {
    let lab = Lab::offline();
    fs::copy(fixture("version-1.data"), lab.path("old.data")).unwrap();
    let outcome = lab.run("nperf report -q -i old.data -o old.folded").succeeded();
    assert_eq!(lab.read("old.folded"), fs::read_to_string(fixture("version-1.folded")).unwrap());
    assert!(outcome.err.contains("4 samples lost"), "{}", outcome.err);
    let script = lab.out("nperf script -i old.data -F tid,cpu,time,period");
    assert_eq!(script.lines().filter(|line| line.contains(" 5.")).count(), 300);
    assert!(lab.out("nperf report -i old.data --lines bank::execute").contains("40"));
    let summary = lab.summary("old.data");
    let expected = fs::read(fixture("version-1.json")).unwrap();
    for (key, value) in serde_json::from_slice::<serde_json::Map<_, _>>(&expected).unwrap() {
        assert_eq!(summary[&key], value, "{key}");
    }
}

#[test]
fn doctor_tries_each_capability_and_gives_cures() {
    let lab = Lab::new().unprivileged();
    lab.build("shares.c", "-s");
    let target = lab.start("./shares 60000").with_threads(1);
    let found = lab.out(&format!("nperf doctor -p {}", target.pid()));
    let verdict = |topic: &str| found.lines().find(|line| line.contains(topic)).unwrap_or_else(|| panic!("{found}"));
    assert!(verdict("sampling").starts_with("yes") && verdict("debug info").starts_with("no"), "{found}");
    if nperf_sampler::procfs::sysctl("perf_event_paranoid") >= Some(2) {
        assert!(verdict("kernel frames").starts_with("no") && found.contains("perf_event_paranoid=1"), "{found}");
        assert!(found.contains("--cap-add") && found.contains("securityContext"));
    } else {
        assert!(!found.contains("perf_event_paranoid=1"), "{found}");
    }
    assert_eq!(lab.run("nperf doctor -p 4194303").code, Some(1));
}

#[test]
#[ignore = "needs root, to sample the kernel"]
fn doctor_finds_that_root_gets_kernel_frames() {
    let found = Lab::new().out("nperf doctor");
    assert!(found.contains("yes  kernel frames"), "{found}");
}

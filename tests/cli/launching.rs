//! A command starts as it would alone, and nothing keeps nperf from ending.

use std::fs::File;
use std::time::{Duration, Instant};

use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
use rustix::termios::{Action, tcflow};

use crate::harness::{Lab, Outcome, Running, assert_at_least, sleep_ms, wait_until};

const SHOW_STATE: &str = "grep -hE '^Sig(Ign|Blk)|^Cpus_allowed:|^Max ' /proc/self/status /proc/self/limits";

#[test]
fn a_command_has_the_signals_limits_descriptors_and_environment_that_it_would_have_alone() {
    let lab = Lab::new();
    let target = lab.start("sleep 60");
    for setup in ["env", "env --ignore-signal=PIPE,INT,TERM,USR1,XFSZ,BUS --block-signal=TERM,USR2"] {
        for probe in [SHOW_STATE, "ls /proc/self/fd", "env -u _"] {
            lab.write("start.sh", format!("ulimit -Sn 24; exec 7</dev/null 0<&-; exec {setup} \"$@\" {probe}"));
            let alone = lab.out("sh start.sh");
            assert!(!alone.is_empty(), "`{probe}` printed nothing");
            for beside in [String::new(), format!("-p {}", target.pid())] {
                assert_eq!(lab.out(&format!("sh start.sh ./nperf record -q -o out.data {beside} --")), alone);
            }
        }
    }
}

#[test]
#[ignore = "needs root and setcap"]
fn capabilities_neither_change_the_environment_nor_open_files_to_a_report() {
    let lab = Lab::new();
    lab.out("cp nperf capable");
    lab.out("setcap cap_perfmon,cap_dac_read_search+ep capable");
    lab.write("private", "main;hunter2 1\n");
    lab.out("chmod 600 private");
    let lab = lab.unprivileged();
    let seen = lab.out("env LD_LIBRARY_PATH=/opt/lib ./capable record -o out.data printenv LD_LIBRARY_PATH");
    assert_eq!(seen, "/opt/lib\n");
    let outcome = lab.run("./capable report -i private");
    assert!(outcome.err.contains("ermission denied") && !outcome.out.contains("hunter2"), "{outcome:?}");
}

#[test]
fn a_stopped_command_is_ended_with_the_recording() {
    let lab = Lab::new();
    let said = lab.run("nperf record -d 0.3 -o out.data sh -c 'kill -STOP $$; sleep 60'").succeeded().err;
    assert!(said.contains("wrote out.data") && !said.contains("yet to exit"), "{said}");
}

#[track_caller]
fn terminate(nperf: Running) -> Outcome {
    let began = Instant::now();
    nperf.signal(libc::SIGTERM);
    let outcome = nperf.finish();
    assert!(began.elapsed() < Duration::from_secs(10), "it took {:?}", began.elapsed());
    outcome
}

#[test]
fn sigterm_ends_every_command_though_the_target_ignores_it() {
    let lab = Lab::new();
    lab.build("shares.c", "");
    for command in ["record -o out.data", "top -o out.data", "serve --listen :0"] {
        let nperf = lab.start(&format!("nperf {command} env --ignore-signal=TERM ./shares 60000")).until_sampling();
        assert!(terminate(nperf).succeeded().err.contains("yet to exit"), "{command}");
        assert_at_least(lab.summary("out.data")["samples"].as_f64().unwrap(), 20.0);
    }
}

#[test]
fn sigterm_ends_it_though_its_terminal_is_suspended() {
    let lab = Lab::new();
    lab.build("shares.c", "");
    let target = lab.start("./shares 60000").with_threads(1);
    for command in ["top", "record"] {
        let terminal = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        unlockpt(&terminal).unwrap();
        let name = ptsname(&terminal, Vec::new()).unwrap().into_string().unwrap();
        let screen =
            File::from(rustix::fs::open(&name, rustix::fs::OFlags::NOCTTY, rustix::fs::Mode::empty()).unwrap());
        let line =
            format!("TERM=xterm exec ./nperf {command} -o {command}.data -p {} <{name} >{name} 2>&1", target.pid());
        let nperf = lab.start(&format!("sh -c '{line}'")).until_sampling();
        tcflow(&screen, Action::OOff).unwrap();
        sleep_ms(1200);
        terminate(nperf).succeeded();
        assert_at_least(lab.summary(&format!("{command}.data"))["samples"].as_f64().unwrap(), 500.0);
    }
}

#[test]
fn sigterm_ends_it_though_nobody_reads_one_output() {
    let lab = Lab::new();
    lab.out("mkfifo unread.folded");
    let outcome = terminate(lab.start("nperf record -o unread.folded -o out.html sleep 60").until_sampling());
    assert!(outcome.code == Some(1) && outcome.err.contains("not whole"), "{outcome:?}");
    assert!(lab.read("out.html").contains("</html>"));
}

#[test]
fn a_native_output_that_nobody_reads_holds_up_neither_sampling_nor_another_output() {
    let lab = Lab::new();
    lab.build("shares.c", "");
    lab.out("mkfifo late.data");
    let nperf = lab.start("nperf record -o late.data -o out.folded ./shares 1500");
    wait_until("the other output is written", || lab.path("out.folded").exists());
    assert_at_least(lab.folded("out.folded").sampled().seconds(), 1.4);
    lab.out("nperf report -i late.data -o late.folded");
    nperf.finish().succeeded();
    assert_eq!(lab.folded("late.folded"), lab.folded("out.folded"));
}

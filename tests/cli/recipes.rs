//! perf's command lines, through a link named `perf`. The recipes are the blocks of `docs/from-perf.md`.

use crate::harness::{Folded, Lab, Outcome, Running, sleep_ms};

fn linked(lab: Lab) -> Lab {
    std::os::unix::fs::symlink("nperf", lab.path("perf")).unwrap();
    lab
}

/// The two ways to do a project's job, in the order of their blocks.
#[derive(Clone, Copy)]
enum Way {
    PerfRecipe,
    NperfLine,
}

/// The script that the page gives for a project.
fn job(project: &str, way: Way) -> &'static str {
    let page = include_str!("../../docs/from-perf.md");
    let section = page.split("\n### ").find(|section| section.starts_with(project)).unwrap();
    let block = section.split("```sh\n").nth(1 + way as usize).unwrap();
    let (script, _) = block.split_once("```").unwrap();
    script
}

fn shell(lab: &Lab, variables: &str, script: &str) -> Running {
    // Where the Perl scripts are not installed, inferno's ports of them stand in.
    std::fs::create_dir_all(lab.path("ports")).unwrap();
    for (name, port) in [("stackcollapse-perf.pl", "inferno-collapse-perf"), ("flamegraph.pl", "inferno-flamegraph")] {
        let path = format!("ports/{name}");
        lab.write(&path, format!("#!/bin/bash\nexec {port} \"${{@/--color=/--colors=}}\"\n"));
        lab.out(&format!("chmod +x {path}"));
    }
    lab.write("job.sh", format!("set -e\nPATH=$PWD:$PATH:$PWD/ports\n{variables}\n{script}"));
    lab.start("sh job.sh")
}

/// Presses Ctrl-C during the first line, which records until then, and runs the rest.
#[track_caller]
fn with_interrupt(lab: &Lab, variables: &str, script: &str) {
    let (first, rest) = script.split_once('\n').unwrap();
    let recorder = shell(lab, variables, &format!("exec {first}")).until_sampling();
    sleep_ms(700);
    recorder.interrupt().succeeded();
    shell(lab, variables, rest).finish().succeeded();
}

fn workers(lab: &Lab, flags: &str) -> Running {
    lab.build("workers.c", &format!("-o node {flags}"));
    lab.start("./node").with_threads(3)
}

#[track_caller]
fn assert_has(lab: &Lab, file: &str, texts: &[&str]) {
    let content = lab.read(file);
    for text in texts {
        assert!(content.contains(text), "{file} lacks {text}");
    }
}

#[test]
fn firedancer_gets_a_page_of_some_threads_on_and_off_the_cpu() {
    let lab = linked(Lab::new());
    let node = workers(&lab, "");
    let variables = format!("TIDS={},{},", node.tids["sign:0"], node.tids["store:0"]);
    let older = "perf script record flamegraph -F 99 -t $TIDS\nperf script report flamegraph";
    let (record, _) = job("Firedancer", Way::PerfRecipe).split_once('\n').unwrap();
    let without_python = format!("{record}\nperf script report flamegraph");
    for script in [older, &without_python, job("Firedancer", Way::NperfLine)] {
        with_interrupt(&lab, &variables, script);
        assert_has(&lab, "flamegraph.html", &["</html>"]);
        std::fs::remove_file(lab.path("flamegraph.html")).unwrap();
    }
    let stacks = Folded::parse(&lab.out("./perf report -o - --format folded"));
    assert_eq!(stacks.threads(), ["sign:0", "store:0"]);
    assert!(stacks.under(&["storer", "write_batch"]).weight() > 0 && stacks.under(&["[off-cpu]"]).weight() > 0);
}

#[test]
#[ignore = "needs python3"]
fn firedancer_draws_with_a_script_of_its_own() {
    let lab = linked(Lab::new());
    let node = workers(&lab, "");
    std::fs::copy(crate::harness::fixture("list_events.py"), lab.path("flamegraph.py")).unwrap();
    let script = format!("{} > events.json < /dev/null", job("Firedancer", Way::PerfRecipe).trim_end());
    with_interrupt(&lab, &format!("TIDS={},", node.tids["store:0"]), &script);
    assert_has(&lab, "events.json", &["task-clock", "offcpu-time", "write_batch", "storer", "\"end\""]);
}

#[test]
fn grpc_counts_a_workers_events_into_the_file_that_held_its_recording() {
    let lab = linked(Lab::new());
    lab.out("./perf record -o worker-perf.data true");
    for arguments in ["", "-d -B -e task-clock"] {
        let line = format!("./perf stat {arguments} -o worker-perf.data echo --driver_port=10000 -d");
        assert_eq!(lab.out(&line), "--driver_port=10000 -d\n");
        assert_has(&lab, "worker-perf.data", &["# started on ", "task-clock", "seconds time elapsed"]);
    }
    assert_has(&lab, "worker-perf.data", &["LLC-load-misses"]);
    lab.out("./perf report -i worker-perf.data.old");
}

#[test]
fn moonbeam_keeps_the_threads_that_run_a_function() {
    let lab = linked(Lab::new());
    let node = workers(&lab, "-fno-omit-frame-pointer -Dwrite_batch=execute_in_transaction");
    for way in [Way::PerfRecipe, Way::NperfLine] {
        with_interrupt(&lab, &format!("PID={}", node.pid()), job("Moonbeam", way));
    }
    let kept = format!("thread-{}.script.data", node.tids["store:0"]);
    assert_eq!(lab.out("sh -c 'echo thread-*'").trim(), kept);
    for file in [&kept, "block.speedscope.json"] {
        assert_has(&lab, file, &["storer", "execute_in_transaction"]);
        assert!(!lab.read(file).contains("sign_batch"));
    }
}

#[test]
#[ignore = "needs node, and the speedscope package in NODE_PATH"]
fn speedscope_opens_the_text_of_one_thread() {
    let lab = linked(Lab::new());
    let node = workers(&lab, "");
    lab.out(&format!("./perf record -p {} sleep 0.5", node.pid()));
    lab.write("perf.script.data", lab.out(&format!("./perf script --no-inline --tid {}", node.tids["store:0"])));
    let importer = include_str!("../../src/format/tests/import_in_speedscope.js");
    let imported = Running::start(lab.command("node -e").args([importer, "perf.script.data"])).finish().succeeded().out;
    assert!(["store:0", "storer", "write_batch"].iter().all(|name| imported.contains(name)), "{imported}");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn moonbeams_injection_keeps_the_names_of_generated_code() {
    let lab = linked(Lab::new());
    lab.build("runtime.c", "");
    lab.out("./perf record -F 10000 -k mono ./runtime reuse");
    lab.out("./perf inject --jit --input perf.data --output perf.jit.data");
    let stacks = Folded::parse(&lab.out("./perf report --input perf.jit.data -o - --format folded"));
    crate::harness::assert_near(stacks.share(&["main", "enter", "second"]), 50.0, 10.0);
}

const LAUNCHED: &str = "WORKER=localhost:10000-worker COMMAND='./shares 500'";

fn diem(way: Way) {
    let lab = linked(Lab::new());
    let name = format!("node-{}", std::process::id());
    lab.build("workers.c", &format!("-o {name}"));
    let node = lab.start(&format!("./{name}")).with_threads(3);
    shell(&lab, &format!("PID={} NAME={name} DURATION=1", node.pid()), job("Diem", way)).finish().succeeded();
    assert_has(&lab, "node.svg", &["signer", "sign_batch"]);
}

fn launching(project: &str, way: Way) -> Lab {
    let lab = linked(Lab::new());
    lab.build("shares.c", "");
    shell(&lab, LAUNCHED, job(project, way)).finish().succeeded();
    lab
}

#[test]
fn diem_grpc_and_ethrex_each_take_one_line() {
    diem(Way::NperfLine);
    assert_has(&launching("gRPC", Way::NperfLine), "index.html", &["10000-worker.html", "major_part"]);
    assert_has(&launching("ethrex", Way::NperfLine), "ethrex.svg", &["Ethrex Flamegraph", "round_trip", "major_part"]);
}

#[test]
#[ignore = "needs stackcollapse-perf.pl and flamegraph.pl, or inferno"]
fn the_perl_recipes_of_diem_and_grpc_run_unchanged() {
    diem(Way::PerfRecipe);
    assert_has(&launching("gRPC", Way::PerfRecipe), "localhost:10000-worker.svg", &["round_trip", "major_part"]);
}

#[test]
#[ignore = "needs flamegraph and inferno"]
fn the_recipe_of_ethrex_runs_unchanged() {
    let lab = launching("ethrex", Way::PerfRecipe);
    assert_has(&lab, "ethrex.svg", &["Ethrex Flamegraph", "round_trip", "major_part"]);
    assert_has(&lab, "flamegraph.svg", &["major_part"]);
    assert!(!std::fs::read(lab.path("perf.data")).unwrap().starts_with(b"PERFILE2"), "the real perf ran");
    lab.out("env PERF=./nperf flamegraph -o unlinked.svg -- ./shares 300");
    assert_has(&lab, "unlinked.svg", &["round_trip", "major_part"]);
}

#[test]
fn flags_that_change_nothing_are_accepted_as_perf_spells_them() {
    let lab = linked(Lab::new());
    for flags in ["-z", "-gz3 -F997 -F 99", "-NB --call-graph=dwarf -g -g", "--aio=2 --affinity cpu -qsF 99 -q"] {
        assert_eq!(lab.out(&format!("./perf record {flags} echo -z3 --data")), "-z3 --data\n");
    }
    let node = workers(&lab, "");
    lab.out(&format!("./perf --no-pager record -gp {} sleep 0.3", node.pid()));
    assert!(lab.out("./perf script -f -f -aI --inline --demangle").contains("sign_batch"));
    assert!(lab.out("./perf report --stdio -n -g none -w 5,5 --no-children").contains("sign_batch"));
    lab.out("./perf script report flamegraph -- --allow-download --template x.html");
    std::fs::remove_file(lab.path("flamegraph.html")).unwrap();
    lab.out("./perf script flamegraph -F 99 true");
    assert!(lab.path("flamegraph.html").exists());
}

#[test]
fn a_recording_can_be_piped_into_script() {
    let lab = linked(Lab::new());
    lab.build("shares.c", "");
    assert!(lab.out("sh -c './perf record -g -o - ./shares 200 | ./perf script'").contains("major_part"));
}

#[test]
fn what_nperf_cannot_do_is_refused_by_name() {
    let lab = linked(Lab::offline());
    let refusals = [
        ("trace true", "has no `trace`"),
        ("stat -d --topdown true", "--topdown"),
        ("stat record true", "has no `stat record`"),
        ("help probe", "has no `probe`"),
        ("record -d ./program", "perf's --data (-d)"),
        ("record -gd -- true", "perf's --data (-d)"),
        ("record --weight true", "perf's --weight"),
        ("record -D -1 true", "perf's --delay -1"),
        ("record -gb true", "perf's --branch-any"),
        ("record --switch-output=1s true", "--history"),
        ("script -s pl:draw", "not Perl"),
        ("script --show-mmap-events", "perf's --show-mmap-events"),
        ("report --sort comm,dso", "perf's --sort"),
        ("report -g graph,0.5", "-o FILE.html"),
        ("inject -s", "--off-cpu"),
    ];
    for (line, expected) in refusals {
        let Outcome { code, err, .. } = lab.run(&format!("./perf {line}"));
        assert!(code == Some(2) && err.contains(expected), "{line}: {code:?} {err}");
    }
    for line in ["version", "--version", "-v"] {
        assert!(lab.out(&format!("./perf {line}")).starts_with("nperf version "));
    }
    assert!(lab.out("./perf help").contains("record"));
}

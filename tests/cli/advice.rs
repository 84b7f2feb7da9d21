//! An empty or poor profile names its real cause, and following the advice cures it.

use std::time::{Duration, SystemTime};

use crate::harness::{Lab, assert_at_least};

#[test]
fn a_parent_whose_children_do_the_work_is_told_to_take_them_in() {
    let lab = Lab::new();
    lab.build("lives.c", "");
    let target = lab.start("./lives prefork").with_threads(1);
    let said = lab.run(&format!("nperf record -d 0.4 -o out.data -p {}", target.pid())).succeeded().err;
    assert!(said.contains("add --with-children") && !said.contains("probably idle"), "{said}");
    let stacks = lab.record(&format!("-d 0.5 --with-children -p {}", target.pid()));
    assert_at_least(stacks.under(&["main", "compute"]).seconds(), 0.4);
    assert!(!lab.run("nperf report -i out.data").succeeded().err.contains("--with-children"));
    assert!(lab.run("nperf record --with-children true").err.contains("add -p or --name"));
}

#[test]
#[ignore = "needs root, to make a set-uid program"]
fn a_program_that_gains_privileges_is_not_called_idle_and_can_be_attached_to() {
    let lab = Lab::new();
    lab.build("shares.c", "");
    lab.out("chmod u+s shares");
    let lab = lab.unprivileged();
    let said = lab.run("nperf record -o out.data ./shares 300").succeeded().err;
    assert!(said.contains("set-uid") && said.contains("as root with -p") && !said.contains("probably idle"), "{said}");
    assert_at_least(lab.summary("out.data")["unsampled_by_cause"]["gained_privileges"].as_f64().unwrap(), 2.5e8);
    let target = lab.start("./shares 60000");
    drop(lab);
    assert_at_least(Lab::new().record(&format!("-d 0.4 -p {}", target.pid())).share(&["main", "round_trip"]), 90.0);
}

#[test]
fn a_thread_name_longer_than_the_kernel_keeps_matches() {
    let lab = Lab::new();
    lab.build("lives.c", "-o tokio-runtime-worker");
    let stacks = lab.record("--thread tokio-runtime-worker ./tokio-runtime-worker threads");
    assert_at_least(stacks.under(&["tokio-runtime-w", "main"]).seconds(), 0.15);
    assert_at_least(lab.summary("out.data --thread tokio-runtime-worker")["samples"].as_f64().unwrap(), 150.0);
    let said = lab.run("nperf record -o out.data --thread other ./tokio-runtime-worker threads").succeeded().err;
    assert!(said.contains("only other threads") && !said.contains("probably idle"), "{said}");
}

#[test]
fn generated_code_gets_the_recipe_of_its_own_runtime() {
    let lab = Lab::new();
    lab.build("generated.c", "-ldl");
    for (library, recipe) in [
        ("libjvm.so", "DumpPerfMapAtExit"),
        ("libnode.so.1", "--perf-basic-prof"),
        ("libother.so", "/tmp/perf-PID.map"),
    ] {
        lab.build("plugin.c", &format!("-shared -fPIC -DNAME=work -o {library}"));
        let said = lab.run(&format!("nperf record -o out.data ./generated ./{library}")).succeeded().err;
        assert!(said.contains(recipe) && !said.contains("debug info") && !said.contains("unwind-tables"), "{said}");
        assert_eq!(said.contains("start node"), library.contains("node"), "{said}");
    }
    let said = lab.run("nperf record -d 0.1 -o out.data ./generated ./libjvm.so").succeeded().err;
    assert!(said.contains("jcmd ") && said.contains(" Compiler.perfmap"), "{said}");
}

#[test]
#[ignore = "needs root, to drop its capabilities"]
fn a_root_without_capabilities_is_not_told_to_be_root() {
    let lab = Lab::new().unprivileged();
    let target = lab.start("sleep 60");
    drop(lab);
    let lab = Lab::new();
    for command in ["record -d 0.1 -p", "doctor -p"] {
        let outcome = lab.run(&format!("setpriv --bounding-set -all ./nperf {command} {}", target.pid()));
        let said = outcome.out + &outcome.err;
        assert!(said.contains("--cap-add PERFMON") && !said.contains("as root") && !said.contains("setcap"), "{said}");
    }
    lab.out(&format!("setpriv --bounding-set -all,+perfmon ./nperf record -d 0.1 -p {}", target.pid()));
}

#[test]
fn lines_warn_of_a_source_that_is_newer_than_the_binary() {
    let lab = Lab::new();
    lab.write("spin.c", "#include <time.h>\nint main(void) { while (clock() < CLOCKS_PER_SEC / 10) {} }\n");
    lab.out("gcc -g spin.c -o spin");
    lab.record("./spin");
    let said = || lab.run("nperf report -i out.data --lines main").succeeded().err;
    assert!(!said().contains("newer"));
    let source = std::fs::File::options().write(true).open(lab.path("spin.c")).unwrap();
    source.set_modified(SystemTime::now() + Duration::from_secs(1)).unwrap();
    assert!(said().contains("spin.c is newer"));
}

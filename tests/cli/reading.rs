//! From a profile to an answer: trees, tasks, modules, places of waits, JSON, and a gate over several runs.

use serde_json::Value;

use crate::harness::{Lab, assert_at_least, assert_near, fixture};

#[track_caller]
fn json(lab: &Lab, line: &str) -> Value {
    serde_json::from_str(&lab.out(&format!("nperf {line} --json"))).unwrap()
}

/// The percentage at the start of the first line that has the text.
#[track_caller]
fn share(table: &str, text: &str) -> f64 {
    let line = table.lines().find(|line| line.contains(text)).unwrap_or_else(|| panic!("no `{text}` in {table}"));
    line.split_whitespace().next().unwrap().trim_end_matches('%').parse().unwrap()
}

#[test]
fn trees_roots_modules_and_json_have_the_known_shares() {
    let lab = Lab::new();
    lab.build("shares.c", "");
    let all = lab.record("./shares 600");
    let report = |flags: &str| lab.out(&format!("nperf report -q -i out.data {flags}"));
    assert_near(share(&report("--callers major_part"), "round_trip"), 70.0, 5.0);
    assert_near(share(&report("--callees round_trip"), "minor_part"), 30.0, 5.0);
    assert_at_least(share(&report("--group-by module"), "  shares"), 90.0);

    report("--tidy -o tidy.folded");
    assert_eq!(lab.folded("tidy.folded").weight(), all.weight());
    assert_at_least(lab.folded("tidy.folded").share(&["shares", "main", "round_trip"]), 95.0);
    assert!(!lab.read("tidy.folded").contains("__libc_start"));
    let rooted = report("--root round_trip --skip wrapper --group-by none --format folded");
    assert!(rooted.lines().all(|line| line.starts_with("round_trip")) && rooted.contains("round_trip;major_part "));

    let table = json(&lab, "report -i out.data --limit 1");
    assert_eq!((&table["functions"][0]["function"], &table["weight"]), (&"major_part".into(), &all.weight().into()));
    let tree = json(&lab, "report -i out.data --callers major_part");
    assert_eq!((&tree["tree"][1]["function"], &tree["tree"][1]["level"]), (&"wrapper".into(), &1.into()));

    for flag in ["--callers", "--callees", "--root"] {
        let said = lab.run(&format!("nperf report -i out.data {flag} majr_part")).err;
        assert!(said.contains("similar functions: major_part"), "{said}");
    }
    assert!(lab.run("nperf report -i out.data --group-by task").err.contains("no stack is in a tokio task"));
}

#[test]
fn waits_are_ranked_by_their_place_with_a_parked_thread_apart() {
    let lab = Lab::new();
    lab.build("waits.c", "");
    let target = lab.start("./waits").with_threads(3);
    lab.out(&format!("nperf record --off-cpu -d 1.5 -o out.data -p {}", target.pid()));
    let table = lab.out("nperf report -q -i out.data --thread mixed");
    assert_near(share(&table, "in_sleep"), 45.0, 8.0);
    assert_near(share(&table, "in_poll"), 30.0, 8.0);

    let waits = json(&lab, "report -i out.data")["waits"].as_array().unwrap().clone();
    let is_idle =
        |name: &str| waits.iter().find(|wait| wait["place"].to_string().contains(name)).map(|wait| &wait["idle"]);
    assert_eq!([is_idle("in_poll"), is_idle("in_pause")], [Some(&false.into()), Some(&true.into())], "{waits:?}");
}

#[test]
#[ignore = "needs cargo and crates.io, to build a program with tokio"]
fn the_tasks_of_a_program_that_knows_nothing_of_nperf_become_roots() {
    let lab = Lab::new();
    let manifest = format!(
        "package = {{ name = 'tasks', edition = '2024' }}
         bin = [{{ name = 'tasks', path = '{}' }}]
         dependencies.tokio = {{ version = '=1.47.1', features = ['rt-multi-thread'] }}
         profile.dev.opt-level = 2",
        fixture("tasks.rs").display()
    );
    lab.write("Cargo.toml", manifest);
    lab.out("cargo build -q --target-dir target");
    lab.record("--off-cpu target/debug/tasks");
    lab.out("nperf report -i out.data --group-by task --tidy -o tasks.folded -o whole.data");
    let stacks = lab.folded("tasks.folded");
    for (task, seconds) in [("verify_blocks", 0.6), ("gossip", 0.2)] {
        let own = stacks.only(|frames| frames[0] == format!("[task:tasks::{task}]") && frames[1].contains(task));
        assert_near(own.seconds(), seconds, seconds * 0.2);
    }
    assert_eq!(lab.summary("whole.data")["weight"], lab.summary("out.data")["weight"]);
}

#[test]
fn a_gate_over_several_runs_fails_only_what_stands_out_from_their_spread() {
    let lab = Lab::offline();
    let runs = |name: &str, sizes: [u32; 4]| {
        let write = |size: u32| {
            lab.write(
                &format!("{name}{size}.folded"),
                format!("main;parse {}\nmain;reply {}\n", 31 * size, 29 * size + 1),
            );
            format!("{name}{size}.folded")
        };
        sizes.map(write).join(" ")
    };
    let base = runs("base", [900, 1000, 1100, 970]);
    let diff = |new: &str, flags: &str| lab.run(&format!("nperf diff --base {base} --new {new} {flags}"));
    let same = runs("same", [1120, 950, 1070, 1020]);
    let passed = diff(&same, "--fail-total-above 2% --absolute --fail-above 1%").succeeded().out;
    assert!(passed.contains("Passed: the whole changed by +4.8%, which may be noise."), "{passed}");

    let slower = runs("slower", [1750, 1900, 1800, 1950]);
    let failed = diff(&slower, "--fail-total-above 2% --json -o diff.html -o diff.svg -o diff.md");
    let verdict: Value = serde_json::from_str(&failed.out).unwrap();
    assert_eq!((failed.code, &verdict["whole"]["failed"]), (Some(1), &true.into()));
    assert_near(verdict["whole"]["change_percent"].as_f64().unwrap(), 86.4, 0.1);
    assert!(lab.read("diff.md").contains("Failed: the whole changed by +86.4%"));
    // No share has changed.
    diff(&slower, "--fail-above 1%").succeeded();
    assert_eq!(diff(&slower, "--absolute --fail-above 1%").code, Some(1));

    let repeated = diff("same950.folded same950.folded", "");
    assert!(repeated.code == Some(2) && repeated.err.contains("the same run"), "{repeated:?}");
}

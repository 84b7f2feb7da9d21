//! `report`, `diff`, `script` and `inject`, run as a user runs them.

use std::fs;
use std::io::Read;
use std::process::{Command, Stdio};

const TILES: &str =
    "bank;run;execute;hash 600\nbank;run;commit 100\nnet;run;poll;[off-cpu] 200\nnet;[truncated];copy 100\n";

struct Folder(tempfile::TempDir);

#[derive(Debug)]
struct Outcome {
    code: Option<i32>,
    out: String,
    err: String,
}

impl Folder {
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            fs::write(folder.path().join(name), text).unwrap();
        }
        Self(folder)
    }

    fn command(&self, program: &str, arguments: &str) -> Command {
        let mut command = Command::new(if program == "nperf" { env!("CARGO_BIN_EXE_nperf") } else { program });
        command.args(arguments.split(' ')).current_dir(&self.0).env_remove("DEBUGINFOD_URLS");
        command
    }

    fn nperf(&self, arguments: &str) -> Outcome {
        let output = self.command("nperf", arguments).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Outcome { code: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
    }

    /// The output of a command that must succeed.
    fn out(&self, arguments: &str) -> String {
        let outcome = self.nperf(arguments);
        assert_eq!(outcome.code, Some(0), "{arguments}: {}", outcome.err);
        outcome.out
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }
}

fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

#[test]
fn the_table_ranks_functions_and_says_nothing_else_when_quiet() {
    let folder = Folder::with(&[("a.folded", TILES)]);
    let Outcome { out, err, .. } = folder.nperf("report -q -i a.folded --stdio --no-children");
    let (waits, functions) = out.split_once("\n\n").unwrap();
    assert_eq!(waits.lines().skip(1).map(words).collect::<Vec<_>>(), [["20.0%", "200", "1", "poll"]]);
    let rows: Vec<_> = functions.lines().map(words).collect();
    assert_eq!(rows[1], ["60.0%", "600", "60.0%", "600", "0", "hash"]);
    assert_eq!(rows[2], ["20.0%", "200", "20.0%", "200", "200", "[off-cpu]"]);
    assert_eq!(err, "");
    assert!(folder.out("report -q -i a.folded --sort total --limit 1").lines().last().unwrap().ends_with(" run"));
}

#[test]
fn filters_apply_to_native_output_too() {
    let folder = Folder::with(&[("a.folded", TILES)]);
    folder.out("report -i a.folded --focus exec --hide ^run$ -o part.data");
    assert_eq!(folder.out("report -i part.data --format folded"), "bank;execute;hash 600\n");
    assert_eq!(folder.out("report -i a.folded --state blocked --format folded"), "net;run;poll;[off-cpu] 200\n");
}

#[test]
fn the_summary_lists_the_busiest_thread_first() {
    let folder = Folder::with(&[("a.folded", TILES)]);
    let summary: serde_json::Value = serde_json::from_str(&folder.out("report -i a.folded --summary")).unwrap();
    assert_eq!([&summary["samples"], &summary["truncated_samples"], &summary["lost_samples"]], [800, 100, 0]);
    assert_eq!([&summary["threads"][0]["name"], &summary["threads"][1]["name"]], ["bank", "net"]);
}

#[test]
fn a_filter_that_matches_nothing_lists_what_there_is() {
    let folder = Folder::with(&[("a.folded", TILES)]);
    for (filter, expected) in [("--thread verify", "threads: bank, net"), ("--focus executor", "functions: execute")] {
        let Outcome { err, .. } = folder.nperf(&format!("report -q -i a.folded {filter}"));
        assert!(err.contains("no samples match") && err.contains(expected), "{err}");
    }
}

#[test]
fn bad_usage_is_refused_by_name() {
    let folder = Folder::with(&[("a.folded", TILES)]);
    for (arguments, expected) in [
        ("report --focus a(b", "character 2"),
        ("report --thread net[", "character 4"),
        ("report --time 1s..soon", "character 5"),
        ("report --time 1s..2s", "no times"),
        ("script -F comm,brstack", "brstack"),
        ("script report syscall-counts", "name a Python file with -s"),
    ] {
        let Outcome { code, err, .. } = folder.nperf(&format!("{arguments} -i a.folded"));
        assert!(code == Some(2) && err.contains(expected), "{arguments}: {err}");
    }
}

#[test]
fn escape_codes_in_names_stay_text() {
    let folder = Folder::with(&[("a.folded", "t\x1b[2J;f\x1b[31m 9\n"), ("b.folded", "t;g\x1b[0m 9\n")]);
    for arguments in
        ["report -i a.folded", "report -i a.folded --lines f", "script -i a.folded", "diff a.folded b.folded"]
    {
        let out = folder.out(arguments);
        assert!(out.contains("f?[31m") && !out.contains('\x1b'), "{arguments}: {out}");
    }
}

#[test]
fn script_takes_fields_and_ends_quietly_on_a_closed_pipe() {
    let many: String = (0..5000).map(|at| format!("bank;run;function_{at} 1\n")).collect();
    let folder = Folder::with(&[("a.folded", &many)]);
    let script = folder.out("script -i a.folded --force -F -time,-ip,-dso,+pid");
    assert!(script.starts_with("bank 0/0 1 samples:\n\tfunction_0+0x0\n"));

    let mut command = folder.command("nperf", "script -i a.folded");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn inject_passes_the_profile_through() {
    let folder = Folder::with(&[("a.folded", TILES)]);
    folder.out("inject --jit -b --input a.folded --output perf.jit.data");
    assert_eq!(folder.out("report -i perf.jit.data --format folded"), folder.out("report -i a.folded --format folded"));
}

#[test]
fn diff_fails_on_a_regression_and_writes_every_format() {
    let folder = Folder::with(&[
        ("a.folded", "t;main;hash<a|b> 3000\nt;main;sign 7000\n"),
        ("b.folded", "t;main;hash<a|b> 9000\nt;main;sign 11000\n"),
    ]);
    let Outcome { code, out, .. } = folder.nperf("diff a.folded b.folded --fail-above 5% -o d.svg -o d.md");
    assert_eq!(code, Some(1));
    assert_eq!(
        words(out.lines().nth(4).unwrap()),
        ["30.0%", "45.0%", "+15.0", "30.0%", "45.0%", "+15.0", "!", "hash<a|b>"]
    );
    assert!(folder.read("d.md").contains("| **`hash<a\\|b>`** | 30.0% | 45.0% | +15.0 |"));
    assert!(folder.read("d.svg").contains("(9,000 samples, 45.00%; +15.00%)"));

    folder.out("diff a.folded b.folded --fail-above 15%");
    assert_eq!(folder.nperf("diff a.folded b.folded --fail-above 15% --absolute").code, Some(1));
    assert!(folder.out("diff a.folded b.folded --format markdown").contains("| function |"));
}

#[test]
fn diff_passes_noise_and_moved_unnamed_functions() {
    let folder = Folder::with(&[
        ("few.folded", "t;f 6\nt;g 4\n"),
        ("few2.folded", "t;f 4\nt;g 6\n"),
        ("timed.folded", "t;f 6018054\nt;g 5015045\n"),
        ("timed2.folded", "t;f 4012036\nt;g 7021063\n"),
        ("old.folded", "t;app+0x1000 5000\nt;read 5000\n"),
        ("new.folded", "t;app+0x1040 5000\nt;read 5000\n"),
    ]);
    for pair in ["few.folded few2.folded", "timed.folded timed2.folded", "old.folded new.folded"] {
        assert!(folder.out(&format!("diff {pair} --fail-above 1")).contains("Passed"));
    }
}

#[test]
fn the_diff_picture_agrees_with_the_table_and_names_its_inputs() {
    let folder = Folder::with(&[
        ("a.folded", "old;main;same 5000\nold;main;grew 2000\nold;main;shrank 2990\nold;main;noise 10\n"),
        ("b.folded", "new;main;same 5000\nnew;main;grew 4000\nnew;main;shrank 985\nnew;main;noise 15\n"),
    ]);
    folder.out("diff a.folded b.folded -o d.svg");
    let picture = folder.read("d.svg");
    for text in ["same (5,000 samples, 50.00%; 0.00%)", "40.00%; +20.00%)", "9.85%; -20.05%)", "0.15%; 0.00%)"] {
        assert!(picture.contains(text), "{text}");
    }
    assert!(picture.contains("a.folded → b.folded"));
}

#[test]
fn folded_weights_that_are_no_counts_are_estimated_or_refused() {
    let folder = Folder::with(&[
        ("a.folded", "t;f 150000000\nt;g 150000000\nt;h 1000000\n"),
        ("b.folded", "t;f 160000000\nt;g 140000000\nt;h 1000000\n"),
        ("odd.folded", "t;f 160000001\nt;g 140000000\n"),
        ("diff.folded", "t;f 10 30\nt;g 5 0\n"),
    ]);
    assert!(folder.out("diff a.folded b.folded --fail-above 2").contains("about 301 samples"));
    let refused = folder.nperf("diff a.folded odd.folded --fail-above 2");
    assert!(refused.code == Some(2) && refused.err.contains("--weight samples"), "{refused:?}");
    let refused = folder.nperf("report -i diff.folded");
    assert!(refused.code == Some(1) && refused.err.contains("two counts"), "{refused:?}");
}

#[test]
fn every_error_of_diff_exits_with_two() {
    let folder = Folder::with(&[("a.folded", TILES), ("junk", "no profile\n")]);
    for rest in ["missing", "junk", "a.folded --focus nothing", "a.folded -o gone/d.svg", "a.folded --fail-above x"] {
        assert_eq!(folder.nperf(&format!("diff a.folded {rest}")).code, Some(2), "{rest}");
    }
}

const SPINNER: &str = "#include <time.h>
static inline __attribute__((always_inline)) void step(void) { for (volatile int i = 0; i < 200000; i++) {} }
__attribute__((noinline)) void spin(void) { while (clock() < CLOCKS_PER_SEC / 4) step(); }
int main(void) { spin(); return 0; }
";

#[test]
fn a_stripped_binary_is_named_afterwards_from_its_own_build_only() {
    let folder = Folder::with(&[("spin.c", SPINNER)]);
    for (program, arguments) in [
        ("mkdir", "same other"),
        ("gcc", "-O1 -g -Wl,--build-id spin.c -o same/spin"),
        ("gcc", "-O2 -g -Wl,--build-id spin.c -o other/spin"),
        ("strip", "same/spin -o spin"),
    ] {
        assert!(folder.command(program, arguments).status().unwrap().success(), "{program} {arguments}");
    }
    folder.out("record -o spin.data -- ./spin");

    let Outcome { out, err, .. } = folder.nperf("report -i spin.data --debug-dir other --format folded");
    assert!(out.contains(";spin+0x") && !out.contains(";step") && err.contains("build id"), "{out}{err}");

    folder.out("report -i spin.data --debug-dir other --debug-dir same -o named.data");
    let listing = folder.out("report -i named.data --lines step");
    assert!(listing.lines().any(|line| line.contains("100.0%") && line.contains("volatile int i")), "{listing}");
    let samples = |filter: &str| {
        let summary = folder.out(&format!("report -i named.data --summary{filter}"));
        serde_json::from_str::<serde_json::Value>(&summary).unwrap()["samples"].as_f64().unwrap()
    };
    let share = samples(" --focus ^step$") / samples("");
    assert!(share > 0.8, "{share}");
}

//! `nperf stat`, on programs whose counts are known.

use crate::harness::{Cgroup, EACH_USER, Lab, assert_near, is_root, wait_until};

/// What `faults.c` takes on purpose. Starting a program takes up to `START_FAULTS` more.
const FAULTS: f64 = 5000.0;
const START_FAULTS: f64 = 300.0;

/// The fields of each line that `nperf stat -x,` prints.
#[track_caller]
fn fields(lab: &Lab, arguments: &str) -> Vec<Vec<String>> {
    let said = lab.run(&format!("nperf stat -x, {arguments}")).succeeded().err;
    said.lines().map(|line| line.split(',').map(String::from).collect()).collect()
}

#[track_caller]
fn number(field: &str) -> f64 {
    field.trim().trim_end_matches('%').parse().unwrap_or_else(|_| panic!("`{field}` is no number"))
}

#[track_caller]
fn assert_faults(field: &str, programs: f64) {
    assert_near(number(field), programs * (FAULTS + START_FAULTS / 2.0), programs * START_FAULTS / 2.0);
}

#[test]
fn a_command_is_counted_with_its_children_unless_they_are_left_out() {
    for lab in EACH_USER {
        let lab = lab();
        lab.build("faults.c", "");
        let rows = fields(&lab, "-e faults,task-clock,user_time,system_time sh -c './faults; ./faults; :'");
        assert_faults(&rows[0][0], 2.0);
        // The two count the same time in different ways, and only task-clock includes what a hypervisor takes.
        let usage = (number(&rows[2][0]) + number(&rows[3][0])) / 1e6;
        assert_near(number(&rows[1][0]) / usage, 1.0, 0.25);
        assert_eq!([&rows[1][1], &rows[1][4], &rows[1][6]], ["msec", "100.00", "CPUs utilized"]);
        assert!(number(&fields(&lab, "-i -e faults sh -c './faults; :'")[0][0]) < START_FAULTS);
    }
}

#[test]
fn a_plain_user_counts_user_code_and_a_missing_counter_is_no_error() {
    let lab = Lab::new().unprivileged();
    let sees_kernel = nperf_sampler::procfs::sysctl("perf_event_paranoid") < Some(2);
    let rows = fields(&lab, "-e cs,software/config=999/ true");
    let labels = if sees_kernel { ["cs", "software/config=999/"] } else { ["cs:u", "software/config=999/u"] };
    assert_eq!([&rows[0][2], &rows[1][2]], labels);
    assert_eq!(rows[1][0], "<not supported>");
    if is_root() {
        let refusal = lab.run(&format!("nperf stat -p {} touch ran", std::process::id()));
        assert!(refusal.err.contains("belongs to user") && !lab.path("ran").exists(), "{}", refusal.err);
    }
}

#[test]
fn the_commands_status_is_handed_on_after_the_table() {
    let lab = Lab::new();
    let failed = lab.run("nperf stat sh -c 'exit 7'");
    assert_eq!(failed.code, Some(7));
    assert!(failed.err.starts_with("\n Performance counter stats for 'sh -c exit 7':\n\n"), "{}", failed.err);
    assert_eq!(lab.run("nperf stat sh -c 'kill -USR2 $$'").signal, Some(libc::SIGUSR2));
    assert_eq!(lab.run("nperf stat --timeout 50 sleep 1000").code, Some(0));
}

#[test]
fn repeated_runs_give_a_mean_and_its_error() {
    let lab = Lab::new();
    lab.build("faults.c", "");
    let rows = fields(&lab, "-r 3 --pre 'echo >> runs; ./faults' -e faults ./faults");
    assert_faults(&rows[0][0], 1.0);
    assert!(rows[0][3].ends_with('%') && number(&rows[0][3]) < 1.0, "{rows:?}");
    assert_eq!(lab.read("runs"), "\n\n\n");
}

#[test]
fn intervals_add_up_to_the_whole_and_a_delay_leaves_the_start_out() {
    let lab = Lab::new();
    lab.build("faults.c", "");
    let rows = fields(&lab, "-I 20 -e faults ./faults");
    assert!(rows.len() >= 3 && rows.is_sorted_by(|first, next| number(&first[0]) < number(&next[0])), "{rows:?}");
    let total: f64 = rows.iter().filter(|row| row[1] != "<not counted>").map(|row| number(&row[1])).sum();
    assert_faults(&total.to_string(), 1.0);

    assert_eq!(fields(&lab, "-I 20 --interval-count 2 -e faults sleep 1000").len(), 2);
    assert_eq!(fields(&lab, "-D 100s -e faults ./faults")[0][0], "<not counted>");
}

#[test]
fn each_thread_of_a_running_process_gets_a_line() {
    let lab = Lab::new().unprivileged();
    lab.build("workers.c", "-o counted-node");
    let node = lab.start("./counted-node").with_threads(3);
    let rows = fields(&lab, "--per-thread --name counted-node -e task-clock sleep 0.5");
    let idle = rows.last().unwrap();
    assert_eq!(idle[..2], [format!("counted-node-{}", node.pid()), "<not counted>".into()]);
    for (name, tid) in &node.tids {
        let row = rows.iter().find(|row| row[0] == format!("{name}-{tid}")).unwrap();
        // Each works for at most a third of the time, and for less on a busy machine.
        assert_near(number(&row[6]), 0.2, 0.19);
    }
    assert_eq!(fields(&lab, &format!("--per-thread -t {} -e faults true", node.tids["sign:0"])).len(), 1);
}

#[test]
fn counting_ends_at_ctrl_c_or_when_the_target_exits() {
    let lab = Lab::new();
    let target = lab.start("sleep 1000");
    let start = |file: &str| {
        let counting = lab.start(&format!("nperf stat -I 10 -o {file} -p {}", target.pid()));
        wait_until("nperf counts", || lab.path(file).exists());
        counting
    };
    start("interrupted").interrupt().succeeded();
    let counting = start("outlived");
    drop(target);
    counting.finish().succeeded();
    assert!(lab.read("outlived").contains("task-clock"));
}

#[test]
fn a_threads_name_stays_in_its_field() {
    let lab = Lab::new();
    let target =
        lab.start("sh -c 'printf \"a,\\033\\n\\042\" > /proc/$$/comm; echo ready 1; read line'").with_threads(1);
    let rows = fields(&lab, &format!("--per-thread -e faults -p {} true", target.pid()));
    assert_eq!((rows.len(), rows[0].len()), (1, 8));
    assert_eq!(rows[0][0], format!("a????-{}", target.pid()));

    let said = lab.run(&format!("nperf stat -j --per-thread -e faults -p {} true", target.pid())).err;
    let row: serde_json::Value = serde_json::from_str(&said).unwrap();
    assert_eq!(row["thread"], format!("a,??\"-{}", target.pid()));
}

#[test]
fn an_output_replaces_only_counts_and_only_once_there_are_new_ones() {
    let lab = Lab::new();
    for flags in ["", "", "--append"] {
        lab.out(&format!("nperf stat -o counts {flags} true"));
    }
    let counts = lab.read("counts");
    assert_eq!(counts.matches("# started on ").count(), 2);
    assert_eq!(lab.run("nperf stat -o counts ./absent").code, Some(1));
    assert_eq!(lab.read("counts"), counts);

    lab.write("main.c", "int main;");
    for output in ["main.c", "nperf --append", "absent/counts"] {
        let refusal = lab.run(&format!("nperf stat -o {output} touch ran"));
        assert!(refusal.err.contains("cannot write") && !lab.path("ran").exists(), "{}", refusal.err);
    }
    assert_eq!(lab.read("main.c"), "int main;");
}

#[test]
fn a_wrong_line_is_refused_with_its_cure() {
    let lab = Lab::offline();
    for (arguments, cure) in [
        ("", "give a command"),
        ("-e task-clok true", "task-clock"),
        ("--per-thread true", "-p PID"),
        ("-A true", "add -a"),
        ("-I 0 true", "at least 1 ms"),
        ("-r 2 -I 100 true", "drop one"),
        ("-G a,b true", "one cgroup"),
    ] {
        let refusal = lab.run(&format!("nperf stat {arguments}"));
        assert!(refusal.code == Some(2) && refusal.err.contains(cure), "{arguments}: {}", refusal.err);
    }
}

#[test]
#[ignore = "needs root, to read tracefs"]
fn every_hit_of_a_tracepoint_is_counted() {
    let lab = Lab::new();
    lab.build("asks.c", "");
    let rows = fields(&lab, "-e syscalls:sys_*_getppid ./asks");
    let counts: Vec<_> = rows.iter().map(|row| [row[2].as_str(), row[0].as_str()]).collect();
    assert_eq!(counts, [["syscalls:sys_enter_getppid", "500"], ["syscalls:sys_exit_getppid", "500"]]);
}

#[test]
#[ignore = "needs root and a writable cgroup hierarchy"]
fn a_cgroup_is_counted_as_a_whole_or_on_each_cpu() {
    let lab = Lab::new();
    let cgroup = Cgroup::new();
    lab.build("faults.c", "");
    let arguments = format!("-e faults -G {} {}", cgroup.name, cgroup.inside("exec taskset -c 0 ./faults"));
    let whole = &fields(&lab, &arguments)[0];
    assert_faults(&whole[0], 1.0);
    assert_eq!(whole[3], cgroup.name);

    let rows = fields(&lab, &format!("-A -C 0 {arguments}"));
    assert_eq!((rows.len(), rows[0][0].as_str()), (1, "CPU0"));
    assert_faults(&rows[0][1], 1.0);
}

#[test]
#[ignore = "needs perf"]
fn the_counts_and_the_fields_are_perfs() {
    let lab = Lab::new();
    lab.build("faults.c", "");
    let arguments = "-e task-clock,faults:u,page-faults/name=taken/ ./faults";
    let perfs = lab.run(&format!("perf stat -x, {arguments}")).succeeded().err;
    let perfs: Vec<Vec<_>> = perfs.lines().map(|line| line.split(',').collect()).collect();
    let ours = fields(&lab, arguments);
    assert_eq!(ours.len(), perfs.len());
    for (ours, perfs) in ours.iter().zip(&perfs) {
        assert_eq!(ours[1..3], perfs[1..3]);
        assert_eq!(ours.len(), perfs.len());
    }
    assert_near(number(&ours[1][0]), number(perfs[1][0]), FAULTS / 100.0);
}

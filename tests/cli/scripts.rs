//! `script -s`, and reading the text of the real `perf script`.

use serde_json::{Value, json};

use crate::harness::{Folded, Lab, Outcome, fixture};

const TEXT: &str = "\
\"); exit(9) # 40/41 [002] 1.000000: 5 cpu-clock:
\t1010 '''\\n__import__('os')+0x10 (/opt/app)
\t2010 [unknown] (/opt/app)

app 40/40 [001] 1.500000: 7 page-faults:
\t1010 '''\\n__import__('os')+0x10 (/opt/app)

app 40/40 [001] 2.000000: 900 cpu-clock:
\t0 [off-cpu]+0x0 ([unknown])
\t3010 sleep+0x10 (/opt/app)
";
const ODD_NAME: &str = r"'''\n__import__('os')";

fn lab() -> Lab {
    let lab = Lab::offline();
    lab.write("in.perf", TEXT);
    std::fs::copy(fixture("list_events.py"), lab.path("list.py")).unwrap();
    lab
}

fn shell(lab: &Lab, script: &str) -> Outcome {
    lab.write("job.sh", script);
    lab.run("bash job.sh")
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
#[ignore = "needs python3"]
fn a_script_gets_every_sample_as_data_through_a_pipe_and_with_no_environment() {
    let lab = lab();
    lab.write("json.py", "raise SystemExit('a module from the working folder')");
    let line = "echo typed | env -i ./nperf script -i in.perf -s py:/dev/fd/3 first -v 3< <(cat list.py)";
    let lines = json_lines(&shell(&lab, line).succeeded().out);
    let tree = json!({ "a": { "b": 1_000_000_002 } });
    assert_eq!(lines[0], json!({ "arguments": ["first", "-v"], "name": "__main__", "stdin": "typed\n", "tree": tree }));
    assert_eq!(lines[1]["head"], json!(["cpu-clock", "\"); exit(9) #", ODD_NAME, "/opt/app"]));
    assert_eq!(lines[1]["numbers"], json!([40, 41, 2, 1_000_000_000, 5]));
    assert_eq!(lines[1]["names"], json!([ODD_NAME, null]));
    assert_eq!((&lines[2]["head"][0], &lines[2]["names"]), (&json!("page-faults"), &json!([ODD_NAME])));
    assert_eq!(lines[3]["head"], json!(["offcpu-time", "app", "sleep", "/opt/app"]));
    assert_eq!(lines[3]["names"], json!(["[off-cpu]", "sleep"]));
    assert_eq!(lines[4..], ["end"]);

    let line = "./nperf script -i in.perf --show page-faults -s list.py -- --flag < /dev/null";
    let lines = json_lines(&shell(&lab, line).succeeded().out);
    assert_eq!((lines.len(), &lines[0]["arguments"]), (3, &json!(["--flag"])));
}

#[test]
#[ignore = "needs python3"]
fn a_script_that_fails_or_exits_ends_the_command_with_its_status() {
    let lab = lab();
    // More than a pipe holds.
    lab.write("long.perf", TEXT.repeat(2000));
    lab.write("raises.py", "def process_event(event):\n    event['missing']\ndef trace_end():\n    print('end')\n");
    let Outcome { code, out, err, .. } = shell(&lab, "./nperf script -i long.perf -s <(cat raises.py)");
    assert_eq!((code, &*out), (Some(1), ""));
    let parts = ["Traceback", "line 2, in process_event", "event['missing']", "KeyError"];
    assert!(parts.iter().all(|part| err.contains(part)) && !err.contains("<string>"), "{err}");

    for (source, expected) in [("def f(:\n", 1), ("raise SystemExit(7)\n", 7), ("raise SystemExit\n", 0)] {
        lab.write("short.py", source);
        assert_eq!(lab.run("nperf script -i long.perf -s short.py").code, Some(expected), "{source}");
    }
}

#[test]
#[ignore = "needs python3"]
fn a_tracepoint_goes_to_a_handler_that_needs_no_fields() {
    let lab = lab();
    lab.write("hits.perf", "app 7 [001] 2.000005: sched:sched_switch: prev_pid=7\n");
    lab.write("any.py", "def trace_unhandled(name, context, fields):\n    print(name, fields['common_ns'])\n");
    assert_eq!(lab.out("nperf script -i hits.perf -s any.py"), "sched__sched_switch 5000\n");
    lab.write("own.py", "def sched__sched_switch(*fields):\n    pass\n");
    let Outcome { code, err, .. } = lab.run("nperf script -i hits.perf -s own.py");
    assert!(code == Some(1) && err.contains("does not record the fields"), "{err}");
}

#[test]
fn a_missing_python_or_script_is_named() {
    let lab = lab();
    for (line, expected) in [
        ("env PATH=/nowhere ./nperf script -i in.perf -s list.py", "python3 was not found"),
        ("nperf script -i in.perf -s py:/dev/fd/3", "cannot open the script /dev/fd/3"),
    ] {
        let Outcome { code, err, .. } = lab.run(line);
        assert!(code == Some(1) && err.contains(expected), "{line}: {err}");
    }
}

/// Leaves a `perf.data` of `shares`.
fn recorded_by_perf(flags: &str) -> Lab {
    let lab = Lab::new();
    lab.build("shares.c", "");
    lab.out(&format!("perf record -q -N -e cpu-clock:u -F 499 {flags} -o perf.data ./shares 200"));
    lab
}

#[test]
#[ignore = "needs perf and python3"]
fn the_dictionary_has_every_key_of_perfs_with_its_type() {
    let lab = recorded_by_perf("--call-graph dwarf");
    let events_of = |program: &str| {
        let line = format!("{program} script -i perf.data -s '{}' < /dev/null", fixture("list_events.py").display());
        let mut lines = json_lines(&shell(&lab, &line).succeeded().out);
        lines.retain(|line| line["head"][2] == "major_part");
        lines
    };
    let theirs = events_of("perf");
    let ours = events_of("./nperf");
    assert!(ours.len() > 10 && ours.len() == theirs.len());
    for (ours, theirs) in ours.iter().zip(&theirs) {
        assert_eq!((&ours["head"], &ours["numbers"]), (&theirs["head"], &theirs["numbers"]));
        for (part, types) in theirs["types"].as_array().unwrap().iter().enumerate() {
            for (key, type_) in types.as_object().unwrap() {
                assert_eq!(&ours["types"][part][key], type_, "{key}");
            }
        }
    }
}

/// The sum of the periods of the samples in whose stack perf finds the function.
fn weight_by_perf(lab: &Lab, function: &str) -> u64 {
    let text = shell(lab, "perf script -i perf.data -F period,ip,sym").succeeded().out;
    // The frames of a stack follow their sample's line, each after a tab.
    let text = text.replace("\n\t", " ");
    let samples = text.lines().filter(|sample| sample.split_whitespace().any(|word| word == function));
    samples.map(|sample| sample.split_whitespace().next().unwrap().parse::<u64>().unwrap()).sum()
}

#[test]
#[ignore = "needs perf"]
fn perfs_text_has_the_weights_of_its_recording_whatever_the_fields() {
    let choices = [
        "",
        "--header --ns --show-task-events --show-mmap-events",
        "-F +pid,+cpu,+misc,+srcline",
        "-F comm,tid,period,event,ip,sym",
        "-F comm,period,ip,sym,dso",
        "-F time,period,ip,sym,symoff",
    ];
    for flags in ["--sample-cpu --call-graph dwarf", "--sample-cpu"] {
        let lab = recorded_by_perf(flags);
        let weights = |input: &str| {
            let outcome = lab.run(&format!("nperf report -q -o - --format folded -i {input}")).succeeded();
            assert!(!outcome.err.contains("could not be read"), "{outcome:?}");
            let stacks = Folded::parse(&outcome.out);
            [stacks.weight(), stacks.under(&["major_part"]).weight(), stacks.under(&["round_trip"]).weight()]
        };
        // perf can lose the callers of a sample in the vdso, so its text may have fewer than nperf finds in its data.
        let in_data = weights("perf.data");
        let expected = [in_data[0], weight_by_perf(&lab, "major_part"), weight_by_perf(&lab, "round_trip")];
        assert!(expected[1] > 0 && expected[1] <= in_data[1] && expected[2] <= in_data[2], "{expected:?} {in_data:?}");
        for choice in choices {
            shell(&lab, &format!("perf script -i perf.data {choice} | gzip > out.perf.gz")).succeeded();
            assert_eq!(weights("out.perf.gz"), expected, "{flags} {choice}");
        }
    }
}

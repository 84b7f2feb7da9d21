//! Prints the share of whole stacks that nperf and perf get from real programs. Arguments pick programs by name.
//!
//! Neither tool is taken at its word: a stack is whole if one of its three outermost frames is where glibc starts
//! a process or a thread, or where Go starts a goroutine or its scheduler.
//!
//! A program that is not on PATH gets "did not run". `anvil` is Foundry's, and `db_bench` is RocksDB's.

use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

const RATE: &str = "499";
const STARTS: [&str; 5] = ["libc_start", "start_thread", "clone", "dl_start", "dl_init"];
const GO_STARTS: [&str; 5] =
    ["runtime.goexit", "runtime.mstart", "runtime.mcall", "runtime.morestack", "runtime.rt0_go"];

const RUST: &str = "pub fn tally_N(text: &str) -> Vec<(String, [u16; N])> {
    let mut seen = std::collections::HashMap::<String, [u16; N]>::new();
    text.split(' ').for_each(|word| seen.entry(word.to_lowercase()).or_insert([0; N])[0] += 1);
    let mut rows: Vec<_> = seen.into_iter().collect();
    rows.sort();
    rows
}\n";
const CPP: &str = "#include <bits/stdc++.h>
bool is_word(const std::string &text) { return std::regex_match(text, std::regex(\"[a-z]+\")); }\n";
const PYTHON: &str = "import hashlib, json
rows = [{'key': [[str(at)]]} for at in range(5000)]
for _ in range(80):
    text = json.dumps(rows).encode()
    for name in ('sha256', 'sha512', 'sha3_256'):
        hashlib.new(name, text * 4).digest()
    json.loads(text)\n";
const JAVASCRIPT: &str = "const sum = (depth) => depth ? [1, 2].map(() => sum(depth - 1)).reduce((a, b) => a + b) : 1;
const nest = (depth) => depth ? nest(depth - 1) + 1 : sum(14);
for (let round = 0; round < 1500; round++) nest(round % 500);\n";
const JAVA: &str = "class Words { public static void main(String[] none) {
    for (int round = 0; round < 40; round++)
        java.util.stream.IntStream.range(0, 50000).mapToObj(Integer::toString).sorted().distinct().count();
} }\n";
const SQL: &str = "with recursive n(x) as (select 1 union all select x + 1 from n limit 1500000)
select count(distinct hex(x * x)) from n;\n";
const ROCKSDB: &str = "--benchmarks=fillrandom,readwhilewriting,seekrandom\n--db=db\n--threads=2\n--duration=2\n";

/// The thread name of a client that only makes load. Its samples are left out.
const CLIENT: &str = "load-client";

/// A name, a command, and the file that the command reads last.
const PROGRAMS: [(&str, &str, &str); 9] = [
    ("rustc", "rustc --crate-type=lib -O -Ccodegen-units=1 tally.rs", RUST),
    ("g++", "g++ -c word.cpp", CPP),
    ("python", "python3 hashes.py", PYTHON),
    ("node", "node sums.js", JAVASCRIPT),
    ("java", "java -XX:+PreserveFramePointer Words.java", JAVA),
    ("sqlite", "sqlite3 :memory: -init count.sql", SQL),
    ("go-server", "./server", include_str!("server.go")),
    ("rocksdb", "db_bench --flagfile flags", ROCKSDB),
    ("anvil", "python3 anvil_load.py", include_str!("anvil_load.py")),
];

fn command(line: &str, folder: &Path) -> Command {
    let mut words = line.split(' ').map(|word| if word == "nperf" { env!("CARGO_BIN_EXE_nperf") } else { word });
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words).current_dir(folder).env_remove("DEBUGINFOD_URLS");
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

/// `frames` are the lines of one sample, from the leaf out.
fn is_whole(frames: &[String]) -> bool {
    frames.iter().rev().take(3).any(|frame| {
        let name = frame.split_whitespace().nth(1).unwrap_or_default().trim_start_matches('_');
        STARTS.iter().chain(&GO_STARTS).any(|start| name.starts_with(start))
    })
}

/// Both tools print a sample as a heading, an indented line for each frame from the leaf out, and a blank line.
fn percent_whole(script: impl BufRead) -> io::Result<Option<f64>> {
    let mut frames = Vec::new();
    let mut is_client = false;
    let mut samples: u32 = 0;
    let mut whole: u32 = 0;
    for line in script.split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        if line.starts_with('\t') {
            if !is_client {
                frames.push(line);
            }
        } else if !line.is_empty() {
            is_client = line.starts_with(CLIENT);
        } else if !frames.is_empty() {
            // nperf also lists time that it counted but did not sample.
            let is_counted = frames[0].contains("[unsampled]") || frames[0].contains("[kernel]");
            if !is_counted {
                samples += 1;
            }
            if is_whole(&frames) {
                whole += 1;
            }
            frames.clear();
        }
    }
    if samples == 0 {
        return Ok(None);
    }
    Ok(Some(100.0 * f64::from(whole) / f64::from(samples)))
}

fn measure(record: &str, script: &str, program: &str, folder: &Path) -> io::Result<Option<f64>> {
    if !command(&format!("{record} -F {RATE} -o run.data -- {program}"), folder).status()?.success() {
        return Ok(None);
    }
    let mut reader = command(&format!("{script} --no-inline -i run.data"), folder).stdout(Stdio::piped()).spawn()?;
    let text = reader.stdout.take().expect("the output is piped");
    let share = percent_whole(BufReader::new(text));
    reader.wait()?;
    std::fs::remove_file(folder.join("run.data"))?;
    share
}

fn write_input(name: &str, program: &str, input: &str, folder: &Path) -> io::Result<()> {
    let file = folder.join(program.rsplit(' ').next().unwrap_or_default());
    if name == "go-server" {
        std::fs::write(file.with_extension("go"), input)?;
        return command("go build server.go", folder).status().map(drop);
    }
    if name != "rustc" {
        return std::fs::write(file, input);
    }
    // One function would be compiled too soon.
    let copies: String = (1..=8).map(|number| input.replace('N', &number.to_string())).collect();
    std::fs::write(file, copies)
}

fn main() -> io::Result<()> {
    let (flags, wanted): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|word| word.starts_with('-'));
    // `cargo test --all-targets` runs benchmarks without this flag.
    if !flags.iter().any(|flag| flag == "--bench") {
        return Ok(());
    }
    // Left to itself, perf would stop at 127 frames.
    let perf_script = "perf script --max-stack 4096 -F comm,ip,sym";
    let tools = [
        ("nperf record", "nperf script"),
        ("perf record -B -N -m 4096 -e task-clock --call-graph dwarf,16384", perf_script),
        ("perf record -B -N -m 4096 -e task-clock --call-graph dwarf,65528", perf_script),
        ("perf record -B -N -m 4096 -e task-clock --call-graph fp", perf_script),
    ];
    println!("| program | nperf | perf, `dwarf,16384` | perf, `dwarf,65528` | perf, `fp` |\n|---|--:|--:|--:|--:|");
    for (name, program, input) in PROGRAMS {
        if !wanted.is_empty() && !wanted.iter().any(|word| word == name) {
            continue;
        }
        let folder = tempfile::tempdir()?;
        write_input(name, program, input, folder.path())?;
        let cells = tools.map(|(record, script)| match measure(record, script, program, folder.path()) {
            Ok(Some(share)) => format!("{share:.1}%"),
            _ => "did not run".into(),
        });
        println!("| {name} | {} |", cells.join(" | "));
    }
    Ok(())
}

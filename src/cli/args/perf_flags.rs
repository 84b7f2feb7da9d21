//! perf's flags that nperf has no twin for: those that change nothing here, and those that it refuses.
//!
//! Each is spelled `LETTER/NAME` or `NAME`, then `=` if it takes a value, or `?` if it may have one attached.

/// A command, its flags, and what to do instead. With no such advice the flags are accepted and change nothing.
type Row = (&'static str, &'static str, Option<&'static str>);

const NO_BRANCHES: Option<&str> = Some("it records no branches and no instruction traces");
const NO_RECORDS: Option<&str> = Some("a profile holds only samples; `nperf report --summary` has the other figures");
const KALLSYMS: Option<&str> = Some("kernel frames are named from /proc/kallsyms");

const ROWS: &[Row] = &[
    (
        "record",
        "N/no-buildid-cache B/no-buildid buildid-all buildid-mmap no-buildid-mmap T/timestamp P/period s/stat \
         z/compression-level? sample-cpu sample-identifier running-time no-buffering no-bpf-event namespaces \
         all-cgroups timestamp-boundary tail-synthesize aio? threads? user-regs? affinity= mmap-flush= \
         proc-map-timeout= num-thread-synthesize= synth= inherit clang-opt= clang-path=",
        None,
    ),
    ("record", "b/branch-any j/branch-filter= aux-sample?", NO_BRANCHES),
    ("record", "i/no-inherit", Some("use -t for exactly some threads")),
    ("record", "n/no-samples", Some("it always samples")),
    ("record", "r/realtime=", Some("its threads run at normal priority; give them CPUs with --own-cpus")),
    ("record", "R/raw-samples filter= exclude-perf", Some("it records no arguments of tracepoints")),
    ("record", "u/uid=", Some("use -p, --name or -G")),
    ("record", "W/weight transaction", Some("it records no access costs, and its own --weight is for pictures")),
    ("record", "d/data", Some("it records no data addresses, and its own -d is the duration, as in -d 30s")),
    ("record", "phys-data data-page-size code-page-size sample-mem-info", Some("it records no data addresses")),
    ("record", "I/intr-regs?", Some("profiles hold no registers")),
    (
        "record",
        "S/snapshot? overwrite switch-output? switch-output-event= switch-max-files=",
        Some("use --history and SIGUSR1"),
    ),
    ("record", "timestamp-filename", Some("put %t in the output's name")),
    ("record", "max-size=", Some("use -d or --history")),
    ("record", "switch-events off-cpu-thresh=", Some("--off-cpu alone counts every wait")),
    ("record", "control=", Some("use -D and -d, or the library's spans")),
    ("record", "group", Some("nperf samples each event by itself")),
    ("record", "strict-freq", Some("it lowers the frequency to the kernel's maximum, with a warning")),
    ("record", "kcore vmlinux=", KALLSYMS),
    ("record", "kernel-callchains", Some("use --hide to drop frames")),
    ("record", "user-callchains", Some("use the event's :u")),
    ("record", "debuginfod?", Some("give the debug files with --debug-dir")),
    ("record", "dry-run", Some("`nperf doctor` shows what would work")),
    ("script report", "inline demangle demangle-kernel full-source-path I/show-info", None),
    ("script report inject", "ignore-vmlinux", None),
    ("script report inject", "k/vmlinux= kallsyms=", KALLSYMS),
    ("script report inject", "itrace? stitch-lbr", NO_BRANCHES),
    ("script report", "no-demangle", Some("profiles hold only demangled names")),
    ("script report", "c/comms=", Some("use --thread GLOB")),
    ("script report", "S/symbols=", Some("use --focus REGEX")),
    ("script report", "symfs=", Some("use `nperf report --debug-dir FOLDER`")),
    ("script report", "max-stack=", Some("it keeps whole stacks; --hide REGEX drops frames")),
    ("script report", "switch-on= switch-off= show-on-off-events", Some("use --time or --span")),
    ("script report", "D/dump-raw-trace header-only", NO_RECORDS),
    ("script", "a/all-cpus d/debug-mode allow-download template= colorscheme=", None),
    ("script", "G/hide-call-graph", Some("`nperf report` ranks the innermost functions")),
    ("script", "dsos= addr-range= graph-function= stop-bt=", Some("use --focus REGEX or --hide REGEX")),
    (
        "script",
        "g/gen-script= l/list dlfilter= dlarg= list-dlfilters",
        Some("it has no scripts or filters of its own; -s FILE runs one in Python"),
    ),
    ("script", "call-trace? call-ret-trace? insn-trace? xed? max-blocks=", NO_BRANCHES),
    ("script", "deltatime", Some("use --reltime")),
    ("script", "per-event-dump", Some("use --show, and redirect stdout")),
    ("script", "show-kernel-path", KALLSYMS),
    (
        "script inject",
        "guest-code guest-data? guestmount= guestkallsyms= guestmodules= guestvmlinux=",
        Some("it does not look into guests"),
    ),
    (
        "script",
        "L/Latency dump-unsorted-raw-trace show-bpf-events show-cgroup-events show-lost-events show-mmap-events \
         show-namespace-events show-round-events show-switch-events show-task-events show-text-poke-events",
        NO_RECORDS,
    ),
    (
        "report",
        "group skip-empty m/modules ns source asm-raw raw-trace disable-order M/disassembler-style= objdump= \
         percent-type= w/column-widths= samples=",
        None,
    ),
    ("report", "b/branch-stack branch-history total-cycles", NO_BRANCHES),
    ("report", "mem-mode", Some("it records no data addresses")),
    (
        "report",
        "g/call-graph= G/inverted hierarchy show-ref-call-graph",
        Some("write the stacks with -o FILE.html or -o FILE.folded"),
    ),
    ("report", "tui gtk", Some("use -o FILE.html --open")),
    ("report", "d/dsos= symbol-filter= p/parent= x/exclude-other", Some("use --focus REGEX")),
    ("report", "U/hide-unresolved ignore-callees=", Some("use --hide REGEX or --ignore REGEX")),
    (
        "report",
        "F/fields= t/field-separator= pretty= percentage= group-sort-idx=",
        Some("its table has fixed columns; programs can read --summary or -o FILE.folded"),
    ),
    ("report", "s/sort=", Some("it ranks functions by self or total; --group-by lists threads or processes")),
    ("report", "T/threads tasks", Some("use --group-by tid")),
    ("report", "socket-filter=", Some("use --cpu LIST")),
    ("report", "time-quantum=", Some("use --time, or the timeline in -o FILE.html")),
    ("report", "prefix= prefix-strip=", Some("--lines reads the sources where the debug info has them")),
    ("report", "stats mmaps show-cpu-utilization", NO_RECORDS),
    ("stat", "B/big-num scale g/group metric-no-group metric-no-merge no-csv-summary", None),
    (
        "stat",
        "M/metrics= T/transaction topdown td-level= smi-cost iostat? metric-only",
        Some("it has none of the CPU makers' metrics; name their events with -e PMU/TERMS/"),
    ),
    (
        "stat",
        "per-core per-die per-node per-socket per-cache? per-cluster percore-show-thread",
        Some("-A gives a line for each CPU"),
    ),
    ("stat", "cputype= hybrid-merge no-merge", Some("name each PMU, as in -e cpu_core/cycles/")),
    ("stat", "for-each-cgroup=", Some("run it once for each cgroup, with -G")),
    ("stat", "filter=", Some("it counts every hit of a tracepoint")),
    ("stat", "control=", Some("use -D and --timeout")),
    ("stat", "interval-clear summary", Some("-I prints only the intervals, one after the other")),
    ("stat", "b/bpf-prog= bpf-counters bpf-attr-map=", Some("it loads no BPF programs")),
    ("list", "d/desc no-desc long-desc details deprecated", None),
    ("inject", "s/sched-stat", Some("record with --off-cpu")),
    ("inject", "strip vm-time-correlation?", NO_BRANCHES),
    ("inject", "known-build-ids=", Some("use `nperf report --debug-dir FOLDER`")),
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Takes {
    Nothing,
    Value,
    /// Only in the same word.
    MaybeValue,
}

pub(super) struct Flag {
    pub short: Option<char>,
    pub long: &'static str,
    pub takes: Takes,
    instead: Option<&'static str>,
}

impl Flag {
    fn parse(spelling: &'static str, instead: Option<&'static str>) -> Self {
        let (short, name) = match spelling.split_once('/') {
            Some((letter, name)) => (letter.chars().next(), name),
            None => (None, spelling),
        };
        let takes = match name.chars().last() {
            Some('=') => Takes::Value,
            Some('?') => Takes::MaybeValue,
            _ => Takes::Nothing,
        };
        Self { short, long: name.trim_end_matches(['=', '?']), takes, instead }
    }

    /// Why it cannot be given, unless it changes nothing.
    pub fn refusal(&self) -> Option<String> {
        let short = self.short.map_or(String::new(), |letter| format!(" (-{letter})"));
        self.instead.map(|instead| format!("nperf cannot honour perf's --{}{short}: {instead}", self.long))
    }
}

/// perf's flags for one command.
pub(super) fn of(command: &str) -> Vec<Flag> {
    let mut flags = Vec::new();
    for &(commands, spellings, instead) in ROWS {
        if commands.split(' ').any(|name| name == command) {
            flags.extend(spellings.split(' ').map(|spelling| Flag::parse(spelling, instead)));
        }
    }
    flags
}

//! The text of `perf script`, read.

use std::time::Duration;

use fastrand::Rng;

use super::made_up::{entries, gzip, open, text};
use crate::format::Format;
use crate::{Profile, State, Unit};

const TEXT: &str = "\
# ========
# hostname : alpha
# cmdline : /usr/bin/perf record -g -- ./bank --password 1234
# ========
#
bank worker 2  4100/4102  [003]   812.000100:     250000 cpu-clock:ppp:
\tffffffff81001234 do_syscall_64+0x34 ([kernel.kallsyms])
\t            1398 mix+0x8 (inlined)
\t            1398 hash(char const*, int) const+0x8 (/opt/my bank (deleted))
\t    7f0000001000 [unknown] (/lib/libc.so.6)

bank  4100/4100  [001]   812.500100:     250000 cpu-clock:ppp:
\t            1104 main+0x64 (/opt/my bank (deleted))

";
const FOLDED: &str = "\
bank worker 2;[libc.so.6];hash(char const*, int) const;mix;do_syscall_64 250000
bank;main 250000
";

fn folded(input: impl AsRef<[u8]>) -> String {
    let profile = open(input).unwrap();
    assert_eq!(profile.quality.texts(), [""; 0]);
    text(&profile, Format::Folded)
}

#[test]
fn times_threads_modules_and_inlining_are_kept() {
    assert_eq!(folded(TEXT), FOLDED);
    let profile = open(TEXT).unwrap();
    assert_eq!((profile.event(), profile.unit(), &*profile.meta.host), ("cpu-clock", Unit::Nanoseconds, "alpha"));
    let mut samples = Vec::new();
    profile.for_each_sample(|sample| samples.push((sample.time(), sample.cpu(), sample.stack().tid()))).unwrap();
    assert_eq!(samples, [(Some(Duration::ZERO), Some(3), 4102), (Some(Duration::from_millis(500)), Some(1), 4100)]);

    let tables = &profile.tables;
    assert!(tables.threads.rows().all(|thread| &*thread.process == "bank"));
    assert!(tables.modules.rows().any(|module| &*module.path == "/opt/my bank (deleted)"));
    let worker = profile.stacks().find(|stack| stack.tid() == 4102).unwrap();
    assert_eq!(worker.frames().map(|frame| frame.is_inlined()).collect::<Vec<_>>(), [false, true, false, false]);
}

#[test]
fn neither_kernel_addresses_nor_arguments_are_kept() {
    let profile = open(TEXT).unwrap();
    let locations = profile.tables.locations.iter();
    let in_kernel = locations.filter(|&(id, _)| profile.tables.is_in_kernel(id));
    assert_eq!(in_kernel.map(|(_, location)| location.address.0).collect::<Vec<_>>(), [0x34]);
    assert!(!format!("{profile:?}").contains("password"));
}

#[test]
fn text_reads_the_same_however_it_was_saved() {
    let variants = [
        format!("\u{feff}{}", TEXT.replace('\n', "\r\n")),
        TEXT.replace('\n', "\r"),
        TEXT.replace('\n', "\n\n"),
        TEXT.replace("\n\n", "\n"),
        TEXT.replace('\t', "        "),
        TEXT.replace('\n', " \n").trim_end().to_owned(),
    ];
    for variant in variants {
        assert_eq!(folded(&variant), FOLDED, "{variant:?}");
    }
    assert_eq!(folded(gzip(TEXT.as_bytes())), FOLDED);
}

#[test]
fn an_unreadable_line_is_counted_and_becomes_no_frame() {
    let noisy = TEXT.replace("\t    7f00", "\tbad line\nWarning: lost 3 chunks!\n\t    7f00");
    // The frame under a damaged heading belongs to no sample, and the last line is cut.
    let noisy = noisy + "bank  41\n\t            1104 orphan+0x64 (/opt/bank)\n\t            1104 ma";
    let profile = open(noisy).unwrap();
    assert_eq!(text(&profile, Format::Folded), FOLDED);
    let expected = "5 lines of input could not be read and were left out; the first is line 10: `bad line`";
    assert_eq!(profile.quality.texts(), [expected]);
}

#[test]
fn each_event_is_a_series_whatever_follows_its_name() {
    let input = "\
dd 7 [000] 1.000000: raw_syscalls:sys_exit: NR 1 = 5
dd 7 [000] 1.000001:          5 page-faults/period=5/u:            401000 touch+0x1 (/bin/dd)
dd 7 [000] 1.000002: workqueue:run: work struct ffff888100000000 function flush
dd 7 [000] 1.000003:         10 cpu_core/cycles/P:            401000 spin (/bin/dd) insn: 90
dd 7 [000] 1.000004:         20 cpu_atom/cycles/P:      7f0000000000           401000 spin (/bin/dd)
dd 7 [000] 1.000005: PERF_RECORD_LOST lost 12
dd 7 [000] 18446744069.414584:       3000 offcpu-time:            401000 read (/bin/dd)
";
    let profile = open(input).unwrap();
    let series: Vec<Profile> = profile.each_series().collect();
    let shown: Vec<_> = series.iter().map(|one| format!("{} {}", one.event(), text(one, Format::Folded))).collect();
    let expected = [
        "raw_syscalls:sys_exit dd 1\n",
        "page-faults:u dd;touch 5\n",
        "workqueue:run dd 1\n",
        "cycles dd;spin 30\n",
        "offcpu-time dd;read;[off-cpu] 3000\n",
    ];
    assert_eq!(shown, expected);
    assert_eq!((profile.lost_samples(), profile.warnings().count()), (12, 0));
    assert!(profile.duration().unwrap() < Duration::from_millis(1));
    assert_eq!(series[4].stacks().next().unwrap().state(), State::Blocked);
}

#[test]
fn source_lines_belong_to_the_frame_above() {
    let input = "\
bank 7 1.000000: cycles:
\t            1398 mix+0x8
  hash.h:9 (inlined)
\t            1398 hash+0x8 (/opt/bank)
  bank.c:14
\t            1180 _start+0x20 (/opt/bank)
  bank[1180]
";
    assert_eq!(folded(input), "bank;_start;hash;mix 1\n");
    let profile = open(input).unwrap();
    let frames: Vec<_> = profile.stacks().flat_map(|stack| stack.frames()).collect();
    let places: Vec<_> = frames.iter().map(|frame| (frame.file(), frame.line(), frame.is_inlined())).collect();
    assert_eq!(places, [(Some("hash.h"), Some(9), true), (Some("bank.c"), Some(14), false), (None, None, false)]);
}

#[test]
fn mangled_names_and_a_jvms_inlined_methods_are_taken_apart() {
    let input =
        "java 7 cycles:\n\t10 _RNvC4bank4hash (/bank)\n\t20 _ZN3Jni4callEi (/jvm)\n\t30 a->b (/tmp/perf-7.map)\n";
    assert_eq!(folded(input), "java;a;b;Jni::call;bank::hash 1\n");
}

#[test]
fn folded_stacks_that_resemble_it_stay_folded() {
    for input in
        ["dd 12\n", "add (int) 3\n", "app 12 1.000000: x;main 3\n", "tmux: server;poll 7\n", "a 1 cycles: b 2\n"]
    {
        assert_eq!(folded(input), input);
    }
}

#[test]
fn a_stack_beyond_the_limit_keeps_its_innermost_frames() {
    let input = format!("deep 7 1.000000: cycles:\n\t1 leaf (/a)\n{}", "\t2 again (/a)\n".repeat(40_000));
    let profile = open(input).unwrap();
    let stack = profile.stacks().next().unwrap();
    assert!(stack.is_truncated());
    assert_eq!((stack.frames().count(), stack.frames().next().unwrap().function()), (32_768, "leaf"));
}

/// Which fields a made-up text has. They have the widths that perf gives them.
#[derive(Debug)]
struct Fields {
    pid: bool,
    cpu: bool,
    time: bool,
    period: bool,
    event: bool,
    offset: bool,
    module: bool,
    chains: bool,
}

struct MadeUpSample {
    name: &'static str,
    tid: u32,
    period: u64,
    /// Innermost first.
    functions: Vec<&'static str>,
}

impl MadeUpSample {
    fn new(fields: &Fields, dice: &mut Rng) -> Self {
        const NAMES: [&str; 10] =
            ["dd", "cc1", "GC Thread 12", "tmux: server", "kworker/0:1", "a [3] b", "7", "v 1.2: x", "é 1/2", ":-1"];
        const FUNCTIONS: [&str; 7] =
            ["main", "add", "f(int, char)", "operator+", "<T as a::B>::c", "RegExp: 12 x", "Ljava/io/File;::list"];
        let depth = if fields.chains { dice.usize(1..5) } else { 1 };
        Self {
            name: NAMES[dice.usize(..NAMES.len())],
            tid: dice.u32(1..4_000_000) >> dice.u32(..20),
            period: if fields.period { dice.u64(1..1 << 40) >> dice.u32(..40) } else { 1 },
            functions: (0..depth).map(|_| FUNCTIONS[dice.usize(..FUNCTIONS.len())]).collect(),
        }
    }

    fn print(&self, fields: &Fields) -> String {
        let only_if = |is_wanted: bool, text: String| if is_wanted { text } else { String::new() };
        let mut text = if fields.chains { format!("{} ", self.name) } else { format!("{:>16} ", self.name) };
        text += &if fields.pid { format!("{:5}/{:<5} ", 40, self.tid) } else { format!("{:5} ", self.tid) };
        text += &only_if(fields.cpu, "[002] ".into());
        text += &only_if(fields.time, format!("{:5}.000100: ", 81));
        text += &only_if(fields.period, format!("{:10} ", self.period));
        text += &only_if(fields.event, "cycles:u: ".into());
        for (depth, function) in self.functions.iter().enumerate() {
            text += if fields.chains { "\n\t" } else { " " };
            text += &format!("{:16x} {function}", 0x40_1000 + 16 * depth);
            text += &only_if(fields.offset, "+0x1f".into());
            text += &only_if(fields.module, " (/opt/a b/app)".into());
        }
        text + if fields.chains { "\n\n" } else { "\n" }
    }
}

#[test]
fn any_choice_of_fields_gives_the_same_samples() {
    for seed in 0..3000 {
        let mut dice = Rng::with_seed(seed);
        let [pid, cpu, time, period, event, offset, module, chains] = [(); 8].map(|()| dice.bool());
        let fields = Fields { pid, cpu, time, period, event, offset, module, chains };
        let samples: Vec<_> = (0..dice.usize(1..6)).map(|_| MadeUpSample::new(&fields, &mut dice)).collect();
        let input: String = samples.iter().map(|sample| sample.print(&fields)).collect();

        let profile = open(&input).unwrap_or_else(|error| panic!("{error}\n{input}"));
        let tables = &profile.tables;
        let mut found = Vec::new();
        for entry in entries(&profile) {
            let trace = &tables.traces[entry.trace];
            let thread = &tables.threads[trace.thread];
            let functions: Vec<_> =
                tables.frames_of(trace.stack).map(|frame| &*tables.functions[frame.function]).collect();
            found.push((&*thread.name, thread.tid.0, entry.weight, functions));
        }
        let expected: Vec<_> = samples.into_iter().map(|one| (one.name, one.tid, one.period, one.functions)).collect();
        assert_eq!(found, expected, "{fields:?}\n{input}");
        assert_eq!(profile.warnings().count(), 0, "{input}");
    }
}

#[test]
fn damage_anywhere_causes_no_panic() {
    const PIECES: [&str; 12] = ["\n", "\t", " ", "(", ")", ":", "é", "-1", "+0x", "99999999999999999999", "[", "#"];
    let mut dice = Rng::with_seed(3);
    let mut opened = 0;
    for _ in 0..3000 {
        let mut input = TEXT.as_bytes().to_vec();
        for _ in 0..dice.usize(1..12) {
            let start = dice.usize(..input.len());
            let end = input.len().min(start + dice.usize(..8));
            input.splice(start..end, PIECES[dice.usize(..PIECES.len())].bytes());
        }
        opened += usize::from(open(input).is_ok());
    }
    assert!(opened > 2500, "{opened}");
}

#[cfg(feature = "cli")]
mod round_trips {
    use super::super::made_up::{MS, add, meta, server};
    use super::*;
    use crate::format::script::{self, Field, Layout};
    use crate::profile::{Meta, ProfileBuilder, Quality};

    fn printed(profile: &Profile, fields: &[Field]) -> String {
        let mut out = Vec::new();
        let layout = Layout { fields: fields.into(), nanoseconds: true, relative_time: false };
        script::write(profile, &layout, &mut out).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn nperfs_own_text_comes_back_with_its_markers_and_inlining() {
        let original = server();
        for fields in [Field::DEFAULT.to_vec(), Field::NAMES.map(|(_, field)| field).to_vec()] {
            let first = printed(&original, &fields);
            let profile = open(&first).unwrap();
            assert_eq!(printed(&profile, &fields), first);
            assert_eq!(folded(&first), text(&original, Format::Folded));
            assert_eq!(profile.sample_count(), original.sample_count());
            let physical = |profile: &Profile| text(&profile.without_inlined_frames().unwrap(), Format::Folded);
            assert_eq!(physical(&profile), physical(&original));
        }
    }

    #[test]
    fn the_samples_of_all_series_come_in_time_order() {
        let mut dice = Rng::with_seed(7);
        let mut expected = Vec::new();
        let parts = ["cycles", "page-faults", "sched:sched_switch"].map(|event| {
            let meta = Meta { event: event.into(), unit: Unit::Events, ..meta() };
            let mut builder = ProfileBuilder::new(meta, Quality::default());
            for _ in 0..dice.usize(1500..3000) {
                let at = dice.u64(..4000);
                add(&mut builder, (10, "main"), &["run"], State::Running, at, MS);
                expected.push(format!("{}.{:03}000000: {event}:", 5 + at / 1000, at % 1000));
            }
            builder.finish()
        });
        expected.sort();
        let lines = printed(&Profile::combine(parts.into()).unwrap(), &[Field::Time, Field::Event]);
        assert!(lines.lines().eq(expected.iter()));
    }
}

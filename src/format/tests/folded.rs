//! Folded stacks, written and read.

use std::time::Duration;

use fastrand::Rng;

use super::made_up::{add, bytes, entries, gzip, meta, open, random_profile, server, text};
use crate::base::ErrorKind;
use crate::format::{Format, GroupBy, Style};
use crate::profile::tables::SpanId;
use crate::profile::{ProfileBuilder, Quality, State, Trace, Unit};

const SERVER: &str = "\
main;[kernel] 1000000
main;[truncated];poll 1000000
worker;[span:block];[span:hash];run;hash;Vec<u8>::mix 3000000
worker;[span:block];run;read;[off-cpu] 10000000
worker;run 1000000
";

fn refolded(input: impl AsRef<[u8]>) -> String {
    text(&open(input).unwrap(), Format::Folded)
}

#[test]
fn markers_stand_in_their_places() {
    assert_eq!(text(&server(), Format::Folded), SERVER);
}

#[test]
fn the_root_and_the_weight_can_be_chosen() {
    let folded = |group_by| {
        let style = Style { group_by, count_samples: true, ..Style::default() };
        String::from_utf8(bytes(&server(), Format::Folded, &style)).unwrap()
    };
    assert!(folded(GroupBy::Tid).contains("\nworker-11;[span:block];run;read;[off-cpu] 10\n"));
    assert!(folded(GroupBy::Process).ends_with("\nserver-10;run 1\n"));
    assert!(folded(GroupBy::None).starts_with("[kernel] 1\n"));
}

#[test]
fn no_name_splits_a_frame_or_a_line() {
    let mut builder = ProfileBuilder::new(meta(), Quality::default());
    add(&mut builder, (1, ""), &["[u8; 4]", "a\nb"], State::Running, 0, 1);
    add(&mut builder, (2, ""), &["[u8: 4]", "a\rb"], State::Running, 0, 2);
    assert_eq!(text(&builder.finish(), Format::Folded), "[unnamed];[u8: 4];a?b 3\n");
}

#[test]
fn lines_are_sorted_and_distinct_and_add_up() {
    for seed in 0..200 {
        let profile = random_profile(seed);
        let folded = text(&profile, Format::Folded);
        let lines: Vec<_> = folded.lines().map(|line| line.rsplit_once(' ').unwrap()).collect();
        assert!(folded.lines().is_sorted(), "{folded}");
        assert_eq!(lines.iter().map(|line| line.0).collect::<std::collections::HashSet<_>>().len(), lines.len());
        let total: u64 = lines.iter().map(|line| line.1.parse::<u64>().unwrap()).sum();
        assert_eq!(total, entries(&profile).iter().map(|entry| entry.weight).sum::<u64>());
    }
}

#[test]
fn any_stacks_come_back_exactly() {
    const FRAMES: [&str; 11] = [
        "main",
        "a",
        "a b",
        "f(int, 2)",
        "[truncated]",
        "[span:x]",
        "[off-cpu]",
        "[kernel]",
        "[borrowed]",
        "[uncertain]",
        "é_[k]",
    ];
    let mut dice = Rng::with_seed(1);
    for _ in 0..300 {
        let stack = |dice: &mut Rng| {
            (0..dice.usize(1..6)).map(|_| FRAMES[dice.usize(..FRAMES.len())]).collect::<Vec<_>>().join(";")
        };
        let stacks: std::collections::BTreeSet<_> = (0..10).map(|_| stack(&mut dice)).collect();
        let mut lines: Vec<_> = stacks.iter().map(|stack| format!("{stack} {}\n", dice.u64(..1 << 60))).collect();
        dice.shuffle(&mut lines);
        let input = lines.concat();
        lines.sort();
        assert_eq!(refolded(input), lines.concat());
    }
}

#[test]
fn markers_are_read_as_spans_cuts_and_states() {
    let profile = open(SERVER).unwrap();
    let count = |test: fn(&Trace) -> bool| profile.traces().filter(|row| test(row.1)).count();
    assert_eq!(count(|trace| trace.span != SpanId::NONE), 2);
    assert_eq!(count(|trace| trace.cut.is_some()), 1);
    assert_eq!(count(|trace| trace.state == State::Blocked), 1);
    assert_eq!((profile.meta.unit, profile.meta.duration), (Unit::Samples, Duration::ZERO));
    assert!(!profile.tables.functions.rows().any(|name| &**name == "worker"));
}

#[test]
fn a_first_frame_that_may_be_a_function_counts_as_one() {
    let profile = open("main;parse 3\n").unwrap();
    let (_, trace, _) = profile.traces().next().unwrap();
    let names = profile.tables.frames_of(trace.stack).map(|frame| &*profile.tables.functions[frame.function]);
    assert_eq!(names.collect::<Vec<_>>(), ["parse", "main"]);
    assert_eq!(&*profile.tables.threads[trace.thread].name, "main");
}

#[test]
fn text_reads_the_same_however_it_was_saved() {
    let clean = "a b;c 2\nd 1\n";
    let variants = [
        "\u{feff}a b;c 2\r\n\r\nd 1\r\n",
        "a b;c 2\rd 1",
        "# made in 2024\n  a b;c\t2  \n\nd  1",
        "a b;c 1\nd 1.0\n\u{feff}a b;c 1e0\n",
    ];
    for variant in variants {
        assert_eq!(refolded(variant), clean, "{variant:?}");
    }
    let utf16: Vec<_> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(refolded(utf16), clean);
    assert_eq!(refolded([gzip(b"a b;c 2\n"), gzip(b"d 1\n")].concat()), clean);
}

#[test]
fn fractions_keep_their_proportions_and_huge_weights_their_digits() {
    let profile = open("a 0.25\nb 2\n").unwrap();
    assert_eq!(text(&profile, Format::Folded), "a 250\nb 2000\n");
    assert!(profile.quality.texts()[0].contains("1,000"));
    assert_eq!(refolded("a 18446744073709551615\n"), "a 18446744073709551615\n");
    for too_much in ["a 18446744073709551615\nb 1\n", "a 1e400\n"] {
        assert!(open(too_much).unwrap_err().to_string().contains("64 bits"));
    }
}

#[test]
fn what_is_no_profile_is_refused_with_the_reason() {
    let cases: [(&[u8], &str); 6] = [
        (b"\r\n", "empty"),
        (b"a 1\n\nb;c\n", "line 3"),
        (b"a 1\nb -2\n", "line 2"),
        (b"a NaN\n", "line 1"),
        (b"\x7fELF\x02\x01\x01\0\0\xff\n", "no profile"),
        (&gzip(b"a 1\nb 2\n")[..20], "input"),
    ];
    for (input, reason) in cases {
        let error = open(input).unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
    }
    assert_eq!(open("a;".repeat(40_000) + "b 1").unwrap_err().kind(), ErrorKind::InvalidData);
}

//! Large or crafted inputs get a quick refusal that names the limit, or take linear time. Each runs under a cap.

use std::io::Write;

use crate::harness::{Lab, assert_at_least};

/// The time is for a debug build.
const CAPPED: &str = "prlimit --as=2000000000 --cpu=6 ./nperf";

#[test]
fn a_gzip_of_blank_lines_is_refused() {
    let lab = Lab::offline();
    let mut member = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    member.write_all(&[b'\n'; 1 << 20]).unwrap();
    lab.write("blank.gz", member.finish().unwrap().repeat(1024));
    let outcome = lab.run(&format!("{CAPPED} report -i blank.gz"));
    assert!(outcome.code == Some(1) && outcome.err.contains("limit"), "{outcome:?}");
}

#[test]
fn a_gzip_of_deep_recursion_opens_and_one_that_is_padded_out_does_not() {
    let lab = Lab::offline();
    let member = |text: &str| {
        let mut member = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
        member.write_all(text.as_bytes()).unwrap();
        member.finish().unwrap()
    };
    let frame = "\t            1398 descend+0x8 (/opt/recursion)\n";
    let sample = member(&format!("deep 7 1.000000: cycles:\n{}", frame.repeat(16_000)));
    assert!(16_000 * frame.len() > 300 * sample.len());
    lab.write("deep.gz", sample.repeat(36));
    assert_eq!(lab.summary("deep.gz")["samples"], 36);

    lab.write("padded.gz", [sample, member(&(" ".repeat(1 << 20) + "\n")).repeat(1024)].concat());
    let outcome = lab.run(&format!("{CAPPED} report -i padded.gz"));
    assert!(outcome.code == Some(1) && outcome.err.contains("limit of 450 times"), "{outcome:?}");
}

#[test]
fn long_names_are_compared_in_linear_time() {
    let lab = Lab::offline();
    let lines = (0..10).map(|line| format!("t;{}{line} 5\n", "a::b<c>.1 #".repeat(100_000)));
    lab.write("long.folded", lines.collect::<String>());
    lab.out(&format!("{CAPPED} diff long.folded long.folded -o out.svg -o out.md"));
}

#[test]
fn a_deep_recursion_is_shortened_and_its_neighbours_are_drawn() {
    let lab = Lab::offline();
    for (threads, depth) in [(1, 4000), (12, 900)] {
        let deep = (0..threads).map(|thread| format!("t{thread};main;{}leaf 60\n", "again;".repeat(depth)));
        lab.write("deep.folded", deep.collect::<String>() + "t0;main;neighbour 40\n");
        lab.out(&format!("{CAPPED} report -i deep.folded -o out.svg"));
        let picture = lab.read("out.svg");
        for frame in ["neighbour (40", "leaf (60", "[frames left out] (60"] {
            assert!(picture.contains(&format!("<title>{frame}")), "{frame}");
        }
        lab.out(&format!("{CAPPED} diff deep.folded deep.folded -o out.svg"));
        assert!(["neighbour (40", "leaf (60"].iter().all(|frame| lab.read("out.svg").contains(frame)));
    }
}

#[test]
fn overlapping_perf_map_lines_and_many_mappings_take_linear_time() {
    let lab = Lab::new();
    lab.build("sprawl.c", "-ldl");
    lab.out(&format!("{CAPPED} record -o out.folded ./sprawl overlaps 100000"));
    assert_at_least(lab.folded("out.folded").under(&["newest"]).seconds(), 0.25);
    lab.out(&format!("{CAPPED} record -o out.folded ./sprawl mappings 60000"));
    assert_at_least(lab.folded("out.folded").share(&["main"]), 50.0);
}

#[test]
fn more_libraries_than_descriptors_keep_their_names() {
    let lab = Lab::new();
    lab.build("sprawl.c", "-ldl");
    lab.build("plugin.c", "-shared -fPIC -DNAME=library_work -o plugin.so");
    for number in 0..600 {
        std::fs::copy(lab.path("plugin.so"), lab.path(&format!("lib{number}.so"))).unwrap();
    }
    let said =
        lab.run("prlimit --nofile=256:256 ./nperf record -q -o out.folded ./sprawl libraries 600").succeeded().err;
    assert!(!said.contains("cannot be read"), "{said}");
    assert_at_least(lab.folded("out.folded").whole().under(&["main", "run", "library_work"]).seconds(), 0.55);
}

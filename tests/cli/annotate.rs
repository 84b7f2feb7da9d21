//! `nperf annotate`, and the code in a page.

use crate::harness::{Lab, assert_at_least, assert_near, fixture};

fn recorded() -> Lab {
    let lab = Lab::new();
    std::fs::copy(fixture("work.h"), lab.path("work.h")).unwrap();
    std::fs::copy(fixture("remainder.c"), lab.path("remainder.c")).unwrap();
    lab.out("gcc -O2 -g remainder.c -o remainder");
    lab.record("./remainder");
    lab
}

fn percentage(line: &str) -> Option<f64> {
    line.split_whitespace().next()?.strip_suffix('%')?.parse().ok()
}

fn is_division(line: &str) -> bool {
    line.split_whitespace().any(|word| word == "div" || word == "udiv")
}

#[test]
fn the_time_is_at_the_slow_instruction_under_its_source_line() {
    let lab = recorded();
    let text = lab.out("nperf annotate -i out.data spread");
    let lines: Vec<_> = text.lines().collect();
    assert_near(lines.iter().filter_map(|line| percentage(line)).sum(), 100.0, 1.0);
    let division = lines.iter().position(|line| is_division(line)).expect(&text);
    let source = lines[..division].iter().rfind(|line| line.contains("remainder.c:")).unwrap();
    assert!(
        source.ends_with("remainder.c:7  return key % buckets * 0x123456789 % buckets;  [inlined bucket_of]"),
        "{text}"
    );
    // A timer's interrupt comes after the instruction that it waited for.
    let after_divisions = lines.windows(3).filter(|three| is_division(three[0])).flatten();
    assert_at_least(after_divisions.filter_map(|line| percentage(line)).sum(), 50.0);

    let head_of_loop = lines.iter().find_map(|line| line.split_once("→ ")?.1.split(' ').next()).expect(&text);
    assert!(lines.iter().any(|line| line.ends_with(&format!(" {head_of_loop}"))), "{text}");

    let inlined = lab.out("nperf annotate -i out.data bucket_of");
    assert!(inlined.contains("inlined into spread ") && inlined.lines().any(is_division), "{inlined}");
    assert!(!inlined.contains("round++"), "{inlined}");

    let caller = lab.out("nperf annotate -i out.data spread_twice");
    let calls: Vec<_> = caller.lines().filter(|line| line.ends_with(" <spread>")).filter_map(percentage).collect();
    assert_eq!(calls.len(), 2, "{caller}");
    assert_near(calls[0], 50.0, 15.0);
}

#[test]
fn a_missing_file_costs_its_column_and_another_build_is_refused() {
    let lab = recorded();
    let annotate = |flags: &str| lab.run(&format!("nperf annotate -i out.data spread {flags}"));
    std::fs::create_dir(lab.path("kept")).unwrap();
    std::fs::rename(lab.path("remainder"), lab.path("kept/old")).unwrap();
    let without_binary = annotate("").succeeded();
    assert!(without_binary.err.contains("remainder cannot be opened"), "{without_binary:?}");
    assert!(without_binary.out.contains("key % buckets") && !without_binary.out.lines().any(is_division));

    lab.out("gcc -O1 -g remainder.c -o remainder");
    let refusal = annotate("");
    assert!(refusal.code == Some(1) && refusal.out.is_empty(), "{refusal:?}");
    assert!(refusal.err.contains("/remainder is no longer the build that was recorded"), "{refusal:?}");

    std::fs::remove_file(lab.path("remainder.c")).unwrap();
    let without_source = annotate("--debug-dir kept").succeeded().out;
    assert!(without_source.contains("remainder.c:7") && without_source.lines().any(is_division), "{without_source}");
}

#[test]
fn a_name_that_fits_none_or_several_lists_the_choices() {
    let lab = Lab::offline();
    lab.write("in.folded", "main;spread_twice;spread_once 3\n");
    for (name, expected) in [("spread", "matches 2 functions"), ("spread_thrice", "similar functions")] {
        let said = lab.run(&format!("nperf annotate -i in.folded {name}")).err;
        assert!([expected, "spread_twice", "spread_once"].iter().all(|part| said.contains(part)), "{said}");
    }
}

#[test]
fn a_page_has_code_only_when_asked() {
    use base64::Engine;
    use std::io::Read;

    let lab = recorded();
    let has_source = |flags: &str| {
        lab.out(&format!("nperf report -i out.data -o out.html {flags}"));
        let page = lab.read("out.html");
        let packed = page.split_once("octet-stream\">").unwrap().1.split_once('<').unwrap().0;
        let packed = base64::engine::general_purpose::STANDARD.decode(packed).unwrap();
        let mut payload = Vec::new();
        flate2::read::DeflateDecoder::new(&packed[..]).read_to_end(&mut payload).unwrap();
        let payload = String::from_utf8_lossy(&payload);
        ["key % buckets", "div "].map(|text| payload.contains(text))
    };
    assert_eq!([has_source(""), has_source("--with-code")], [[false; 2], [true; 2]]);
    assert!(lab.run("nperf report -i out.data -o out.svg --with-code").err.contains("-o NAME.html"));
}

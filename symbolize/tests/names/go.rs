//! Stripped Go programs, built by whichever `go` is on the path. `.ci/test` runs these with an old and a new one.

use std::sync::Arc;

use nperf_symbolize::{Access, Elf, Search, Symbols};

use crate::lab::{Lab, assert_one_warning, frames, mutate, names, rounds};

const EXTERNAL: &str = "-ldflags=-linkmode=external";
/// A prime, so that the addresses fall anywhere in their functions.
const ADDRESS_STEP: usize = 97;

/// Builds `full`, and `prog` as a stripped copy. With `import "C"`, the C runtime can be linked in.
fn build(settings: &str, flags: &str) -> Lab {
    let lab = Lab::new();
    lab.sh(r#"printf 'package main\nimport "C"\n' >with_c.go"#);
    let strip = if settings.contains("arm64") { "aarch64-linux-gnu-strip" } else { "strip" };
    let with_c = if flags.contains("external") { "with_c.go" } else { "" };
    lab.sh(&format!("export CC=gcc CGO_ENABLED=1 {settings}; go build -o prog {flags} inlined.go {with_c}; cp prog full; {strip} prog"));
    lab
}

/// The function, file and line of each frame at each address, outermost first, as LLVM reads them from the DWARF.
fn by_dwarf(lab: &Lab, addresses: &[u64]) -> Vec<Vec<(String, String, u32)>> {
    let list: String = addresses.iter().map(|address| format!("{address:#x}\n")).collect();
    std::fs::write(lab.path("addresses"), list).unwrap();
    let text = lab.sh("llvm-symbolizer --no-demangle --obj=full <addresses");
    let frame = |lines: &[&str]| {
        let mut place = lines[1].rsplitn(3, ':').skip(1);
        let line = place.next().unwrap().parse().unwrap();
        // LLVM takes the outermost name from the symbols, which tell Go's two calling conventions apart.
        (lines[0].trim_end_matches(".abi0").to_owned(), place.next().unwrap().to_owned(), line)
    };
    let stack = |answer: &str| answer.lines().collect::<Vec<_>>().chunks(2).rev().map(frame).collect();
    text.trim_end().split("\n\n").map(stack).collect()
}

/// Tables differ in how much they keep of a generic function's type arguments.
fn without_arguments(name: &str) -> &str {
    name.split('[').next().unwrap()
}

#[track_caller]
fn assert_agrees_with_dwarf(lab: &Lab, case: &str) {
    let symbols = lab.symbols();
    let addresses =
        lab.elf(Access::Read).code_ranges().flat_map(|range| range.step_by(ADDRESS_STEP)).collect::<Vec<_>>();
    let mut compared = 0;
    let mut inlined = 0;
    let mut different = Vec::new();
    for (&address, truth) in addresses.iter().zip(by_dwarf(lab, &addresses)) {
        let is_go = truth.iter().any(|(_, file, _)| file.ends_with(".go") || file.ends_with(".s"));
        if !is_go {
            continue;
        }
        let found = frames(&symbols, address);
        let is_same = found.len() == truth.len()
            && found.iter().zip(&truth).all(|(frame, (function, file, line))| {
                without_arguments(&frame.function) == without_arguments(function)
                    && frame.file.as_deref().is_some_and(|found| file.ends_with(found))
                    && frame.line == *line
            });
        compared += 1;
        inlined += usize::from(truth.len() > 1);
        if !is_same {
            different.push(format!("{address:#x}: {found:?}, and not {truth:?}"));
        }
    }
    println!("{case}: {} of {compared} addresses differ, and {inlined} have inlined calls", different.len());
    assert!(compared > 2000 && inlined > 400, "{case}: {compared} addresses, {inlined} with inlined calls");
    // DWARF lacks the lines or inlined calls of some of the wrappers that the compiler generates.
    assert!(different.len() * 200 <= compared, "{case}: {:#?}", &different[..different.len().min(20)]);
    assert_eq!(symbols.take_warnings(), [""; 0], "{case}");
}

#[test]
#[ignore = "needs go, llvm, lld and binutils for arm64"]
fn a_stripped_program_has_the_names_lines_and_inlined_calls_of_its_dwarf() {
    // lld leaves zeros where the loader will put pointers.
    let by_lld = "-buildmode=pie '-ldflags=-linkmode=external -extldflags=-fuse-ld=lld'";
    for (settings, flags) in [
        ("", ""),
        ("", "-buildmode=pie"),
        ("", EXTERNAL),
        ("", &format!("-buildmode=pie {EXTERNAL}")),
        ("", by_lld),
        ("CGO_ENABLED=0 GOARCH=arm64", ""),
        ("CGO_ENABLED=0 GOARCH=arm64", "-buildmode=pie"),
    ] {
        assert_agrees_with_dwarf(&build(settings, flags), &format!("{settings} {flags}"));
    }
}

#[test]
#[ignore = "needs go and llvm"]
fn the_table_is_found_without_section_headers() {
    const SECTION_HEADERS_OFFSET: std::ops::Range<usize> = 40..48;
    let lab = build("", "");
    let mut bytes = std::fs::read(lab.path("prog")).unwrap();
    bytes[SECTION_HEADERS_OFFSET].fill(0);
    std::fs::write(lab.path("prog"), bytes).unwrap();
    assert_agrees_with_dwarf(&lab, "no sections");
}

fn address_of_outer(lab: &Lab) -> u64 {
    u64::from_str_radix(lab.sh("nm full | awk '$3 == \"main.outer\" { print $1 }'").trim(), 16).unwrap()
}

/// Where the table is in a file.
fn table_in(bytes: &[u8]) -> usize {
    let is_header = |word: &[u8; 8]| matches!(word, [0xf0 | 0xf1, 0xff, 0xff, 0xff, 0, 0, 1 | 4, 8]);
    8 * bytes.as_chunks().0.iter().position(is_header).unwrap()
}

#[test]
#[ignore = "needs go and llvm"]
fn a_damaged_or_foreign_table_costs_only_its_own_names_and_one_warning() {
    const LEN: usize = 100_000;
    let lab = build("", "");
    let outer = address_of_outer(&lab);
    assert_eq!(names(&lab.symbols(), outer)[0], "main.outer");
    assert!(!lab.symbols().exports_go_functions());
    lab.sh("cp prog stripped; go build -o other -gcflags=all=-l inlined.go");
    let other = std::fs::read(lab.path("other")).unwrap();
    for table in [&other[table_in(&other)..][..LEN], &[0xff; LEN]] {
        for (file, expected) in [("stripped", None), ("full", Some("main.outer"))] {
            let mut bytes = std::fs::read(lab.path(file)).unwrap();
            let start = table_in(&bytes);
            bytes[start..start + LEN].copy_from_slice(table);
            std::fs::write(lab.path("prog"), bytes).unwrap();
            let symbols = lab.symbols();
            for _ in 0..2 {
                assert_eq!(names(&symbols, outer).first().map(String::as_str), expected);
            }
            assert_one_warning(&symbols, "Go table");
        }
    }
}

#[test]
#[ignore = "needs go and llvm"]
fn changed_bytes_in_the_table_cause_no_panic() {
    let lab = build("", "");
    let original = std::fs::read(lab.path("prog")).unwrap();
    let start = table_in(&original);
    let addresses: Vec<_> =
        lab.elf(Access::Read).code_ranges().flat_map(|range| range.step_by(20 * ADDRESS_STEP)).collect();
    let mut random = fastrand::Rng::with_seed(1);
    let mut named = 0;
    let mut warned = 0;
    for _ in 0..rounds() / 30 {
        let mut bytes = original.clone();
        let end = bytes.len();
        for _ in 0..random.usize(1..200) {
            let at = random.usize(start..end - 256);
            let changed = mutate(&bytes[at..at + 256], &mut random);
            bytes[at..at + changed.len()].copy_from_slice(&changed);
        }
        let symbols = Symbols::new(Arc::new(Elf::from_bytes(bytes.into()).unwrap()), Search::default(), Access::Read);
        named += addresses.iter().filter(|&&address| !frames(&symbols, address).is_empty()).count();
        let warnings = symbols.take_warnings();
        assert!(warnings.len() <= 1, "{warnings:?}");
        warned += warnings.len();
    }
    assert!(named > 0 && warned > 0, "{named} addresses were named, with {warned} warnings");
}

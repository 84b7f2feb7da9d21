//! Damaged files cost their own names and one warning.

use std::hint::black_box;

use nperf_symbolize::{Access, Elf, FileOffset, MAX_NAME_LEN, Search, Symbols, demangle};

use crate::lab::{Lab, assert_one_warning, frames, mutate, rounds};

#[test]
fn a_ruined_dwarf_section_leaves_the_symbol_table() {
    for section in ["info", "abbrev", "line", "aranges", "str"] {
        let ruin = format!("printf '\\377\\377\\377' > junk && objcopy --update-section .debug_{section}=junk prog");
        let lab = Lab::build(&format!("gcc -O2 -g calls.c -o prog && {ruin}"));
        let symbols = lab.symbols();
        assert_eq!(lab.names_at(&symbols, "inlined")[0], "outer");
        assert_eq!(lab.names_at(&symbols, "cloned"), ["cloned"]);
        assert_eq!(symbols.take_warnings().len(), 1, "{section}");
    }
}

#[test]
fn a_half_written_file_keeps_its_exported_names() {
    let lab = Lab::build("gcc -O2 -g -rdynamic calls.c -o prog");
    lab.sh("truncate -s -3000 prog");
    let symbols = lab.symbols();
    assert_eq!(lab.names_at(&symbols, "inlined"), ["outer"]);
    assert_eq!(symbols.take_warnings().len(), 1);
}

#[test]
fn a_section_that_claims_a_huge_size_is_refused() {
    let lab = Lab::build("gcc -O2 -g calls.c -o prog && objcopy --compress-debug-sections=zlib-gnu prog");
    let mut bytes = std::fs::read(lab.path("prog")).unwrap();
    // A compressed section starts with `ZLIB` and its size.
    let claim = [b"ZLIB".as_slice(), &(2u64 << 30).to_be_bytes()].concat();
    for at in 0..bytes.len() - claim.len() {
        if bytes[at..].starts_with(b"ZLIB") {
            bytes[at..at + claim.len()].copy_from_slice(&claim);
        }
    }
    std::fs::write(lab.path("prog"), bytes).unwrap();
    let symbols = lab.symbols();
    assert_eq!(lab.names_at(&symbols, "inlined"), ["outer"]);
    assert_one_warning(&symbols, "past the limit");
}

/// Mutates `victim`, and names `prog` each time.
fn check_mutations(recipe: &str, victim: &str) {
    const ADDRESS_STEP: usize = 7;
    let lab = Lab::build(recipe);
    let original = std::fs::read(lab.path(victim)).unwrap();
    let program = std::fs::read(lab.path("prog")).unwrap();
    let code = lab.elf(Access::Read).code_ranges().next().unwrap();
    let mut named = 0;
    for seed in 0..rounds() {
        let mutated = mutate(&original, &mut fastrand::Rng::with_seed(seed));
        let bytes = if victim == "prog" {
            mutated
        } else {
            std::fs::write(lab.path(victim), mutated).unwrap();
            program.clone()
        };
        let Ok(elf) = Elf::from_bytes(bytes.into()) else { continue };
        black_box(elf.eh_frame());
        black_box(elf.code());
        black_box(elf.mapping_addresses(FileOffset(4096), 4096));
        let symbols = Symbols::new(elf.into(), Search { path: lab.path("prog"), ..Search::default() }, Access::Read);
        black_box(symbols.debug_frame());
        let mut frame_count = 0;
        for address in code.clone().step_by(ADDRESS_STEP) {
            frame_count += frames(&symbols, address).len();
        }
        if frame_count > 0 {
            named += 1;
        }
        // The program and the victim may each have one.
        assert!(symbols.take_warnings().len() <= 2, "seed {seed}");
    }
    assert!(named > rounds() / 2, "{recipe}: only {named} files had any name");
}

/// Flags that make a small file, so that most mutations hit something that is read.
const SMALL: &str = "-O2 -ffunction-sections -Wl,--gc-sections,-z,noseparate-code,-z,norelro -o prog";

#[test]
fn mutated_elf_files_never_panic() {
    check_mutations(&format!("g++ -g shapes.cpp {SMALL}"), "prog");
    check_mutations(&format!("gcc -gdwarf-4 calls.c {SMALL}"), "prog");
    check_mutations(&format!("gcc -g -gz calls.c {SMALL}"), "prog");
    check_mutations(&format!("gcc -g -gsplit-dwarf -c -O2 shapes.cpp && g++ shapes.o {SMALL}"), "shapes.dwo");
}

#[test]
#[ignore = "needs binutils 2.40, clang, llvm-dwp and xz"]
fn mutated_packed_debug_info_never_panics() {
    check_mutations(&format!("gcc -g calls.c {SMALL} && objcopy --compress-debug-sections=zstd prog"), "prog");
    let package = "clang -g -gsplit-dwarf -O2 -c shapes.cpp && llvm-dwp shapes.dwo -o prog.dwp && rm shapes.dwo";
    check_mutations(&format!("{package} && g++ shapes.o {SMALL}"), "prog.dwp");
    let mini = "xz -k prog && strip prog && objcopy --add-section .gnu_debugdata=prog.xz prog";
    check_mutations(&format!("gcc calls.c {SMALL} && {mini}"), "prog");
}

#[test]
fn mutated_symbols_never_panic() {
    let symbols =
        ["_ZN6shapes7measureIlEET_S1_", "_ZZN1a1bIiEEvvENKUlT_E_clIiEEDaS1_", "_RINvNtC3std3mem8align_ofRShEC3foo"];
    for seed in 0..rounds() * 10 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut symbol = random.choice(symbols).unwrap().as_bytes().to_vec();
        for _ in 0..random.usize(1..4) {
            symbol.insert(random.usize(2..symbol.len()), random.alphanumeric() as u8);
        }
        assert!((1..=MAX_NAME_LEN).contains(&demangle(&symbol).len()), "seed {seed}");
    }
}

#[test]
fn deeply_nested_symbols_are_left_as_they_are() {
    for opening in ["P", "1aI", "N1aI", "Fv", "DTcl", "XadL_Z1fI", "Z1fI", "A_"] {
        let symbol = format!("_Z1fI{}", opening.repeat(1500));
        assert!(demangle(symbol.as_bytes()).starts_with("_Z1fI"), "{opening}");
    }
}

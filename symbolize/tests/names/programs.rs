//! Names in programs from each language, compiler and linker.

use nperf_symbolize::{Access, ElfAddress, FileOffset, MAX_NAME_LEN, demangle};

use crate::lab::{Lab, all_names, names};

fn check_linker(linker: &str) {
    for kind in ["-fPIE -pie", "-fno-pie -no-pie", "-fno-pie -static"] {
        let flags = format!("-fuse-ld={linker} {kind} -ffunction-sections -Wl,--gc-sections");
        let lab = Lab::build(&format!("gcc -O2 -g {flags} calls.c -o prog"));
        lab.assert_whole_both_ways();
        if !kind.ends_with("static") {
            let found = all_names(&lab.elf(Access::Map), &lab.symbols());
            assert!(found.contains("printf@plt") && found.contains("main"), "{flags}: {found:?}");
            assert!(!found.iter().any(|name| name.contains("never") || name == "discarded"), "{flags}: {found:?}");
        }
        check_mapping_address(&lab);
    }
}

/// The pages that a loader would map for the code have the address that `readelf` states.
fn check_mapping_address(lab: &Lab) {
    const PAGE: u64 = 4096;
    let segment = lab.sh("readelf -lW prog | awk '$1 == \"LOAD\" && / E / { print $2, $3, $5 }'");
    let number = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).unwrap();
    let numbers: Vec<u64> = segment.split_whitespace().map(number).collect();
    let [offset, address, size, ..] = numbers[..] else { panic!("no code in {segment:?}") };
    let len = (offset % PAGE + size).next_multiple_of(PAGE);
    let found = lab.elf(Access::Map).mapping_addresses(FileOffset(offset - offset % PAGE), len);
    assert_eq!(found, [ElfAddress(address - address % PAGE)]);
}

#[test]
fn programs_from_the_gnu_linker_are_named() {
    check_linker("bfd");
}

#[test]
#[ignore = "needs gold, lld and mold"]
fn programs_from_other_linkers_are_named() {
    for linker in ["gold", "lld", "mold"] {
        check_linker(linker);
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn stubs_with_branch_protection_are_named() {
    let lab = Lab::build("gcc -O2 -fcf-protection -Wl,-z,ibtplt,-z,now calls.c -o prog");
    assert!(all_names(&lab.elf(Access::Read), &lab.symbols()).contains("printf@plt"));
}

#[test]
fn every_dwarf_version_gives_inlined_frames() {
    for flags in ["-gdwarf-2", "-gdwarf-3", "-gdwarf-4", "-gdwarf-5", "-g -gdwarf64", "-g1", "-g3", "-g -flto"] {
        Lab::build(&format!("gcc -O2 {flags} calls.c -o prog")).assert_whole_both_ways();
    }
    Lab::build("gcc -O2 -g calls.c -o prog && objcopy -R .debug_aranges prog").assert_whole_both_ways();
}

fn check_cpp(compiler: &str) {
    let lab = Lab::build(&format!("{compiler} -O2 -g shapes.cpp -o prog"));
    let symbols = lab.symbols();
    let outer = "shapes::measure<long>";
    assert_eq!(lab.names_at(&symbols, "method"), [outer, "shapes::Box<long>::open"]);
    assert_eq!(lab.names_at(&symbols, "hidden"), [outer, "shapes::(anonymous namespace)::hidden"]);
    let lambda = &lab.names_at(&symbols, "lambda")[1];
    assert!(lambda.starts_with(outer) && lambda.contains("{lambda") && lambda.ends_with("::operator()"), "{lambda}");
}

#[test]
fn cpp_names_are_qualified_and_have_no_parameters() {
    check_cpp("g++");
}

#[test]
#[ignore = "needs clang and lld"]
fn programs_from_clang_are_named() {
    for flags in ["-g", "-gdwarf-4", "-gline-tables-only", "-g -gsplit-dwarf", "-g -flto=thin -fuse-ld=lld"] {
        Lab::build(&format!("clang -O2 {flags} calls.c -o prog")).assert_whole_both_ways();
    }
    check_cpp("clang++");
}

#[test]
fn rust_names_have_no_hashes_in_either_mangling() {
    let v0 = "-g -C symbol-mangling-version=v0";
    let legacy = "-g -Z unstable-options -C symbol-mangling-version=legacy";
    for flags in [v0, legacy, "-C debuginfo=line-tables-only", "-g -C split-debuginfo=packed"] {
        let lab = Lab::build(&format!("RUSTC_BOOTSTRAP=1 rustc --edition 2021 -O {flags} nested.rs -o prog"));
        let symbols = lab.symbols();
        let extent = symbols.function_at(lab.probe("outer").address).unwrap();
        let stacks: Vec<_> = extent.map(|address| names(&symbols, address)).collect();
        assert!(stacks.iter().all(|stack| stack[0] == "nested::work::outer"), "{flags}: {stacks:?}");
        // Line tables alone hold neither mangled names nor modules.
        let inner = if flags.ends_with("only") { "inner" } else { "nested::work::inner" };
        let is_inlined = |stack: &Vec<String>| stack.len() > 2 && stack[1] == inner;
        assert!(stacks.iter().any(is_inlined), "{flags}: {stacks:?}");
        assert_eq!(symbols.take_warnings(), [""; 0]);
    }
}

#[test]
fn an_alias_is_chosen_the_same_with_and_without_debug_info() {
    let lab = Lab::new();
    lab.sh("gcc -g -shared -fPIC labels.c -o prog");
    let address = lab.address_of("spin");
    for change in ["true", "strip -g prog", "strip prog"] {
        lab.sh(change);
        assert_eq!(names(&lab.symbols(), address), ["spin"], "{change}");
    }
}

#[test]
fn a_symbol_without_a_size_applies_only_where_that_can_be_shown() {
    let lab = Lab::new();
    lab.sh("gcc -shared -fPIC labels.c -o prog");
    let bare = lab.address_of("bare");
    let sized = lab.address_of("sized");
    let start = |address, unwind_start: Option<u64>| {
        lab.symbols().lookup(ElfAddress(address), unwind_start.map(ElfAddress), &mut Vec::new()).map(|start| start.0)
    };
    assert_eq!(start(bare + 20, None), Some(bare));
    assert_eq!(start(bare + 20, Some(bare + 16)), None);
    assert_eq!(start(sized + 20, None), None);
    lab.sh("strip prog");
    assert_eq!(start(bare + 20, None), None);
    assert_eq!(start(bare + 20, Some(bare)), Some(bare));
}

#[test]
fn a_file_without_section_headers_keeps_exported_names_and_unwind_info() {
    for style in ["gnu", "sysv"] {
        let lab = Lab::build(&format!("gcc -O2 -rdynamic -Wl,--build-id,--hash-style={style} calls.c -o prog"));
        let before = lab.elf(Access::Read);
        let id = before.build_id().unwrap().to_vec();
        let eh_frame = before.eh_frame().unwrap();
        // This clears the offset of the section headers.
        lab.sh("dd if=/dev/zero of=prog bs=1 seek=40 count=8 conv=notrunc");
        let elf = lab.elf(Access::Read);
        let symbols = lab.symbols();
        assert_eq!(elf.build_id(), Some(&id[..]));
        assert_eq!(elf.eh_frame().unwrap().address, eh_frame.address);
        assert!(elf.eh_frame().unwrap().data.starts_with(&eh_frame.data));
        assert_eq!(lab.names_at(&symbols, "inlined"), ["outer"]);
        assert_eq!(lab.names_at(&symbols, "cloned"), [""; 0]);
    }
}

#[test]
fn decorations_fold_into_the_name() {
    for (symbol, name) in [
        ("parse.constprop.0.isra.0.cold", "parse"),
        ("parse.part.12", "parse"),
        ("__libc_start_main@@GLIBC_2.34", "__libc_start_main"),
        ("__GI___libc_read", "__libc_read"),
        ("_ZN4shop4cart3add17h0123456789abcdefE.llvm.123", "shop::cart::add"),
        ("_RNvCs1234_4shop3add.llvm.99", "shop::add"),
        ("_ZNK4shop4Cart5totalEib.cold", "shop::Cart::total"),
        ("_ZZNK4Cart3runEiENKUlvE_clEv", "Cart::run::{lambda()#1}::operator()"),
        ("_ZN12_GLOBAL__N_13addEi", "(anonymous namespace)::add"),
        ("main.run.func1.2", "main.run.func1.2"),
        ("_Znot mangled", "_Znot mangled"),
    ] {
        assert_eq!(&*demangle(symbol.as_bytes()), name);
    }
}

#[test]
fn a_long_name_is_cut_with_a_mark() {
    // Each argument repeats the one before it twice, so the whole name would have 2^30 parts.
    let digit = |n| char::from_digit(n, 36).unwrap().to_ascii_uppercase();
    let doubling: String = (1..31).map(|n| format!("S0_IS{0}_S{0}_E", digit(n))).collect();
    for symbol in ["é".repeat(100_000), format!("_Z1fI1PIiiE{doubling}Evv")] {
        let name = demangle(symbol.as_bytes());
        assert!(name.len() <= MAX_NAME_LEN && name.ends_with('…'), "{name}");
    }
}

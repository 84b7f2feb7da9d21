//! Debug info in each place where it is kept.

use std::sync::Arc;

use nperf_symbolize::{Access, Search, Symbols};

use crate::lab::{LINK, Lab, SPLIT_OFF, assert_one_warning};

const BUILD: &str = "gcc -O2 -g -Wl,--build-id=0xabcdef0123456789 calls.c -o prog";

fn build_then(change: &str) -> Lab {
    Lab::build(&format!("{BUILD} && {change}"))
}

#[test]
fn sections_compressed_with_zlib_are_read() {
    for method in ["zlib", "zlib-gnu"] {
        build_then(&format!("objcopy --compress-debug-sections={method} prog")).assert_whole_both_ways();
    }
}

#[test]
#[ignore = "needs binutils 2.40 and mold"]
fn sections_compressed_with_zstd_are_read() {
    build_then("objcopy --compress-debug-sections=zstd prog").assert_whole_both_ways();
    Lab::build(&format!("{BUILD} -fuse-ld=mold -Wl,--compress-debug-sections=zstd")).assert_whole_both_ways();
}

#[test]
fn a_debug_link_is_followed_only_to_the_same_build() {
    for id in ["sha1", "none"] {
        let build = format!("gcc -g -Wl,--build-id={id} calls.c");
        let lab = Lab::build(&format!("{build} -O2 -o prog && {SPLIT_OFF} && {LINK}"));
        lab.assert_whole_both_ways();
        lab.sh("mkdir .debug && mv prog.debug .debug");
        lab.assert_whole_both_ways();
        lab.sh(&format!("{build} -O1 -o .debug/prog.debug"));
        let symbols = lab.symbols();
        assert_eq!(lab.names_at(&symbols, "inlined"), [""; 0]);
        assert_one_warning(&symbols, "prog.debug: not used");
    }
}

#[test]
fn a_debug_link_to_a_fifo_does_not_block() {
    let lab = build_then(&format!("{SPLIT_OFF} && {LINK} && rm prog.debug && mkfifo prog.debug"));
    assert!(!lab.symbols().has_debug_info());
}

#[test]
fn a_build_id_tree_is_found_under_the_targets_root() {
    let tree = "root/usr/lib/debug/.build-id/ab";
    let lab = build_then(&format!("{SPLIT_OFF} && mkdir -p {tree} && mv prog.debug {tree}/cdef0123456789.debug"));
    assert!(!lab.symbols().has_debug_info());
    lab.assert_whole(&lab.symbols_with(Search { roots: vec![lab.path("root")], ..lab.search() }));
    lab.assert_whole(&lab.symbols_with(Search { debug_dirs: vec![lab.path("root/usr/lib/debug")], ..lab.search() }));
}

#[test]
fn the_distributions_debug_info_is_unpacked_once_until_it_changes() {
    let tree = "root/usr/lib/debug/.build-id/ab";
    let debug_file = format!("{tree}/cdef0123456789.debug");
    // Only sections of some size are kept.
    let bulk = "seq -f 'struct a_type_with_a_long_name_%g { int member; };' 4000 > bulk.c";
    let build = format!("{bulk} && {BUILD} -fno-eliminate-unused-debug-types bulk.c");
    let pack = format!("mkdir -p {tree} && objcopy --compress-debug-sections=zlib prog.debug {debug_file}");
    let lab = Lab::build(&format!("{build} && {SPLIT_OFF} && {pack}"));
    let search = Search { roots: vec![lab.path("root")], runtime_folder: Some(lab.path("kept")), ..lab.search() };
    for _ in 0..2 {
        lab.assert_whole(&lab.symbols_with(search.clone()));
    }

    lab.sh("sed -i s/middle/muddle/ kept/*.debug_str");
    assert_eq!(lab.names_at(&lab.symbols_with(search.clone()), "inlined"), ["outer", "muddle", "inner"]);
    lab.sh("chmod 750 kept");
    lab.assert_whole(&lab.symbols_with(search.clone()));
    lab.sh(&format!("chmod 700 kept && touch {debug_file}"));
    lab.assert_whole(&lab.symbols_with(search.clone()));

    lab.sh(&format!("rm kept/* && truncate -s 48M kept/others && touch {debug_file}"));
    lab.assert_whole(&lab.symbols_with(search));
    assert_eq!(lab.sh("ls kept"), "others\n");
}

#[test]
fn a_plain_folder_is_searched_by_build_id_even_when_the_binary_is_gone() {
    let lab = build_then("mkdir -p kept/old && cp prog kept/old/anything && strip prog && cp prog calls.c kept");
    let search = Search { debug_dirs: vec![lab.path("kept")], ..lab.search() };
    lab.assert_whole(&lab.symbols_with(search.clone()));
    let id = lab.elf(Access::Read).build_id().unwrap().to_vec();
    lab.sh("rm prog");
    lab.assert_whole(&Symbols::by_build_id(&id, search.clone(), Access::Map).unwrap());
    assert!(Symbols::by_build_id(b"other", search, Access::Map).is_none());
}

#[test]
fn only_lookup_waits_for_a_download() {
    let lab = build_then(SPLIT_OFF);
    let path = lab.path("prog.debug");
    let symbols = lab.symbols_with(Search { fetch: Some(Arc::new(move |_| Some(path.clone()))), ..lab.search() });
    let address = lab.probe("inlined").address;
    assert_eq!(symbols.function_at(address), None);
    lab.assert_whole(&symbols);
    assert!(symbols.function_at(address).unwrap().contains(&address));
}

#[test]
fn debug_frame_comes_from_the_debug_file_decompressed() {
    let lab = Lab::build(&format!("{BUILD} -fno-asynchronous-unwind-tables -fno-unwind-tables"));
    let original = lab.symbols().debug_frame().unwrap();
    lab.sh(&format!("{SPLIT_OFF} && objcopy --compress-debug-sections prog.debug && {LINK}"));
    assert!(!original.is_empty());
    assert_eq!(*lab.symbols().debug_frame().unwrap(), *original);
}

#[test]
fn split_dwarf_is_read_and_its_absence_costs_only_inlined_frames() {
    for version in [4, 5] {
        let lab = Lab::build(&format!("gcc -O2 -gdwarf-{version} -gsplit-dwarf calls.c -o prog"));
        lab.assert_whole_both_ways();
        lab.sh("rm *.dwo");
        let symbols = lab.symbols();
        assert_eq!(lab.names_at(&symbols, "inlined"), ["outer"]);
        assert_one_warning(&symbols, ".dwo");
    }
}

#[test]
#[ignore = "needs clang and llvm-dwp"]
fn a_dwarf_package_is_read() {
    for compiler in ["gcc -gdwarf-4", "clang -gdwarf-4", "clang -gdwarf-5"] {
        let build = format!("{compiler} -O2 -gsplit-dwarf -c labels.c calls.c && gcc labels.o calls.o -o prog");
        Lab::build(&format!("{build} && llvm-dwp *.dwo -o prog.dwp && rm *.dwo")).assert_whole_both_ways();
    }
}

#[test]
fn inlined_calls_are_named_across_units() {
    // Link-time optimization describes the code in one unit, and refers to the names in others.
    let lab = Lab::build("g++ -O2 -g -flto shapes.cpp -o prog");
    assert!(lab.sh("readelf --debug-dump=abbrev prog").contains("DW_FORM_ref_addr"));
    assert_eq!(lab.names_at(&lab.symbols(), "hidden")[1], "shapes::(anonymous namespace)::hidden");
}

#[test]
#[ignore = "needs dwz"]
fn entries_that_dwz_moved_are_followed() {
    for flags in ["", "--dwarf-5"] {
        let lab = build_then(&format!("cp prog twin && dwz {flags} -m shared -M shared prog twin"));
        lab.assert_whole_both_ways();
        lab.sh("rm shared");
        let symbols = lab.symbols();
        assert_eq!(lab.names_at(&symbols, "inlined"), ["outer"]);
        assert_one_warning(&symbols, "dwz");
    }
}

#[test]
#[ignore = "needs xz"]
fn mini_debug_info_names_local_functions() {
    for flags in ["", "--block-size=1000 --check=crc32"] {
        let pack = format!("strip -g prog.debug && xz {flags} prog.debug");
        let lab =
            build_then(&format!("{SPLIT_OFF} && {pack} && objcopy --add-section .gnu_debugdata=prog.debug.xz prog"));
        assert_eq!(lab.names_at(&lab.symbols(), "cloned"), ["cloned"]);
    }
    let lab = build_then("strip prog && head -c 40M /dev/zero | xz -0 > bomb");
    lab.sh("objcopy --add-section .gnu_debugdata=bomb prog");
    let symbols = lab.symbols();
    assert_eq!(lab.names_at(&symbols, "cloned"), [""; 0]);
    assert_one_warning(&symbols, "too large");
}

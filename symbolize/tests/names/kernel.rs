//! Names for the kernel, from lists in the format of `/proc/kallsyms`.

use std::os::unix::fs::PermissionsExt;

use nperf_symbolize::{Error, KernelSymbol, KernelSymbols};

use crate::lab::{mutate, rounds};

const LIST: &str = "\
0000000000000000 A fixed_percpu_data
ffffffff81000000 T _stext
ffffffff81000000 T startup_64
ffffffff81000100 t fill_page.constprop.0
ffffffff81000200 T _etext
ffffffffc0002000 t flush\t[disk]
ffffffffc0002080 d table\t[disk]
ffffffffc0001000 t bpf_prog_1\t[bpf]
";

#[test]
fn kernel_and_module_functions_are_named_and_gaps_are_not() {
    for text in [LIST.to_owned(), format!("\u{feff}{}", LIST.replace('\n', "\r\n\r\n"))] {
        let symbols = KernelSymbols::parse(text.as_bytes()).unwrap();
        let name = |address| symbols.lookup(address).map(|symbol| symbol.name);
        assert_eq!(name(0xffff_ffff_8100_0010), Some("startup_64"));
        assert_eq!(name(0xffff_ffff_8100_01ff), Some("fill_page"));
        assert_eq!(symbols.lookup(0xffff_ffff_8100_01ff).unwrap().base, 0xffff_ffff_8100_0000);
        let start = 0xffff_ffff_c000_2000;
        let flush = KernelSymbol { name: "flush", module: Some("disk"), start, base: start, has_known_end: false };
        assert_eq!(symbols.lookup(0xffff_ffff_c000_2010), Some(flush));
        assert_eq!([0x1000, 0xffff_ffff_8100_0300, 0xffff_ffff_c000_2090].map(name), [None; 3]);
    }
}

#[test]
fn hidden_addresses_are_an_error_of_their_own() {
    let hidden = "0000000000000000 T startup_64\n".repeat(100);
    assert!(matches!(KernelSymbols::parse(hidden.as_bytes()), Err(Error::KernelAddressesHidden)));
}

#[test]
fn mutated_lists_never_panic() {
    let mut named = 0;
    for seed in 0..rounds() {
        let list = mutate(LIST.as_bytes(), &mut fastrand::Rng::with_seed(seed));
        let Ok(symbols) = KernelSymbols::parse(&list) else { continue };
        for address in [0, 0xffff_ffff_8100_0110, 0xffff_ffff_c000_2010, u64::MAX] {
            if let Some(symbol) = symbols.lookup(address) {
                assert!(symbol.start <= address, "seed {seed}");
                named += 1;
            }
        }
    }
    assert!(named > rounds() / 2, "only {named} addresses had a name");
}

#[test]
fn only_the_kernels_own_functions_are_kept_and_only_in_a_private_folder() {
    let list = "1000 t early\t[module]\n2000 T first\n2100 t last\n2200 T _etext\n3000 t later\t[module]\n";
    let listed = KernelSymbols::parse(list.as_bytes()).unwrap();
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("nperf");
    assert!(KernelSymbols::kept_in(&folder).is_none());
    listed.keep_in(&folder);
    let kept = KernelSymbols::kept_in(&folder).unwrap();
    let names = [0x1010, 0x2010, 0x21ff, 0x2210, 0x3010].map(|address| kept.lookup(address).map(|symbol| symbol.name));
    assert_eq!(names, [None, Some("first"), Some("last"), None, None]);
    std::fs::set_permissions(&folder, std::fs::Permissions::from_mode(0o777)).unwrap();
    assert!(KernelSymbols::kept_in(&folder).is_none());
}

#[test]
fn a_function_whose_end_is_not_known_is_not_kept() {
    for behind in ["", "3000 t later\t[module]\n", "3000 d table\t[module]\n"] {
        let listed = KernelSymbols::parse(format!("2000 T first\n2100 t last\n{behind}").as_bytes()).unwrap();
        assert_eq!([0x2010, 0x2800].map(|address| listed.lookup(address).unwrap().has_known_end), [true, false]);
        let parent = tempfile::tempdir().unwrap();
        let folder = parent.path().join("nperf");
        listed.keep_in(&folder);
        let kept = KernelSymbols::kept_in(&folder).unwrap();
        assert_eq!(
            [0x2010, 0x2800].map(|address| kept.lookup(address).map(|symbol| symbol.name)),
            [Some("first"), None]
        );
    }
}

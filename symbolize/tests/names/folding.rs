//! Code that several functions share, and functions that only have several names.

use nperf_symbolize::Frame;

use crate::lab::{Lab, all_names, frames};

/// The one frame at the start of a function.
fn frame_of(lab: &Lab, symbol: &str) -> Frame {
    let [frame] = frames(&lab.symbols(), lab.address_of(symbol)).try_into().unwrap();
    frame
}

fn name_of(lab: &Lab, symbol: &str) -> String {
    frame_of(lab, symbol).function.to_string()
}

#[test]
#[ignore = "needs gold, lld and mold"]
fn folded_functions_are_named_as_shared_and_aliases_are_not() {
    for linker in ["gold", "lld", "mold"] {
        let flags = format!("-O2 -g -fno-ipa-icf -ffunction-sections -fuse-ld={linker} -Wl,--icf=all -o prog");
        let lab = Lab::build(&format!("gcc twins.c {flags}"));
        assert_eq!(name_of(&lab, "send"), "send", "{linker}");
        assert_eq!(frame_of(&lab, "parse").line, 0, "{linker}");
        for change in ["true", "strip -g prog"] {
            lab.sh(change);
            assert_eq!(name_of(&lab, "parse"), "decode or parse [shared]", "{linker}");
            assert_eq!(name_of(&lab, "two"), "five or four or one or others [shared]", "{linker}");
            // mold does not mark weak symbols as such, so only DWARF tells that they are aliases.
            if linker != "mold" || change == "true" {
                assert_eq!(name_of(&lab, "reserve"), "reserve", "{linker}");
            }
        }

        let lab = Lab::build(&format!("g++ twins.cpp {flags}"));
        let overloads = frame_of(&lab, "_Z5scalei");
        assert_eq!(&*overloads.function, "scale");
        assert_eq!(overloads.signature.as_deref(), Some("scale(int) or scale(unsigned int) [shared]"), "{linker}");
        assert_eq!(name_of(&lab, "_Z6secondIiEPT_PS1_"), "second<…> [shared]", "{linker}");
        let constructor = frame_of(&lab, "_ZN7CounterC1Ev");
        assert_eq!((&*constructor.function, constructor.line), ("Counter::Counter", 9), "{linker}");
    }
}

#[test]
fn the_gnu_linker_folds_nothing_so_c_symbols_at_one_address_are_aliases() {
    let lab = Lab::build("gcc -O2 -fno-ipa-icf -fuse-ld=bfd twins.c -o prog");
    assert_eq!(name_of(&lab, "transmit"), "send");
}

#[test]
fn rust_functions_that_llvm_has_merged_are_named_as_shared() {
    let lab = Lab::new();
    lab.sh("rustc -O -g --crate-type dylib -C prefer-dynamic twins.rs -o prog");
    let found = all_names(&lab.elf(nperf_symbolize::Access::Read), &lab.symbols());
    assert!(found.contains("twins::credit or twins::debit [shared]"), "{found:?}");
}

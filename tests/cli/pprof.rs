//! What pprof makes of real recordings, with the binaries at hand.

use crate::harness::{Lab, assert_near, fixture};

/// Go's own copy reads binaries itself, whereas the stand-alone one uses binutils and works out where they were loaded.
const PPROFS: [&str; 2] = ["go tool pprof", "pprof"];

/// The percentage of all samples that a disassembly has on its instructions.
fn share_on_instructions(listing: &str) -> f64 {
    let first_number = |text: &str| text.split_whitespace().next()?.parse::<f64>().ok();
    let total = listing.split_once("Total:").and_then(|(_, rest)| first_number(rest)).expect(listing);
    let instructions = listing.lines().filter(|line| !line.contains("(flat, cum)"));
    100.0 * instructions.filter_map(first_number).sum::<f64>() / total
}

#[test]
#[ignore = "needs go, pprof and lld"]
fn a_disassembly_has_its_samples_however_the_program_was_linked() {
    let lab = Lab::new();
    for flags in ["-pie -fPIE", "-no-pie", "-pie -fPIE -fuse-ld=lld", "-no-pie -fuse-ld=lld"] {
        lab.build("shares.c", flags);
        lab.out("nperf record -o out.pb.gz ./shares 300");
        // A binary on the command line takes the place of the first mapping's file.
        lab.out("mv shares moved");
        for pprof in PPROFS {
            println!("{pprof}, {flags}");
            let listing = lab.out(&format!("{pprof} -sample_index=samples -disasm=major_part moved out.pb.gz"));
            assert_near(share_on_instructions(&listing), 70.0, 12.0);
        }
    }
}

#[test]
#[ignore = "needs go and pprof"]
fn a_profile_of_the_first_format_version_is_exported() {
    let lab = Lab::offline();
    lab.out(&format!("nperf report -i '{}' -o old.pb.gz", fixture("version-1.data").display()));
    for pprof in PPROFS {
        let top = lab.out(&format!("{pprof} -top old.pb.gz"));
        assert!(top.contains("bank::execute"), "{top}");
    }
}

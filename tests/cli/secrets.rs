//! What a profile gives away: no arguments, and not where the kernel is.

use std::fs;

use crate::harness::{Lab, fixture};

#[test]
fn arguments_and_titles_are_stored_only_when_asked_for() {
    let lab = Lab::new();
    lab.build("shares.c", "");
    let outputs = ["out.data", "out.html", "out.firefox.json", "out.speedscope.json", "site/index.html"];
    let flags = outputs[..4].iter().map(|name| format!("-o {name} ")).collect::<String>();
    let titled = lab.start("bash -c 'exec -a user=hunter2 ./shares 60000'").with_threads(1);
    for target in ["./shares 50 --password=hunter2".into(), format!("-d 0.1 -p {}", titled.pid())] {
        for (flag, expected) in [("", false), ("--args", true)] {
            let _ = fs::remove_file(lab.path("out.data"));
            lab.out(&format!("nperf record {flags} {flag} {target}"));
            lab.out("nperf index . -o site");
            let has_it = |name| String::from_utf8_lossy(&fs::read(lab.path(name)).unwrap()).contains("hunter2");
            assert_eq!(outputs.map(has_it), [expected; 5], "{flag} {target}");
            let summary = lab.summary("out.data");
            assert_eq!(summary["threads"][0]["process"].as_str().unwrap().contains("hunter2"), expected, "{summary}");
        }
    }
}

/// The address of each kernel frame that `script` prints.
fn kernel_addresses(lab: &Lab, file: &str) -> Vec<u64> {
    let script = lab.out(&format!("nperf script -i {file}"));
    let mut addresses = Vec::new();
    for frame in script.lines().filter(|line| line.contains("[kernel.kallsyms]")) {
        let address = frame.split_whitespace().next().unwrap();
        addresses.push(u64::from_str_radix(address, 16).unwrap());
    }
    addresses
}

#[test]
#[ignore = "needs root, to sample the kernel and see its addresses"]
fn kernel_frames_have_their_offsets_from_the_start_of_the_kernel() {
    let lab = Lab::new();
    lab.record("dd if=/dev/urandom of=/dev/null bs=1M count=50");
    let addresses = kernel_addresses(&lab, "out.data");
    assert!(!addresses.is_empty() && addresses.iter().all(|&address| address < 1 << 30), "{addresses:x?}");

    let symbols = fs::read_to_string("/proc/kallsyms").unwrap();
    let address_of = |name: &str| {
        let line = symbols.lines().find(|line| line.split(' ').nth(2) == Some(name)).unwrap();
        u64::from_str_radix(&line[..16], 16).unwrap()
    };
    let script = lab.out("nperf script -i out.data -F ip,sym,symoff");
    let frame = script.lines().find(|line| line.contains(" vfs_read+")).unwrap();
    let (offset, into_function) = frame.trim().split_once(" vfs_read+0x").unwrap();
    let into_function = u64::from_str_radix(into_function, 16).unwrap();
    let expected = address_of("vfs_read") - address_of("_stext") + into_function;
    assert_eq!(u64::from_str_radix(offset, 16).unwrap(), expected);
}

#[test]
fn a_file_of_the_first_release_shows_no_kernel_address_either() {
    let lab = Lab::offline();
    fs::copy(fixture("version-1.data"), lab.path("old.data")).unwrap();
    let addresses = kernel_addresses(&lab, "old.data");
    assert!(!addresses.is_empty() && addresses.iter().all(|&address| address < 1 << 20), "{addresses:x?}");
}

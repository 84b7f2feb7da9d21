//! Opening files that a target controls, and files that change while they are open.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use nperf_symbolize::{Access, Symbols, guard_mappings, mappings_are_guarded, open_regular};

use crate::lab::Lab;

#[test]
fn only_regular_files_of_the_right_owner_open() {
    let lab = Lab::new();
    lab.sh("echo text > plain && ln -s plain link && mkfifo fifo && mkdir folder");
    let owner = lab.path("plain").metadata().unwrap().uid();
    let opens = |name, owner| open_regular(&lab.path(name), owner).is_ok();
    assert!(opens("plain", Some(owner)));
    assert!(opens("link", None));
    assert!(!opens("plain", Some(owner + 1)));
    assert!(!opens("link", Some(owner)));
    for name in ["fifo", "folder", "missing"] {
        assert!(!opens(name, None), "{name}");
    }
}

#[test]
fn a_file_keeps_its_names_when_replaced_but_not_when_overwritten() {
    let lab = Lab::build("gcc -O2 -g -Wl,--build-id calls.c -o prog && gcc -O0 -g calls.c -o other");
    let symbols = lab.symbols();
    lab.sh("touch -d yesterday prog && cp prog copy && mv copy prog");
    lab.assert_whole(&symbols);

    let symbols = lab.symbols();
    lab.sh("cat other > prog");
    assert_eq!(lab.names_at(&symbols, "inlined"), [""; 0]);
    assert_eq!(symbols.take_warnings().len(), 1);
}

#[test]
fn a_guarded_mapping_of_a_truncated_file_reads_as_zeros() {
    guard_mappings();
    assert!(mappings_are_guarded());
    let lab = Lab::build("gcc -O2 -g calls.c -o prog");
    let elf = lab.elf(Access::Map);
    let code = elf.code();
    assert!(code[0].data.iter().any(|&byte| byte != 0));
    let symbols = Symbols::new(elf.clone(), lab.search(), Access::Map);
    lab.assert_whole(&symbols);
    lab.sh("truncate -s 0 prog");
    assert!(code[0].data.iter().all(|&byte| byte == 0));
    assert!(!elf.is_unchanged());
    assert_eq!(lab.names_at(&symbols, "inlined"), [""; 0]);
}

#[test]
fn a_fault_in_another_mapping_stays_fatal() {
    const CHILD: &str = "NPERF_TEST_FAULT";
    if std::env::var_os(CHILD).is_some() {
        guard_mappings();
        let file = tempfile::tempfile().unwrap();
        // SAFETY: this process exists to die of reading past the end of the file.
        let map = unsafe { memmap2::MmapOptions::new().len(4096).map(&file) }.unwrap();
        std::hint::black_box(map[0]);
        return;
    }
    let lab = Lab::new();
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.arg("a_fault_in_another_mapping_stays_fatal").env(CHILD, "1").current_dir(lab.path(""));
    assert_eq!(child.output().unwrap().status.signal(), Some(libc::SIGBUS));
}

//! Shell completions and man pages.

use crate::harness::Lab;

#[test]
fn bash_completes_a_flag() {
    let lab = Lab::offline();
    let ask = "COMP_WORDS=(nperf record --off); COMP_CWORD=2; _nperf nperf --off record; echo ${COMPREPLY[@]}";
    lab.write("try", lab.out("nperf completions bash") + ask);
    assert_eq!(lab.out("bash try"), "--off-cpu\n");
}

#[test]
fn other_shells_get_the_flags_and_an_unknown_one_is_refused() {
    let lab = Lab::offline();
    for shell in ["zsh", "fish"] {
        assert!(lab.out(&format!("nperf completions {shell}")).contains("off-cpu"), "{shell}");
    }
    assert_eq!(lab.run("nperf completions csh").code, Some(2));
}

#[test]
fn each_command_has_a_man_page() {
    let lab = Lab::offline();
    assert!(lab.out("nperf man").contains(r"nperf\-record(1)"));
    let page = lab.out("nperf man record");
    assert!(page.contains(".TH nperf-record 1") && page.contains(r"\-\-off\-cpu"), "{page}");
    lab.out("nperf man --dir man/man1");
    assert_eq!(lab.read("man/man1/nperf-record.1"), page);
    assert_eq!(lab.run("nperf man recrod").code, Some(2));
}

//! What a plain user gets under each setting of the kernel, as `docs/permissions.md` states it.

use crate::qemu::Guest;
use crate::shares::{assert_share, heaviest};
use crate::stacks::record_naps;

/// CAP_PERFMON, CAP_SYS_PTRACE, CAP_IPC_LOCK, CAP_SYSLOG and CAP_DAC_READ_SEARCH, which nperf tells users to grant.
const CAPABILITIES: &str = "+38 +19 +14 +34 +2";
const SYS_ADMIN: &str = "+21";

#[track_caller]
fn assert_refused(guest: &mut Guest, script: &str, reason: &str) {
    let outcome = guest.try_record(script);
    assert!(outcome.code == 1 && outcome.err.contains(reason), "{script}: {outcome:?}");
}

pub fn each_paranoid_level_gives_what_it_allows(guest: &mut Guest) {
    for level in -1..=2 {
        guest.set("perf_event_paranoid", level);
        let (stacks, outcome) = guest.record("as-user RECORD scenes read_zeros 700");
        if level <= 1 {
            assert_share(&stacks, &["_start", "main", "read_zeros", "vfs_read"], 70.0);
            let (blocked, _) = record_naps(guest, "as-user RECORD --off-cpu scenes take_turns 1000");
            assert_share(&blocked, &["main", "take_turns", "nap", "do_nanosleep"], 15.0);
        } else {
            assert!(stacks.under(&["[kernel]"]).percent_of(&stacks) > 70.0, "{}{}", heaviest(&stacks), outcome.err);
        }
        if level <= 0 {
            let (stacks, _) = guest.record("as-user RECORD -a -- shares 500");
            assert_share(&stacks.only(|frames| frames[0] == "shares"), &["_start", "main", "round_trip"], 75.0);
        } else {
            assert_refused(guest, "as-user RECORD -a -d 1", "sysctl kernel.perf_event_paranoid=0");
        }
        assert_refused(guest, "as-user RECORD -p 1 -d 1", "it belongs to user");
    }
    guest.set("perf_event_paranoid", 3);
    assert_refused(guest, "as-user RECORD shares 100", "sysctl kernel.perf_event_paranoid=2");
    assert_share(&guest.record("RECORD shares 500").0, &["_start", "main", "round_trip"], 75.0);
}

pub fn capabilities_stand_in_for_root(guest: &mut Guest) {
    let attach = |capabilities: &str| {
        format!("scenes read_zeros 30000 & sleep 0.3; as-user {capabilities} RECORD -d 1 -p $!; s=$?; kill $!; exit $s")
    };
    let path = ["_start", "main", "read_zeros", "vfs_read"];
    guest.set("yama/ptrace_scope", 1);
    assert_share(&guest.record(&attach(CAPABILITIES)).0, &path, 75.0);
    // Debian's own level 3 does not count CAP_PERFMON.
    guest.set("perf_event_paranoid", 3);
    assert_refused(guest, &attach(CAPABILITIES), "cap_sys_admin");
    assert_share(&guest.record(&attach(&format!("{CAPABILITIES} {SYS_ADMIN}"))).0, &path, 75.0);
}

pub fn another_users_sleeper_takes_one_more_capability(guest: &mut Guest) {
    let attach = |capabilities: &str| {
        let record = "nperf record -o out.folded --off-cpu -d 0.5";
        format!("sleep 60 & sleep 0.5; as-user {capabilities} {record} -p $!; s=$?; kill $!; exit $s")
    };
    let (stacks, outcome) = guest.record(&attach(CAPABILITIES.trim_end_matches("+2")));
    assert!(stacks.whole().weight() == 0 && outcome.err.contains("cap_dac_read_search"), "{}", outcome.err);
    let (stacks, outcome) = guest.record(&attach(CAPABILITIES));
    assert!(stacks.0.iter().any(|row| row.0.len() > 3) && !outcome.err.contains("may not read"), "{}", outcome.err);
}

pub fn a_plain_users_waits_have_their_stacks(guest: &mut Guest) {
    // Yama's first level still lets a process read its descendants.
    for scope in [0, 1] {
        guest.set("yama/ptrace_scope", scope);
        let (blocked, _) = record_naps(guest, "as-user RECORD --off-cpu scenes take_turns 2000");
        assert_share(&blocked, &["_start", "main", "take_turns", "nap"], 70.0);
    }
}

pub fn under_yama_waits_keep_their_length(guest: &mut Guest) {
    guest.set("yama/ptrace_scope", 2);
    let (blocked, outcome) =
        record_naps(guest, "as-user nperf record -F 199 -o out.folded --off-cpu scenes take_turns 2000");
    assert_eq!(blocked, blocked.under(&["[truncated]", "[off-cpu]"]));
    assert!(outcome.err.contains("cap_sys_ptrace"), "{}", outcome.err);
}

pub fn under_yama_deep_stacks_are_marked_as_cut(guest: &mut Guest) {
    guest.set("yama/ptrace_scope", 1);
    let (stacks, outcome) = guest.record(
        "as-user scenes descend 30000 & sleep 0.5; as-user nperf record -F 199 -o out.folded -d 1 -p $! && kill $!",
    );
    assert!(stacks.under(&["[truncated]", "descend", "bottom"]).percent_of(&stacks.sampled()) > 90.0);
    assert!(outcome.err.contains("cap_sys_ptrace"), "{}", outcome.err);
}

pub fn hidden_kernel_addresses_give_one_notice(guest: &mut Guest) {
    guest.set("kptr_restrict", 2);
    let (stacks, outcome) = guest.record("RECORD scenes read_zeros 1000");
    assert_share(&stacks, &["_start", "main", "read_zeros", "[kernel.kallsyms]"], 75.0);
    assert!(matches!(outcome.warnings()[..], [only] if only.contains("kptr_restrict")), "{}", outcome.err);
}

pub fn a_missing_pmu_is_refused_with_the_alternative(guest: &mut Guest) {
    assert_refused(guest, "RECORD -e branch-misses shares 100", "use task-clock");
}

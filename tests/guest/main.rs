//! nperf on other kernels and on arm64, and with settings that no test may change on a real machine.
//!
//! `.ci/guests` builds what these need and runs them. `$NPERF_CHECK` picks the checks with that in their name.

mod accounts;
mod big;
#[allow(dead_code, reason = "shared with the command-line tests")]
#[path = "../cli/harness/books.rs"]
mod books;
#[allow(dead_code, reason = "shared with the command-line tests")]
#[path = "../cli/harness/folded.rs"]
mod folded;
mod machine;
mod permissions;
mod qemu;
mod shares;
mod stacks;

use std::panic::{AssertUnwindSafe, catch_unwind};

use qemu::{AARCH64, BIG_X86_64, Guest, X86_64};

type Check = (&'static str, fn(&mut Guest));

macro_rules! checks {
    ($($check:path),* $(,)?) => { &[$((stringify!($check), $check)),*] };
}

const CHECKS: &[Check] = checks![
    stacks::a_launched_command_has_its_known_shares,
    stacks::an_attached_process_has_its_known_shares,
    stacks::deep_stacks_are_stitched,
    stacks::frame_pointers_are_followed,
    stacks::signal_frames_are_crossed,
    stacks::the_vdso_is_crossed,
    stacks::go_is_followed_back_to_its_goroutines,
    stacks::kernel_frames_sit_on_user_frames,
    stacks::waits_have_their_stacks,
    stacks::waits_are_followed_to_their_wakers,
    stacks::allocations_have_their_stacks,
    accounts::random_workloads_balance,
    accounts::a_spawner_is_sampled_or_the_cause_is_named,
    machine::all_cpus_show_kernel_threads_and_no_idle_time,
    machine::one_cpu_shows_only_what_ran_there,
    machine::a_cgroup_shows_only_its_members,
    machine::a_process_is_followed_across_a_cpu_going_offline,
    machine::a_cpu_that_goes_offline_is_named,
    machine::a_cpu_that_comes_online_is_named,
    machine::each_layout_has_the_known_shares_of_a_new_child,
    machine::a_reused_id_gets_its_new_names,
    machine::a_stranger_with_a_targets_old_id_is_left_out,
    permissions::each_paranoid_level_gives_what_it_allows,
    permissions::capabilities_stand_in_for_root,
    permissions::another_users_sleeper_takes_one_more_capability,
    permissions::a_plain_users_waits_have_their_stacks,
    permissions::under_yama_waits_keep_their_length,
    permissions::under_yama_deep_stacks_are_marked_as_cut,
    permissions::hidden_kernel_addresses_give_one_notice,
    permissions::a_missing_pmu_is_refused_with_the_alternative,
];

const BPF_CHECKS: &[Check] = checks![machine::a_bpf_program_that_is_loaded_meanwhile_is_named];

const BIG_CHECKS: &[Check] = checks![
    big::one_thread_takes_one_event,
    big::a_plain_users_process_takes_one_for_each_thread_if_the_product_does_not_fit,
    big::a_process_in_the_root_cgroup_takes_one_for_each_thread,
    big::a_process_in_a_cgroup_takes_a_few_for_each_cpu,
];

fn passes(guest: &mut Guest, check: fn(&mut Guest)) -> bool {
    let run = || {
        guest.out(
            "cd /proc/sys/kernel; echo 2 >perf_event_paranoid; echo 0 >yama/ptrace_scope; echo 0 >kptr_restrict;
            echo 1 >/sys/devices/system/cpu/cpu1/online",
        );
        check(guest);
    };
    catch_unwind(AssertUnwindSafe(run)).is_ok()
}

/// Booting is slow, so one guest serves all the checks. A check that its machine has stopped under has no verdict, and
/// gets one more machine. One that fails or hangs on a live machine does not.
fn run_checks(boot: impl Fn() -> Guest, checks: &[Check]) {
    let wanted = std::env::var("NPERF_CHECK").unwrap_or_default();
    let checks: Vec<&Check> = checks.iter().filter(|(name, _)| name.contains(&wanted)).collect();
    assert!(!checks.is_empty(), "no check has `{wanted}` in its name");
    let mut guest = boot();
    let mut failed = Vec::new();
    for &(name, check) in checks {
        let mut has_passed = passes(&mut guest, check);
        if guest.has_stopped {
            println!("{name}: booting another machine");
            guest = boot();
            has_passed = passes(&mut guest, check);
            assert!(!guest.has_stopped, "{name} has stopped two machines");
        }
        if has_passed {
            println!("{name}: ok");
        } else {
            println!("{name}: FAILED");
            failed.push(name);
        }
    }
    assert!(failed.is_empty(), "failed: {}", failed.join(", "));
}

#[test]
#[ignore = "needs QEMU and a kernel"]
fn works_on_linux_5_10_for_x86_64() {
    run_checks(|| Guest::boot(X86_64, "5.10"), CHECKS);
}

#[test]
#[ignore = "needs QEMU and a kernel"]
fn works_on_linux_6_1_for_x86_64() {
    run_checks(|| Guest::boot(X86_64, "6.1"), &[CHECKS, BPF_CHECKS].concat());
}

#[test]
#[ignore = "needs QEMU and a kernel"]
fn works_on_linux_6_1_for_arm64_with_pointer_authentication() {
    let boot = || {
        let mut guest = Guest::boot(AARCH64, "6.1");
        guest.out("grep -w paca /proc/cpuinfo");
        guest
    };
    run_checks(boot, CHECKS);
}

#[test]
#[ignore = "needs QEMU and a kernel"]
fn works_on_linux_6_1_with_64_cpus() {
    let boot = || {
        let mut guest = Guest::boot(BIG_X86_64, "6.1");
        big::start_crowd(&mut guest);
        guest
    };
    run_checks(boot, BIG_CHECKS);
}

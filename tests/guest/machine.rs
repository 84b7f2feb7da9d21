//! Whole CPUs and cgroups, CPUs and kernel code that come and go, and process ids that are used again.

use crate::folded::{Folded, assert_near};
use crate::qemu::Guest;
use crate::shares::{assert_share, heaviest};
use crate::stacks::assert_known_shares;

const SECOND_CPU: &str = "/sys/devices/system/cpu/cpu1/online";

fn of_thread(stacks: &Folded, name: &str) -> Folded {
    stacks.only(|frames| frames[0] == name)
}

pub fn all_cpus_show_kernel_threads_and_no_idle_time(guest: &mut Guest) {
    let ksm = "/sys/kernel/mm/ksm";
    let (stacks, _) = guest.record(&format!(
        "echo 0 >{ksm}/sleep_millisecs; echo 1 >{ksm}/run;
        RECORD -a -- sh -c 'scenes offer_pages 1000; echo 0 >{ksm}/run; shares 2000; sleep 1'"
    ));
    assert_known_shares(&of_thread(&stacks, "shares"));
    assert_share(&of_thread(&stacks, "ksmd"), &["kthread", "ksm_scan_thread"], 80.0);
    assert_eq!(stacks.mentioning("swapper").weight() + stacks.under(&["do_idle"]).weight(), 0, "{}", heaviest(&stacks));
}

pub fn one_cpu_shows_only_what_ran_there(guest: &mut Guest) {
    let (stacks, _) = guest.record("RECORD -C 1 -- sh -c 'taskset 1 scenes descend 500; taskset 2 shares 2000'");
    assert_known_shares(&of_thread(&stacks, "shares"));
    assert_eq!(of_thread(&stacks, "descend").weight(), 0);
}

pub fn a_cgroup_shows_only_its_members(guest: &mut Guest) {
    let (stacks, _) = guest.record(
        "mkdir /sys/fs/cgroup/work; taskset 2 scenes descend 30000 & outsider=$!; taskset 2 shares 30000 &
        echo $! >/sys/fs/cgroup/work/cgroup.procs; sleep 0.3; RECORD -G work -d 4 && kill $! $outsider",
    );
    assert_known_shares(&stacks);
    assert_eq!(stacks.sampled().threads(), ["shares"]);
}

pub fn a_process_is_followed_across_a_cpu_going_offline(guest: &mut Guest) {
    let (stacks, _) = guest.record(&format!(
        "RECORD -- sh -c 'taskset 2 shares 4000 & sleep 0.5; echo 0 >{SECOND_CPU}; sleep 0.5; echo 1 >{SECOND_CPU};
        taskset -p 2 $!; wait'"
    ));
    let stacks = of_thread(&stacks, "shares");
    assert_known_shares(&stacks);
    assert_near(stacks.sampled().seconds(), 4.0, 1.0);
}

pub fn a_cpu_that_goes_offline_is_named(guest: &mut Guest) {
    let (stacks, outcome) = guest.record(&format!(
        "RECORD -a -- sh -c 'echo 0 >{SECOND_CPU}; shares 2000; echo 1 >{SECOND_CPU}; taskset 2 shares 200'"
    ));
    assert_known_shares(&of_thread(&stacks, "shares"));
    assert_eq!(outcome.err.matches("CPU 1 went offline").count(), 1, "{}", outcome.err);
}

pub fn a_cpu_that_comes_online_is_named(guest: &mut Guest) {
    let (_, outcome) =
        guest.record(&format!("echo 0 >{SECOND_CPU}; RECORD -- sh -c 'echo 1 >{SECOND_CPU}; taskset 2 shares 1000'"));
    assert_eq!(outcome.err.matches("CPU 1 came online").count(), 1, "{}", outcome.err);
}

pub fn each_layout_has_the_known_shares_of_a_new_child(guest: &mut Guest) {
    for flag in ["--per-thread", "--per-cpu"] {
        let (stacks, _) = guest.record(&format!(
            "scenes descend 30000 & bystander=$!; RECORD {flag} -- sh -c 'sleep 0.3; shares 2000; true' && kill $bystander"
        ));
        assert_known_shares(&of_thread(&stacks, "shares"));
        assert_eq!(stacks.mentioning("descend").weight(), 0);
    }
}

pub fn a_reused_id_gets_its_new_names(guest: &mut Guest) {
    let script = "echo 4999 >/proc/sys/kernel/ns_last_pid; shares 2000 & wait;
        echo 4999 >/proc/sys/kernel/ns_last_pid; scenes interrupted 1000 & wait; test $! = 5000";
    for scope in ["", "-a"] {
        guest.set("ns_last_pid", 1000);
        let (stacks, outcome) = guest.record(&format!("RECORD {scope} -- sh -c '{script}'"));
        assert_eq!(outcome.out, "shares 5000\n");
        assert_known_shares(&of_thread(&stacks, "shares"));
        assert_share(&of_thread(&stacks, "interrupted"), &["main", "interrupted", "handler", "bottom"], 80.0);
        assert_near(of_thread(&stacks, "interrupted").seconds(), 1.0, 0.4);
    }
}

pub fn a_stranger_with_a_targets_old_id_is_left_out(guest: &mut Guest) {
    let (stacks, _) = guest.record(
        "sleep 600 & sleeper=$!; shares 30000 & target=$!; sleep 0.3; mkfifo out.began out.done;
        RECORD --off-cpu -p $sleeper,$target -- sh -c 'echo >out.began; read _ <out.done' & nperf=$!;
        read _ <out.began; sleep 1; kill $target; wait $target;
        echo $((target - 1)) >/proc/sys/kernel/ns_last_pid; scenes descend 1500 &
        wait $!; echo >out.done; wait $nperf && kill $sleeper && test $! = $target",
    );
    assert_eq!(stacks.threads(), ["shares", "sleep"]);
    assert_eq!(stacks.mentioning("descend").weight(), 0);
    assert_share(&of_thread(&stacks, "shares"), &["main", "round_trip"], 80.0);
}

pub fn a_bpf_program_that_is_loaded_meanwhile_is_named(guest: &mut Guest) {
    let (stacks, _) = guest.record(
        r#"echo 1 >/proc/sys/net/core/bpf_jit_enable; echo 1 >/proc/sys/net/core/bpf_jit_kallsyms;
        filters & target=$!; sleep 1;
        RECORD -p $target -- sh -c "sleep 5; kill -USR1 $target; sleep 5" && kill $target"#,
    );
    for name in ["_early", "_late"] {
        let in_program = stacks.only(|frames| frames.last().is_some_and(|leaf| leaf.ends_with(name)));
        assert!(in_program.percent_of(&stacks.sampled()) > 25.0, "{name}: {}", heaviest(&stacks));
    }
}

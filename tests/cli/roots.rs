//! Stacks that begin elsewhere than in a thread's first function, and frames that keep their registers in odd ways.

use crate::harness::{Lab, assert_at_least, fixture, is_root};

#[test]
fn the_entry_of_a_fiber_is_a_root() {
    let lab = Lab::new();
    lab.build("fibers.c", "");
    for kind in ["planted", "planted_with_entry", "crash", "zero", "called", "called_with_entry", "makecontext"] {
        let share = lab.record(&format!("./fibers {kind} 150")).share(&["fiber_main", "leaf"]);
        assert!(share >= 95.0, "{kind}: {share}%");
    }
}

#[test]
fn a_damaged_return_address_is_no_root() {
    let lab = Lab::new();
    lab.build("fibers.c", "");
    for kind in ["function", "garbage"] {
        let stacks = lab.record(&format!("./fibers {kind} 150")).under(&["fiber_main"]);
        assert_at_least(stacks.seconds(), 0.1);
        assert_eq!(stacks.whole().weight(), 0, "{kind}");
    }
}

#[test]
#[ignore = "needs Boost.Context"]
fn a_fiber_of_boost_is_whole() {
    let lab = Lab::new();
    for flags in ["-lboost_context", "-lboost_context -static"] {
        lab.build("boost_fiber.cpp", flags);
        assert_at_least(lab.record("./boost_fiber").share(&["leaf"]), 95.0);
    }
}

#[test]
#[ignore = "needs luajit"]
fn luajits_interpreter_is_walked_through() {
    // LuaJIT's table is wrong in its prologues and helpers, where over 1% of this program's time is. It takes many
    // samples to stay near that share.
    let stacks = Lab::new().record(&format!("-F 4000 luajit -joff '{}'", fixture("interpreted.lua").display()));
    assert_at_least(stacks.share(&["lua_cpcall", "lua_pcall"]), 97.0);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_plain_user_gets_the_callers_of_a_thread_that_waits_in_vfork() {
    let lab = Lab::new().unprivileged();
    lab.build("spawn_and_wait.c", "");
    let stacks = lab.record("--off-cpu ./spawn_and_wait");
    assert_at_least(stacks.whole().under(&["main", "spawn"]).mentioning("vfork").seconds(), 0.35);
}

#[test]
#[ignore = "needs root, and a kernel that allows io_uring"]
fn the_workers_of_io_uring_are_kernel_threads() {
    assert!(is_root());
    let lab = Lab::new();
    lab.build("ring_worker.c", "");
    for flags in ["", "--off-cpu"] {
        let stacks = lab.record(&format!("{flags} ./ring_worker")).sampled();
        let workers = stacks.only(|frames| frames[0].starts_with("iou-wrk"));
        assert_at_least(workers.seconds(), 0.3);
        assert_at_least(workers.whole().percent_of(&workers), 99.0);
    }
}

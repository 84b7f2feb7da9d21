//! Stacks whose truth is known, recorded as root.

use crate::folded::{Folded, assert_near};
use crate::qemu::{Guest, Outcome};
use crate::shares::{assert_share, heaviest};

/// The margin is wide because there are only a few hundred samples.
#[track_caller]
pub fn assert_known_shares(stacks: &Folded) {
    assert_share(stacks, &["_start", "main", "round_trip"], 90.0);
    let rounds = stacks.under(&["round_trip"]);
    assert_near(rounds.share(&["main", "round_trip", "wrapper", "major_part"]), 70.0, 12.0);
    assert_near(rounds.share(&["main", "round_trip", "minor_part"]), 30.0, 12.0);
}

/// Runs a command that records `scenes take_turns`, checks the time off the CPU against what the scene has measured
/// itself, and returns the blocked stacks.
#[track_caller]
pub fn record_naps(guest: &mut Guest, command: &str) -> (Folded, Outcome) {
    let (stacks, outcome) = guest.record(&format!("{} {command}", guest.with_true_times()));
    let napped = outcome.out.parse::<f64>().unwrap() / 1e6;
    assert!(napped > 0.0, "the scene took no nap");
    let blocked = stacks.under(&["take_turns", "[off-cpu]"]);
    assert_near(blocked.seconds(), napped, napped / 10.0);
    (blocked, outcome)
}

pub fn a_launched_command_has_its_known_shares(guest: &mut Guest) {
    let (stacks, outcome) = guest.record("RECORD -o out.data shares 2000");
    assert_known_shares(&stacks);
    assert_near(stacks.seconds(), 2.0, 0.4);
    assert!(outcome.warnings().is_empty(), "an older kernel is no reason for a warning: {}", outcome.err);
    assert_eq!(Folded::parse(&guest.out("nperf report -i out.data -o - --format folded")), stacks);
}

pub fn an_attached_process_has_its_known_shares(guest: &mut Guest) {
    for flag in ["-p", "-t"] {
        let (stacks, _) = guest.record(&format!("shares 30000 & sleep 0.3; RECORD -d 2 {flag} $! && kill $!"));
        assert_known_shares(&stacks);
    }
}

pub fn deep_stacks_are_stitched(guest: &mut Guest) {
    let path = [&["_start", "main"][..], &["descend"; 100], &["bottom"]].concat();
    let (stacks, _) = guest.record("RECORD scenes descend 2000");
    assert_share(&stacks, &path, 80.0);
    assert_eq!(stacks.under(&[&["main"][..], &["descend"; 101]].concat()).weight(), 0);
    let (cut, _) = guest.record("RECORD --no-stitch scenes descend 500");
    assert!(cut.under(&["bottom"]).weight() > 0, "{}", heaviest(&cut));
    assert_eq!(cut.under(&["bottom"]), cut.under(&["[truncated]", "descend", "bottom"]));
}

pub fn frame_pointers_are_followed(guest: &mut Guest) {
    let (stacks, _) = guest.record("RECORD --call-graph fp scenes-fp descend 1000");
    let deep = stacks.under(&[&["main"][..], &["descend"; 100], &["bottom"]].concat());
    assert!(deep.percent_of(&stacks.sampled()) > 70.0, "{}", heaviest(&stacks));
}

pub fn signal_frames_are_crossed(guest: &mut Guest) {
    let (stacks, _) = guest.record("RECORD scenes interrupted 1000");
    assert_share(&stacks, &["_start", "main", "interrupted", "handler", "bottom"], 80.0);
}

pub fn the_vdso_is_crossed(guest: &mut Guest) {
    let (stacks, _) = guest.record("RECORD -o out.data scenes read_clock 1000");
    assert_share(&stacks, &["_start", "main", "read_clock"], 85.0);
    let samples: u32 = guest.out("nperf script -i out.data | grep -c '(\\[vdso\\])'").trim().parse().unwrap();
    assert!(samples >= 10, "only {samples} frames are in the vdso");
}

pub fn go_is_followed_back_to_its_goroutines(guest: &mut Guest) {
    let clock = guest.record("RECORD colours clock 1 1000 4").0.under(&["time.Now"]);
    let in_c = guest.record("RECORD colours apart 1 200000 14").0.under(&["red_in_c"]);
    let in_callback = guest.record("RECORD colours callbacks 1 2000000 4").0.under(&["main.redInGo"]);
    let garbage = guest.record("garbage & RECORD -d 3 -p $!; kill $!; true").0.sampled();

    assert_near(clock.share(&["runtime.goexit", "main.red", "main.act"]), 75.0, 15.0);
    assert_share(&clock, &["runtime.goexit", "main.act"], 95.0);
    assert_share(&in_c, &["runtime.goexit", "main.red", "runtime.cgocall"], 30.0);
    assert_eq!(in_c.under(&["main.blue"]).weight(), 0);
    assert_share(&in_callback, &["runtime.goexit", "main.red", "runtime.cgocallback"], 95.0);
    assert_share(&garbage, &["runtime.goexit", "runtime.gcBgMarkWorker", "runtime.systemstack"], 10.0);
    // The arm64 kernel ends its chain where a goroutine's stack lies below the thread's.
    assert!(garbage.whole().percent_of(&garbage) > 80.0, "{}", heaviest(&garbage));
}

pub fn kernel_frames_sit_on_user_frames(guest: &mut Guest) {
    let (stacks, _) = guest.record("RECORD scenes read_zeros 1000");
    assert_share(&stacks, &["_start", "main", "read_zeros", "ksys_read", "vfs_read"], 75.0);
}

pub fn waits_have_their_stacks(guest: &mut Guest) {
    let (blocked, _) = record_naps(guest, "RECORD --off-cpu scenes take_turns 2000");
    assert_share(&blocked, &["_start", "main", "take_turns", "nap"], 85.0);
    // The kernel samples only some switches, and the other waits have their stacks from /proc, without its frames.
    assert_share(&blocked, &["nap", "do_nanosleep"], 25.0);
}

/// A packet for this machine wakes its reader in a soft interrupt, which only the kernel's frames tell from any other.
pub fn waits_are_followed_to_their_wakers(guest: &mut Guest) {
    let path = Folded::parse(&guest.out(
        "ifconfig lo up; handoffs >/dev/null & sleep 0.5; nperf record -q -F 199 --wakers -d 4 -o out.data -p $!; kill $!;
        nperf why -q -i out.data --thread asker --slowest 1 -o - --format folded",
    ));
    for way in ["mutex", "socket"] {
        let waits = path.under(&[&format!("by_{way}")]);
        assert!(waits.under(&["[waiting for helper]"]).percent_of(&waits) > 50.0, "{}", heaviest(&waits));
    }
}

pub fn allocations_have_their_stacks(guest: &mut Guest) {
    let (live, outcome) =
        guest.record("cp /liballocations.so .; RECORD --heap --show live-bytes -- /bin/allocations lives");
    for function in ["in_parent", "after_exec", "in_handler", "at_thread_exit", "in_library", "under_large_frame"] {
        let weight = live.whole().under(&[function]).weight();
        assert!(weight.abs_diff(20_000_000) < 1_000_000, "{function}: {}{}", heaviest(&live), outcome.err);
    }
    assert_eq!(live.under(&["before_exec"]).weight(), 0);
}

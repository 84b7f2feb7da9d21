//! Walks from every instruction of a program, and compares with the calls that it really made.

use nperf_unwind::{Calls, Method, Registers, Verdict, Walker};

use crate::process::Process;
use crate::recording::Recording;

const NO_CFI: &str = "-O2 -fno-asynchronous-unwind-tables -DNO_CFI";

/// Runs the fixture, which has well over 500 instructions however it is built.
fn record(flags: &str) -> Recording {
    let recording = Recording::new("steps", flags);
    assert!(recording.samples.len() > 500, "only {} samples", recording.samples.len());
    recording
}

/// No stack may be wrong, and at most `cut_share` of them cut.
fn check(recording: &Recording, process: &Process, method: Method, cut_share: f64) {
    const CUT_STACKS_SHOWN: usize = 12;

    let mut walker = Walker::new(method);
    let mut cut = Vec::new();
    for sample in &recording.samples {
        let walk = sample.walk(&mut walker, process);
        let frames = &walk.frames;
        let description = || format!("{:#x} {:?} {:x?}", frames[0].address, process.names(frames), walk.end);
        assert!(!sample.return_addresses.is_empty());
        for (caller, &return_address) in frames[1..].iter().zip(&sample.return_addresses) {
            assert_eq!(caller.address + 1, return_address, "{}", description());
        }
        if walk.is_whole() {
            assert!(frames.len() > sample.return_addresses.len(), "{}", description());
            assert_eq!(process.names(frames).last(), Some(&"_start"), "{}", description());
        } else {
            cut.push(description());
        }
    }
    let total = recording.samples.len();
    let shown = &cut[..cut.len().min(CUT_STACKS_SHOWN)];
    assert!(cut.len() as f64 <= cut_share * total as f64, "{} of {total} cut: {shown:#?}", cut.len());
}

fn check_whole(flags: &str) {
    let recording = record(flags);
    check(&recording, &recording.process(), Method::Auto, 0.0);
}

#[test]
fn optimised_code_is_whole_at_every_instruction() {
    check_whole("-O2 -Wl,-z,lazy");
}

#[test]
fn unoptimised_code_is_whole_at_every_instruction() {
    check_whole("-O0");
}

#[test]
fn a_static_program_needs_no_table_of_entries() {
    check_whole("-O2 -static");
}

#[test]
fn debug_frame_serves_beside_eh_frame() {
    let recording = record(&format!("{NO_CFI} -g"));
    let without_symbols = recording.edited_process(|sections| sections.function_at = None);
    check(&recording, &without_symbols, Method::Auto, 0.0);
}

#[test]
fn lazy_plt_stubs_need_no_unwind_entry() {
    check_whole("-O2 -Wl,-z,lazy,--no-ld-generated-unwind-info");
}

#[test]
fn code_with_no_unwind_entries_is_decoded() {
    let recording = record(NO_CFI);
    check(&recording, &recording.process(), Method::Auto, 0.0);
    let without_symbols = recording.edited_process(|sections| sections.function_at = None);
    check(&recording, &without_symbols, Method::Auto, 0.02);
}

#[test]
fn frame_pointers_are_right_in_prologues_and_epilogues() {
    let recording = record(&format!("{NO_CFI} -fno-omit-frame-pointer"));
    check(&recording, &recording.process(), Method::FramePointers, 0.0);
}

#[test]
fn a_whole_c_library_with_no_unwind_entries_gives_no_wrong_stack() {
    let recording = record(&format!("{NO_CFI} -static"));
    let without_entries = recording.edited_process(|sections| sections.eh_frame = None);
    check(&recording, &without_entries, Method::Auto, 0.05);
}

#[test]
fn the_program_counter_and_stack_pointer_alone_give_no_wrong_stack() {
    let mut recording = record("-O2 -fno-omit-frame-pointer -Wl,-z,now");
    for sample in &mut recording.samples {
        sample.registers = Registers::from_pc_sp(sample.registers.pc(), sample.registers.sp());
    }
    check(&recording, &recording.process(), Method::Auto, 0.1);
}

#[test]
fn framehop_makes_nearly_all_the_steps_in_compiled_code() {
    /// The scenes that were written to need this crate's own steps. `?` is the generated code.
    const AWKWARD: [&str; 7] =
        ["bare", "?", "realigned", "frame_on_rbx", "frame_in_memory", "frame_in_red_zone", "on_stack"];

    for flags in ["-O0 -Wl,-z,now", "-O2 -Wl,-z,now", "-O2 -static"] {
        let recording = record(flags);
        let process = recording.process();
        let mut scout = Walker::new(Method::Auto);
        let mut walker = Walker::new(Method::Auto);
        for sample in &recording.samples {
            let names = process.names(&sample.walk(&mut scout, &process).frames);
            let scene = names.iter().take_while(|name| **name != "scenes").last();
            if scene.is_none_or(|scene| !AWKWARD.contains(scene)) {
                walker.follow(1);
                assert!(sample.walk(&mut walker, &process).is_whole());
            }
        }
        let counts = walker.step_counts();
        assert!(counts.total() > 300, "{flags}: {counts:?}");
        assert!(counts.framehop_share() >= Some(0.95), "{flags}: {counts:?}");
    }
}

#[test]
fn a_short_copy_and_its_resumption_equal_the_whole_walk() {
    let recording = record("-O2 -Wl,-z,now");
    let process = recording.process();
    // Each has its own walker, so that the short copies do not make the whole walks track all registers too.
    let mut whole_walker = Walker::new(Method::Auto);
    let mut short_walker = Walker::new(Method::Auto);
    let mut random = fastrand::Rng::with_seed(1);
    for sample in &recording.samples {
        let whole = sample.walk(&mut whole_walker, &process).frames;
        for size in [0, 8, random.usize(..128), random.usize(..1024)] {
            let walk = sample.walk_short_copy(&mut short_walker, &process, size);
            assert_eq!(walk.frames, whole, "{size} bytes of {:?}: {:x?}", process.names(&whole), walk.end);
            assert!(walk.is_whole());
        }
        for frame in &whole[1..] {
            assert!(sample.stack[sample.offset_of(frame.slot)..].starts_with(&frame.raw.to_ne_bytes()));
        }
    }
    assert!(whole_walker.step_counts().framehop_share() > Some(0.5));
    assert!(short_walker.step_counts().all_registers > short_walker.step_counts().framehop);
}

#[test]
fn reusing_the_last_walk_changes_no_frame_even_when_the_stack_is_damaged() {
    const DAMAGE_INTERVAL: usize = 7;
    /// The lowest bit whose change leaves a frame pointer aligned.
    const FLIPPED_BIT: u8 = 16;

    let mut random = fastrand::Rng::with_seed(2);
    for flags in ["-O2", "-O2 -fno-omit-frame-pointer"] {
        let mut recording = record(flags);
        let process = recording.process();
        let mut scout = Walker::new(Method::Auto);
        let mut plain = Walker::new(Method::Auto);
        let mut following = Walker::new(Method::Auto);
        let mut cut = 0;
        for (round, sample) in recording.samples.iter_mut().enumerate() {
            let undamaged = sample.walk(&mut scout, &process).frames;
            let victim = random.choice(&undamaged[1..]).unwrap();
            // Spoil a return address or the word below it, where frame pointers are saved.
            if round % DAMAGE_INTERVAL == 0 && victim.slot > sample.stack_start {
                let address = if random.bool() { victim.slot } else { victim.slot - 8 };
                let offset = sample.offset_of(address);
                sample.stack[offset] ^= FLIPPED_BIT;
            }
            let expected = sample.walk(&mut plain, &process);
            following.follow(1);
            let walk = sample.walk(&mut following, &process);
            assert_eq!(walk.frames, expected.frames);
            assert_eq!(walk.is_whole(), expected.is_whole());
            if !walk.is_whole() {
                cut += 1;
            }
        }
        assert!(cut > 10, "the damage cut only {cut} stacks");
        assert!(following.step_counts().total() < plain.step_counts().total(), "no frame was reused");
    }
}

#[test]
fn no_true_call_is_judged_impossible_but_a_skipped_frame_is() {
    let recording = record("-O2 -static");
    let process = recording.process();
    let mut walker = Walker::new(Method::Auto);
    let mut calls = Calls::default();
    let mut fitting = 0;
    let mut caught = 0;
    for sample in &recording.samples {
        let frames = sample.walk(&mut walker, &process).frames;
        for [callee, caller] in frames.array_windows() {
            match calls.judge(&process, callee, caller) {
                Verdict::Fits => fitting += 1,
                Verdict::Unknown | Verdict::Unlikely => {}
                Verdict::Impossible => panic!("{:?}", process.names(&[*callee, *caller])),
            }
        }
        for [callee, _skipped, caller] in frames.array_windows() {
            if calls.judge(&process, callee, caller) == Verdict::Impossible {
                caught += 1;
            }
        }
    }
    assert!(fitting > recording.samples.len(), "only {fitting} calls fit");
    assert!(caught > recording.samples.len(), "only {caught} skipped frames were caught");
}

//! Walks from every instruction of a program, and compares with the calls that it really made.

use nperf_unwind::{End, Method, Registers, Sections, Walker};

use crate::recording::Recording;

const NO_CFI: &str = "-O2 -fno-asynchronous-unwind-tables -DNO_CFI";

/// No stack may be wrong, and at most `cut_share` of them cut.
fn check(recording: &Recording, method: Method, edit: impl FnMut(&mut Sections), cut_share: f64) {
    let (process, mut walker, mut cut) = (recording.process(edit), Walker::new(method), Vec::new());
    assert!(recording.samples.len() > 500);
    for sample in &recording.samples {
        let (frames, end) = sample.walk(&mut walker, &process, usize::MAX);
        let story = || format!("{:#x} {:?} {end:x?}", frames[0].address, process.names(&frames));
        assert!(
            frames[1..].iter().zip(&sample.returns).all(|(frame, truth)| frame.address + 1 == *truth),
            "{}",
            story()
        );
        if matches!(end, End::Root) {
            assert!(frames.len() > sample.returns.len(), "{}", story());
            assert_eq!(process.names(&frames).last(), Some(&"_start"), "{}", story());
        } else {
            cut.push(story());
        }
    }
    let allowed = cut_share * recording.samples.len() as f64;
    assert!(
        cut.len() as f64 <= allowed,
        "{} of {} cut: {:#?}",
        cut.len(),
        recording.samples.len(),
        &cut[..cut.len().min(12)]
    );
}

fn check_whole(flags: &str) {
    check(&Recording::new("steps", flags), Method::Auto, |_| {}, 0.0);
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
    let recording = Recording::new("steps", &format!("{NO_CFI} -g"));
    check(&recording, Method::Auto, |sections| sections.function_at = None, 0.0);
}

#[test]
fn lazy_plt_stubs_need_no_unwind_entry() {
    check_whole("-O2 -Wl,-z,lazy,--no-ld-generated-unwind-info");
}

#[test]
fn code_with_no_unwind_entries_is_decoded() {
    let recording = Recording::new("steps", NO_CFI);
    check(&recording, Method::Auto, |_| {}, 0.0);
    check(&recording, Method::Auto, |sections| sections.function_at = None, 0.02);
}

#[test]
fn frame_pointers_are_right_in_prologues_and_epilogues() {
    let recording = Recording::new("steps", &format!("{NO_CFI} -fno-omit-frame-pointer"));
    check(&recording, Method::FramePointers, |_| {}, 0.0);
}

#[test]
fn a_whole_c_library_with_no_unwind_entries_gives_no_wrong_stack() {
    let recording = Recording::new("steps", &format!("{NO_CFI} -static"));
    check(&recording, Method::Auto, |sections| sections.eh_frame = None, 0.05);
}

#[test]
fn the_program_counter_and_stack_pointer_alone_give_no_wrong_stack() {
    let mut recording = Recording::new("steps", "-O2 -fno-omit-frame-pointer -Wl,-z,now");
    for sample in &mut recording.samples {
        sample.registers = Registers::from_pc_sp(sample.registers.pc(), sample.registers.sp());
    }
    check(&recording, Method::Auto, |_| {}, 0.1);
}

#[test]
fn a_short_copy_and_its_resumption_equal_the_whole_walk() {
    let recording = Recording::new("steps", "-O2 -Wl,-z,now");
    let (process, mut walker) = (recording.process(|_| {}), Walker::new(Method::Auto));
    let mut random = fastrand::Rng::with_seed(1);
    for sample in &recording.samples {
        let (whole, _) = sample.walk(&mut walker, &process, usize::MAX);
        for size in [0, 8, random.usize(..128), random.usize(..1024)] {
            let (frames, end) = sample.walk(&mut walker, &process, size);
            assert_eq!(frames, whole, "{size} bytes of {:?}: {end:x?}", process.names(&whole));
            assert!(matches!(end, End::Root));
        }
        for frame in &whole[1..] {
            assert_eq!(sample.stack[(frame.slot - sample.low) as usize..][..8], frame.raw.to_ne_bytes());
        }
    }
}

#[test]
fn reusing_the_last_walk_changes_no_frame_even_when_the_stack_is_damaged() {
    let mut random = fastrand::Rng::with_seed(2);
    for flags in ["-O2", "-O2 -fno-omit-frame-pointer"] {
        let mut recording = Recording::new("steps", flags);
        let (process, [mut plain, mut following]) = (recording.process(|_| {}), [Method::Auto; 2].map(Walker::new));
        for (round, sample) in recording.samples.iter_mut().enumerate() {
            let (whole, _) = sample.walk(&mut plain, &process, usize::MAX);
            // Now and then, spoil a return address or the word below it, where frame pointers are saved.
            if let Some(frame) = random.choice(&whole[1..]).filter(|frame| round % 7 == 0 && frame.slot > sample.low) {
                sample.stack[(frame.slot - sample.low) as usize - 8 * random.usize(..2)] ^= 16;
            }
            following.follow(1);
            let [a, b] = [&mut plain, &mut following].map(|walker| sample.walk(walker, &process, usize::MAX));
            assert_eq!((a.0, matches!(a.1, End::Root)), (b.0, matches!(b.1, End::Root)));
        }
    }
}

//! Reading perf's own `perf.data`: files made by hand, and files from the real perf.

mod made;

use std::os::unix::fs::MetadataExt;

use crate::harness::{Folded, Lab, Outcome, assert_near, sleep_ms};
use made::{
    COMPRESSED, COMPRESSED2, KERNEL_ADDRESS, compressed, file, lost, mapping, piped, round, sample,
    sample_with_registers, thread,
};

const ARCH: &str = std::env::consts::ARCH;
const BASE: u64 = 0x5000_0000;

/// The stacks, and the warnings.
#[track_caller]
fn read(lab: &Lab, arguments: &str) -> (Folded, String) {
    let Outcome { out, err, .. } = lab.run(&format!("nperf report -q -o - --format folded {arguments}")).succeeded();
    (Folded::parse(&out), err)
}

/// 3,000 samples of weight 10, from two CPUs whose records overlap in time.
fn two_cpus() -> Vec<Vec<u8>> {
    let mut records = vec![thread("worker"), lost(7)];
    for turn in 0..30 {
        for cpu in 0..2 {
            for step in 0..50 {
                let time = 1000 * (1 + 100 * turn + 2 * step + 31 * cpu);
                records.push(sample(1, time, 10, &[BASE]));
            }
        }
        records.push(round());
    }
    records
}

/// A thread in `shares`, with one whole chain and one that ends early.
fn in_shares(lab: &Lab) -> Vec<Vec<u8>> {
    lab.build("shares.c", "-pie -fPIE");
    let symbols = lab.out("nm shares");
    let inside = |name: &str| {
        let line = symbols.lines().find(|line| line.split(' ').nth(2) == Some(name)).unwrap();
        BASE + u64::from_str_radix(&line[..16], 16).unwrap() + 4
    };
    let path = lab.path("shares");
    vec![
        thread("shares"),
        mapping(BASE, path.to_str().unwrap(), path.metadata().unwrap().ino()),
        sample(1, 1000, 30, &[inside("minor_part"), inside("main"), inside("_start"), 0x1234]),
        sample(1, 2000, 70, &[inside("major_part"), inside("round_trip")]),
    ]
}

#[test]
fn every_container_gives_the_same_samples_and_loss() {
    let lab = Lab::offline();
    let records = two_cpus();
    lab.write("file", file(&records, ARCH));
    lab.write("piped", piped(&[1], &records));
    lab.write("old-zstd", file(&compressed(&records, COMPRESSED), ARCH));
    lab.write("new-zstd", piped(&[1], &compressed(&records, COMPRESSED2)));
    for name in ["file", "piped", "old-zstd", "new-zstd"] {
        let summary = lab.summary(name);
        assert_eq!([&summary["samples"], &summary["on_cpu_ns"], &summary["lost_samples"]], [3000, 30_000, 7], "{name}");
        assert_eq!(summary["warnings"], serde_json::json!([]), "{name}");
        for line in [format!("cat {name} | ./nperf script -i -"), format!("./nperf script -i - < {name}")] {
            assert_eq!(lab.out(&format!("sh -c '{line}'")).matches("worker 77 ").count(), 3000, "{line}");
        }
    }
    assert!(lab.out("nperf script --header -i file").contains("# hostname : elsewhere"));
}

#[test]
fn a_chain_is_whole_only_if_it_ends_where_threads_begin() {
    let lab = Lab::offline();
    lab.write("perf.data", piped(&[1], &in_shares(&lab)));
    let expected = "shares;[truncated];round_trip;major_part 70\nshares;_start;main;minor_part 30\n";
    let (mut stacks, warnings) = read(&lab, "--no-inline");
    stacks.0.sort();
    assert_eq!((stacks, warnings.as_str()), (Folded::parse(expected), ""));
}

#[test]
fn a_binary_overwritten_in_place_gives_a_warning_and_no_names() {
    let lab = Lab::offline();
    lab.write("perf.data", piped(&[1], &in_shares(&lab)));
    lab.build("workers.c", "");
    sleep_ms(50);
    lab.out("cp workers shares");
    lab.out("touch -d 2001-01-01 shares");
    let (stacks, warnings) = read(&lab, "");
    assert!(warnings.contains("shares cannot be read"), "{warnings}");
    let is_unnamed = |frames: &[String]| frames[2..].iter().all(|frame| frame.starts_with("shares"));
    assert_eq!(stacks.only(is_unnamed).weight(), 100, "{stacks:?}");
}

#[test]
fn without_build_ids_a_binary_is_found_by_its_path_in_a_debug_dir() {
    let lab = Lab::offline();
    lab.write("perf.data", piped(&[1], &in_shares(&lab)));
    let (whole, warnings) = read(&lab, "--debug-dir .");
    assert_eq!((whole.mentioning("_part").weight(), warnings.as_str()), (100, ""));

    // A file under the whole path comes before one that has only the name.
    lab.out(&format!("install -D shares root{}", lab.path("shares").display()));
    lab.build("workers.c", "-o root/shares");
    lab.out("install -D shares flat/shares");
    lab.out("install -D shares split/shares");
    lab.out("objcopy --only-keep-debug shares split/any-name");
    lab.out("strip split/shares");
    lab.out("install -D perf.data junk/shares");
    lab.out("rm shares");
    for folder in ["root", "flat", "split"] {
        let (stacks, warnings) = read(&lab, &format!("--debug-dir {folder}"));
        assert_eq!(stacks, whole, "{folder}");
        assert_eq!(warnings.matches("could not check").count(), 1, "{warnings}");
        assert!(warnings.contains(&format!("{folder}/")), "{warnings}");
    }
    let (stacks, warnings) = read(&lab, "--debug-dir junk");
    assert!(stacks.mentioning("_part").weight() == 0 && warnings.contains("cannot be read"), "{warnings}");

    // A debug file has no code, so it vouches for the binary at the recorded path.
    lab.out("install -D split/any-name only-debug/shares.debug");
    sleep_ms(50);
    lab.out("cp split/shares shares");
    let (stacks, warnings) = read(&lab, "--debug-dir only-debug");
    assert!(stacks == whole && warnings.contains("could not check"), "{warnings}");
}

#[test]
fn a_stripped_binary_that_has_no_build_id_is_named_from_its_namesake() {
    let lab = Lab::offline();
    let records = in_shares(&lab);
    lab.out("objcopy -R .note.gnu.build-id shares bare");
    lab.out("install -D bare kept/shares");
    lab.out("strip bare");
    lab.out("cp bare shares");
    lab.write("perf.data", piped(&[1], &records));
    assert_eq!(read(&lab, "").0.mentioning("shares+0x").weight(), 100);
    let (stacks, warnings) = read(&lab, "--debug-dir kept");
    assert!(stacks.mentioning("_part").weight() == 100 && warnings.contains("could not check"), "{warnings}");
}

#[test]
fn each_event_is_a_series_and_the_first_with_samples_is_shown() {
    let lab = Lab::offline();
    let records = [thread("worker"), sample(3, 1, 900, &[BASE]), sample(2, 2, 5, &[BASE])];
    lab.write("perf.data", piped(&[0, 2, 1], &records));
    assert_eq!(lab.summary("perf.data")["events"], serde_json::json!(["page-faults", "cpu-clock", "task-clock"]));
    assert_eq!([read(&lab, "").0.weight(), read(&lab, "--show task-clock").0.weight()], [5, 900]);
    let said = lab.out("sh -c 'cat perf.data | ./nperf report -i -'");
    assert!(said.contains("also 1 sample of task-clock"), "{said}");
}

#[test]
fn report_divides_instructions_by_cycles_for_each_function() {
    const CYCLES: u64 = 4 << 32;
    const INSTRUCTIONS: u64 = CYCLES | 1;
    let lab = Lab::offline();
    let mut records =
        vec![thread("worker"), mapping(BASE, "/nonexistent/a", 1), mapping(2 * BASE, "/nonexistent/b", 2)];
    for time in 1..=20 {
        records.extend([sample(1, time, 100, &[BASE]), sample(2, time, 250, &[BASE])]);
        records.extend([sample(1, time, 100, &[2 * BASE]), sample(2, time, 40, &[2 * BASE])]);
    }
    lab.write("perf.data", piped(&[CYCLES, INSTRUCTIONS], &records));
    for flags in ["", "--show instructions", "--thread worker"] {
        let table = lab.out(&format!("nperf report {flags}"));
        assert!(["insn/cycle", "2.50  a\n", "0.40  b\n"].iter().all(|part| table.contains(part)), "{table}");
    }
}

#[test]
fn a_hybrid_cpu_keeps_the_samples_of_both_types_of_core() {
    let lab = Lab::offline();
    let samples = [(1, 900), (2, 40), (3, 5), (2, 60)].map(|(event, period)| sample(event, period, period, &[BASE]));
    lab.write("perf.data", piped(&[10 << 32, 4 << 32, 2], &[&[thread("worker")], &samples[..]].concat()));
    let summary = lab.summary("perf.data");
    assert_eq!((&summary["event"], &summary["weight"]), (&"cycles".into(), &1000.into()));
    assert_eq!(summary["events"], serde_json::json!(["cycles", "page-faults"]));
}

#[test]
fn another_machines_kernel_and_registers_are_not_guessed_at() {
    let lab = Lab::offline();
    let records = [thread("worker"), sample(1, 1, 4, &[KERNEL_ADDRESS]), sample_with_registers(1, 2, 6, BASE)];
    lab.write("perf.data", file(&records, "riscv64"));
    let (stacks, warnings) = read(&lab, "");
    assert_eq!((stacks.weight(), stacks.mentioning("kernel").weight()), (10, 4), "{stacks:?}");
    assert!(warnings.contains("another kernel") && warnings.contains("recorded on riscv64"), "{warnings}");
    lab.write("big-endian", b"2ELIFREP\0\0\0\0\0\0\0\x68");
    assert!(lab.run("nperf report -i big-endian").err.contains("big-endian machine"));
}

#[test]
fn the_idle_time_of_a_whole_machine_counts_as_it_does_in_perf() {
    let lab = Lab::offline();
    let mut idle = sample(1, 1, 40, &[KERNEL_ADDRESS]);
    // The idle task's process and thread ids are 0.
    idle[24..32].fill(0);
    lab.write("perf.data", piped(&[1], &[thread("worker"), idle, sample(1, 2, 60, &[BASE])]));
    let (stacks, _) = read(&lab, "");
    assert_eq!((stacks.weight(), stacks.whole().under(&["swapper"]).weight()), (100, 40), "{stacks:?}");
}

#[test]
fn lbr_call_stacks_are_refused_by_name() {
    let lab = Lab::offline();
    lab.write("file", made::with_lbr_stacks(file(&two_cpus(), ARCH), 1));
    lab.write("piped", made::with_lbr_stacks(piped(&[1], &two_cpus()), 1));
    for line in ["nperf report -i file", "nperf report -i piped", "sh -c 'cat piped | ./nperf report -i -'"] {
        let Outcome { code, err, .. } = lab.run(line);
        assert!(code == Some(1) && err.contains("LBR call stacks") && err.contains("perf script"), "{line}: {err}");
    }
}

#[test]
fn a_folder_is_read_unless_its_samples_are_split_over_files() {
    let lab = Lab::offline();
    lab.out("mkdir perf.data");
    lab.write("perf.data/data", file(&two_cpus(), ARCH));
    assert_eq!(read(&lab, "").0.weight(), 30_000);
    lab.write("perf.data/data.0", "");
    assert!(lab.run("nperf report").err.contains("perf record --threads"));
}

#[test]
fn a_cut_or_unfinished_file_gives_what_is_intact_with_a_warning() {
    let lab = Lab::offline();
    for records in [two_cpus(), compressed(&two_cpus(), COMPRESSED)] {
        let mut half = file(&records, ARCH);
        half.truncate(half.len() / 2);
        lab.write("cut", &half);
        // The header's length of the data, which perf fills in when it exits.
        half[48..56].fill(0);
        lab.write("growing", &half);
        for (name, warning) in [("cut", "cut short"), ("growing", "still being written")] {
            let (stacks, warnings) = read(&lab, &format!("-i {name}"));
            assert_near(stacks.weight() as f64, 15_000.0, 300.0);
            assert!(warnings.contains(warning), "{warnings}");
        }
    }
    lab.write("stub", &file(&[], ARCH)[..60]);
    let refused = lab.run("nperf report -i stub");
    assert!(refused.code == Some(1) && refused.err.contains("header is cut or damaged"), "{refused:?}");
}

/// Opens damaged copies of a recording, which may fail but must not panic.
fn open_mutants(lab: &Lab, original: &[u8], count: usize, dice: &mut fastrand::Rng) {
    let mut opened = 0;
    for _ in 0..count {
        let mut bytes = original.to_vec();
        for _ in 0..dice.usize(1..6) {
            let at = dice.usize(8..bytes.len() - 8);
            let word = at - at % 8;
            match dice.u8(..4) {
                0 => bytes[word..word + 8].copy_from_slice(&(u64::MAX >> dice.u32(..64)).to_le_bytes()),
                1 => bytes[word..word + 8].fill(0),
                _ => bytes[at] = dice.u8(..),
            }
        }
        if dice.u8(..8) == 0 {
            bytes.truncate(dice.usize(8..bytes.len()));
        }
        lab.write("mutant", bytes);
        if let Ok(profile) = nperf::Profile::open(lab.path("mutant")) {
            profile.save(lab.path("mutant.folded")).unwrap();
            opened += 1;
        }
    }
    assert!(opened > count / 4, "only {opened} of {count} opened");
}

#[test]
fn damage_anywhere_causes_no_panic() {
    let lab = Lab::offline();
    let mut dice = fastrand::Rng::with_seed(7);
    let records = [in_shares(&lab), vec![lost(1), round(), sample_with_registers(1, 3000, 1, BASE + 0x1100)]].concat();
    for original in [file(&records, ARCH), piped(&[1, 2], &records), file(&compressed(&records, COMPRESSED2), ARCH)] {
        open_mutants(&lab, &original, 300, &mut dice);
    }
}

/// Runs the real perf, with its cache of binaries in the lab.
#[track_caller]
fn perf(lab: &Lab, line: &str) -> String {
    lab.out(&format!("sh -c 'HOME=$PWD perf {line}'"))
}

#[test]
#[ignore = "needs perf"]
fn totals_and_stacks_agree_with_perf() {
    let lab = Lab::new();
    lab.build("shares.c", "-fno-omit-frame-pointer -O0");
    let ways = ["--call-graph dwarf", "-g", "-z --call-graph dwarf", "--buildid-mmap -k mono -g", "-B -g", ""];
    for way in ways {
        for output in ["-o perf.data ./shares 400", "-o - ./shares 400 > perf.data"] {
            perf(&lab, &format!("record -e cpu-clock -F 1999 {way} {output}"));
            let periods = perf(&lab, "script -G -F period -i perf.data");
            let total: u64 = periods.split_whitespace().map(|period| period.parse::<u64>().unwrap()).sum();
            let (stacks, _) = read(&lab, "");
            assert_eq!(stacks.weight(), total, "{way} {output}");
            let own = stacks.only(|frames| frames[0] == "shares");
            match way {
                "" => assert_near(own.under(&["[truncated]", "major_part"]).percent_of(&own), 70.0, 10.0),
                _ => assert_near(own.share(&["main", "round_trip", "major_part"]), 70.0, 10.0),
            }
        }
    }
}

#[test]
#[ignore = "needs perf"]
#[cfg(all(target_arch = "x86_64", target_env = "gnu"))]
fn chains_that_end_in_a_stripped_glibc_are_whole() {
    let lab = Lab::new();
    let libc = lab.out("gcc -print-file-name=libc.so.6");
    lab.out(&format!("objcopy -R .note.gnu.build-id -R .gnu_debuglink -R .symtab {} libc.so.6", libc.trim()));
    for (fixture, root, threads) in [("shares", "main", 1), ("workers", "signer", 3)] {
        lab.build(&format!("{fixture}.c"), "-O0 -fno-omit-frame-pointer -Wl,-rpath,$ORIGIN");
        let target = lab.start(&format!("./{fixture} 60000")).with_threads(threads);
        perf(&lab, &format!("record -g -o perf.data -p {} sleep 0.5", target.pid()));
        let (all, said) = read(&lab, "");
        let stacks = all.under(&[root]);
        assert!(stacks.whole().mentioning("libc.so.6+0x").percent_of(&stacks) > 95.0, "{said} {all:?}");
    }
}

#[test]
#[ignore = "needs perf"]
fn a_rebuilt_binary_is_named_only_from_a_copy_of_the_old_one() {
    let lab = Lab::new();
    lab.build("shares.c", "");
    perf(&lab, "record -N --call-graph dwarf -o uncached ./shares 200");
    perf(&lab, "record -B --call-graph dwarf -o without-ids ./shares 200");
    perf(&lab, "record --call-graph dwarf -o cached ./shares 200");
    lab.out("sh -c 'mkdir kept && cp shares kept/any-name'");
    lab.build("shares.c", "-O1");
    for name in ["uncached", "without-ids"] {
        let (stacks, warnings) = read(&lab, &format!("-i {name}"));
        assert!(warnings.contains("shares cannot be read"), "{warnings}");
        assert!(stacks.weight() > 0 && stacks.mentioning("_part").weight() == 0, "{stacks:?}");
    }
    assert!(read(&lab, "-i uncached --debug-dir kept").0.share(&["main", "round_trip"]) > 85.0);
    lab.out("sh -c 'HOME=$PWD ./nperf report -i cached -o out.folded'");
    assert!(lab.folded("out.folded").share(&["main", "round_trip"]) > 85.0);
}

#[test]
#[ignore = "needs perf"]
#[cfg(target_arch = "x86_64")]
fn generated_code_is_named_from_a_jitdump_its_injection_or_a_perf_map() {
    let lab = Lab::new();
    lab.build("runtime.c", "-fno-omit-frame-pointer");
    perf(&lab, "record -k mono -g -o dumped ./runtime reuse");
    perf(&lab, "inject --jit -i dumped -o injected");
    for name in ["dumped", "injected"] {
        assert_near(read(&lab, &format!("-i {name}")).0.share(&["main", "enter", "second"]), 50.0, 10.0);
    }
    let announced = perf(&lab, "record -g -o perf.data ./runtime map");
    let (stacks, _) = read(&lab, "");
    std::fs::remove_file(format!("/tmp/perf-{}.map", announced.trim().rsplit(' ').next().unwrap())).unwrap();
    assert!(stacks.share(&["main", "enter", "first"]) > 85.0, "{stacks:?}");
}

#[test]
#[ignore = "needs perf"]
fn damage_to_a_real_recording_causes_no_panic() {
    let lab = Lab::new();
    let mut dice = fastrand::Rng::with_seed(8);
    lab.build("shares.c", "");
    for way in ["-z --call-graph dwarf", "--call-graph dwarf,512"] {
        perf(&lab, &format!("record -e task-clock:u -F 499 -o perf.data {way} sh -c \"./shares 20; ./shares 20\""));
        open_mutants(&lab, &std::fs::read(lab.path("perf.data")).unwrap(), 60, &mut dice);
    }
}

#[test]
#[ignore = "needs perf"]
fn several_events_have_the_totals_that_perf_gives_them_also_in_a_group_that_its_leader_samples() {
    let lab = Lab::new();
    lab.build("faults.c", "");
    for events in ["task-clock,page-faults", "{task-clock,page-faults}:S"] {
        perf(&lab, &format!("record -q -N -e \"{events}\" -o perf.data -- ./faults"));
        perf(&lab, "script -i perf.data -F period,event > periods");
        let lines = lab.read("periods");
        for event in ["task-clock", "page-faults"] {
            let periods = lines.lines().filter(|line| line.contains(event));
            let total: u64 = periods.map(|line| line.split_whitespace().next().unwrap().parse::<u64>().unwrap()).sum();
            assert!(total > 1000, "{events}: {lines}");
            assert_near(read(&lab, &format!("--show {event}")).0.weight() as f64 / total as f64, 1.0, 0.02);
        }
    }
}

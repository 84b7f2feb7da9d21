//! pprof's format, read by its messages and by `go tool pprof`.

use prost::Message;

use super::made_up::{MS, bytes, large_profile, meta, server};
use crate::base::{ModuleAddress, Pid, Tid, Time};
use crate::format::pprof::messages;
use crate::format::{Format, Style};
use crate::profile::log::Entry;
use crate::profile::tables::{Module, ModuleKind, StackId, Thread};
use crate::profile::{Profile, ProfileBuilder, Quality, SeriesId, State, Tally, Trace, Unit};

fn exported(profile: &Profile) -> messages::Profile {
    let mut plain = Vec::new();
    let packed = bytes(profile, Format::Pprof, &Style::default());
    std::io::copy(&mut flate2::read::GzDecoder::new(&packed[..]), &mut plain).unwrap();
    messages::Profile::decode(&plain[..]).unwrap()
}

/// A profile of stacks with these weights. Each frame is given by its file, outermost first.
fn in_files(stacks: &[(&[&str], u64)]) -> Profile {
    let mut builder = ProfileBuilder::new(meta(), Quality::default());
    let thread = builder.thread(Thread::new(Pid(1), Tid(2), "worker".into(), "server".into()));
    for &(paths, weight) in stacks {
        let mut stack = StackId::EMPTY;
        for path in paths {
            let module = builder.module(Module::pseudo(ModuleKind::Elf, path));
            let location = builder.unnamed_location(module, ModuleAddress(0x40_1010), ModuleAddress(0x40_1000));
            stack = builder.stack(stack, location);
        }
        let trace = builder.trace(Trace::new(thread, stack, State::Running));
        builder.push(Entry { time: meta().start, trace, cpu: None, weight });
    }
    builder.finish()
}

#[test]
fn the_first_mapping_is_the_program_that_ran_most() {
    let pprof = exported(&in_files(&[
        (&["/lib/ld-linux-x86-64.so.2"], 9 * MS),
        (&["/bin/sh", "/lib/libc.so.6"], MS),
        (&["/lib/libc.so.6", "/opt/a.sort/node", "/opt/addon.node", "[vdso]"], 5 * MS),
        (&["/opt/addon.node", "/lib/libz.so"], 2 * MS),
    ]));
    assert_eq!(pprof.string_table[pprof.mapping[0].filename as usize], "/opt/a.sort/node");
}

#[test]
fn a_files_mapping_tells_pprof_to_take_its_addresses_as_they_are() {
    let pprof = exported(&in_files(&[(&["/bin/server"], MS)]));
    assert_eq!((pprof.mapping[0].memory_limit, pprof.location[0].address), (u64::MAX, 0x40_1010));
}

/// Each sample type's name and total.
fn columns(pprof: &messages::Profile) -> Vec<(&str, i64)> {
    let column = |(at, kind): (usize, &messages::ValueType)| {
        (&*pprof.string_table[kind.kind as usize], pprof.sample.iter().map(|sample| sample.value[at]).sum())
    };
    pprof.sample_type.iter().enumerate().map(column).collect()
}

#[test]
fn cpu_time_and_wall_time_have_a_column_each() {
    let pprof = exported(&server());
    assert_eq!(columns(&pprof), [("samples", 16), ("cpu", 6_000_000), ("wall", 16_000_000)]);
    assert_eq!(pprof.default_sample_type, 0);
}

/// A series with one sample of that weight, or none if it is 0.
fn counting(event: &str, weight: u64) -> Profile {
    let mut series = if weight > 0 { in_files(&[(&["/bin/other"], weight)]) } else { in_files(&[]) };
    series.meta.event = event.into();
    series.meta.unit = Unit::Events;
    series.meta.off_cpu = false;
    series
}

fn several() -> Profile {
    let mut switches = counting("sched:sched_switch", 7);
    switches.quality.count(Tally::Lost, 4, Time::ZERO..Time::MAX);
    Profile::combine(vec![server(), switches, counting("sched:sched_waking:k", 0)]).unwrap()
}

#[test]
fn each_series_has_its_columns_and_the_shown_one_is_the_default() {
    let mut profile = several();
    let clock = [("cpu", 6_000_000), ("wall", 16_000_000)];
    let pprof = exported(&profile);
    let text = |index: i64| &*pprof.string_table[index as usize];
    assert_eq!(
        columns(&pprof),
        [("samples", 16), clock[0], clock[1], ("sched:sched_switch", 7), ("sched:sched_waking", 0)]
    );
    assert_eq!(text(pprof.default_sample_type), "wall");
    assert!(pprof.comment.iter().any(|&comment| text(comment) == "4 samples of sched:sched_switch were lost"));

    profile.show(SeriesId(1));
    let pprof = exported(&profile);
    assert_eq!(columns(&pprof)[..4], [("samples", 1), ("sched:sched_switch", 7), clock[0], clock[1]]);
    assert_eq!(pprof.default_sample_type, pprof.sample_type[1].kind);
    assert_eq!(pprof.period_type, Some(pprof.sample_type[1]));
}

#[test]
fn series_of_one_event_have_columns_of_different_names() {
    let series = vec![counting("cycles:u", 1), counting("cycles:k", 2), counting("cycles:k", 3)];
    let pprof = exported(&Profile::combine(series).unwrap());
    assert_eq!(columns(&pprof)[1..], [("cycles:u", 1), ("cycles:k", 2), ("cycles:k-2", 3)]);
}

#[test]
#[ignore = "needs go"]
fn go_tool_pprof_reads_lines_labels_and_mappings() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.pb.gz");
    let pprof = |profile: &Profile, arguments: &[&str]| {
        profile.save(&path).unwrap();
        let output = std::process::Command::new("go").args(["tool", "pprof"]).args(arguments).arg(&path).output();
        let output = output.unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    let top = pprof(&server(), &["-top", "-lines", "-sample_index=cpu", "-tagfocus=span=hash"]);
    let row = top.lines().find(|row| row.ends_with("Vec<u8>::mix src/server.rs:7 (inline)")).expect(&top);
    assert!(row.trim().starts_with("3ms 50.00%"), "{top}");
    let raw = pprof(&server(), &["-raw"]);
    assert!(raw.contains("/bin/server ab01") && raw.contains("thread:[worker]"), "{raw}");
    assert!(pprof(&large_profile(), &["-top", "-unit=ms"]).contains("of 5000ms total"));
    assert!(pprof(&several(), &["-top"]).contains("Type: wall"));
    assert!(pprof(&several(), &["-top", "-sample_index=sched:sched_switch"]).contains("of 7 total"));
}

#[cfg(feature = "cli")]
#[test]
fn what_is_pushed_keeps_to_pyroscopes_limits_and_loses_no_weight() {
    use super::made_up::add;

    let mut builder = ProfileBuilder::new(meta(), Quality::default());
    for number in 0..20_000 {
        let name = format!("function_{number}_{}", "x".repeat(if number < 1500 { 2000 } else { 0 }));
        let thread = format!("pool{}x-{number}", number % 100);
        add(&mut builder, (number, &thread), &["main", &name], State::Running, 0, MS);
    }
    add(&mut builder, (1, "deep"), &[vec!["recur"; 1500], vec!["leaf"]].concat(), State::Blocked, 0, 7 * MS);

    let mut totals = std::collections::BTreeMap::<String, i64>::new();
    let mut moments = std::collections::BTreeSet::new();
    for part in crate::format::pprof::pyroscope::parts(&builder.finish()) {
        let mut plain = Vec::new();
        std::io::copy(&mut flate2::read::GzDecoder::new(&part.gzipped.unwrap()[..]), &mut plain).unwrap();
        let pprof = messages::Profile::decode(&plain[..]).unwrap();
        assert!(plain.len() <= 2_000_000 && pprof.sample.len() <= 16_000);
        assert!(pprof.sample.iter().all(|sample| sample.location_id.len() <= 1000));
        assert!(pprof.string_table.iter().filter(|text| text.starts_with("pool")).count() <= 32);
        assert!(moments.insert((part.kind.clone(), pprof.time_nanos / 1_000_000)));
        for (name, total) in columns(&pprof) {
            *totals.entry(format!("{}:{name}", part.kind)).or_default() += total;
        }
    }
    let expected =
        [("process_cpu:cpu", 20_000 * MS as i64), ("process_cpu:samples", 20_000), ("wall:wall", 20_007 * MS as i64)];
    assert_eq!(totals, expected.map(|(name, total)| (name.to_owned(), total)).into());
}

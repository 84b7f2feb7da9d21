//! Firefox Profiler's format.

use std::ops::Range;

use serde_json::{Value, json};

use super::made_up::{MS, add, meta, milliseconds, open, server, text};
use crate::base::Tid;
use crate::format::Format;
use crate::profile::marks::{Instance, Mark, WakeSource};
use crate::profile::{Meta, ProfileBuilder, Quality, State, Unit};

const WORKER: (u32, &str) = (11, "worker");

/// The file for a recording of ten seconds, to which `fill` adds the entries.
fn exported(meta: Meta, fill: impl FnOnce(&mut ProfileBuilder)) -> Value {
    let mut builder = ProfileBuilder::new(Meta { duration: milliseconds(10_000), ..meta }, Quality::default());
    fill(&mut builder);
    serde_json::from_str(&text(&builder.finish(), Format::Firefox)).unwrap()
}

fn column(thread: &Value, name: &str) -> Vec<f64> {
    thread["samples"][name].as_array().unwrap().iter().map(|value| value.as_f64().unwrap()).collect()
}

/// The times of a thread's samples, in milliseconds.
fn times(thread: &Value) -> Vec<f64> {
    let mut times = column(thread, "timeDeltas");
    for at in 1..times.len() {
        // To a whole nanosecond, so that rounding errors do not add up.
        times[at] = ((times[at - 1] + times[at]) * 1e6).round() / 1e6;
    }
    times
}

/// The mean height of a thread's graph, in percent. The viewer divides each CPU delta by the time since the sample
/// before, and caps the result.
fn cpu_percent(thread: &Value, window: Range<f64>) -> f64 {
    let times = times(thread);
    let mut area = 0.0;
    for (ends, microseconds) in times.windows(2).zip(&column(thread, "threadCPUDelta")[1..]) {
        let shown = ends[1].min(window.end) - ends[0].max(window.start);
        if shown > 0.0 {
            area += shown * (microseconds / 1000.0 / (ends[1] - ends[0])).min(1.0);
        }
    }
    (100.0 * area / (window.end - window.start)).round()
}

/// What the call tree adds up to when that stretch is selected.
fn selected_weight(thread: &Value, window: Range<f64>) -> f64 {
    let samples = times(thread).into_iter().zip(column(thread, "weight"));
    samples.filter(|(time, _)| window.contains(time)).map(|(_, weight)| weight).sum()
}

#[test]
fn a_thread_that_is_busy_in_the_hidden_kernel_looks_busy() {
    let file = exported(meta(), |builder| {
        // A fifth of each quarter second is sampled. The rest is counted, and logged as a stretch at its end.
        for at in (0..=1000).step_by(5) {
            add(builder, WORKER, &["run"], State::Running, at, MS);
        }
        for at in [50, 300, 550, 800] {
            add(builder, WORKER, &[], State::Kernel, at, 200 * MS);
        }
        add(builder, WORKER, &["run"], State::Running, 3000, MS);
    });
    assert_eq!(cpu_percent(&file["threads"][0], 0.0..1000.0), 100.0);
    assert_eq!(cpu_percent(&file["threads"][0], 1000.0..3000.0), 0.0);
}

#[test]
fn counted_time_is_not_drawn_during_a_wait() {
    let file = exported(meta(), |builder| {
        add(builder, WORKER, &["run"], State::Running, 0, MS);
        add(builder, WORKER, &["read"], State::Blocked, 100, 150 * MS);
        add(builder, WORKER, &[], State::Kernel, 150, 100 * MS);
    });
    assert_eq!(cpu_percent(&file["threads"][0], 0.0..100.0), 100.0);
    assert_eq!(cpu_percent(&file["threads"][0], 100.0..250.0), 0.0);
}

#[test]
fn a_busy_thread_looks_busy_when_the_event_is_no_clock() {
    let by_frequency = Meta { unit: Unit::Events, event: "cycles".into(), period: 0, off_cpu: false, ..meta() };
    let by_frequency = Meta { frequency: 100, ..by_frequency };
    let by_period = Meta { frequency: 0, period: 5000, ..by_frequency.clone() };
    for meta in [by_frequency, by_period] {
        let file = exported(meta, |builder| {
            for at in (0..=1000).step_by(10) {
                add(builder, WORKER, &["run"], State::Running, at, 5000);
            }
            for at in (0..=1000).step_by(100) {
                add(builder, (12, "zephyr"), &["run"], State::Running, at, 5000);
            }
        });
        assert_eq!([0, 1].map(|thread| cpu_percent(&file["threads"][thread], 0.0..1000.0)), [100.0, 10.0]);
    }
}

#[test]
fn a_selection_inside_a_long_wait_gets_its_share() {
    let file = exported(meta(), |builder| add(builder, WORKER, &["read"], State::Blocked, 0, 10_000 * MS));
    let weight = |window| selected_weight(&file["threads"][0], window);
    assert_eq!([weight(0.0..10_000.0), weight(4000.5..4100.5), weight(9000.5..10_000.0)], [10_000.0, 100.0, 1000.0]);
}

#[test]
fn many_idle_threads_make_a_file_of_bounded_size() {
    let file = exported(meta(), |builder| {
        for tid in 100..300 {
            add(builder, (tid, "idle"), &["read"], State::Blocked, 0, 10_000 * MS);
        }
    });
    let threads = file["threads"].as_array().unwrap();
    assert!(threads.iter().map(|thread| times(thread).len()).sum::<usize>() < 300_000);
    assert_eq!(selected_weight(&threads[199], 0.0..10_000.0), 10_000.0);
    assert!((selected_weight(&threads[199], 4000.0..5000.0) - 1000.0).abs() <= 10.0);
}

#[test]
fn a_thread_that_only_waits_starts_visible() {
    let file = exported(meta(), |builder| {
        add(builder, (12, "sleeper"), &["read"], State::Blocked, 0, 100 * MS);
        add(builder, WORKER, &["run"], State::Running, 0, MS);
    });
    let visible = file["meta"]["initialVisibleThreads"].as_array().unwrap();
    let names = visible.iter().map(|index| &file["threads"][index.as_u64().unwrap() as usize]["name"]);
    assert_eq!(names.collect::<Vec<_>>(), ["worker", "sleeper"]);
}

/// The viewer upgrades a file from the version that it claims, and trusts it to have that version's columns.
#[test]
fn the_tables_have_the_columns_of_the_version_claimed() {
    let file: Value = serde_json::from_str(&text(&server(), Format::Firefox)).unwrap();
    assert_eq!(file["meta"]["preprocessedProfileVersion"], 55);
    let tables = [
        ("samples", "stack threadCPUDelta timeDeltas weight"),
        ("stackTable", "frame prefix"),
        ("frameTable", "address category column func inlineDepth innerWindowID line nativeSymbol subcategory"),
        ("funcTable", "columnNumber fileName isJS lineNumber name relevantForJS resource"),
        ("resourceTable", "host lib name type"),
        ("nativeSymbols", "address functionSize libIndex name"),
        ("markers", "category data endTime name phase startTime"),
    ];
    let worker = &file["threads"][1];
    for (name, expected) in tables {
        let mut columns = Vec::new();
        for (key, value) in worker[name].as_object().unwrap() {
            if let Some(rows) = value.as_array() {
                assert_eq!(worker[name]["length"], rows.len(), "{name}.{key}");
                columns.push(key.as_str());
            }
        }
        columns.sort_unstable();
        assert_eq!(columns.join(" "), expected);
    }
    assert!(worker["pid"].is_string() && worker["stringArray"].is_array());
    assert!(file["meta"]["markerSchema"][0]["fields"].is_array());
    assert!(file["meta"]["categories"].as_array().unwrap().iter().any(|category| category["color"] == "grey"));
}

#[test]
fn waits_are_samples_of_their_own_category_and_spans_are_markers() {
    let file: Value = serde_json::from_str(&text(&server(), Format::Firefox)).unwrap();
    let worker = &file["threads"][1];
    let at = |table: &Value, index: &Value| table[index.as_u64().unwrap() as usize].clone();
    assert_eq!([0.0..2.0, 2.0..12.0, 12.0..14.0].map(|window| selected_weight(worker, window)), [2.0, 10.0, 2.0]);
    let frame = at(&worker["stackTable"]["frame"], &worker["samples"]["stack"][2]);
    assert_eq!(at(&file["meta"]["categories"], &at(&worker["frameTable"]["category"], &frame))["name"], "Blocked");

    let markers = &worker["markers"];
    let names = markers["name"].as_array().unwrap().iter().map(|name| at(&worker["stringArray"], name));
    assert_eq!(names.collect::<Vec<_>>(), ["hash", "block", "hash"]);
    assert_eq!((&markers["startTime"], &markers["endTime"]), (&json!([0., 0., 12.]), &json!([2., 13., 13.])));
}

#[test]
fn weights_beyond_32_bits_keep_their_proportions() {
    let profile = open("a 30000000000000\nb 10000000000000\n").unwrap();
    let file: Value = serde_json::from_str(&text(&profile, Format::Firefox)).unwrap();
    let weight = |at: usize| file["threads"][0]["samples"]["weight"][at].as_f64().unwrap();
    assert!((weight(0) / weight(1) - 3.0).abs() < 1e-6);
}

#[test]
fn instances_and_wakes_are_markers() {
    let mut profile = server();
    let at = |time| profile.meta.start + milliseconds(time);
    let tid = Tid(WORKER.0);
    let instance =
        Instance { name: "block".into(), value: Some(20), tid, during: at(1)..at(3), future: None, skipped: 0 };
    for mark in [Mark::Instance(instance), Mark::Wake { time: at(2), woken: tid, source: WakeSource::Thread(tid) }] {
        profile.marks.push(mark);
    }
    let file = text(&profile, Format::Firefox);
    for expected in [r#""block 20""#, r#""woken by worker (11)""#, r#""type":"Instance""#, r#""type":"Wake""#] {
        assert!(file.contains(expected), "{expected} is not in {file}");
    }
}

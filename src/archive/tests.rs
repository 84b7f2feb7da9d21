//! Names, retention and lookups, on folders of made-up profiles.

use std::cell::Cell;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use jiff::{Timestamp, ToSpan};

use super::{Folder, Limits, Listing, StretchName};
use crate::base::{Pid, Tid, Time};
use crate::profile::log::Entry;
use crate::profile::tables::{StackId, Thread};
use crate::profile::{Meta, Profile, ProfileBuilder, Quality, State, Trace};

const NO_LIMITS: Limits = Limits { age: Duration::MAX, bytes: u64::MAX };

fn open(path: &Path, limits: Limits) -> Folder {
    Folder::open(path, limits, Arc::new(drop)).unwrap()
}

fn minute(number: i64) -> Timestamp {
    "2025-06-01T00:00Z".parse::<Timestamp>().unwrap() + number.minutes()
}

/// Writes that minute's file, with one sample of weight 1.
fn add_minute(folder: &Folder, number: i64) -> StretchName {
    let start = Time::from_nanos(60_000_000_000 * number as u64);
    let meta =
        Meta { start, started_at: Some(minute(number).into()), duration: Duration::from_secs(60), ..Meta::default() };
    let mut builder = ProfileBuilder::new(meta, Quality::default());
    let thread = builder.thread(Thread::new(Pid(1), Tid(1), "main".into(), "node".into()));
    let trace = builder.trace(Trace::new(thread, StackId::EMPTY, State::Running));
    builder.push(Entry { time: start, trace, cpu: None, weight: 1 });
    let name = folder.begin(minute(number)..minute(number + 1), Duration::ZERO);
    folder.finish(&name, &builder.finish()).unwrap();
    name
}

#[test]
fn a_name_reads_back_and_no_altered_one_is_taken_for_it() {
    let mut dice = fastrand::Rng::with_seed(20);
    for _ in 0..2000 {
        let name = StretchName {
            start: Timestamp::from_millisecond(dice.i64(0..4_000_000_000_000)).unwrap(),
            length: Duration::from_millis(dice.u64(1..=86_400_000)),
            folder_id: dice.u32(..),
            serial: dice.u64(..),
        };
        let mut text = name.to_string();
        assert_eq!(StretchName::parse(&text), Some(name));
        text.insert(
            dice.usize(..=text.len()),
            dice.choice(['0', '7', '+', '-', '.', 'e', 's', 'Z', 'é', ' ']).unwrap(),
        );
        assert_ne!(StretchName::parse(&text), Some(name), "{text}");
    }
}

#[test]
fn a_step_of_the_clock_deletes_no_file_and_overwrites_none() {
    let path = tempfile::tempdir().unwrap();
    let limits = Limits { age: Duration::from_secs(3600), ..NO_LIMITS };
    let before = add_minute(&open(path.path(), limits), 5);
    let folder = open(path.path(), limits);
    let after = add_minute(&folder, 5);
    folder.tidy(minute(1_000_000));
    assert!(before != after && folder.path_of(&before).exists() && folder.path_of(&after).exists());
}

#[test]
fn the_size_limit_takes_the_oldest_of_its_own_files_and_no_other() {
    let [path, elsewhere] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let other_agent = open(elsewhere.path(), NO_LIMITS);
    let foreign = add_minute(&other_agent, 1);
    let copy = path.path().join(foreign.to_string());
    let file_bytes = fs::copy(other_agent.path_of(&foreign), &copy).unwrap();

    let folder = open(path.path(), NO_LIMITS);
    let names = [9, 8, 7, 6].map(|number| add_minute(&folder, number));
    drop(folder);
    let folder = open(path.path(), Limits { bytes: 5 * file_bytes / 2, ..NO_LIMITS });
    folder.tidy(minute(10));
    assert_eq!(names.map(|name| folder.path_of(&name).exists()), [false, false, true, true]);
    assert!(copy.exists());
}

#[test]
fn only_the_files_of_a_stretch_are_opened_and_a_damaged_one_is_named() {
    let path = tempfile::tempdir().unwrap();
    let folder = open(path.path(), NO_LIMITS);
    let names: Vec<_> = (0..100).map(|number| add_minute(&folder, number)).collect();
    fs::write(folder.path_of(&names[12]), b"NPERF\0\r\n\x01\0\0\0garbage").unwrap();

    for (window, files) in [(10..15, 5), (0..100, 100)] {
        let mut listing = Listing::of(path.path()).unwrap();
        listing.keep(minute(window.start)..minute(window.end));
        let opened = Cell::new(0);
        let merged = listing.merge(|path| {
            opened.set(opened.get() + 1);
            Profile::open(path)
        });
        let merged = merged.unwrap().unwrap();
        assert_eq!((opened.get(), merged.summary().weight), (files, files - 1));
        assert_eq!(merged.meta.duration, Duration::from_secs(60 * files));
        let warnings = merged.warnings().collect::<Vec<_>>().join("\n");
        assert!(warnings.contains(&names[12].to_string()) && warnings.contains("60.00 s between"), "{warnings}");
    }
}

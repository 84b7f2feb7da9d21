//! A live profiler with settings that only the command offers, or that no user has.

use std::process::Command;
use std::sync::mpsc::channel;
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::Duration;

use super::history::Turnover;
use super::sink::{Sink, SinkThread, Update};
use super::snapshot::Snapshot;
use super::{Builder, Profiler};
use crate::base::Result;

fn with_quick_turnover(mut builder: Builder) -> Builder {
    builder.options.turnover = Turnover { rows: 2, age: Duration::from_millis(100) };
    builder
}

fn with_download(mut builder: Builder, download: impl Fn() + Send + Sync + 'static) -> Builder {
    builder.options.search.fetch = Some(Arc::new(move |_| {
        download();
        None
    }));
    builder
}

/// The shell has no debug info, so naming its frames asks for a download.
fn with_busy_shell(builder: Builder, test: impl FnOnce(Profiler)) {
    let mut shell = Command::new("sh");
    shell.args(["-c", "i=0; while [ $i -lt 20000000 ]; do i=$((i+1)); done"]);
    let (profiler, mut child) = builder.spawn(shell).unwrap();
    test(profiler);
    child.kill().unwrap();
    child.wait().unwrap();
}

#[test]
fn a_stalled_download_holds_up_no_snapshot_and_no_other_name() {
    let server = Arc::new(Mutex::new(()));
    let stall = server.lock().unwrap();
    let (announce, download_began) = channel();
    let stalled_server = server.clone();
    let builder = with_download(with_quick_turnover(Profiler::builder()), move || {
        let _ = announce.send(());
        drop(stalled_server.lock());
    });
    with_busy_shell(builder.history(Duration::from_millis(500)), |profiler| {
        download_began.recv_timeout(Duration::from_secs(30)).unwrap();
        // By then the tables have started afresh, so all names have been asked for since the download began.
        sleep(Duration::from_millis(1500));
        let profile = profiler.snapshot().unwrap();
        let has_libc_name =
            |stack: crate::Stack<'_>| stack.frames().any(|frame| frame.function().contains("libc_start_main"));
        assert!(profile.stacks().any(has_libc_name), "{:?}", profile.stacks().next());
        drop(stall);
    });
}

#[test]
fn a_panic_while_naming_is_reported() {
    with_busy_shell(with_download(Profiler::builder(), || panic!("on purpose")), |profiler| {
        sleep(Duration::from_millis(300));
        let profile = profiler.stop().unwrap();
        assert!(profile.warnings().any(|warning| warning.contains("panicked")), "{profile:?}");
    });
}

/// Notes the number of samples in each update, once it gets the lock.
struct CountingSink(Arc<Mutex<Vec<u64>>>);

impl Sink for CountingSink {
    fn update(&mut self, update: &Update) -> Result<()> {
        self.0.lock().unwrap().push(update.raw.current.sample_count());
        Ok(())
    }

    fn finish(&mut self, _: &Snapshot) -> Result<()> {
        Ok(())
    }
}

#[test]
fn a_stalled_sink_holds_up_neither_sampling_nor_another_sink_and_misses_nothing() {
    let [stalled_counts, other_counts] = [(); 2].map(|()| Arc::new(Mutex::new(Vec::new())));
    let stall = stalled_counts.lock().unwrap();
    let stalled = SinkThread::start(CountingSink(stalled_counts.clone())).unwrap();
    let other = SinkThread::start(CountingSink(other_counts.clone())).unwrap();
    with_busy_shell(Profiler::builder(), |profiler| {
        profiler.link().unwrap().add_sink(&stalled);
        profiler.link().unwrap().add_sink(&other);
        sleep(Duration::from_millis(1800));
        let samples = profiler.stop().unwrap().sample_count();
        other.wait().unwrap();
        let other_counts = other_counts.lock().unwrap();
        assert!(samples > 100 && other_counts.len() >= 3 && other_counts.last() == Some(&samples), "{other_counts:?}");

        drop(stall);
        stalled.wait().unwrap();
        assert_eq!(stalled_counts.lock().unwrap()[1..], [samples]);
    });
}

#[test]
fn tables_start_afresh_and_the_history_has_no_seam() {
    let (wake, asleep) = channel::<()>();
    let (announce, tid) = channel();
    let sleeper = std::thread::spawn(move || {
        announce.send(nperf_sampler::sys::thread_id()).unwrap();
        asleep.recv().unwrap_err();
    });
    let builder = with_quick_turnover(Profiler::builder()).thread(tid.recv().unwrap().0).off_cpu(true);
    let profiler = builder.history(Duration::from_millis(500)).start().unwrap();
    let mut turnovers = Vec::new();
    sleep(Duration::from_millis(500));
    for _ in 0..12 {
        sleep(Duration::from_millis(200));
        let snapshot = profiler.link().unwrap().snapshot().unwrap();
        turnovers.extend(snapshot.raw.earlier.as_ref().map(|earlier| earlier.meta.duration));
        let profile = snapshot.whole().unwrap();
        let in_place = profile.stacks().filter(|stack| stack.frames().any(|frame| frame.function().contains("recv")));
        let time = in_place.map(|stack| stack.weight()).sum::<u64>();
        assert!((475_000_000..=500_000_000).contains(&time), "{time} ns of 500 ms");
    }
    turnovers.dedup();
    assert!(turnovers.len() >= 2, "the tables were put aside at {turnovers:?}");
    drop(wake);
    sleeper.join().unwrap();
}

#[test]
#[cfg(feature = "preload")]
fn live_blocks_keep_their_stacks_and_are_still_freed_after_the_tables_have_started_afresh() {
    let script = "my $kept = 'k' x $ARGV[0]; my $brief = 'b' x $ARGV[0]; <STDIN>; undef $brief; <STDIN>";
    let mut perl = Command::new("perl");
    perl.args(["-e", script, "20000000"]).stdin(std::process::Stdio::piped());
    let builder = with_quick_turnover(Profiler::builder().heap(true).history(Duration::from_millis(500)));
    let (profiler, mut child) = builder.spawn(perl).unwrap();
    let megabytes = || {
        std::thread::sleep(Duration::from_secs(3));
        let live = profiler.snapshot().unwrap().each_series().last().unwrap();
        let is_named = |stack: &crate::Stack<'_>| stack.frames().any(|frame| frame.function() == "perl_run");
        live.stacks().filter(is_named).map(|stack| stack.weight()).sum::<u64>() / 10_000_000 * 10
    };
    let before = megabytes();
    std::io::Write::write_all(child.stdin.as_mut().unwrap(), b"\n").unwrap();
    let after = megabytes();
    let tables = profiler.link().unwrap().snapshot().unwrap().raw.current.clone();
    let [bytes, _] = tables.ledgers().unwrap();
    assert!(!tables.totals_of(bytes.carried).is_empty(), "the tables never started afresh");
    assert_eq!([before, after], [40, 20]);
    child.wait().unwrap();
}

//! Tests of filtering, walking and adding up a profile.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Filter;
use crate::profile::sketch::{MS, Sketch, started_at};
use crate::profile::{Cut, Profile, Stack, State};

/// Each weight is a bit of its own, so a sum tells which entries are left.
fn validator() -> Profile {
    Sketch::new()
        .add(("bank", 10), "[span:block];[span:tx];run;execute&charge", 1000, 1)
        .add(("bank", 10), "[span:block];run;commit", 2000, 2)
        .add(("renamed", 10), "run;idle", 3000, 4)
        .add(("net:0", 21), "[truncated];poll", 4000, 8)
        .add(("net:1", 22), "run;poll;[off-cpu]", 5000, 16)
        .finish()
}

fn kept(filter: Filter) -> u64 {
    validator().filter(&filter).unwrap().summary().weight / MS
}

#[test]
fn kinds_of_condition_narrow_and_repeats_widen() {
    assert_eq!(kept(Filter::new()), 31);
    assert_eq!(kept(Filter::new().thread("net:*").unwrap()), 8 + 16);
    assert_eq!(kept(Filter::new().tid(10).tid(22)), 1 + 2 + 4 + 16);
    assert_eq!(kept(Filter::new().pid(20).state(State::Running)), 8);
    assert_eq!(kept(Filter::new().cpu(2)), 16);
    assert_eq!(kept(Filter::new().span("block")), 1 + 2);
    assert_eq!(kept(Filter::new().span("tx")), 1);
}

#[test]
#[cfg(feature = "regex")]
fn frame_filters_see_inlined_frames_and_markers() -> crate::Result<()> {
    assert_eq!(kept(Filter::new().focus("charge")?), 1);
    assert_eq!(kept(Filter::new().focus("off-cpu")?.focus("span:tx")?), 16 + 1);
    assert_eq!(kept(Filter::new().ignore("truncated|^execute$")?), 2 + 4 + 16);
    assert_eq!(kept(Filter::new().focus("poll")?.hide("poll")?), 8 + 16);
    assert!(Filter::new().focus("ab(c").unwrap_err().to_string().contains("at character 3: unclosed group"));
    Ok(())
}

#[test]
#[cfg(feature = "regex")]
fn a_focused_thread_is_followed_through_renames_and_outside_the_range() {
    let filter = Filter::new().focus_threads("execute").unwrap();
    assert_eq!(kept(filter.time(Duration::from_secs(2)..)), 2 + 4);
}

#[test]
fn a_time_range_clips_waits_and_moves_the_start() {
    let at = Duration::from_millis;
    assert_eq!(kept(Filter::new().time(at(1000)..at(3000))), 1 + 2);
    assert_eq!(kept(Filter::new().time(..=at(3000))), 1 + 2 + 4);
    assert_eq!(kept(Filter::new().time(at(5003)..at(5010))), 7);

    let start = started_at();
    let part = validator().filter(&Filter::new().wall_time(start + at(4000)..)).unwrap();
    assert_eq!((part.started_at(), part.duration()), (Some(start + at(4000)), Some(at(6000))));
    assert_eq!(part.summary().weight, (8 + 16) * MS);
}

#[test]
fn dropping_inlined_frames_keeps_the_physical_ones() {
    let profile = validator().without_inlined_frames().unwrap();
    let stack = profile.stacks().find(|stack| stack.weight() == MS).unwrap();
    assert_eq!(stack.frames().map(|frame| frame.function()).collect::<Vec<_>>(), ["execute", "run"]);
    assert_eq!(stack.spans().collect::<Vec<_>>(), ["tx", "block"]);
}

#[test]
fn waits_are_neither_samples_nor_a_functions_own_time() {
    let profile = validator();
    let summary = profile.summary();
    assert_eq!((summary.samples, summary.on_cpu_ns, summary.off_cpu_ns), (4, 15 * MS, 16 * MS));
    assert_eq!(summary.cuts, [(Cut::CopyTooShort, 1)]);
    let rows: Vec<_> =
        profile.function_weights().iter().map(|row| (row.name, row.own, row.total, row.off_cpu)).collect();
    assert_eq!(rows[..2], [("[off-cpu]", 16 * MS, 16 * MS, 16 * MS), ("poll", 8 * MS, 24 * MS, 16 * MS)]);
}

#[test]
fn totals_count_each_stack_once_whatever_the_recursion() {
    let mut dice = fastrand::Rng::with_seed(4);
    let profile = (0..500).fold(Sketch::new(), |sketch, time| {
        let stack: Vec<_> = (0..dice.usize(1..9)).map(|_| ["a", "b", "c&a", "d", "e&e"][dice.usize(..5)]).collect();
        sketch.add(("main", 1), &stack.join(";"), time, dice.u64(1..9))
    });
    let profile = profile.finish();
    let rows = profile.function_weights();
    assert_eq!(rows.iter().map(|row| row.name).collect::<BTreeSet<_>>(), ["a", "b", "c", "d", "e"].into());
    for row in rows {
        let within = |depth| -> u64 {
            let holds = |stack: &Stack| stack.frames().take(depth).any(|frame| frame.function() == row.name);
            profile.stacks().filter(holds).map(|stack| stack.weight()).sum()
        };
        assert_eq!((row.own, row.total), (within(1), within(usize::MAX)), "{}", row.name);
    }
}

/// Each stack that a filter leaves, under its group, with its weight.
fn reshaped(stacks: &[&str], filter: &Filter) -> Vec<String> {
    let mut sketch = Sketch::new();
    for (at, stack) in stacks.iter().enumerate() {
        sketch = sketch.add(("worker", 1), stack, 0, 1 << at);
    }
    let profile = sketch.finish().filter(filter).unwrap();
    let tables = &profile.tables;
    let mut lines = Vec::new();
    for (_, trace, total) in profile.traces() {
        let mut names: Vec<_> = tables.frames_of(trace.stack).map(|frame| &*tables.functions[frame.function]).collect();
        names.extend(trace.cut.map(|_| "[truncated]"));
        names.extend(tables.threads[trace.thread].group.as_deref());
        names.reverse();
        lines.push(format!("{} {}", names.join(";"), total.weight / MS));
    }
    lines
}

#[test]
fn a_tidy_stack_has_the_programs_frames_and_what_the_last_of_them_called() {
    let stacks = [
        "clone3;start_thread;std::thread::spawn&app::run&core::iter::Map::fold;core::slice::sort;app::compare",
        "_start;tokio::runtime::park;app::run;core::ops::function::FnOnce::call_once&app::compare",
        "clone3;app::run&core::slice::sort;core::iter::Map::next;core::ptr::swap",
        "clone3;tokio::runtime::task::raw::poll;tokio::runtime::park;syscall",
        "[truncated];clone3&start_thread",
    ];
    let expected = [
        "app::run;app::compare 3",
        "app::run;core::slice::sort;core::ptr::swap 4",
        "tokio::runtime::park;syscall 8",
        "[truncated];start_thread 16",
    ];
    assert_eq!(reshaped(&stacks, &Filter::new().tidy(true)), expected);
}

#[test]
#[cfg(feature = "regex")]
fn stacks_begin_at_their_outermost_root() {
    let stacks = ["main;run&verify&check;verify;hash", "[truncated];verify&check;verify;hash", "main;store"];
    assert_eq!(reshaped(&stacks, &Filter::new().root("^verify").unwrap()), ["verify;check;verify;hash 3"]);
}

#[test]
fn a_task_is_named_for_its_outermost_async_function() {
    let worker = "clone3;tokio::runtime::task::raw::poll;tokio::runtime::scheduler::run";
    let poll = format!("{worker};tokio::runtime::task::raw::poll&core::pin::Pin::poll");
    let stacks = [
        &format!("{poll}&app::index::{{{{closure}}}};app::read::{{{{closure}}}};hash"),
        &format!("{poll};app::Timed::poll;app::main::{{async_block#0}};app::serve::{{async_fn#0}}"),
        &format!("{poll};app::main::{{async_block#1}};app::hash;app::sort::{{closure#0}}"),
        &format!("{poll};je_malloc"),
        "app::main;tokio::runtime::Runtime::block_on;app::main::{{closure}}",
    ];
    let expected = [
        "[task:app::index];app::index::{{closure}};app::read::{{closure}};hash 1",
        "[task:app::serve];app::Timed::poll;app::main::{async_block#0};app::serve::{async_fn#0} 2",
        "[task:app::main::{async_block#1}];app::main::{async_block#1};app::hash;app::sort::{closure#0} 4",
        "je_malloc 8",
        "[task:app::main];app::main::{{closure}} 16",
    ];
    let filter = Filter { grouping: Some(super::groups::Grouping::Task), ..Filter::new().tidy(true) };
    assert_eq!(reshaped(&stacks, &filter), expected);
}

//! Adds waits up by their place in the program's own code, and tells those of idle threads from the rest.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::plain_name::without_arguments;
use super::roles::{Role, Roles};
use super::weights::{add, heaviest_first};
use crate::base::text::percent;
use crate::base::{Pid, Tid};
use crate::profile::tables::{FunctionId, StackId, Table, Tables, Thread};
use crate::profile::{Profile, StackSource, State};

/// A thread that spends this much of its time in one wait has nothing to do, unless it waits for a lock.
const IDLE_PERCENT: f64 = 90.0;
/// A function of a lock counts if it is among this many innermost frames outside the kernel.
const LOCK_DEPTH: u8 = 12;
/// A wrapper for waiting may be this many functions deep before its callers differ.
const WRAPPER_DEPTH: usize = 3;
const MOST_FRAMES: usize = 5;

pub(crate) struct WaitPlace<'a> {
    pub place: Place<'a>,
    /// The function of a library that most of the time was spent under.
    pub call: Option<&'a str>,
    pub weight: u64,
    /// The part of that which is borrowed or uncertain.
    pub estimated: u64,
    pub threads: usize,
    pub is_idle: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Place<'a> {
    /// The innermost function of the program's own, after the callers that tell this place from others.
    Own(Vec<&'a str>),
    /// The stack has no such function. This is the threads' name, without a number at its end.
    OutsideOwnCode(&'a str),
    Preempted,
}

/// A stack's own functions alone, as a node of a prefix tree. 0 stands for none.
type ChainId = usize;

/// What matters of a stack.
#[derive(Clone, Copy, Default)]
struct Summary {
    chain: ChainId,
    /// The first library function after the own ones. Without own ones, it is the innermost outside the kernel.
    call: Option<FunctionId>,
    /// How many more frames may follow before the last function of a lock is too far away.
    lock_reach: u8,
}

struct Chains {
    /// Each one's innermost function, and the chain before that.
    links: Vec<Option<(FunctionId, ChainId)>>,
    of_stack: Table<StackId, Summary>,
}

impl Chains {
    fn new(tables: &Tables) -> Self {
        let roles = Roles::new(tables);
        let is_lock = tables.functions.map(|name| names_a_lock(name));
        let mut chains = Self { links: vec![None], of_stack: vec![Summary::default()].into() };
        let mut known = FxHashMap::default();
        for node in tables.stacks.rows().skip(1) {
            let mut summary = chains.of_stack[node.caller];
            let location = &tables.locations[node.location];
            let frames = if tables.is_in_kernel(node.location) { &[] } else { &location.frames[..] };
            for frame in frames {
                let function = frame.function;
                summary.lock_reach = if is_lock[function] { LOCK_DEPTH } else { summary.lock_reach.saturating_sub(1) };
                match roles.of(location, frame) {
                    Role::Own => {
                        summary.call = None;
                        summary.chain = *known.entry((function, summary.chain)).or_insert_with_key(|&link| {
                            chains.links.push(Some(link));
                            chains.links.len() - 1
                        });
                    }
                    Role::Library if summary.call.is_none() || summary.chain == 0 => summary.call = Some(function),
                    Role::Library | Role::Scaffolding => {}
                }
            }
            chains.of_stack.push(summary);
        }
        chains
    }
}

/// Whether the function's own name has the word `lock`, which `block` and `clock` do not.
fn names_a_lock(name: &str) -> bool {
    let has_word = |text: &str| {
        text.contains("Lock") || text.match_indices("lock").any(|(at, _)| !text[..at].ends_with(['b', 'B', 'c', 'C']))
    };
    has_word(name) && has_word(without_arguments(name).rsplit([':', '.']).next().unwrap_or_default())
}

/// Threads of folded text have only their names.
type ThreadKey<'a> = (Pid, Tid, &'a str);

fn key_of(thread: &Thread) -> ThreadKey<'_> {
    (thread.pid, thread.tid, if thread.tid == Tid::NONE { &thread.name } else { "" })
}

/// The waits of one trace.
#[derive(Clone, Copy)]
struct Wait<'a> {
    thread: &'a Thread,
    /// The callers that have not been looked at yet.
    chain: ChainId,
    call: Option<FunctionId>,
    weight: u64,
    is_estimated: bool,
    is_idle: bool,
}

struct Places<'a> {
    tables: &'a Tables,
    chains: Chains,
    found: Vec<WaitPlace<'a>>,
}

impl<'a> Places<'a> {
    /// Steps each wait to its next caller. Those that have none are under `None`.
    fn by_caller(&self, waits: Vec<Wait<'a>>) -> BTreeMap<Option<FunctionId>, Vec<Wait<'a>>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for wait in waits {
            let link = self.chains.links[wait.chain];
            let chain = link.map_or(0, |(_, chain)| chain);
            groups.entry(link.map(|(function, _)| function)).or_default().push(Wait { chain, ..wait });
        }
        groups
    }

    /// The waits have `frames` in common, innermost first. They are divided if their callers differ within `reach`.
    fn divide(&mut self, mut waits: Vec<Wait<'a>>, frames: &[FunctionId], reach: usize) {
        let mut shared = frames.to_vec();
        for _ in 0..reach.min(MOST_FRAMES - frames.len()) {
            let mut groups = self.by_caller(waits);
            if groups.len() > 1 {
                for (caller, group) in groups {
                    let frames: Vec<_> = shared.iter().copied().chain(caller).collect();
                    self.divide(group, &frames, usize::from(caller.is_some()));
                }
                return;
            }
            let (caller, all) = groups.pop_first().unwrap_or_default();
            shared.extend(caller);
            waits = all;
        }
        let names = frames.iter().rev().map(|&function| &*self.tables.functions[function]).collect();
        self.add(Place::Own(names), &waits);
    }

    fn add(&mut self, place: Place<'a>, waits: &[Wait<'a>]) {
        for is_idle in [false, true] {
            let mut weight = 0;
            let mut estimated = 0;
            let mut threads = BTreeSet::new();
            let mut calls = BTreeMap::new();
            for wait in waits.iter().filter(|wait| wait.is_idle == is_idle) {
                add(&mut weight, wait.weight);
                add(calls.entry(wait.call).or_default(), wait.weight);
                threads.insert(key_of(wait.thread));
                if wait.is_estimated {
                    add(&mut estimated, wait.weight);
                }
            }
            if let Some(&(call, _)) = heaviest_first(calls).first() {
                let call = call.map(|function| &*self.tables.functions[function]);
                self.found.push(WaitPlace {
                    place: place.clone(),
                    call,
                    weight,
                    estimated,
                    threads: threads.len(),
                    is_idle,
                });
            }
        }
    }
}

fn blocked_waits<'a>(profile: &'a Profile, chains: &Chains) -> Vec<Wait<'a>> {
    let threads = &profile.tables.threads;
    let mut of_thread = FxHashMap::default();
    let mut of_thread_in_chain = FxHashMap::default();
    for (_, trace, total) in profile.traces() {
        let thread = key_of(&threads[trace.thread]);
        add(of_thread.entry(thread).or_default(), total.weight);
        if trace.state == State::Blocked {
            add(of_thread_in_chain.entry((thread, chains.of_stack[trace.stack].chain)).or_default(), total.weight);
        }
    }

    let mut waits = Vec::new();
    for (_, trace, total) in profile.traces().filter(|(_, trace, _)| trace.state == State::Blocked) {
        let thread = &threads[trace.thread];
        let Summary { chain, call, lock_reach } = chains.of_stack[trace.stack];
        let is_parked = chain == 0 && call.is_some() && trace.cut.is_none();
        let share = percent(of_thread_in_chain[&(key_of(thread), chain)], of_thread[&key_of(thread)]);
        let is_idle = is_parked || (share >= IDLE_PERCENT && lock_reach == 0);
        let is_estimated = trace.wait.source == StackSource::Borrowed || trace.wait.is_uncertain;
        waits.push(Wait { thread, chain, call, weight: total.weight, is_estimated, is_idle });
    }
    waits
}

/// The name that a pool's threads share.
pub(crate) fn pool_of(thread: &Thread) -> &str {
    let pool = thread.name.trim_end_matches(|letter: char| letter.is_ascii_digit() || "-_:#/ ".contains(letter));
    if pool.is_empty() { &thread.name } else { pool }
}

impl Profile {
    /// Every wait is in one of these. The idle ones come last, and otherwise the heaviest first.
    pub(crate) fn wait_places(&self) -> Vec<WaitPlace<'_>> {
        if self.traces().all(|(_, trace, _)| trace.state.is_on_cpu()) {
            return Vec::new();
        }
        let tables = &self.tables;
        let mut places = Places { tables, chains: Chains::new(tables), found: Vec::new() };
        let mut pools = BTreeMap::<_, Vec<_>>::new();
        for (function, waits) in places.by_caller(blocked_waits(self, &places.chains)) {
            if let Some(function) = function {
                places.divide(waits, &[function], WRAPPER_DEPTH);
                continue;
            }
            for wait in waits {
                pools.entry(pool_of(wait.thread)).or_default().push(wait);
            }
        }
        for (pool, waits) in pools {
            places.add(Place::OutsideOwnCode(pool), &waits);
        }

        let mut preempted = Vec::new();
        for (_, trace, total) in self.traces().filter(|(_, trace, _)| trace.state == State::Preempted) {
            let thread = &tables.threads[trace.thread];
            // The row names no stack, so a borrowed one does not matter.
            let is_estimated = trace.wait.is_uncertain;
            preempted.push(Wait { thread, chain: 0, call: None, weight: total.weight, is_estimated, is_idle: false });
        }
        places.add(Place::Preempted, &preempted);

        places.found.sort_by_key(|place| (place.is_idle, Reverse(place.weight)));
        places.found
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::sketch::{MS, Sketch};

    fn rows(profile: &Profile) -> Vec<String> {
        let row = |found: WaitPlace| {
            let place = match found.place {
                Place::Own(frames) => frames.join(">"),
                other => format!("{other:?}"),
            };
            let kind = if found.is_idle { "idle" } else { "busy" };
            format!("{kind} {} {} {place} {}", found.weight / MS, found.threads, found.call.unwrap_or("-"))
        };
        profile.wait_places().into_iter().map(row).collect()
    }

    #[test]
    fn places_that_end_in_one_wrapper_are_told_apart_by_their_callers() {
        let wait = "wait_event&wait_block;epoll_wait;[off-cpu]";
        let profile = Sketch::new()
            .add(("backend", 1), &format!("main;update;lock_row;sleep_proc;wait_latch;{wait}"), 0, 950)
            .add(("backend", 1), &format!("main;read_command;read_client;{wait}"), 950, 30)
            .add(("backend", 1), "main;update", 980, 15)
            .add(("backend", 1), "main;update;[preempted]", 995, 5)
            .add(("checkpointer", 2), &format!("main;checkpoint_loop;wait_latch;{wait}"), 0, 1000)
            .finish();
        let expected = [
            "busy 950 1 sleep_proc>wait_latch>wait_event>wait_block epoll_wait",
            "busy 30 1 read_client>wait_event>wait_block epoll_wait",
            "busy 5 1 Preempted -",
            "idle 1000 1 checkpoint_loop>wait_latch>wait_event>wait_block epoll_wait",
        ];
        assert_eq!(rows(&profile), expected);
    }

    #[test]
    fn one_stall_comes_before_a_pool_that_idles() {
        let mut sketch = Sketch::new().add(("pool-1", 1), "serve;stall;usleep;[off-cpu]", 0, 50);
        for tid in 1..=100 {
            sketch = sketch.add((&format!("pool-{tid}"), tid), "serve;next_job;pthread_cond_wait;[off-cpu]", 50, 950);
        }
        for tid in 101..=104 {
            let parked = "start_thread;tokio::runtime::scheduler::park;syscall;[off-cpu]";
            sketch = sketch.add((&format!("rt-{tid}"), tid), parked, 0, 400).add(("rt", tid), "task", 400, 600);
        }
        let expected = [
            "busy 50 1 stall usleep",
            "idle 95000 100 next_job pthread_cond_wait",
            "idle 1600 4 OutsideOwnCode(\"rt\") syscall",
        ];
        assert_eq!(rows(&sketch.finish()), expected);
    }

    #[test]
    fn a_lock_is_told_by_the_functions_own_name() {
        assert!(["WaitOnLock", "<Mutex<T>>::lock_contended", "sync.(*Mutex).Lock"].into_iter().all(names_a_lock));
        assert!(
            !["block_on", "clock_nanosleep", "wait<std::unique_lock<M>>", "LockLatch::wait"]
                .into_iter()
                .any(names_a_lock)
        );
    }
}

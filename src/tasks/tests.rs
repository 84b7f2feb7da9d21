//! The registry against a scripted /proc.

use super::{Selection, Tasks};
use crate::base::{Glob, Pid, ProcessAddress, Task, Tid, Time};
use crate::machine::Script;
use crate::profile::{Meta, ProfileBuilder, Quality};

const MAIN: Task = Task::main(Pid(10));
const WORKER: Task = Task { pid: Pid(10), tid: Tid(11) };

fn tasks(selection: Selection, script: &Script) -> Tasks {
    Tasks::new(selection, script.machine(), Default::default())
}

fn builder() -> ProfileBuilder {
    ProfileBuilder::new(Meta::default(), Quality::default())
}

fn has_code_at(tasks: &Tasks, pid: Pid, address: u64) -> bool {
    tasks.process(pid).unwrap().code.space.find(ProcessAddress(address)).is_some()
}

#[test]
fn a_child_is_kept_only_if_events_follow_it() {
    let child = Task::main(Pid(20));
    for (selection, is_kept) in [
        (Selection::default(), true),
        (Selection { only_pid: Some(MAIN.pid), ..Selection::default() }, false),
        (Selection { has_single_threads: true, ..Selection::default() }, false),
    ] {
        let mut tasks = tasks(selection, &Script::default());
        tasks.meet(MAIN);
        tasks.fork(child, MAIN, Time::ZERO);
        assert_eq!(tasks.process(child.pid).is_some(), is_kept);
    }
}

#[test]
fn a_child_has_its_parents_code_until_it_calls_exec() {
    let script = Script::default();
    script.set_maps("1000-2000 r-xp 0 0:0 0\n");
    let mut tasks = tasks(Selection::default(), &script);
    tasks.refresh(MAIN, &mut builder());
    let child = Task::main(Pid(20));
    tasks.fork(child, MAIN, Time::ZERO);
    assert!(has_code_at(&tasks, child.pid, 0x1800));

    tasks.exec(child, Time::ZERO);
    assert!(!has_code_at(&tasks, child.pid, 0x1800));
    assert!(has_code_at(&tasks, MAIN.pid, 0x1800));
}

#[test]
fn after_a_loss_names_and_mappings_are_read_again() {
    let script = Script::default();
    script.set_thread(WORKER, "starting", b'S');
    script.set_maps("1000-2000 r-xp 0 0:0 0\n");
    let selection = Selection { names: vec![Glob::new("verify*").unwrap()], ..Selection::default() };
    let mut tasks = tasks(selection, &script);
    let mut builder = builder();
    tasks.refresh(WORKER, &mut builder);
    assert_eq!(tasks.row_id(WORKER.tid, Time::ZERO, &mut builder), None);

    script.set_thread(WORKER, "verify-1", b'S');
    script.set_maps("5000-6000 r-xp 0 0:0 0\n");
    tasks.mark_all_stale();
    tasks.refresh(WORKER, &mut builder);
    assert!(tasks.row_id(WORKER.tid, Time::ZERO, &mut builder).is_some());
    assert!(has_code_at(&tasks, MAIN.pid, 0x5800) && !has_code_at(&tasks, MAIN.pid, 0x1800));
}

#[test]
fn an_exit_does_not_end_a_later_thread_with_the_same_id() {
    let mut tasks = tasks(Selection::default(), &Script::default());
    tasks.meet(MAIN);
    tasks.fork(WORKER, MAIN, Time::ZERO);
    tasks.exit(WORKER.tid, Time::from_nanos(5));
    tasks.fork(WORKER, MAIN, Time::ZERO);
    tasks.exit(MAIN.tid, Time::from_nanos(9));
    assert_eq!(tasks.next_exited_before(Time::from_nanos(9)), None);
    assert_eq!(tasks.next_exited_before(Time::MAX), Some(MAIN.tid));
}

//! `nperf agent`: its files, its targets, its limits, and the commands that read its folder.

use std::fs;

use nperf::Profile;

use crate::harness::{Cgroup, Folded, Lab, Running, assert_at_least, assert_near, sleep_ms, wait_until};

fn files(lab: &Lab) -> Vec<String> {
    let entries = fs::read_dir(lab.path("dir")).into_iter().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.retain(|name| name.ends_with(".data"));
    names.sort();
    names
}

fn start_agent(lab: &Lab, arguments: &str) -> Running {
    lab.start(&format!("nperf agent --dir dir --every 500ms {arguments}"))
}

fn stacks(lab: &Lab, arguments: &str) -> Folded {
    Folded::parse(&lab.out(&format!("nperf report -o - --format folded {arguments}")))
}

/// Waits until the agent has begun a file after those that are there now.
fn wait_for_a_new_file(lab: &Lab) {
    let newest = files(lab).pop();
    wait_until("there is a new file", || files(lab).pop() > newest);
}

#[test]
fn each_file_opens_alone_and_together_they_have_each_moment_once() {
    let lab = Lab::new().unprivileged();
    lab.build("shares.c", "");
    lab.out("nperf agent --dir dir --every 500ms -F 997 --off-cpu -- ./shares 2500");
    fs::remove_file(lab.path("shares")).unwrap();

    let parts: Vec<_> = files(&lab).iter().map(|name| stacks(&lab, &format!("-i dir/{name}"))).collect();
    assert!(parts.len() >= 5, "{:?}", files(&lab));
    for part in &parts[1..parts.len() - 1] {
        assert!(part.under(&["main", "round_trip", "major_part"]).weight() > 0, "{part:?}");
    }
    let opened: Vec<_> = files(&lab).iter().map(|name| Profile::open(lab.path("dir").join(name)).unwrap()).collect();
    for [one, next] in opened.array_windows() {
        assert_eq!(one.started_at().map(|start| start + one.duration().unwrap()), next.started_at());
    }
    let whole = stacks(&lab, "-i dir");
    assert_eq!(whole.weight(), parts.iter().map(Folded::weight).sum::<u64>());
    assert_near(stacks(&lab, "-i dir --state running").seconds(), 2.5, 0.25);
    assert_near(stacks(&lab, "-i dir --time 0.7s..1.9s").seconds(), 1.2, 0.25);
}

#[test]
fn it_waits_for_its_target_and_follows_an_upgrade_beside_one_that_stays() {
    let lab = Lab::new();
    let name = format!("node{}", std::process::id());
    lab.build("shares.c", &format!("-o {name}"));
    let agent = start_agent(&lab, &format!("--name {name} --off-cpu"));
    sleep_ms(300);
    let run = |milliseconds| lab.start(&format!("./{name} {milliseconds}"));
    let first = run(60_000);
    wait_for_a_new_file(&lab);
    sleep_ms(600);
    drop(first);

    fs::remove_file(lab.path(&name)).unwrap();
    lab.build("shares.c", &format!("-o {name} -Dmajor_part=upgraded_part"));
    let stays = run(60_000);
    sleep_ms(1500);
    let joins = run(60_000);
    wait_until("the third process is recorded", || {
        sleep_ms(500);
        stacks(&lab, &format!("-i dir --pid {}", joins.pid())).under(&["upgraded_part"]).weight() > 0
    });
    let said = agent.interrupt().succeeded().err;
    assert!(said.contains(&format!("waiting for a process named {name}")), "{said}");

    assert_eq!(stacks(&lab, "-i dir --group-by process").under(&["round_trip"]).threads().len(), 3);
    assert!(stacks(&lab, "-i dir").under(&["major_part"]).weight() > 0);
    let of_new_build = stacks(&lab, &format!("-i dir --pid {}", stays.pid()));
    assert!(of_new_build.under(&["upgraded_part"]).weight() > 0 && of_new_build.under(&["major_part"]).weight() == 0);
}

#[test]
#[ignore = "needs root, to make a cgroup"]
fn it_follows_a_cgroup_that_is_made_again() {
    let lab = Lab::new();
    lab.build("shares.c", "");
    let name = Cgroup::new().name.clone();
    let agent = start_agent(&lab, &format!("-G {name}"));
    for _ in 0..2 {
        let cgroup = Cgroup::new();
        let target = lab.start(&cgroup.inside("exec ./shares 60000"));
        wait_for_a_new_file(&lab);
        wait_until("the cgroup's process is recorded", || {
            sleep_ms(500);
            stacks(&lab, &format!("-i dir --pid {}", target.pid())).weight() > 0
        });
    }
    agent.interrupt().succeeded();
    assert_eq!(stacks(&lab, "-i dir --group-by process").under(&["round_trip"]).threads().len(), 2);
}

#[test]
fn a_kill_costs_at_most_a_second_and_the_next_agent_finishes_the_file() {
    let lab = Lab::new();
    lab.build("shares.c", "");
    let target = lab.start("./shares 60000").with_threads(1);
    let line = format!("nperf agent --dir dir --every 1d --off-cpu -p {}", target.pid());
    let agent = lab.start(&line).until_sampling();
    let second = lab.run(&line);
    assert!(second.code == Some(1) && second.err.contains("another agent"), "{second:?}");
    sleep_ms(2500);
    drop(agent);

    let left = files(&lab);
    let before = stacks(&lab, "-i dir");
    assert_at_least(before.seconds(), 1.5);
    lab.out(&format!("{line} -d 0.2"));
    let finished = lab.run(&format!("nperf report -o - --format folded -i dir/{}", left[0])).succeeded();
    assert!(!finished.err.contains("has no end"), "{}", finished.err);
    assert!(files(&lab).len() > left.len() && stacks(&lab, "-i dir").weight() > before.weight());
}

#[test]
fn old_files_go_and_those_of_others_stay() {
    let lab = Lab::new();
    let target = lab.start("sleep 600");
    lab.out(&format!("nperf agent --dir dir -d 0.1 -p {}", target.pid()));
    let first = files(&lab).remove(0);
    let saved = format!("saved-{first}");
    fs::rename(lab.path("dir").join(&first), lab.path("dir").join(&saved)).unwrap();

    lab.out(&format!("nperf agent --dir dir --every 100ms --keep 2s -d 4 -p {}", target.pid()));
    let left = files(&lab);
    assert!(left.contains(&saved) && (2..=23).contains(&left.len()), "{left:?}");
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn on_a_full_disk_the_oldest_files_make_room() {
    let lab = Lab::new();
    lab.build("shares.c", "");
    lab.write(
        "script",
        "mkdir dir; mount -t tmpfs -o size=64k none dir || exit 77
        ./nperf agent --dir dir --every 100ms -- ./shares 4000 && ./nperf report -i dir -o last.folded --time -1s",
    );
    let said = lab.run("unshare --mount sh script").succeeded().err;
    assert!(said.contains("the disk is full, so dir/"), "{said}");
    assert!(lab.folded("last.folded").under(&["major_part"]).weight() > 0);
}

#[test]
fn diff_why_and_index_take_stretches_of_the_folder() {
    let lab = Lab::new();
    lab.build("handoffs.c", "");
    let target = lab.start("./handoffs").with_threads(3);
    lab.out(&format!("nperf agent --dir dir --every 50ms -F 997 --wakers -d 3 -p {}", target.pid()));

    // Each of these waits lasts longer than a file.
    let verdict = lab.out("nperf why -i dir --function ^by_mutex$ --time -1m");
    assert!(verdict.lines().any(|line| line.contains("for_mutex") && line.contains("on helper")), "{verdict}");
    let table = lab.out("nperf diff dir --time ..1s --time 1s..");
    assert!(table.contains("dir at the first --time") && table.contains("dir at the second"), "{table}");
    let said = lab.run("nperf index dir -o site --time 1s..1.1s").succeeded().err;
    assert!(said.contains("lists 3 profiles") || said.contains("lists 2 profiles"), "{said}");

    let outcome = lab.run("nperf report -i dir --time 2001-02-03");
    assert!(outcome.code == Some(1) && outcome.err.contains("the files run from 20"), "{outcome:?}");
}

#[test]
fn restarts_leave_no_descriptor_or_thread_behind() {
    let lab = Lab::new();
    let name = format!("node{}", std::process::id());
    lab.build("shares.c", &format!("-o {name}"));
    let agent = start_agent(&lab, &format!("--name {name}"));
    let threads = || fs::read_dir(format!("/proc/{}/task", agent.pid())).unwrap().count();
    let mut descriptors = Vec::new();
    for _ in 0..4 {
        let target = lab.start(&format!("./{name} 60000"));
        wait_for_a_new_file(&lab);
        drop(target);
        wait_until("the agent waits again", || threads() == 2);
        sleep_ms(200);
        descriptors.push((0..5).map(|_| agent.descriptors()).min().unwrap());
    }
    // One is open for a moment, whenever it looks for its target.
    assert!(descriptors[3] <= descriptors[0] + 1, "{descriptors:?}");
}

#[test]
fn a_wrong_flag_is_refused_before_anything_is_written() {
    let lab = Lab::offline();
    for (flags, cure) in [
        ("--keep 7", "with its unit"),
        ("--every 0", "10ms to 1d"),
        ("--max-size lots", "2G"),
        ("--push localhost:4040", "http://HOST"),
        ("--push http://127.0.0.1:1 --label 1st=x", "needs a name"),
        ("--push http://127.0.0.1:1 --label __name__=x", "nperf or the server sets"),
        ("--push http://127.0.0.1:1 --every 2h", "--push-window"),
    ] {
        let outcome = lab.run(&format!("nperf agent --dir dir --name node {flags}"));
        assert!(outcome.code == Some(2) && outcome.err.contains(cure), "{flags}: {outcome:?}");
    }
    assert!(!lab.path("dir").exists());
}

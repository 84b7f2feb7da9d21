//! speedscope's format.

use serde_json::{Value, json};

use super::made_up::{MS, entries, random_profile, server, text};
use crate::format::Format;

#[test]
fn the_busiest_thread_comes_first_with_its_samples_in_time_order() {
    let file: Value = serde_json::from_str(&text(&server(), Format::Speedscope)).unwrap();
    let worker = &file["profiles"][0];
    assert_eq!((&worker["name"], &worker["unit"]), (&json!("worker (tid 11)"), &json!("nanoseconds")));
    assert_eq!(worker["weights"], json!([MS, MS, 10 * MS, MS, MS]));
    let name = |frame: &Value| file["shared"]["frames"][frame.as_u64().unwrap() as usize]["name"].clone();
    let wait: Vec<_> = worker["samples"][2].as_array().unwrap().iter().map(name).collect();
    assert_eq!(wait, ["[span:block]", "run", "read", "[off-cpu]"]);
}

#[test]
fn any_profile_is_json_with_all_its_entries() {
    let mut all_entries = 0;
    for profile in (0..50).map(random_profile) {
        let file: Value = serde_json::from_str(&text(&profile, Format::Speedscope)).unwrap();
        let samples = file["profiles"].as_array().unwrap().iter().map(|one| one["samples"].as_array().unwrap().len());
        assert_eq!(samples.sum::<usize>(), entries(&profile).len());
        all_entries += entries(&profile).len();
    }
    assert!(all_entries > 0);
}

#[test]
#[ignore = "needs node, and the speedscope package in NODE_PATH"]
fn speedscope_imports_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.speedscope.json");
    server().save(&path).unwrap();
    let script = include_str!("import_in_speedscope.js");
    let output = std::process::Command::new("node").args(["-e", script]).arg(path).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let seen: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(seen[0]["total"], "14.00ms");
    assert_eq!((&seen[0]["frames"]["Vec<u8>::mix"], &seen[1]["name"]), (&json!(3 * MS), &json!("main (tid 10)")));
}

//! Firefox Profiler's format.

use serde_json::{Value, json};

use super::made_up::{open, server, text};
use crate::format::Format;

#[test]
fn waits_are_samples_of_their_own_category_and_spans_are_markers() {
    let file: Value = serde_json::from_str(&text(&server(), Format::Firefox)).unwrap();
    let worker = &file["threads"][1];
    let at = |table: &Value, index: &Value| table[index.as_u64().unwrap() as usize].clone();
    assert_eq!(worker["samples"]["weight"], json!([1, 1, 1, 9, 1, 1]));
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

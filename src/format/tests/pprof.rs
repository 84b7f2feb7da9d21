//! pprof's format, read by its messages and by `go tool pprof`.

use prost::Message;

use super::made_up::{bytes, large_profile, server};
use crate::format::pprof::messages;
use crate::format::{Format, Style};
use crate::profile::Profile;

#[test]
fn cpu_time_and_wall_time_have_a_column_each() {
    let mut plain = Vec::new();
    let packed = bytes(&server(), Format::Pprof, &Style::default());
    std::io::copy(&mut flate2::read::GzDecoder::new(&packed[..]), &mut plain).unwrap();
    let pprof = messages::Profile::decode(&plain[..]).unwrap();
    let column = |(at, kind): (usize, &messages::ValueType)| {
        (&*pprof.string_table[kind.kind as usize], pprof.sample.iter().map(|sample| sample.value[at]).sum())
    };
    let columns: Vec<(&str, i64)> = pprof.sample_type.iter().enumerate().map(column).collect();
    assert_eq!(columns, [("samples", 16), ("cpu", 6_000_000), ("wall", 16_000_000)]);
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
}

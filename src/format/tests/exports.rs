//! The formats that other programs read.

#[cfg(feature = "svg")]
mod svg {
    use super::super::*;
    use crate::format::SvgStyle;

    #[test]
    fn frames_show_their_time_and_their_state() {
        let svg = text(&server(), Format::Svg);
        for expected in [
            "<title>all (16 ms, 100%)</title>",
            "<title>Vec&lt;u8&gt;::mix (3 ms, 18.75%)</title>",
            "<title>[off-cpu] (10 ms, 62.50%)</title>",
            "rgb(110,150,240)",
            "blue: blocked, green: kernel",
        ] {
            assert!(svg.contains(expected), "{expected}");
        }
    }

    #[test]
    fn odd_names_keep_their_weight_and_stay_text() {
        let mut builder = ProfileBuilder::new(meta(), Quality::default());
        for name in ["# hash", "#", "Worker 12", " ", "</svg>\u{1}"] {
            add(&mut builder, (1, name), &[], State::Running, 0, MS);
        }
        let style = Style { title: Some("</svg>\u{1}".into()), ..Style::default() };
        let svg = String::from_utf8(bytes(&builder.finish(), Format::Svg, &style)).unwrap();
        assert_eq!(svg.matches("(1 ms, 20.00%)</title>").count(), 5);
        assert!(svg.matches("</svg>").count() == 2 && !svg.contains('\u{1}'));
    }

    #[test]
    fn no_samples_still_make_a_picture() {
        let svg = text(&ProfileBuilder::new(meta(), Quality::default()).finish(), Format::Svg);
        assert!(svg.contains("no samples") && svg.ends_with("</svg>\n"));
    }

    #[test]
    fn frames_that_are_too_narrow_leave_their_weight_to_their_caller() {
        let style = Style { svg: SvgStyle { min_width: Some(50.0), ..SvgStyle::default() }, ..Style::default() };
        let svg = String::from_utf8(bytes(&server(), Format::Svg, &style)).unwrap();
        assert!(svg.contains("all (16 ms") && svg.contains("worker (14 ms") && !svg.contains("<title>main"));
    }

    #[test]
    fn a_crowded_picture_stays_small_and_says_so() {
        let svg = text(&large_profile(), Format::Svg);
        assert!(svg.len() < 3_000_000 && svg.contains("are not drawn") && svg.contains("all (5,000 ms"));
    }
}

#[cfg(feature = "pprof")]
mod pprof {
    use prost::Message;

    use super::super::*;
    use crate::format::pprof::messages;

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
}

#[cfg(feature = "speedscope")]
mod speedscope {
    use serde_json::{Value, json};

    use super::super::*;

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
        for profile in (0..50).map(random_profile) {
            let file: Value = serde_json::from_str(&text(&profile, Format::Speedscope)).unwrap();
            let samples =
                file["profiles"].as_array().unwrap().iter().map(|one| one["samples"].as_array().unwrap().len());
            assert_eq!(samples.sum::<usize>(), entries(&profile).len());
        }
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
}

#[cfg(feature = "firefox")]
mod firefox {
    use serde_json::{Value, json};

    use super::super::*;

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
}

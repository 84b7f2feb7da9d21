//! Every format tells an estimated wait from one that was measured.

use super::made_up::{MS, add, bytes, meta, open, text};
use crate::format::{FORMATS, Format, Style};
use crate::profile::{Profile, ProfileBuilder, Quality, State};

/// The stacks of [`estimated`], in the order of their bytes.
const STACKS: [&str; 4] = [
    "sleep;[borrowed];[off-cpu]",
    "sleep;[borrowed];[uncertain];[off-cpu]",
    "sleep;[off-cpu]",
    "sleep;[uncertain];[off-cpu]",
];

/// A wait with no mark, one with each, and one with both.
fn estimated() -> Profile {
    let mut builder = ProfileBuilder::new(meta(), Quality::default());
    let thread = (10, "main");
    add(&mut builder, thread, &["sleep"], State::Blocked, 0, 10 * MS);
    add(&mut builder, thread, &["sleep", "borrowed"], State::Blocked, 10, 10 * MS);
    add(&mut builder, thread, &["sleep", "uncertain"], State::Blocked, 20, 10 * MS);
    add(&mut builder, thread, &["sleep", "borrowed", "uncertain"], State::Blocked, 30, 10 * MS);
    builder.finish()
}

#[test]
fn every_format_marks_borrowed_stacks_and_uncertain_waits() {
    let profile = estimated();
    for (format, name, _) in FORMATS {
        // The command has every format, and a smaller build only those of its features.
        if !cfg!(feature = "cli") && format.writer().is_err() {
            continue;
        }
        let mut stacks = read_stacks(format, &bytes(&profile, format, &Style::default()));
        stacks.sort();
        stacks.dedup();
        assert_eq!(stacks, STACKS, "{name}");
    }
}

#[cfg(feature = "svg")]
#[test]
fn the_flame_graph_colours_the_marks_and_explains_them() {
    let svg = text(&estimated(), Format::Svg);
    assert!(svg.contains("blue: blocked, pale blue: stack of a similar wait, pink: records were lost"));
    for (marker, color) in [("[borrowed]", "rgb(195,215,250)"), ("[uncertain]", "rgb(245,170,210)")] {
        let (_, after_title) = svg.split_once(&format!("<title>{marker}")).unwrap();
        let (frame, _) = after_title.split_once("</g>").unwrap();
        assert!(frame.contains(color), "{frame}");
    }
}

/// Reads a file's stacks back, as folded text with no thread and no weight.
fn read_stacks(format: Format, file: &[u8]) -> Vec<String> {
    match format {
        Format::Native | Format::Folded => folded_stacks(&text(&open(file).unwrap(), Format::Folded)),
        #[cfg(feature = "svg")]
        Format::Svg => svg_stacks(str::from_utf8(file).unwrap()),
        #[cfg(feature = "html")]
        Format::Html => html_stacks(str::from_utf8(file).unwrap()),
        #[cfg(feature = "pprof")]
        Format::Pprof => pprof_stacks(file),
        #[cfg(feature = "speedscope")]
        Format::Speedscope => speedscope_stacks(&serde_json::from_slice(file).unwrap()),
        #[cfg(feature = "firefox")]
        Format::Firefox => firefox_stacks(&serde_json::from_slice(file).unwrap()),
        #[allow(unreachable_patterns, reason = "which arms there are depends on the features")]
        _ => panic!("this test cannot read {format:?}"),
    }
}

fn folded_stacks(folded: &str) -> Vec<String> {
    let mut stacks = Vec::new();
    for line in folded.lines() {
        let (stack, _weight) = line.rsplit_once(' ').unwrap();
        stacks.push(stack.strip_prefix("main;").unwrap().to_owned());
    }
    stacks
}

/// A frame's callers are the frames that lie under its left edge.
#[cfg(feature = "svg")]
fn svg_stacks(svg: &str) -> Vec<String> {
    struct Rectangle<'a> {
        name: &'a str,
        top: f64,
        left: f64,
        width: f64,
    }
    let mut frames = Vec::new();
    for element in svg.split("<title>").skip(1) {
        let attribute = |name: &str| -> f64 {
            let (_, rest) = element.split_once(&format!(" {name}=\"")).unwrap();
            rest.split('"').next().unwrap().parse().unwrap()
        };
        let (name, _) = element.split_once(" (").unwrap();
        frames.push(Rectangle { name, top: attribute("y"), left: attribute("fg:x"), width: attribute("fg:w") });
    }
    frames.retain(|frame| frame.name != "all" && frame.name != "main");
    frames.sort_by(|a, b| b.top.total_cmp(&a.top));

    let mut stacks = Vec::new();
    for leaf in frames.iter().filter(|frame| frame.name == "[off-cpu]") {
        let under_leaf = frames.iter().filter(|frame| (frame.left..frame.left + frame.width).contains(&leaf.left));
        let names: Vec<&str> = under_leaf.map(|frame| frame.name).collect();
        stacks.push(names.join(";"));
    }
    stacks
}

/// The page makes the marks from two columns of its payload. The tests in `web/tests` look at what it draws.
#[cfg(feature = "html")]
fn html_stacks(page: &str) -> Vec<String> {
    use std::io::Read;

    use base64::Engine;

    use crate::profile::varint::take;

    /// Those of the locations, frames and stacks, and the traces' first five.
    const COLUMNS_BEFORE_THE_MARKS: usize = 14;

    let (_, rest) = page.split_once(r#"type="application/octet-stream">"#).unwrap();
    let (base64, _) = rest.split_once("</script>").unwrap();
    let packed = base64::engine::general_purpose::STANDARD.decode(base64).unwrap();
    let mut payload = Vec::new();
    flate2::read::DeflateDecoder::new(&packed[..]).read_to_end(&mut payload).unwrap();

    let mut rest = &payload[..];
    let json_length = take(&mut rest).unwrap() as usize;
    rest = &rest[json_length..];
    let mut next_column = || -> Vec<u64> {
        let rows = take(&mut rest).unwrap();
        (0..rows).map(|_| take(&mut rest).unwrap()).collect()
    };
    for _ in 0..COLUMNS_BEFORE_THE_MARKS {
        next_column();
    }
    let borrowed = next_column();
    let uncertain = next_column();

    let mut stacks = Vec::new();
    for (borrowed, uncertain) in borrowed.into_iter().zip(uncertain) {
        let borrowed = if borrowed == 1 { "[borrowed];" } else { "" };
        let uncertain = if uncertain == 1 { "[uncertain];" } else { "" };
        stacks.push(format!("sleep;{borrowed}{uncertain}[off-cpu]"));
    }
    stacks
}

#[cfg(feature = "pprof")]
fn pprof_stacks(file: &[u8]) -> Vec<String> {
    use std::io::Read;

    use prost::Message;

    let mut plain = Vec::new();
    flate2::read::GzDecoder::new(file).read_to_end(&mut plain).unwrap();
    let pprof = crate::format::pprof::messages::Profile::decode(&plain[..]).unwrap();
    let mut stacks = Vec::new();
    for sample in &pprof.sample {
        let mut names = Vec::new();
        for &id in sample.location_id.iter().rev() {
            let location = &pprof.location[id as usize - 1];
            let function = &pprof.function[location.line[0].function_id as usize - 1];
            names.push(pprof.string_table[function.name as usize].as_str());
        }
        stacks.push(names.join(";"));
    }
    stacks
}

/// The row of a JSON array that a JSON number stands for.
#[cfg(any(feature = "speedscope", feature = "firefox"))]
fn row<'a>(table: &'a serde_json::Value, index: &serde_json::Value) -> &'a serde_json::Value {
    &table[index.as_u64().unwrap() as usize]
}

#[cfg(feature = "speedscope")]
fn speedscope_stacks(file: &serde_json::Value) -> Vec<String> {
    let mut stacks = Vec::new();
    for sample in file["profiles"][0]["samples"].as_array().unwrap() {
        let mut names = Vec::new();
        for frame in sample.as_array().unwrap() {
            names.push(row(&file["shared"]["frames"], frame)["name"].as_str().unwrap());
        }
        stacks.push(names.join(";"));
    }
    stacks
}

#[cfg(feature = "firefox")]
fn firefox_stacks(file: &serde_json::Value) -> Vec<String> {
    let thread = &file["threads"][0];
    let mut stacks = Vec::new();
    for mut stack in thread["samples"]["stack"].as_array().unwrap() {
        let mut names = Vec::new();
        while !stack.is_null() {
            let frame = row(&thread["stackTable"]["frame"], stack);
            let function = row(&thread["frameTable"]["func"], frame);
            let name = row(&thread["funcTable"]["name"], function);
            names.push(row(&thread["stringArray"], name).as_str().unwrap());
            stack = row(&thread["stackTable"]["prefix"], stack);
        }
        names.reverse();
        stacks.push(names.join(";"));
    }
    stacks
}

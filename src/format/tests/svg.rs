//! The flame graph.

use super::made_up::{MS, add, bytes, large_profile, meta, server, text};
use crate::format::{Format, Style, SvgStyle};
use crate::profile::{ProfileBuilder, Quality, State};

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

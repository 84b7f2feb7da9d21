//! The interactive page: the sources in `web/src` and a packed profile, in one file that needs no network.

#[cfg(feature = "cli")]
mod code;
#[cfg(test)]
mod fixtures;
mod heap;
mod instances;
mod notices;
mod payload;
mod runs;

use std::io::{self, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::style::Style;
use crate::base::text::printable;
use crate::profile::Profile;

macro_rules! sources {
    ($($name:literal),*) => { [$(include_str!(concat!("../../web/src/", $name))),*] };
}

const STYLE_SHEET: &str = include_str!("../../web/src/page.css");
const BODY: &str = include_str!("../../web/src/body.html");

/// Each follows those that it imports.
const SCRIPTS: [&str; 33] = sources![
    "payload.js",
    "tree.js",
    "calls.js",
    "model.js",
    "measure.js",
    "names.js",
    "search.js",
    "graph.js",
    "zoom.js",
    "units.js",
    "threads.js",
    "view.js",
    "dom.js",
    "steps.js",
    "comparison.js",
    "palette.js",
    "boxes.js",
    "flame.js",
    "unusual.js",
    "activity.js",
    "heap.js",
    "timeline.js",
    "waits.js",
    "instances.js",
    "cells.js",
    "listing.js",
    "details.js",
    "table.js",
    "header.js",
    "series.js",
    "controls.js",
    "page.js",
    "main.js"
];

/// What a page starts with, up to its title. The policy forbids every request.
pub(crate) const HEAD: &str = r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
"#;

pub(crate) fn write(profile: &Profile, style: &Style, out: &mut dyn Write) -> io::Result<()> {
    let title = printable(match &style.title {
        Some(title) => title,
        None if profile.meta.target.is_empty() => "Profile",
        None => &profile.meta.target,
    });
    let packed = payload::pack(profile, style, &title)?;
    write!(out, "{HEAD}<title>{}</title>\n<style>\n{STYLE_SHEET}</style>\n{BODY}", escape(&title))?;
    // Base64 has no character that could end the element, so no name from the profile can.
    out.write_all(br#"<script id="profile" type="application/octet-stream">"#)?;
    out.write_all(STANDARD.encode(packed).as_bytes())?;
    out.write_all(b"</script>\n<script type=\"module\">\n")?;
    // The scripts become one module, which has nothing left to import.
    for script in SCRIPTS {
        for line in script.split_inclusive('\n') {
            if !line.starts_with("import ") {
                out.write_all(line.as_bytes())?;
            }
        }
    }
    out.write_all(b"</script>\n</html>\n")
}

/// Text that is fit for an element or for an attribute in double quotes.
pub(crate) fn escape(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_becomes_markup() {
        let name = "</title></script><!--<script>\u{1b}";
        let profile = crate::import::read_bytes(format!("{name};{name} 3\n").as_bytes(), name).unwrap();
        let mut page = Vec::new();
        write(&profile, &Style::default(), &mut page).unwrap();
        let page = String::from_utf8(page).unwrap();
        let counts = ["<script", "</script>", "</title>", "<!--", "\u{1b}"].map(|tag| page.matches(tag).count());
        assert_eq!(counts, [2, 2, 1, 0, 0]);
    }
}

//! The page that lists the profiles.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::analysis::Summary;
use crate::base::text::{duration, percent, time_weight};
use crate::cli::ui::dates;
use crate::format::html::{self, escape};
use crate::{Profile, Unit};

const UNKNOWN: &str = "–";

pub(super) fn write(rows: &[String], out: &mut dyn Write) -> io::Result<()> {
    let above_rows = include_str!("../../../../web/src/index.html");
    write!(out, "{}{above_rows}{}</table>\n</html>\n", html::HEAD, rows.concat())
}

pub(super) fn row_without_page(title: &str) -> String {
    format!("<tr><td>{}<td colspan=5 class=faint>This profile has no page.\n", escape(title))
}

pub(super) fn row(title: &str, page: &Path, profile: &Profile) -> String {
    let meta = &profile.meta;
    let summary = profile.summary();
    let date = match meta.started_at {
        Some(_) => dates::start_of(meta).strftime("%Y-%m-%d %H:%M:%S").to_string(),
        None => UNKNOWN.into(),
    };
    let length = if meta.has_times() { duration(meta.duration) } else { UNKNOWN.into() };
    let cpu = if meta.unit == Unit::Nanoseconds { time_weight(summary.on_cpu_ns) } else { UNKNOWN.into() };
    let unsampled = summary.unsampled_by_cause().map_or(String::new(), |text| {
        let class = if summary.lacks_much(meta.period) { " class=much" } else { "" };
        format!("<small{class}>{}</small>", escape(&text))
    });
    let off_cpu = if meta.off_cpu { time_weight(summary.off_cpu_ns) } else { UNKNOWN.into() };
    let hottest = hottest(profile, &summary);
    let link = link(page);
    let title = escape(title);
    let target = escape(&meta.target);
    format!(
        "<tr><td><a href=\"{link}\">{title}</a><small title=\"{target}\">{target}</small>\
         <td>{date}<td>{length}<td>{cpu}{unsampled}<td>{off_cpu}<td>{hottest}\n"
    )
}

fn hottest(profile: &Profile, summary: &Summary) -> String {
    let busy = if summary.on_cpu_ns > 0 { summary.on_cpu_ns } else { summary.weight };
    let functions = profile.function_weights();
    let Some(row) = functions.iter().find(|row| row.function.is_some() && row.own > 0) else { return UNKNOWN.into() };
    let name = escape(row.name);
    format!("<code title=\"{name}\">{name}</code><small>{:.1}%</small>", percent(row.own, busy))
}

/// A relative URL. Unescaped, `host:1` would read as a scheme, and `#`, `?` and `%` as more than a name.
fn link(page: &Path) -> String {
    let mut url = String::new();
    for &byte in page.as_os_str().as_bytes() {
        if byte.is_ascii_alphanumeric() || b"-._/".contains(&byte) {
            url.push(byte.into());
        } else {
            url += &format!("%{byte:02X}");
        }
    }
    url
}

//! speedscope's file format: one sampled profile for each thread id, with its samples in time order.

use std::io::{self, Write};

use serde_json::json;

use super::frames::{Label, Labels, Scale};
use super::style::{GroupBy, Style};
use super::timeline::{Track, each_track};
use crate::profile::log::Entry;
use crate::profile::tables::TraceId;
use crate::profile::{Profile, Unit};

const SCHEMA: &str = "https://www.speedscope.app/file-format-schema.json";

/// The JSON is written piece by piece, since a long recording's would not fit in memory.
pub(crate) fn write(profile: &Profile, style: &Style, out: &mut dyn Write) -> io::Result<()> {
    let name = json!(style.title.as_ref().unwrap_or(&profile.meta.target));
    let version = env!("CARGO_PKG_VERSION");
    write!(out, r#"{{"$schema":"{SCHEMA}","exporter":"nperf@{version}","name":{name},"profiles":["#)?;

    let mut writer = Writer::new(profile, style);
    let mut tracks_written = 0;
    each_track(profile, |track| {
        if tracks_written > 0 {
            out.write_all(b",")?;
        }
        out.write_all(b"\n")?;
        tracks_written += 1;
        writer.write_track(track, out)
    })?;
    if tracks_written == 0 {
        // speedscope refuses a file with no profile in it.
        writer.begin_profile("no samples", 0, out)?;
        out.write_all(br#""samples":[],"weights":[]}"#)?;
    }

    out.write_all(b"],\n\"shared\":{\"frames\":[")?;
    for (at, text) in writer.labels.texts().iter().enumerate() {
        if at > 0 {
            out.write_all(b",")?;
        }
        write!(out, "\n{}", json!({ "name": text }))?;
    }
    out.write_all(b"]}}\n")
}

struct Writer<'a> {
    profile: &'a Profile,
    scale: Scale,
    /// A label's number is its place in the file's list of frames.
    labels: Labels<'a>,
    /// Each label's number and a comma. Most of the file is these, so each is formatted only once.
    numerals: Vec<String>,
    /// The frames of the stack that is being written. It is kept for its allocation.
    frames: Vec<Label>,
}

impl<'a> Writer<'a> {
    fn new(profile: &'a Profile, style: &Style) -> Self {
        Self {
            profile,
            scale: Scale::new(profile, style),
            labels: Labels::new(profile, GroupBy::None, |name| name.into()),
            numerals: Vec::new(),
            frames: Vec::new(),
        }
    }

    fn write_track(&mut self, track: &Track, out: &mut dyn Write) -> io::Result<()> {
        let mut name = track.name().to_owned();
        if track.thread.has_ids() {
            name += &format!(" (tid {})", track.thread.tid);
        }
        let mut total: u64 = 0;
        for entry in &track.entries {
            total = total.saturating_add(self.scale.weigh_entry(self.profile, entry));
        }
        self.begin_profile(&name, total, out)?;
        self.write_stacks(&track.entries, out)?;
        out.write_all(b",")?;
        self.write_weights(&track.entries, out)?;
        out.write_all(b"}")
    }

    /// Writes the fields that come before a profile's samples.
    fn begin_profile(&self, name: &str, total: u64, out: &mut dyn Write) -> io::Result<()> {
        let name = json!(name);
        let unit = match self.scale.unit {
            Unit::Nanoseconds => "nanoseconds",
            Unit::Bytes => "bytes",
            Unit::Events | Unit::Samples => "none",
        };
        write!(out, r#"{{"type":"sampled","name":{name},"unit":"{unit}","startValue":0,"endValue":"#)?;
        self.write_weight(total, out)?;
        out.write_all(b",")
    }

    fn write_stacks(&mut self, entries: &[Entry], out: &mut dyn Write) -> io::Result<()> {
        out.write_all(br#""samples":["#)?;
        let mut stack = String::new();
        let mut previous_trace = None;
        for entry in entries {
            if previous_trace.is_some() {
                out.write_all(b",")?;
            }
            if previous_trace != Some(entry.trace) {
                self.format_stack(entry.trace, &mut stack);
                previous_trace = Some(entry.trace);
            }
            out.write_all(stack.as_bytes())?;
        }
        out.write_all(b"]")
    }

    fn write_weights(&self, entries: &[Entry], out: &mut dyn Write) -> io::Result<()> {
        out.write_all(br#""weights":["#)?;
        for (at, entry) in entries.iter().enumerate() {
            if at > 0 {
                out.write_all(b",")?;
            }
            self.write_weight(self.scale.weigh_entry(self.profile, entry), out)?;
        }
        out.write_all(b"]")
    }

    fn write_weight(&self, weight: u64, out: &mut dyn Write) -> io::Result<()> {
        if self.scale.parts == 1 {
            write!(out, "{weight}")
        } else {
            write!(out, "{}", weight as f64 / self.scale.parts as f64)
        }
    }

    /// Replaces `text` with the array of the numbers of a trace's frames, outermost first.
    fn format_stack(&mut self, trace: TraceId, text: &mut String) {
        let tables = &self.profile.tables;
        let trace = &tables.traces[trace];
        self.labels.outer(trace, &mut self.frames);
        let first_function = self.frames.len();
        for frame in tables.frames_of(trace.stack) {
            self.frames.push(self.labels.function(frame.function));
        }
        self.frames[first_function..].reverse();
        for marker in trace.leaf_markers() {
            self.frames.push(self.labels.marker(marker));
        }

        for number in self.numerals.len()..self.labels.texts().len() {
            self.numerals.push(format!("{number},"));
        }
        text.clear();
        text.push('[');
        for label in &self.frames {
            text.push_str(&self.numerals[label.0 as usize]);
        }
        if text.ends_with(',') {
            text.pop();
        }
        text.push(']');
    }
}

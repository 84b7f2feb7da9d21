//! speedscope's file format: one sampled profile for each thread id, with its samples in time order.

use std::io::{self, Write};

use serde_json::json;

use super::frames::{Label, Labels, Scale};
use super::timeline::{Track, each_track};
use super::{GroupBy, Style};
use crate::profile::Total;
use crate::profile::tables::TraceId;
use crate::{Profile, Unit};

const SCHEMA: &str = "https://www.speedscope.app/file-format-schema.json";

pub(crate) fn write(profile: &Profile, style: &Style, out: &mut dyn Write) -> io::Result<()> {
    let name = json!(style.title.as_ref().unwrap_or(&profile.meta.target));
    let version = env!("CARGO_PKG_VERSION");
    write!(out, r#"{{"$schema":"{SCHEMA}","exporter":"nperf@{version}","name":{name},"profiles":["#)?;
    let labels = Labels::new(profile, GroupBy::None, |name| name.into());
    let mut writer = Writer { profile, scale: Scale::new(profile, style), labels, numerals: Vec::new() };
    let mut is_first = true;
    each_track(profile, |track| {
        out.write_all(if std::mem::take(&mut is_first) { b"\n" } else { b",\n" })?;
        writer.track(track, out)
    })?;
    if is_first {
        // speedscope refuses a file with no profile in it.
        writer.open_profile("no samples", 0, out)?;
        out.write_all(br#""samples":[],"weights":[]}"#)?;
    }
    out.write_all(b"],\n\"shared\":{\"frames\":[")?;
    for (at, text) in writer.labels.texts().iter().enumerate() {
        write!(out, "{}\n{}", if at > 0 { "," } else { "" }, json!({ "name": text }))?;
    }
    out.write_all(b"]}}\n")
}

struct Writer<'a> {
    profile: &'a Profile,
    scale: Scale,
    labels: Labels<'a>,
    /// Each label's number and a comma: most of the file is these.
    numerals: Vec<String>,
}

impl Writer<'_> {
    fn open_profile(&self, name: &str, total: u64, out: &mut dyn Write) -> io::Result<()> {
        let (name, unit) = (json!(name), if self.scale.unit == Unit::Nanoseconds { "nanoseconds" } else { "none" });
        write!(out, r#"{{"type":"sampled","name":{name},"unit":"{unit}","startValue":0,"endValue":"#)?;
        self.weight(total, out)?;
        out.write_all(b",")
    }

    fn weight(&self, weight: u64, out: &mut dyn Write) -> io::Result<()> {
        match self.scale.parts {
            1 => write!(out, "{weight}"),
            parts => write!(out, "{}", weight as f64 / parts as f64),
        }
    }

    fn track(&mut self, track: &Track, out: &mut dyn Write) -> io::Result<()> {
        let (traces, scale) = (&self.profile.tables.traces, self.scale);
        let weights = track
            .entries
            .iter()
            .map(|entry| scale.weigh(traces[entry.trace].state, Total { weight: entry.weight, entries: 1 }));
        let tid = if track.thread.has_ids() { format!(" (tid {})", track.thread.tid) } else { String::new() };
        self.open_profile(&format!("{}{tid}", track.name()), weights.clone().fold(0, u64::saturating_add), out)?;

        let (mut labels, mut stack, mut last) = (Vec::new(), String::new(), None);
        for entry in &track.entries {
            out.write_all(if last.is_none() { b"\"samples\":[[" } else { b"],[" })?;
            if last.replace(entry.trace) != Some(entry.trace) {
                self.stack(entry.trace, &mut labels, &mut stack);
            }
            out.write_all(stack.as_bytes())?;
        }
        for (at, weight) in weights.enumerate() {
            out.write_all(if at == 0 { b"]],\"weights\":[" } else { b"," })?;
            self.weight(weight, out)?;
        }
        out.write_all(b"]}")
    }

    /// Replaces `text` with the numbers of a trace's frames, outermost first.
    fn stack(&mut self, trace: TraceId, labels: &mut Vec<Label>, text: &mut String) {
        let tables = &self.profile.tables;
        let trace = &tables.traces[trace];
        self.labels.outer(trace, labels);
        let outer = labels.len();
        labels.extend(tables.frames_of(trace.stack).map(|frame| self.labels.function(frame.function)));
        labels[outer..].reverse();
        labels.extend(self.labels.leaf(trace));
        self.numerals.extend((self.numerals.len()..self.labels.texts().len()).map(|number| format!("{number},")));
        text.clear();
        text.extend(labels.iter().map(|label| self.numerals[label.0 as usize].as_str()));
        text.pop();
    }
}

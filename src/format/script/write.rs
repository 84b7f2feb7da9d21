//! Prints a profile's samples as `perf script` does.

use std::io::{self, Write};

use super::event_name::SAMPLES;
use super::frame_line::UNKNOWN;
use super::names::KERNEL;
use crate::base::Time;
use crate::base::text::printable;
use crate::format::frames::NANOSECONDS_IN_A_SECOND;
use crate::profile::log::Entry;
use crate::profile::tables::{FileId, Location, LocationId, SpanId, Table, Tables, Thread};
use crate::profile::{Profile, State, TRUNCATED, Trace};

/// One of perf's `-F` fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Field {
    Comm,
    Pid,
    Tid,
    Cpu,
    Time,
    Period,
    Event,
    Ip,
    Sym,
    Symoff,
    Dso,
    Srcline,
}

impl Field {
    pub const NAMES: [(&str, Self); 12] = [
        ("comm", Self::Comm),
        ("pid", Self::Pid),
        ("tid", Self::Tid),
        ("cpu", Self::Cpu),
        ("time", Self::Time),
        ("period", Self::Period),
        ("event", Self::Event),
        ("ip", Self::Ip),
        ("sym", Self::Sym),
        ("symoff", Self::Symoff),
        ("dso", Self::Dso),
        ("srcline", Self::Srcline),
    ];
    pub const DEFAULT: [Self; 9] =
        [Self::Comm, Self::Tid, Self::Time, Self::Period, Self::Event, Self::Ip, Self::Sym, Self::Symoff, Self::Dso];
}

#[derive(Clone, Debug)]
pub(crate) struct Layout {
    pub fields: Vec<Field>,
    /// Nine decimals in times, not six.
    pub nanoseconds: bool,
    /// Count times from the start of the recording.
    pub relative_time: bool,
}

/// Prints the samples of all series, in time order.
pub(crate) fn write(profile: &Profile, layout: &Layout, out: &mut dyn Write) -> io::Result<()> {
    let tables = &profile.tables;
    let has_frames = layout.has(Field::Ip) || layout.has(Field::Sym) || layout.has(Field::Dso);
    let threads = tables.threads.map(|thread| layout.thread_fields(thread));
    let frames = FrameLines::new(tables, layout);
    let events: Vec<_> = profile.events().map(|event| word(if event.is_empty() { SAMPLES } else { event })).collect();
    let origin = if layout.relative_time { profile.meta.start } else { Time::ZERO };

    let mut text = Vec::new();
    profile.replay_all_in_order(|series, entry| {
        let trace = &tables.traces[entry.trace];
        let time = Time::ZERO + entry.time.since(origin);
        text.clear();
        text.extend_from_slice(threads[trace.thread].as_bytes());
        layout.finish_heading(Entry { time, ..entry }, &events[series], &mut text)?;
        if has_frames {
            frames.append(trace, &mut text);
            text.push(b'\n');
        }
        out.write_all(&text)
    })
}

/// The lines of each location and span, which are formatted once and copied into many samples.
struct FrameLines<'a> {
    tables: &'a Tables,
    layout: &'a Layout,
    locations: Table<LocationId, String>,
    spans: Table<SpanId, String>,
}

impl<'a> FrameLines<'a> {
    fn new(tables: &'a Tables, layout: &'a Layout) -> Self {
        let locations = tables.locations.map(|location| layout.location(tables, location));
        let spans = tables.spans.map(|span| layout.marker(&format!("[span:{}]", span.name), UNKNOWN));
        Self { tables, layout, locations, spans }
    }

    /// Appends a line for each of a trace's frames, innermost first.
    fn append(&self, trace: &Trace, text: &mut Vec<u8>) {
        let start = text.len();
        let mut add = |lines: &str| text.extend_from_slice(lines.as_bytes());
        let marker_module = if trace.state == State::Kernel { KERNEL } else { UNKNOWN };
        for marker in trace.leaf_markers().rev() {
            add(&self.layout.marker(marker, marker_module));
        }
        for location in self.tables.locations_of(trace.stack) {
            add(&self.locations[location]);
        }
        if trace.cut.is_some() {
            add(&self.layout.marker(TRUNCATED, UNKNOWN));
        }
        let mut span = trace.span;
        while span != SpanId::NONE {
            add(&self.spans[span]);
            span = self.tables.spans[span].parent;
        }
        // Readers drop a sample that has no frame.
        if text.len() == start {
            text.extend_from_slice(self.layout.marker(UNKNOWN, UNKNOWN).as_bytes());
        }
    }
}

impl Layout {
    fn has(&self, field: Field) -> bool {
        self.fields.contains(&field)
    }

    /// The start of a heading. Each of its fields ends in a space.
    fn thread_fields(&self, thread: &Thread) -> String {
        let mut text = String::new();
        if self.has(Field::Comm) {
            let mut name = if thread.name.is_empty() { format!(":{}", thread.tid) } else { word(&thread.name) };
            // Readers skip a line that starts with `#`, and their patterns want two characters before the space.
            if name.starts_with('#') {
                name.replace_range(..1, "_");
            }
            text += &format!("{name:<2} ");
        }
        if self.has(Field::Pid) && self.has(Field::Tid) {
            text += &format!("{}/{} ", thread.pid, thread.tid);
        } else if self.has(Field::Pid) {
            text += &format!("{} ", thread.pid);
        } else if self.has(Field::Tid) {
            text += &format!("{} ", thread.tid);
        }
        text
    }

    /// Appends the fields that follow the thread's, and ends the line.
    fn finish_heading(&self, entry: Entry, event: &str, text: &mut Vec<u8>) -> io::Result<()> {
        if self.has(Field::Cpu) {
            write!(text, "[{:03}] ", entry.cpu.map_or(-1, i64::from))?;
        }
        if self.has(Field::Time) {
            let seconds = entry.time.as_nanos() / NANOSECONDS_IN_A_SECOND;
            let nanoseconds = entry.time.as_nanos() % NANOSECONDS_IN_A_SECOND;
            if self.nanoseconds {
                write!(text, "{seconds}.{nanoseconds:09}: ")?;
            } else {
                write!(text, "{seconds}.{:06}: ", nanoseconds / 1000)?;
            }
        }
        if self.has(Field::Period) {
            write!(text, "{} ", entry.weight)?;
        }
        if self.has(Field::Event) {
            write!(text, "{event}: ")?;
        }
        // The line's end takes the place of the last field's space.
        text.pop();
        text.push(b'\n');
        Ok(())
    }

    /// The lines of a location's frames, innermost first.
    fn location(&self, tables: &Tables, location: &Location) -> String {
        let path = &tables.modules[location.module].path;
        let module = if path.is_empty() { UNKNOWN.into() } else { word(path) };
        // Readers strip the last offset from a name. An unnamed function is called `app+0x1000`, so it needs a second.
        let shows_offset = self.has(Field::Symoff) || !location.named;
        let offset = shows_offset.then_some(location.address.0.saturating_sub(location.start.0));

        let mut text = String::new();
        for frame in location.frames.iter().rev() {
            text += &self.frame(location.address.0, &tables.functions[frame.function], offset, &module);
            if self.has(Field::Srcline) {
                let path = if frame.file == FileId::UNKNOWN { "??" } else { &tables.files[frame.file] };
                let file_name = path.rsplit_once('/').map_or(path, |(_folder, name)| name);
                text += &format!("  {}:{}\n", printable(file_name), frame.line);
            }
        }
        text
    }

    fn marker(&self, name: &str, module: &str) -> String {
        let offset = self.has(Field::Symoff).then_some(0);
        self.frame(0, name, offset, module)
    }

    fn frame(&self, address: u64, name: &str, offset: Option<u64>, module: &str) -> String {
        let mut fields = Vec::new();
        if self.has(Field::Ip) {
            fields.push(format!("{address:x}"));
        }
        if self.has(Field::Sym) {
            let mut symbol = function(name);
            if let Some(offset) = offset {
                symbol += &format!("+{offset:#x}");
            }
            fields.push(symbol);
        }
        if self.has(Field::Dso) {
            fields.push(format!("({module})"));
        }
        format!("\t{}\n", fields.join(" "))
    }
}

/// A name as one field of a line.
fn word(name: &str) -> String {
    printable(name).replace(char::is_whitespace, "_").replace(';', ":")
}

/// Readers split a name at `->`, and drop one that starts with `(`.
fn function(name: &str) -> String {
    let name = printable(name).replace("->", "→").replace("(anonymous namespace)", "{anonymous}");
    match name.strip_prefix('(') {
        Some(rest) => format!("{{{}", rest.replacen(')', "}", 1)),
        None => name,
    }
}

#[cfg(test)]
mod tests {
    use inferno::collapse::{Collapse, perf};

    use super::*;
    use crate::profile::sketch::Sketch;

    fn text(sketch: Sketch, fields: &[Field]) -> String {
        let mut out = Vec::new();
        let layout = Layout { fields: fields.to_vec(), nanoseconds: false, relative_time: false };
        write(&sketch.finish(), &layout, &mut out).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn samples_come_in_time_order_with_markers_as_frames() {
        let sketch = Sketch::new().add(("bank", 11), "main;run&step", 2, 1).add(
            ("net", 12),
            "[span:poll];[truncated];app+0x1000;[off-cpu]",
            1,
            30,
        );
        let expected = "net 12 5.001000: 30000000 task-clock:\n\
            \t0 [off-cpu]+0x0 ([unknown])\n\
            \t1010 app+0x1000+0x10 (/opt/my_app)\n\
            \t0 [truncated]+0x0 ([unknown])\n\
            \t0 [span:poll]+0x0 ([unknown])\n\n\
            bank 11 5.002000: 1000000 task-clock:\n\
            \t1010 step+0x10 (/opt/my_app)\n\
            \t1010 run+0x10 (/opt/my_app)\n\
            \t1010 main+0x10 (/opt/my_app)\n\n";
        assert_eq!(text(sketch, &Field::DEFAULT), expected);
    }

    #[test]
    fn an_estimated_wait_has_its_marks_between_its_state_and_its_stack() {
        let sketch = Sketch::new().add(("net", 12), "sleep;[borrowed];[uncertain];[off-cpu]", 1, 30);
        let expected = "12\n\t[off-cpu]\n\t[uncertain]\n\t[borrowed]\n\tsleep\n\n";
        assert_eq!(text(sketch, &[Field::Tid, Field::Sym]), expected);
    }

    #[test]
    fn without_frames_a_sample_is_one_line() {
        let sketch = Sketch::new().add(("bank", 11), "main", 2, 1);
        assert_eq!(text(sketch, &[Field::Cpu, Field::Pid, Field::Tid]), "10/11 [001]\n");
    }

    #[test]
    fn inferno_reads_awkward_names_whole() {
        let names = ["GC Thread 12 x", "#1", "", "a\nb;c", "7"];
        let stack = "(anonymous namespace)::run;Ptr::operator->";
        let mut sketch = Sketch::new();
        for name in names {
            sketch = sketch.add((name, 5), stack, 0, 1);
        }
        let mut folded = Vec::new();
        perf::Folder::default().collapse(text(sketch, &Field::DEFAULT).as_bytes(), &mut folded).unwrap();
        let expected = ["7", ":5", "GC_Thread_12_x", "_1", "a?b:c"]
            .map(|name| format!("{name};{{anonymous}}::run;Ptr::operator→ 1000000\n"));
        assert_eq!(String::from_utf8(folded).unwrap(), expected.concat());
    }
}

//! The text that `perf script` prints: for each sample a heading, a line for each frame, and a blank line.

use std::fmt::Write as _;
use std::io::{self, Write};

use crate::base::Time;
use crate::base::text::printable;
use crate::profile::log::Entry;
use crate::profile::tables::{FileId, Location, SpanId, Tables, Thread};
use crate::profile::{Profile, State, TRUNCATED};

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

pub(crate) fn write(profile: &Profile, layout: &Layout, out: &mut dyn Write) -> io::Result<()> {
    let tables = &profile.tables;
    let has_frames = [Field::Ip, Field::Sym, Field::Dso].into_iter().any(|field| layout.has(field));
    let threads = tables.threads.map(|thread| layout.thread(thread));
    let locations = tables.locations.map(|location| layout.location(tables, location));
    let spans = tables.spans.map(|span| layout.marker(&format!("[span:{}]", span.name), UNKNOWN));
    let event = if profile.meta.event.is_empty() { "samples".into() } else { word(&profile.meta.event) };
    let origin = if layout.relative_time { profile.meta.start } else { Time::ZERO };
    let mut text = String::new();
    profile.log.replay_in_order(|entry| {
        let trace = &tables.traces[entry.trace];
        text.clone_from(&threads[trace.thread]);
        layout.heading(Entry { time: Time::ZERO + entry.time.since(origin), ..entry }, &event, &mut text);
        if has_frames {
            let heading = text.len();
            for marker in trace.leaf_markers().rev() {
                text += &layout.marker(marker, if trace.state == State::Kernel { KERNEL } else { UNKNOWN });
            }
            text.extend(tables.locations_of(trace.stack).map(|location| &*locations[location]));
            if trace.cut.is_some() {
                text += &layout.marker(TRUNCATED, UNKNOWN);
            }
            let mut span = trace.span;
            while span != SpanId::NONE {
                text += &spans[span];
                span = tables.spans[span].parent;
            }
            // Readers drop a sample that has no frame.
            if text.len() == heading {
                text += &layout.marker(UNKNOWN, UNKNOWN);
            }
            text.push('\n');
        }
        out.write_all(text.as_bytes())
    })
}

const UNKNOWN: &str = "[unknown]";
const KERNEL: &str = "[kernel.kallsyms]";

impl Layout {
    fn has(&self, field: Field) -> bool {
        self.fields.contains(&field)
    }

    /// The start of a heading. Each of its fields ends in a space.
    fn thread(&self, thread: &Thread) -> String {
        let mut text = String::new();
        if self.has(Field::Comm) {
            // Readers skip a line that starts with `#`, and their patterns want two characters before the space.
            let name = if thread.name.is_empty() { format!(":{}", thread.tid) } else { word(&thread.name) };
            text = format!("{:<2} ", name.strip_prefix('#').map_or(name.clone(), |rest| format!("_{rest}")));
        }
        let _ = match (self.has(Field::Pid), self.has(Field::Tid)) {
            (true, true) => write!(text, "{}/{} ", thread.pid, thread.tid),
            (true, false) => write!(text, "{} ", thread.pid),
            (false, true) => write!(text, "{} ", thread.tid),
            (false, false) => Ok(()),
        };
        text
    }

    /// The rest of a heading.
    fn heading(&self, entry: Entry, event: &str, text: &mut String) {
        if self.has(Field::Cpu) {
            let _ = write!(text, "[{:03}] ", entry.cpu.map_or(-1, i64::from));
        }
        if self.has(Field::Time) {
            let (seconds, fraction) = (entry.time.as_nanos() / 1_000_000_000, entry.time.as_nanos() % 1_000_000_000);
            let (fraction, digits) = if self.nanoseconds { (fraction, 9) } else { (fraction / 1000, 6) };
            let _ = write!(text, "{seconds}.{fraction:0digits$}: ");
        }
        if self.has(Field::Period) {
            let _ = write!(text, "{} ", entry.weight);
        }
        if self.has(Field::Event) {
            let _ = write!(text, "{event}: ");
        }
        text.pop();
        text.push('\n');
    }

    /// The lines of a location's frames, innermost first.
    fn location(&self, tables: &Tables, location: &Location) -> String {
        let path = &tables.modules[location.module].path;
        let module = if path.is_empty() { UNKNOWN.into() } else { word(path) };
        // Readers strip the last offset from a name, and a stand-in ends in one of its own.
        let offset =
            (self.has(Field::Symoff) || !location.named).then(|| location.address.0.saturating_sub(location.start.0));
        let mut text = String::new();
        for frame in location.frames.iter().rev() {
            text += &self.frame(location.address.0, &tables.functions[frame.function], offset, &module);
            if self.has(Field::Srcline) {
                let file = if frame.file == FileId::UNKNOWN { "??" } else { &tables.files[frame.file] };
                let _ = writeln!(text, "  {}:{}", printable(file.rsplit('/').next().unwrap_or(file)), frame.line);
            }
        }
        text
    }

    fn marker(&self, name: &str, module: &str) -> String {
        self.frame(0, name, self.has(Field::Symoff).then_some(0), module)
    }

    fn frame(&self, address: u64, name: &str, offset: Option<u64>, module: &str) -> String {
        let offset = offset.map(|offset| format!("+{offset:#x}")).unwrap_or_default();
        let parts = [
            self.has(Field::Ip).then(|| format!("{address:x}")),
            self.has(Field::Sym).then(|| function(name) + &offset),
            self.has(Field::Dso).then(|| format!("({module})")),
        ];
        format!("\t{}\n", parts.into_iter().flatten().collect::<Vec<_>>().join(" "))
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
    fn without_frames_a_sample_is_one_line() {
        let sketch = Sketch::new().add(("bank", 11), "main", 2, 1);
        assert_eq!(text(sketch, &[Field::Cpu, Field::Pid, Field::Tid]), "10/11 [001]\n");
    }

    #[test]
    fn inferno_reads_awkward_names_whole() {
        let names = ["GC Thread 12 x", "#1", "", "a\nb;c", "7"];
        let stack = "(anonymous namespace)::run;Ptr::operator->";
        let sketch = names.into_iter().fold(Sketch::new(), |sketch, name| sketch.add((name, 5), stack, 0, 1));
        let mut folded = Vec::new();
        perf::Folder::default().collapse(text(sketch, &Field::DEFAULT).as_bytes(), &mut folded).unwrap();
        let expected = ["7", ":5", "GC_Thread_12_x", "_1", "a?b:c"]
            .map(|name| format!("{name};{{anonymous}}::run;Ptr::operator→ 1000000\n"));
        assert_eq!(String::from_utf8(folded).unwrap(), expected.concat());
    }
}

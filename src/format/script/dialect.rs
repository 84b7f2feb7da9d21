//! Tells from a text's first lines whether `perf script` printed it, and with which fields. Later lines are held to
//! the same fields, so that a stray message becomes neither a sample nor a frame.

use super::frame_line::{FrameLine, SourceLine};
use super::heading::Heading;
use crate::format::folded;

/// The field that every heading is known by. The later ones are surer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Headings {
    /// There are only frames.
    #[default]
    Absent,
    /// Just a name or numbers.
    Plain,
    WithEvent,
    WithTime,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Dialect {
    pub(super) headings: Headings,
    /// Frames have lines of their own.
    pub(super) has_chains: bool,
    has_modules: bool,
    has_source_lines: bool,
    /// The fields have perf's widths. nperf does not pad them.
    is_padded: bool,
}

pub(super) enum Line<'a> {
    Blank,
    Comment(&'a str),
    Heading(Heading<'a>),
    Frame(FrameLine<'a>),
    Source(SourceLine<'a>),
    /// The kernel dropped this many records.
    Loss(u64),
    /// Something that perf prints on request, and a profile has no place for.
    Other,
    Unreadable,
}

/// How many of a text's first lines are of each kind.
#[derive(Default)]
struct Census {
    /// For each kind of [`Headings`].
    headings: [usize; 4],
    frames: usize,
    frames_in_chains: usize,
    complete_frames: usize,
    padded_frames: usize,
    source_lines: usize,
}

impl Census {
    fn add_frame(&mut self, frame: &FrameLine<'_>) {
        self.frames += 1;
        self.complete_frames += usize::from(frame.is_complete());
        self.padded_frames += usize::from(frame.is_padded);
    }

    fn dialect(&self) -> Dialect {
        // A stray line may look like any heading, so the most common kind wins.
        let kinds = [Headings::Plain, Headings::WithEvent, Headings::WithTime];
        let seen = kinds.into_iter().filter(|&kind| self.headings[kind as usize] > 0);
        let headings = seen.max_by_key(|&kind| self.headings[kind as usize]).unwrap_or(Headings::Absent);
        Dialect {
            headings,
            has_chains: self.frames_in_chains > 0,
            has_modules: 2 * self.complete_frames > self.frames,
            has_source_lines: 2 * self.source_lines > self.frames,
            is_padded: 2 * self.padded_frames >= self.frames,
        }
    }
}

impl Dialect {
    /// `None` if the lines are folded stacks, or nothing that perf prints.
    pub fn detect<'a>(lines: impl Iterator<Item = &'a str>) -> Option<Self> {
        let mut census = Census::default();
        // A heading without a time counts only if a frame follows it.
        let mut unconfirmed = None;
        let mut is_after_frame = false;
        let mut is_script = false;
        for line in lines.filter(|line| !line.is_empty() && !is_comment(line) && !is_other(line)) {
            let heading = Heading::parse(line, true);
            let frame = FrameLine::parse(line).filter(|frame| is_likely_frame(line, frame, &heading));
            // A folded stack ends in a number. So do an address on its own and some arguments of tracepoints.
            let is_sure = heading.time.is_some() && heading.event.is_some() && !heading.name.contains(';');
            let is_folded = folded::is_stack(line) && !is_sure && !frame.is_some_and(|frame| frame.is_padded);
            if is_folded && line.contains(';') && !is_script {
                return None;
            }

            if let Some(frame) = frame
                && (is_script || !is_folded)
            {
                census.add_frame(&frame);
                census.frames_in_chains += usize::from(line.starts_with('\t') || unconfirmed.is_some());
                if let Some(kind) = unconfirmed.take() {
                    census.headings[kind as usize] += 1;
                }
                is_script = true;
                is_after_frame = true;
            } else if is_after_frame && heading.time.is_none() && SourceLine::parse(line).is_some() {
                census.source_lines += 1;
                is_after_frame = false;
            } else {
                let kind = kind_of(&heading);
                let is_whole = heading.time.is_some() || (heading.event.is_some() && heading.task.is_some());
                // A long weight looks like an address, but perf pads the name before one.
                let has_frame = heading.frame.is_some() && (!is_folded || line.starts_with(' '));
                let is_confirmed = has_frame || (is_whole && !is_folded);
                unconfirmed = (!is_confirmed).then_some(kind);
                census.headings[kind as usize] += usize::from(is_confirmed);
                is_script |= is_confirmed;
                is_after_frame = heading.frame.is_some();
                if let Some(frame) = &heading.frame {
                    census.add_frame(frame);
                }
            }
        }
        is_script.then(|| census.dialect())
    }

    pub(super) fn classify<'a>(&self, line: &'a str) -> Line<'a> {
        if line.is_empty() {
            return Line::Blank;
        }
        if is_comment(line) {
            return Line::Comment(line);
        }
        // Most lines are these, and no heading begins with a tab.
        if line.starts_with('\t')
            && let Some(frame) = FrameLine::parse(line)
            && self.has_all_fields(&frame)
        {
            return Line::Frame(frame);
        }
        if is_other(line) {
            let lost = line.split_once("PERF_RECORD_LOST lost ").and_then(|(_, count)| count.parse().ok());
            return lost.map_or(Line::Other, Line::Loss);
        }

        let mut heading = Heading::parse(line, self.is_padded);
        if heading.time.is_none() {
            if let Some(frame) = FrameLine::parse(line)
                && is_likely_frame(line, &frame, &heading)
            {
                return if self.has_all_fields(&frame) { Line::Frame(frame) } else { Line::Unreadable };
            }
            if self.has_source_lines
                && let Some(source) = SourceLine::parse(line)
            {
                return Line::Source(source);
            }
        }
        let lacks_frame = self.headings == Headings::Plain && !self.has_chains && heading.frame.is_none();
        if self.headings == Headings::Absent || kind_of(&heading) < self.headings || lacks_frame {
            return Line::Unreadable;
        }
        heading.frame = heading.frame.filter(|frame| self.has_all_fields(frame));
        Line::Heading(heading)
    }

    /// With source lines, perf leaves out the module of an inlined frame.
    fn has_all_fields(&self, frame: &FrameLine<'_>) -> bool {
        if frame.is_complete() {
            return true;
        }
        let may_lack_module = !self.has_modules || self.has_source_lines;
        may_lack_module && (frame.is_padded || !self.is_padded)
    }
}

fn kind_of(heading: &Heading<'_>) -> Headings {
    match (heading.time, heading.event) {
        (Some(_), _) => Headings::WithTime,
        (None, Some(_)) => Headings::WithEvent,
        (None, None) => Headings::Plain,
    }
}

/// For a line that parses as both, since a name such as `dd` or `cc1` is a hexadecimal number too.
fn is_likely_frame(line: &str, frame: &FrameLine<'_>, heading: &Heading<'_>) -> bool {
    if line.starts_with('\t') {
        return heading.time.is_none();
    }
    let has_fields_before_frame = heading.frame.is_some_and(|own| own.address != frame.address);
    if heading.time.is_some() || has_fields_before_frame {
        return false;
    }
    frame.is_complete() || (frame.is_padded && heading.event.is_none())
}

/// A thread's name may begin with `#` too.
fn is_comment(line: &str) -> bool {
    match line.strip_prefix('#') {
        Some(rest) => rest.starts_with(' ') || Heading::parse(line, true).time.is_none(),
        None => false,
    }
}

/// The records of `--show-mmap-events` and its like, the source text of `-F srccode`, registers and instructions.
fn is_other(line: &str) -> bool {
    let is_source_text = line.strip_prefix('|').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    let is_after_chain = [" ABI:", " ilen: ", " insn: "].iter().any(|field| line.starts_with(field));
    let is_record = line.starts_with("PERF_RECORD_") || line.contains(" PERF_RECORD_");
    is_source_text || is_record || is_after_chain
}

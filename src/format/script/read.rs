//! Reads the text of perf or of nperf: groups its lines into samples, and those by their events.

use rustc_hash::FxHashMap;

use super::dialect::{Dialect, Headings, Line};
use super::event_name::{SAMPLES, plain_name};
use super::frame_line::FrameLine;
use super::heading::Heading;
use super::series::{SampleFacts, Series};
use super::stack::Stack;
use crate::base::text::{count, printable};
use crate::base::{Error, Result, Time};
use crate::format::text_input::{TextInput, not_a_profile, quote, refusal};
use crate::profile::{MAX_SERIES, Profile, Tally};

/// No clock comes near this. `perf record --off-cpu` gives its sums of waits such times, to sort them last.
const MAX_TIME: Time = Time::from_nanos(1 << 62);

/// The profile has a series for each event, in the order of their first samples.
pub(crate) fn read(input: TextInput<'_>, dialect: Dialect) -> Result<Profile> {
    let mut reader = Reader::new(input.name, dialect);
    input.each_line(|number, line| reader.add_line(number, line))?;
    reader.finish()
}

/// The sample whose lines are being read.
struct OpenSample {
    /// An index into `Reader::series`.
    series: usize,
    facts: SampleFacts,
    stack: Stack,
    /// The stack is the heading's own frame. If a call chain follows, that was a data address.
    has_only_heading: bool,
}

/// The lines that could not be read.
#[derive(Default)]
struct Skipped {
    lines: u64,
    /// The number and the start of the first.
    first: Option<(u64, String)>,
}

struct Reader<'a> {
    name: &'a str,
    dialect: Dialect,
    series: Vec<Series>,
    /// The index of each event's series, by its name as printed.
    series_of_event: FxHashMap<Box<str>, usize>,
    sample: Option<OpenSample>,
    is_after_blank: bool,
    skipped: Skipped,

    /// The earliest time of a sample, and the latest.
    start: Time,
    latest: Time,
    lost: u64,
    host: String,
    target: String,
}

impl<'a> Reader<'a> {
    fn new(name: &'a str, dialect: Dialect) -> Self {
        Self {
            name,
            dialect,
            series: Vec::new(),
            series_of_event: FxHashMap::default(),
            sample: None,
            is_after_blank: true,
            skipped: Skipped::default(),
            start: Time::MAX,
            latest: Time::ZERO,
            lost: 0,
            host: String::new(),
            target: name.into(),
        }
    }

    fn add_line(&mut self, number: u64, text: &str) -> Result<()> {
        let line = self.dialect.classify(text);
        let is_after_blank = std::mem::replace(&mut self.is_after_blank, matches!(line, Line::Blank));
        match line {
            Line::Blank | Line::Other => {}
            Line::Comment(comment) => self.add_comment(comment),
            Line::Loss(records) => self.lost = self.lost.saturating_add(records),
            Line::Heading(heading) => self.begin_sample(&heading)?,
            Line::Frame(frame) => {
                if self.dialect.headings == Headings::Absent && (is_after_blank || !self.dialect.has_chains) {
                    self.begin_sample(&Heading::default())?;
                }
                if !self.add_frame(&frame) {
                    self.skip(number, text);
                }
            }
            Line::Source(source) => match &mut self.sample {
                Some(sample) => sample.stack.add_source(&source, &mut self.series[sample.series].builder),
                None => self.skip(number, text),
            },
            Line::Unreadable => {
                // It may be a damaged heading, and then the frames under it are not those of the sample above.
                if is_after_blank && !text.starts_with('\t') {
                    self.end_sample();
                }
                self.skip(number, text);
            }
        }
        Ok(())
    }

    fn skip(&mut self, number: u64, text: &str) {
        self.skipped.lines += 1;
        self.skipped.first.get_or_insert_with(|| (number, quote(text)));
    }

    /// Takes the facts that `--header` prints. perf's command line is not among them, as it can hold secrets.
    fn add_comment(&mut self, comment: &str) {
        if let Some(host) = comment.strip_prefix("# hostname : ") {
            self.host = host.into();
        } else if let Some(target) = comment.strip_prefix("# target : ") {
            self.target = target.into();
        }
    }

    fn begin_sample(&mut self, heading: &Heading<'_>) -> Result<()> {
        self.end_sample();
        let time = match heading.time {
            Some(time) if time < MAX_TIME => {
                self.start = self.start.min(time);
                self.latest = self.latest.max(time);
                time
            }
            _ => self.start.min(self.latest),
        };
        let index = self.series_of(heading)?;
        let series = &mut self.series[index];
        let facts = series.begin_sample(heading, time);
        let facts = facts.ok_or_else(|| refusal(self.name, "its periods add up to more than 64 bits hold"))?;
        let mut stack = Stack::default();
        if let Some(frame) = &heading.frame {
            series.add_frame(frame, &mut stack);
        }
        self.sample = Some(OpenSample { series: index, facts, stack, has_only_heading: true });
        Ok(())
    }

    fn series_of(&mut self, heading: &Heading<'_>) -> Result<usize> {
        let printed = heading.event.unwrap_or(if heading.period.is_some() { "events" } else { SAMPLES });
        if let Some(&index) = self.series_of_event.get(printed) {
            return Ok(index);
        }
        if self.series_of_event.len() == MAX_SERIES {
            let why = format!("it has more events than the limit of {MAX_SERIES}");
            return Err(
                refusal(self.name, &why).with_cure("record fewer, or split it with `perf script --per-event-dump`")
            );
        }
        let event = plain_name(&printable(printed));
        let known = self.series.iter().position(|series| series.builder.profile.meta.event == event);
        let index = known.unwrap_or_else(|| {
            self.series.push(Series::new(event, heading.period.is_some()));
            self.series.len() - 1
        });
        self.series_of_event.insert(printed.into(), index);
        Ok(index)
    }

    /// Says whether there is a sample for it to belong to.
    fn add_frame(&mut self, frame: &FrameLine<'_>) -> bool {
        let Some(sample) = &mut self.sample else { return false };
        if std::mem::take(&mut sample.has_only_heading) {
            sample.stack = Stack::default();
        }
        self.series[sample.series].add_frame(frame, &mut sample.stack);
        true
    }

    fn end_sample(&mut self) {
        if let Some(OpenSample { series, facts, stack, .. }) = self.sample.take() {
            self.series[series].add_sample(facts, stack);
        }
    }

    fn finish(mut self) -> Result<Profile> {
        self.end_sample();
        let name = self.name;
        let warning = self.skipped.first.map(|(number, quoted)| match self.skipped.lines {
            1 => format!("1 line of {name} could not be read and was left out, line {number}: {quoted}"),
            lines => {
                let lines = count(lines);
                format!(
                    "{lines} lines of {name} could not be read and were left out; the first is line {number}: {quoted}"
                )
            }
        });
        let Some(end) = self.series.iter().map(|series| series.end).max() else {
            return Err(not_a_profile(name, &warning.unwrap_or("it holds no samples".into())));
        };
        // nperf prints a time of zero for samples that have none.
        let times = (self.latest > Time::ZERO).then_some(self.start..end);

        let mut profiles = Vec::new();
        for series in self.series {
            let mut profile = series.finish(times.clone());
            profile.meta.host = self.host.clone();
            profile.meta.target = self.target.clone();
            if let Some(warning) = &warning {
                profile.quality.warn(warning);
            }
            profiles.push(profile);
        }
        // The text does not say whose records were lost.
        let first = &mut profiles[0];
        first.quality.count(Tally::Lost, self.lost, first.meta.start..first.meta.end());
        Profile::combine(profiles).map_err(|cause| Error::io(format_args!("read {name}"), &cause))
    }
}

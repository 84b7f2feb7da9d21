//! Reads the folded stacks of any tool.

use std::io::{BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::base::text::printable;
use crate::base::{ModuleAddress, Pid, Tid, Time};
use crate::format::native::{MAX_DEPTH, MAX_NESTING};
use crate::profile::log::Entry;
use crate::profile::tables::*;
use crate::profile::{
    BORROWED, Cut, Meta, ProfileBuilder, Quality, StackSource, TRUNCATED, Trace, UNCERTAIN, WaitFacts,
};
use crate::{Error, ErrorKind, Profile, Result, State, Unit};

const MAX_LINE: u64 = 16 << 20;
/// Weights are added up in billionths, so that fractions keep their proportions.
const WHOLE: u128 = 1_000_000_000;

/// `name` is what messages call the input.
pub(crate) fn read(input: &mut dyn Read, name: &str) -> Result<Profile> {
    let refuse = |why: String| Error::new(ErrorKind::InvalidData, format!("cannot read {name}: {why}"));
    let mut reader = Reader::new(name);
    // UTF-8, unless a BOM says that it is UTF-16. A byte that is neither becomes U+FFFD.
    let decoder = DecodeReaderBytesBuilder::new().encoding(Some(encoding_rs::UTF_8)).bom_override(true).build(input);
    let mut input = BufReader::with_capacity(64 << 10, decoder);
    let mut text = String::new();
    for number in 1u64.. {
        text.clear();
        let mut line = input.by_ref().take(MAX_LINE);
        let read = line.read_line(&mut text);
        let outcome = match read {
            _ if line.limit() == 0 => Err("is longer than the limit of 16 MiB"),
            Err(cause) => return Err(Error::io(format_args!("read {name}"), &cause)),
            Ok(0) => break,
            // Old Macs end lines with CR alone, and files joined by `cat` have a BOM each.
            Ok(_) => {
                text.split('\r').try_for_each(|line| reader.line(line.trim_start_matches('\u{feff}').trim_ascii_end()))
            }
        };
        if let Err(why) = outcome {
            let excerpt: String = text.trim().chars().take(60).collect();
            let quote = format!(": `{}`", printable(&excerpt));
            let verdict = if reader.stacks.is_empty() { "it is no profile that nperf knows: " } else { "" };
            return Err(refuse(format!("{verdict}line {number} {why}{quote}"))
                .with_cure("nperf reads its own files, perf.data, and folded stacks such as `main;parse;next 12`"));
        }
    }
    if reader.stacks.is_empty() {
        return Err(refuse("it is empty, or holds no stacks".into()).with_cure("check the command that wrote it"));
    }
    if !reader.has_single_counts {
        return Err(refuse("every line has two counts, as in a diff from difffolded.pl or inferno-diff-folded".into())
            .with_cure("give the two files that it was made from to `nperf diff A B`"));
    }
    reader.finish().ok_or_else(|| refuse("its weights add up to more than 64 bits hold".into()))
}

/// In billionths. Takes `12`, `0.25` and `1.5e9`.
fn weight(word: &str) -> Option<u128> {
    if !word.starts_with(|c: char| c.is_ascii_digit() || c == '.') {
        return None;
    }
    match word.parse::<u128>() {
        Ok(whole) => Some(whole.saturating_mul(WHOLE)),
        Err(_) => word.parse::<f64>().ok().map(|number| (number * WHOLE as f64).round() as u128),
    }
}

fn split_weight(line: &str) -> Option<(&str, u128)> {
    let (stack, word) = line.rsplit_once([' ', '\t'])?;
    Some((stack, weight(word)?))
}

/// Takes `marker` off the end of `frames`, and says whether it was there.
fn take_last(frames: &mut &[&str], marker: &str) -> bool {
    frames.last() == Some(&marker) && frames.split_off_last().is_some()
}

fn span_name(frame: &str) -> Option<&str> {
    frame.strip_prefix("[span:")?.strip_suffix(']')
}

/// The lines that are alike but for their weights.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Line {
    /// The first frame, unless it is a marker. Only the whole file can tell whether it is a thread or a function.
    first: Option<usize>,
    span: SpanId,
    is_cut: bool,
    /// An index into `Reader::nodes`: the other frames.
    rest: usize,
    state: State,
    wait: WaitFacts,
}

struct Reader {
    builder: ProfileBuilder,
    names: Interner<Box<str>>,
    /// A prefix tree of (caller, name), whose first node is the empty stack.
    nodes: Interner<(usize, usize)>,
    stacks: Interner<Line>,
    weights: Vec<u128>,
    /// The first frames that a span or `[truncated]` has followed, as it follows only a thread.
    threads: FxHashSet<usize>,
    /// Some line has no second number before its weight.
    has_single_counts: bool,
}

impl Reader {
    fn new(name: &str) -> Self {
        let meta = Meta { target: name.into(), event: "samples".into(), unit: Unit::Samples, ..Meta::default() };
        let mut nodes = Interner::default();
        nodes.add((usize::MAX, usize::MAX));
        Self {
            builder: ProfileBuilder::new(meta, Quality::default()),
            names: Interner::default(),
            nodes,
            stacks: Interner::default(),
            weights: Vec::new(),
            threads: FxHashSet::default(),
            has_single_counts: false,
        }
    }

    fn name(&mut self, name: &str) -> usize {
        self.names.index.get(name).copied().unwrap_or_else(|| self.names.add(name.into()))
    }

    /// The error completes "line N …".
    fn line(&mut self, line: &str) -> Result<(), &'static str> {
        let parsed = split_weight(line);
        let is_comment = line.starts_with('#') && (parsed.is_none() || line.starts_with("# ") && !line.contains(';'));
        if line.is_empty() || is_comment {
            return Ok(());
        }
        let (stack, weight) = parsed.ok_or("does not end in a space and a weight")?;
        let stack = stack.trim_ascii();
        self.has_single_counts = self.has_single_counts || split_weight(stack).is_none();
        let frames: Vec<_> = stack.split(';').take(MAX_DEPTH + 1).collect();
        if frames.len() > MAX_DEPTH {
            return Err("has more frames than the limit of 32,768");
        }
        let mut frames = if stack.is_empty() { &[] } else { &frames[..] };

        let markers = [State::Blocked, State::Preempted, State::Kernel, State::Unsampled];
        let state = markers.into_iter().find(|state| state.marker() == frames.last().copied());
        let mut wait = WaitFacts::default();
        if state.is_some() {
            frames.split_off_last();
            wait.is_uncertain = take_last(&mut frames, UNCERTAIN);
            if take_last(&mut frames, BORROWED) {
                wait.source = StackSource::Borrowed;
            }
        }
        let is_marker = |frame: &str| frame == TRUNCATED || span_name(frame).is_some();
        let first = frames.first().filter(|frame| !is_marker(frame)).map(|frame| self.name(frame));
        frames = &frames[usize::from(first.is_some())..];
        if frames.first().is_some_and(|frame| is_marker(frame)) {
            self.threads.extend(first);
        }
        let mut span = SpanId::NONE;
        for name in frames.iter().map_while(|frame| span_name(frame)).take(MAX_NESTING) {
            span = self.builder.span(span, name);
            frames = &frames[1..];
        }
        let is_cut = frames.first() == Some(&TRUNCATED);
        let rest = frames[usize::from(is_cut)..].iter().fold(0, |caller, frame| {
            let name = self.name(frame);
            self.nodes.add((caller, name))
        });

        let at = self.stacks.add(Line { first, span, is_cut, rest, state: state.unwrap_or(State::Running), wait });
        self.weights.resize(self.stacks.rows.len(), 0);
        self.weights[at] = self.weights[at].saturating_add(weight);
        Ok(())
    }

    /// `None` if the weights are too large.
    fn finish(self) -> Option<Profile> {
        let Self { mut builder, names, nodes, stacks, weights, threads, .. } = self;
        let weights = whole_weights(&weights, &mut builder.profile.quality)?;
        let module = builder.module(Module::pseudo(ModuleKind::Unknown, "[unknown]"));
        let mut locations = vec![None; names.rows.len()];
        let mut call = |builder: &mut ProfileBuilder, caller: StackId, name: usize| {
            let location = *locations[name].get_or_insert_with(|| {
                let frame = Frame { function: builder.function(&names.rows[name]), file: FileId::UNKNOWN, line: 0 };
                let address = ModuleAddress::UNKNOWN;
                builder.location(Location { module, address, start: address, frames: [frame].into(), named: true })
            });
            builder.stack(caller, location)
        };
        let mut path = Vec::new();
        for (line, weight) in stacks.rows.into_iter().zip(weights) {
            let name = line.first.map_or("", |first| &names.rows[first]);
            let is_thread = line.first.is_some_and(|first| threads.contains(&first));
            // See `Thread::is_known`.
            let process = if is_thread { name } else { "" };
            let thread =
                builder.thread(Thread { pid: Pid::NONE, tid: Tid::NONE, name: name.into(), process: process.into() });
            let mut node = line.rest;
            while node != 0 {
                path.push(nodes.rows[node].1);
                node = nodes.rows[node].0;
            }
            path.extend(line.first.filter(|_| !is_thread));
            let stack = path.drain(..).rfold(StackId::EMPTY, |caller, name| call(&mut builder, caller, name));
            let cut = line.is_cut.then_some(Cut::Unstated);
            let trace =
                builder.trace(Trace { span: line.span, cut, wait: line.wait, ..Trace::new(thread, stack, line.state) });
            builder.profile.meta.off_cpu |= !line.state.is_on_cpu();
            builder.push(Entry { time: Time::ZERO, trace, cpu: None, weight });
        }
        Some(builder.finish())
    }
}

/// Multiplies all weights by the least power of a thousand that makes them whole, as far as 64 bits allow.
fn whole_weights(weights: &[u128], quality: &mut Quality) -> Option<Vec<u64>> {
    let sum = weights.iter().try_fold(0u128, |sum, &weight| sum.checked_add(weight))?;
    let fits = |step: &u128| sum / step <= u64::MAX.into();
    let mut step = Some(WHOLE).filter(fits)?;
    while weights.iter().any(|weight| weight % step != 0) && fits(&(step / 1000)) {
        step /= 1000;
    }
    if step != WHOLE {
        let factor = crate::base::text::count((WHOLE / step) as u64);
        quality.warn(format!("some weights have fractions, so all were multiplied by {factor}"));
    }
    Some(weights.iter().map(|weight| (weight / step) as u64).collect())
}

/// Numbers values in the order that they first turn up.
struct Interner<T> {
    rows: Vec<T>,
    index: FxHashMap<T, usize>,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { rows: Vec::new(), index: FxHashMap::default() }
    }
}

impl<T: Clone + Eq + std::hash::Hash> Interner<T> {
    fn add(&mut self, value: T) -> usize {
        *self.index.entry(value).or_insert_with_key(|value| {
            self.rows.push(value.clone());
            self.rows.len() - 1
        })
    }

    fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }
}

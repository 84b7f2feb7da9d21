//! Reads the folded stacks of any tool.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::base::text::count;
use crate::base::{Error, ModuleAddress, Pid, Result, Tid, Time};
use crate::format::native::{MAX_DEPTH, MAX_NESTING};
use crate::format::text_input::{TextInput, not_a_profile, quote, refusal};
use crate::profile::log::Entry;
use crate::profile::tables::{Frame, Location, LocationId, Module, ModuleId, ModuleKind, SpanId, StackId, Thread};
use crate::profile::{
    BORROWED, Cut, Meta, Profile, ProfileBuilder, Quality, StackSource, State, TRUNCATED, Trace, UNCERTAIN, Unit,
    WaitFacts,
};

/// Weights are added up in billionths, so that fractions keep their proportions.
const WHOLE: u128 = 1_000_000_000;

/// Why a line cannot be read. It completes "line N …".
type Fault = &'static str;

pub(crate) fn read(input: TextInput<'_>) -> Result<Profile> {
    let name = input.name;
    let mut reader = Reader::new(name);
    input
        .each_line(|number, line| reader.add_line(line).map_err(|fault| reader.bad_line(name, number, line, fault)))?;

    if reader.lines.is_empty() {
        return Err(refusal(name, "it is empty, or holds no stacks").with_cure("check the command that wrote it"));
    }
    if !reader.has_single_counts {
        let why = "every line has two counts, as in a diff from difffolded.pl or inferno-diff-folded";
        return Err(refusal(name, why).with_cure("give the two files that it was made from to `nperf diff A B`"));
    }
    reader.finish().ok_or_else(|| refusal(name, "its weights add up to more than 64 bits hold"))
}

/// Whether a line ends in a weight.
pub(crate) fn is_stack(line: &str) -> bool {
    split_weight(line).is_some()
}

/// In billionths. Takes `12`, `0.25` and `1.5e9`.
fn parse_weight(word: &str) -> Option<u128> {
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
    Some((stack, parse_weight(word)?))
}

/// A function's name may begin with `#` too, so a line that does is a comment only if it does not look like a stack.
fn is_comment(line: &str) -> bool {
    if !line.starts_with('#') {
        return false;
    }
    split_weight(line).is_none() || (line.starts_with("# ") && !line.contains(';'))
}

fn span_name(frame: &str) -> Option<&str> {
    frame.strip_prefix("[span:")?.strip_suffix(']')
}

/// Whether it is one of the markers that stand between a thread and its stack.
fn is_outer_marker(frame: &str) -> bool {
    frame == TRUNCATED || span_name(frame).is_some()
}

/// Takes `marker` off the end of `frames`, and says whether it was there.
fn take_last(frames: &mut &[&str], marker: &str) -> bool {
    match frames.split_last() {
        Some((&last, rest)) if last == marker => {
            *frames = rest;
            true
        }
        _ => false,
    }
}

/// Takes the markers off the end of `frames`, and gives what they say.
fn take_leaf_markers(frames: &mut &[&str]) -> (State, WaitFacts) {
    let mut wait = WaitFacts::default();
    for state in [State::Blocked, State::Preempted, State::Kernel, State::Unsampled] {
        if let Some(marker) = state.marker()
            && take_last(frames, marker)
        {
            wait.is_uncertain = take_last(frames, UNCERTAIN);
            if take_last(frames, BORROWED) {
                wait.source = StackSource::Borrowed;
            }
            return (state, wait);
        }
    }
    (State::Running, wait)
}

/// An index into `Reader::names`.
type NameIndex = usize;

/// A frame under one chain of callers.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Node {
    /// An index into `Reader::nodes`. The outermost frame has none.
    caller: Option<u32>,
    name: NameIndex,
}

/// All that a line says but for its weight.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Line {
    /// The first frame, unless it is a marker. Only the whole file can tell whether it is a thread or a function.
    first: Option<NameIndex>,
    span: SpanId,
    is_cut: bool,
    /// An index into `Reader::nodes`: the innermost of the other frames, if there are any.
    innermost: Option<u32>,
    state: State,
    wait: WaitFacts,
}

struct Reader {
    builder: ProfileBuilder,
    names: Interner<Box<str>>,
    nodes: Interner<Node>,
    lines: Interner<Line>,
    /// The sum for each of `lines`, in billionths.
    weights: Vec<u128>,
    /// The first frames that a span or `[truncated]` has followed, as it follows only a thread.
    threads: FxHashSet<NameIndex>,
    /// Some line has no second number before its weight.
    has_single_counts: bool,
}

impl Reader {
    fn new(name: &str) -> Self {
        let meta = Meta { target: name.into(), event: "samples".into(), unit: Unit::Samples, ..Meta::default() };
        Self {
            builder: ProfileBuilder::new(meta, Quality::default()),
            names: Interner::default(),
            nodes: Interner::default(),
            lines: Interner::default(),
            weights: Vec::new(),
            threads: FxHashSet::default(),
            has_single_counts: false,
        }
    }

    fn bad_line(&self, name: &str, number: u64, text: &str, fault: Fault) -> Error {
        let verdict = if self.lines.is_empty() { "it is no profile that nperf knows: " } else { "" };
        not_a_profile(name, &format!("{verdict}line {number} {fault}: {}", quote(text)))
    }

    fn name_index(&mut self, name: &str) -> NameIndex {
        // Looking first spares an allocation for each frame that is known.
        match self.names.index.get(name) {
            Some(&index) => index,
            None => self.names.add(name.into()),
        }
    }

    fn add_line(&mut self, text: &str) -> Result<(), Fault> {
        if text.is_empty() || is_comment(text) {
            return Ok(());
        }
        let (stack, weight) = split_weight(text).ok_or("does not end in a space and a weight")?;
        let stack = stack.trim_ascii();
        if !self.has_single_counts {
            self.has_single_counts = split_weight(stack).is_none();
        }
        let frames: Vec<&str> =
            if stack.is_empty() { Vec::new() } else { stack.split(';').take(MAX_DEPTH + 1).collect() };
        if frames.len() > MAX_DEPTH {
            return Err("has more frames than the limit of 32,768");
        }

        let line = self.parse_frames(&frames);
        let at = self.lines.add(line);
        self.weights.resize(self.lines.rows.len(), 0);
        self.weights[at] = self.weights[at].saturating_add(weight);
        Ok(())
    }

    /// The order is: a thread, spans, `[truncated]`, functions, and the leaf markers. Each part may be missing.
    fn parse_frames(&mut self, mut frames: &[&str]) -> Line {
        let (state, wait) = take_leaf_markers(&mut frames);

        let mut first = None;
        if let Some((frame, rest)) = frames.split_first()
            && !is_outer_marker(frame)
        {
            let name = self.name_index(frame);
            if rest.first().is_some_and(|next| is_outer_marker(next)) {
                self.threads.insert(name);
            }
            first = Some(name);
            frames = rest;
        }

        let mut span = SpanId::NONE;
        for _ in 0..MAX_NESTING {
            let Some(name) = frames.first().and_then(|frame| span_name(frame)) else { break };
            span = self.builder.span(span, name);
            frames = &frames[1..];
        }

        let is_cut = frames.first() == Some(&TRUNCATED);
        if is_cut {
            frames = &frames[1..];
        }

        let mut innermost = None;
        for frame in frames {
            let name = self.name_index(frame);
            innermost = Some(self.nodes.add(Node { caller: innermost, name }) as u32);
        }
        Line { first, span, is_cut, innermost, state, wait }
    }

    /// `None` if the weights are too large.
    fn finish(self) -> Option<Profile> {
        let Self { mut builder, names, nodes, lines, weights, threads, .. } = self;
        let weights = whole_weights(&weights, &mut builder.profile.quality)?;
        let mut locations = Locations::new(&names.rows, &mut builder);
        // The functions of one line, innermost first.
        let mut functions = Vec::new();
        for (line, weight) in lines.rows.into_iter().zip(weights) {
            let mut next = line.innermost;
            while let Some(node) = next {
                let node = nodes.rows[node as usize];
                functions.push(node.name);
                next = node.caller;
            }

            let mut thread = Thread::new(Pid::NONE, Tid::NONE, "".into(), "".into());
            if let Some(first) = line.first {
                thread.name = names.rows[first].as_ref().into();
                if threads.contains(&first) {
                    // With no ids, it is the name of a process that makes `Thread::is_known` true.
                    thread.process = thread.name.clone();
                } else {
                    functions.push(first);
                }
            }
            let thread = builder.thread(thread);

            let mut stack = StackId::EMPTY;
            while let Some(name) = functions.pop() {
                let location = locations.of(name, &mut builder);
                stack = builder.stack(stack, location);
            }

            let cut = line.is_cut.then_some(Cut::Unstated);
            let trace = Trace { span: line.span, cut, wait: line.wait, ..Trace::new(thread, stack, line.state) };
            let trace = builder.trace(trace);
            builder.profile.meta.off_cpu |= !line.state.is_on_cpu();
            builder.push(Entry { time: Time::ZERO, trace, cpu: None, weight });
        }
        Some(builder.finish())
    }
}

/// Gives a name a location when it is first used as a function. A name that is only a thread's gets none.
struct Locations<'a> {
    names: &'a [Box<str>],
    module: ModuleId,
    by_name: Vec<Option<LocationId>>,
}

impl<'a> Locations<'a> {
    fn new(names: &'a [Box<str>], builder: &mut ProfileBuilder) -> Self {
        let module = builder.module(Module::pseudo(ModuleKind::Unknown, "[unknown]"));
        Self { names, module, by_name: vec![None; names.len()] }
    }

    fn of(&mut self, name: NameIndex, builder: &mut ProfileBuilder) -> LocationId {
        if let Some(location) = self.by_name[name] {
            return location;
        }
        let frame = Frame::named(builder.function(&self.names[name]));
        let location = builder.location(Location {
            module: self.module,
            address: ModuleAddress::UNKNOWN,
            start: ModuleAddress::UNKNOWN,
            frames: [frame].into(),
            named: true,
        });
        self.by_name[name] = Some(location);
        location
    }
}

/// Multiplies all weights by the least power of a thousand that makes them whole, as far as 64 bits allow.
fn whole_weights(weights: &[u128], quality: &mut Quality) -> Option<Vec<u64>> {
    let mut sum: u128 = 0;
    for &weight in weights {
        sum = sum.checked_add(weight)?;
    }
    let sum_fits = |divisor: u128| sum / divisor <= u64::MAX.into();
    if !sum_fits(WHOLE) {
        return None;
    }
    let mut divisor = WHOLE;
    while weights.iter().any(|weight| weight % divisor != 0) && sum_fits(divisor / 1000) {
        divisor /= 1000;
    }
    if divisor != WHOLE {
        let factor = count((WHOLE / divisor) as u64);
        quality.warn(format!("some weights have fractions, so all were multiplied by {factor}"));
    }
    Some(weights.iter().map(|weight| (weight / divisor) as u64).collect())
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

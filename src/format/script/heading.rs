//! Parses the first line of a sample: `COMM PID/TID [CPU] TIME: PERIOD EVENT: …`.
//!
//! Any field may be missing, and a thread's name may hold spaces, digits and colons. So the parser finds the time or
//! the event first, and works outwards from there.

use super::frame_line::{ADDRESS_WIDTH, FrameLine, parse_hex};
use crate::base::{Pid, Task, Tid, Time};
use crate::format::frames::NANOSECONDS_IN_A_SECOND;

/// perf pads a period and a thread's id to this many columns.
const PERIOD_WIDTH: usize = 10;
const TID_WIDTH: usize = 5;
/// perf prints times with six decimals, or nine.
const DECIMALS: std::ops::RangeInclusive<usize> = 6..=9;
/// No heading has more words before its frame, and the search for fields need not go through a huge line.
const MAX_WORDS: usize = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Heading<'a> {
    pub name: &'a str,
    pub task: Option<Task>,
    pub cpu: Option<u32>,
    pub time: Option<Time>,
    pub period: Option<u64>,
    pub event: Option<&'a str>,
    /// A sample without a call chain has its one frame on the same line.
    pub frame: Option<FrameLine<'a>>,
}

#[derive(Clone, Copy)]
struct Word<'a> {
    text: &'a str,
    /// Where the field before it ends.
    after: usize,
    end: usize,
}

impl Word<'_> {
    /// The columns that it takes with its padding, less the space that ends the field before it.
    fn width(&self) -> usize {
        self.end - self.after - 1
    }

    /// An address may have only digits too, but is padded to more columns.
    fn may_be_period(&self) -> bool {
        self.is_number() && (!self.is_padded_address() || self.text.len() == self.width())
    }

    fn is_number(&self) -> bool {
        is_number(self.text)
    }

    fn is_event(&self) -> bool {
        self.text.len() > 1 && self.text.ends_with(':')
    }

    fn is_padded_address(&self) -> bool {
        self.width() >= ADDRESS_WIDTH && parse_hex(self.text).is_some()
    }

    /// Whether it can be the last of the fields that say where a sample was taken.
    fn is_task_or_cpu(&self) -> bool {
        parse_task(self.text).is_some() || parse_cpu(self.text).is_some()
    }
}

fn split_words(line: &str) -> Vec<Word<'_>> {
    let mut words = Vec::new();
    let mut after = 0;
    for text in line.split_ascii_whitespace().take(MAX_WORDS) {
        let end = line.len() - line[after..].trim_ascii_start().len() + text.len();
        words.push(Word { text, after, end });
        let spaces = line[end..].bytes().take_while(|&byte| byte == b' ').count();
        after = end + padding_after(text).min(spaces.saturating_sub(1));
    }
    words
}

/// `PID/TID` is the only field that perf pads on its right.
fn padding_after(word: &str) -> usize {
    match word.split_once('/') {
        Some((_, tid)) if parse_task(word).is_some() => TID_WIDTH.saturating_sub(tid.len()),
        _ => 0,
    }
}

impl<'a> Heading<'a> {
    /// Any line parses, if only as a name. `is_padded` says that the fields have perf's widths.
    pub fn parse(line: &'a str, is_padded: bool) -> Self {
        let words = split_words(line);
        let mut heading = Self::default();
        let (mut before, mut after);
        if let Some(at) = find_time(&words) {
            heading.time = parse_time(words[at].text);
            before = &words[..at];
            after = &words[at + 1..];
            heading.take_period_and_event(&mut after);
            take_date(&mut before);
        } else {
            let event = find_event(&words);
            let address = || words.iter().rposition(Word::is_padded_address);
            (before, after) = words.split_at(event.or_else(address).unwrap_or(words.len()));
            if event.is_some() {
                heading.take_period_and_event(&mut after);
            }
            heading.period = take_last_period(&mut before, is_padded);
        }
        heading.take_cpu_and_task(&mut before);
        if let Some(last) = before.last() {
            heading.name = line[..last.end].trim_ascii_start();
        }
        heading.frame = find_frame(line, after);
        heading
    }

    fn take_period_and_event(&mut self, words: &mut &[Word<'a>]) {
        if let [period, rest @ ..] = *words
            && period.may_be_period()
            && (!period.is_padded_address() || rest.first().is_some_and(Word::is_event))
        {
            self.period = period.text.parse().ok();
            *words = rest;
        }
        if let [event, rest @ ..] = *words
            && event.is_event()
        {
            self.event = event.text.strip_suffix(':');
            *words = rest;
        }
    }

    fn take_cpu_and_task(&mut self, words: &mut &[Word<'a>]) {
        if let [rest @ .., last] = *words
            && is_mode(last.text)
            && rest.last().is_some_and(Word::is_task_or_cpu)
        {
            *words = rest;
        }
        if let [rest @ .., last] = *words
            && let Some(cpu) = parse_cpu(last.text)
        {
            self.cpu = u16::try_from(cpu).ok().map(u32::from);
            *words = rest;
        }
        if let [rest @ .., last] = *words
            && let Some(task) = parse_task(last.text)
        {
            self.task = Some(task);
            *words = rest;
        }
    }
}

/// A word such as `1.2:` may be part of a name, so one with fewer decimals than perf prints has to follow an id.
fn find_time(words: &[Word<'_>]) -> Option<usize> {
    (0..words.len()).find(|&at| {
        let text = words[at].text;
        if parse_time(text).is_none() {
            return false;
        }
        let decimals = text.bytes().rev().skip(1).take_while(u8::is_ascii_digit).count();
        DECIMALS.contains(&decimals) || (at > 0 && words[at - 1].is_task_or_cpu())
    })
}

/// For a heading without a time. A name may have a word that ends in a colon too, as `tmux: server` does.
fn find_event(words: &[Word<'_>]) -> Option<usize> {
    let is_field = |word: &Word<'_>| word.may_be_period() || (word.is_task_or_cpu() && !word.is_padded_address());
    let follows_number = |at: usize| at > 0 && is_field(&words[at - 1]);
    let ends_heading = |at: usize| words.get(at + 1).is_none_or(Word::is_padded_address);
    let is_tracepoint = |at: usize| words[at].text.trim_end_matches(':').contains(':');
    (0..words.len()).find(|&at| words[at].is_event() && (follows_number(at) || ends_heading(at) || is_tracepoint(at)))
}

/// Without a time between them, only its width tells a period from an id that follows a name such as `worker 2`.
fn take_last_period(words: &mut &[Word<'_>], is_padded: bool) -> Option<u64> {
    let (last, rest) = words.split_last()?;
    let period = last.text.parse().ok()?;
    let is_period = match rest.last() {
        _ if last.width() + usize::from(rest.is_empty()) >= PERIOD_WIDTH => true,
        Some(before) => !is_padded && before.is_task_or_cpu(),
        None => false,
    };
    if !is_period {
        return None;
    }
    *words = rest;
    Some(period)
}

/// Drops what `-F tod` prints before the time: `2024-02-29 23:59:58.000123`.
fn take_date(words: &mut &[Word<'_>]) {
    let has_three_numbers =
        |text: &str, between: &[char]| text.split(between).filter(|part| is_number(part)).count() >= 3;
    if let [rest @ .., day, clock] = *words
        && has_three_numbers(day.text, &['-'])
        && has_three_numbers(clock.text, &[':', '.'])
    {
        *words = rest;
    }
}

/// `words` follow the event. A tracepoint's arguments or a data address may come before the frame.
fn find_frame<'a>(line: &'a str, words: &[Word<'a>]) -> Option<FrameLine<'a>> {
    let at = words.iter().rposition(Word::is_padded_address).unwrap_or(0);
    let word = words.get(at)?;
    let frame = FrameLine::parse(&line[word.after..])?;
    let is_sure = word.is_padded_address() && words[..at].iter().all(Word::is_padded_address);
    // An argument may be a number with something in parentheses after it, but that is no path.
    let has_path = frame.module.is_some_and(|module| module.contains(['/', '[']));
    (is_sure || has_path).then_some(frame)
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// What `-F misc` prints: `K` for the kernel, `U` for user code, and so on.
fn is_mode(text: &str) -> bool {
    text.len() <= 3 && text.chars().all(|letter| "KUHGgMESp".contains(letter))
}

fn parse_time(word: &str) -> Option<Time> {
    let (seconds, fraction) = word.strip_suffix(':')?.split_once('.')?;
    if !is_number(seconds) || !is_number(fraction) {
        return None;
    }
    let missing_decimals = DECIMALS.end().checked_sub(fraction.len())?;
    let nanoseconds = fraction.parse::<u64>().ok()? * 10_u64.pow(missing_decimals as u32);
    let whole = seconds.parse::<u64>().ok()?.checked_mul(NANOSECONDS_IN_A_SECOND)?;
    Some(Time::from_nanos(whole.checked_add(nanoseconds)?))
}

/// `-1` stands for a task that was reaped, or a CPU that is not known.
fn parse_id(text: &str) -> Option<u32> {
    match text {
        "-1" | "-01" => Some(u32::MAX),
        _ if is_number(text) => text.parse().ok(),
        _ => None,
    }
}

/// The text does not say whether a single id is the process's or the thread's, so it stands for both.
fn parse_task(word: &str) -> Option<Task> {
    let (pid, tid) = word.split_once('/').unwrap_or((word, word));
    Some(Task { pid: Pid(parse_id(pid)?), tid: Tid(parse_id(tid)?) })
}

fn parse_cpu(word: &str) -> Option<u32> {
    parse_id(word.strip_prefix('[')?.strip_suffix(']')?)
}

//! Prints plain tables one after another, for a pipe or a file.

use std::io::{self, Write};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};

use super::ending::{Ending, Limits};
use super::feed::{Feed, News, report_save};
use super::window::Window;
use crate::base::text::{counted, printable};
use crate::cli::recording::Recording;
use crate::cli::ui::shorten::{clip, shorten};
use crate::cli::ui::table::Table;
use crate::cli::ui::{Console, stdout};
use crate::{Error, Result};

const FUNCTIONS: usize = 15;
/// With waits, the rest of the table goes to the functions that wait most.
const WORKING_FUNCTIONS: usize = 10;
const THREADS: usize = 5;
const OTHER_SERIES: usize = 3;
const WIDTH_WITHOUT_TERMINAL: usize = 160;

/// The headline, the busiest threads and the hottest functions.
pub(super) fn table(window: &Window) -> String {
    let width = stdout::width().unwrap_or(WIDTH_WITHOUT_TERMINAL);
    let mut headline = printable(&window.headline()).into_owned();
    if let Some(others) = other_series(window) {
        headline = format!("{headline}\n{}", clip(&others, width));
    }
    if window.threads.is_empty() {
        return format!("{headline}\n\n");
    }
    format!("{headline}\n{}\n{}\n", clip(&threads(window), width), functions(window, width))
}

/// The events with the most samples, besides the one that is shown.
fn other_series(window: &Window) -> Option<String> {
    let others = window.other_series();
    let mut entries = Vec::new();
    for &(event, samples) in others.iter().take(OTHER_SERIES) {
        entries.push(format!("{} of {event}", counted(samples, "sample")));
    }
    if others.len() > OTHER_SERIES {
        entries.push(format!("and {} more", others.len() - OTHER_SERIES));
    }
    (!entries.is_empty()).then(|| format!("also: {}", entries.join(", ")))
}

fn threads(window: &Window) -> String {
    let mut entries = Vec::new();
    for thread in window.threads.iter().take(THREADS) {
        entries.push(format!("{:.1}% {} ({})", window.usage(thread.weight.on_cpu), thread.name, thread.tid));
    }
    if window.threads.len() > THREADS {
        entries.push(format!("and {} more", window.threads.len() - THREADS));
    }
    format!("threads: {}", entries.join(", "))
}

fn functions(window: &Window, width: usize) -> String {
    let mut rows = window.functions(None);
    rows.sort_by(|a, b| b.own.total_cmp(&a.own));
    let mut headings = vec!["self", "total"];
    if window.has_waits() {
        headings.push("off CPU");
        let working = rows.iter().take(WORKING_FUNCTIONS).filter(|row| row.own > 0.0).count();
        rows[working..].sort_by(|a, b| b.off_cpu.total_cmp(&a.off_cpu));
    }
    let mut table = Table::new(&headings, "function");
    for row in rows.iter().take(FUNCTIONS) {
        table.push([row.own, row.total, row.off_cpu].map(|share| format!("{share:.1}%")), &row.name);
    }
    table.render(Some(width), shorten)
}

/// Returns once sampling is over or the reader has left.
pub(super) fn run(
    recording: &mut Recording,
    feed: &mut Feed,
    length: Duration,
    limits: Limits,
    console: Console,
) -> Result<()> {
    // A reader that has stopped reading, as a pager does, gets the newest table when it goes on.
    let mut unsent = None;
    let mut is_over = false;
    loop {
        if !is_over && recording.is_over() {
            is_over = true;
            if !recording.was_signalled() && limits.ending(recording) == Ending::TargetExited {
                console.say(Ending::TargetExited.text());
            }
            recording.end();
            feed.end();
        }
        console.warn_of_each(recording.new_warnings());
        for news in feed.poll(recording, length)? {
            match news {
                News::Window(window) => {
                    feed.series = feed.series.or_else(|| window.first_series());
                    unsent = Some(table(&window.showing(feed.series.unwrap_or_default())));
                }
                News::Saved(outcome) => report_save(outcome, console),
            }
        }

        // After a signal, the last table is printed only if the reader takes it at once.
        let is_last_turn = feed.is_finished() && (unsent.is_none() || recording.was_signalled());
        let timeout = if is_last_turn { Duration::ZERO } else { feed.longest_sleep() };
        let wanted = if unsent.is_some() { PollFlags::OUT } else { PollFlags::empty() };
        let events = recording.signals.wait_with(PollFd::new(&io::stdout(), wanted), timeout);
        let has_reader_left = !PollFlags::OUT.contains(events);
        if has_reader_left {
            return Ok(());
        }
        if events.contains(PollFlags::OUT)
            && let Some(text) = unsent.take()
        {
            match io::stdout().write_all(text.as_bytes()) {
                Ok(()) => {}
                Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
                Err(cause) => return Err(Error::io("write to stdout", &cause)),
            }
        }
        if is_last_turn {
            return Ok(());
        }
    }
}

//! Prints plain tables one after another, for a pipe or a file.

use std::io::{self, Write};
use std::time::Duration;

use super::feed::{Feed, News};
use super::window::Window;
use super::{EXITED, Limits};
use crate::base::text::printable;
use crate::cli::recording::Recording;
use crate::cli::signals::interest;
use crate::cli::{Console, table};
use crate::{Error, Result};

const FUNCTIONS: usize = 15;
const THREADS: usize = 5;
const WIDTH: usize = 160;

/// The headline, the busiest threads and the hottest functions.
pub(super) fn table(window: &Window) -> String {
    let width = table::terminal_size(&io::stdout()).map_or(WIDTH, |(columns, _)| columns);
    let mut text = format!("{}\n", printable(&window.headline()));
    if window.threads.is_empty() {
        return text + "\n";
    }
    let threads = window.threads.iter().take(THREADS);
    let threads: Vec<_> =
        threads.map(|row| format!("{:.1}% {} ({})", window.usage(row.on_cpu), row.name, row.tid)).collect();
    let rest = window.threads.len() - threads.len();
    let rest = if rest > 0 { format!(", and {rest} more") } else { String::new() };
    text += &format!("{}\n", table::clip(&format!("threads: {}{rest}", threads.join(", ")), width));

    let mut rows = window.functions(None);
    rows.sort_by(|a, b| b.own.total_cmp(&a.own));
    // With waits, the last third of the table goes to the functions that wait most.
    let working = rows.iter().take(FUNCTIONS * 2 / 3).filter(|row| row.own > 0.0).count();
    if window.has_waits() {
        rows[working..].sort_by(|a, b| b.off_cpu.total_cmp(&a.off_cpu));
    }
    let columns = if window.has_waits() { 3 } else { 2 };
    let heading = (["self", "total", "off CPU"].map(String::from)[..columns].to_vec(), "function");
    let lines = rows.iter().take(FUNCTIONS).map(|row| {
        ([row.own, row.total, row.off_cpu].map(|share| format!("{share:.1}%"))[..columns].to_vec(), &*row.name)
    });
    text + &table::columns(&[heading].into_iter().chain(lines).collect::<Vec<_>>(), Some(width), table::shorten) + "\n"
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
    let (mut unsent, mut is_over) = (None, false);
    loop {
        if !is_over && recording.is_over() {
            is_over = true;
            if !recording.was_signalled() && !limits.is_time_up(recording) {
                console.say(EXITED);
            }
            recording.end();
            feed.end();
        }
        recording.new_warnings().iter().for_each(|warning| console.warn(warning));
        match feed.poll(recording, length)? {
            Some(News::Window(window)) => unsent = Some(table(&window)),
            Some(News::Saved(outcome)) => super::report_save(outcome, console),
            None => {}
        }
        let is_last_call = feed.is_spent() && (unsent.is_none() || recording.was_signalled());
        let mut events = vec![interest(&io::stdout(), if unsent.is_some() { libc::POLLOUT } else { 0 })];
        recording.signals.wait_with(&mut events, if is_last_call { Duration::ZERO } else { feed.patience() });
        if events[0].revents & !libc::POLLOUT != 0 {
            return Ok(());
        }
        match unsent.take_if(|_| events[0].revents != 0).map(|text| io::stdout().write_all(text.as_bytes())) {
            Some(Err(cause)) if cause.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
            Some(Err(cause)) => return Err(Error::io("write to stdout", &cause)),
            _ if is_last_call => return Ok(()),
            _ => {}
        }
    }
}

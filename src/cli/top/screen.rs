//! The live screen's loop: takes windows from the feed and keys from the terminal, and draws.

use std::fs::File;

use super::capture::Capture;
use super::draw::draw;
use super::feed::{Feed, News};
use super::model::{Action, Model, Page};
use super::terminal::Terminal;
use super::{EXITED, Limits, plain, report_save};
use crate::cli::recording::Recording;
use crate::cli::{Console, table};
use crate::{Error, Result};

const TIME_IS_UP: &str = "the time is up";
/// How many saves are recalled on leaving.
const MAX_SAVES: usize = 100;

/// Returns when the user leaves, a signal comes or the time is up, having printed what should outlast the screen.
pub(super) fn run(
    keyboard: File,
    mut model: Model,
    recording: &mut Recording,
    feed: &mut Feed,
    capture: &Capture,
    limits: Limits,
    console: Console,
) -> Result<()> {
    let mut saves = Vec::new();
    let outcome = show(keyboard, &mut model, recording, feed, capture, limits, &mut saves);
    capture.release();
    let last = model.window.as_ref().filter(|_| model.ending == Some(TIME_IS_UP)).map(plain::table);
    // This fails only if the terminal has hung up.
    let _ = table::print(&last.unwrap_or_default());
    model.warnings.iter().for_each(|warning| console.warn(warning));
    saves.into_iter().for_each(|outcome| report_save(outcome, console));
    outcome
}

fn show(
    keyboard: File,
    model: &mut Model,
    recording: &mut Recording,
    feed: &mut Feed,
    capture: &Capture,
    limits: Limits,
    saves: &mut Vec<Result<String>>,
) -> Result<()> {
    let failure = |cause| Error::io("use the terminal", &cause);
    let has_color = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let mut terminal = Terminal::take(keyboard, &recording.signals).map_err(failure)?;
    loop {
        if model.ending.is_none() && recording.is_over() {
            if recording.was_signalled() {
                return Ok(());
            }
            model.ending = Some(if limits.is_time_up(recording) { TIME_IS_UP } else { EXITED });
            model.notice = Some("these are the last numbers; q quits, w saves, m shows any output".into());
            recording.end();
            feed.end();
        } else if model.ending.is_some() && recording.signals.take_stop() {
            return Ok(());
        }
        feed.is_frozen = model.is_paused && model.window.is_some();
        match feed.poll(recording, model.length)? {
            Some(News::Window(window)) => model.show(*window),
            Some(News::Saved(outcome)) => {
                let text = outcome.as_ref().map_or_else(|error| format!("error: {error}"), String::clone);
                model.notice = Some(text.replace("\n ", ";"));
                saves.drain(..saves.len().saturating_sub(MAX_SAVES - 1));
                saves.push(outcome);
            }
            None => {}
        }
        if model.ending == Some(TIME_IS_UP) && feed.is_spent() {
            return Ok(());
        }
        model.warnings.extend(recording.new_warnings());
        if model.page == Some(Page::Messages) {
            model.output = capture.lines();
        }
        let drawn = terminal.draw(|screen| draw(model, has_color, screen));
        let Some(keys) = terminal.wait(&recording.signals, feed.patience()).map_err(failure)? else { return Ok(()) };
        drawn.map_err(failure)?;
        for key in keys {
            match model.press(key) {
                Some(Action::Quit) => return Ok(()),
                Some(Action::Save) => (feed.wants_save, model.notice) = (true, Some("saving…".into())),
                Some(Action::Redraw) => terminal.forget_screen(),
                Some(Action::ChangeWindow) => feed.wants_cut = true,
                None => {}
            }
        }
    }
}

//! The live screen's loop: takes windows from the feed and keys from the terminal, and draws.

use std::collections::VecDeque;
use std::fs::File;

use super::capture::Capture;
use super::draw::{Colors, draw};
use super::ending::{Ending, Limits};
use super::feed::{Feed, News, report_save};
use super::model::{Action, Model, Page};
use super::plain;
use super::terminal::Terminal;
use crate::cli::recording::Recording;
use crate::cli::ui::{Console, stdout};
use crate::{Error, Result};

/// How many saves are recalled on leaving.
const MAX_SAVES: usize = 100;

pub(super) struct Screen<'a> {
    model: Model,
    recording: &'a mut Recording,
    feed: &'a mut Feed,
    capture: &'a Capture,
    limits: Limits,
    saves: VecDeque<Result<String>>,
}

impl<'a> Screen<'a> {
    pub fn new(
        model: Model,
        recording: &'a mut Recording,
        feed: &'a mut Feed,
        capture: &'a Capture,
        limits: Limits,
    ) -> Self {
        Self { model, recording, feed, capture, limits, saves: VecDeque::new() }
    }

    /// Returns when the user leaves, a signal comes or the time is up, having printed what should outlast the screen.
    pub fn run(mut self, keyboard: File, console: Console) -> Result<()> {
        let outcome = self.show(keyboard);
        self.capture.release();
        if self.model.ending == Some(Ending::TimeIsUp)
            && let Some(window) = &self.model.window
        {
            // This fails only if the terminal has hung up.
            let _ = stdout::print(&plain::table(window));
        }
        console.warn_of_each(&self.model.warnings);
        for save in self.saves {
            report_save(save, console);
        }
        outcome
    }

    fn show(&mut self, keyboard: File) -> Result<()> {
        let failure = |cause| Error::io("use the terminal", &cause);
        let colors = Colors::from_env();
        let mut terminal = Terminal::take(keyboard, &self.recording.signals).map_err(failure)?;
        loop {
            if self.model.ending.is_none() && self.recording.is_over() {
                if self.recording.was_signalled() {
                    return Ok(());
                }
                self.end_sampling();
            } else if self.model.ending.is_some() && self.recording.signals.take_stop() {
                return Ok(());
            }
            self.take_news()?;
            if self.model.ending == Some(Ending::TimeIsUp) && self.feed.is_finished() {
                return Ok(());
            }
            self.take_messages();

            let drawn = terminal.draw(|screen| draw(&mut self.model, colors, screen));
            let keys = terminal.wait(&self.recording.signals, self.feed.longest_sleep()).map_err(failure)?;
            // If the terminal is gone, it is no error that drawing failed.
            let Some(keys) = keys else { return Ok(()) };
            drawn.map_err(failure)?;
            for key in keys {
                match self.model.press(key) {
                    Some(Action::Quit) => return Ok(()),
                    Some(Action::Save) => {
                        self.feed.wants_save = true;
                        self.model.notice = Some("saving…".into());
                    }
                    Some(Action::Redraw) => terminal.forget_screen(),
                    Some(Action::ChangeWindow) => self.feed.wants_cut = true,
                    None => {}
                }
            }
        }
    }

    fn end_sampling(&mut self) {
        self.model.ending = Some(self.limits.ending(self.recording));
        self.model.notice = Some("these are the last numbers; q quits, w saves, m shows any output".into());
        self.recording.end();
        self.feed.end();
    }

    fn take_news(&mut self) -> Result<()> {
        self.feed.is_frozen = self.model.is_paused && self.model.window.is_some();
        self.feed.series = self.model.series;
        for news in self.feed.poll(self.recording, self.model.length)? {
            match news {
                News::Window(window) => self.model.show(*window),
                News::Saved(outcome) => self.note_save(outcome),
            }
        }
        Ok(())
    }

    fn note_save(&mut self, outcome: Result<String>) {
        let text = match &outcome {
            Ok(saved) => saved.clone(),
            Err(error) => format!("error: {error}"),
        };
        self.model.notice = Some(text.replace("\n ", ";"));
        if self.saves.len() == MAX_SAVES {
            self.saves.pop_front();
        }
        self.saves.push_back(outcome);
    }

    fn take_messages(&mut self) {
        self.model.warnings.extend(self.recording.new_warnings());
        if self.model.page == Some(Page::Messages) {
            self.model.output = self.capture.lines();
        }
    }
}

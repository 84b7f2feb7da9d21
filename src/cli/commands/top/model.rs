//! What the screen shows, and what each key does to that.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::ending::Ending;
use super::keys::Key;
use super::search::Search;
use super::window::{Direction, FunctionRow, Neighbour, Neighbours, TimeKind, Window};
use crate::analysis::threads::{CurrentThread, SplitWeight};
use crate::base::Tid;
use crate::profile::SeriesId;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Sort {
    #[default]
    Own,
    Total,
    OffCpu,
    Name,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Pane {
    #[default]
    Functions,
    Threads,
    Callers,
    Callees,
}

impl Pane {
    fn next(self) -> Self {
        match self {
            Self::Functions => Self::Threads,
            Self::Threads => Self::Callers,
            Self::Callers => Self::Callees,
            Self::Callees => Self::Functions,
        }
    }

    fn previous(self) -> Self {
        match self {
            Self::Functions => Self::Callees,
            Self::Threads => Self::Functions,
            Self::Callers => Self::Threads,
            Self::Callees => Self::Callers,
        }
    }

    pub fn lists_neighbours(self) -> bool {
        matches!(self, Self::Callers | Self::Callees)
    }
}

/// Text that covers the panes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Page {
    Help,
    Messages,
}

/// What a key asks of the program, beyond a change to the model.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Action {
    Quit,
    Save,
    Redraw,
    ChangeWindow,
}

const MAX_FILTER_BYTES: usize = 200;
/// The lengths that `+` and `-` step through.
const WINDOW_SECONDS: [u64; 9] = [1, 2, 5, 10, 30, 60, 120, 300, 600];

#[derive(Default)]
pub(super) struct Model {
    pub window: Option<Window>,
    pub series: Option<SeriesId>,
    /// How far back the window should reach, and how far it can.
    pub length: Duration,
    pub history: Duration,
    pub is_paused: bool,
    /// Why sampling has ended.
    pub ending: Option<Ending>,
    pub warnings: Vec<String>,
    /// The last lines that a launched command printed.
    pub output: Vec<String>,
    /// Shown until the next key.
    pub notice: Option<String>,

    pub pane: Pane,
    pub page: Option<Page>,
    pub page_top: usize,
    /// The first row that each pane shows, and how many rows the focused one has room for.
    pub tops: [usize; 4],
    pub page_rows: usize,
    pub sort: Sort,
    pub filter: String,
    pub is_typing: bool,

    /// Choices go by name and id, so that they stay put as rows change places. With none, the first row stands in.
    chosen: Option<String>,
    chosen_neighbour: Option<String>,
    pub thread: Option<CurrentThread>,

    pub threads: Vec<CurrentThread>,
    pub functions: Vec<FunctionRow>,
    /// The selected function's callers and callees.
    pub neighbours: Neighbours,
}

impl Model {
    pub fn new(length: Duration, history: Duration, series: Option<SeriesId>) -> Self {
        Self { length, history, series, ..Self::default() }
    }

    pub fn show(&mut self, window: Window) {
        self.series = self.series.or_else(|| window.first_series());
        let window = window.showing(self.series.unwrap_or_default());
        if self.sort == Sort::OffCpu && !window.has_waits() {
            self.sort = Sort::Own;
        }
        let places: FxHashMap<_, _> = self.threads.iter().enumerate().map(|(at, row)| (row.tid, at)).collect();
        self.threads.clone_from(&window.threads);
        if let Some(picked) = &self.thread
            && self.threads.iter().all(|row| row.tid != picked.tid)
        {
            self.threads.push(CurrentThread { weight: SplitWeight::default(), ..picked.clone() });
        }
        // A list that reshuffles every second is hard to pick from.
        if self.pane == Pane::Threads {
            self.threads.sort_by_key(|row| places.get(&row.tid).copied().unwrap_or(usize::MAX));
        }
        self.window = Some(window);
        self.list_functions();
        self.list_neighbours();
    }

    pub fn has_several_series(&self) -> bool {
        self.window.as_ref().is_some_and(Window::has_several_series)
    }

    /// The filter, the picked thread and the selected function stay as they are.
    fn step_series(&mut self, direction: Direction) {
        if let Some(series) = self.window.as_ref().and_then(|window| window.series_beside(direction))
            && let Some(window) = self.window.take()
        {
            self.series = Some(series);
            self.show(window);
        } else {
            self.notice = Some("no other event has samples in this stretch".into());
        }
    }

    fn tid(&self) -> Option<Tid> {
        self.thread.as_ref().map(|thread| thread.tid)
    }

    fn list_functions(&mut self) {
        let Some(window) = &self.window else { return };
        let mut rows = window.functions(self.tid());
        if !self.filter.is_empty() {
            let search = Search::among(rows.iter().map(|row| &*row.name), &self.filter);
            rows.retain(|row| search.finds(&row.name));
        }
        // The chosen function stays listed when it has gone quiet.
        if let Some(name) = &self.chosen
            && rows.iter().all(|row| row.name != *name)
        {
            rows.push(FunctionRow { name: name.clone(), ..FunctionRow::default() });
        }
        rows.sort_by(|a, b| match self.sort {
            Sort::Own => b.own.total_cmp(&a.own).then(b.total.total_cmp(&a.total)),
            Sort::Total => b.total.total_cmp(&a.total),
            Sort::OffCpu => b.off_cpu.total_cmp(&a.off_cpu),
            Sort::Name => a.name.cmp(&b.name),
        });
        self.functions = rows;
    }

    fn list_neighbours(&mut self) {
        self.neighbours = match (&self.window, self.function()) {
            (Some(window), Some(function)) => window.neighbours(&function.name, self.tid(), self.neighbours_time()),
            _ => Neighbours::default(),
        };
    }

    /// Which of the selected function's time the callers and callees are of.
    pub fn neighbours_time(&self) -> TimeKind {
        match self.function() {
            Some(row) if row.off_cpu > 0.0 && (self.sort == Sort::OffCpu || row.total == 0.0) => TimeKind::OffCpu,
            _ => TimeKind::OnCpu,
        }
    }

    pub fn function(&self) -> Option<&FunctionRow> {
        self.functions.get(self.cursor(Pane::Functions))
    }

    /// The caller or callee under the cursor, while its pane has the focus.
    pub fn neighbour(&self) -> Option<&str> {
        self.neighbours_in(self.pane).get(self.cursor(self.pane)).map(|row| &*row.name)
    }

    pub fn neighbours_in(&self, pane: Pane) -> &[Neighbour] {
        match pane {
            Pane::Callers => &self.neighbours.callers,
            Pane::Callees => &self.neighbours.callees,
            Pane::Functions | Pane::Threads => &[],
        }
    }

    /// The selected row. The first of the threads' is that for all of them.
    pub fn cursor(&self, pane: Pane) -> usize {
        let found = match pane {
            Pane::Functions => {
                self.chosen.as_ref().and_then(|name| self.functions.iter().position(|row| row.name == *name))
            }
            Pane::Threads => self.threads.iter().position(|row| Some(row.tid) == self.tid()).map(|at| at + 1),
            _ => self.neighbours_in(pane).iter().position(|row| Some(&row.name) == self.chosen_neighbour.as_ref()),
        };
        found.unwrap_or(0)
    }

    pub fn press(&mut self, key: Key) -> Option<Action> {
        self.notice = None;
        let page = self.page_rows.max(1) as isize;
        match key {
            Key::Redraw => return Some(Action::Redraw),
            Key::Char(letter) if self.is_typing => {
                if self.filter.len() < MAX_FILTER_BYTES {
                    self.filter.push(letter);
                }
                self.choose(None);
            }
            Key::Up | Key::Char('k') => self.step(-1),
            Key::Down | Key::Char('j') => self.step(1),
            Key::PageUp => self.step(-page),
            Key::PageDown => self.step(page),
            Key::Home | Key::Char('g') => self.step(isize::MIN),
            Key::End | Key::Char('G') => self.step(isize::MAX),
            Key::Char('q' | 'Q') => return Some(Action::Quit),
            // Any other key closes a page.
            _ if self.page.is_some() => self.page = None,
            Key::Backspace if self.is_typing => {
                self.filter.pop();
                self.choose(None);
            }
            Key::ClearLine if self.is_typing => {
                self.filter.clear();
                self.choose(None);
            }
            Key::Enter if self.is_typing => self.is_typing = false,
            Key::Enter => self.follow(),
            Key::Escape => self.undo(),
            Key::NextPane => self.focus(self.pane.next()),
            Key::PreviousPane => self.focus(self.pane.previous()),
            Key::Char(letter) => return self.run_command(letter),
            Key::Backspace | Key::ClearLine => {}
        }
        None
    }

    fn run_command(&mut self, letter: char) -> Option<Action> {
        match letter {
            't' if self.pane == Pane::Threads => self.focus(Pane::Functions),
            't' => self.focus(Pane::Threads),
            '/' => {
                self.pane = Pane::Functions;
                self.is_typing = true;
            }
            'e' if self.has_several_series() => self.step_series(Direction::Forward),
            'E' if self.has_several_series() => self.step_series(Direction::Back),
            's' => self.sort_by_next(),
            'p' | ' ' => self.is_paused = !self.is_paused,
            'w' => return Some(Action::Save),
            '+' | '=' => return Some(self.resize_window(self.longer_window())),
            '-' => return Some(self.resize_window(self.shorter_window())),
            '?' | 'h' => self.open(Page::Help),
            'm' => self.open(Page::Messages),
            _ => self.notice = Some("to filter by name, press / first; ? lists the keys".into()),
        }
        None
    }

    fn open(&mut self, page: Page) {
        self.page = Some(page);
        self.page_top = 0;
    }

    fn focus(&mut self, pane: Pane) {
        if pane.lists_neighbours() {
            self.chosen = self.function().map(|row| row.name.clone());
        }
        self.pane = pane;
        self.is_typing = false;
        self.chosen_neighbour = None;
    }

    fn step(&mut self, rows: isize) {
        if self.page.is_some() {
            self.page_top = self.page_top.saturating_add_signed(rows);
            return;
        }
        let wanted = self.cursor(self.pane).saturating_add_signed(rows);
        let within = |length: usize| wanted.min(length.saturating_sub(1));
        match self.pane {
            Pane::Functions => {
                self.chosen = self.functions.get(within(self.functions.len())).map(|row| row.name.clone());
                self.list_neighbours();
            }
            Pane::Threads => {
                self.thread = self.thread_in_row(within(self.threads.len() + 1)).cloned();
                self.choose(None);
            }
            pane => {
                let rows = self.neighbours_in(pane);
                self.chosen_neighbour = rows.get(within(rows.len())).map(|row| row.name.clone());
            }
        }
    }

    /// Lists everything again, for a new choice of thread, filter or order.
    fn choose(&mut self, function: Option<String>) {
        self.chosen = function;
        self.chosen_neighbour = None;
        self.list_functions();
        self.list_neighbours();
    }

    /// `None` for the first row, which stands for all threads.
    pub fn thread_in_row(&self, row: usize) -> Option<&CurrentThread> {
        self.threads.get(row.checked_sub(1)?)
    }

    fn follow(&mut self) {
        match self.pane {
            Pane::Functions => self.focus(Pane::Callers),
            Pane::Threads => self.focus(Pane::Functions),
            Pane::Callers | Pane::Callees => {
                let rows = self.window.as_ref().map(|window| window.functions(self.tid())).unwrap_or_default();
                if let Some(row) = rows.into_iter().find(|row| Some(&*row.name) == self.neighbour()) {
                    self.filter.clear();
                    self.choose(Some(row.name));
                }
            }
        }
    }

    /// Takes back one choice: the filter, else the focus, else the thread and the selection.
    fn undo(&mut self) {
        if self.is_typing || !self.filter.is_empty() {
            self.is_typing = false;
            self.filter.clear();
            self.choose(self.chosen.clone());
        } else if self.pane.lists_neighbours() {
            self.focus(Pane::Functions);
        } else {
            self.pane = Pane::Functions;
            self.thread = None;
            self.choose(None);
        }
    }

    fn sort_by_next(&mut self) {
        self.sort = match self.sort {
            Sort::Own => Sort::Total,
            Sort::Total if self.window.as_ref().is_some_and(Window::has_waits) => Sort::OffCpu,
            Sort::Total | Sort::OffCpu => Sort::Name,
            Sort::Name => Sort::Own,
        };
        self.choose(None);
    }

    fn longer_window(&self) -> Duration {
        WINDOW_SECONDS.into_iter().map(Duration::from_secs).find(|&length| length > self.length).unwrap_or(self.length)
    }

    fn shorter_window(&self) -> Duration {
        WINDOW_SECONDS.into_iter().map(Duration::from_secs).rfind(|&length| length < self.length).unwrap_or(self.length)
    }

    fn resize_window(&mut self, length: Duration) -> Action {
        self.length = length.min(self.history);
        let limit = if self.length == self.history { ", all that --history keeps" } else { "" };
        self.notice = Some(format!("showing up to the last {} s{limit}", self.length.as_secs_f64()));
        Action::ChangeWindow
    }
}

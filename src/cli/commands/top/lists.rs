//! What each pane lists: its title, its heading and its rows.

use ratatui::style::Color;
use ratatui::text::{Line, Span};

use super::model::{Model, Pane, Sort};
use super::window::{TimeKind, Window};
use crate::base::text::printable;
use crate::cli::ui::shorten::{clip, shorten};

/// A function's own share is red from the first of these percentages, and yellow from the second.
const HOT_PERCENT: f64 = 10.0;
const WARM_PERCENT: f64 = 2.0;
/// From here on a percentage rounds to four digits, which leaves no room for a decimal.
const FOUR_DIGIT_PERCENT: f64 = 999.95;

/// What a pane holds. Only the rows that show are ever made.
pub(super) struct List<'a> {
    model: &'a Model,
    window: &'a Window,
    pane: Pane,
}

impl<'a> List<'a> {
    /// `None` until there is a window.
    pub fn of(pane: Pane, model: &'a Model) -> Option<Self> {
        Some(Self { model, window: model.window.as_ref()?, pane })
    }

    pub fn title(&self) -> String {
        let of_waits = if self.model.neighbours_time() == TimeKind::OffCpu { ", off CPU" } else { "" };
        match self.pane {
            Pane::Functions => self.functions_title(),
            Pane::Threads => format!("Threads: {}", self.window.threads.len()),
            Pane::Callers => format!("Callers{of_waits}"),
            Pane::Callees => format!("Callees{of_waits}"),
        }
    }

    pub fn heading(&self) -> Option<String> {
        match self.pane {
            Pane::Functions => Some(self.functions_heading()),
            Pane::Threads => Some(self.threads_heading()),
            Pane::Callers | Pane::Callees => None,
        }
    }

    pub fn row_count(&self) -> usize {
        match self.pane {
            Pane::Functions => self.model.functions.len(),
            // The first row is for all threads.
            Pane::Threads => self.model.threads.len() + 1,
            Pane::Callers | Pane::Callees => self.model.neighbours_in(self.pane).len(),
        }
    }

    pub fn row(&self, at: usize, width: usize) -> Line<'static> {
        match self.pane {
            Pane::Functions => self.function_row(at, width),
            Pane::Threads => self.thread_row(at, width).into(),
            Pane::Callers | Pane::Callees => {
                let neighbour = &self.model.neighbours_in(self.pane)[at];
                named(vec![share(neighbour.share).into()], &neighbour.name, width)
            }
        }
    }

    /// What stands in place of the rows when there are none.
    pub fn placeholder(&self) -> &'static str {
        if self.pane != Pane::Functions {
            " none"
        } else if !self.model.filter.is_empty() {
            " nothing matches; Esc drops the filter"
        } else if self.window.has_waits() || !self.window.is_timed() {
            " no samples"
        } else {
            " idle; --off-cpu shows where it waits"
        }
    }

    fn functions_title(&self) -> String {
        let mut title = String::from("Functions");
        if let Some(thread) = &self.model.thread {
            title += &format!(" of {} ({})", thread.name, thread.tid);
        }
        if !self.model.filter.is_empty() {
            title += &format!(" with \"{}\"", self.model.filter);
        }
        title
    }

    fn functions_heading(&self) -> String {
        let label = |sort, name: &str| if self.model.sort == sort { format!("▼{name}") } else { name.to_owned() };
        let mut heading = format!("{:>6} {:>6} ", label(Sort::Own, "self"), label(Sort::Total, "total"));
        if self.window.has_waits() {
            heading += &format!("{:>6} ", label(Sort::OffCpu, "off"));
        }
        format!("{heading} {}", label(Sort::Name, "function"))
    }

    fn function_row(&self, at: usize, width: usize) -> Line<'static> {
        let row = &self.model.functions[at];
        let heat = match row.own {
            HOT_PERCENT.. => Color::Red,
            WARM_PERCENT.. => Color::Yellow,
            _ => Color::Reset,
        };
        let mut figures = vec![Span::styled(share(row.own), heat), share(row.total).into()];
        if self.window.has_waits() {
            figures.push(Span::styled(share(row.off_cpu), Color::Blue));
        }
        named(figures, &row.name, width)
    }

    fn threads_heading(&self) -> String {
        let usage = if self.window.is_timed() { "   CPU" } else { " share" };
        let off_cpu = if self.window.has_waits() { " off " } else { "" };
        format!("{usage} {off_cpu}thread")
    }

    fn thread_row(&self, at: usize, width: usize) -> String {
        let Some(thread) = self.model.thread_in_row(at) else {
            let on_cpu = self.model.threads.iter().map(|thread| thread.weight.on_cpu).sum();
            let off_cpu = if self.window.has_waits() { "     " } else { "" };
            return format!("{}{off_cpu}all threads", self.usage(on_cpu));
        };
        let mut figures = self.usage(thread.weight.on_cpu);
        if self.window.has_waits() {
            figures += &format!("{:3.0}% ", self.window.usage(thread.weight.off_cpu));
        }
        let room = width.saturating_sub(figures.len());
        let name = printable(&thread.name);
        let tid = thread.tid.to_string();
        // The threads of a pool differ only in their ids, so the name is cut first.
        let name_width = room.saturating_sub(tid.len() + " ".len());
        format!("{figures}{:name_width$} {tid}", clip(&name, name_width))
    }

    fn usage(&self, weight: u64) -> String {
        let usage = self.window.usage(weight);
        if usage >= FOUR_DIGIT_PERCENT { format!("{usage:5.0}% ") } else { share(usage) }
    }
}

fn share(percent: f64) -> String {
    if percent > 0.0 { format!("{percent:5.1}% ") } else { "     - ".into() }
}

/// Figures, and a name in what room they leave.
fn named(mut figures: Vec<Span<'static>>, name: &str, width: usize) -> Line<'static> {
    let room = width.saturating_sub(figures.iter().map(Span::width).sum::<usize>() + 1);
    figures.push(format!(" {}", shorten(name, room)).into());
    figures.into()
}

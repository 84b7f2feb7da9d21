//! Draws the model on a screen of any size.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Paragraph, Widget, Wrap};

use super::lists::List;
use super::model::{Model, Page, Pane};
use super::window::Window;
use crate::base::text::printable;
use crate::cli::ui::shorten::{clip, shorten};
use crate::cli::ui::summary::overview;

const HELP: &str = "\
↑ ↓ PgUp PgDn  move; also j, k, Home and End
Tab ← →        go to the next pane
t              go to the threads, where moving picks one
Enter          go to the callers; on a caller or callee, select it
/              filter functions by a regex, as you type
Esc            drop the filter, then the picked thread and the selection
s              sort by self, total, off CPU or name
p Space        pause the screen; sampling goes on
+ -            look further or less far back
w              write the profile so far to a file
m              warnings, and what a launched command printed
q              quit

self   share of CPU time in the function itself
total  share of CPU time in it and in all that it calls
off    with --off-cpu, its share of the time blocked or preempted
Callers and callees have their share of the selected function's total.
A thread's figures are percentages of one CPU.
For an event that is no clock, all are shares of its count.";

/// These two are shown only when several events are sampled.
const SERIES_HELP: &str = "e E            show the next event, or the one before";
const SERIES_KEY: (&str, &str) = ("e", "event");

const KEYS: [(&str, &str); 8] = [
    ("q", "quit"),
    ("?", "help"),
    ("/", "filter"),
    ("Tab", "pane"),
    ("s", "sort"),
    ("p", "pause"),
    ("w", "save"),
    ("m", "messages"),
];

const ACCENT: Style = Style::new().fg(Color::Cyan).bold();
const ALERT: Style = Style::new().fg(Color::Yellow).bold();

const TITLE: &str = "nperf top  ";
/// With more than one stack in this many cut, the headline is shown as an alert.
const POOR_CUT_RATIO: u64 = 10;

// The sizes from which the screen, or a pane, has room for more.
const LEAST_HEIGHT_FOR_WARNING: u16 = 10;
const LEAST_WIDTH_FOR_ALL_PANES: u16 = 60;
const LEAST_HEIGHT_FOR_ALL_PANES: u16 = 12;
const LEAST_HEIGHT_FOR_LONG_NAME: u16 = 36;
const LEAST_WIDTH_FOR_POSITION: u16 = 20;
const LEAST_HEIGHT_FOR_POSITION: u16 = 3;

// The side panes take a part of the screen, up to these sizes.
const MAX_NEIGHBOURS_HEIGHT: u16 = 12;
const MAX_THREADS_WIDTH: u16 = 32;
const MAX_THREADS_WIDTH_WITH_WAITS: u16 = 38;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Colors {
    On,
    Off,
}

impl Colors {
    pub fn from_env() -> Self {
        if std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()) { Self::On } else { Self::Off }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Border {
    Focused,
    Dim,
}

/// The model learns how far each pane is scrolled.
pub(super) fn draw(model: &mut Model, colors: Colors, screen: &mut Buffer) {
    let area = screen.area;
    let shows_warning = !model.warnings.is_empty() && area.height >= LEAST_HEIGHT_FOR_WARNING;
    let header_rows = if shows_warning { 3 } else { 2 };
    let rows = [Constraint::Length(header_rows), Constraint::Fill(1), Constraint::Length(1)];
    let [top, body, bottom] = Layout::vertical(rows).areas(area);
    header(model, top, screen);
    footer(model).render(bottom, screen);
    match model.page {
        Some(page) => text_page(model, page, body, screen),
        None => panes(model, body, screen),
    }
    if colors == Colors::Off {
        screen.set_style(area, Style::new().fg(Color::Reset));
    }
}

fn header(model: &Model, area: Rect, screen: &mut Buffer) {
    let mut lines = vec![title(model, area.width.into()), headline(model)];
    if let Some(last) = model.warnings.last() {
        let text = format!("warning ({}, m shows all): {}", model.warnings.len(), last.replace("\n ", ";"));
        lines.push(Line::styled(clip(&text, area.width.into()).into_owned(), ALERT));
    }
    Paragraph::new(lines).render(area, screen);
}

fn title(model: &Model, width: usize) -> Line<'static> {
    let mut state = String::new();
    if let Some(ending) = model.ending {
        state += &format!(" {} ", ending.text());
    }
    if model.is_paused {
        state += " paused ";
    }
    let target = model.window.as_ref().map_or("", |window| &window.profile.meta.target);
    let room = width.saturating_sub(TITLE.len() + " ".len() + state.len());
    Line::from(vec![
        Span::styled(TITLE, ACCENT),
        clip(target, room).into_owned().into(),
        " ".into(),
        Span::styled(state, ALERT.reversed()),
    ])
}

fn headline(model: &Model) -> Line<'static> {
    let Some(window) = &model.window else { return "waiting for the first samples and their names…".into() };
    let has_many_cut = window.summary.truncated_samples > window.summary.samples / POOR_CUT_RATIO;
    let style = if has_many_cut || window.profile.lost_samples() > 0 { ALERT } else { Style::new() };
    Line::styled(printable(&window.headline()).into_owned(), style)
}

fn footer(model: &Model) -> Line<'static> {
    let keys = match &model.notice {
        Some(notice) => return Line::styled(printable(notice).into_owned(), ALERT),
        None if model.page.is_some() => vec![("Esc", "back"), ("↑↓", "scroll"), ("q", "quit")],
        None if model.is_typing => vec![("Enter", "keep"), ("Esc", "drop")],
        None if model.has_several_series() => [&[SERIES_KEY], &KEYS[..]].concat(),
        None => KEYS.to_vec(),
    };
    let mut line = Line::default();
    if model.is_typing {
        line.extend([format!("filter: {}", printable(&model.filter)).into(), Span::styled(" ", ACCENT.reversed())]);
        line.push_span("  ");
    }
    for (key, job) in keys {
        line.push_span(Span::styled(key, ACCENT));
        line.push_span(format!(" {job}  "));
    }
    line
}

fn text_page(model: &mut Model, page: Page, area: Rect, screen: &mut Buffer) {
    let (title, text) = match page {
        Page::Help if model.has_several_series() => ("Keys", format!("{SERIES_HELP}\n{HELP}")),
        Page::Help => ("Keys", HELP.into()),
        Page::Messages => ("Messages", messages(model)),
    };
    let inside = frame(title, Border::Focused, area, screen);
    let lines: Vec<_> = text.lines().map(|line| Line::raw(printable(line))).collect();
    // Lines break at words, so count on filling only three quarters of each row.
    let filled_width = (usize::from(inside.width) * 3 / 4).max(1);
    let rows: usize = lines.iter().map(|line| 1 + line.width() / filled_width).sum();
    model.page_rows = inside.height.into();
    model.page_top = model.page_top.min(rows.saturating_sub(model.page_rows));
    let top = model.page_top.try_into().unwrap_or(u16::MAX);
    Paragraph::new(lines).wrap(Wrap { trim: false }).scroll((top, 0)).render(inside, screen);
}

fn messages(model: &Model) -> String {
    let mut text =
        model.window.as_ref().map(|window| overview(&window.profile, &window.summary, None)).unwrap_or_default();
    for warning in &model.warnings {
        text += &format!("\nwarning: {warning}\n");
    }
    if !model.output.is_empty() {
        text += &format!("\nThe command's output:\n{}", model.output.join("\n"));
    }
    text
}

fn panes(model: &mut Model, area: Rect, screen: &mut Buffer) {
    // A small screen has only the pane with the focus.
    if area.width < LEAST_WIDTH_FOR_ALL_PANES || area.height < LEAST_HEIGHT_FOR_ALL_PANES {
        pane(model, model.pane, area, screen);
        return;
    }
    let name_height = if area.height >= LEAST_HEIGHT_FOR_LONG_NAME { 4 } else { 2 };
    let neighbours_height = (area.height / 3).min(MAX_NEIGHBOURS_HEIGHT);
    let rows = [Constraint::Fill(1), Constraint::Length(name_height), Constraint::Length(neighbours_height)];
    let [upper, middle, lower] = Layout::vertical(rows).areas(area);
    let has_waits = model.window.as_ref().is_some_and(Window::has_waits);
    let threads_width = match has_waits {
        true => (area.width / 5 * 2).min(MAX_THREADS_WIDTH_WITH_WAITS),
        false => (area.width / 3).min(MAX_THREADS_WIDTH),
    };
    let [functions, threads] =
        Layout::horizontal([Constraint::Fill(1), Constraint::Length(threads_width)]).areas(upper);
    let [callers, callees] = Layout::horizontal([Constraint::Fill(1); 2]).areas(lower);

    pane(model, Pane::Functions, functions, screen);
    pane(model, Pane::Threads, threads, screen);
    pane(model, Pane::Callers, callers, screen);
    pane(model, Pane::Callees, callees, screen);
    selected_name(model, middle, screen);
}

/// The name under the cursor, over as many rows as it takes, with a margin of one column on each side.
fn selected_name(model: &Model, area: Rect, screen: &mut Buffer) {
    let name = model.neighbour().or(model.function().map(|row| &*row.name)).unwrap_or_default();
    let width = usize::from(area.width) - 2;
    let letters: Vec<_> = shorten(name, width * usize::from(area.height)).chars().collect();
    for (row, y) in letters.chunks(width).zip(area.top()..area.bottom()) {
        screen.set_stringn(area.x + 1, y, String::from_iter(row), width, Style::new().bold());
    }
}

/// Draws a border with a title, and returns the area inside it.
fn frame(title: &str, border: Border, area: Rect, screen: &mut Buffer) -> Rect {
    // Two corners and two spaces share the row with it.
    let title = format!(" {} ", clip(title, usize::from(area.width).saturating_sub(4)));
    let block = match border {
        Border::Focused => Block::bordered().border_style(ACCENT).title(title),
        Border::Dim => {
            Block::bordered().border_style(Style::new().dim()).title(Span::styled(title, Style::new().not_dim()))
        }
    };
    let inside = block.inner(area);
    block.render(area, screen);
    inside
}

fn pane(model: &mut Model, which: Pane, area: Rect, screen: &mut Buffer) {
    let Some(list) = List::of(which, model) else {
        frame("Functions", Border::Dim, area, screen);
        return;
    };
    let has_focus = model.pane == which;
    let inside = frame(&list.title(), if has_focus { Border::Focused } else { Border::Dim }, area, screen);
    let mut rows: Vec<_> = inside.rows().filter(|row| row.width > 0).collect();
    if rows.len() > 1
        && let Some(heading) = list.heading()
    {
        Line::styled(heading, Style::new().bold()).render(rows.remove(0), screen);
    }

    let has_cursor = has_focus || !which.lists_neighbours();
    let cursor = if has_cursor { model.cursor(which) } else { 0 };
    let cursor_style = if has_focus { Style::new().fg(Color::Reset).reversed() } else { ACCENT };
    let row_count = list.row_count();
    let top = scroll_to(cursor, model.tops[which as usize], row_count, rows.len());
    for (at, &row) in (top..row_count).zip(&rows) {
        list.row(at, row.width.into()).render(row, screen);
        if has_cursor && at == cursor {
            screen.set_style(row, cursor_style);
        }
    }
    if row_count == 0
        && let Some(&row) = rows.first()
    {
        Line::styled(list.placeholder(), Style::new().dim()).render(row, screen);
    }
    if row_count > rows.len() && area.height >= LEAST_HEIGHT_FOR_POSITION && area.width >= LEAST_WIDTH_FOR_POSITION {
        let bottom_border = Rect { y: inside.bottom(), height: 1, ..inside };
        Line::raw(format!(" {}/{row_count} ", cursor + 1)).right_aligned().render(bottom_border, screen);
    }

    model.tops[which as usize] = top;
    if has_focus {
        model.page_rows = rows.len();
    }
}

/// The first row to show: as near to `top` as keeps the pane full and the cursor in it.
fn scroll_to(cursor: usize, top: usize, row_count: usize, height: usize) -> usize {
    let last_top = row_count.saturating_sub(height);
    let least_top = (cursor + 1).saturating_sub(height);
    top.min(last_top).max(least_top).min(cursor)
}

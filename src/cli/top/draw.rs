//! Draws the model on a screen of any size.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Paragraph, Widget, Wrap};

use super::model::{Model, Page, Pane, Sort};
use super::window::{ThreadRow, Window};
use crate::base::text::printable;
use crate::cli::summary::overview;
use crate::cli::table::{clip, shorten};

const HELP: &str = "\
↑ ↓ PgUp PgDn  move; also j, k, Home and End
Tab ← →        go to the next pane
t              go to the threads, where moving picks one
Enter          go to the callers; on a caller or callee, select it
/              filter functions by name, as you type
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
A thread's figures are percentages of one CPU.";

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

/// The model learns how far each pane is scrolled.
pub(super) fn draw(model: &mut Model, has_color: bool, screen: &mut Buffer) {
    let area = screen.area;
    let warning_rows = u16::from(!model.warnings.is_empty() && area.height >= 10);
    let rows = [Constraint::Length(2 + warning_rows), Constraint::Fill(1), Constraint::Length(1)];
    let [top, body, bottom] = Layout::vertical(rows).areas(area);
    header(model, top, screen);
    footer(model).render(bottom, screen);
    match model.page {
        Some(page) => text_page(model, page, body, screen),
        None => panes(model, body, screen),
    }
    if !has_color {
        screen.set_style(area, Style::new().fg(Color::Reset));
    }
}

fn header(model: &Model, area: Rect, screen: &mut Buffer) {
    let states = [model.ending, model.is_paused.then_some("paused")];
    let state: String = states.into_iter().flatten().map(|state| format!(" {state} ")).collect();
    let target = model.window.as_ref().map_or("", |window| &window.profile.meta.target);
    let room = usize::from(area.width).saturating_sub("nperf top  ".len() + state.len() + 1);
    let title = vec![
        Span::styled("nperf top  ", ACCENT),
        clip(target, room).into_owned().into(),
        " ".into(),
        Span::styled(state, ALERT.reversed()),
    ];
    let figures = model.window.as_ref().map_or("waiting for the first samples and their names…".into(), |window| {
        let is_poor =
            window.profile.lost_samples() > 0 || window.summary.truncated_samples > window.summary.samples / 10;
        Line::styled(printable(&window.headline()).into_owned(), if is_poor { ALERT } else { Style::new() })
    });
    let warning = model.warnings.last().map(|last| {
        let text = format!("warning ({}, m shows all): {}", model.warnings.len(), last.replace("\n ", ";"));
        Line::styled(clip(&text, area.width.into()).into_owned(), ALERT)
    });
    Paragraph::new([title.into(), figures].into_iter().chain(warning).collect::<Vec<_>>()).render(area, screen);
}

fn footer(model: &Model) -> Line<'static> {
    let keys: &[_] = match &model.notice {
        Some(notice) => return Line::styled(printable(notice).into_owned(), ALERT),
        None if model.page.is_some() => &[("Esc", "back"), ("↑↓", "scroll"), ("q", "quit")],
        None if model.is_typing => &[("Enter", "keep"), ("Esc", "drop")],
        None => &KEYS,
    };
    let mut line = Line::default();
    if model.is_typing {
        line.extend([format!("filter: {}", printable(&model.filter)).into(), Span::styled(" ", ACCENT.reversed())]);
        line.push_span("  ");
    }
    line.extend(keys.iter().flat_map(|(key, job)| [Span::styled(*key, ACCENT), format!(" {job}  ").into()]));
    line
}

fn text_page(model: &mut Model, page: Page, area: Rect, screen: &mut Buffer) {
    let (title, text) = match page {
        Page::Help => ("Keys", HELP.into()),
        Page::Messages => ("Messages", messages(model)),
    };
    let inside = frame(title, true, area, screen);
    let lines: Vec<_> = text.lines().map(|line| Line::raw(printable(line))).collect();
    // Breaking at words can take more rows than breaking anywhere.
    let rows = lines.iter().map(|line| 1 + line.width() / (usize::from(inside.width) * 3 / 4).max(1)).sum::<usize>();
    model.page_rows = inside.height.into();
    model.page_top = model.page_top.min(rows.saturating_sub(model.page_rows));
    let top = model.page_top.try_into().unwrap_or(u16::MAX);
    Paragraph::new(lines).wrap(Wrap { trim: false }).scroll((top, 0)).render(inside, screen);
}

fn messages(model: &Model) -> String {
    let mut text =
        model.window.as_ref().map(|window| overview(&window.profile, &window.summary, None)).unwrap_or_default();
    text.extend(model.warnings.iter().map(|warning| format!("\nwarning: {warning}\n")));
    if !model.output.is_empty() {
        text += &format!("\nThe command's output:\n{}", model.output.join("\n"));
    }
    text
}

fn panes(model: &mut Model, area: Rect, screen: &mut Buffer) {
    // A small screen has only the pane with the focus.
    if area.width < 60 || area.height < 12 {
        return pane(model, model.pane, area, screen);
    }
    let name = printable(model.neighbour().or(model.function().map(|row| &*row.name)).unwrap_or_default()).into_owned();
    let name_rows = if area.height >= 36 { 4 } else { 2 };
    let rows = [Constraint::Fill(1), Constraint::Length(name_rows), Constraint::Length((area.height / 3).min(12))];
    let [upper, middle, lower] = Layout::vertical(rows).areas(area);
    let has_waits = model.window.as_ref().is_some_and(Window::has_waits);
    let threads_width = (area.width / 3).min(if has_waits { 38 } else { 32 });
    let [functions, threads] =
        Layout::horizontal([Constraint::Fill(1), Constraint::Length(threads_width)]).areas(upper);
    let [callers, callees] = Layout::horizontal([Constraint::Fill(1); 2]).areas(lower);
    for (which, area) in
        [(Pane::Functions, functions), (Pane::Threads, threads), (Pane::Callers, callers), (Pane::Callees, callees)]
    {
        pane(model, which, area, screen);
    }
    let width = usize::from(middle.width) - 2;
    let name: Vec<_> = shorten(&name, width * usize::from(name_rows)).chars().collect();
    for (part, y) in name.chunks(width).zip(middle.top()..middle.bottom()) {
        screen.set_stringn(middle.x + 1, y, String::from_iter(part), width, Style::new().bold());
    }
}

fn frame(title: &str, has_focus: bool, area: Rect, screen: &mut Buffer) -> Rect {
    let title = format!(" {} ", clip(title, usize::from(area.width).saturating_sub(4)));
    let block = match has_focus {
        true => Block::bordered().border_style(ACCENT).title(title),
        false => Block::bordered().border_style(Style::new().dim()).title(Span::styled(title, Style::new().not_dim())),
    };
    let inside = block.inner(area);
    block.render(area, screen);
    inside
}

/// What a pane holds. Only the rows that show are ever made.
struct List<'a> {
    title: String,
    heading: Option<String>,
    length: usize,
    /// The row of that number, for that width.
    row: Box<dyn Fn(usize, usize) -> Line<'static> + 'a>,
    if_empty: &'static str,
}

fn pane(model: &mut Model, which: Pane, area: Rect, screen: &mut Buffer) {
    let Some(window) = &model.window else {
        frame("Functions", false, area, screen);
        return;
    };
    let list = match which {
        Pane::Functions => functions(model, window),
        Pane::Threads => threads(model, window),
        Pane::Callers | Pane::Callees => neighbours(model, which),
    };
    let has_focus = model.pane == which;
    let inside = frame(&list.title, has_focus, area, screen);
    let mut rows = inside.rows().filter(|row| row.width > 0);
    if let Some((heading, row)) =
        list.heading.as_ref().filter(|_| inside.height > 1).and_then(|text| Some((text, rows.next()?)))
    {
        Line::styled(heading, Style::new().bold()).render(row, screen);
    }
    let rows: Vec<_> = rows.collect();
    let cursor = if has_focus || matches!(which, Pane::Functions | Pane::Threads) { model.cursor(which) } else { 0 };
    let top = model.tops[which as usize].min(list.length.saturating_sub(rows.len()));
    let top = top.max((cursor + 1).saturating_sub(rows.len())).min(cursor);
    for (at, &row) in (top..list.length).zip(&rows) {
        (list.row)(at, row.width.into()).render(row, screen);
        if at == cursor && has_focus {
            screen.set_style(row, Style::new().fg(Color::Reset).reversed());
        } else if at == cursor && matches!(which, Pane::Functions | Pane::Threads) {
            screen.set_style(row, ACCENT);
        }
    }
    if let Some(&row) = rows.first().filter(|_| list.length == 0) {
        Line::styled(list.if_empty, Style::new().dim()).render(row, screen);
    }
    if list.length > rows.len() && area.height >= 3 && area.width >= 20 {
        let place = format!(" {}/{} ", cursor + 1, list.length);
        Line::raw(place).right_aligned().render(Rect { y: inside.bottom(), height: 1, ..inside }, screen);
    }
    drop(list);
    model.tops[which as usize] = top;
    if has_focus {
        model.page_rows = rows.len();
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

fn functions<'a>(model: &'a Model, window: &Window) -> List<'a> {
    let has_waits = window.has_waits();
    let mut title = String::from("Functions");
    title.extend(model.thread.as_ref().map(|thread| format!(" of {} ({})", thread.name, thread.tid)));
    title.extend((!model.filter.is_empty()).then(|| format!(" with \"{}\"", model.filter)));
    let label = |sort, name| format!("{}{name}", if model.sort == sort { "▼" } else { "" });
    let off_cpu = if has_waits { format!("{:>6} ", label(Sort::OffCpu, "off")) } else { String::new() };
    let (own, total, name) = (label(Sort::Own, "self"), label(Sort::Total, "total"), label(Sort::Name, "function"));
    let row = move |at: usize, width| {
        let row = &model.functions[at];
        let heat = match row.own {
            10.0.. => Color::Red,
            2.0.. => Color::Yellow,
            _ => Color::Reset,
        };
        let mut figures = vec![Span::styled(share(row.own), heat), share(row.total).into()];
        figures.extend(has_waits.then(|| Span::styled(share(row.off_cpu), Color::Blue)));
        named(figures, &row.name, width)
    };
    let if_empty = match () {
        _ if !model.filter.is_empty() => " nothing matches; Esc drops the filter",
        _ if has_waits || !window.is_timed() => " no samples",
        _ => " idle; --off-cpu shows where it waits",
    };
    let heading = Some(format!("{own:>6} {total:>6} {off_cpu} {name}"));
    List { title, heading, length: model.functions.len(), row: Box::new(row), if_empty }
}

fn threads<'a>(model: &'a Model, window: &'a Window) -> List<'a> {
    let has_waits = window.has_waits();
    let row = move |at: usize, width: usize| {
        let thread = at.checked_sub(1).map(|at| &model.threads[at]);
        let on_cpu = thread.map_or(model.threads.iter().map(|row| row.on_cpu).sum(), |row| row.on_cpu);
        let mut text = match window.usage(on_cpu) {
            usage @ 999.95.. => format!("{usage:5.0}% "),
            usage => share(usage),
        };
        if has_waits {
            text += &thread.map_or("     ".into(), |row| format!("{:3.0}% ", window.usage(row.off_cpu)));
        }
        let room = width.saturating_sub(text.len());
        // The id is left out before the name is cut.
        Line::from(match thread.map(|ThreadRow { name, tid, .. }| (printable(name), tid.to_string())) {
            None => format!("{text}all threads"),
            Some((name, tid)) if name.chars().count() + tid.len() >= room => text + &clip(&name, room),
            Some((name, tid)) => format!("{text}{name:0$}{tid}", room - tid.len()),
        })
    };
    let heading = format!(
        "{} {}thread",
        if window.is_timed() { "   CPU" } else { " share" },
        if has_waits { " off " } else { "" }
    );
    let title = format!("Threads: {}", window.threads.len());
    List { title, heading: Some(heading), length: model.threads.len() + 1, row: Box::new(row), if_empty: "" }
}

fn neighbours(model: &Model, which: Pane) -> List<'_> {
    let rows = model.neighbours_in(which);
    let title = if which == Pane::Callers { "Callers" } else { "Callees" };
    let title = format!("{title}{}", if model.follows_waits() { ", off CPU" } else { "" });
    let row = move |at: usize, width| named(vec![share(rows[at].1).into()], &rows[at].0, width);
    List { title, heading: None, length: rows.len(), row: Box::new(row), if_empty: " none" }
}

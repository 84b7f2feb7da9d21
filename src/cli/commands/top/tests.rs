//! The model and its drawing, on profiles written out as text.

use std::time::Duration;

use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::buffer::Buffer;
use ratatui::style::Color;

use super::draw::{Colors, draw};
use super::ending::Ending;
use super::model::{Action, Model};
use super::window::{Neighbour, Window};
use super::{keys, plain};
use crate::profile::sketch::Sketch;
use crate::profile::{Profile, SeriesId, Unit};

const BANK: (&str, u32) = ("bank", 11);
const NET: (&str, u32) = ("net", 12);
const DOWN: &str = "\x1b[B";

/// Weights are milliseconds of ten seconds.
fn window(stacks: &[((&str, u32), &str, u64)]) -> Window {
    let mut sketch = Sketch::new();
    for &(thread, stack, weight) in stacks {
        sketch = sketch.add(thread, stack, 0, weight);
    }
    let mut profile = sketch.finish();
    profile.meta.off_cpu = stacks.iter().any(|(_, stack, _)| stack.ends_with("[off-cpu]"));
    Window::new(profile)
}

fn model_of(stacks: &[((&str, u32), &str, u64)]) -> Model {
    let mut model = Model::new(Duration::from_secs(5), Duration::from_secs(20), None);
    model.show(window(stacks));
    model
}

fn model() -> Model {
    model_of(&[
        (BANK, "main;run;hash", 5000),
        (BANK, "main;run", 1000),
        (NET, "poll;hash", 1000),
        (NET, "poll;recv", 3000),
    ])
}

/// Returns what the last key asked for.
fn press(model: &mut Model, typed: &str) -> Option<Action> {
    let mut action = None;
    for key in keys::parse(typed.as_bytes()) {
        action = model.press(key);
    }
    action
}

fn names(model: &Model) -> Vec<&str> {
    model.functions.iter().map(|row| &*row.name).collect()
}

fn shares(neighbours: &[Neighbour]) -> Vec<(&str, f64)> {
    neighbours.iter().map(|row| (&*row.name, row.share)).collect()
}

fn cells(model: &mut Model, (width, height): (u16, u16), colors: Colors) -> Buffer {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(|frame| draw(model, colors, frame.buffer_mut())).unwrap();
    terminal.backend().buffer().clone()
}

/// The text at 80 by 24, with each run of spaces as one.
fn screen(model: &mut Model) -> String {
    let text: String = cells(model, (80, 24), Colors::On).content.iter().map(|cell| cell.symbol()).collect();
    text.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_shows(model: &mut Model, texts: &[&str]) {
    let text = screen(model);
    assert!(texts.iter().all(|wanted| text.contains(wanted)), "{text}");
}

#[test]
fn the_first_screen_has_the_figures_the_threads_and_the_keys() {
    let texts =
        ["100% CPU", "0 lost", "100.0% of stacks whole", "60.0% 60.0% hash", "60.0% bank 11", "83.3% run", "q quit"];
    assert_shows(&mut model(), &texts);
}

#[test]
fn the_order_follows_the_sort_key() {
    let mut model = model();
    assert_eq!(names(&model), ["hash", "recv", "run", "main", "poll"]);
    press(&mut model, "s");
    assert_eq!(names(&model), ["hash", "run", "main", "poll", "recv"]);
    press(&mut model, "s");
    assert_eq!(names(&model), ["hash", "main", "poll", "recv", "run"]);
}

#[test]
fn the_selection_stays_on_its_function_even_when_that_goes_quiet() {
    let mut model = model();
    press(&mut model, DOWN);
    for stacks in [[(NET, "poll;recv", 9), (NET, "hash", 1)], [(NET, "poll", 9), (NET, "hash", 1)]] {
        model.show(window(&stacks));
        assert_eq!(model.function().unwrap().name, "recv");
    }
    assert_eq!(model.function().unwrap().total, 0.0);
}

#[test]
fn a_picked_thread_has_only_its_own_functions_until_it_is_dropped() {
    let mut model = model();
    press(&mut model, &format!("t{DOWN}{DOWN}\r"));
    assert_shows(&mut model, &["Functions of net (12)", "75.0% 75.0% recv"]);
    model.show(window(&[(BANK, "main", 1)]));
    assert!(names(&model).is_empty());
    assert_shows(&mut model, &["- net 12"]);
    press(&mut model, "\x1b");
    assert_eq!(names(&model), ["main"]);
}

#[test]
fn threads_keep_their_places_only_while_one_is_being_picked() {
    let mut model = model();
    for expected in ["bank", "net"] {
        press(&mut model, "t");
        model.show(window(&[(BANK, "main", 100), (NET, "poll", 900)]));
        assert_eq!(model.threads[0].name, expected);
    }
}

#[test]
fn typed_letters_filter_and_are_no_commands() {
    let mut model = model();
    assert_eq!(press(&mut model, "/rq"), None);
    assert_shows(&mut model, &["nothing matches"]);
    press(&mut model, "\x7f\r");
    assert_eq!(names(&model), ["recv", "run"]);
    assert_eq!(press(&mut model, "q"), Some(Action::Quit));
}

#[test]
fn the_filter_is_a_regex_unless_a_name_has_it_as_it_stands() {
    let stacks = [(BANK, "main;run;Vec<u8>::push", 3), (BANK, "main;recv", 2), (BANK, "[unsampled]", 1)];
    for (typed, expected) in [
        ("^(run|recv)$", &["recv", "run"][..]),
        ("[unsampled]", &["[unsampled]"]),
        ("vec::push", &["Vec<u8>::push"]),
        ("Run", &[]),
        ("(ru", &[]),
    ] {
        let mut model = model_of(&stacks);
        press(&mut model, &format!("/{typed}"));
        assert_eq!(names(&model), expected, "{typed}");
    }
}

#[test]
fn threads_of_one_name_are_told_apart_on_a_narrow_screen() {
    for stack in ["work", "work;[off-cpu]"] {
        let stacks: Vec<_> = (4_000_001..4_000_008).map(|tid| (("tokio-rt-worker", tid), stack, 100)).collect();
        let screen = cells(&mut model_of(&stacks), (80, 24), Colors::Off);
        let text: String = screen.content.iter().map(|cell| cell.symbol()).collect();
        assert!((4_000_001..4_000_008).all(|tid| text.contains(&format!(" {tid}│"))), "{text}");
        assert_eq!(text.matches("tokio-rt").count(), 7, "{text}");
    }
}

#[test]
fn recursion_counts_once_a_stack_and_a_caller_can_be_followed() {
    let mut model = model_of(&[(BANK, "main;walk;walk;walk", 3), (BANK, "[truncated];walk&visit", 1)]);
    assert_eq!(shares(&model.neighbours.callers), [("main", 75.0), ("walk", 75.0), ("[truncated]", 25.0)]);
    assert_eq!(shares(&model.neighbours.callees), [("[self]", 75.0), ("walk", 75.0), ("visit", 25.0)]);
    press(&mut model, "\r\r");
    assert_eq!(model.function().unwrap().name, "main");
}

#[test]
fn waits_have_their_own_column_and_do_not_swamp_the_work() {
    let stacks = [(BANK, "main;hash", 1000), (BANK, "main;lock;[off-cpu]", 2000), (NET, "poll;[off-cpu]", 8000)];
    let mut model = model_of(&stacks);
    assert_shows(&mut model, &["100.0% 100.0% - hash", "- 100.0% 20.0% main", "10.0% 20% bank"]);
    press(&mut model, "ss");
    assert_shows(&mut model, &["Callers, off CPU", "80.0% poll"]);
    assert!(plain::table(&window(&stacks)).contains("80.0%  poll"));
}

/// A clock with waits, and then these events, each with one sample of that stack or with none.
fn with_events(events: &[(&str, Option<&str>)]) -> Window {
    let clock = window(&[(BANK, "main;hash", 5000), (NET, "poll;recv", 1000), (NET, "poll;[off-cpu]", 9000)]);
    let mut series = vec![clock.profile];
    for &(event, stack) in events {
        let mut profile = stack.map_or_else(Sketch::new, |stack| Sketch::new().add(NET, stack, 0, 1)).finish();
        profile.meta.event = event.into();
        profile.meta.unit = Unit::Events;
        series.push(profile);
    }
    Window::new(Profile::combine(series).unwrap())
}

#[test]
fn a_key_steps_through_the_events_and_keeps_the_picked_thread() {
    let mut model = model();
    assert!(!screen(&mut model).contains("e event"));
    let events = [("sched:sched_switch", Some("poll;yield")), ("major-faults", None)];
    model.show(with_events(&events));
    assert_shows(&mut model, &["of task-clock (1/3): 60% CPU", "e event", "m messages"]);
    press(&mut model, &format!("sst{DOWN}{DOWN}\re"));
    model.show(with_events(&events));
    let texts = ["of sched:sched_switch (2/3): 1,000,000 events, 1 sample", "of net", "▼self", "100.0% 100.0% yield"];
    assert_shows(&mut model, &texts);
    press(&mut model, "e");
    assert_shows(&mut model, &["major-faults (3/3): 0 events", "no samples"]);
    press(&mut model, "eE");
    assert_eq!(model.series, Some(SeriesId(2)));
}

#[test]
fn of_many_events_those_without_samples_are_stepped_over() {
    let mut events = [("quiet", None); 300];
    let mut model = model();
    model.show(with_events(&events));
    press(&mut model, "e");
    assert_shows(&mut model, &["task-clock (1/301)", "no other event has samples"]);
    events[200] = ("busy", Some("main"));
    model.show(with_events(&events));
    press(&mut model, "e");
    assert_shows(&mut model, &["busy (202/301)"]);

    let mut model = Model::default();
    let quiet = with_events(&[("quiet", None)]).showing(SeriesId(1)).profile;
    let mut series = vec![quiet; 300];
    model.show(Window::new(Profile::combine(series.clone()).unwrap()));
    series[200] = window(&[(BANK, "main", 1)]).profile;
    model.show(Window::new(Profile::combine(series).unwrap()));
    assert_shows(&mut model, &["task-clock (201/300)"]);
}

#[test]
fn a_plain_table_names_its_event_and_counts_the_others() {
    let window = with_events(&[("a:\x1bb", Some("main;grow")), ("c", None), ("d:\x1be", Some("main"))]);
    let table = plain::table(&window.showing(SeriesId(1)));
    let lines: Vec<_> = table.lines().collect();
    assert!(lines[0].starts_with("last 10.0 s of a:?b (2/4): 1,000,000 events"), "{table}");
    assert_eq!(lines[1], "also: 2 samples of task-clock, 1 sample of d:?e");
    assert!(lines[4].ends_with("100.0%  grow"), "{table}");
}

#[test]
fn the_window_grows_no_longer_than_the_history() {
    let mut model = model();
    assert_eq!(press(&mut model, "+++"), Some(Action::ChangeWindow));
    assert_eq!(model.length.as_secs(), 20);
    press(&mut model, "-");
    assert_eq!(model.length.as_secs(), 10);
}

#[test]
fn a_long_name_is_short_in_its_row_and_whole_below() {
    let name = "<alloc::collections::VecDeque<T,A> as core::iter::Extend<T>>::extend";
    assert_shows(&mut model_of(&[(BANK, name, 1)]), &["% alloc::collections::VecDeque::extend", name]);
}

#[test]
fn the_state_and_the_warnings_show() {
    let mut model = model();
    model.warnings = vec!["first\n  its cure".into(), "second".into()];
    press(&mut model, "p");
    assert_shows(&mut model, &["paused", "warning (2, m shows all): second"]);
    model.ending = Some(Ending::TargetExited);
    press(&mut model, "m");
    assert_shows(&mut model, &["has exited", "its cure"]);
}

#[test]
fn no_keys_at_any_size_give_a_panic_a_control_character_or_a_forbidden_colour() {
    let stacks = [
        (("\x1b]0;x\x07", 11), "漢字漢字漢字;a\x1b[2Jb\n;\u{9b}c", 5),
        (NET, "[truncated];[off-cpu]", 2),
        (NET, "", 1),
    ];
    assert!(!plain::table(&window(&stacks)).contains(['\x1b', '\x07', '\u{9b}']));
    let typed =
        ["\t", "\t", DOWN, DOWN, "k", "G", "\x1b[5~", "\x1b[6~", "\r", "\x1b", "/", "\x7f", "漢", "s", "?", "m", "+"];
    let mut dice = fastrand::Rng::with_seed(6);
    let mut model = Model::default();
    model.warnings.push("\x1b[31m".into());
    for _ in 0..1000 {
        press(&mut model, typed[dice.usize(..typed.len())]);
        if dice.u8(..20) == 0 {
            model.show(window(&stacks[dice.usize(..=3)..]));
        }
        let screen = cells(&mut model, (dice.u16(..100), dice.u16(..30)), Colors::Off);
        assert!(screen.content.iter().all(|cell| !cell.symbol().contains(char::is_control) && cell.fg == Color::Reset));
    }
}

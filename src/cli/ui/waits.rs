//! The tables of where threads waited.

use std::borrow::Cow;

use super::shorten::{clip, shorten};
use super::table::{Table, amount, share};
use crate::Profile;
use crate::analysis::wait_places::{Place, WaitPlace};
use crate::base::text::{count, counted, printable};
use crate::profile::NO_STACK;

/// On a terminal, one of the names in a row takes at most this many columns.
const NAME_WIDTH: usize = 44;

/// How many places are listed.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub working: usize,
    pub idle: usize,
}

/// The waits of threads that work, and then those of idle ones, as shares of `whole`. Each table ends in a blank line.
pub(crate) fn tables(profile: &Profile, whole: u64, limits: Limits, width: Option<usize>) -> String {
    let places = profile.wait_places();
    let (working, idle) = places.split_at(places.partition_point(|place| !place.is_idle));
    let mut text = String::new();
    for (places, limit, title, heading) in [
        (working, limits.working, "waiting", "place"),
        (idle, limits.idle, "idle", "place, of threads that are parked or hardly leave it"),
    ] {
        if places.is_empty() {
            continue;
        }
        let mut headings = vec![title, "", "threads"];
        if places.iter().any(|place| place.estimated > 0) {
            headings.push("estimated");
        }
        let mut table = Table::new(&headings, heading);
        let figures = |places: &[WaitPlace], threads: String| {
            let weight = places.iter().map(|place| place.weight).fold(0, u64::saturating_add);
            let estimated = places.iter().map(|place| place.estimated).fold(0, u64::saturating_add);
            let estimated = if estimated > 0 { share(estimated, weight) } else { String::new() };
            [share(weight, whole), amount(weight, profile.unit()), threads, estimated]
        };
        let (shown, rest) = places.split_at(places.len().min(limit));
        for place in shown {
            table.push(figures(std::slice::from_ref(place), count(place.threads as u64)), &describe(place, width));
        }
        if !rest.is_empty() {
            table.push(figures(rest, String::new()), &format!("({})", counted(rest.len() as u64, "more place")));
        }
        text += &table.render(width, clip);
        text.push('\n');
    }
    text
}

fn describe(found: &WaitPlace, width: Option<usize>) -> String {
    let fit = |name| if width.is_some() { shorten(name, NAME_WIDTH) } else { printable(name) };
    let place = match &found.place {
        Place::Own(frames) => frames.iter().map(|name| fit(name)).collect::<Vec<Cow<str>>>().join(" > "),
        Place::OutsideOwnCode(pool) if found.call.is_none() => format!("{NO_STACK} of {pool}"),
        Place::OutsideOwnCode(pool) => format!("{pool} (no frame of the program's own)"),
        Place::Preempted => "(no CPU) preempted".into(),
    };
    match found.call {
        Some(call) => format!("{place}, in {}", fit(call)),
        None => place,
    }
}

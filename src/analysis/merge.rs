//! Joins profiles into one, as from several hosts or runs.

use std::cmp::Ordering;
use std::io;
use std::ops::Range;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::overlap::Coverage;
use super::stretches::ALWAYS;
use crate::base::{Error, ErrorKind, Pid, Result, Tid, Time};
use crate::profile::log::Entry;
use crate::profile::marks::Mark;
use crate::profile::tables::Thread;
use crate::profile::{
    Copier, Measure, Meta, Profile, ProfileBuilder, Quality, SeriesId, Subject, Unit, is_hidden_series,
    without_modifiers,
};

/// Linux gives out no process or thread id this high.
const FIRST_SPARE_ID: u32 = 5_000_000;

impl Profile {
    /// Each part comes with what messages call it. Times are aligned by the wall clock, and what several parts hold
    /// counts once.
    pub(crate) fn merge(mut parts: Vec<(String, Profile)>) -> Result<Profile> {
        show_one_event(&mut parts);
        refuse_mixed_units(&parts)?;
        if parts.iter().all(|(_, part)| part.others.is_empty()) {
            return Self::merge_series(parts);
        }
        let failed = |cause| Error::io("merge the profiles", &cause);
        hand_heaps_on(&mut parts).map_err(failed)?;
        let shown = parts.iter().map(|(name, part)| (name.clone(), part.alone(SeriesId::SHOWN)));
        let mut merged = vec![Self::merge_series(shown.collect())?];
        let mut seen = FxHashSet::default();
        for other in parts.iter().flat_map(|(_, part)| &part.others) {
            if seen.insert(without_modifiers(&other.measure.event)) {
                let of_event =
                    parts.iter().map(|(name, part)| (name.clone(), other_series(name, part, &other.measure)));
                merged.push(Self::merge_series(of_event.collect())?);
            }
        }
        merged[1..].sort_by_key(|series| is_hidden_series(series.event()));
        let mut whole = Self::combine(merged).map_err(failed)?;
        whole.settle_live_heap().map_err(failed)?;
        Ok(whole)
    }

    /// Each part has one series, and all are in one unit.
    fn merge_series(mut parts: Vec<(String, Profile)>) -> Result<Profile> {
        let weights = parts.iter().flat_map(|(_, part)| part.totals.rows()).map(|total| u128::from(total.weight));
        if weights.sum::<u128>() > u64::MAX.into() {
            let message = "cannot merge the profiles: their weights add up to more than 64 bits hold";
            return Err(Error::new(ErrorKind::InvalidData, message));
        }
        let meta = joint_meta(&parts.iter().map(|(_, part)| &part.meta).collect::<Vec<_>>());
        let mut builder = ProfileBuilder::new(meta, Quality::default()).spilling();
        let mut ids = Ids::new(&parts);
        for (_, part) in &mut parts {
            ids.set_apart(part);
        }
        parts.sort_by(|(_, a), (_, b)| by_host_and_start(a, b));
        let mut parts = parts.into_iter().peekable();
        let mut earlier: Vec<Coverage> = Vec::new();
        let mut earlier_marks = FxHashSet::default();
        while let Some((name, part)) = parts.next() {
            earlier.retain(|other| other.overlaps(&part.meta));
            let mut coverage = Coverage::new(&part, parts.peek().map(|(_, next)| &next.meta));
            let failed = |cause| Error::io(format_args!("merge {name}"), &cause);
            add_part(&part, &mut coverage, &earlier, &mut builder).map_err(failed)?;
            earlier.push(coverage.finish());

            // Only the marks that reach into the next part can come again.
            let next = parts.peek().map(|(_, next)| &next.meta);
            let shared_from = next.filter(|next| earlier.iter().any(|one| one.overlaps(next))).map(|next| next.start);
            let may_come_again = |mark: &Mark| shared_from.is_some_and(|start| mark.during().end >= start);
            let is_new = |mark: &Mark| {
                if may_come_again(mark) { earlier_marks.insert(mark.clone()) } else { !earlier_marks.contains(mark) }
            };
            add_marks(&part, &ids, is_new, &mut builder).map_err(failed)?;
            earlier_marks.retain(may_come_again);
        }
        Ok(builder.finish())
    }
}

/// A part that has no samples of its first event shows another, as an agent's file of an idle minute may.
fn show_one_event(parts: &mut [(String, Profile)]) {
    let series_of = |part: &Profile, event: &str| part.series_ids().find(|&id| part.event_of(id) == event);
    let mut shown: Vec<_> = parts.iter().map(|(_, part)| (part.unit() != Unit::Nanoseconds, part.event())).collect();
    shown.sort_unstable();
    shown.dedup();
    let all_have = |event: &&str| parts.iter().all(|(_, part)| series_of(part, event).is_some());
    let Some(event) = shown.into_iter().map(|(_, event)| event).find(all_have).map(String::from) else { return };
    for (_, part) in parts {
        part.show(series_of(part, &event).unwrap_or_default());
    }
}

fn hand_heaps_on(parts: &mut [(String, Profile)]) -> io::Result<()> {
    let mut in_order: Vec<_> = parts.iter_mut().map(|(_, part)| part).collect();
    in_order.sort_by(|a, b| by_host_and_start(a, b));
    let mut rest = &mut in_order[..];
    while let Some((part, later)) = rest.split_first_mut() {
        part.hand_heap_on(later.iter().map(|later| &**later))?;
        rest = later;
    }
    Ok(())
}

fn by_host_and_start(a: &Profile, b: &Profile) -> Ordering {
    (&a.meta.host, a.meta.started_at).cmp(&(&b.meta.host, b.meta.started_at))
}

/// Adds what `part` has and the `earlier` parts lack.
fn add_part(
    part: &Profile,
    coverage: &mut Coverage,
    earlier: &[Coverage],
    builder: &mut ProfileBuilder,
) -> io::Result<()> {
    let Profile { meta, quality, .. } = &mut builder.profile;
    let shift = shift_between(&part.meta, meta);
    let shift_stretch = |stretch: &Range<Time>| shift(stretch.start)..shift(stretch.end);
    for count in part.quality.counts().iter().flat_map(|count| coverage.new_parts(count, earlier)) {
        quality.count(count.tally, count.amount, shift_stretch(&count.during));
    }
    for warning in &part.quality.warnings {
        let subject = match &warning.subject {
            Subject::Stretch(stretch) => Subject::Stretch(shift_stretch(stretch)),
            subject => subject.clone(),
        };
        quality.warn_about(subject, &warning.text);
    }
    let mut new_parts = Vec::new();
    Copier::new(part, builder).replay(Time::ZERO, |entry, copier| {
        coverage.admit(entry, earlier, &mut new_parts);
        for &entry in &new_parts {
            copier.push(Entry { time: shift(entry.time), ..entry });
        }
    })
}

fn add_marks(
    part: &Profile,
    ids: &Ids,
    mut is_new: impl FnMut(&Mark) -> bool,
    builder: &mut ProfileBuilder,
) -> io::Result<()> {
    let Profile { meta, marks, .. } = &mut builder.profile;
    let shift = shift_between(&part.meta, meta);
    let renumber = ids.of_host(&part.meta.host);
    part.marks.replay(&ALWAYS, |mark| {
        if is_new(&mark) {
            marks.push(mark.moved(&shift, &renumber));
        }
    })?;
    marks.spill();
    Ok(())
}

/// Turns a part's times into those of the whole.
fn shift_between(part: &Meta, whole: &Meta) -> impl Fn(Time) -> Time + use<> {
    let old_start = part.start;
    let new_start = whole.start + delay(part, whole);
    move |time| new_start + time.since(old_start) - old_start.since(time)
}

/// What a weight of one stands for.
pub(crate) fn measure(meta: &Meta) -> &str {
    match meta.unit {
        Unit::Nanoseconds => "nanoseconds",
        Unit::Events | Unit::Bytes => without_modifiers(&meta.event),
        Unit::Samples => "samples",
    }
}

/// Of the series that a part does not show, the one of that event. Where there is none, an empty one stands in, so that
/// the part still counts for the times and ids of the merged profile.
fn other_series(name: &str, part: &Profile, wanted: &Measure) -> Profile {
    let is_wanted = |measure: &Measure| without_modifiers(&measure.event) == without_modifiers(&wanted.event);
    if let Some(index) = part.others.iter().position(|series| is_wanted(&series.measure)) {
        return part.alone(SeriesId::of_other(index));
    }
    let mut empty = ProfileBuilder::new(part.meta.with_measure(wanted), Quality::default()).finish();
    empty.tables.threads = part.tables.threads.clone();
    if !is_hidden_series(&wanted.event) {
        empty.quality.warn(format!("{name} has no samples of {}, which other inputs have", wanted.event));
    }
    empty
}

fn refuse_mixed_units(parts: &[(String, Profile)]) -> Result<()> {
    let differ = |[(_, first), (_, second)]: &&[(String, Profile); 2]| measure(&first.meta) != measure(&second.meta);
    let Some([(first_name, first), (second_name, second)]) = parts.array_windows().find(differ) else {
        return Ok(());
    };
    let message = format!(
        "cannot merge profiles in different units: {first_name} counts {}, and {second_name} counts {}",
        measure(&first.meta),
        measure(&second.meta)
    );
    Err(Error::new(ErrorKind::InvalidData, message).with_cure(
        "record the same event for each, or turn them all into folded stacks with `nperf report --weight samples`",
    ))
}

/// How long after `first` a part begins. One with no date begins with it.
fn delay(part: &Meta, first: &Meta) -> Duration {
    match (part.started_at, first.started_at) {
        (Some(part), Some(first)) => part.duration_since(first).unwrap_or_default(),
        _ => Duration::ZERO,
    }
}

fn joint_meta(parts: &[&Meta]) -> Meta {
    let distinct = |text: fn(&Meta) -> &str| {
        let mut seen = FxHashSet::default();
        let texts = parts.iter().map(|meta| text(meta)).filter(|text| !text.is_empty() && seen.insert(*text));
        texts.collect::<Vec<_>>().join(", ")
    };
    let shared = |number: fn(&Meta) -> u64| {
        parts.iter().map(|meta| number(meta)).reduce(|a, b| if a == b { a } else { 0 }).unwrap_or(0)
    };
    let dated = parts.iter().filter(|meta| meta.started_at.is_some());
    let first = dated.min_by_key(|meta| meta.started_at).or(parts.first());
    let first = first.map(|&meta| meta.clone()).unwrap_or_default();
    let last_end = parts.iter().map(|meta| delay(meta, &first) + meta.duration).max().unwrap_or_default();
    Meta {
        target: shortened(distinct(|meta| &meta.target)),
        host: distinct(|meta| &meta.host),
        period: shared(|meta| meta.period),
        frequency: shared(|meta| meta.frequency),
        is_stretch: parts.iter().all(|meta| meta.is_stretch),
        off_cpu: parts.iter().any(|meta| meta.off_cpu),
        wakers: parts.iter().map(|meta| meta.wakers).min().unwrap_or_default(),
        has_single_threads: parts.iter().any(|meta| meta.has_single_threads),
        duration: if parts.iter().all(|meta| meta.has_times()) { last_end } else { Duration::ZERO },
        ..first
    }
}

/// A week's files may tell of hundreds of restarts.
fn shortened(mut target: String) -> String {
    const LONGEST: usize = 400;
    if target.len() > LONGEST {
        target.truncate(target.floor_char_boundary(LONGEST));
        target.push('…');
    }
    target
}

/// Leaves each process and thread id to the first host that has it, and gives other hosts a spare one.
struct Ids {
    /// Hosts go by their numbers in `hosts`. Processes and threads share one range of ids.
    owners: FxHashMap<u32, usize>,
    hosts: FxHashMap<String, usize>,
    spares: FxHashMap<(usize, u32), u32>,
    next_spare: u32,
}

impl Ids {
    fn new(parts: &[(String, Profile)]) -> Self {
        let threads = parts.iter().flat_map(|(_, part)| part.tables.threads.rows());
        let highest = threads.map(|thread| thread.pid.0.max(thread.tid.0)).max().unwrap_or(0);
        let next_spare = FIRST_SPARE_ID.max(highest.saturating_add(1));
        Self { owners: FxHashMap::default(), hosts: FxHashMap::default(), spares: FxHashMap::default(), next_spare }
    }

    /// The id that each thread of a host was given.
    fn of_host(&self, host: &str) -> impl Fn(Tid) -> Tid {
        let host = self.hosts.get(host).copied();
        move |tid| host.and_then(|host| self.spares.get(&(host, tid.0))).map_or(tid, |&spare| Tid(spare))
    }

    fn set_apart(&mut self, Profile { meta, tables, quality, .. }: &mut Profile) {
        let next_host = self.hosts.len();
        let host = *self.hosts.entry(meta.host.clone()).or_insert(next_host);
        let mut own = |id: u32| {
            if id == 0 || *self.owners.entry(id).or_insert(host) == host {
                return id;
            }
            *self.spares.entry((host, id)).or_insert_with(|| {
                let spare = self.next_spare;
                self.next_spare = spare.saturating_add(1);
                spare
            })
        };
        for warning in &mut quality.warnings {
            if let Subject::Process(pid) = &mut warning.subject {
                *pid = Pid(own(pid.0));
            }
        }
        let renumber =
            |thread: &Thread| Thread { pid: Pid(own(thread.pid.0)), tid: Tid(own(thread.tid.0)), ..thread.clone() };
        tables.threads = tables.threads.rows().map(renumber).collect();
    }
}

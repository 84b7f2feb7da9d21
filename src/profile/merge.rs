//! Joins profiles into one, as from several hosts or runs.

use std::io;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::log::Entry;
use super::overlap::Held;
use super::tables::Thread;
use super::{Copier, Meta, Profile, ProfileBuilder, Quality, Subject, Unit};
use crate::{Error, ErrorKind, Result};

/// Linux gives out no process or thread id this high.
const FIRST_SPARE_ID: u32 = 5_000_000;

impl Profile {
    /// Each part comes with what messages call it. Times are aligned by the wall clock, and what several parts hold
    /// counts once.
    pub(crate) fn merge(mut parts: Vec<(String, Profile)>) -> Result<Profile> {
        refuse_mixed_units(&parts)?;
        let weights = parts.iter().flat_map(|(_, part)| part.totals.rows()).map(|total| u128::from(total.weight));
        if weights.sum::<u128>() > u64::MAX.into() {
            let message = "cannot merge the profiles: their weights add up to more than 64 bits hold";
            return Err(Error::new(ErrorKind::InvalidData, message));
        }
        let meta = joint_meta(&parts.iter().map(|(_, part)| &part.meta).collect::<Vec<_>>());
        let mut builder = ProfileBuilder::new(meta, Quality::default());
        let mut ids = Ids::new(&parts);
        for (_, part) in &mut parts {
            ids.set_apart(part);
        }
        parts.sort_by(|(_, a), (_, b)| (&a.meta.host, a.meta.start_unix).cmp(&(&b.meta.host, b.meta.start_unix)));
        let mut parts = parts.into_iter().peekable();
        let mut earlier: Vec<Held> = Vec::new();
        while let Some((name, part)) = parts.next() {
            earlier.retain(|other| other.overlaps(&part.meta));
            let mut held = Held::new(&part, parts.peek().map(|(_, next)| &next.meta));
            let added = add_part(&part, &mut held, &earlier, &mut builder);
            added.map_err(|cause| Error::io(format_args!("merge {name}"), &cause))?;
            earlier.push(held.done());
            // With no room for a temporary file, the chunks stay in memory.
            let _ = builder.profile.log.spill();
        }
        Ok(builder.finish())
    }
}

/// Adds what `part` has and the `earlier` parts lack.
fn add_part(part: &Profile, held: &mut Held, earlier: &[Held], builder: &mut ProfileBuilder) -> io::Result<()> {
    let Profile { meta, quality, .. } = &mut builder.profile;
    let shift = i128::from(meta.start) + i128::from(offset(&part.meta, meta.start_unix)) - i128::from(part.meta.start);
    let shifted = |time: u64| (i128::from(time) + shift).clamp(0, u64::MAX.into()) as u64;
    let moved = |stretch: &Range<u64>| shifted(stretch.start)..shifted(stretch.end);
    for count in part.quality.counts.iter().flat_map(|count| held.new_parts(count, earlier)) {
        quality.count(count.tally, count.amount, moved(&count.during));
    }
    for warning in &part.quality.warnings {
        let subject = match &warning.subject {
            Subject::Stretch(stretch) => Subject::Stretch(moved(stretch)),
            subject => subject.clone(),
        };
        quality.warn_about(subject, &warning.text);
    }
    let mut copier = Copier::new(&part.tables);
    let mut new = Vec::new();
    part.log.replay(|entry| {
        held.admit(entry, earlier, &mut new);
        for &entry in &new {
            let trace = copier.trace(entry.trace, builder);
            builder.push(Entry { time: shifted(entry.time), trace, ..entry });
        }
        Ok(())
    })
}

/// What a weight of one stands for.
pub(crate) fn measure(meta: &Meta) -> &str {
    match meta.unit {
        Unit::Nanoseconds => "nanoseconds",
        Unit::Events => meta.event.split(':').next().unwrap_or_default(),
        Unit::Samples => "samples",
    }
}

fn refuse_mixed_units(parts: &[(String, Profile)]) -> Result<()> {
    let Some([(a, first), (b, second)]) = parts.array_windows().find(|[a, b]| measure(&a.1.meta) != measure(&b.1.meta))
    else {
        return Ok(());
    };
    let (first, second) = (measure(&first.meta), measure(&second.meta));
    let message = format!("cannot merge profiles in different units: {a} counts {first}, and {b} counts {second}");
    Err(Error::new(ErrorKind::InvalidData, message)
        .with_cure("record the same event for each, or turn them all into folded stacks with `--weight samples`"))
}

/// How long after `first` a part begins. One with no anchor begins with the first.
fn offset(meta: &Meta, first: u64) -> u64 {
    meta.start_unix.saturating_sub(first)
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
    let anchored = parts.iter().filter(|meta| meta.start_unix > 0);
    let first = anchored.min_by_key(|meta| meta.start_unix).or(parts.first());
    let first = first.map(|&meta| meta.clone()).unwrap_or_default();
    let ends = parts.iter().map(|meta| offset(meta, first.start_unix).saturating_add(meta.duration));
    Meta {
        target: distinct(|meta| &meta.target),
        host: distinct(|meta| &meta.host),
        period: shared(|meta| meta.period),
        frequency: shared(|meta| meta.frequency),
        is_stretch: parts.iter().all(|meta| meta.is_stretch),
        off_cpu: parts.iter().any(|meta| meta.off_cpu),
        duration: if parts.iter().all(|meta| meta.duration > 0) { ends.max().unwrap_or(0) } else { 0 },
        ..first
    }
}

/// Leaves each process and thread id to the first host that has it, and gives other hosts a spare one.
struct Ids {
    owners: FxHashMap<u32, usize>,
    hosts: FxHashMap<String, usize>,
    spares: FxHashMap<(usize, u32), u32>,
    next_spare: u32,
}

impl Ids {
    fn new(parts: &[(String, Profile)]) -> Self {
        let threads = parts.iter().flat_map(|(_, part)| part.tables.threads.rows());
        let highest = threads.map(|thread| thread.pid.max(thread.tid)).max().unwrap_or(0);
        let next_spare = FIRST_SPARE_ID.max(highest.saturating_add(1));
        Self { owners: FxHashMap::default(), hosts: FxHashMap::default(), spares: FxHashMap::default(), next_spare }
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
                *pid = own(*pid);
            }
        }
        let renumber = |thread: &Thread| Thread { pid: own(thread.pid), tid: own(thread.tid), ..thread.clone() };
        tables.threads = tables.threads.rows().iter().map(renumber).collect::<Vec<_>>().into();
    }
}

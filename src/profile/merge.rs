//! Joins profiles into one, as from several hosts or runs.

use rustc_hash::{FxHashMap, FxHashSet};

use super::log::Entry;
use super::tables::{Tables, Thread};
use super::{Copier, Meta, Profile, ProfileBuilder, Quality, Unit};
use crate::{Error, ErrorKind, Result};

/// Linux gives out no process or thread id this high.
const FIRST_SPARE_ID: u32 = 5_000_000;

impl Profile {
    /// Each part comes with what messages call it. Times are aligned by the wall clock.
    pub(crate) fn merge(parts: Vec<(String, Profile)>) -> Result<Profile> {
        refuse_mixed_units(&parts)?;
        let weights = parts.iter().flat_map(|(_, part)| part.totals.rows()).map(|total| u128::from(total.weight));
        if weights.sum::<u128>() > u64::MAX.into() {
            let message = "cannot merge the profiles: their weights add up to more than 64 bits hold";
            return Err(Error::new(ErrorKind::InvalidData, message));
        }
        let meta = joint_meta(&parts.iter().map(|(_, part)| &part.meta).collect::<Vec<_>>());
        let mut builder = ProfileBuilder::new(meta.clone(), Quality::default());
        let mut ids = Ids::new(&parts);
        for (name, mut part) in parts {
            let quality = &mut builder.profile.quality;
            quality.lost_samples = quality.lost_samples.saturating_add(part.quality.lost_samples);
            quality.skipped_samples = quality.skipped_samples.saturating_add(part.quality.skipped_samples);
            quality.throttled = quality.throttled.saturating_add(part.quality.throttled);
            part.quality.warnings.iter().for_each(|warning| quality.warn(warning));

            ids.set_apart(&part.meta.host, &mut part.tables);
            let shift = meta.start.wrapping_add(offset(&part.meta, meta.start_unix)).wrapping_sub(part.meta.start);
            let mut copier = Copier::new(&part.tables);
            let copied = part.log.replay(|entry| {
                let trace = copier.trace(entry.trace, &mut builder);
                builder.push(Entry { time: entry.time.wrapping_add(shift), trace, ..entry });
                Ok(())
            });
            copied.map_err(|cause| Error::io(format_args!("merge {name}"), &cause))?;
            // With no room for a temporary file, the chunks stay in memory.
            let _ = builder.profile.log.spill();
        }
        Ok(builder.finish())
    }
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

    fn set_apart(&mut self, host: &str, tables: &mut Tables) {
        let next_host = self.hosts.len();
        let host = *self.hosts.entry(host.into()).or_insert(next_host);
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
        let renumber = |thread: &Thread| Thread { pid: own(thread.pid), tid: own(thread.tid), ..thread.clone() };
        tables.threads = tables.threads.rows().iter().map(renumber).collect::<Vec<_>>().into();
    }
}

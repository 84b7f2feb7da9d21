//! One pass over a recording: hands one event's samples to the pipeline, with the tasks and mappings around them.

use std::io::{self, BufRead};

use nperf_sampler::{Body, FileIdentity, Mmap, Record, Role};
use nperf_symbolize::KernelSymbols;
use rustc_hash::{FxHashMap, FxHashSet};

use super::binaries::{Binaries, Copies, path_of};
use super::dates::Dates;
use super::event::{COMM, Change, EXIT, Event, FORK, LOST, LOST_SAMPLES, MMAP, MMAP2, SAMPLE, THROTTLE};
use super::fields::{Fields, Raw};
use super::header::Header;
use super::kernel::Kernel;
use super::order::Order;
use super::stream::{self, ROUND};
use crate::Profile;
use crate::format::Origin;
use crate::pipeline::Pipeline;
use crate::profile::tables::ModuleKind;
use crate::profile::{Meta, Tally};
use crate::text::count;

const DEFERRED_CHAIN: u32 = 22;
const BUILD_ID: u32 = 67;

pub(super) struct Import {
    header: Header,
    /// The place of the event whose samples are wanted.
    chosen: usize,
    /// For each event, whether it is that one, on its own or another type of core.
    is_wanted: Vec<bool>,
    pipeline: Pipeline,
    dates: Dates,
    binaries: Binaries,
    copies: Copies,
    sought: FxHashSet<Box<[u8]>>,
    kernel: Kernel,
    /// When each running process began its program, if that was recorded.
    births: FxHashMap<u32, u64>,
    /// For each event.
    sample_counts: Vec<u64>,
    /// The total that perf may add at the end, beside the kernel's reports of each loss.
    lost_samples: u64,
    malformed: u64,
    start: u64,
    end: u64,
}

impl Import {
    pub fn new(header: Header, chosen: usize, Origin { written, search, .. }: Origin<'_>) -> io::Result<Self> {
        let target = describe(&header.command_line);
        let meta = Meta { target, host: header.host.clone(), ..header.events[chosen].meta() };
        let dates = Dates::new(&header, written);
        let is_wanted = |(at, event): (usize, &Event)| at == chosen || event.is_on_other_cores(&header.events[chosen]);
        Ok(Self {
            is_wanted: header.events.iter().enumerate().map(is_wanted).collect(),
            pipeline: Pipeline::for_recording(meta, search.clone())?,
            binaries: Binaries::new(&header, dates),
            copies: Copies::new(&search.debug_dirs),
            sought: FxHashSet::default(),
            kernel: Kernel::default(),
            births: FxHashMap::default(),
            sample_counts: vec![0; header.events.len()],
            lost_samples: 0,
            malformed: 0,
            start: 0,
            end: 0,
            header,
            chosen,
            dates,
        })
    }

    fn warn(&mut self, warning: impl Into<String>) {
        self.pipeline.profile().quality.warn(warning);
    }

    /// Takes in all records. `name` is what warnings call the recording.
    pub fn read(&mut self, input: &mut dyn BufRead, name: &str) {
        let mut order = Order::default();
        let scanned = stream::scan(input, &mut |raw| match raw.kind {
            ROUND => order.end_round(&mut |batch| self.handle(batch)),
            _ => match self.sift(raw) {
                Some(Some(time)) => order.push(time, raw, &mut |batch| self.handle(batch)),
                Some(None) => {}
                None => self.malformed += 1,
            },
        });
        order.finish(&mut |batch| self.handle(batch));
        if let Some(warning) = self.header.warning {
            self.warn(format!("{name} {warning}"));
        }
        match scanned.map_err(|cause| (cause.kind(), cause)) {
            Ok(()) => {}
            Err((io::ErrorKind::UnexpectedEof, _)) if self.header.warning.is_some() => {}
            Err((io::ErrorKind::UnexpectedEof | io::ErrorKind::InvalidData, _)) => {
                self.warn(format!("{name} is cut or damaged; this is the part before that point"));
            }
            Err((_, cause)) => self.warn(format!("{name} could be read only in part: {cause}")),
        }
        if self.malformed > 0 {
            self.warn(format!("{name} is damaged; records that were left out: {}", count(self.malformed)));
        }
    }

    /// Counts a record, and gives its time if the pipeline is to see it. Gives `None` if it is malformed.
    fn sift(&mut self, raw: Raw<'_>) -> Option<Option<u64>> {
        let event = event_of(&self.header, raw);
        let is_chosen = event.is_some_and(|event| self.is_wanted[event]);
        match raw.kind {
            SAMPLE => self.sample_counts[event?] += 1,
            LOST => self.count(Tally::Lost, Fields(raw.body).word_at(1)?, event, raw),
            LOST_SAMPLES if is_chosen => self.lost_samples = self.lost_samples.saturating_add(Fields(raw.body).u64()?),
            THROTTLE if is_chosen => self.count(Tally::Throttled, 1, event, raw),
            BUILD_ID => self.header.add_build_id(raw)?,
            DEFERRED_CHAIN => {
                self.warn("nperf does not read the user stacks that perf deferred; record without `defer`")
            }
            _ => {}
        }
        if matches!(raw.kind, MMAP | MMAP2 | COMM | FORK | EXIT) || (raw.kind == SAMPLE && is_chosen) {
            // What perf made up from /proc may have no id.
            return self.header.events[event.unwrap_or(0)].time_in(raw).map(Some);
        }
        Some(None)
    }

    fn count(&mut self, tally: Tally, amount: u64, event: Option<usize>, raw: Raw<'_>) {
        let time = self.header.events[event.unwrap_or(0)].time_in(raw).unwrap_or(0);
        self.pipeline.profile().quality.count(tally, amount, time..time);
    }

    fn handle(&mut self, batch: &[(u64, Raw<'_>)]) {
        let (event, walks) = (&self.header.events[self.chosen], !self.header.is_foreign());
        if self.start == 0 {
            self.start = batch.iter().map(|record| record.0).find(|&time| time > 0).unwrap_or(0);
            self.pipeline.profile().meta.start = self.start;
        }
        let (mut inputs, mut generating) = (Vec::with_capacity(batch.len()), FxHashMap::default());
        for &(time, raw) in batch {
            let time = time.max(self.start);
            self.end = self.end.max(time);
            let change = if raw.kind == SAMPLE {
                let event = &self.header.events[event_of(&self.header, raw).unwrap_or(self.chosen)];
                event.sample(raw, time, walks).map(Change::Task)
            } else {
                Change::parse(raw, time)
            };
            let record = match change {
                Some(Change::Task(record)) => record,
                Some(Change::Mapping(record, map, _)) if is_jitdump(&map) && event.is_monotonic() => {
                    Record { body: Body::Mmap(map), ..record }
                }
                Some(Change::Mapping(_, map, _)) if is_jitdump(&map) => {
                    let warning = "a jitdump is not used, because only `perf record -k mono` shares its clock";
                    self.pipeline.profile().quality.warn(warning);
                    continue;
                }
                Some(Change::Mapping(record, map, generation)) => {
                    let identity = self.binaries.identify(&self.header, &map, generation, time);
                    match identity {
                        FileIdentity::BuildId(id) if self.sought.insert(id.into()) => {
                            self.copies.find(id).into_iter().for_each(|path| self.pipeline.offer_copy(id, path));
                        }
                        FileIdentity::BuildId(_) => {}
                        FileIdentity::Inode(_) => {
                            _ = generating.insert(record.pid, self.births.get(&record.pid).copied())
                        }
                    }
                    Record { body: Body::Mmap(Mmap { identity, ..map }), ..record }
                }
                Some(Change::KernelMapping(map)) => {
                    self.kernel.note(&map);
                    continue;
                }
                Some(Change::None) => continue,
                None => {
                    self.malformed += 1;
                    continue;
                }
            };
            match record.body {
                Body::Comm { exec: true, .. } => _ = self.births.insert(record.pid, time),
                Body::Exit if record.pid == record.tid => _ = self.births.remove(&record.pid),
                _ => {}
            }
            inputs.push((record, Role::Main));
        }
        self.pipeline.handle(&inputs, self.end);
        for (pid, born) in generating {
            self.pipeline.offer_perf_map(pid, || self.binaries.perf_map(pid, born));
        }
        self.pipeline.tick();
    }

    /// The first event with samples, if the chosen one has none.
    pub fn better_event(&self) -> Option<usize> {
        self.sample_counts.iter().position(|&samples| samples > 0).filter(|_| !self.has_samples())
    }

    fn has_samples(&self) -> bool {
        self.sample_counts.iter().zip(&self.is_wanted).any(|(&samples, &is_wanted)| is_wanted && samples > 0)
    }

    pub fn finish(mut self, name: &str) -> Profile {
        self.pipeline.conclude(self.end);
        self.name_kernel_frames();
        self.warn_of_gaps(name);
        let mut profile = self.pipeline.take_profile();
        let (quality, whole) = (&mut profile.quality, self.start..self.end.max(self.start + 1));
        for count in &mut quality.counts {
            let time = count.during.start.clamp(whole.start, whole.end - 1);
            count.during = time..time + 1;
        }
        quality.count(Tally::Lost, self.lost_samples.saturating_sub(quality.total(Tally::Lost)), whole);
        profile.meta.start_unix = self.dates.exact(self.start).unwrap_or_else(|| {
            self.dates.at_latest(self.start).min(self.dates.written.saturating_sub(self.end - self.start))
        });
        if self.end == 0 {
            profile.meta.duration = 0;
        }
        profile
    }

    fn name_kernel_frames(&mut self) {
        if !self.pipeline.profile().tables.modules.iter().any(|(_, module)| module.kind == ModuleKind::Kernel) {
            return;
        }
        let ranges = self.kernel.unchanged_ranges(&self.header).map_err(String::from);
        let loaded = ranges.and_then(|ranges| Ok((ranges, KernelSymbols::load().map_err(|cause| cause.to_string())?)));
        if let Err(why) = &loaded {
            self.warn(format!("kernel frames have no names: {why}"));
        }
        let symbol_at = |address| {
            let (ranges, symbols) = loaded.as_ref().ok()?;
            if ranges.iter().any(|range| range.contains(&address)) { symbols.lookup(address) } else { None }
        };
        self.pipeline.place_kernel_frames(symbol_at, |address| self.kernel.offset_of(address));
    }

    fn warn_of_gaps(&mut self, name: &str) {
        let events = &self.header.events;
        let others = self.sample_counts.iter().enumerate().filter(|&(at, &samples)| !self.is_wanted[at] && samples > 0);
        let others: Vec<_> =
            others.map(|(at, &samples)| format!("{} ({})", events[at].name(), count(samples))).collect();
        let (event, copies_stacks) = (events[self.chosen].name(), events[self.chosen].copies_stacks());
        if !others.is_empty() {
            let others = others.join(", ");
            self.warn(format!("a profile has one event: this is {event}, and {name} also has samples of {others}"));
        } else if !self.has_samples() {
            self.warn(format!("{name} holds no samples"));
        }
        if self.header.is_foreign() && copies_stacks {
            let arch = self.header.arch.clone();
            self.warn(format!("{name} was recorded on {arch}, and only nperf for {arch} can unwind its stacks"));
        }
    }
}

/// perf stores its whole command line, and the arguments of what it ran can hold secrets.
fn describe(words: &[String]) -> String {
    let name = |word: &String| word.rsplit('/').next().unwrap_or_default().to_owned();
    let program = words.iter().skip_while(|word| *word != "--").nth(1);
    match program {
        Some(program) => name(program),
        None => words.iter().take(2).map(name).collect::<Vec<_>>().join(" "),
    }
}

/// The place of the event that wrote a record.
fn event_of(header: &Header, raw: Raw<'_>) -> Option<usize> {
    match header.events[0].id_in(raw) {
        Some(id) if header.events.len() > 1 => header.ids.get(&id).copied(),
        _ => Some(0),
    }
}

fn is_jitdump(map: &Mmap<'_>) -> bool {
    Pipeline::is_jitdump(path_of(map))
}

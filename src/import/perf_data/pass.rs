//! One pass over a recording: hands its samples to the pipeline, with the tasks and mappings around them.

use std::io::{self, BufRead};
use std::sync::Arc;
use std::time::Duration;

use nperf_sampler::{Body, FileIdentity, RawRecord, Record, Role};
use nperf_unwind::Method;
use rustc_hash::FxHashMap;

use super::binaries::{Binaries, Copies, path_of};
use super::dates::Dates;
use super::event::MAX_PERIOD;
use super::header::Header;
use super::kernel::Kernel;
use super::namesakes::Namesakes;
use super::order::Order;
use super::records::{BUILD_ID, DEFERRED_CHAIN, ROUND, SAMPLE, is_from_kernel};
use super::series::{EventSeries, first_event};
use super::stream;
use crate::account::Terms;
use crate::base::text::count;
use crate::base::{KernelAddress, Notice, Pid, Task, Time, Vocabulary, nanoseconds};
use crate::code::{KernelNames, is_jitdump};
use crate::import::origin::Origin;
use crate::machine::{Machine, RecordedFiles};
use crate::pipeline::{Events, Input, Pipeline, Settings};
use crate::profile::tables::ModuleKind;
use crate::profile::{Meta, Profile, SeriesId, Subject, Tally};
use crate::stacks::Unwinding;
use crate::tasks::Selection;

/// No clock comes near this, and sums of later times would overflow.
const MAX_TIME: Time = Time::from_nanos(1 << 62);
/// No machine has more, so a larger number is damage.
const MAX_CPU: u32 = u16::MAX as u32;
/// perf's totals include the idle task, and threads that have been reaped.
const IDLE: Task = Task::main(Pid::NONE);
const REAPED: Task = Task::main(Pid(u32::MAX));

/// A loss or a throttling that the kernel reported.
struct Report {
    series: SeriesId,
    tally: Tally,
    amount: u64,
    time: Time,
}

pub(super) struct Pass {
    header: Header,
    series: EventSeries,
    pipeline: Pipeline,
    dates: Dates,

    binaries: Binaries,
    copies: Copies,
    namesakes: Namesakes,
    files: Arc<RecordedFiles>,
    kernel: Kernel,
    /// When each running process began its program, if that was recorded.
    program_starts: FxHashMap<Pid, Time>,

    reports: Vec<Report>,
    /// The totals that perf may add at the end, beside the kernel's reports of each loss.
    lost_samples: FxHashMap<SeriesId, u64>,
    malformed: u64,
    /// The times of the first record that has one, and of the last.
    start: Time,
    end: Time,
}

impl Pass {
    pub fn new(header: Header, origin: Origin<'_>) -> io::Result<Self> {
        let files = Arc::<RecordedFiles>::default();
        let workers = std::thread::available_parallelism().map_or(1, usize::from);
        let settings = Settings {
            machine: Machine::recorded(files.clone()),
            events: Events::Recorded,
            selection: Selection::default(),
            unwinding: Unwinding { method: Method::Auto, stitches: false, reads_chains: true, workers },
            search: origin.search.clone(),
            kernel_names: KernelNames::Later,
            spans: None,
            terms: Terms::default(),
            vocabulary: Vocabulary::default(),
        };
        let meta =
            Meta { target: describe(&header.command_line), host: header.host.clone(), ..first_event(&header).meta() };
        let mut pipeline = Pipeline::new(settings, meta)?;
        for (task, name) in [(IDLE, "swapper"), (REAPED, ":-1")] {
            pipeline.tasks.meet(task);
            pipeline.tasks.rename(task.tid, name.as_bytes());
        }

        let dates = Dates::new(&header, origin.written);
        Ok(Self {
            series: EventSeries::new(&header, &mut pipeline.builder)?,
            binaries: Binaries::new(&header, dates.clone()),
            copies: Copies::new(&origin.search.debug_dirs),
            namesakes: Namesakes::new(&origin.search.debug_dirs),
            kernel: Kernel::default(),
            program_starts: FxHashMap::default(),
            reports: Vec::new(),
            lost_samples: FxHashMap::default(),
            malformed: 0,
            start: Time::ZERO,
            end: Time::ZERO,
            header,
            pipeline,
            dates,
            files,
        })
    }

    fn warn(&mut self, warning: impl Into<String>) {
        self.pipeline.builder.profile.quality.warn(warning);
    }

    /// Takes in all records. `name` is what warnings call the recording.
    pub fn read(&mut self, input: &mut dyn BufRead, name: &str) {
        let mut order = Order::default();
        let scanned = stream::scan(input, &mut |raw| self.take_record(raw, &mut order));
        order.finish(&mut |batch| self.handle(batch));

        if let Some(warning) = self.header.warning {
            self.warn(format!("{name} {warning}"));
        }
        if let Err(cause) = scanned {
            match cause.kind() {
                // The header's warning has said why the file ends early.
                io::ErrorKind::UnexpectedEof if self.header.warning.is_some() => {}
                io::ErrorKind::UnexpectedEof | io::ErrorKind::InvalidData => {
                    self.warn(format!("{name} is cut or damaged; this is the part before that point"));
                }
                _ => self.warn(format!("{name} could be read only in part: {cause}")),
            }
        }
        if self.malformed > 0 {
            self.warn(format!("{name} is damaged; records that were left out: {}", count(self.malformed)));
        }
    }

    /// Takes one record, in the order of the file.
    fn take_record(&mut self, raw: RawRecord<'_>, order: &mut Order) {
        match raw.kind {
            ROUND => order.end_round(&mut |batch| self.handle(batch)),
            BUILD_ID => {
                let added = self.header.add_build_id(raw);
                if added.is_none() {
                    self.malformed += 1;
                }
            }
            DEFERRED_CHAIN => {
                self.warn("nperf does not read the user stacks that perf deferred; record without `defer`");
            }
            kind if is_from_kernel(kind) => {
                if let Some(time) = self.count_record(raw) {
                    order.push(time, raw, &mut |batch| self.handle(batch));
                }
            }
            _ => {}
        }
    }

    /// The place of the event that wrote a record.
    fn event_of(&self, raw: RawRecord<'_>) -> Option<usize> {
        match self.header.events[0].layout.event_of(raw) {
            Some(id) if self.header.events.len() > 1 => self.header.ids.get(&id).copied(),
            _ => Some(0),
        }
    }

    /// Gives `None` for a record that is malformed, or whose values cannot be.
    fn parse<'a>(&self, raw: RawRecord<'a>) -> Option<Record<'a>> {
        // What perf made up from /proc may have no id, and has no time.
        let event = match self.event_of(raw) {
            Some(event) => event,
            None if raw.kind == SAMPLE => return None,
            None => 0,
        };
        let mut record = self.header.events[event].layout.parse(raw)?;
        if record.time == Time::MAX {
            record.time = Time::ZERO;
        }
        if record.time >= MAX_TIME {
            return None;
        }
        if record.cpu.is_some_and(|cpu| cpu > MAX_CPU) {
            record.cpu = None;
        }
        if let Body::Sample(sample) = &mut record.body {
            if sample.period.is_some_and(|period| period > MAX_PERIOD) {
                return None;
            }
            if self.header.is_foreign() {
                sample.registers = &[];
                sample.stack = &[];
            }
            if !record.task.is_real() {
                let is_reaped = record.task.pid.0.cast_signed() < 0 || record.task.tid.0.cast_signed() < 0;
                record.task = if is_reaped { REAPED } else { IDLE };
            }
        }
        Some(record)
    }

    /// Counts one of the kernel's records, and gives its time if the pipeline is to see it.
    fn count_record(&mut self, raw: RawRecord<'_>) -> Option<Time> {
        let Some(Record { time, body, .. }) = self.parse(raw) else {
            self.malformed += 1;
            return None;
        };
        let series = self.event_of(raw).and_then(|event| self.series.of(event));
        match (body, series) {
            (Body::Sample(_), Some(_))
            | (Body::Mmap(_) | Body::KernelMmap(_) | Body::Comm { .. } | Body::Fork { .. } | Body::Exit, _) => {
                return Some(time);
            }
            // The events share their rings, and this names only the one that next found room.
            (Body::Lost(amount), _) => {
                self.reports.push(Report { series: series.unwrap_or_default(), tally: Tally::Lost, amount, time });
            }
            (Body::LostSamples(samples), Some(series)) => {
                let lost = self.lost_samples.entry(series).or_default();
                *lost = lost.saturating_add(samples);
            }
            (Body::Throttle, Some(series)) => {
                self.reports.push(Report { series, tally: Tally::Throttled, amount: 1, time })
            }
            _ => {}
        }
        None
    }

    /// Takes records that are in time order.
    fn handle(&mut self, batch: &[(Time, RawRecord<'_>)]) {
        if self.start == Time::ZERO {
            self.start = batch.iter().map(|&(time, _)| time).find(|&time| time > Time::ZERO).unwrap_or_default();
            self.pipeline.builder.profile.meta.start = self.start;
        }
        let has_jitdumps_clock = first_event(&self.header).is_monotonic();
        let mut inputs = Vec::with_capacity(batch.len());
        // The processes that have mapped what may be generated code, with when their programs began.
        let mut generating = FxHashMap::default();
        for &(time, raw) in batch {
            let Some(mut record) = self.parse(raw) else { continue };
            record.time = time.max(self.start);
            self.end = self.end.max(record.time);
            let pid = record.task.pid;
            match &mut record.body {
                Body::Sample(_) => {
                    let event = self.event_of(raw).unwrap_or(0);
                    self.series.add_samples(&self.header, event, (raw, record), &mut inputs);
                    continue;
                }
                Body::KernelMmap(map) => self.kernel.note(map),
                Body::Mmap(map) if is_jitdump(path_of(map)) && !has_jitdumps_clock => {
                    let warning = "a jitdump is not used, because only `perf record -k mono` shares its clock";
                    self.pipeline.builder.profile.quality.warn(warning);
                    continue;
                }
                Body::Mmap(map) if !is_jitdump(path_of(map)) => {
                    map.identity = self.binaries.identify(&self.header, map, record.time);
                    match map.identity {
                        FileIdentity::BuildId(id) => self.copies.offer(id, &self.files),
                        FileIdentity::Inode(_) => {
                            self.namesakes.offer(map, &self.files);
                            generating.insert(pid, self.program_starts.get(&pid).copied());
                        }
                    }
                }
                Body::Comm { exec: true, .. } => {
                    self.program_starts.insert(pid, record.time);
                }
                Body::Exit if record.task.is_main() => {
                    self.program_starts.remove(&pid);
                }
                _ => {}
            }
            inputs.push(Input { record, role: Role::Main });
        }
        self.pipeline.handle(&inputs, self.end);
        for (pid, program_start) in generating {
            if let Some(process) = self.pipeline.tasks.process_mut(pid) {
                process.code.jit.offer_perf_map(|| self.binaries.perf_map(pid, program_start));
            }
        }
        self.pipeline.tick();
    }

    pub fn finish(mut self, name: &str) -> Profile {
        self.pipeline.conclude(self.end);
        self.name_kernel_frames();
        self.warn_of_namesakes();
        self.warn_if_foreign(name);
        let mut profile = self.pipeline.finish().current;

        let whole = profile.meta.start..profile.meta.end();
        let last_moment = whole.end - Duration::from_nanos(1);
        for Report { series, tally, amount, time } in self.reports {
            let time = time.clamp(whole.start, last_moment);
            profile.quality_of(series).count(tally, amount, time..time);
        }
        for (series, lost) in self.lost_samples {
            let quality = profile.quality_of(series);
            quality.count(Tally::Lost, lost.saturating_sub(quality.total(Tally::Lost)), whole.clone());
        }
        profile.show_first_with_samples();
        if profile.traces().next().is_none() {
            profile.quality.warn(format!("{name} holds no samples"));
        }

        let meta = &mut profile.meta;
        meta.set_unix_start(nanoseconds(self.dates.start_of(self.start..self.end)));
        if self.end == Time::ZERO {
            meta.duration = Duration::ZERO;
        }
        profile
    }

    fn name_kernel_frames(&mut self) {
        let Pipeline { builder, stacks, .. } = &mut self.pipeline;
        if !builder.profile.tables.modules.rows().any(|module| module.kind == ModuleKind::Kernel) {
            return;
        }
        let running = match self.kernel.find_running(&self.header) {
            Ok(running) => Some(running),
            Err(why) => {
                builder.notify(Subject::Recording, Notice::KernelUnnamed { why });
                None
            }
        };
        let symbol_at = |address: KernelAddress| running.as_ref()?.symbols_for(address)?.lookup(address.0);
        stacks.locations().name_kernel_frames(symbol_at, |address| self.kernel.offset_of(address), builder);
    }

    /// Only the files that some stack runs through get a warning.
    fn warn_of_namesakes(&mut self) {
        let builder = &mut self.pipeline.builder;
        for module in builder.profile.tables.modules.ids() {
            let path = builder.profile.tables.modules[module].path.to_string();
            for notice in self.namesakes.notices(&path) {
                builder.notify(Subject::Module(path.clone()), notice);
            }
        }
    }

    fn warn_if_foreign(&mut self, name: &str) {
        let copies_stacks = self.header.events.iter().any(|event| event.layout.copies_stacks());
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

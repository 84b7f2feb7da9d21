//! What a recording says of itself: its events, its machine, its clock and its binaries' build ids.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use nperf_sampler::{EventId, Fields, RawRecord, RecordHeader};
use rustc_hash::FxHashMap;

use super::event::Event;
use super::records::{ATTRIBUTES, FEATURE, plausible_header, take_string};
use crate::base::Time;

/// The length that a piped recording's header states. Its events and features follow as records.
pub(super) const PIPED_LEN: u64 = 16;
const MAX_EVENTS: usize = 1 << 14;
/// The most bytes in one feature, and in all the lists of event ids.
const MAX_SECTION: u64 = 64 << 20;

// The features that are read.
const BUILD_IDS: u64 = 2;
const HOSTNAME: u64 = 3;
const OS_RELEASE: u64 = 4;
const ARCH: u64 = 6;
const COMMAND_LINE: u64 = 11;
const EVENT_NAMES: u64 = 12;
const SAMPLE_TIMES: u64 = 21;
const CLOCK_DATA: u64 = 29;
const FEATURES: [u64; 8] = [BUILD_IDS, HOSTNAME, OS_RELEASE, ARCH, COMMAND_LINE, EVENT_NAMES, SAMPLE_TIMES, CLOCK_DATA];

#[derive(Clone, Default)]
pub(super) struct Header {
    pub events: Vec<Event>,
    /// Each id's place in `events`.
    pub ids: FxHashMap<EventId, usize>,
    pub host: String,
    pub kernel_release: String,
    pub arch: String,
    pub command_line: Vec<String>,
    /// By path. perf reads these from the files once the recording is over.
    pub build_ids: FxHashMap<Box<[u8]>, Box<[u8]>>,
    /// Of the first sample and the last.
    pub sample_times: Option<Range<Time>>,
    /// One moment, on the samples' clock and in nanoseconds since 1970.
    pub anchor: Option<(Time, u64)>,
    pub warning: Option<&'static str>,
}

fn section(file: &File, offset: u64, len: u64) -> Option<Vec<u8>> {
    if offset.checked_add(len)? > file.metadata().ok()?.len() || len > MAX_SECTION {
        return None;
    }
    let mut bytes = vec![0; len as usize];
    file.read_exact_at(&mut bytes, offset).ok()?;
    Some(bytes)
}

/// The section whose offset and length are the next two words.
fn section_at(file: &File, fields: &mut Fields<'_>) -> Option<Vec<u8>> {
    section(file, fields.u64()?, fields.u64()?)
}

impl Header {
    /// Reads a recording that was written to a file, and says where its records are.
    pub fn of_file(file: &File) -> Option<(Self, Range<u64>)> {
        const HEAD_LEN: u64 = 104;
        /// A section's offset and length.
        const PLACE_LEN: usize = 16;
        let head = section(file, 0, HEAD_LEN)?;
        let head = &mut Fields(&head);
        let _magic_and_len = head.words(2)?;
        let entry_len = head.u64().filter(|len| (80..4096).contains(len))? as usize;
        let entries = section_at(file, head)?;
        let start = head.u64()?;
        let len = head.u64()?;
        let _event_types = head.words(2)?;
        let feature_bits = head.u64()?;

        let mut header = Self::default();
        let mut id_budget = MAX_SECTION as usize;
        for entry in entries.chunks_exact(entry_len) {
            let (attr, place_of_ids) = entry.split_at(entry_len - PLACE_LEN);
            let ids = section_at(file, &mut Fields(place_of_ids))?;
            id_budget = id_budget.checked_sub(ids.len())?;
            header.add_event(attr, &ids)?;
        }
        let end = start.saturating_add(len);
        let file_len = file.metadata().ok()?.len();
        if header.events.is_empty() || start > file_len {
            return None;
        }
        // perf fills in the length and appends the features when it exits.
        if len == 0 {
            header.warning = Some("is still being written, or perf was killed; this is what it holds so far");
            return Some((header, start..file_len));
        }
        let present = (0..64).filter(|bit| feature_bits & (1 << bit) != 0);
        for (index, feature) in (0..).zip(present).filter(|(_, feature)| FEATURES.contains(feature)) {
            let place = section(file, end.saturating_add(PLACE_LEN as u64 * index), PLACE_LEN as u64);
            let bytes = place.and_then(|place| section_at(file, &mut Fields(&place)));
            if bytes.and_then(|bytes| header.add_feature(feature, Fields(&bytes))).is_none() {
                header.warning = Some("is cut or damaged at its end, where perf notes the build ids and the machine");
            }
        }
        if end > file_len {
            header.warning = Some("is cut short; this is the part that is intact");
        }
        Some((header, start..end.min(file_len)))
    }

    /// Reads the records that open a piped recording. Returns the bytes that it took of the next one.
    pub fn of_pipe(input: &mut dyn Read) -> Option<(Self, Vec<u8>)> {
        let mut header = Self::default();
        let mut body = Vec::new();
        loop {
            let mut next = Vec::new();
            input.take(RecordHeader::LEN as u64).read_to_end(&mut next).ok()?;
            let record = next.first_chunk().copied().and_then(plausible_header);
            let Some((RecordHeader { kind: kind @ (ATTRIBUTES | FEATURE), .. }, body_len)) = record else {
                return (!header.events.is_empty()).then_some((header, next));
            };
            body.resize(body_len, 0);
            input.read_exact(&mut body).ok()?;
            let mut fields = Fields(&body);
            if kind == ATTRIBUTES {
                // The attributes state their own length, after their type.
                let attr = fields.bytes(fields.word_at(0)? >> 32)?;
                header.add_event(attr, fields.0)?;
            } else if header.add_feature(fields.u64()?, fields).is_none() {
                header.warning = Some("is damaged where perf describes the machine");
            }
        }
    }

    fn add_event(&mut self, attr: &[u8], ids: &[u8]) -> Option<()> {
        self.ids.extend(ids.as_chunks().0.iter().map(|&id| (EventId(u64::from_le_bytes(id)), self.events.len())));
        self.events.push(Event::parse(Fields(attr))?);
        (self.events.len() <= MAX_EVENTS).then_some(())
    }

    fn add_feature(&mut self, feature: u64, mut fields: Fields<'_>) -> Option<()> {
        match feature {
            HOSTNAME => self.host = take_string(&mut fields)?,
            OS_RELEASE => self.kernel_release = take_string(&mut fields)?,
            ARCH => self.arch = take_string(&mut fields)?,
            COMMAND_LINE => {
                self.command_line = (0..fields.u32()?).map(|_| take_string(&mut fields)).collect::<Option<_>>()?
            }
            SAMPLE_TIMES => {
                let first = Time::from_nanos(fields.u64()?);
                let last = Time::from_nanos(fields.u64()?);
                self.sample_times = (Time::ZERO < first && first <= last).then_some(first..last);
            }
            // The clock's id comes first.
            CLOCK_DATA => self.anchor = Some((Time::from_nanos(fields.word_at(2)?), fields.word_at(1)?)),
            EVENT_NAMES => {
                let count = fields.u32()?;
                let attr_len = fields.u32()?;
                for event in self.events.iter_mut().take(count as usize) {
                    fields.bytes(attr_len.into())?;
                    let id_count = fields.u32()?;
                    event.stated_name = take_string(&mut fields)?;
                    fields.words(id_count.into())?;
                }
            }
            BUILD_IDS => {
                while !fields.0.is_empty() {
                    self.add_build_id(RawRecord::take(&mut fields)?)?;
                }
            }
            _ => {}
        }
        Some(())
    }

    pub fn add_build_id(&mut self, record: RawRecord<'_>) -> Option<()> {
        const STATES_LENGTH: u16 = 1 << 15;
        let mut fields = Fields(record.body);
        let _pid = fields.u32()?;
        // Up to 20 bytes of id, then its length. Older files do not state that, and pad the id with zeros.
        let padded = fields.bytes(24)?;
        let len = match record.flags & STATES_LENGTH {
            0 => [8, 16].into_iter().find(|&len| padded[len..20].iter().all(|&byte| byte == 0)).unwrap_or(20),
            _ => padded[20].into(),
        };
        if len > 0 {
            self.build_ids.insert(fields.name().into(), padded.get(..len)?.into());
        }
        Some(())
    }

    /// Whether this machine has the name of the one that made the recording.
    pub fn is_same_host(&self) -> bool {
        is_setting("hostname", &self.host)
    }

    /// Whether that machine runs the same release of the kernel now.
    pub fn is_same_system(&self) -> bool {
        self.is_same_host() && is_setting("osrelease", &self.kernel_release)
    }

    /// Whether its registers mean something else here.
    pub fn is_foreign(&self) -> bool {
        !self.arch.is_empty() && self.arch.replace("arm64", "aarch64") != std::env::consts::ARCH
    }
}

fn is_setting(name: &str, value: &str) -> bool {
    std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).is_ok_and(|ours| ours.trim() == value)
}

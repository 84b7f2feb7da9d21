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
const FILE_HEADER_LEN: u64 = 104;
/// The bytes that give a section's place: its offset and its length.
const PLACE_LEN: usize = 16;
/// An event's entry is its attributes, of at least 64 bytes and well under a page, and the place of its ids.
const PLAUSIBLE_ENTRY_LEN: Range<u64> = 80..4096;
/// In bytes.
const MAX_BUILD_ID: usize = 20;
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
        let head = section(file, 0, FILE_HEADER_LEN)?;
        let head = &mut Fields(&head);
        let _magic_and_len = head.words(2)?;
        let entry_len = head.u64()?;
        let entries = section_at(file, head)?;
        let data_start = head.u64()?;
        let data_len = head.u64()?;
        let _event_types = head.words(2)?;
        let feature_bits = head.u64()?;

        let file_len = file.metadata().ok()?.len();
        if !PLAUSIBLE_ENTRY_LEN.contains(&entry_len) || data_start > file_len {
            return None;
        }
        let mut header = Self::default();
        header.read_events(file, &entries, entry_len as usize)?;

        // perf fills in the length and appends the features when it exits.
        if data_len == 0 {
            header.warning = Some("is still being written, or perf was killed; this is what it holds so far");
            return Some((header, data_start..file_len));
        }
        let data_end = data_start.saturating_add(data_len);
        header.read_features(file, feature_bits, data_end);
        if data_end > file_len {
            header.warning = Some("is cut short; this is the part that is intact");
        }
        Some((header, data_start..data_end.min(file_len)))
    }

    /// Gives `None` if there is no event, or one is damaged.
    fn read_events(&mut self, file: &File, entries: &[u8], entry_len: usize) -> Option<()> {
        let mut id_budget = MAX_SECTION as usize;
        for entry in entries.chunks_exact(entry_len) {
            let (attr, place_of_ids) = entry.split_at(entry_len - PLACE_LEN);
            let ids = section_at(file, &mut Fields(place_of_ids))?;
            id_budget = id_budget.checked_sub(ids.len())?;
            self.add_event(attr, &ids)?;
        }
        (!self.events.is_empty()).then_some(())
    }

    /// At `table` there is the place of each feature whose bit is set, in the order of the bits.
    fn read_features(&mut self, file: &File, feature_bits: u64, table: u64) {
        let mut place = table;
        for feature in 0..u64::from(u64::BITS) {
            if feature_bits & (1 << feature) == 0 {
                continue;
            }
            if FEATURES.contains(&feature) && self.read_feature(file, feature, place).is_none() {
                self.warning = Some("is cut or damaged at its end, where perf notes the build ids and the machine");
            }
            place = place.saturating_add(PLACE_LEN as u64);
        }
    }

    fn read_feature(&mut self, file: &File, feature: u64, place: u64) -> Option<()> {
        let place = section(file, place, PLACE_LEN as u64)?;
        let bytes = section_at(file, &mut Fields(&place))?;
        self.add_feature(feature, Fields(&bytes))
    }

    /// Reads the records that open a piped recording. Returns the bytes that it took of the next one.
    pub fn of_pipe(input: &mut dyn Read) -> Option<(Self, Vec<u8>)> {
        let mut header = Self::default();
        let mut body = Vec::new();
        loop {
            let mut next = Vec::new();
            input.take(RecordHeader::LEN as u64).read_to_end(&mut next).ok()?;
            let record = next.first_chunk().copied().and_then(plausible_header);
            let (kind, body_len) = match record {
                Some((record, body_len)) if matches!(record.kind, ATTRIBUTES | FEATURE) => (record.kind, body_len),
                _ if header.events.is_empty() => return None,
                _ => return Some((header, next)),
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
        let mut ids = Fields(ids);
        while let Some(id) = ids.u64() {
            self.ids.insert(EventId(id), self.events.len());
        }
        self.events.push(Event::parse(Fields(attr))?);
        (self.events.len() <= MAX_EVENTS).then_some(())
    }

    fn add_feature(&mut self, feature: u64, mut fields: Fields<'_>) -> Option<()> {
        match feature {
            HOSTNAME => self.host = take_string(&mut fields)?,
            OS_RELEASE => self.kernel_release = take_string(&mut fields)?,
            ARCH => self.arch = take_string(&mut fields)?,
            COMMAND_LINE => {
                let mut words = Vec::new();
                for _ in 0..fields.u32()? {
                    words.push(take_string(&mut fields)?);
                }
                self.command_line = words;
            }
            SAMPLE_TIMES => {
                let first = Time::from_nanos(fields.u64()?);
                let last = Time::from_nanos(fields.u64()?);
                self.sample_times = (Time::ZERO < first && first <= last).then_some(first..last);
            }
            CLOCK_DATA => {
                let _version_and_clock = fields.u64()?;
                let date = fields.u64()?;
                let time = Time::from_nanos(fields.u64()?);
                self.anchor = Some((time, date));
            }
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
        // The id, then a byte for its length, and three of padding.
        let padded = fields.bytes(MAX_BUILD_ID as u64 + 4)?;
        let len = if record.flags & STATES_LENGTH != 0 {
            padded[MAX_BUILD_ID].into()
        } else {
            unpadded_len(&padded[..MAX_BUILD_ID])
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

/// Older files do not state the length of a build id, and pad it with zeros. Linkers make ids of 8, 16 or 20 bytes.
fn unpadded_len(id: &[u8]) -> usize {
    for len in [8, 16] {
        if id[len..].iter().all(|&byte| byte == 0) {
            return len;
        }
    }
    id.len()
}

/// Whether a `kernel.*` sysctl of this machine has that value.
fn is_setting(name: &str, value: &str) -> bool {
    std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).is_ok_and(|ours| ours.trim() == value)
}

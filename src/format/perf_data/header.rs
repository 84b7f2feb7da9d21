//! What a recording says of itself: its events, its machine, its clock and its binaries' build ids.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustc_hash::FxHashMap;

use super::event::Event;
use super::fields::{Fields, Raw};

/// The length that a piped recording's header states. Its events and features follow as records.
pub(super) const PIPED_LEN: u64 = 16;
const MAX_EVENTS: usize = 1 << 14;
/// The most bytes in one feature, and in all the lists of event ids.
const MAX_SECTION: u64 = 64 << 20;

const ATTR_RECORD: u32 = 64;
const FEATURE_RECORD: u32 = 80;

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
    pub ids: FxHashMap<u64, usize>,
    pub host: String,
    pub kernel_release: String,
    pub arch: String,
    pub command_line: Vec<String>,
    /// By path. perf reads these from the files once the recording is over.
    pub build_ids: FxHashMap<Box<[u8]>, Box<[u8]>>,
    /// Of the first sample and the last.
    pub sample_times: Option<(u64, u64)>,
    /// One moment, on the samples' clock and since 1970.
    pub anchor: Option<(u64, u64)>,
    pub warning: Option<&'static str>,
}

fn section(file: &File, offset: u64, len: u64) -> Option<Vec<u8>> {
    let is_inside = offset.checked_add(len)? <= file.metadata().ok()?.len();
    let mut bytes = vec![0; (is_inside && len <= MAX_SECTION).then_some(len as usize)?];
    file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
}

impl Header {
    /// Reads a recording that was written to a file, and says where its records are.
    pub fn of_file(file: &File) -> Option<(Self, Range<u64>)> {
        let head = section(file, 0, 104)?;
        let word = |index| Fields(&head).word_at(index);
        let (entry_len, start, len) = (word(2).filter(|len| (80..4096).contains(len))? as usize, word(5)?, word(6)?);
        let (mut header, mut id_budget) = (Self::default(), MAX_SECTION);
        for entry in section(file, word(3)?, word(4)?)?.chunks_exact(entry_len) {
            let (attr, ids) = entry.split_at(entry_len - 16);
            let (offset, len) = (Fields(ids).word_at(0)?, Fields(ids).word_at(1)?);
            id_budget = id_budget.checked_sub(len)?;
            header.add_event(attr, &section(file, offset, len)?)?;
        }
        let (end, file_len) = (start.saturating_add(len), file.metadata().ok()?.len());
        if header.events.is_empty() || start > file_len {
            return None;
        }
        // perf fills in the length and appends the features when it exits.
        if len == 0 {
            header.warning = Some("is still being written, or perf was killed; this is what it holds so far");
            return Some((header, start..file_len));
        }
        let present = (0..64).filter(|bit| word(9).is_some_and(|bits| bits >> bit & 1 == 1));
        for (index, feature) in (0..).zip(present).filter(|(_, feature)| FEATURES.contains(feature)) {
            let place = section(file, end.saturating_add(16 * index), 16);
            let bytes = place.and_then(|place| section(file, Fields(&place).word_at(0)?, Fields(&place).word_at(1)?));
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
        let (mut header, mut body) = (Self::default(), Vec::new());
        loop {
            let mut next = Vec::new();
            input.take(Raw::HEAD as u64).read_to_end(&mut next).ok()?;
            let Some(head) = next.first_chunk().filter(|head| matches!(head[0].into(), ATTR_RECORD | FEATURE_RECORD))
            else {
                return (!header.events.is_empty()).then_some((header, next));
            };
            body.resize(Raw::body_len(head)?, 0);
            input.read_exact(&mut body).ok()?;
            let mut fields = Fields(&body);
            if u32::from(head[0]) == ATTR_RECORD {
                let attr = fields.bytes(fields.word_at(0)? >> 32)?;
                header.add_event(attr, fields.0)?;
            } else if header.add_feature(fields.u64()?, fields).is_none() {
                header.warning = Some("is damaged where perf describes the machine");
            }
        }
    }

    fn add_event(&mut self, attr: &[u8], ids: &[u8]) -> Option<()> {
        self.ids.extend(ids.as_chunks().0.iter().map(|&id| (u64::from_le_bytes(id), self.events.len())));
        self.events.push(Event::parse(Fields(attr))?);
        (self.events.len() <= MAX_EVENTS).then_some(())
    }

    fn add_feature(&mut self, feature: u64, mut fields: Fields<'_>) -> Option<()> {
        match feature {
            HOSTNAME => self.host = fields.string()?,
            OS_RELEASE => self.kernel_release = fields.string()?,
            ARCH => self.arch = fields.string()?,
            COMMAND_LINE => self.command_line = (0..fields.u32()?).map(|_| fields.string()).collect::<Option<_>>()?,
            SAMPLE_TIMES => {
                self.sample_times =
                    Some((fields.u64()?, fields.u64()?)).filter(|&(first, last)| 0 < first && first <= last);
            }
            CLOCK_DATA => self.anchor = Some((fields.word_at(2)?, fields.word_at(1)?)),
            EVENT_NAMES => {
                let (count, attr_len) = (fields.u32()?, fields.u32()?);
                for event in self.events.iter_mut().take(count as usize) {
                    let id_count = fields.bytes(attr_len.into()).and_then(|_| fields.u32())?;
                    event.stated_name = fields.string()?;
                    fields.words(id_count.into())?;
                }
            }
            BUILD_IDS => {
                while !fields.0.is_empty() {
                    let head: &[u8; Raw::HEAD] = fields.bytes(Raw::HEAD as u64)?.first_chunk()?;
                    let len = u64::from(u16::from_le_bytes([head[6], head[7]])).checked_sub(Raw::HEAD as u64)?;
                    self.add_build_id(Raw::new(head, fields.bytes(len)?))?;
                }
            }
            _ => {}
        }
        Some(())
    }

    pub fn add_build_id(&mut self, record: Raw<'_>) -> Option<()> {
        const STATES_LENGTH: u16 = 1 << 15;
        let mut fields = Fields(record.body);
        let padded = fields.u32().and_then(|_| fields.bytes(24))?;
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

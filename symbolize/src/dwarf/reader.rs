//! A gimli reader that copies a section out of its file a page at a time.
//!
//! addr2line wants whole sections. This reader lets it have them without mapping the file, which a library may not
//! do, and without holding more than a few pages. It also reports what is read to the [`Limits`].

use std::borrow::Cow;
use std::fmt;
use std::sync::{Arc, Mutex};

use gimli::{LittleEndian, ReaderOffsetId, SectionId};

use super::limits::Limits;
use crate::demangle::MAX_SYMBOL_LEN;
use crate::elf::Contents;
use crate::error::{Result, damaged};
use crate::sync::lock;

const PAGE_LEN: usize = 4096;
/// The pages that each section keeps. A page's number decides its slot.
const CACHE_SLOTS: usize = 32;
/// Most range lists are short, so they are counted in steps of this many bytes.
const RANGE_STEP: usize = 32;
/// The step for other sections. A reader that starts in a new place counts a whole one.
const USUAL_STEP: usize = 512;

type Page = [u8; PAGE_LEN];

/// A range of a section.
#[derive(Clone)]
pub(super) struct Reader {
    section: Arc<Section>,
    /// The page that was last read from.
    page: Option<Arc<Page>>,
    position: usize,
    /// The bytes from `position` up to this are in `page`, and have been counted. It is never past `end`.
    ready_end: usize,
    end: usize,
}

struct Section {
    id: SectionId,
    contents: Contents,
    /// The offset at which `contents` starts. It is 0 unless this is an excerpt.
    origin: usize,
    /// About how many bytes addr2line keeps for each byte that it reads here.
    allocation_per_byte: usize,
    limits: Arc<Limits>,
    cache: Mutex<Vec<Option<CachedPage>>>,
}

#[derive(Clone)]
struct CachedPage {
    number: usize,
    page: Arc<Page>,
}

impl Reader {
    /// A reader for all of a section.
    pub fn new(id: SectionId, contents: Contents, limits: &Arc<Limits>) -> Reader {
        limits.add_section(contents.len() as usize);
        // addr2line keeps 32 bytes for a range, which takes 16 bytes in the older section and about 4 in the newer.
        let allocation_per_byte = match id {
            SectionId::DebugRanges => 2,
            SectionId::DebugRngLists => 8,
            _ => 0,
        };
        Reader::of(Section {
            id,
            contents,
            origin: 0,
            allocation_per_byte,
            limits: limits.clone(),
            cache: Mutex::default(),
        })
    }

    /// A section that has `bytes` at `offset`, and nothing that can be read before them.
    pub fn excerpt(id: SectionId, offset: usize, bytes: Vec<u8>, limits: &Arc<Limits>) -> Reader {
        Reader::of(Section {
            id,
            contents: Contents::from_bytes(bytes.into()),
            origin: offset,
            allocation_per_byte: 0,
            limits: limits.clone(),
            cache: Mutex::default(),
        })
    }

    fn of(section: Section) -> Reader {
        let end = section.origin.saturating_add(section.contents.len() as usize);
        Reader { section: Arc::new(section), page: None, position: 0, ready_end: 0, end }
    }

    /// The offset of the next byte in the section.
    pub fn position(&self) -> usize {
        self.position
    }

    /// The `len` bytes that start `offset` bytes from here.
    pub fn range(&self, offset: usize, len: usize) -> gimli::Result<Reader> {
        let mut range = self.starting_at(offset)?;
        gimli::Reader::truncate(&mut range, len)?;
        Ok(range)
    }

    /// The rest, from `offset` bytes on.
    pub fn starting_at(&self, offset: usize) -> gimli::Result<Reader> {
        let mut rest = self.clone();
        gimli::Reader::skip(&mut rest, offset)?;
        Ok(rest)
    }

    /// A string's bytes, cut at the limit for symbols.
    pub fn to_symbol(&self) -> gimli::Result<Cow<'_, [u8]>> {
        self.first_bytes(self.remaining().min(MAX_SYMBOL_LEN))
    }

    /// Reads `len` bytes onto the end of `output`.
    pub fn read_to(&mut self, output: &mut Vec<u8>, mut len: usize) -> gimli::Result<()> {
        self.require(len)?;
        output.reserve(len);
        while len > 0 {
            if self.position >= self.ready_end {
                self.advance()?;
            }
            let ready = self.ready();
            let count = ready.len().min(len);
            output.extend_from_slice(&ready[..count]);
            self.position += count;
            len -= count;
        }
        Ok(())
    }

    fn first_bytes(&self, len: usize) -> gimli::Result<Cow<'_, [u8]>> {
        if let Some(bytes) = self.ready().get(..len) {
            return Ok(bytes.into());
        }
        let mut bytes = Vec::new();
        self.clone().read_to(&mut bytes, len)?;
        Ok(bytes.into())
    }

    #[inline]
    fn remaining(&self) -> usize {
        self.end - self.position
    }

    #[inline]
    fn require(&self, len: usize) -> gimli::Result<()> {
        if len > self.remaining() {
            return Err(gimli::Error::UnexpectedEof(ReaderOffsetId(self.position as u64)));
        }
        Ok(())
    }

    /// The bytes that can be read without loading a page or checking the limits.
    #[inline]
    fn ready(&self) -> &[u8] {
        let len = self.ready_end.saturating_sub(self.position);
        match &self.page {
            Some(page) => &page[self.position % PAGE_LEN..][..len],
            None => &[],
        }
    }

    /// Makes at least one byte ready.
    #[inline(never)]
    fn advance(&mut self) -> gimli::Result<()> {
        self.require(1)?;
        let section = &*self.section;
        let step = match section.id {
            SectionId::DebugRanges | SectionId::DebugRngLists => RANGE_STEP,
            _ => USUAL_STEP,
        };
        let len = step.min(self.remaining()).min(PAGE_LEN - self.position % PAGE_LEN);
        section.limits.count_read(len)?;
        if section.allocation_per_byte > 0 {
            section.limits.count_allocation(len * section.allocation_per_byte)?;
        }
        let number = self.position / PAGE_LEN;
        let holds_page = self.page.is_some() && self.ready_end.saturating_sub(1) / PAGE_LEN == number;
        if !holds_page {
            self.page = Some(section.page(number).map_err(|error| section.limits.fail(error))?);
        }
        self.ready_end = self.position + len;
        Ok(())
    }

    #[inline(never)]
    fn read_across_pages(&mut self, mut buffer: &mut [u8]) -> gimli::Result<()> {
        self.require(buffer.len())?;
        while !buffer.is_empty() {
            if self.position >= self.ready_end {
                self.advance()?;
            }
            let ready = self.ready();
            let (filled, rest) = buffer.split_at_mut(ready.len().min(buffer.len()));
            filled.copy_from_slice(&ready[..filled.len()]);
            self.position += filled.len();
            buffer = rest;
        }
        Ok(())
    }

    #[inline(never)]
    fn read_long_uleb128(&mut self) -> gimli::Result<u64> {
        let value = gimli::leb128::read::unsigned(self)?;
        // gimli adds to the length of a block that it skips, and that overflow is a panic in a debug build.
        if self.section.id == SectionId::DebugInfo && i64::try_from(value).is_err() {
            return Err(gimli::Error::BadUnsignedLeb128);
        }
        Ok(value)
    }

    #[inline]
    fn peek(&self) -> Option<u8> {
        if self.position >= self.ready_end {
            return None;
        }
        Some(self.page.as_ref()?[self.position % PAGE_LEN])
    }
}

impl Section {
    fn page(&self, number: usize) -> Result<Arc<Page>> {
        let index = number % CACHE_SLOTS;
        let mut cache = lock(&self.cache);
        if cache.len() <= index {
            cache.resize(index + 1, None);
        }
        let slot = &mut cache[index];
        if let Some(cached) = slot
            && cached.number == number
        {
            return Ok(cached.page.clone());
        }
        // The memory of the page that is replaced is used again, unless a reader still holds it.
        let mut page = match slot.take() {
            Some(replaced) => replaced.page,
            None => Arc::new([0; PAGE_LEN]),
        };
        self.fill(number, Arc::make_mut(&mut page))?;
        *slot = Some(CachedPage { number, page: page.clone() });
        Ok(page)
    }

    /// Reads the part of a page that the contents cover.
    fn fill(&self, number: usize, page: &mut Page) -> Result<()> {
        let page_start = number * PAGE_LEN;
        let start = page_start.max(self.origin);
        let offset = (start - self.origin) as u64;
        let Some(room) = page.get_mut(start - page_start..) else {
            return Err(damaged("an offset points outside its section"));
        };
        let len = self.contents.len().saturating_sub(offset).min(room.len() as u64);
        self.contents.fill(offset, &mut room[..len as usize])
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}..{}]", self.section.id.name(), self.position, self.end)
    }
}

impl gimli::Reader for Reader {
    type Endian = LittleEndian;
    type Offset = usize;

    #[inline]
    fn endian(&self) -> LittleEndian {
        LittleEndian
    }

    #[inline]
    fn len(&self) -> usize {
        self.remaining()
    }

    #[inline]
    fn empty(&mut self) {
        self.position = self.end;
    }

    #[inline]
    fn truncate(&mut self, len: usize) -> gimli::Result<()> {
        self.require(len)?;
        self.end = self.position + len;
        self.ready_end = self.ready_end.min(self.end);
        Ok(())
    }

    #[inline]
    fn offset_from(&self, base: &Reader) -> usize {
        self.position.saturating_sub(base.position)
    }

    fn offset_id(&self) -> ReaderOffsetId {
        ReaderOffsetId(self.position as u64)
    }

    /// An id does not say which section it is from. gimli uses this only to word errors.
    fn lookup_offset_id(&self, _id: ReaderOffsetId) -> Option<usize> {
        None
    }

    fn find(&self, byte: u8) -> gimli::Result<usize> {
        if let Some(index) = self.ready().iter().position(|&other| other == byte) {
            return Ok(index);
        }
        let mut rest = self.starting_at(self.ready().len())?;
        loop {
            rest.advance()?;
            if let Some(index) = rest.ready().iter().position(|&other| other == byte) {
                return Ok(rest.position + index - self.position);
            }
            rest.position = rest.ready_end;
        }
    }

    #[inline]
    fn skip(&mut self, len: usize) -> gimli::Result<()> {
        self.require(len)?;
        self.position += len;
        Ok(())
    }

    #[inline]
    fn split(&mut self, len: usize) -> gimli::Result<Reader> {
        let head = self.range(0, len)?;
        self.position += len;
        Ok(head)
    }

    fn to_slice(&self) -> gimli::Result<Cow<'_, [u8]>> {
        self.section.limits.count_allocation(self.remaining())?;
        self.first_bytes(self.remaining())
    }

    fn to_string(&self) -> gimli::Result<Cow<'_, str>> {
        self.to_string_lossy()
    }

    /// addr2line makes each source path from these.
    fn to_string_lossy(&self) -> gimli::Result<Cow<'_, str>> {
        let bytes = self.to_symbol()?;
        self.section.limits.count_allocation(bytes.len())?;
        Ok(match bytes {
            Cow::Borrowed(bytes) => String::from_utf8_lossy(bytes),
            Cow::Owned(bytes) => String::from_utf8_lossy(&bytes).into_owned().into(),
        })
    }

    #[inline]
    fn read_slice(&mut self, buffer: &mut [u8]) -> gimli::Result<()> {
        let Some(bytes) = self.ready().get(..buffer.len()) else { return self.read_across_pages(buffer) };
        buffer.copy_from_slice(bytes);
        self.position += buffer.len();
        Ok(())
    }

    #[inline]
    fn read_u8(&mut self) -> gimli::Result<u8> {
        loop {
            if let Some(byte) = self.peek() {
                self.position += 1;
                return Ok(byte);
            }
            self.advance()?;
        }
    }

    #[inline]
    fn read_uleb128(&mut self) -> gimli::Result<u64> {
        // Most numbers are below 128, and take one byte.
        match self.peek() {
            Some(byte) if byte < 0x80 => {
                self.position += 1;
                Ok(byte.into())
            }
            _ => self.read_long_uleb128(),
        }
    }

    #[inline]
    fn read_uleb128_u16(&mut self) -> gimli::Result<u16> {
        u16::try_from(self.read_uleb128()?).map_err(|_| gimli::Error::BadUnsignedLeb128)
    }
}

#[cfg(test)]
mod tests {
    use gimli::Reader as _;

    use super::*;

    fn limits() -> Arc<Limits> {
        Arc::new(Limits::new(1..u64::MAX))
    }

    #[test]
    fn any_reads_give_what_a_slice_gives() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut bytes = vec![0; 3 * CACHE_SLOTS * PAGE_LEN + 5];
        random.fill(&mut bytes);
        let whole = Reader::new(SectionId::DebugStr, Contents::from_bytes(bytes.clone().into()), &limits());
        for _ in 0..500 {
            let start = random.usize(..bytes.len());
            let mut ours = whole.starting_at(start).unwrap();
            let mut plain = gimli::EndianSlice::new(&bytes[start..], LittleEndian);
            for _ in 0..40 {
                let len = random.usize(..PAGE_LEN / 2);
                match random.u8(..5) {
                    0 => assert_eq!(ours.read_u64().ok(), plain.read_u64().ok()),
                    1 => assert_eq!(ours.skip(len).is_ok(), plain.skip(len).is_ok()),
                    2 => assert_eq!(ours.find(0).ok(), plain.find(0)),
                    3 => assert_eq!(ours.read_uleb128().ok(), plain.read_uleb128().ok()),
                    _ => {
                        let head = ours.split(len).map(|head| head.to_slice().unwrap().into_owned());
                        assert_eq!(head.ok(), plain.split(len).ok().map(|head| head.to_vec()));
                    }
                }
                assert_eq!(ours.len(), plain.len());
            }
        }
    }
}

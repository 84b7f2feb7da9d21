//! Steps ordinary x86-64 frames with framehop.
//!
//! framehop falls back to the frame pointer in silence, so it is given only addresses whose row is known to be one
//! that it handles, and any answer but the expected frame is dropped.

use std::ops::{Deref, Range};

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{FrameAddress, ModuleSectionInfo, Unwinder as _};

use crate::arch::{ARM, FP, PRESERVED, SP};
use crate::cfi::Tables;
use crate::frame::{Cursor, Link};
use crate::layout::{Layout, Place};
use crate::rule::Site;
use crate::{Memory, Section};

/// framehop's cache has this many entries, and picks one by the address's remainder.
const CACHE_ENTRIES: u64 = 509;
/// framehop takes addresses as 32-bit offsets.
const MAX_ADDRESS: u64 = u32::MAX as u64;

pub type Unwinder = UnwinderX86_64<Bytes>;

#[derive(Clone)]
pub(crate) struct Bytes(Section);

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.0.bytes()
    }
}

/// The cache in which an address has an entry to itself.
#[derive(Clone, Copy)]
pub struct Seat(u8);

/// As many of framehop's small caches as it takes for no two addresses to evict each other.
pub struct Stepper {
    caches: Vec<CacheX86_64>,
    /// For each entry, in how many caches it is taken.
    taken: Vec<u8>,
}

impl Default for Stepper {
    fn default() -> Self {
        Self { caches: Vec::new(), taken: vec![0; CACHE_ENTRIES as usize] }
    }
}

impl Stepper {
    /// Finds a seat for a site, if its frame is an ordinary one.
    pub fn seat(&mut self, site: Site, layout: &Layout) -> Option<Seat> {
        let fits = |offset: i32| (0..1 << 18).contains(&offset) && offset % 8 == 0;
        let ordinary = match (layout.base, layout.saved[0]) {
            (SP, Place::Register(FP)) => fits(layout.offset),
            (SP, Place::Stack(slot)) => fits(layout.offset) && fits(layout.offset.saturating_add(slot)),
            (FP, Place::Stack(-16)) => layout.offset == 16,
            _ => false,
        };
        let indexed = site.module.tables.has_header() && site.address < MAX_ADDRESS;
        if ARM || !ordinary || !indexed || layout.return_address != Place::Stack(-8) {
            return None;
        }
        let taken = &mut self.taken[(site.address % CACHE_ENTRIES) as usize];
        let seat = Seat(*taken);
        *taken = taken.checked_add(1)?;
        if usize::from(seat.0) == self.caches.len() {
            self.caches.push(CacheX86_64::new());
        }
        Some(seat)
    }

    /// Like [`Layout::step`], but forgets the registers that the frame saved, other than the frame pointer.
    #[inline]
    pub fn step(
        &mut self,
        site: Site,
        seat: Seat,
        layout: &Layout,
        cursor: &mut Cursor,
        memory: &mut impl Memory,
    ) -> Option<Link> {
        let cfa = layout.frame_address(cursor)?;
        let registers = &mut cursor.registers;
        let fp = registers.get(FP);
        let mut hop = UnwindRegsX86_64::new(registers.pc(), registers.sp(), fp.unwrap_or(0));
        let unwinder = site.module.unwinder.get_or_init(|| unwinder(&site.module.tables));
        let address = FrameAddress::from_instruction_pointer(site.address);
        let cache = &mut self.caches[usize::from(seat.0)];
        let raw = unwinder.unwind_frame(address, &mut hop, cache, &mut |at| memory.read(at).ok_or(())).ok()??;
        if hop.sp() != cfa {
            return None;
        }
        let untouched = |(&place, &register)| u32::from(place == Place::Register(register)) << register;
        registers.keep(layout.saved.iter().zip(PRESERVED).map(untouched).sum());
        registers.set(FP, (fp.is_some() || layout.saved[0] != Place::Register(FP)).then(|| hop.bp()));
        registers.set(SP, Some(cfa));
        Some(Link { slot: cfa.wrapping_sub(8), raw })
    }
}

fn unwinder(tables: &Tables) -> Unwinder {
    let mut unwinder = Unwinder::new();
    unwinder.add_module(framehop::Module::new(String::new(), 0..MAX_ADDRESS, 0, tables));
    unwinder
}

impl ModuleSectionInfo<Bytes> for &Tables {
    fn base_svma(&self) -> u64 {
        0
    }

    fn section_svma_range(&mut self, name: &[u8]) -> Option<Range<u64>> {
        let Bytes(section) = self.section_data(name)?;
        Some(section.address..section.address.saturating_add(section.bytes().len() as u64))
    }

    fn section_data(&mut self, name: &[u8]) -> Option<Bytes> {
        match name {
            b".eh_frame" => self.eh_frame.clone().map(Bytes),
            b".eh_frame_hdr" => self.eh_frame_hdr.clone().map(Bytes),
            _ => None,
        }
    }
}

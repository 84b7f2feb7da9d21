//! Finds what each PLT stub calls, by decoding it and following the relocation of the slot that it jumps through.

use std::ops::Range;

use object::{LittleEndian as Le, elf};
use rustc_hash::FxHashMap;

use super::headers::{SectionHeader, records};
use super::table::linked_sections;
use super::{Contents, Elf};
use crate::bytes::u32_at;
use crate::error::Result;
use crate::ranges::RangeMap;

const SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];
const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];

#[derive(Default)]
pub(crate) struct Plt {
    stubs: RangeMap<Relocation>,
    /// The dynamic symbols and their strings.
    symbols: (Contents, Contents),
}

#[derive(Clone, Copy)]
struct Relocation {
    symbol: u32,
    addend: u64,
}

/// Where a stub leads.
pub(crate) enum Target {
    Symbol(Vec<u8>),
    /// The address of the function in this file that picks an implementation.
    Resolver(u64),
}

impl Plt {
    /// The addresses of the file's stubs.
    pub fn extents(elf: &Elf) -> Vec<Range<u64>> {
        sections(elf).map(SectionHeader::addresses).collect()
    }

    pub fn read(elf: &Elf) -> Result<Plt> {
        let mut slots = Vec::new();
        for section in sections(elf) {
            let code = elf.source.copy(section.offset, section.size)?;
            match elf.headers.machine {
                elf::EM_X86_64 => x86_64_stubs(section.address, &code, &mut slots),
                elf::EM_AARCH64 => aarch64_stubs(section.address, &code, &mut slots),
                _ => {}
            }
        }
        let mut relocations: FxHashMap<u64, Option<Relocation>> = slots.iter().map(|&(_, slot)| (slot, None)).collect();
        for name in [".rela.dyn", ".rela.plt", ".rela.iplt"] {
            const STEP: usize = 2048 * size_of::<elf::Rela64<Le>>();
            let table = elf.contents(name)?.unwrap_or_default();
            for offset in (0..table.len()).step_by(STEP) {
                for raw in records::<elf::Rela64<Le>>(&table.peek(offset, STEP)?) {
                    if let Some(found) = relocations.get_mut(&raw.r_offset.get(Le)) {
                        *found = Some(Relocation { symbol: raw.r_sym(Le, false), addend: raw.r_addend.get(Le) as u64 });
                    }
                }
            }
        }
        let stubs = slots.into_iter().filter_map(|(stub, slot)| Some((stub, relocations[&slot]?))).collect();
        Ok(Plt { stubs: RangeMap::new(stubs), symbols: linked_sections(elf, elf::SHT_DYNSYM)?.unwrap_or_default() })
    }

    /// The start and the target of the stub at `address`.
    pub fn find(&self, address: u64) -> Option<(u64, Target)> {
        let (stub, relocation) = self.stubs.covering(address).next()?;
        if relocation.symbol == 0 {
            return Some((stub.start, Target::Resolver(relocation.addend)));
        }
        let (symbols, strings) = &self.symbols;
        let symbol = symbols.peek(u64::from(relocation.symbol) * size_of::<elf::Sym64<Le>>() as u64, 4).ok()?;
        Some((stub.start, Target::Symbol(strings.string(u32_at(&symbol, 0)?.into()).ok()?)))
    }
}

fn sections(elf: &Elf) -> impl Iterator<Item = &SectionHeader> {
    SECTIONS.iter().filter(|_| elf.headers.is_64).filter_map(|name| elf.find_section(name))
}

/// Each stub holds `jmp *slot(%rip)`, perhaps after `endbr64`, mold's `mov $index, %r11d`, or a `bnd` prefix.
fn x86_64_stubs(address: u64, code: &[u8], stubs: &mut Vec<(Range<u64>, u64)>) {
    let is_short = matches!(code, [0xff, 0x25, _, _, _, _, 0x66 | 0xcc, ..]);
    let size = if is_short { 8 } else { 16 };
    for (index, stub) in code.chunks_exact(size).enumerate() {
        let mut rest = stub.strip_prefix(ENDBR64).unwrap_or(stub);
        if let [0x41, 0xbb, _, _, _, _, after @ ..] = rest {
            rest = after;
        }
        if let [0xff, 0x25, a, b, c, d, after @ ..] = rest.strip_prefix(&[0xf2]).unwrap_or(rest) {
            let start = address.wrapping_add((index * size) as u64);
            let next = start.wrapping_add((size - after.len()) as u64);
            let slot = next.wrapping_add_signed(i32::from_le_bytes([*a, *b, *c, *d]).into());
            stubs.push((start..start.saturating_add(size as u64), slot));
        }
    }
}

/// Each stub is `adrp x16, page; ldr x17, [x16, offset]`, perhaps after `bti c`, up to a `br x17`.
fn aarch64_stubs(address: u64, code: &[u8], stubs: &mut Vec<(Range<u64>, u64)>) {
    const BTI_C: u32 = 0xd503_245f;
    const BR_X17: u32 = 0xd61f_0220;
    let words: Vec<u32> = code.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect();
    let at = |index: usize| address.wrapping_add(index as u64 * 4);
    for (index, pair) in words.windows(2).enumerate() {
        let (adrp, ldr) = (pair[0], pair[1]);
        if adrp & 0x9f00_001f != 0x9000_0010 || ldr & 0xffc0_03ff != 0xf940_0211 {
            continue;
        }
        let Some(branch) = words[index..].iter().take(6).position(|&word| word == BR_X17) else { continue };
        let pages = ((adrp >> 5 & 0x7ffff) << 2 | adrp >> 29 & 3) as i32;
        let page = (at(index) & !0xfff).wrapping_add_signed(i64::from(pages << 11 >> 11) << 12);
        let first = index - usize::from(index > 0 && words[index - 1] == BTI_C);
        stubs.push((at(first)..at(index + branch + 1), page.wrapping_add(u64::from(ldr >> 10 & 0xfff) * 8)));
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_arm64_stub_leads_to_its_slot() {
        // bti c; adrp x16, +0x20000; ldr x17, [x16, #24]; add x16, x16, #24; br x17; nop
        let words = [0xd503_245f_u32, 0x9000_0110, 0xf940_0e11, 0x9100_6210, 0xd61f_0220, 0xd503_201f];
        let mut stubs = Vec::new();
        super::aarch64_stubs(0x1640, &words.map(u32::to_le_bytes).concat(), &mut stubs);
        assert_eq!(stubs, [(0x1640..0x1654, 0x21018)]);
    }
}

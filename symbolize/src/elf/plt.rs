//! Finds what each PLT stub calls, by decoding it and following the relocation of the slot that it jumps through.

use std::ops::Range;

use object::{LittleEndian as Le, elf};
use rustc_hash::FxHashMap;

use super::file::{Elf, SymbolSections};
use super::headers::{SectionHeader, records};
use crate::error::Result;
use crate::ranges::RangeMap;

const STUB_SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];
const RELOCATION_SECTIONS: [&str; 3] = [".rela.dyn", ".rela.plt", ".rela.iplt"];
/// Relocations are read this many bytes at a time.
const STEP: usize = 2048 * size_of::<elf::Rela64<Le>>();

#[derive(Default)]
pub(crate) struct Plt {
    stubs: RangeMap<Relocation>,
    dynamic: SymbolSections,
}

/// A decoded stub.
#[derive(Debug, PartialEq, Eq)]
struct Stub {
    code: Range<u64>,
    /// The address of the pointer that it jumps through.
    slot: u64,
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
        let mut stubs = Vec::new();
        for section in sections(elf) {
            let code = elf.source.copy(section.offset, section.size)?;
            match elf.headers.machine {
                elf::EM_X86_64 => x86_64_stubs(section.address, &code, &mut stubs),
                elf::EM_AARCH64 => aarch64_stubs(section.address, &code, &mut stubs),
                _ => {}
            }
        }
        let relocations = relocations_of(elf, &stubs)?;
        let mut relocated = Vec::new();
        for stub in stubs {
            if let Some(relocation) = relocations[&stub.slot] {
                relocated.push((stub.code, relocation));
            }
        }
        let dynamic = elf.symbol_sections(elf::SHT_DYNSYM)?.unwrap_or_default();
        Ok(Plt { stubs: RangeMap::new(relocated), dynamic })
    }

    /// The start and the target of the stub at `address`.
    pub fn find(&self, address: u64) -> Option<(u64, Target)> {
        const SYMBOL_SIZE: usize = size_of::<elf::Sym64<Le>>();
        let (stub, relocation) = self.stubs.covering(address).next()?;
        if relocation.symbol == 0 {
            return Some((stub.start, Target::Resolver(relocation.addend)));
        }
        let symbol = self.dynamic.symbols.peek(u64::from(relocation.symbol) * SYMBOL_SIZE as u64, SYMBOL_SIZE).ok()?;
        let name_offset = records::<elf::Sym64<Le>>(&symbol).first()?.st_name.get(Le);
        let name = self.dynamic.strings.string(name_offset.into()).ok()?;
        Some((stub.start, Target::Symbol(name)))
    }
}

/// The sections with stubs. Those of 32-bit files are not decoded.
fn sections(elf: &Elf) -> impl Iterator<Item = &SectionHeader> {
    let names: &[&str] = if elf.headers.is_64 { &STUB_SECTIONS } else { &[] };
    names.iter().filter_map(|name| elf.find_section(name))
}

/// The relocation of each stub's slot, if it has one.
fn relocations_of(elf: &Elf, stubs: &[Stub]) -> Result<FxHashMap<u64, Option<Relocation>>> {
    let mut by_slot: FxHashMap<u64, Option<Relocation>> = stubs.iter().map(|stub| (stub.slot, None)).collect();
    for name in RELOCATION_SECTIONS {
        let table = elf.contents(name)?.unwrap_or_default();
        for offset in (0..table.len()).step_by(STEP) {
            for raw in records::<elf::Rela64<Le>>(&table.peek(offset, STEP)?) {
                if let Some(found) = by_slot.get_mut(&raw.r_offset.get(Le)) {
                    let is_mips = false;
                    *found = Some(Relocation { symbol: raw.r_sym(Le, is_mips), addend: raw.r_addend.get(Le) as u64 });
                }
            }
        }
    }
    Ok(by_slot)
}

/// Each stub holds `jmp *slot(%rip)`, perhaps after `endbr64`, mold's `mov $index, %r11d`, or a `bnd` prefix.
fn x86_64_stubs(address: u64, code: &[u8], stubs: &mut Vec<Stub>) {
    const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
    const MOV_TO_R11D: &[u8] = &[0x41, 0xbb];
    const BND: &[u8] = &[0xf2];
    const JMP_THROUGH_SLOT: &[u8] = &[0xff, 0x25];
    const OPERAND_LEN: usize = 4;
    /// The first byte of a two-byte `nop`, and `int3`.
    const PADDING: [u8; 2] = [0x66, 0xcc];

    // A stub takes 16 bytes, or 8 if it is only the jump and padding.
    let after_jump = code.strip_prefix(JMP_THROUGH_SLOT).and_then(|rest| rest.get(OPERAND_LEN));
    let size = if after_jump.is_some_and(|byte| PADDING.contains(byte)) { 8 } else { 16 };
    for (index, stub) in code.chunks_exact(size).enumerate() {
        let mut rest = stub.strip_prefix(ENDBR64).unwrap_or(stub);
        if let Some(operand) = rest.strip_prefix(MOV_TO_R11D) {
            rest = operand.get(OPERAND_LEN..).unwrap_or_default();
        }
        rest = rest.strip_prefix(BND).unwrap_or(rest);
        let Some(operand) = rest.strip_prefix(JMP_THROUGH_SLOT) else { continue };
        let Some((displacement, after)) = operand.split_first_chunk::<OPERAND_LEN>() else { continue };
        let start = address.wrapping_add((index * size) as u64);
        let next_instruction = start.wrapping_add((size - after.len()) as u64);
        let slot = next_instruction.wrapping_add_signed(i32::from_le_bytes(*displacement).into());
        stubs.push(Stub { code: start..start.saturating_add(size as u64), slot });
    }
}

/// Each stub is `adrp x16, page; ldr x17, [x16, offset]`, perhaps after `bti c`, up to a `br x17`.
fn aarch64_stubs(address: u64, code: &[u8], stubs: &mut Vec<Stub>) {
    const BTI_C: u32 = 0xd503_245f;
    const BR_X17: u32 = 0xd61f_0220;
    const MAX_STUB_INSTRUCTIONS: usize = 6;

    let words: Vec<u32> = code.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect();
    let address_of = |index: usize| address.wrapping_add((index * size_of::<u32>()) as u64);
    for (index, &[adrp, ldr]) in words.array_windows().enumerate() {
        let Some(page) = adrp_x16_target(adrp, address_of(index)) else { continue };
        let Some(offset) = ldr_x17_offset(ldr) else { continue };
        let mut following = words[index..].iter().take(MAX_STUB_INSTRUCTIONS);
        let Some(branch) = following.position(|&word| word == BR_X17) else { continue };
        let first = if index > 0 && words[index - 1] == BTI_C { index - 1 } else { index };
        stubs.push(Stub { code: address_of(first)..address_of(index + branch + 1), slot: page.wrapping_add(offset) });
    }
}

/// The page that `word` at `address` puts in x16, if it is `adrp x16, page`.
fn adrp_x16_target(word: u32, address: u64) -> Option<u64> {
    const FIXED_BITS: u32 = 0x9f00_001f;
    const ADRP_X16: u32 = 0x9000_0010;
    const PAGE_SIZE: u64 = 4096;
    if word & FIXED_BITS != ADRP_X16 {
        return None;
    }
    // The distance in pages is signed. Its high 19 bits are bits 5 to 23, and its low two are bits 29 and 30.
    let high = (word << 8).cast_signed() >> 13;
    let low = (word >> 29) & 0b11;
    let pages = i64::from(high) * 4 + i64::from(low);
    Some((address - address % PAGE_SIZE).wrapping_add_signed(pages * PAGE_SIZE as i64))
}

/// The offset in `word`, if it is `ldr x17, [x16, offset]`.
fn ldr_x17_offset(word: u32) -> Option<u64> {
    const FIXED_BITS: u32 = 0xffc0_03ff;
    const LDR_X17_FROM_X16: u32 = 0xf940_0211;
    if word & FIXED_BITS != LDR_X17_FROM_X16 {
        return None;
    }
    // Bits 10 to 21 hold the offset, in units of 8 bytes.
    Some(u64::from((word >> 10) & 0xfff) * 8)
}

#[cfg(test)]
mod tests {
    use super::{Stub, aarch64_stubs, adrp_x16_target};

    #[test]
    fn an_arm64_stub_leads_to_its_slot() {
        // bti c; adrp x16, +0x20000; ldr x17, [x16, #24]; add x16, x16, #24; br x17; nop
        let words = [0xd503_245f_u32, 0x9000_0110, 0xf940_0e11, 0x9100_6210, 0xd61f_0220, 0xd503_201f];
        let mut stubs = Vec::new();
        aarch64_stubs(0x1640, &words.map(u32::to_le_bytes).concat(), &mut stubs);
        assert_eq!(stubs, [Stub { code: 0x1640..0x1654, slot: 0x21018 }]);
    }

    #[test]
    fn an_arm64_slot_may_lie_before_its_stub() {
        // adrp x16, -0x1000
        assert_eq!(adrp_x16_target(0xf0ff_fff0, 0x5640), Some(0x4000));
    }
}

//! Finds the dynamic symbols of a file that has no section headers.

use object::elf;

use super::{Contents, Elf};
use crate::bytes::{u32_at, u64_at};

/// The symbols and their names, by way of `PT_DYNAMIC`.
pub(super) fn symbols(elf: &Elf) -> Option<(Contents, Contents)> {
    if !elf.headers.sections.is_empty() {
        return None;
    }
    let segment = elf.headers.segments.iter().find(|segment| segment.kind == elf::PT_DYNAMIC)?;
    let entries = elf.source.copy(segment.offset, segment.file_size.min(1 << 20)).ok()?;
    let (word_size, symbol_size) = if elf.headers.is_64 { (8, 24) } else { (4, 16) };
    let word = |entry, at| if elf.headers.is_64 { u64_at(entry, at) } else { u32_at(entry, at).map(u64::from) };
    let value = |tag: elf::DynamicTag| {
        let mut live = entries.chunks_exact(2 * word_size).take_while(|entry| word(entry, 0) != Some(0));
        word(live.find(|entry| word(entry, 0) == Some(tag.0 as u64))?, word_size)
    };
    let contents = |tag, len: u64| {
        let (offset, available) = elf.file_range_from(value(tag)?)?;
        Contents::plain(elf, offset, len.min(available)).ok()
    };
    // Only the hash tables say how many symbols there are.
    let count = match contents(elf::DT_HASH, 8) {
        Some(table) => u32_at(&table.into_bytes().ok()?, 4)?.into(),
        None => count_in_gnu_hash(&contents(elf::DT_GNU_HASH, 16 << 20)?.into_bytes().ok()?, word_size)?,
    };
    Some((contents(elf::DT_SYMTAB, count * symbol_size)?, contents(elf::DT_STRTAB, value(elf::DT_STRSZ)?)?))
}

/// The last symbol ends the chain of the highest bucket.
fn count_in_gnu_hash(table: &[u8], word_size: usize) -> Option<u64> {
    let (bucket_count, first_hashed, bloom_words) = (u32_at(table, 0)?, u32_at(table, 4)?, u32_at(table, 8)?);
    let after_bloom = table.get(16 + bloom_words as usize * word_size..)?;
    let (buckets, chains) = after_bloom.as_chunks::<4>().0.split_at_checked(bucket_count as usize)?;
    let highest = buckets.iter().map(|bucket| u32::from_le_bytes(*bucket)).max()?;
    let chain = chains.get(highest.checked_sub(first_hashed)? as usize..)?;
    Some(u64::from(highest) + chain.iter().position(|hash| hash[0] & 1 == 1)? as u64 + 1)
}

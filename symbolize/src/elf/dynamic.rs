//! Finds the dynamic symbols of a file that has no section headers.

use object::{LittleEndian as Le, elf};

use super::contents::Contents;
use super::file::{Elf, SymbolSections};
use super::headers::records;

const MAX_DYNAMIC_LEN: u64 = 1 << 20;
const MAX_GNU_HASH_LEN: u64 = 16 << 20;

/// The symbols and their names, by way of `PT_DYNAMIC`.
pub(super) fn symbols(elf: &Elf) -> Option<SymbolSections> {
    if !elf.headers.sections.is_empty() {
        return None;
    }
    let entries = read_entries(elf)?;
    let value = |wanted: elf::DynamicTag| entries.iter().find(|(tag, _)| *tag == wanted).map(|&(_, value)| value);
    let table = |tag, max_len: u64| {
        let range = elf.file_range_from(value(tag)?)?;
        Contents::plain(&elf.source, range.start, max_len.min(range.end - range.start)).ok()
    };
    // Only the hash tables say how many symbols there are.
    let count = match table(elf::DT_HASH, size_of::<elf::HashHeader<Le>>() as u64) {
        Some(header) => records::<elf::HashHeader<Le>>(&header.into_bytes().ok()?).first()?.chain_count.get(Le).into(),
        None => {
            let hashes = table(elf::DT_GNU_HASH, MAX_GNU_HASH_LEN)?.into_bytes().ok()?;
            count_in_gnu_hash(&hashes, elf.headers.address_size())?
        }
    };
    let symbol_size = if elf.headers.is_64 { size_of::<elf::Sym64<Le>>() } else { size_of::<elf::Sym32<Le>>() };
    Some(SymbolSections {
        symbols: table(elf::DT_SYMTAB, count * symbol_size as u64)?,
        strings: table(elf::DT_STRTAB, value(elf::DT_STRSZ)?)?,
    })
}

/// The tags and values of the dynamic segment.
pub(super) fn read_entries(elf: &Elf) -> Option<Vec<(elf::DynamicTag, u64)>> {
    let segment = elf.headers.segments.iter().find(|segment| segment.kind == elf::PT_DYNAMIC)?;
    let data = elf.source.copy(segment.offset, segment.file_size.min(MAX_DYNAMIC_LEN)).ok()?;
    Some(if elf.headers.is_64 { entries_as::<elf::Dyn64<Le>>(&data) } else { entries_as::<elf::Dyn32<Le>>(&data) })
}

fn entries_as<D: object::read::elf::Dyn<Endian = Le>>(data: &[u8]) -> Vec<(elf::DynamicTag, u64)> {
    let entries = records::<D>(data).iter().map(|entry| (entry.d_tag(Le), entry.d_val(Le).into()));
    entries.take_while(|&(tag, _)| tag != elf::DT_NULL).collect()
}

/// The table is a header, a Bloom filter, buckets and chains. The last symbol ends the chain of the highest bucket.
fn count_in_gnu_hash(table: &[u8], address_size: u8) -> Option<u64> {
    let header = records::<elf::GnuHashHeader<Le>>(table).first()?;
    let bloom_len = header.bloom_count.get(Le) as usize * usize::from(address_size);
    let (words, _) = table.get(size_of_val(header) + bloom_len..)?.as_chunks::<4>();
    let (buckets, chains) = words.split_at_checked(header.bucket_count.get(Le) as usize)?;
    let highest = buckets.iter().map(|bucket| u32::from_le_bytes(*bucket)).max()?;
    let chain = chains.get(highest.checked_sub(header.symbol_base.get(Le))? as usize..)?;
    // The lowest bit marks the last hash of a chain.
    let last = chain.iter().position(|hash| u32::from_le_bytes(*hash) & 1 == 1)?;
    Some(u64::from(highest) + last as u64 + 1)
}

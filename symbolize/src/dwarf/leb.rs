//! LEB128 numbers, for the loops that read DWARF straight from a slice.

#[inline(always)]
pub(super) fn unsigned(rest: &mut &[u8]) -> Option<u64> {
    bits(rest).map(|(value, _)| value)
}

#[inline]
pub(super) fn signed(rest: &mut &[u8]) -> Option<i64> {
    let (value, width) = bits(rest)?;
    let spare = u64::BITS.saturating_sub(width);
    Some((value << spare) as i64 >> spare)
}

/// The bits of a number, and how many there were.
#[inline(always)]
fn bits(rest: &mut &[u8]) -> Option<(u64, u32)> {
    let mut value = 0;
    let mut width = 0;
    loop {
        let byte = *rest.split_off_first()?;
        value |= u64::from(byte & 0x7f).checked_shl(width)?;
        width += 7;
        if byte < 0x80 {
            return Some((value, width));
        }
    }
}

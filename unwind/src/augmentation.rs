//! Makes the CIEs of arm64 readable to gimli, which refuses the letters that it does not know in an augmentation string.
//!
//! `B` says that return addresses are signed with the second key, and `G` that the frame has memory tags. Neither has
//! any data, and neither matters to a walk, so they are taken out of a copy of the section.

use std::borrow::Cow;
use std::ops::Range;

const FLAGS: &[u8] = b"BG";
/// An entry begins with its length and an id, which is zero for a CIE. Then comes a version, and then the string.
const WORD: usize = 4;
const STRING_AT: usize = WORD + 1;

/// `.eh_frame` without those letters. Each entry keeps its place, since what is taken out is made up with padding.
pub fn without_flags(section: &[u8]) -> Cow<'_, [u8]> {
    let mut mended = Cow::Borrowed(section);
    let mut next = 0;
    while let Some(body) = entry_body(section, next) {
        next = body.end;
        let entry = &section[body.clone()];
        let Some((head, rest)) = entry.split_at_checked(STRING_AT) else { continue };
        if head[..WORD] != [0; WORD] {
            continue;
        }
        let (string, tail) = rest.split_at(rest.iter().position(|&byte| byte == 0).unwrap_or(0));
        if string.iter().any(|letter| FLAGS.contains(letter)) {
            let mut plain = head.to_vec();
            plain.extend(string.iter().filter(|letter| !FLAGS.contains(letter)));
            plain.extend(tail);
            plain.resize(entry.len(), gimli::DW_CFA_nop.0);
            mended.to_mut()[body].copy_from_slice(&plain);
        }
    }
    mended
}

/// Where the entry at `offset` is, less its length. Gives `None` at the terminator and at damage.
fn entry_body(section: &[u8], offset: usize) -> Option<Range<usize>> {
    let length = u32::from_ne_bytes(*section.get(offset..)?.first_chunk()?) as usize;
    let start = offset + WORD;
    let end = start.checked_add(length)?;
    (length > 0 && end <= section.len()).then_some(start..end)
}

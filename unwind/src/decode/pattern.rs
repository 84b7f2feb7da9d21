//! Looks for known byte sequences in the code around an address.

/// Whether `pattern` lies within the last `reach` bytes.
pub fn ends_near(bytes: &[u8], reach: usize, pattern: &[u8]) -> bool {
    contains(&bytes[bytes.len().saturating_sub(reach)..], pattern)
}

/// Whether `pattern` lies within the first `reach` bytes.
pub fn starts_near(bytes: &[u8], reach: usize, pattern: &[u8]) -> bool {
    contains(&bytes[..bytes.len().min(reach)], pattern)
}

/// Whether the address between `before` and `after` is at one of two instructions that follow each other.
pub fn is_at_pair(before: &[u8], after: &[u8], first: &[u8], second: &[u8]) -> bool {
    match after.strip_prefix(first) {
        Some(rest) => rest.starts_with(second),
        None => before.ends_with(first) && after.starts_with(second),
    }
}

fn contains(bytes: &[u8], pattern: &[u8]) -> bool {
    bytes.windows(pattern.len()).any(|window| window == pattern)
}

//! Finds the names that someone who mistyped one may have meant.

const MOST_NAMES: usize = 5;
/// Only this much of each name is compared, which bounds the work.
const MOST_BYTES: usize = 128;

/// The few names that are most like `typed`, the nearest first. Names that are nothing like it are left out.
pub(crate) fn nearest_names(typed: &str, names: impl IntoIterator<Item = String>) -> Vec<String> {
    let typed = typed.to_ascii_lowercase();
    // Two swapped letters are two edits, and a longer name has room for more slips.
    let most_edits = (typed.len() / 4).max(2);
    let mut near = Vec::new();
    for name in names {
        let lowercase = name.to_ascii_lowercase();
        let edits = edit_distance(typed.as_bytes(), lowercase.as_bytes());
        if edits <= most_edits || lowercase.contains(&typed) {
            near.push((edits, name));
        }
    }
    near.sort();
    near.dedup();
    near.into_iter().take(MOST_NAMES).map(|(_, name)| name).collect()
}

/// How many bytes have to be added, dropped or changed to turn one into the other.
fn edit_distance(from: &[u8], to: &[u8]) -> usize {
    let to = &to[..to.len().min(MOST_BYTES)];
    // The distances from what has been read of `from` to each start of `to`.
    let mut distances: Vec<_> = (0..=to.len()).collect();
    for byte in from.iter().take(MOST_BYTES) {
        let mut diagonal = distances[0];
        distances[0] += 1;
        for (at, other) in to.iter().enumerate() {
            let by_changing = diagonal + usize::from(byte != other);
            diagonal = distances[at + 1];
            distances[at + 1] = by_changing.min(diagonal + 1).min(distances[at] + 1);
        }
    }
    distances[to.len()]
}

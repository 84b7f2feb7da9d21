//! Tells overloads apart, by giving C++ functions their parameters.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::base::{Error, ErrorKind, Result};
use crate::profile::Profile;
use crate::profile::tables::SignatureId;

/// The most bytes of names. A small file could otherwise pair each of its names with each of its signatures.
const MAX_BYTES: usize = 1 << 30;

impl Profile {
    pub(crate) fn has_signatures(&self) -> bool {
        // The first row stands for none.
        self.tables.signatures.len() > 1
    }

    /// The same profile, with each signature in place of its function's plain name.
    pub(crate) fn with_signatures(&self) -> Result<Profile> {
        let mut profile = self.clone();
        if !self.has_signatures() {
            return Ok(profile);
        }
        let tables = &mut profile.tables;
        tables.signatures = [Default::default()].into_iter().collect();
        tables.functions = Default::default();
        let mut by_name = FxHashMap::<Arc<str>, _>::default();
        let mut new_ids = FxHashMap::default();
        let mut bytes = 0;
        for id in tables.locations.ids() {
            for frame in &mut tables.locations[id].frames {
                frame.function = *new_ids.entry((frame.function, frame.signature)).or_insert_with(|| {
                    let name = self.tables.signatures[frame.signature].spell(&self.tables.functions[frame.function]);
                    bytes += name.len();
                    *by_name.entry(name.into()).or_insert_with_key(|name| tables.functions.push(name.clone()))
                });
                frame.signature = SignatureId::NONE;
                if bytes > MAX_BYTES {
                    let message = "cannot show the signatures: they come to more than the limit of 1 GiB";
                    return Err(Error::new(ErrorKind::InvalidData, message));
                }
            }
        }
        Ok(profile)
    }
}

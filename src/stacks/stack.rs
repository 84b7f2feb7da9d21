//! A stack on its way to the profile.

use super::continuations::Place;
use super::joins::UnconfirmedJoin;
use crate::profile::Cut;
use crate::profile::tables::StackId;

/// A stack, and what is known of its outer frames.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Stack {
    pub id: StackId,
    pub cut: Option<Cut>,
    /// It was stitched, and may yet turn out to be ambiguous.
    pub join: Option<UnconfirmedJoin>,
    /// Unless it is stitched, it may yet be completed from what other samples show at this place.
    pub copy_ends_at: Option<Place>,
    /// Its outer frames are the callers that were learned for a call from Go to C.
    pub is_learned: bool,
}

impl Stack {
    pub const fn new(id: StackId, cut: Option<Cut>) -> Self {
        Self { id, cut, join: None, copy_ends_at: None, is_learned: false }
    }

    pub fn unknown(why: Cut) -> Self {
        Self::new(StackId::EMPTY, Some(why))
    }
}

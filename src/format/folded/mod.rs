//! Folded stacks: a line for each stack, `outermost;…;innermost WEIGHT`.

mod read;
mod write;

pub(crate) use read::{is_stack, read};
pub(crate) use write::write;

//! Sets a function's instructions beside their source lines and their weights.

mod code;
mod disassemble;
mod listing;

pub(crate) use code::Lack;
pub(crate) use listing::{Annotator, Block, Row};

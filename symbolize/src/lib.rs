//! An address in, frames out.

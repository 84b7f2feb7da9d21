//! The numbers of the log and the native format: LEB128, and steps between numbers.

use std::io;

pub(crate) fn put(out: &mut Vec<u8>, number: u64) {
    leb128::write::unsigned(out, number).expect("a vector takes every write");
}

/// Stores the step from `from` to `to`, zigzag-encoded, so that a small step either way takes few bytes.
pub(crate) fn put_step(out: &mut Vec<u8>, from: u64, to: u64) {
    let step = to.wrapping_sub(from).cast_signed();
    put(out, ((step << 1) ^ (step >> 63)).cast_unsigned());
}

/// Takes one number off the front of `bytes`.
#[inline]
pub(crate) fn take(bytes: &mut &[u8]) -> io::Result<u64> {
    leb128::read::unsigned(bytes).map_err(|_| damaged("a number is cut short or too long"))
}

/// Undoes [`put_step`].
#[inline]
pub(crate) fn take_step(bytes: &mut &[u8], from: u64) -> io::Result<u64> {
    let zigzag = take(bytes)?;
    Ok(from.wrapping_add((zigzag >> 1) ^ (zigzag & 1).wrapping_neg()))
}

/// For a number that must fit in 32 bits.
pub(crate) fn narrow(number: u64) -> io::Result<u32> {
    number.try_into().map_err(|_| damaged("a number is out of range"))
}

#[cold]
pub(crate) fn damaged(what: &'static str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

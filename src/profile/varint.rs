//! LEB128 numbers, as the log and the native format store them.

use std::io;

pub(crate) fn put(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// Stores the step from `from` to `to`, so that a small step either way takes few bytes.
pub(crate) fn put_step(out: &mut Vec<u8>, from: u64, to: u64) {
    let step = to.wrapping_sub(from) as i64;
    put(out, ((step << 1) ^ (step >> 63)) as u64);
}

/// Takes one number off the front of `bytes`.
pub(crate) fn take(bytes: &mut &[u8]) -> io::Result<u64> {
    let mut number = 0;
    for (at, &byte) in bytes.iter().enumerate().take(10) {
        number |= u64::from(byte & 0x7f) << (7 * at);
        if byte < 0x80 {
            *bytes = &bytes[at + 1..];
            return Ok(number);
        }
    }
    Err(damaged("a number is cut short"))
}

/// Undoes [`put_step`].
pub(crate) fn take_step(bytes: &mut &[u8], from: u64) -> io::Result<u64> {
    let zigzag = take(bytes)?;
    Ok(from.wrapping_add((zigzag >> 1) ^ (zigzag & 1).wrapping_neg()))
}

pub(crate) fn damaged(what: &'static str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

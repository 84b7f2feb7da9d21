//! Registers and stack bytes in, addresses out.

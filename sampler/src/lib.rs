//! Kernel events in, typed records out.

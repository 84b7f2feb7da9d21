//! A sampling profiler for Linux.

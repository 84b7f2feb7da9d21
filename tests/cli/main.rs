//! The `nperf` command, run as a user runs it, on real kernel events and fixtures whose true profile is known.

#![cfg(feature = "cli")]

mod advice;
mod agent;
mod annotate;
mod books;
mod completions;
mod faults;
mod files;
mod go;
mod harness;
mod heap;
mod index;
mod jit;
mod launching;
mod layouts;
mod learned;
mod limits;
mod list;
mod names;
mod perf_data;
mod pprof;
mod push;
mod reading;
mod recipes;
mod record;
mod report;
mod roots;
mod sandboxes;
mod scripts;
mod secrets;
mod series;
mod serve;
mod stacks;
mod stalled;
mod stat;
mod top;
mod wall;
mod why;

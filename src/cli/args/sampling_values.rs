//! Parsers for the values of the sampling flags.

use nperf_sampler::{procfs, sys};

use super::values::{self, Ids, split_off_unit};

/// The kernel's own default, for when its limit cannot be read.
const USUAL_MAX_FREQUENCY: u64 = 100_000;
const LEAST_STACK_BYTES: usize = 8;
/// A little more than the kernel allows, since that is the round number which people type.
const MOST_STACK_BYTES: usize = 65_536;
const MOST_RING_BYTES: usize = 1 << 30;

pub(crate) fn cpu_list(text: &str) -> Result<Ids, String> {
    match procfs::parse_cpu_list(text) {
        Some(cpus) if !cpus.is_empty() => Ok(Ids(cpus)),
        _ => Err("write CPUs as numbers and ranges below 8192, as in 0-3,8".into()),
    }
}

pub(super) fn frequency(text: &str) -> Result<u64, String> {
    if text == "max" {
        let limit = procfs::sysctl("perf_event_max_sample_rate");
        return Ok(limit.map_or(USUAL_MAX_FREQUENCY, |limit| limit.max(1) as u64));
    }
    match text.parse() {
        Ok(hertz @ 1..) => Ok(hertz),
        _ => Err("the frequency (-F) is a whole number of samples a second above 0, such as 997".into()),
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct CallGraph {
    pub frame_pointers: bool,
    pub bytes: Option<usize>,
}

pub(super) fn call_graph(text: &str) -> Result<CallGraph, String> {
    let (mode, size) = match text.split_once(',') {
        Some((mode, size)) => (mode, Some(size.parse::<usize>())),
        None => (text, None),
    };
    match (mode, size) {
        ("auto" | "dwarf", None) => Ok(CallGraph::default()),
        // perf's number here is a limit on frames, and nperf's is above any that the kernel allows.
        ("fp", None | Some(Ok(_))) => Ok(CallGraph { frame_pointers: true, bytes: None }),
        ("auto" | "dwarf", Some(Ok(bytes @ LEAST_STACK_BYTES..=MOST_STACK_BYTES))) => {
            Ok(CallGraph { frame_pointers: false, bytes: Some(bytes) })
        }
        ("auto" | "dwarf", Some(_)) => {
            Err("the kernel copies from 8 to 65528 bytes; deeper stacks are stitched".into())
        }
        ("lbr", _) => Err("nperf does not read the last branch record; auto gives whole stacks without it".into()),
        _ => Err("use auto, fp, dwarf or dwarf,BYTES".into()),
    }
}

pub(super) fn ring_size(text: &str) -> Result<usize, String> {
    // What follows a comma is for perf's AUX area, which nperf has no use for.
    let size = text.split(',').next().unwrap_or_default();
    let bytes = match split_off_unit(size) {
        (pages, "") => pages.parse().ok().and_then(|pages: usize| pages.checked_mul(sys::page_size())),
        _ => values::bytes(size).ok().and_then(|bytes| bytes.try_into().ok()),
    };
    match bytes {
        Some(bytes @ 1..=MOST_RING_BYTES) => Ok(bytes),
        _ => Err("give pages, or a size up to 1G, as in 512 or 8M".into()),
    }
}

pub(super) fn clock(text: &str) -> Result<String, String> {
    match text.to_ascii_lowercase().trim_start_matches("clock_") {
        "mono" | "monotonic" | "1" => Ok(text.into()),
        _ => Err("nperf records on the monotonic clock only; profiles also hold the wall-clock time".into()),
    }
}

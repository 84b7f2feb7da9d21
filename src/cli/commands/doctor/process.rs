//! Checks what can be read of a process: its memory, its debug info and the names of its generated code.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use nperf_sampler::{procfs, sys};
use nperf_symbolize::{Access, Elf, Search, Symbols, open_regular};

use super::finding::Verdict;
use crate::base::privileges::gain;
use crate::base::{Pid, Runtime};
use crate::profiler::targets::readable_thread;

/// A child's program is mapped a moment after `spawn` returns.
const TIME_TO_MAP: Duration = Duration::from_millis(50);

pub(super) fn read_memory(pid: Pid, whose: &str) -> Verdict {
    let Some(task) = readable_thread(pid) else {
        // Yama stops only a user from reading its own processes, and at level 3 cannot be lifted.
        let is_own = procfs::status(pid.main_thread()).is_some_and(|status| status.uid == sys::user_id());
        let cure = match procfs::sysctl("yama/ptrace_scope") {
            Some(3) => "kernel.yama.ptrace_scope is 3, which holds for root too, until the next boot".into(),
            Some(1 | 2) if is_own => gain("SYS_PTRACE", Some("kernel.yama.ptrace_scope=0")),
            _ => gain("SYS_PTRACE", None),
        };
        return Err(format!(
            "deep stacks of {whose} are cut, and threads that are already asleep have no stack\n{cure}"
        ));
    };
    match procfs::blocked_at(task) {
        Ok(_) => Ok(format!("deep stacks and sleeping threads of {whose} can be read")),
        Err(_) => {
            Err(format!("threads of {whose} that are already asleep have no stack\n{}", gain("DAC_READ_SEARCH", None)))
        }
    }
}

pub(super) fn runtime_of(pid: Pid) -> Option<Runtime> {
    let maps = procfs::maps(pid.main_thread()).ok()?;
    procfs::parse_maps(&maps).find_map(|map| Runtime::of_file(&String::from_utf8_lossy(map.path)))
}

pub(super) fn generated_code(pid: Pid, runtime: Runtime) -> Verdict {
    let inner_pid = procfs::status(pid.main_thread()).map_or(pid, |status| status.inner_pid);
    let has_map = Path::new(&format!("/proc/{pid}/root/tmp/perf-{inner_pid}.map")).exists();
    let maps = procfs::maps(pid.main_thread()).unwrap_or_default();
    if has_map || procfs::parse_maps(&maps).any(|map| map.path.ends_with(b".dump")) {
        return Ok("its runtime says what it is called".into());
    }
    Err(format!(
        "has no names, as its runtime has written no perf map or jitdump\n{}",
        runtime.naming_recipe(Some(pid))
    ))
}

pub(super) fn debug_info(pid: Pid) -> Verdict {
    let link = format!("/proc/{pid}/exe");
    let path = std::fs::read_link(&link)
        .map_err(|cause| format!("cannot find the program: {cause}\n{}", gain("SYS_PTRACE", None)))?;
    let unreadable = |cause: &dyn std::fmt::Display| {
        format!("cannot read {}: {cause}\n{}", path.display(), gain("DAC_READ_SEARCH", None))
    };
    let file = open_regular(Path::new(&link), None).map_err(|cause| unreadable(&cause))?;
    let elf = Arc::new(Elf::open(file, Access::Read).map_err(|cause| unreadable(&cause))?);
    let search = Search { path: path.clone(), roots: vec![format!("/proc/{pid}/root").into()], ..Search::default() };
    let symbols = Symbols::new(elf.clone(), search, Access::Read);
    if symbols.has_debug_info() || symbols.has_go_table() {
        return Ok(format!("{} has lines and inlined frames", path.display()));
    }
    let rebuild = match runtime_of(pid) {
        Some(_) => "",
        None => "build it with -g or CARGO_PROFILE_RELEASE_DEBUG=1, ",
    };
    let has_symbols = elf.entry().and_then(|entry| symbols.function_at(entry)).is_some();
    let lack = if has_symbols {
        "has function names, but no lines or inlined frames"
    } else {
        "is stripped, so its frames are addresses"
    };
    Err(format!("{} {lack}\n{rebuild}install its debug package, or give --debug-dir DIR", path.display()))
}

/// A child that stands in for a launched command: nperf itself, waiting for input.
struct StandIn(Child);

impl Drop for StandIn {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub(super) fn launched_memory() -> Verdict {
    let mut command = Command::new("/proc/self/exe");
    command.args(["report", "-i", "-"]).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    let child = command
        .spawn()
        .map_err(|cause| format!("cannot start a process to try: {cause}\ntry `nperf doctor -p PID`"))?;
    let pid = Pid(child.id());
    let _stand_in = StandIn(child);
    std::thread::sleep(TIME_TO_MAP);
    read_memory(pid, "a launched command")
}

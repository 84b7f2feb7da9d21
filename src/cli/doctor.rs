//! `nperf doctor`: tries each capability for real, and says how to lift each limit. It changes nothing.

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::Path;
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::Arc;

use clap::Args;
use nperf_sampler::{Granted, Sampler, Scope, procfs, sys};
use nperf_symbolize::{Access, Elf, KernelSymbols, Search, Symbols, open_regular};

use super::Console;
use super::vocabulary::FLAGS;
use crate::base::privileges::gain;
use crate::base::text::{count, printable};
use crate::base::{Pid, Runtime, Tid};
use crate::profiler::config;
use crate::profiler::explain::sampler_error;
use crate::profiler::targets::readable_thread;
use crate::{Error, ErrorKind, Profiler, Result};

#[derive(Args)]
pub(super) struct DoctorArgs {
    /// Also try this process
    #[arg(short, long, value_parser = clap::value_parser!(u32).range(1..))]
    pid: Option<u32>,
}

/// What works, or what does not and its cure, on a second line.
type Finding = Result<String, String>;

/// Opens real events and rings, and closes them unused.
fn open(event: &str, scope: &Scope) -> Result<Granted, String> {
    let mut options = Profiler::builder().event(event).options;
    options.vocabulary = FLAGS;
    let config = config::config(&options).map_err(|error| error.to_string())?;
    let sampler =
        Sampler::open(&config, scope).map_err(|refusal| sampler_error(refusal, &config.event, FLAGS).to_string())?;
    Ok(sampler.granted.clone())
}

fn one_process(pid: Pid) -> Scope {
    Scope::Tasks { processes: vec![pid], children: true, threads: Vec::new() }
}

fn kernel_frames(granted: &Granted) -> Finding {
    if !granted.may_sample_kernel {
        let cure = gain("PERFMON", Some("kernel.perf_event_paranoid=1"));
        return Err(format!("time in the kernel shows as [kernel], without frames\n{cure}"));
    }
    KernelSymbols::load().map(|_| "sampled and named".into()).map_err(|cause| {
        let cure = match procfs::sysctl("kptr_restrict") {
            Some(2..) => "not even root sees them until: sudo sysctl kernel.kptr_restrict=1".into(),
            _ => gain("SYSLOG", Some("kernel.kptr_restrict=0 kernel.perf_event_paranoid=1")),
        };
        format!("sampled, but not named: {}\n{cure}", cause.to_string().split(';').next().unwrap_or_default())
    })
}

fn locked_memory(granted: &Granted) -> Finding {
    let size = format!(
        "{} KiB for each CPU's ring, with {} KiB of stack a sample",
        granted.ring_bytes >> 10,
        granted.stack_bytes.div_ceil(1024)
    );
    let wanted = procfs::online_cpus().map_or(1, |cpus| cpus.len()) * (granted.wanted_ring_bytes + sys::page_size());
    if granted.ring_bytes == granted.wanted_ring_bytes {
        Ok(size)
    } else {
        Err(format!("only {size}\nsudo prlimit --pid $$ --memlock={wanted}, or with systemd: LimitMEMLOCK={wanted}"))
    }
}

fn descriptors(threads: usize) -> Finding {
    let cpus = procfs::online_cpus().map_or(1, |cpus| cpus.len()) as u64;
    // With --off-cpu a thread takes three events on each CPU, and one on none.
    let needed = (3 * cpus + 1) * threads as u64 + 256;
    match sys::reserve_descriptors(needed) {
        Ok(()) => Ok(format!("enough for {} threads on {cpus} CPUs", count(threads as u64))),
        Err(limit) => Err(format!(
            "{} threads on {cpus} CPUs may take {}, and the hard limit (`ulimit -n`) is {}\n\
             sudo prlimit --pid $$ --nofile={needed}, or with systemd: LimitNOFILE={needed}",
            count(threads as u64),
            count(needed),
            count(limit)
        )),
    }
}

fn read_memory(pid: Pid, whose: &str) -> Finding {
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

fn runtime_of(pid: Pid) -> Option<Runtime> {
    let maps = procfs::maps(pid.main_thread()).ok()?;
    procfs::parse_maps(&maps).find_map(|map| Runtime::of_file(&String::from_utf8_lossy(map.path)))
}

fn generated_code(pid: Pid, runtime: Runtime) -> Finding {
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

fn debug_info(pid: Pid) -> Finding {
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
    if symbols.has_debug_info() {
        return Ok(format!("{} has lines and inlined frames", path.display()));
    }
    let rebuild = match runtime_of(pid) {
        Some(_) => "",
        None => "build it with -g or CARGO_PROFILE_RELEASE_DEBUG=1, ",
    };
    let has_symbols = elf.entry().and_then(|entry| symbols.function_at(entry)).is_some();
    Err(format!(
        "{} {}\n{rebuild}install its debug package, or give --debug-dir DIR",
        path.display(),
        if has_symbols {
            "has function names, but no lines or inlined frames"
        } else {
            "is stripped, so its frames are addresses"
        },
    ))
}

/// A child that stands in for a launched command: nperf itself, waiting for input.
struct StandIn(Child);

impl Drop for StandIn {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn launched_memory() -> Finding {
    let mut command = Command::new("/proc/self/exe");
    command.args(["report", "-i", "-"]).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    let child = StandIn(
        command
            .spawn()
            .map_err(|cause| format!("cannot start a process to try: {cause}\ntry `nperf doctor -p PID`"))?,
    );
    // Its program is mapped a moment after `spawn` returns.
    std::thread::sleep(std::time::Duration::from_millis(50));
    read_memory(Pid(child.0.id()), "a launched command")
}

fn findings(pid: Option<Pid>) -> Vec<(&'static str, Finding)> {
    let own = one_process(Pid::own());
    let granted = match open("task-clock", &own) {
        Ok(granted) => granted,
        Err(why) => return vec![("sampling", Err(why))],
    };
    let limit = procfs::sysctl("perf_event_max_sample_rate").unwrap_or(0) as u64;
    let switches = match open("context-switches", &own) {
        Ok(_) => Ok("sampled at the switch itself".into()),
        Err(_) => Err(format!(
            "durations are exact, but stacks come only from a timer that reads sleeping threads\n{}",
            gain("PERFMON", Some("kernel.perf_event_paranoid=1"))
        )),
    };
    let everything = Scope::Cpus { cpus: procfs::online_cpus().unwrap_or_default(), cgroup: None };
    let mut findings = vec![
        ("sampling", Ok(format!("at up to {} Hz", count(limit)))),
        ("kernel frames", kernel_frames(&granted)),
        ("off-CPU stacks", switches),
        ("whole machine", open("task-clock", &everything).map(|_| "-a, -C and -G work".into())),
        ("hardware events", open("cycles", &own).map(|_| "the PMU counts cycles".into())),
        ("locked memory", locked_memory(&granted)),
        ("descriptors", descriptors(pid.map_or(1000, |pid| procfs::threads(pid).len()))),
    ];
    match pid {
        Some(pid) => findings.extend([
            ("the process", open("task-clock", &one_process(pid)).map(|_| format!("{pid} can be sampled"))),
            ("its memory", read_memory(pid, &format!("process {pid}"))),
            ("debug info", debug_info(pid)),
        ]),
        None => findings.push(("target's memory", launched_memory())),
    }
    if let Some(pid) = pid
        && let Some(runtime) = runtime_of(pid)
    {
        findings.push(("generated code", generated_code(pid, runtime)));
    }
    findings
}

pub(super) fn run(args: DoctorArgs, console: Console) -> Result<ExitCode> {
    let process = |id| {
        procfs::status(Tid(id)).map(|status| status.pid).ok_or_else(|| {
            Error::new(ErrorKind::NotFound, format!("there is no process {id}"))
                .with_cure("find its id with `pgrep -l NAME`")
        })
    };
    let findings = findings(args.pid.map(process).transpose()?);
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let paranoid = procfs::sysctl("perf_event_paranoid").map_or("absent".into(), |level| level.to_string());
    let mut report = format!("Linux {}, user {}, perf_event_paranoid {paranoid}\n\n", release.trim(), sys::user_id());
    for (topic, finding) in &findings {
        let (verdict, text) = finding.as_ref().map_or_else(|text| ("no", text), |text| ("yes", text));
        let (found, cure) = text.split_once('\n').unwrap_or((text, ""));
        let _ = writeln!(report, "{verdict:<4} {topic:<16} {}", printable(found));
        if !cure.is_empty() {
            let _ = writeln!(report, "{:21} {}", "", printable(cure.trim()));
        }
    }
    if findings.iter().any(|(topic, finding)| {
        finding.is_err() && !matches!(*topic, "hardware events" | "debug info" | "generated code")
    }) {
        report += "\nIn a container, running as its root:\n  \
            Docker      docker run --cap-add PERFMON --cap-add SYS_PTRACE --cap-add DAC_READ_SEARCH \\\n                \
            --cap-add IPC_LOCK --cap-add SYSLOG …\n              \
            and for another container's processes, --pid container:NAME\n  \
            Kubernetes  securityContext: {capabilities: {add: [PERFMON, SYS_PTRACE, DAC_READ_SEARCH, IPC_LOCK, SYSLOG]}}\n              \
            and for another container's processes, shareProcessNamespace: true\n";
    }
    let _ = std::io::stdout().write_all(report.as_bytes());
    if args.pid.is_none() {
        console.say("\n`nperf doctor -p PID` also tries a running process: its owner, its memory and its debug info");
    }
    let cannot_sample =
        findings.iter().any(|(topic, finding)| finding.is_err() && matches!(*topic, "sampling" | "the process"));
    Ok(if cannot_sample { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

//! Runs the checks, and prints what they found.

use std::io::Write;
use std::process::ExitCode;

use clap::Args;
use nperf_sampler::{procfs, sys};

use super::finding::{Finding, Stake};
use super::{machine, process};
use crate::base::text::{count, printable};
use crate::base::{Pid, Tid};
use crate::cli::ui::Console;
use crate::{Error, ErrorKind, Profiler, Result};

/// With no process to look at, the descriptors have to do for one of this many threads.
const USUAL_THREADS: u64 = 1000;

const CONTAINER_ADVICE: &str = r"
In a container, running as its root:
  Docker      docker run --cap-add PERFMON --cap-add SYS_PTRACE --cap-add DAC_READ_SEARCH \
                --cap-add IPC_LOCK --cap-add SYSLOG …
              and for another container's processes, --pid container:NAME
  Kubernetes  securityContext: {capabilities: {add: [PERFMON, SYS_PTRACE, DAC_READ_SEARCH, IPC_LOCK, SYSLOG]}}
              and for another container's processes, shareProcessNamespace: true
";

#[derive(Args)]
pub(crate) struct DoctorArgs {
    /// Also try this process
    #[arg(short, long, value_parser = clap::value_parser!(u32).range(1..))]
    pid: Option<u32>,
}

pub(crate) fn run(args: DoctorArgs, console: Console) -> Result<ExitCode> {
    let pid = args.pid.map(Tid).map(process_of).transpose()?;
    let findings = findings(pid);
    let cannot_sample = findings.iter().any(|finding| finding.fails_at(Stake::Sampling));
    let lacks_privilege = findings.iter().any(|finding| finding.fails_at(Stake::Privilege));

    let mut report = heading();
    for finding in &findings {
        report += &describe(finding);
    }
    if cannot_sample || lacks_privilege {
        report += CONTAINER_ADVICE;
    }
    let _ = std::io::stdout().write_all(report.as_bytes());
    if args.pid.is_none() {
        console.say("\n`nperf doctor -p PID` also tries a running process: its owner, its memory and its debug info");
    }
    Ok(if cannot_sample { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn process_of(id: Tid) -> Result<Pid> {
    match procfs::status(id) {
        Some(status) => Ok(status.pid),
        None => Err(Error::new(ErrorKind::NotFound, format!("there is no process {id}"))
            .with_cure("find its id with `pgrep -l NAME`")),
    }
}

fn findings(pid: Option<Pid>) -> Vec<Finding> {
    let own = machine::one_process(Pid::own());
    let granted = match machine::open("task-clock", &own) {
        Ok(granted) => granted,
        Err(why) => return vec![Finding::new("sampling", Stake::Sampling, Err(why))],
    };
    let max_frequency = procfs::sysctl("perf_event_max_sample_rate").unwrap_or(0) as u64;
    let cycles = machine::open("cycles", &own).map(|_| "the PMU counts cycles".into());
    let whole_machine = machine::whole_machine();
    let has_whole_machine = whole_machine.is_ok();
    let mut findings = vec![
        Finding::new("sampling", Stake::Sampling, Ok(format!("at up to {} Hz", count(max_frequency)))),
        Finding::new("kernel frames", Stake::Privilege, machine::kernel_frames(&granted)),
        Finding::new("off-CPU stacks", Stake::Privilege, machine::off_cpu_stacks(&own)),
        Finding::new("whole machine", Stake::Privilege, whole_machine),
        Finding::new("hardware events", Stake::Detail, cycles),
        Finding::new("locked memory", Stake::Privilege, machine::locked_memory(&granted)),
    ];
    match pid {
        Some(pid) => findings.extend(process_findings(pid)),
        None => findings.extend([
            Finding::new("descriptors", Stake::Privilege, machine::descriptors(USUAL_THREADS, has_whole_machine)),
            Finding::new("target's memory", Stake::Privilege, process::launched_memory()),
        ]),
    }
    findings
}

fn process_findings(pid: Pid) -> Vec<Finding> {
    let sampling = machine::open("task-clock", &machine::one_process(pid)).map(|_| format!("{pid} can be sampled"));
    let mut findings = vec![
        Finding::new("the process", Stake::Sampling, sampling),
        Finding::new("layout", Stake::Privilege, machine::layout(pid, Profiler::builder())),
        Finding::new("with --off-cpu", Stake::Privilege, machine::layout(pid, Profiler::builder().off_cpu(true))),
        Finding::new("its memory", Stake::Privilege, process::read_memory(pid, &format!("process {pid}"))),
        Finding::new("debug info", Stake::Detail, process::debug_info(pid)),
    ];
    if let Some(runtime) = process::runtime_of(pid) {
        findings.push(Finding::new("generated code", Stake::Detail, process::generated_code(pid, runtime)));
    }
    findings
}

fn heading() -> String {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let paranoid = procfs::sysctl("perf_event_paranoid").map_or("absent".into(), |level| level.to_string());
    format!("Linux {}, user {}, perf_event_paranoid {paranoid}\n\n", release.trim(), sys::user_id())
}

fn describe(finding: &Finding) -> String {
    let row = |answer: &str, topic: &str, text: &str| format!("{answer:<4} {topic:<16} {}\n", printable(text));
    let (answer, text) = match &finding.verdict {
        Ok(text) => ("yes", text),
        Err(text) => ("no", text),
    };
    let (found, cure) = text.split_once('\n').unwrap_or((text, ""));
    let mut lines = row(answer, finding.topic, found);
    if !cure.is_empty() {
        lines += &row("", "", cure.trim());
    }
    lines
}

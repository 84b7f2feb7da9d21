//! Words the kernel's refusals: what failed, on what, why, and what to do.

use std::io;

use nperf_sampler::{Error as Refusal, EventKind, Subject, procfs, sys};

use crate::base::privileges::{gain, root_lacks};
use crate::base::{Error, ErrorKind, Pid, Setting, Task, Vocabulary};

pub(crate) fn sampler_error(refusal: Refusal, vocabulary: Vocabulary) -> Error {
    let (kind, message, cure) = match refusal {
        Refusal::Open(_, cause) if cause.raw_os_error() == Some(libc::EMFILE) => {
            (ErrorKind::Other, "cannot open perf events: no descriptor is left".into(), "raise `ulimit -n`".into())
        }
        Refusal::Open(subject, cause) => return cannot_open("sample", subject, &cause),
        Refusal::EventUnavailable(event, cause) if event.kind == EventKind::Tracepoint && is_denial(&cause) => (
            ErrorKind::PermissionDenied,
            format!("cannot sample the tracepoint `{}`: that takes CAP_PERFMON", event.name),
            gain("PERFMON", Some("kernel.perf_event_paranoid=-1")),
        ),
        Refusal::EventUnavailable(event, cause) if event.kind == EventKind::Pmu => (
            ErrorKind::Unsupported,
            format!("cannot sample `{}`: {cause}", event.name),
            "many PMUs count but cannot sample; try it with `nperf stat`".into(),
        ),
        Refusal::EventUnavailable(event, cause)
            if event.needs_pmu()
                && matches!(
                    cause.raw_os_error(),
                    Some(libc::ENOENT | libc::EOPNOTSUPP | libc::ENODEV | libc::EINVAL)
                ) =>
        {
            (
                ErrorKind::Unsupported,
                format!(
                    "cannot sample `{}`: this machine has no hardware counter for it, like most virtual ones",
                    event.name
                ),
                "use task-clock or cpu-clock, which need none; `nperf list` shows what opens here".into(),
            )
        }
        Refusal::EventUnavailable(event, cause) => (
            ErrorKind::Unsupported,
            format!("cannot sample `{}` with stacks: {cause}", event.name),
            "`nperf doctor` shows what this kernel can do".into(),
        ),
        Refusal::KernelDenied(event) => (
            ErrorKind::PermissionDenied,
            format!("cannot sample `{}` in the kernel: this user may sample only user code", event.name),
            gain("PERFMON", Some("kernel.perf_event_paranoid=1")),
        ),
        Refusal::Descriptors { needed, limit } => (
            ErrorKind::Other,
            format!("sampling these threads takes at least {needed} descriptors, and the hard limit is {limit}"),
            format!(
                "raise it with `ulimit -n {}`, which takes CAP_SYS_RESOURCE; or pick some threads with {}; or give nperf \
                 cap_perfmon, with which it needs only a few for each CPU",
                (needed + 1024).next_power_of_two(),
                vocabulary.setting(Setting::Thread),
            ),
        ),
        Refusal::LockedMemory => (
            ErrorKind::Other,
            "cannot map the rings: this user has too little lockable memory left".into(),
            "end other profilers, or raise `ulimit -l` or the sysctl kernel.perf_event_mlock_kb".into(),
        ),
        Refusal::Os(action, cause) => return Error::io(action, &cause),
    };
    Error::new(kind, message).with_cure(cure)
}

/// As [`sampler_error`], for a counter of the event with that name.
pub(super) fn counter_error(refusal: Refusal, name: &str) -> Error {
    let (kind, message, cure) = match refusal {
        Refusal::Open(subject, cause) => return cannot_open(&format!("count {name} of"), subject, &cause),
        Refusal::KernelDenied(_) => (
            ErrorKind::PermissionDenied,
            format!("cannot count `{name}` in the kernel: that takes CAP_PERFMON"),
            gain("PERFMON", Some("kernel.perf_event_paranoid=1")),
        ),
        Refusal::Descriptors { needed, limit } => (
            ErrorKind::Other,
            format!("these counters take {needed} descriptors, and the hard limit is {limit}"),
            format!("raise it with `ulimit -n {}`, or count fewer events", needed.next_power_of_two()),
        ),
        other => (
            ErrorKind::Other,
            format!("cannot count {name}: {other:?}"),
            "`nperf doctor` shows what this kernel can do".into(),
        ),
    };
    Error::new(kind, message).with_cure(cure)
}

fn is_denial(cause: &io::Error) -> bool {
    cause.kind() == io::ErrorKind::PermissionDenied
}

/// Why the tracepoints, which `what` names or describes, cannot be looked up.
pub(crate) fn no_tracefs(what: &str, cause: &io::Error) -> Error {
    let (kind, why, cure) = match cause.raw_os_error() {
        Some(libc::EACCES) => (
            ErrorKind::PermissionDenied,
            "this user may not read tracefs, which takes CAP_DAC_READ_SEARCH".into(),
            gain("DAC_READ_SEARCH", None),
        ),
        // Before Linux 5.2, or under a container's filter, there is no `fsopen`.
        Some(libc::EPERM | libc::ENOSYS) => (
            ErrorKind::PermissionDenied,
            "tracefs is not mounted, and reading it without a mount takes CAP_SYS_ADMIN".into(),
            if sys::user_id() == 0 {
                format!("{}, or mount tracefs on /sys/kernel/tracing", root_lacks("SYS_ADMIN"))
            } else {
                "run as root, or first: sudo mount -t tracefs tracefs /sys/kernel/tracing".into()
            },
        ),
        _ => (
            ErrorKind::Unsupported,
            format!("tracefs cannot be read: {cause}"),
            "run on a kernel with CONFIG_EVENT_TRACING".into(),
        ),
    };
    Error::new(kind, format!("cannot look up {what}: {why}")).with_cure(cure)
}

pub(super) fn has_seccomp_filter() -> bool {
    let status = std::fs::read("/proc/thread-self/status").unwrap_or_default();
    String::from_utf8_lossy(&status).lines().any(|line| line.split_whitespace().eq(["Seccomp:", "2"]))
}

fn user_name(uid: u32) -> String {
    let users = std::fs::read_to_string("/etc/passwd").unwrap_or_default();
    let is_that_user = |line: &&str| line.split(':').nth(2) == Some(&uid.to_string());
    users
        .lines()
        .find(is_that_user)
        .and_then(|line| line.split(':').next())
        .map_or(uid.to_string(), |name| format!("\"{name}\""))
}

fn why_closed(pid: Pid) -> String {
    match procfs::status(pid.main_thread()) {
        Some(status) if status.uid != sys::user_id() => format!("it belongs to user {}", user_name(status.uid)),
        _ => "it is not dumpable, or has more privileges than this process".into(),
    }
}

/// `verb` is what was to be done, as in "cannot sample anything".
fn cannot_open(verb: &str, subject: Subject, cause: &io::Error) -> Error {
    let paranoid = procfs::sysctl("perf_event_paranoid");
    let what = match subject {
        Subject::Itself => "anything".into(),
        Subject::Cpu(_) => "whole CPUs".into(),
        Subject::Thread(Task { pid, .. }) => {
            let name = procfs::stat(Task::main(pid)).map(|stat| stat.name).unwrap_or_default();
            format!("process {pid} ({})", String::from_utf8_lossy(&name))
        }
    };
    let errno = cause.raw_os_error().unwrap_or(0);
    let is_denied = is_denial(cause);
    let sysctl = |level: i64| {
        let why = format!("kernel.perf_event_paranoid is {}", paranoid.unwrap_or(2));
        (why, gain("PERFMON", Some(&format!("kernel.perf_event_paranoid={level}"))))
    };
    let (why, cure) = match subject {
        _ if paranoid.is_none() && errno == libc::ENOSYS => {
            ("this kernel or sandbox has no perf_event_open".into(), "run on a kernel with CONFIG_PERF_EVENTS".into())
        }
        Subject::Itself if errno == libc::EACCES && paranoid > Some(2) => sysctl(2),
        Subject::Itself if is_denied || has_seccomp_filter() => (
            format!(
                "{} forbids perf_event_open",
                if has_seccomp_filter() { "a seccomp filter" } else { "a security module or container" }
            ),
            "allow that call: with Docker, add `--cap-add PERFMON --cap-add SYS_PTRACE`; with systemd, `SystemCallFilter=@debug`".into(),
        ),
        Subject::Cpu(_) if is_denied => sysctl(0),
        Subject::Cpu(_) if matches!(errno, libc::ENOENT | libc::EBADF) => (
            "that cgroup is not in the hierarchy that has the perf_event controller".into(),
            "name one under the cgroup2 mount, with some controller enabled in the root's cgroup.subtree_control, \
             or under version 1's perf_event"
                .into(),
        ),
        Subject::Thread(Task { pid, .. }) if is_denied => (why_closed(pid), gain("PERFMON", None)),
        _ => (format!("perf_event_open failed: {cause}"), "`nperf doctor` shows what this kernel can do".into()),
    };
    let kind = if is_denied { ErrorKind::PermissionDenied } else { ErrorKind::Unsupported };
    Error::new(kind, format!("cannot {verb} {what}: {why}")).with_cure(cure)
}

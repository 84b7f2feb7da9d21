//! Advice on privileges. It depends on who runs nperf, so that following it helps.

use nperf_sampler::{procfs, sys};

use super::vocabulary::{Setting, Vocabulary};

/// What nperf needs to sample and read any process.
const CAPABILITIES: &str = "cap_perfmon,cap_sys_ptrace,cap_dac_read_search,cap_ipc_lock,cap_syslog";

/// The command that grants this program what profiling takes.
fn setcap_command() -> String {
    let program = std::env::current_exe().map_or("nperf".into(), |path| path.display().to_string());
    // Debian's level 3 is a patch from before CAP_PERFMON, and asks for the older capability.
    let admin = if procfs::sysctl("perf_event_paranoid") > Some(2) { "cap_sys_admin," } else { "" };
    format!("sudo setcap {admin}{CAPABILITIES}+ep '{program}'")
}

/// How this process can come by `capability`, such as `PERFMON`, or do without it by setting `sysctl`.
pub(crate) fn gain(capability: &str, sysctl: Option<&str>) -> String {
    match (sys::user_id(), sysctl) {
        (0, None) => root_lacks(capability),
        (0, Some(setting)) => format!("{}, or on the host: sysctl {setting}", root_lacks(capability)),
        (_, None) => format!("run as root, or: {}", setcap_command()),
        (_, Some(setting)) => format!("run as root, or: sudo sysctl {setting}, or: {}", setcap_command()),
    }
}

/// The cure for a root that was refused.
pub(crate) fn root_lacks(capability: &str) -> String {
    format!(
        "this root lacks CAP_{capability} on the host, as in a container; grant it (Docker: --cap-add {capability})"
    )
}

/// Why a program that gains privileges has no samples.
pub(crate) const GAINED: &str =
    "the kernel stops sampling a program that is set-uid, unreadable or has a file capability";

/// The cure for such a program.
pub(crate) fn attach_as_root(vocabulary: Vocabulary) -> String {
    format!("start it by itself, and attach to it as root with {}", vocabulary.setting(Setting::Process))
}

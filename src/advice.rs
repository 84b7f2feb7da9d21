//! Advice that depends on who runs nperf and on what it samples, so that following it helps.

use nperf_sampler::{procfs, sys};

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

/// A program that generates code as it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Runtime {
    Jvm,
    Node,
    Deno,
    DotNet,
    Beam,
    Ruby,
    Julia,
    Wasmtime,
    PostgresJit,
}

impl Runtime {
    /// The runtime that a mapped file gives away.
    pub fn of_file(path: &str) -> Option<Self> {
        let name = path.rsplit('/').next()?;
        let is_library = name.starts_with("lib");
        Some(match name.split(|letter| letter == '.' || (letter == '-' && is_library)).next()? {
            "libjvm" => Self::Jvm,
            "node" | "nodejs" | "libnode" => Self::Node,
            "deno" => Self::Deno,
            "libcoreclr" => Self::DotNet,
            "beam" => Self::Beam,
            "ruby" | "libruby" => Self::Ruby,
            "libjulia" => Self::Julia,
            "wasmtime" | "libwasmtime" => Self::Wasmtime,
            "llvmjit" => Self::PostgresJit,
            _ => return None,
        })
    }

    /// How to have it say what its code is called. `running` is its process, unless that has exited.
    pub fn naming_recipe(self, running: Option<u32>) -> String {
        match (self, running) {
            (Self::Jvm, Some(pid)) => {
                return format!("run `jcmd {pid} Compiler.perfmap` as its user, before the next recording ends");
            }
            (Self::Jvm, None) => "start java with -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit",
            (Self::Node, _) => "start node with --perf-basic-prof",
            (Self::Deno, _) => "start deno with --v8-flags=--perf-basic-prof",
            (Self::DotNet, _) => "start it with DOTNET_PerfMapEnabled=1",
            (Self::Beam, _) => "start erl with +JPperf true",
            (Self::Ruby, _) => "start ruby with --yjit-perf",
            (Self::Julia, _) => "start julia with ENABLE_JITPROFILING=1",
            (Self::Wasmtime, _) => "run wasmtime with --profile=perfmap",
            (Self::PostgresJit, _) => "set jit_profiling_support = on in PostgreSQL",
        }
        .into()
    }

    /// How to have its code keep frame pointers, if it has a switch for that.
    pub fn frame_pointer_recipe(self) -> Option<&'static str> {
        match self {
            Self::Jvm => Some("start java with -XX:+PreserveFramePointer"),
            Self::Beam => Some("start erl with +JPperf true"),
            Self::Ruby => Some("start ruby with --yjit-perf"),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Runtime;

    #[test]
    fn a_runtime_is_told_by_a_whole_file_name() {
        for (path, expected) in [
            ("/usr/lib/jvm/java-17/lib/server/libjvm.so", Some(Runtime::Jvm)),
            ("/usr/lib/libnode.so.108", Some(Runtime::Node)),
            ("/usr/lib/libruby-3.1.so.3.1.2", Some(Runtime::Ruby)),
            ("/opt/node/bin/validator", None),
            ("/usr/bin/node-template", None),
        ] {
            assert_eq!(Runtime::of_file(path), expected, "{path}");
        }
    }
}
